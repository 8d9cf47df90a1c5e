"""The `perf.data` of Linux's `perf record`: samples and branch records, as offsets in the files that were mapped."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import zstandard

from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input

MAGIC = b"PERFILE2"
MAX_FILE_BYTES = 16 << 30
OUTSIDE = -1
"""The offset of an address in another file."""

# PERF_RECORD_*: the kernel's, and from 64 on those of the perf tool.
_RECORD_MMAP, _RECORD_COMM, _RECORD_FORK, _RECORD_SAMPLE, _RECORD_MMAP2 = 1, 3, 7, 9, 10
_RECORD_HEADER_ATTR, _RECORD_HEADER_TRACING_DATA, _RECORD_HEADER_BUILD_ID = 64, 66, 67
_RECORD_AUXTRACE, _RECORD_COMPRESSED, _RECORD_COMPRESSED2 = 71, 81, 83
# PERF_SAMPLE_*: the bits of `sample_type`, one for each field of a sample.
_IP, _TID, _TIME, _ADDR, _READ, _CALLCHAIN, _ID, _CPU, _PERIOD, _STREAM_ID, _RAW, _BRANCHES = (
    1 << bit for bit in range(12)
)
_REGISTERS, _IDENTIFIER = 1 << 12, 1 << 16
# PERF_RECORD_MISC_*: what a bit means depends on the record's type.
_MISC_EXEC, _MISC_MMAP_DATA, _MISC_MMAP_BUILD_ID, _MISC_BUILD_ID_SIZE = 1 << 13, 1 << 13, 1 << 14, 1 << 15
_ANY_BRANCH, _CALL_STACK, _HARDWARE_INDEX = 1 << 3, 1 << 11, 1 << 17  # Of an event's `branch_sample_type`.
_SAMPLE_ID_ALL = 1 << 18  # Of an event's flags.
_FEATURE_BUILD_ID = 1 << 2  # Of the file header's features.
_PIPE_HEADER_BYTES = 16
_ABI_64 = 2
# Of an offset's first samples, all keep their registers; then four each time that their number doubles.
_EXACT_BITS = 3


class Snapshot(NamedTuple):
    """The registers of one sample, which stands for `weight` of them."""

    offset: int
    address: int
    weight: int
    mask: int
    words: bytes

    def registers(self) -> dict[int, int]:
        """By perf's numbers."""
        return dict(zip(_set_bits(self.mask), memoryview(self.words).cast("Q"), strict=True))


