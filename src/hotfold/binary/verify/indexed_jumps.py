"""The rule for jumps through tables: each index gives a pair of addresses that the walk goes on from.

The address map claims the values of the base registers and the size of each table. `prove` checks those claims.
"""

from typing import NamedTuple

from iced_x86 import Code, Instruction, OpKind, Register

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import BITS, KIND, NUMBER
from hotfold.binary.formats.unwind.cfi import State
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.proofs import NewCode
from hotfold.binary.verify.registers import Registers, Value, number
from hotfold.binary.verify.walk import CopyWalk, Detour

_WIDTHS = {Code.MOVSXD_R64_RM32: 4, Code.MOV_R64_RM64: 8, Code.JMP_RM64: 8}
_MAX_STEPS = 64
_MAX_ENTRIES = 1 << 16


class _Side(NamedTuple):
    """How one side gets from an index to its target. A register is None where the side has no use for one."""

    table: int
    width: int
    loaded: int | None
    anchor: int | None = None
    destination: int | None = None


class TableRules:
    def __init__(self, walk: CopyWalk) -> None:
        self._walk, self._files = walk, walk.files
        self._constants: list[tuple[int, int, int]] = []
        """What remains to prove: before a new address, a register holds an address."""
        self._bounds: list[tuple[int, int, int]] = []
        """Likewise: a register is less than a number."""
        self._jumps: dict[int, list[int]] = {}
        self._targets: dict[tuple[object, ...], list[int]] = {}

    def prove(self, entries: list[int], pads: set[int]) -> None:
        if not self._constants and not self._bounds:
            return
        code = NewCode(self._files, self._walk.function, [*entries, *sorted(pads)], self._jumps)
        for address, register, value in self._constants:
            self._walk.new_address = address
            code.check_constant(address, register, value)
        for address, register, limit in self._bounds:
            self._walk.new_address = address
            code.check_below(address, register, limit)

    def match(self, new: Instruction, old: Instruction, detour: Detour) -> bool:
        claim = self._files.tables.get((self._walk.function, old.ip))
        if not claim or detour.call or not _is_table_load(old) or not _is_table_load(new):
            return False
        base_value, anchor, count = claim
        if x86.memory_operand(new)[:3] != x86.memory_operand(old)[:3] or count > _MAX_ENTRIES:
            return False
        index = NUMBER[old.memory_index]
        self._bounds.append((new.ip, index, count))
        theirs, ours = self._side(old, new.ip, base_value), self._side(new, new.ip, base_value)
        if ours.loaded != theirs.loaded and (theirs.loaded, ours.loaded) != (None, index):
            return False
        registers = detour.registers.after(old)
        state = self._walk.check_unwinding(new, old.ip, detour)
        if ours.width != theirs.width:
            new, ours = self._added_anchor(new, ours, old.ip, detour)
        if theirs.loaded is None:
            jump = new if ours.loaded is None else self._next_new(new)
            if (
                ours.loaded is not None and x86.register_operand(jump, 0) != old.memory_index
            ) or jump.code != Code.JMP_RM64:
                raise Mismatch("the new code does not jump to the entry that it read")
            self._walk.check_unwinding(jump, old.ip, detour)
            ours = ours._replace(destination=ours.loaded)
        else:
            jump, registers, state, ours, theirs = self._step_to_jump(new, old, registers, ours, theirs, anchor)
        key = ours, theirs, registers, count, state
        if key not in self._targets:
            self._targets[key] = self._pair_entries(ours, theirs, count, registers, state)
        self._jumps[jump.ip] = self._targets[key]
        return True

    def skip(self, old: Instruction, detour: Detour) -> tuple[int, Registers] | None:
        """Where the old code goes if its index is known, and it does nothing else on the way."""
        registers, place = detour.registers, detour.tested_at
        claim = self._files.tables.get((self._walk.function, old.ip)) if place else None
        index = registers.value(NUMBER[old.memory_index]) if claim and _is_table_load(old) else None
        if (
            not claim
            or index is None
            or index.is_address
            or index.copied_bits
            or x86.effects(old).reads & registers.stale
        ):
            return None
        base_value, anchor, _ = claim
        side, jump = self._side(old, place, base_value), old
        if side.loaded is not None:
            jump = self._files.old_code.at(old.next_ip)
            summed, side = _summed_with(jump, side.loaded), side._replace(destination=side.loaded)
            if summed is not None and not registers.stale >> summed & 1:
                self._constants.append((place, summed, anchor))
                side = side._replace(anchor=anchor, destination=NUMBER[jump.op0_register])
                jump = self._files.old_code.at(jump.next_ip)
            if jump.code != Code.JMP_RM64 or NUMBER.get(x86.register_operand(jump, 0)) != side.destination:
                return None
        target, held = self._entry(side, index.number, is_new=False)
        for register, value in held.items():
            registers = registers.knowing(register, value, 1 << register | x86.FLAGS)
        return None if target is None else (target, registers)

    def _side(self, load: Instruction, place: int, base_value: int) -> _Side:
        if load.memory_base:
            self._constants.append((place, NUMBER[load.memory_base], base_value))
        elif self._files.old.is_position_independent:
            raise Mismatch("a table has a fixed address")
        table = (base_value if load.memory_base else 0) + x86.signed(load.memory_displacement)
        return _Side(table, _WIDTHS[load.code], None if load.code == Code.JMP_RM64 else NUMBER[load.op0_register])

    def _next_new(self, after: Instruction) -> Instruction:
        instruction, _ = self._walk.next_new(after.next_ip)
        if instruction is None:
            raise Mismatch("the new code leaves between a table's load and its jump")
        return instruction

    def _added_anchor(self, load: Instruction, side: _Side, old: int, detour: Detour) -> tuple[Instruction, _Side]:
        """The new table holds distances from an address, which is added from a word of constant data."""
        add = self._next_new(load)
        is_add = add.code == Code.ADD_R64_RM64 and add.memory_base == Register.RIP and not add.segment_prefix
        anchor = self._files.new_relocations.pointer_at(add.memory_displacement) if is_add else None
        if (
            anchor is None
            or NUMBER[add.op0_register] != side.loaded
            or not self._files.new.is_constant(add.memory_displacement, 8)
        ):
            raise Mismatch("the new table's entries are not made into addresses")
        self._walk.check_unwinding(add, old, detour)
        return add, side._replace(anchor=anchor)

    def _step_to_jump(
        self, new: Instruction, old: Instruction, registers: Registers, ours: _Side, theirs: _Side, anchor: int
    ) -> tuple[Instruction, Registers, State, _Side, _Side]:
        """Both sides run the same instructions. Only the sum and the jump touch the entry, and none reads the flags."""
        assert theirs.loaded is not None
        carrier, held = theirs.loaded, 1 << theirs.loaded
        for _ in range(_MAX_STEPS):
            new = self._next_new(new)
            old = next(each for each in self._files.old_code.following(old.next_ip) if KIND[each.code] != x86.NOP)
            if new != old or KIND[old.code] not in (x86.PLAIN, x86.INDIRECT_JUMP):
                break
            state = self._walk.check_unwinding(new, old.ip, Detour())
            reads, writes, _ = x86.effects(old)
            registers = registers.after(old)
            if old.code == Code.JMP_RM64 and NUMBER.get(x86.register_operand(old, 0)) == carrier:
                return new, registers, state, ours._replace(destination=carrier), theirs._replace(destination=carrier)
            if theirs.width == 4 and theirs.anchor is None and (summed := _summed_with(old, carrier)) is not None:
                self._constants.append((new.ip, summed, anchor))
                ours, theirs = ours._replace(anchor=anchor), theirs._replace(anchor=anchor)
                carrier = NUMBER[old.op0_register]
                held |= 1 << carrier
            elif (reads | writes) & held or reads & x86.FLAGS or KIND[old.code] != x86.PLAIN:
                break
        raise Mismatch(f"between a table's load and its jump, the new code has `{new}` where the old has `{old}`")

    def _pair_entries(self, ours: _Side, theirs: _Side, count: int, registers: Registers, state: State) -> list[int]:
        files, targets = self._files, []
        for index in range(count):
            old_target, old_held = self._entry(theirs, index, is_new=False)
            new_target, new_held = self._entry(ours, index, is_new=True)
            if old_target is None or not files.old_code.is_code(old_target):
                if new_target is None or not files.is_executable(new_target):
                    continue  # Both fault.
                raise Mismatch(f"entry {index} of a table led to no code before")
            if new_target is None:
                raise Mismatch(f"entry {index} of a table leads to no code")
            after = registers._replace(stale=registers.stale | x86.FLAGS)
            for register, value in new_held.items():
                if value != (old_value := old_held.get(register, Value(index))):
                    after = after.knowing(register, old_value, 1 << register)
            self._walk.check_reachable(old_target)
            self._walk.check_tracked(new_target, old_target)
            self._walk.push(new_target, old_target, Detour(after), state)
            targets.append(new_target)
        return list(dict.fromkeys(targets))

    def _entry(self, side: _Side, index: int, is_new: bool) -> tuple[int | None, dict[int, Value]]:
        """The target, or None if it is no address in this file; and what the registers hold at the jump."""
        files, slot = self._files, side.table + side.width * index
        file, relocations = (files.new, files.new_relocations) if is_new else (files.old, files.old_relocations)
        word = int.from_bytes(file.read(slot, side.width), "little", signed=True)
        target = (
            relocations.pointer_at(slot) if side.width == 8 else None if side.anchor is None else side.anchor + word
        )
        is_relocated = relocations.touches(slot, slot + side.width)
        if not file.is_constant(slot, side.width) or (is_relocated and (side.width == 4 or target is None)):
            raise Mismatch(f"entry {index} of a table is not known before the program runs")
        held = {} if side.loaded is None else {side.loaded: number(word)}
        if side.destination is not None and target is not None:
            held[side.destination] = Value(target, is_address=True)
        return target, held


def _is_table_load(instruction: Instruction) -> bool:
    operand = x86.memory_operand(instruction)
    has_memory = instruction.code in _WIDTHS and instruction.op_kind(instruction.op_count - 1) == OpKind.MEMORY
    return (
        has_memory
        and not operand.segment
        and BITS.get(operand.selector) == 64
        and operand.scale == _WIDTHS[instruction.code]
    )


def _summed_with(instruction: Instruction, register: int) -> int | None:
    """If the instruction adds another register to this one: that other register."""
    if instruction.code in (Code.ADD_RM64_R64, Code.ADD_R64_RM64):
        terms = [x86.register_operand(instruction, 0), x86.register_operand(instruction, 1)]
    elif instruction.code == Code.LEA_R64_M and x86.memory_operand(instruction)[3:] == (1, 0):
        terms = [instruction.memory_base, instruction.memory_index]
    else:
        return None
    others = [NUMBER[term] for term in terms if BITS.get(term) == 64 and NUMBER[term] != register]
    return others[0] if len(others) == 1 and register in map(NUMBER.get, terms) else None
