"""Who refers to which code, found without decoding all of it.

Every byte that could start a branch or a rip-relative operand is taken for one, in array code. That misses nothing,
whatever data lies among the instructions. The few candidates that matter are then confirmed by decoding.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from iced_x86 import Instruction, MemorySizeExt, Mnemonic
from numpy.typing import NDArray

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.large_model import LargeModel
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.support.sorted_addresses import Addresses, distinct

_STEP_BYTES = 4 << 20
_WIDEST_IMMEDIATE = 4
_WIDEST_READ = 64
_MOST_BYTES_BEFORE_OPERAND = 5  # An EVEX prefix and an opcode.


class _Candidates(NamedTuple):
    """Sorted by target."""

    targets: Addresses
    sources: Addresses

    def between(self, start: int, end: int) -> list[tuple[int, int]]:
        low, high = self.targets.searchsorted(start), self.targets.searchsorted(end)
        return (
            list(zip(self.targets[low:high].tolist(), self.sources[low:high].tolist(), strict=True))
            if low < high
            else []
        )


class CrossReferences:
    def __init__(self, file: ElfFile, starts: list[int], ends: list[int]) -> None:
        """`starts` and `ends` bound the known ranges of code. A range's references to itself are left out."""
        self._file, self._large_model = file, LargeModel(file)
        sections = file.code_sections
        self._low, self._high = sections[0].address, sections[-1].end
        self._cuts = sorted(
            {*starts, *ends, *(edge for section in sections for edge in (section.address, section.end))}
        )
        self._cut_array = np.array(self._cuts, np.int64)
        found: dict[str, list[NDArray[np.int64]]] = {}
        for section in sections:
            data = b"\0" + file.contents(section) + bytes(8)
            for offset in range(0, section.size, _STEP_BYTES):
                size = min(_STEP_BYTES, section.size - offset)
                for kind, values in self._scan(data, offset + 1, size, section.address + offset):
                    found.setdefault(kind, []).append(values)
        self.called: Addresses = distinct(*found["called"])
        self.jumped_to: Addresses = distinct(*found["jumped"])
        self.taken: Addresses = distinct(*found["taken"])
        """Addresses of code or data that an instruction may load into a register. Like `called`, it holds too many."""
        self._branches, self._operands, self._reads, self._distant = (
            _sorted_by_target(found[kind]) for kind in ("branches", "operands", "reads", "distant")
        )
        self._listing = lru_cache(maxsize=64)(self._decode_range)
        self._distant_ranges = set((self._cut_array.searchsorted(self._distant.sources, side="right") - 1).tolist())
        self._plain_forms = lru_cache(maxsize=1024)(lambda cut: self._large_model.plain_forms(self._listing(cut)[1]))

    def ranges(self) -> list[tuple[int, int]]:
        """All code, cut wherever a known range starts or ends."""
        sections = self._file.code_sections
        return [
            (start, end) for start, end in pairwise(self._cuts) if any(s.address <= start < s.end for s in sections)
        ]

    def branches_to(self, start: int, end: int) -> Iterator[tuple[int, Instruction]]:
        """The calls and jumps of other code to an address in this span, each after that address."""
        for target, instruction in self._confirmed(self._branches, start, end):
            if instruction.near_branch_target == target:
                yield target, instruction
        found = {
            each.ip: each
            for target, source in (self._distant.between(start, end) if self._distant_ranges else ())
            for each in self.plain_forms(source).values()
            if each.near_branch_target == target
        }
        yield from ((each.near_branch_target, each) for each in found.values())

    def plain_forms(self, address: int) -> Mapping[int, Instruction]:
        """For the range of code there: what its instructions of the large code model would be in the small one."""
        cut = bisect_right(self._cuts, address) - 1 if self._distant_ranges else None
        return self._plain_forms(cut) if cut in self._distant_ranges else {}

    def distant_operand(self, instruction: Instruction) -> int:
        """The address that it loads a 64-bit constant for, or 0."""
        return self._large_model.address_in(instruction)

    def is_entered_within(self, start: int, end: int) -> bool:
        return next(self.branches_to(start, end), None) is not None

    def is_read_within(self, start: int, end: int) -> bool:
        """Whether other code reads or writes bytes of this span as data."""
        return any(
            instruction.is_ip_rel_memory_operand
            and instruction.mnemonic != Mnemonic.LEA
            and start - MemorySizeExt.size(instruction.memory_size) < instruction.memory_displacement < end
            for _, instruction in self._confirmed(self._reads, start - _WIDEST_READ, end)
        )

    def possibly_read_from(self, starts: Addresses) -> Addresses:
        """What the ranges that start there may read of other code, however they are decoded."""
        owners = self._cut_array[self._cut_array.searchsorted(self._reads.sources, side="right") - 1]
        return self._reads.targets[np.isin(owners, starts)]

    def is_addressed_within(self, start: int, end: int) -> bool:
        """Whether other code has an operand that names an address in this span."""
        return any(
            instruction.is_ip_rel_memory_operand and start <= instruction.memory_displacement < end
            for _, instruction in self._confirmed(self._operands, start - _WIDEST_IMMEDIATE, end)
        )

    def wide_constants(self) -> Addresses:
        """Whatever could be the 64-bit operand of a `movabs`."""
        found = []
        for section in self._file.code_sections:
            data = self._file.contents(section) + bytes(9)
            first, second = (np.frombuffer(data, np.uint8, section.size, shift) for shift in (0, 1))
            operands: NDArray[np.int64] = np.ndarray((section.size,), "<i8", data, 2, (1,))
            found.append(operands[(first & 0xFE == 0x48) & (second & 0xF8 == 0xB8)])
        return np.concatenate(found)

    def _confirmed(self, candidates: _Candidates, start: int, end: int) -> Iterator[tuple[int, Instruction]]:
        """Each candidate's target, and the instruction that holds it or, in a range with data, each that could."""
        for target, source in candidates.between(start, end):
            addresses, instructions = self._listing(bisect_right(self._cuts, source) - 1)
            if addresses:
                yield target, instructions[bisect_right(addresses, source) - 1]
            else:
                for address in range(source - _MOST_BYTES_BEFORE_OPERAND, source + 1):
                    decoded = x86.decode(self._file.read(address, x86.LONGEST_BYTES), address)
                    yield from ((target, each) for each in decoded[:1] if each.next_ip > source)

    def _decode_range(self, cut: int) -> tuple[list[int], list[Instruction]]:
        """Nothing, if data may have put the decoder out of step."""
        start, end = self._cuts[cut : cut + 2]
        instructions = x86.decode(self._file.read(start, end - start), start)
        addresses = list(map(attrgetter("ip"), instructions))
        strays = set(map(attrgetter("near_branch_target"), instructions)).difference(addresses)
        if Kind.INVALID in x86.kinds_of(instructions[:-1]) or any(start < target < end for target in strays):
            return [], []
        return addresses, instructions

    def _scan(self, data: bytes, offset: int, size: int, address: int) -> Iterator[tuple[str, NDArray[np.int64]]]:
        """`data[offset]` is loaded at `address`, and `data` reaches a byte before and some bytes after the span."""
        before, byte = (np.frombuffer(data, np.uint8, size, offset + shift) for shift in (-1, 0))
        next_byte = np.frombuffer(data, np.int8, size, offset + 1)
        next_word: NDArray[np.int32] = np.ndarray((size,), "<i4", data, offset + 1, (1,))

        def pairs(mask: NDArray[np.bool_], distances: NDArray[np.int32] | NDArray[np.int8]) -> NDArray[np.int64]:
            positions = np.flatnonzero(mask)
            sources = positions + address
            return np.stack([sources + 1 + distances.itemsize + distances[positions], sources])

        calls = self._into_code(pairs(byte == 0xE8, next_word))
        jumps = self._into_code(pairs((byte == 0xE9) | ((before == 0x0F) & (byte & 0xF0 == 0x80)), next_word))
        short = self._into_code(pairs((byte & 0xF0 == 0x70) | (byte == 0xEB) | (byte & 0xFC == 0xE0), next_byte))
        is_operand = byte & 0xC7 == 0x05
        branches = self._crossing(np.concatenate([jumps, short], axis=1))
        wide = np.flatnonzero((before & 0xFE == 0x48) & (byte & 0xF8 == 0xB8))
        constants: NDArray[np.int64] = np.ndarray((size,), "<i8", data, offset + 1, (1,))[wide]
        distant = np.stack([self._large_model.addresses(constants), wide + address]).astype(np.int64)
        distant = distant[:, distant[0] != 0]
        yield "distant", distant
        yield "taken", distant[0]
        yield "called", calls[0]
        yield "jumped", branches[0]
        yield "branches", np.concatenate([branches, self._crossing(calls)], axis=1)
        yield "operands", self._crossing(self._into_code(pairs(is_operand, next_word)))
        yield "reads", self._crossing(self._into_code(pairs(is_operand & (before != 0x8D), next_word)))
        yield "taken", pairs(is_operand & (before == 0x8D), next_word)[0]
        if not self._file.is_position_independent:
            yield "taken", next_word[(next_word >= self._low) & (next_word < self._high)].astype(np.int64)

    def _into_code(self, pairs: NDArray[np.int64]) -> NDArray[np.int64]:
        return pairs[:, (pairs[0] >= self._low) & (pairs[0] < self._high)]

    def _crossing(self, pairs: NDArray[np.int64]) -> NDArray[np.int64]:
        target_range, source_range = (self._cut_array.searchsorted(row, side="right") for row in pairs)
        return pairs[:, target_range != source_range]


def _sorted_by_target(parts: list[NDArray[np.int64]]) -> _Candidates:
    targets, sources = np.concatenate(parts, axis=1)
    order = np.argsort(targets, kind="stable")
    return _Candidates(targets[order], sources[order])
