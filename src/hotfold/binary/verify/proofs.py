"""Facts about registers that hold on every path through one function's new code.

A call keeps the registers that the ABI says it keeps. Nothing is known at an entry or a landing pad.
"""

from iced_x86 import Code, Instruction, Mnemonic

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import BITS, KIND, NUMBER, register_operand
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files
from hotfold.binary.verify.registers import Value, loaded_value

_NO_CONDITION = -1


class NewCode:
    def __init__(self, files: Files, function: int, entries: list[int], table_jumps: dict[int, list[int]]) -> None:
        self._is_fixed = not files.old.is_position_independent
        self._entries = set(entries)
        self._before: dict[int, list[tuple[Instruction, bool]]] = {address: [] for address in entries}
        """The instructions that lead to an address, and whether by jumping."""
        self._proven: set[tuple[int, int, int]] = set()
        self._writes: dict[int, int] = {}
        # All jumps through one table lead to a no-operation of its own, and only that leads to the targets.
        hubs = {id(targets): files.new.image_end + number for number, targets in enumerate(table_jumps.values())}
        fanning_out = {hubs[id(targets)]: targets for targets in table_jumps.values()}
        onwards = {jump: [hubs[id(targets)]] for jump, targets in table_jumps.items()} | fanning_out
        pending = list(self._entries)
        while pending:
            address = pending.pop()
            if address < files.old_end or files.owners.get(address, function) != function:
                continue
            instruction = x86.decode(x86.nops(1), address)[0] if address in fanning_out else files.new_code.at(address)
            kind = KIND[instruction.code]
            targets = [instruction.near_branch_target] if kind in (x86.BRANCH, x86.JUMP) else onwards.get(address, [])
            ways = [(target, True) for target in targets]
            if (kind <= x86.BRANCH or kind == x86.TRAP) and address not in fanning_out:
                ways.append((instruction.next_ip, False))
            for target, is_taken in ways:
                if target not in self._before:
                    pending.append(target)
                self._before.setdefault(target, []).append((instruction, is_taken))

    def check_constant(self, address: int, register: int, value: int) -> None:
        accepted = (Value(value, is_address=True), Value(value, is_address=not self._is_fixed))
        pending = [(address, register, value)]
        while pending:
            address, register, _ = fact = pending.pop()
            if fact in self._proven:
                continue
            self._proven.add(fact)
            is_proven = address not in self._entries
            for instruction, _ in self._before[address]:
                loaded = loaded_value(instruction) if self._written_by(instruction) >> register & 1 else None
                if not self._written_by(instruction) >> register & 1:
                    pending.append((instruction.ip, register, value))
                elif loaded and loaded[1].copied_bits == 64:
                    pending.append((instruction.ip, loaded[1].number, value))
                else:
                    is_proven &= loaded is not None and loaded[1] in accepted
            if not is_proven:
                raise Mismatch(f"a register may not hold the address of its table, {value:#x}")

    def check_below(self, address: int, register: int, limit: int) -> None:
        """Backwards, a goal is that bits `low` to `high` of a register are zero and, if `low` is 0, that they are
        below the limit instead. It also holds the condition that a branch found true since the flags were set."""
        pending = [(address, register, 0, 64, _NO_CONDITION)]
        seen = set(pending)
        while pending:
            address, register, low, high, condition = pending.pop()
            if low >= high or (low == 0 and 1 << high <= limit):
                continue
            if address in self._entries or register < 0:
                raise Mismatch(f"an index may lie outside its table of {limit} entries")
            for instruction, is_taken in self._before[address]:
                if self._written_by(instruction) >> register & 1:
                    goal = (instruction.ip, *_before_write(instruction, low, high, limit), _NO_CONDITION)
                elif KIND[instruction.code] == x86.BRANCH:
                    found = x86.condition_of(instruction) ^ (not is_taken)
                    goal = (
                        instruction.ip,
                        register,
                        low,
                        high,
                        found if found in (x86.BELOW, x86.NOT_ABOVE) else condition,
                    )
                elif self._written_by(instruction) & x86.FLAGS:
                    bits = _bits_bounded(instruction, register, condition, limit) if low == 0 else 0
                    goal = (instruction.ip, register, bits or low, high, _NO_CONDITION)
                else:
                    goal = (instruction.ip, register, low, high, condition)
                if goal not in seen:
                    seen.add(goal)
                    pending.append(goal)

    def _written_by(self, instruction: Instruction) -> int:
        if instruction.ip not in self._writes:
            is_call = KIND[instruction.code] in (x86.CALL, x86.INDIRECT_CALL)
            self._writes[instruction.ip] = ~x86.CALLEE_SAVED if is_call else x86.effects(instruction).writes
        return self._writes[instruction.ip]


def _bits_bounded(compare: Instruction, register: int, condition: int, limit: int) -> int:
    """How many low bits of the register the comparison shows to be below the limit."""
    operand, constant = register_operand(compare, 0), x86.immediate_operand(compare)
    if (
        compare.mnemonic != Mnemonic.CMP
        or NUMBER.get(operand) != register
        or constant is None
        or condition == _NO_CONDITION
    ):
        return 0
    return BITS[operand] if constant + (condition == x86.NOT_ABOVE) <= limit else 0


def _before_write(instruction: Instruction, low: int, high: int, limit: int) -> tuple[int, int, int]:
    """The goal before a write to its register. Where the value came from no register, that is -1."""
    target, source = register_operand(instruction, 0), register_operand(instruction, 1)
    if BITS.get(target, 0) < 32 or x86.effects(instruction).writes & x86.REGISTERS != 1 << NUMBER[target]:
        return -1, low, high
    if instruction.mnemonic in (Mnemonic.BSF, Mnemonic.BSR, Mnemonic.TZCNT, Mnemonic.LZCNT):  # They may write nothing.
        return -1, low, high
    high, constant = min(high, BITS[target]), x86.immediate_operand(instruction)
    if instruction.mnemonic in (Mnemonic.AND, Mnemonic.MOV) and constant is not None:
        is_met = constant % (1 << high) < (1 << low if low else limit)
        return -1, low, 0 if is_met else high
    if instruction.mnemonic == Mnemonic.MOVZX:
        high = min(high, 8 if instruction.code in (Code.MOVZX_R32_RM8, Code.MOVZX_R64_RM8) else 16)
    return NUMBER[source] if source and instruction.mnemonic in (Mnemonic.MOV, Mnemonic.MOVZX) else -1, low, high