@cache
def _set_bits(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


@dataclass
class MappedFile:
    """The samples of one build. Without a build ID from the kernel, those of one run: the next may be another build."""

    build_id: bytes = b""
    inode: int = 0
    generation: int = 0
    """Tells apart files that had one inode number. It is 0 where it is not known."""
    samples: Counter[int] = field(default_factory=Counter)
    branches: Counter[tuple[int, int]] = field(default_factory=Counter)
    runs: Counter[tuple[int, int]] = field(default_factory=Counter)
    """Code that ran straight from one offset to the branch at another."""
    snapshots: list[Snapshot] = field(default_factory=list)


Recording = dict[str, list[MappedFile]]


class _Event(NamedTuple):
    sample_type: int
    has_trailer: bool
    branch_type: int
    register_mask: int


class _Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    file: MappedFile


def read_perf_data(path: StrPath) -> Recording:
    """By the path of each file. Files that are known to have been replaced, and have no build ID, are left out."""
    try:
        return _Reader(path, read_input(path, MAX_FILE_BYTES)).replay()
    except (struct.error, ValueError, OverflowError, zstandard.ZstdError) as error:
        raise HotfoldError(
            f"{path} is cut short or damaged; let `perf record` finish, and use its whole file."
        ) from error


def _may_be_same(one: MappedFile, other: MappedFile) -> bool:
    pairs = (one.inode, other.inode), (one.generation, other.generation)
    return all(first == second for first, second in pairs if first and second)


class _Reader:
    def __init__(self, path: StrPath, data: bytes) -> None:
        self._path, self._data = path, data
        self._files: defaultdict[str, dict[object, MappedFile]] = defaultdict(dict)
        self._last_ids: defaultdict[str, set[bytes]] = defaultdict(set)
        """What perf found at each path as it finished. Containers can have different files at one path."""
        self._execs: Counter[int] = Counter()
        self._with_registers: Counter[int] = Counter()
        """Samples so far, by their offset in whichever file."""
        self._events: dict[int, _Event] = {}
        """By each of their IDs. The first is also under 0."""
        self._mappings: dict[int, tuple[_Mapping, ...]] = {}
        self._start, self._end = _PIPE_HEADER_BYTES, len(data)
        if self._words(8, 1)[0] != _PIPE_HEADER_BYTES:
            self._read_header()

    def replay(self) -> Recording:
        """Each CPU has its own buffer, so the records are put in order of time first."""
        records = []
        for kind, misc, start, end in self._all_records():
            if kind == _RECORD_HEADER_ATTR:
                size = struct.unpack_from("<I", self._data, start + 4)[0]
                self._add_event(start, size, start + size, end - start - size)
            elif kind == _RECORD_HEADER_BUILD_ID:
                self._read_build_id(misc, start, end)
            elif kind in (_RECORD_MMAP, _RECORD_MMAP2, _RECORD_COMM, _RECORD_FORK, _RECORD_SAMPLE):
                records.append((self._time(kind, start, end), start, end, kind, misc))
        for _, start, end, kind, misc in sorted(records):
            if kind == _RECORD_SAMPLE:
                self._sample(start)
            else:
                self._change_mappings(kind, misc, start, end)
        return {
            path: [file for file in self._identified(path) if file.samples or file.branches] for path in self._files
        }

    def _identified(self, path: str) -> Iterator[MappedFile]:
        files, last_ids = list(self._files[path].values()), sorted(self._last_ids[path]) or [b""]
        for file in files:
            if file.build_id:
                yield file
            elif len(last_ids) > 1 or _may_be_same(file, files[-1]):
                yield from (replace(file, build_id=build_id) for build_id in last_ids)

    def _all_records(self) -> Iterator[tuple[int, int, int, int]]:
        """Compressed records are pieces of one stream. What it holds is put after the file's own bytes."""
        packed = bytearray()
        for kind, misc, start, end in self._records(self._start, self._end):
            if kind == _RECORD_COMPRESSED:
                packed += self._data[start:end]
            elif kind == _RECORD_COMPRESSED2:
                packed += self._data[start + 8 : min(start + 8 + self._words(start, 1)[0], end)]
            else:
                yield kind, misc, start, end
        if packed:
            size, expanded = len(self._data), bytearray()
            for chunk in zstandard.ZstdDecompressor().read_to_iter(bytes(packed)):
                expanded += chunk
                if len(expanded) > MAX_FILE_BYTES:
                    raise ValueError
            self._data += expanded
            yield from self._records(size, len(self._data))

    def _words(self, offset: int, count: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{count}Q", self._data, offset)

    def _read_header(self) -> None:
        size, attributes, attributes_size, self._start, data_size, _, _, features = self._words(16, 8)
        self._end = self._start + data_size
        if not data_size or self._end > len(self._data) or size < 64:
            raise ValueError
        for start in range(attributes, attributes + attributes_size, size):
            self._add_event(start, size - 16, *self._words(start + size - 16, 2))
        if features & _FEATURE_BUILD_ID:
            start, size = self._words(self._end + 16 * (features & _FEATURE_BUILD_ID - 1).bit_count(), 2)
            for _, misc, first, end in self._records(start, start + size):
                self._read_build_id(misc, first, end)

    def _add_event(self, start: int, size: int, ids: int, ids_size: int) -> None:
        sample_type, _, flags = self._words(start + 24, 3)
        branch_type, register_mask = (self._words(start + each, 1)[0] if each < size else 0 for each in (72, 80))
        event = _Event(sample_type, bool(flags & _SAMPLE_ID_ALL), branch_type, register_mask)
        if sample_type & _READ or ~sample_type & (_IP | _TID):
            raise HotfoldError(f"{self._path} holds no plain samples; record with `perf record -e cpu-clock`.")
        for identifier in (0, *self._words(ids, ids_size // 8)):
            self._events.setdefault(identifier, event)

    def _records(self, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        while position < end:
            kind, misc, size = struct.unpack_from("<IHH", self._data, position)
            if size < 8 or position + size > min(end, len(self._data)):
                raise ValueError
            yield kind, misc, position + 8, position + size
            if kind in (_RECORD_HEADER_TRACING_DATA, _RECORD_AUXTRACE):  # Their data follows them.
                size += struct.unpack_from("<I", self._data, position + 8)[0]
            position += size

    def _name(self, start: int, end: int) -> str:
        return self._data[start:end].partition(b"\0")[0].decode(errors="surrogateescape")

    def _read_build_id(self, misc: int, start: int, end: int) -> None:
        identity = self._data[start + 4 : start + 28].ljust(24, b"\0")
        length = identity[20] if misc & _MISC_BUILD_ID_SIZE else 20
        self._last_ids[self._name(start + 28, end)].add(identity[:length])

    def _event(self, identifier_offset: int) -> _Event:
        if not self._events:
            raise ValueError
        first = self._events[0]
        return (
            self._events.get(self._words(identifier_offset, 1)[0], first) if first.sample_type & _IDENTIFIER else first
        )

    def _time(self, kind: int, start: int, end: int) -> int:
        fields, has_trailer, *_ = self._event(start if kind == _RECORD_SAMPLE else end - 8)
        if not fields & _TIME or (kind != _RECORD_SAMPLE and not has_trailer):
            return 0
        if kind == _RECORD_SAMPLE:
            return self._words(start + 8 * (fields & (_IDENTIFIER | _IP | _TID)).bit_count(), 1)[0]
        return self._words(end - 8 * (fields & (_TIME | _ID | _STREAM_ID | _CPU | _IDENTIFIER)).bit_count(), 1)[0]

    def _change_mappings(self, kind: int, misc: int, start: int, end: int) -> None:
        process, parent = struct.unpack_from("<II", self._data, start)
        if kind == _RECORD_FORK:
            self._mappings[process] = self._mappings.get(parent, ())
        elif kind == _RECORD_COMM:
            if misc & _MISC_EXEC:
                self._mappings[process] = ()
                self._execs[process] += 1
        elif not misc & _MISC_MMAP_DATA:
            address, size, offset = self._words(start + 8, 3)
            file = self._mapped_file(kind, misc, start, end, process)
            older = (
                each for each in self._mappings.get(process, ()) if each.start < address or each.end > address + size
            )
            self._mappings[process] = (_Mapping(address, address + size, offset, file), *older)

    def _mapped_file(self, kind: int, misc: int, start: int, end: int, process: int) -> MappedFile:
        files = self._files[self._name(start + (32 if kind == _RECORD_MMAP else 64), end)]
        if kind == _RECORD_MMAP2 and misc & _MISC_MMAP_BUILD_ID:
            length, identity = struct.unpack_from("<B3x20s", self._data, start + 32)
            return files.setdefault(identity[:length], MappedFile(identity[:length]))
        inode, generation = self._words(start + 40, 2) if kind == _RECORD_MMAP2 else (0, 0)
        run = process, self._execs[process], inode, generation
        return files.setdefault(run, MappedFile(b"", inode, generation))

    def _locate(self, process: int, address: int) -> tuple[MappedFile | None, int]:
        for start, end, offset, file in self._mappings.get(process, ()):
            if start <= address < end:
                return file, address - start + offset
        return None, OUTSIDE

    def _sample(self, position: int) -> None:
        fields, _, branch_type, register_mask = self._event(position)
        position += 8 * bool(fields & _IDENTIFIER)
        address, process = struct.unpack_from("<QI", self._data, position)
        file, offset = self._locate(process, address)
        if file:
            file.samples[offset] += 1
        if not fields & (_BRANCHES | _REGISTERS):
            return
        position += 8 * (fields & (_IP | _TID | _TIME | _ADDR | _ID | _STREAM_ID | _CPU | _PERIOD)).bit_count()
        if fields & _CALLCHAIN:
            position += 8 + 8 * self._words(position, 1)[0]
        if fields & _RAW:
            position += 4 + struct.unpack_from("<I", self._data, position)[0]
        if fields & _BRANCHES:
            # `--call-graph lbr` stores call stacks there, and a filter leaves out branches between those that it keeps.
            if branch_type & (_ANY_BRANCH | _CALL_STACK) == _ANY_BRANCH:
                first = position + 8 + 8 * bool(branch_type & _HARDWARE_INDEX)
                self._branches(process, self._words(first, 3 * self._words(position, 1)[0]))
        elif file and self._words(position, 1)[0] == _ABI_64:
            self._with_registers[offset] = number = self._with_registers[offset] + 1
            stride = 1 << max(number.bit_length() - _EXACT_BITS, 0)
            if not number % stride:
                (words,) = struct.unpack_from(f"{8 * register_mask.bit_count()}s", self._data, position + 8)
                file.snapshots.append(Snapshot(offset, address, stride, register_mask, words))

    def _branches(self, process: int, words: tuple[int, ...]) -> None:
        """`words` has the source, target and flags of each branch, the newest first."""
        later_file, later_source = None, OUTSIDE
        for source, target in zip(words[::3], words[1::3], strict=True):
            (source_file, source_offset), (file, offset) = self._locate(process, source), self._locate(process, target)
            if file:
                file.branches[source_offset if source_file is file else OUTSIDE, offset] += 1
                if file is later_file and offset <= later_source:
                    file.runs[offset, later_source] += 1
            later_file, later_source = source_file, source_offset
