"""The profile file: a header, and then records that each start on a page.

Running programs append records and count in them, under an `flock` on the file. `docs/formats.md` gives the layout.
"""

import fcntl
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotfold.profile import places
from hotfold.profile.counters import TARGET_ENTRY, CounterPlan
from hotfold.profile.counts import EDGE, Profile, check_counts, merged
from hotfold.profile.shapes import Shapes
from hotfold.support import packing
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

MAGIC, VERSION = b"HOTFOLDP", 1
BUNDLE_MAGIC = b"HOTFOLDB"
PAGE_BYTES = 4096
MAX_FILE_BYTES = 64 << 30
HEADER = struct.Struct("<8sQ32sQ")  # Magic, version, code ID, and the end of the last whole record.
END_FIELD = 48  # Fields go by their byte offsets, for the runtime.
RECORD = struct.Struct("<IIQQQ32x")  # Kind, owning process, size with padding, plan ID, size of the payload.
OWNER_FIELD, SIZE_FIELD, PLAN_FIELD = 4, 8, 16
UNUSED, COUNTS, SHAPES, PLAN, SLOT, BASELINE = range(1, 7)  # The kinds of record.


class _Record(NamedTuple):
    kind: int
    plan_id: int
    offset: int
    size: int  # Of the payload.


def padded(size: int) -> int:
    return size + -size % PAGE_BYTES


def header_page(code_id: bytes, end: int = PAGE_BYTES) -> bytes:
    return HEADER.pack(MAGIC, VERSION, code_id, end).ljust(PAGE_BYTES, b"\0")


def record_header(kind: int, payload_bytes: int, plan_id: int = 0) -> bytes:
    return RECORD.pack(kind, 0, padded(RECORD.size + payload_bytes), plan_id, payload_bytes)


def record(kind: int, payload: bytes, plan_id: int = 0) -> bytes:
    return (record_header(kind, len(payload), plan_id) + payload).ljust(padded(RECORD.size + len(payload)), b"\0")


def encode_profile(profile: Profile) -> bytes:
    tables = [table.tobytes() for table in (profile.edges, profile.targets)]
    body = record(COUNTS, packing.pack([*tables, bytes([profile.has_jump_erratum])]))
    if profile.shapes:
        body += record(SHAPES, profile.shapes.pack())
    return header_page(profile.code_id, PAGE_BYTES + len(body)) + body


class _ProfileFile:
    def __init__(self, path: StrPath, descriptor: int) -> None:
        self.descriptor = descriptor
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            raise HotfoldError(f"{path} is not a regular file of at most {MAX_FILE_BYTES >> 30} GiB.")
        start = os.pread(descriptor, HEADER.size, 0)
        if not start:
            raise HotfoldError(f"The profile {path} is empty; leave it out, or record it again.")
        if start.startswith(BUNDLE_MAGIC):
            raise HotfoldError(f"{path} holds merged profiles of several builds, and can only be read; name another.")
        if not start.startswith(MAGIC):
            raise HotfoldError(f"{path} is not a hotfold profile; make one with `hotfold record`.")
        _, version, self.code_id, self.end = HEADER.unpack(start.ljust(HEADER.size, b"\xff"))
        if not PAGE_BYTES <= self.end <= status.st_size:
            raise ValueError("it is cut short")
        if version != VERSION:
            raise HotfoldError(f"The profile {path} has format version {version}; use a newer hotfold.")
        self.records = list(self._scan())

    def _scan(self) -> Iterator[_Record]:
        offset = PAGE_BYTES
        while offset < self.end:
            fields = os.pread(self.descriptor, RECORD.size, offset).ljust(RECORD.size, b"\0")
            kind, _, size, plan_id, payload_bytes = RECORD.unpack(fields)
            if (
                not UNUSED <= kind <= BASELINE
                or size != padded(RECORD.size + payload_bytes)
                or offset + size > self.end
            ):
                raise ValueError("a record's header is wrong")
            yield _Record(kind, plan_id, offset, payload_bytes)
            offset += size

    def of_kind(self, kind: int, plan_id: int | None = None) -> list[_Record]:
        return [entry for entry in self.records if entry.kind == kind and plan_id in (None, entry.plan_id)]

    def payload(self, entry: _Record) -> bytes:
        return os.pread(self.descriptor, entry.size, entry.offset + RECORD.size)

    def plans(self) -> dict[int, CounterPlan]:
        plans = {entry.plan_id: CounterPlan.unpack(self.payload(entry)) for entry in self.of_kind(PLAN)}
        for entry in self.of_kind(SLOT) + self.of_kind(BASELINE):
            plan = plans.get(entry.plan_id)
            if not plan or entry.size != (plan.slot_bytes if entry.kind == SLOT else plan.counter_bytes):
                raise ValueError("counters do not fit their description")
        return plans

    def counters(self, kind: int, plan_id: int, plan: CounterPlan) -> NDArray[np.int64]:
        total = np.zeros(len(plan.counted), np.int64)
        for entry in self.of_kind(kind, plan_id):
            total += plan.edge_counters(self.payload(entry))
            check_counts(total)
        return total

    def write(self, offset: int, data: bytes) -> None:
        while data:
            written = os.pwrite(self.descriptor, data, offset)
            offset, data = offset + written, data[written:]


