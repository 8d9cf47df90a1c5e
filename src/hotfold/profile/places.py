"""Where a counting copy counts when it cannot use the profile that it was given.

If that file holds another program's counts, it uses a sibling, whose name adds part of its code ID. If it cannot write
either, it uses a spare profile in `/tmp`, of which each user has their own.
"""

import hashlib

SPARE_SUFFIX = ".prof"
_ID_BYTES = 4


def sibling_suffix(code_id: bytes) -> str:
    return f".{code_id[:_ID_BYTES].hex()}"


def spare_path(code_id: bytes, profile: bytes, user: int) -> str:
    """`profile` is the path that is built into the copy, so two copies of one program keep their counts apart."""
    return f"{_spare_prefix(code_id)}{hashlib.sha256(profile).digest()[:_ID_BYTES].hex()}-{user:010}{SPARE_SUFFIX}"


def _spare_prefix(code_id: bytes) -> str:
    return f"/tmp/hotfold-{code_id[:_ID_BYTES].hex()}-"
