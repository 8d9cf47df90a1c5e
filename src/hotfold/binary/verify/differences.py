"""The ways in which new code may differ from old: one rule for each transformation.

The new side may have jumps and padding, tests that change only the flags, and moves that give a register back the
value that the old side has. The old side may be ahead by jumps and padding, by the call and return of inlined code, by
a move that nothing needs, and by a branch or table jump whose outcome is known.
"""

from iced_x86 import Code, Instruction, Mnemonic, OpKind, Register

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import KIND, NUMBER
from hotfold.binary.formats.unwind.cfi import ENTRY, State
from hotfold.binary.verify import registers as values
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files
from hotfold.binary.verify.indexed_jumps import TableRules
from hotfold.binary.verify.labels import check_flags_at_labels
from hotfold.binary.verify.old_references import check_computed_jump
from hotfold.binary.verify.registers import SAME, Value
from hotfold.binary.verify.walk import NO_DETOUR, CopyWalk, Detour

_MAX_GUARDS = 8
_MAX_SKIPS = 1 << 12


class Walk(CopyWalk):
    def __init__(self, files: Files, function: int) -> None:
        super().__init__(files, function)
        self._tables = TableRules(self)
        self._passed_states: list[State | None] = []

    def run(self, roots: list[tuple[int, int]]) -> None:
        for new, old in roots:
            self.push(new, old, NO_DETOUR, None)
        self.drain()
        self._tables.prove([new for new, _ in roots], self.pads)
        for jump in sorted(self.open_jumps):
            check_computed_jump(self.files, self.function, jump, [old for _, old in roots])
        check_flags_at_labels(self.files, self.jumps_with_stale_flags)

    def explain(self, new: int, old: int, detour: Detour, state: State | None) -> None:
        self._added_states, self._passed_states = [], [state]
        instruction, leaves_to = self.next_new(new)
        for skips in range(_MAX_SKIPS):
            self.old_address = old
            is_same_place = leaves_to == old or (leaves_to, old) in self.files.claims
            if is_same_place and not detour.call and not detour.target:
                self._leave(old, detour, has_advanced=skips > 0 or state is not None)
                break
            theirs = self.files.old_code.at(old)
            self._passed_states.append(self._old_unwinding(old, detour).state)
            if (
                detour is NO_DETOUR
                and instruction
                and (skips or instruction.ip != new)
                and self._resumes(instruction, theirs)
            ):
                break
            if instruction and self._match(instruction, theirs, detour):
                break
            if instruction and (restored := self._restored(instruction, detour)):
                detour, (instruction, leaves_to) = restored, self.next_new(instruction.next_ip)
                continue
            skipped = self._skip_old(theirs, detour)
            if skipped is None:
                found = f"`{instruction}`" if instruction else f"a jump to {leaves_to:#x}"
                raise Mismatch(f"the new code has {found} where the old has `{theirs}`")
            old, detour = skipped
        else:
            if instruction or leaves_to:
                raise Mismatch("the old code only jumps from here on, but the new does not")
        if not all(added in self._passed_states for added in self._added_states):
            raise Mismatch("the unwind state differs at a jump or other added instruction")

    def _resumes(self, new: Instruction, old: Instruction) -> bool:
        """After jumps and padding both sides mostly go on with a copied instruction, which is quicker to follow."""
        if KIND[old.code] == x86.PLAIN and new == old and self.files.origin(new.ip)[0] == old.ip:
            self.push(new.ip, old.ip, NO_DETOUR, self._passed_states[-1])
            return True
        return False

    def _leave(self, old: int, detour: Detour, has_advanced: bool) -> None:
        if not has_advanced:
            raise Mismatch("the copy only jumps back to its own entry")
        self.check_reachable(old)
        self._check_dead(old, detour)
        if not all(added in self._passed_states for added in self._added_states):
            self._passed_states.append(self.files.old_frames.at(old).state)

    def _check_dead(self, old: int, detour: Detour) -> None:
        if detour.registers.stale & x86.CALLEE_SAVED and self.files.old_frames.at(old).personality:
            raise Mismatch("a landing pad of the old code may read a register that has another value than before")
        self.jumps_with_stale_flags |= values.check_dead(self.files.old_code, old, detour.registers.stale)

    def _restored(self, new: Instruction, detour: Detour) -> Detour | None:
        """An added move that gives a register the value that it has in the old code."""
        registers = detour.registers
        loaded = values.loaded_value(new) if registers.stale and not self.files.origin(new.ip)[1] else None
        if not loaded or new.mnemonic == Mnemonic.XOR or loaded[1].copied_bits or not registers.stale >> loaded[0] & 1:
            return None
        if loaded[1] != registers.value(loaded[0]):
            return None
        self._added_states.append(self.files.new_frames.at(new.ip).state)
        return detour._replace(registers=registers._replace(stale=registers.stale & ~(1 << loaded[0])))

    def _match(self, new: Instruction, old: Instruction, detour: Detour) -> bool:
        """Whether the new instruction stands for the old. If so, what follows is now pending."""
        origin, copied_bytes = self.files.origin(new.ip)
        kind = KIND[new.code]
        if kind in (x86.CALL, x86.INDIRECT_CALL) and origin == detour.call:
            return self._match_late_call(new, old, detour)
        if kind == x86.INDIRECT_JUMP and not copied_bytes and self._is_same_import(new, old.ip) and not detour.call:
            self._added_states.append(self.files.new_frames.at(new.ip).state)
            _check_no_stale_register(detour)
            return True
        if origin != old.ip:
            return False
        if kind in (x86.CALL, x86.INDIRECT_CALL):
            return self._match_call(new, old, detour)
        if kind == x86.BRANCH == KIND[old.code]:
            self.push_branch(new, old, self._after(old, detour), self.check_unwinding(new, old.ip, detour))
            return True
        if old.segment_prefix == Register.CS and kind == x86.PLAIN:
            old.segment_prefix = Register.NONE
        substituted = 0 if new == old else values.is_substitute(old, new, detour.registers)
        if new == old or substituted:
            self._step(new, old, detour, substituted)
            return True
        return not copied_bytes and (self._match_guard(new, old, detour) or self._tables.match(new, old, detour))

    def _after(self, old: Instruction, detour: Detour, substituted: int = 0) -> Detour:
        if detour.call:
            reads, writes, _ = x86.effects(old)
            callee = self.files.old_frames.at(old.ip)
            if (reads | writes) >> x86.RSP & 1 or KIND[old.code] not in (x86.PLAIN, x86.BRANCH) or callee.personality:
                raise Mismatch(f"`{old}` was inlined, but depends on its function's frame")
        registers = SAME if detour.registers is SAME else detour.registers.after(old, substituted)
        return NO_DETOUR if registers is SAME and not detour.call else Detour(registers, detour.call, detour.returns_to)

    def _step(self, new: Instruction, old: Instruction, detour: Detour, substituted: int) -> None:
        kind, state = KIND[old.code], self.check_unwinding(new, old.ip, detour)
        following = self._after(old, detour, substituted)
        if kind in (x86.RETURN, x86.INDIRECT_JUMP):
            _check_no_stale_register(detour)
            if kind == x86.INDIRECT_JUMP:
                self.open_jumps.add(old.ip)
                self.jumps_with_stale_flags.update([old.ip] if detour.registers.stale else ())
        elif kind in (x86.PLAIN, x86.SYSTEM_CALL, x86.TRAP):
            self.push(new.next_ip, old.next_ip, following, state)
        else:
            raise Mismatch(f"`{old}` cannot be moved")

    def _match_call(self, new: Instruction, old: Instruction, detour: Detour) -> bool:
        is_same = (KIND[new.code] == x86.INDIRECT_CALL and new == old) or self._calls(new, _callee(old, detour))
        if not is_same or detour.call:
            return False
        _check_no_stale_register(detour)
        self.push(new.next_ip, old.next_ip, NO_DETOUR, self.check_unwinding(new, old.ip, detour))
        return True

    def _match_late_call(self, new: Instruction, old: Instruction, detour: Detour) -> bool:
        """Inlined code calls the rest of its function, which starts with the return address on top of the stack."""
        if not self._calls(new, old.ip):
            return False
        self._check_dead(old.ip, detour)
        self.push(new.next_ip, detour.returns_to, NO_DETOUR, self.check_unwinding(new, old.ip, detour))
        return True

    def _calls(self, new: Instruction, callee: int | None) -> bool:
        if callee is None:
            return False
        if KIND[new.code] == x86.CALL:
            return self.is_same_callee(new.near_branch_target, callee)
        return self._is_same_import(new, callee)

    def _is_same_import(self, new: Instruction, stub: int) -> bool:
        is_through_slot = new.is_ip_rel_memory_operand and not new.segment_prefix
        return is_through_slot and new.memory_displacement == self.files.old_code.stub_slot(stub)

    def _match_guard(self, new: Instruction, old: Instruction, detour: Detour) -> bool:
        """An added comparison and branch. Both ways go on from the same old instruction, but one may know more."""
        added, address = [new], None
        if _moves_scratch(new, Code.MOV_RM64_R64):
            while len(added) < 4:
                added.append(self.next_new(added[-1].next_ip)[0] or new)
            _, load, new, restore = added
            is_load = (load.code, load.op0_register, load.memory_base) == (Code.LEA_R64_M, Register.R11, Register.RIP)
            if not is_load or not _moves_scratch(restore, Code.MOV_R64_RM64):
                return False
            address = load.memory_displacement
        branch = self.next_new(added[-1].next_ip)[0] if new.mnemonic == Mnemonic.CMP else None
        if not branch or KIND[branch.code] != x86.BRANCH or detour.guards == _MAX_GUARDS or detour.call:
            return False
        unequal = equal = Detour(
            detour.registers._replace(stale=detour.registers.stale | x86.FLAGS), guards=detour.guards + 1
        )
        register, constant = x86.register_operand(new, 0), x86.immediate_operand(new)
        is_jump = KIND[old.code] in (x86.JUMP, x86.INDIRECT_JUMP)
        if _compares_target(new, self._past_stub(old), has_scratch=address is not None):
            _check_no_stale_register(detour)
            if is_jump and not self.files.old_frames.at(old.ip).state.has_frame_of(ENTRY):
                raise Mismatch("a jump inside a function is treated as a tail call")
            if address is None and not self.files.old.is_position_independent:
                address = constant
            if KIND[old.code] == x86.INDIRECT_JUMP:
                self.jumps_with_stale_flags.add(old.ip)
            unequal = Detour(guards=unequal.guards)
            equal = unequal._replace(target=self.files.pointers.get(address or 0, address or 0))
        elif address is None and x86.BITS.get(register) == 64 and constant is not None:
            if detour.registers.stale >> NUMBER[register] & 1:
                return False
            equal = unequal._replace(
                registers=unequal.registers.knowing(NUMBER[register], Value(constant), 0), tested_at=new.ip
            )
        else:
            return False
        for each in (*added, branch):
            state = self.check_unwinding(each, old.ip, detour)
        condition = x86.condition_of(branch)
        self.push(branch.near_branch_target, old.ip, equal if condition == x86.EQUAL else unequal, state)
        self.push(branch.next_ip, old.ip, equal if condition == x86.NOT_EQUAL else unequal, state)
        return True

    def _past_stub(self, transfer: Instruction) -> Instruction:
        """For a direct call or jump to a stub that only jumps through a slot, that jump."""
        code, target = self.files.old_code, transfer.near_branch_target
        is_to_stub = KIND[transfer.code] in (x86.CALL, x86.JUMP) and code.stub_slot(target) is not None
        return code.first_of(target) if is_to_stub else transfer

    def _skip_old(self, old: Instruction, detour: Detour) -> tuple[int, Detour] | None:
        """Run one old instruction that the new code does without."""
        kind, registers = KIND[old.code], detour.registers
        if kind == x86.NOP or (old.code == Code.ENDBR64 and detour.call):
            return old.next_ip, detour
        if kind in (x86.JUMP, x86.INDIRECT_JUMP) and detour.target:
            return detour.target, NO_DETOUR
        if kind == x86.JUMP:
            return old.near_branch_target, detour
        if kind == x86.RETURN and detour.call:
            return detour.returns_to, Detour(registers)
        if (callee := _callee(old, detour)) and not detour.call:
            return callee, Detour(registers, old.ip, old.next_ip)
        if jumped := self._tables.skip(old, detour):
            return jumped[0], Detour(jumped[1])
        if kind != x86.PLAIN:
            return None
        if (
            registers.values
            and (branch := self._next_old(old.next_ip))
            and (is_taken := values.outcome(old, branch, registers)) is not None
        ):
            stale = registers._replace(stale=registers.stale | x86.FLAGS)
            return branch.near_branch_target if is_taken else branch.next_ip, detour._replace(registers=stale)
        return self._skip_move(old, detour)

    def _next_old(self, address: int) -> Instruction | None:
        instruction = next(each for each in self.files.old_code.following(address) if KIND[each.code] != x86.NOP)
        return instruction if KIND[instruction.code] == x86.BRANCH else None

    def _skip_move(self, old: Instruction, detour: Detour) -> tuple[int, Detour] | None:
        loaded = values.loaded_value(old)
        reads, writes, _ = x86.effects(old)
        # The unwinder may read the stack and frame pointers at any instruction.
        if not loaded or reads & detour.registers.stale or (reads | writes) >> x86.RSP & 1 or loaded[0] == x86.RBP:
            return None
        return old.next_ip, Detour(detour.registers.knowing(*loaded, writes), detour.call, detour.returns_to)