@contextmanager
def _opened(path: StrPath, for_writing: bool = False) -> Iterator[_ProfileFile]:
    try:
        descriptor = os.open(path, os.O_NONBLOCK | (os.O_RDWR if for_writing else os.O_RDONLY))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if for_writing else fcntl.LOCK_SH)
            yield _ProfileFile(path, descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise HotfoldError(f"Cannot {'write' if for_writing else 'read'} {path}: {error.strerror}.") from error
    except ValueError as error:
        raise HotfoldError(f"The profile {path} is damaged ({error}); leave it out, or record it again.") from error


def stored_code_id(path: StrPath) -> bytes:
    with _opened(path) as file:
        return bytes(file.code_id)


def read_profile(path: StrPath) -> Profile:
    """The counts so far. Programs may still be adding to them."""
    with _opened(path) as file:
        shapes = max(file.of_kind(SHAPES), key=lambda entry: entry.size, default=None)
        parts = [Profile(file.code_id, shapes=shapes and Shapes.unpack(file.payload(shapes)))]
        for entry in file.of_kind(COUNTS):
            *tables, erratum = packing.unpack(file.payload(entry), 3)
            edges, targets = (np.frombuffer(table, EDGE) for table in tables)
            parts.append(Profile(file.code_id, edges, targets, None, any(erratum)))
        for plan_id, plan in file.plans().items():
            edges = plan.edges(file.counters(SLOT, plan_id, plan) - file.counters(BASELINE, plan_id, plan))
            parts.append(Profile(file.code_id, edges, has_jump_erratum=plan.has_jump_erratum))
            hashes = (file.payload(slot)[plan.counter_bytes :] for slot in file.of_kind(SLOT, plan_id))
            parts += (Profile(file.code_id, targets=plan.targets(table)) for table in hashes)
        check_counts(*(part.edges["count"] for part in parts))
        check_counts(*(part.targets["count"] for part in parts))
        return merged(parts)


def reset_profile(path: StrPath) -> None:
    """Forget the counts so far, also those of its siblings. Programs that are running go on counting."""
    for each in (path, *siblings(path).values()):
        _reset(each)


def siblings(path: StrPath) -> dict[bytes, str]:
    """By code ID, the profiles of the counting copies that were given `path` while it was another program's."""
    found = {}
    for sibling in places.possible_siblings(path):
        with suppress(HotfoldError):
            code_id = stored_code_id(sibling)
            if sibling.endswith(places.sibling_suffix(code_id)):
                found[code_id] = sibling
    return found


def _reset(path: StrPath) -> None:
    with _opened(path, for_writing=True) as file:
        for plan_id, plan in file.plans().items():
            # Zeroing a counter would race with its increment, so the sums are stored to be subtracted.
            baseline = record(BASELINE, file.counters(SLOT, plan_id, plan).tobytes(), plan_id)
            offset = next((entry.offset for entry in file.of_kind(BASELINE, plan_id)), file.end)
            file.write(offset, baseline)
            file.end = max(file.end, offset + len(baseline))
            file.write(END_FIELD, struct.pack("<Q", file.end))
            for slot in file.of_kind(SLOT, plan_id):
                table_offset = slot.offset + RECORD.size + plan.counter_bytes
                file.write(table_offset, bytes(TARGET_ENTRY.itemsize * plan.target_entries))
        for entry in file.of_kind(COUNTS):
            file.write(entry.offset, struct.pack("<I", UNUSED))
