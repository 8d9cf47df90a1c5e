"""One file for the profiles of several programs or builds. `docs/formats.md` gives the layout."""

import struct
from collections.abc import Iterable
from operator import attrgetter

import numpy as np

from hotfold.profile.counts import EDGE, Profile, check_counts, merged
from hotfold.profile.shapes import Shapes
from hotfold.profile.storage import BUNDLE_MAGIC, MAX_FILE_BYTES
from hotfold.support import packing
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input

VERSION = 1
_HEADER = struct.Struct("<8sII")  # Magic, version, and the number of profiles.


def encode_bundle(profiles: Iterable[Profile]) -> bytes:
    members = [_member(profile) for profile in sorted(profiles, key=attrgetter("code_id"))]
    return _HEADER.pack(BUNDLE_MAGIC, VERSION, len(members)) + packing.pack(members, level=0)


def _member(profile: Profile) -> bytes:
    tables = profile.edges.tobytes(), profile.targets.tobytes()
    shapes = profile.shapes.pack() if profile.shapes else b""
    return packing.pack([profile.code_id, *tables, bytes([profile.has_jump_erratum]), shapes])


def read_bundle(path: StrPath) -> list[Profile]:
    data = read_input(path, MAX_FILE_BYTES)
    try:
        _, version, count = _HEADER.unpack_from(data)
        if version != VERSION:
            raise HotfoldError(f"The profile {path} has format version {version}; use a newer hotfold.")
        if not 0 < count < len(data):
            raise ValueError("its header is wrong")
        return [_profile(member) for member in packing.unpack(data[_HEADER.size :], count)]
    except (ValueError, struct.error) as error:
        raise HotfoldError(f"The profile {path} is damaged ({error}); leave it out, or merge it again.") from error


def _profile(member: bytes) -> Profile:
    code_id, *tables, erratum, shapes = packing.unpack(member, 5)
    edges, targets = (np.frombuffer(table, EDGE) for table in tables)
    check_counts(edges["count"])
    check_counts(targets["count"])
    return merged([Profile(code_id, edges, targets, Shapes.unpack(shapes) if shapes else None, any(erratum))])