def _callee(old: Instruction, detour: Detour) -> int | None:
    is_call = KIND[old.code] in (x86.CALL, x86.INDIRECT_CALL)
    return (detour.target or old.near_branch_target or None) if is_call else None


def _check_no_stale_register(detour: Detour) -> None:
    if detour.registers.stale & x86.REGISTERS:
        raise Mismatch("a register has another value than before when control passes to other code")


def _moves_scratch(move: Instruction, code: int) -> bool:
    """Between r11 and the word below the stack pointer, which is dead at a call or tail call."""
    is_slot = x86.memory_operand(move) == (Register.NONE, Register.RSP, Register.NONE, 1, -8)
    return (
        move.code == code and is_slot and Register.R11 in (x86.register_operand(move, 0), x86.register_operand(move, 1))
    )


def _compares_target(compare: Instruction, transfer: Instruction, has_scratch: bool) -> bool:
    """Whether the operand of an indirect call or jump is compared with r11 or a constant."""
    codes = (Code.CMP_RM64_R64,) if has_scratch else (Code.CMP_RM64_IMM32, Code.CMP_RAX_IMM32)
    if KIND[transfer.code] not in (x86.INDIRECT_CALL, x86.INDIRECT_JUMP) or compare.code not in codes:
        return False
    if has_scratch and (compare.op1_register != Register.R11 or x86.effects(transfer).reads >> x86.R11 & 1):
        return False
    if transfer.op0_kind == OpKind.REGISTER:
        return compare.op0_kind == OpKind.REGISTER and compare.op0_register == transfer.op0_register
    return compare.op0_kind == OpKind.MEMORY and x86.memory_operand(compare) == x86.memory_operand(transfer)
