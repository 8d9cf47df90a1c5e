"""Where a counting copy counts when it cannot use the profile that it was given.

If that file holds another program's counts, it uses a sibling, whose name adds part of its code ID. If it cannot write
either, it uses a spare profile in `/tmp`, of which each user has their own.
"""

import glob
import hashlib
import os

from hotfold.support.files import StrPath

SPARE_SUFFIX = ".prof"
_ID_BYTES = 4
_ANY_ID = "[0-9a-f]" * 2 * _ID_BYTES
_HEADER_BYTES = 4096


def sibling_suffix(code_id: bytes) -> str:
    return f".{code_id[:_ID_BYTES].hex()}"


def possible_siblings(path: StrPath) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(os.fspath(path))}.{_ANY_ID}"))


def spare_path(code_id: bytes, profile: bytes, user: int) -> str:
    """`profile` is the path that is built into the copy, so two copies of one program keep their counts apart."""
    return _spare_name(code_id, _tag(profile), f"{user:010}")


def spare_notes(code_id: bytes, profile: StrPath) -> list[str]:
    """Names the spare profiles that may hold what `profile` lacks. Anyone can make one, so none is read unasked.

    If `profile` got nothing at all, a run may have named it in `$HOTFOLD_PROFILE`, so those of every copy are listed.
    """
    tag = _tag(os.fsencode(os.path.abspath(profile))) if _has_data(profile) else _ANY_ID
    spares = ", ".join(filter(_has_data, sorted(glob.glob(_spare_name(code_id, tag, "[0-9]" * 10)))))
    return [f"A counting copy that could not use its profile counted into {spares}; add or remove that."] * bool(spares)


def _spare_name(code_id: bytes, tag: str, user: str) -> str:
    return f"/tmp/hotfold-{code_id[:_ID_BYTES].hex()}-{tag}-{user}{SPARE_SUFFIX}"


def _tag(profile: bytes) -> str:
    return hashlib.sha256(profile).digest()[:_ID_BYTES].hex()


def _has_data(path: StrPath) -> bool:
    try:
        return os.path.getsize(path) > _HEADER_BYTES
    except OSError:
        return False
