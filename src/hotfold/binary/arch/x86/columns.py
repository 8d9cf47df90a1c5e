"""The instructions of many ranges of code as arrays, to pick out the few that deserve a closer look."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import cast

import numpy as np
from iced_x86 import Code, Instruction, Mnemonic, Register
from numpy.typing import NDArray

from hotfold.binary.arch.kinds import DIRECT_JUMPS, STRAIGHT, Kind
from hotfold.binary.arch.operations import FlagUse
from hotfold.binary.arch.x86 import apx
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.formats.elf.reader import ElfFile

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
_KINDS, _FLAG_USES = np.array(x86.KIND, np.uint8), np.frombuffer(x86.FLAG_USE, np.uint8)
_WRITES_FIRST_OPERAND = np.frombuffer(x86.WRITES_FIRST_OPERAND, np.bool_)
_MAY_ADDRESS_MEMORY = np.array(x86.with_operand("MEM", "SEG_", "ES_"))
_HAS_IMMEDIATE = np.array(x86.with_operand("IMM"))
_CALLEE_SAVED_BITS = (
    np.array([1 << x86.NUMBER.get(each, x86.RSP) for each in range(256)]) & x86.CALLEE_SAVED & ~(1 << x86.RSP)
)
_MAX_JUMPS_FOLLOWED = 3
_MAX_STEPS_TO_CALL = 40
# How instructions that take an address begin: a rip-relative `lea` or load; or a `mov`, `cmp` or `push` of a constant.
_RELATIVE_OPERAND = re.compile(rb"(?=[\x48\x4c][\x8b\x8d][\x05\x0d\x15\x1d\x25\x2d\x35\x3d])")
_CONSTANT_OPERAND = re.compile(rb"(?=[\x68\xb8-\xbf]|[\x48\x49][\x3d\x81\xc7])")


class Columns:
    """A row for each instruction, in the order of their addresses."""

    def __init__(self, file: ElfFile, ranges: Sequence[tuple[int, int]]) -> None:
        self._file = file
        self._starts, self._ends = np.array(ranges, np.int64).T
        self.unknown: set[int] = set()
        """The addresses of instructions that the decoder does not know. Their rows have others that stand in."""
        self._decode(ranges, set())
        if len(invalid := self.addresses[self._codes == Code.INVALID]):
            self._decode(ranges, set(self._starts[self._starts.searchsorted(invalid, side="right") - 1].tolist()))
        self.kinds = _KINDS[self._codes]
        self._bases = self._column_where("memory_base", _MAY_ADDRESS_MEMORY[self._codes])
        self.is_relative: Mask = self._bases == Register.RIP
        self.displacements = self._column_where("memory_displacement", _MAY_ADDRESS_MEMORY[self._codes])

    def _decode(self, ranges: Sequence[tuple[int, int]], with_invalid: set[int]) -> None:
        decoded = chain.from_iterable(
            (self._with_stand_ins if start in with_invalid else x86.decode)(self._file.read(start, end - start), start)
            for start, end in ranges
        )
        self._objects = np.fromiter(decoded, object)
        self.addresses, self._codes = _column(self._objects, "ip"), _column(self._objects, "code")

    def _with_stand_ins(self, data: bytes, address: int) -> list[Instruction]:
        instructions, unknown = apx.decode_with_stand_ins(data, address)
        self.unknown.update(unknown)
        return instructions

    def _column_where(self, name: str, mask: Mask) -> Integers:
        """Zero elsewhere. Asking the instructions is most of what a column costs."""
        column = np.zeros(len(mask), np.int64)
        column[mask] = _column(self._objects[mask], name)
        return column

    def picked(self, rows: Mask | slice) -> list[Instruction]:
        return cast(list[Instruction], self._objects[rows].tolist())

    @cached_property
    def constants(self) -> Integers:
        """The low half of each instruction's immediate, if it has one. Otherwise it means nothing."""
        return self._column_where("immediate32", _HAS_IMMEDIATE[self._codes])

    @cached_property
    def branch_targets(self) -> Integers:
        return self._column_where("near_branch_target", np.isin(self.kinds, (*DIRECT_JUMPS, Kind.CALL, Kind.UNMOVABLE)))

    @cached_property
    def _owners(self) -> Integers:
        """The number of each one's range."""
        return np.asarray(self._starts.searchsorted(self.addresses, side="right") - 1)

    @cached_property
    def _unsure(self) -> Integers:
        """The numbers of the ranges in which data among the code may have put the decoder out of step."""
        owners, targets = self._owners, self.branch_targets
        stays_inside = (self._starts[owners] <= targets) & (targets < self._ends[owners])
        is_suspect = (self.kinds == Kind.INVALID) | np.isin(self.addresses, list(self.unknown))
        is_suspect[stays_inside] |= self.rows_at(targets[stays_inside]) < 0
        return np.unique(owners[is_suspect])

    @property
    def unsure_starts(self) -> Integers:
        return np.asarray(self._starts[self._unsure])

    @property
    def accessed(self) -> Integers:
        """The addresses that relative operands read or write."""
        is_relative = self.is_relative | (self._bases == Register.EIP)
        return self.displacements.compress(is_relative & (self._codes != Code.LEA_R64_M))

    @cached_property
    def is_call(self) -> Mask:
        return np.isin(self.kinds, (Kind.CALL, Kind.INDIRECT_CALL))

    @property
    def reads_whole_word(self) -> Mask:
        """Whether it loads, compares or subtracts 8 bytes at a constant address, if it has a memory operand at all."""
        codes = (Code.MOV_R64_RM64, Code.CMP_R64_RM64, Code.CMP_RM64_R64, Code.SUB_R64_RM64)
        return np.asarray(np.isin(self._codes, codes) & (self.is_relative | (self._bases == Register.NONE)))

    @property
    def loads_wide_constant(self) -> Mask:
        return np.asarray(self._codes == Code.MOV_R64_IMM64)

    @property
    def return_addresses(self) -> Integers:
        return _column(self._objects[self.is_call], "next_ip")

    def rows_at(self, addresses: Integers) -> Integers:
        """-1 where no instruction starts."""
        rows = np.minimum(self.addresses.searchsorted(addresses), len(self.addresses) - 1)
        return np.where(self.addresses[rows] == addresses, rows, -1)

    def touches_stack_at(self, registers: Integers, offsets: Integers) -> Mask:
        """Which instructions access or pop the slot that is given for each, by a register's DWARF number."""
        bases = np.select([registers == 7, registers == 6], [Register.RSP, Register.RBP], -1)
        pops = (self._codes == Code.POP_R64) & (bases == Register.RSP) & (offsets == 0)
        return np.asarray(pops | ((self._bases == bases) & (self.displacements == offsets)))

    def saved_and_written(self) -> list[tuple[int, int, int]]:
        """The start of each range with any, the callee-saved registers that it pushes, and those that it writes."""
        is_push, is_write = self._codes == Code.PUSH_R64, _WRITES_FIRST_OPERAND[self._codes]
        bits, owners = _CALLEE_SAVED_BITS[self._column_where("op0_register", is_push | is_write)], self._owners
        saved, written = np.zeros((2, len(self._starts)), np.int64)
        for masks, is_chosen in ((saved, is_push), (written, is_write)):
            rows = np.flatnonzero(is_chosen & (bits != 0))
            np.bitwise_or.at(masks, owners[rows], bits[rows])
        return [
            (start, *masks) for start, *masks in np.column_stack([self._starts, saved, written]).tolist() if any(masks)
        ]

    def may_read_flags(self) -> Mask:
        """Whether the flags that reach each instruction may be read. Rough: `is_live` has the last word."""
        uses, count = _FLAG_USES[self._codes], len(self._codes)
        is_stop = (uses != FlagUse.IGNORES) | (self.kinds == Kind.JUMP)
        stops = np.minimum.accumulate(np.where(is_stop, np.arange(count), count - 1)[::-1])[::-1]
        targets = self.rows_at(self.branch_targets)
        onwards = np.where((self.kinds == Kind.JUMP) & (targets >= 0), stops[targets], np.arange(count))
        for _ in range(_MAX_JUMPS_FOLLOWED):
            stops = onwards[stops]
        return np.asarray((uses[stops] == FlagUse.READS) | (self.kinds[stops] == Kind.JUMP))

    def transfers_after_loading(self, numbers: Iterable[int]) -> Iterator[Instruction]:
        """The calls, tail calls and system calls that may get one of these numbers first."""
        is_load = np.isin(self._codes, (Code.MOV_R32_IMM32, Code.MOV_RM64_IMM32, Code.PUSHQ_IMM32))
        small = (self._codes == Code.PUSHQ_IMM8) & np.isin(self.constants & 0xFF, list(numbers))
        for row in np.flatnonzero(small | (is_load & np.isin(self.constants, list(numbers)))).tolist():
            following = self.picked(slice(row, row + _MAX_STEPS_TO_CALL))
            if x86.NUMBER.get(following[0].op0_register, x86.RAX) not in (x86.RAX, x86.RDI):
                continue
            transfers = (each for each in following if x86.KIND[each.code] not in (*STRAIGHT, Kind.BRANCH))
            if transfer := next(transfers, None):
                yield transfer

    def unnumbered_system_calls(self) -> Iterator[int]:
        """Those whose number comes from a register, as in a wrapper."""
        for row in np.flatnonzero(self._codes == Code.SYSCALL).tolist():
            before = reversed(self.picked(slice(max(row - _MAX_STEPS_TO_CALL, 0), row)))
            writer = next((each for each in before if x86.effects(each).writes >> x86.RAX & 1), None)
            if writer and writer.mnemonic == Mnemonic.MOV and x86.register_operand(writer, 1):
                yield int(self.addresses[row])

    def hidden_instructions(self) -> Iterator[Instruction]:
        """All else that could take an address, where the decoder may be out of step."""
        patterns = [_RELATIVE_OPERAND, *([] if self._file.is_position_independent else [_CONSTANT_OPERAND])]
        for number in self._unsure.tolist():
            start = int(self._starts[number])
            data = self._file.read(start, int(self._ends[number]) - start)
            offsets = np.array([match.start() for pattern in patterns for match in pattern.finditer(data)], np.int64)
            for offset in offsets[self.rows_at(start + offsets) < 0].tolist():
                yield x86.decode(data[offset : offset + x86.LONGEST_BYTES], start + offset)[0]


def _column(instructions: NDArray[np.object_], name: str) -> Integers:
    return np.fromiter(map(attrgetter(name), instructions.tolist()), np.uint64, len(instructions)).view(np.int64)
