"""Facts about registers that hold on every path through one function's code.

A call keeps the registers that the ABI says it keeps. Nothing is known at an entry or a landing pad.
"""

from collections.abc import Callable, Container, Iterable

from hotfold.binary.arch.kinds import CALLS, DIRECT_JUMPS, NO_FALL_THROUGH, Kind
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.arch.symbolic import Loaded
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files

_NO_CONDITION = -1


class Code:
    def __init__(
        self,
        files: Files,
        reader: CodeReader,
        entries: list[int],
        table_jumps: dict[int, list[int]],
        is_own: Callable[[int], bool],
        late_calls: Iterable[int],
        leaving: Container[int] = (),
    ) -> None:
        """Nothing is known after one of the `late_calls`, and nothing follows those that are `leaving`."""
        self._isa, self._steps = files.isa, files.target.proof_steps
        self._is_fixed = not files.old.is_position_independent
        self._entries = set(entries)
        self._before: dict[int, list[tuple[Instruction, bool]]] = {address: [] for address in entries}
        """The instructions that lead to an address, and whether by jumping."""
        self._proven: set[tuple[int, int, int]] = set()
        self._writes = dict.fromkeys(late_calls, -1)
        # All jumps through one table lead to a no-operation of its own, and only that leads to the targets.
        hubs = {id(targets): files.new.image_end + number for number, targets in enumerate(table_jumps.values())}
        fanning_out = {hubs[id(targets)]: targets for targets in table_jumps.values()}
        onwards = {jump: [hubs[id(targets)]] for jump, targets in table_jumps.items()} | fanning_out
        pending = list(self._entries)
        while pending:
            address = pending.pop()
            if address not in fanning_out and not is_own(address):
                continue
            instruction = (
                self._isa.decode(self._isa.nops(1), address)[0] if address in fanning_out else reader.at(address)
            )
            kind = self._isa.KIND[instruction.code]
            targets = [instruction.near_branch_target] if kind in DIRECT_JUMPS else onwards.get(address, [])
            edges = [(target, True) for target in targets]
            if (
                (kind not in NO_FALL_THROUGH or kind == Kind.TRAP)
                and address not in fanning_out
                and address not in leaving
            ):
                edges.append((instruction.next_ip, False))
            for target, is_taken in edges:
                if target not in self._before:
                    pending.append(target)
                self._before.setdefault(target, []).append((instruction, is_taken))

    def check_constant(self, address: int, register: int, value: int) -> None:
        table, pending, facts = value, [(address, register, value)], set[tuple[int, int, int]]()
        places = set[tuple[int, int]]()
        while pending:
            address, register, value = fact = pending.pop()
            if fact in self._proven or fact in facts:
                continue
            accepted = (Loaded(value, is_address=True), Loaded(value, is_address=not self._is_fixed))
            is_proven = address not in self._entries and address in self._before and (address, register) not in places
            facts.add(fact)
            places.add((address, register))
            for instruction, _ in self._before.get(address, ()):
                loaded = (
                    self._steps.loaded_value(instruction) if self._written_by(instruction) >> register & 1 else None
                )
                if not self._written_by(instruction) >> register & 1:
                    pending.append((instruction.ip, register, value))
                elif loaded and loaded.copied_bits == 64:
                    pending.append((instruction.ip, loaded.number, value))
                elif added := self._number_added_by(instruction):
                    pending.append((instruction.ip, added[0], (value - added[1]) % (1 << 64)))
                else:
                    is_proven &= loaded is not None and loaded in accepted
            if not is_proven:
                raise Mismatch(f"a register may not hold the address of its table, {table:#x}")
        self._proven |= facts

    def _number_added_by(self, instruction: Instruction) -> tuple[int, int] | None:
        """If it adds two registers, and the only way there loads a number into one: the other, and that number."""
        terms = self._steps.summed(instruction)
        for other, register in (terms, terms[::-1]) if terms else ():
            address = instruction.ip
            while address not in self._entries and len(self._before[address]) == 1:
                ((previous, _),) = self._before[address]
                address = previous.ip
                if self._written_by(previous) >> register & 1:
                    loaded = self._steps.loaded_value(previous)
                    if loaded and loaded == Loaded(loaded.number):
                        return other, loaded.number
                    break
        return None

    def check_below(self, address: int, register: int, limit: int) -> None:
        """Backwards, a goal is that bits `low` to `high` of a register are zero and, if `low` is 0, that they are
        below the limit instead. It also holds the condition that a branch found true since the flags were set."""
        pending = [(address, register, 0, 64, _NO_CONDITION)]
        seen = set(pending)
        while pending:
            address, register, low, high, condition = pending.pop()
            if low >= high or (low == 0 and 1 << high <= limit):
                continue
            if address in self._entries or address not in self._before or register < 0:
                raise Mismatch(f"an index may lie outside its table of {limit} entries")
            for instruction, is_taken in self._before[address]:
                if self._written_by(instruction) >> register & 1:
                    goal = (instruction.ip, *self._steps.before_write(instruction, low, high, limit), _NO_CONDITION)
                elif self._isa.KIND[instruction.code] == Kind.BRANCH:
                    found = self._isa.condition_of(instruction) ^ (not is_taken)
                    goal = (
                        instruction.ip,
                        register,
                        low,
                        high,
                        found if found in self._steps.UPPER_BOUNDS else condition,
                    )
                elif self._written_by(instruction) & self._isa.FLAGS:
                    bits = (
                        self._steps.bits_bounded(instruction, register, condition, limit)
                        if low == 0 and condition != _NO_CONDITION
                        else 0
                    )
                    goal = (instruction.ip, register, bits or low, high, _NO_CONDITION)
                else:
                    goal = (instruction.ip, register, low, high, condition)
                if goal not in seen:
                    seen.add(goal)
                    pending.append(goal)

    def _written_by(self, instruction: Instruction) -> int:
        if instruction.ip not in self._writes:
            is_call = self._isa.KIND[instruction.code] in CALLS
            self._writes[instruction.ip] = ~self._isa.CALLEE_SAVED if is_call else self._isa.effects(instruction).writes
        return self._writes[instruction.ip]
