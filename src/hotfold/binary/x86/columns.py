"""The instructions of many ranges of code as arrays, to pick out the few that deserve a closer look."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter

import numpy as np
from iced_x86 import Code, Instruction, Mnemonic, Register
from numpy.typing import NDArray

from hotfold.binary.elf.reader import ElfFile
from hotfold.binary.x86 import instructions as x86

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
_KINDS, _FLAG_USES = np.frombuffer(x86.KIND, np.uint8), np.frombuffer(x86.FLAG_USE, np.uint8)
_WRITES_FIRST_OPERAND = np.frombuffer(x86.WRITES_FIRST_OPERAND, np.bool_)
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
        self.instructions = [each for start, end in ranges for each in x86.decode(file.read(start, end - start), start)]
        self.addresses, self._codes = self._column("ip"), self._column("code")
        self.kinds = _KINDS[self._codes]
        self.displacements, self._bases = self._column("memory_displacement"), self._column("memory_base")
        self.is_relative: Mask = self._bases == Register.RIP

    def _column(self, name: str) -> Integers:
        return np.fromiter(map(attrgetter(name), self.instructions), np.uint64, len(self.instructions)).view(np.int64)

    def picked(self, mask: Mask) -> list[Instruction]:
        return list(map(self.instructions.__getitem__, np.flatnonzero(mask).tolist()))

    @cached_property
    def constants(self) -> Integers:
        """The low half of each instruction's immediate, if it has one. Otherwise it means nothing."""
        return self._column("immediate32")

    @cached_property
    def branch_targets(self) -> Integers:
        return self._column("near_branch_target")

    @cached_property
    def is_call(self) -> Mask:
        return np.isin(self.kinds, (x86.CALL, x86.INDIRECT_CALL))

    @property
    def reads_whole_word(self) -> Mask:
        """Whether it loads, compares or subtracts 8 bytes at a constant address, if it has a memory operand at all."""
        codes = (Code.MOV_R64_RM64, Code.CMP_R64_RM64, Code.CMP_RM64_R64, Code.SUB_R64_RM64)
        return np.asarray(np.isin(self._codes, codes) & (self.is_relative | (self._bases == Register.NONE)))

    @property
    def return_addresses(self) -> Integers:
        return np.array([each.next_ip for each in self.picked(self.is_call)], np.int64)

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
        bits = _CALLEE_SAVED_BITS[self._column("op0_register")]
        is_push, owners = self._codes == Code.PUSH_R64, self._starts.searchsorted(self.addresses, side="right") - 1
        saved, written = np.zeros((2, len(self._starts)), np.int64)
        for masks, is_chosen in ((saved, is_push), (written, _WRITES_FIRST_OPERAND[self._codes])):
            rows = np.flatnonzero(is_chosen & (bits != 0))
            np.bitwise_or.at(masks, owners[rows], bits[rows])
        return [
            (start, *masks) for start, *masks in np.column_stack([self._starts, saved, written]).tolist() if any(masks)
        ]

    def may_read_flags(self) -> Mask:
        """Whether the flags that reach each instruction may be read. Rough: `is_live` has the last word."""
        uses, count = _FLAG_USES[self._codes], len(self._codes)
        is_stop = (uses != x86.IGNORES_FLAGS) | (self.kinds == x86.JUMP)
        stops = np.minimum.accumulate(np.where(is_stop, np.arange(count), count - 1)[::-1])[::-1]
        targets = self.rows_at(self.branch_targets)
        onwards = np.where((self.kinds == x86.JUMP) & (targets >= 0), stops[targets], np.arange(count))
        for _ in range(_MAX_JUMPS_FOLLOWED):
            stops = onwards[stops]
        return np.asarray((uses[stops] == x86.READS_FLAGS) | (self.kinds[stops] == x86.JUMP))

    def transfers_after_loading(self, numbers: Iterable[int]) -> Iterator[Instruction]:
        """The calls, tail calls and system calls that may get one of these numbers first."""
        is_load = np.isin(self._codes, (Code.MOV_R32_IMM32, Code.MOV_RM64_IMM32, Code.PUSHQ_IMM32))
        small = (self._codes == Code.PUSHQ_IMM8) & np.isin(self.constants & 0xFF, list(numbers))
        for row in np.flatnonzero(small | (is_load & np.isin(self.constants, list(numbers)))).tolist():
            following = self.instructions[row : row + _MAX_STEPS_TO_CALL]
            if x86.NUMBER.get(following[0].op0_register, x86.RAX) not in (x86.RAX, x86.RDI):
                continue
            transfers = (each for each in following if x86.NOP < x86.KIND[each.code] != x86.BRANCH)
            if transfer := next(transfers, None):
                yield transfer

    def unnumbered_system_calls(self) -> Iterator[int]:
        """Those whose number comes from a register, as in a wrapper."""
        for row in np.flatnonzero(self._codes == Code.SYSCALL).tolist():
            before = reversed(self.instructions[max(row - _MAX_STEPS_TO_CALL, 0) : row])
            writer = next((each for each in before if x86.effects(each).writes >> x86.RAX & 1), None)
            if writer and writer.mnemonic == Mnemonic.MOV and x86.register_operand(writer, 1):
                yield int(self.addresses[row])

    def hidden_instructions(self) -> Iterator[Instruction]:
        """Where data among the code may have put the decoder out of step: all else that could take an address."""
        owners = self._starts.searchsorted(self.addresses, side="right") - 1
        targets = self.branch_targets
        stays_inside = (self._starts[owners] <= targets) & (targets < self._ends[owners])
        is_suspect = (self.kinds == x86.INVALID) | (stays_inside & (self.rows_at(targets) < 0))
        patterns = [_RELATIVE_OPERAND, *([] if self._file.is_position_independent else [_CONSTANT_OPERAND])]
        for number in np.unique(owners[is_suspect]).tolist():
            start = int(self._starts[number])
            data = self._file.read(start, int(self._ends[number]) - start)
            offsets = np.array([match.start() for pattern in patterns for match in pattern.finditer(data)], np.int64)
            for offset in offsets[self.rows_at(start + offsets) < 0].tolist():
                yield x86.decode(data[offset : offset + x86.LONGEST_BYTES], start + offset)[0]
