"""Facts that hold on every path to an instruction of a function."""

from collections.abc import Callable, Iterator, Mapping

from iced_x86 import Code, Instruction, Mnemonic, OpKind, Register

from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.arch.listing import Listing
from hotfold.binary.arch.terms import as_signed
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import BITS, NUMBER, register_operand

_MAX_BOUND_STEPS = 64


class Paths:
    """Walks backwards over all paths. Nothing is known at `entries`; code that nothing leads to never runs."""

    def __init__(
        self,
        listing: Listing,
        entries: set[int],
        is_fixed: bool,
        returns: Callable[[int], bool],
        unkept: Mapping[int, int],
    ) -> None:
        """`returns` tells whether the call at an index is taken to return. `unkept` gives the callee-saved registers
        that some callees change."""
        self._unkept = unkept
        self._listing, self._entries, self._is_fixed, self._returns = listing, entries, is_fixed, returns
        self._constants: dict[tuple[int, int], int] = {}
        self._writes: dict[int, int] = {}
        self.crossed: set[int] = set()
        """The instructions that a walk went back past. A further entry at one could break its proof."""

    def constant(self, register: int, index: int) -> int | None:
        """The address that a register always holds before an instruction."""
        values = set()
        pending = [(register, index)]
        added = {(register, index): 0}  # What is added to each place on the way from there.
        while pending:
            place = register, index = pending.pop()
            if place in self._constants:
                values.add(self._constants[place] + added[place])
                continue
            if index in self._entries:
                return None
            for previous, _ in self._before(index):
                source, more = register, 0
                if self._written_by(previous) >> register & 1:
                    if (value := self._loaded_address(self._listing.instructions[previous])) is not None:
                        values.add(value + added[place])
                        continue
                    if not (copied := self._copied_by(previous)):
                        return None
                    source, more = copied
                if (source, previous) not in added:
                    pending.append((source, previous))
                if added.setdefault((source, previous), added[place] + more) != added[place] + more:
                    return None
        if len(values) != 1:
            return None
        value = values.pop()
        self._constants.update({place: value - number for place, number in added.items()})
        return value

    def _copied_by(self, index: int) -> tuple[int, int] | None:
        """The register that an instruction copies, and the number that it adds, as the large code model does."""
        instruction = self._listing.instructions[index]
        if instruction.mnemonic == Mnemonic.MOV and BITS.get(register_operand(instruction, 1)) == 64:
            return NUMBER[instruction.op1_register], 0
        terms = x86.summed(instruction)
        for source, other in (terms, terms[::-1]) if terms else ():
            for previous in self._listing.run_before(index):
                self.crossed.add(previous + 1)
                if previous + 1 in self._entries:
                    break
                if self._written_by(previous) >> other & 1:
                    if (writer := self._listing.instructions[previous]).code == Code.MOV_R64_IMM64:
                        return source, as_signed(writer.immediate64)
                    break
        return None

    def maximum(self, register: int, index: int) -> int | None:
        """The largest value that a register can hold before an instruction, if masks and comparisons show one.

        On each path, the value is the low `width` bits of `register`, whose low `bits` bits are at most `limit`.
        """
        largest = 0
        pending = [(index, register, 64, 0, 0)]
        for _ in range(_MAX_BOUND_STEPS):
            if not pending:
                return largest
            index, register, width, bits, limit = pending.pop()
            if width <= bits or register < 0 or index in self._entries:
                if width > max(bits, 8):
                    return None
                largest = max(largest, limit if width <= bits else 0xFF)
                continue
            for previous, is_taken in self._before(index):
                if self._written_by(previous) >> register & 1:
                    pending.append((previous, *self._undo_write(previous, width, bits, limit)))
                else:
                    compared = None if bits else self._comparison(previous, is_taken, register)
                    pending.append((previous, register, width, *(compared or (bits, limit))))
        return max(largest, 0xFF) if all(width <= 8 for _, _, width, _, _ in pending) else None

    def _undo_write(self, index: int, width: int, bits: int, limit: int) -> tuple[int, int, int, int]:
        """What is known before a write to the register. Where the value came from no register, that is -1."""
        instruction = self._listing.instructions[index]
        written = BITS.get(register_operand(instruction, 0), 0)
        if written < 32 or instruction.mnemonic not in _WHOLE_WRITES:
            return -1, width, bits, limit
        width = min(width, written)
        if instruction.mnemonic == Mnemonic.AND and (mask := x86.immediate_operand(instruction)) is not None:
            return -1, width, 64, min(mask, limit) if width <= bits or mask < 1 << bits else mask
        if instruction.mnemonic == Mnemonic.MOVZX:
            width = min(width, 8 if instruction.code in (Code.MOVZX_R32_RM8, Code.MOVZX_R64_RM8) else 16)
        is_copy = instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVZX) and register_operand(instruction, 1)
        return NUMBER[instruction.op1_register] if is_copy else -1, width, bits, limit

    def _comparison(self, index: int, is_taken: bool, register: int) -> tuple[int, int] | None:
        """How many low bits of the register this way out of a branch limits, and to what."""
        listing = self._listing
        if index < 0 or listing.kinds[index] != Kind.BRANCH or index in self._entries:
            return None
        condition = x86.condition_of(listing.instructions[index]) ^ (not is_taken)
        previous = next(listing.run_before(index), None)
        if previous is None or condition not in (x86.BELOW, x86.NOT_ABOVE):
            return None
        compare = listing.instructions[previous]
        operand, limit = register_operand(compare, 0), x86.immediate_operand(compare)
        if compare.mnemonic != Mnemonic.CMP or NUMBER.get(operand) != register or limit is None:
            return None
        return BITS[operand], limit - (condition == x86.BELOW)

    def _before(self, index: int) -> Iterator[tuple[int, bool]]:
        """Each instruction that may run just before, and whether it gets here by jumping."""
        listing = self._listing
        self.crossed.add(index)
        if (
            index >= 0
            and listing.follows(index)
            and (listing.kinds[index - 1] != Kind.CALL or self._returns(index - 1))
        ):
            yield index - 1, False
        for jump in listing.arrivals.get(index, ()):
            yield jump, True

    def _written_by(self, index: int) -> int:
        if index < 0:
            return 0
        if index not in self._writes:
            instruction = self._listing.instructions[index]
            is_call = self._listing.kinds[index] in CALLS
            by_callee = ~x86.CALLEE_SAVED | self._unkept.get(instruction.near_branch_target, 0)
            self._writes[index] = by_callee if is_call else x86.effects(instruction).writes
        return self._writes[index]

    def _loaded_address(self, instruction: Instruction) -> int | None:
        if instruction.code == Code.LEA_R64_M and instruction.memory_base == Register.RIP:
            return instruction.memory_displacement
        is_move = instruction.mnemonic == Mnemonic.MOV and instruction.op0_kind == OpKind.REGISTER
        if self._is_fixed and is_move and BITS[instruction.op0_register] >= 32:
            return x86.immediate_operand(instruction)
        return None


_WHOLE_WRITES = frozenset(
    getattr(Mnemonic, name) for name in ("MOV", "MOVZX", "AND", "LEA", "ADD", "SUB", "SHR", "XOR", "OR", "MOVSX")
)
