"""Walk old and new code in step.

A pair says that the new code at one address does what the old code does at another. It holds if the next instruction
that has an effect is the same on both sides, and the pairs that follow it hold. Loops close on pairs that were seen.
This module follows copied code. Wherever the two sides part, `differences` has to explain why.
"""

from hotfold.binary.arch.kinds import CALLS, DIRECT_JUMPS, ENDS_BLOCK, NO_FALL_THROUGH, STRAIGHT, Kind
from typing import NamedTuple

from iced_x86 import Code, Instruction, Register

from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.instructions import KIND
from hotfold.binary.formats.unwind.cfi import State
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files
from hotfold.binary.verify.frames import Unwinding, check_same_handler
from hotfold.binary.verify.registers import SAME, Registers


class Detour(NamedTuple):
    """What holds at a pair, where the new code is not simply a copy."""

    registers: Registers = SAME
    call: int = 0
    """The old call that is being inlined."""
    returns_to: int = 0
    target: int = 0
    """Where the old indirect call or jump is known to go."""
    tested_at: int = 0
    """The added comparison that made a register's value known."""
    guards: int = 0
    """Added branches since the old code last advanced."""


NO_DETOUR = Detour()


class CopyWalk:
    def __init__(self, files: Files, function: int) -> None:
        self.files, self.function = files, function
        self.new_address = self.old_address = 0
        self.pads: set[int] = set()
        self.open_jumps: set[int] = set()
        """The old indirect jumps that were copied as they are, and so lead into the old code."""
        self.jumps_with_stale_flags: set[int] = set()
        """Those of them that the new code may reach with other flags."""
        self._added_states: list[State] = []
        """Those of the new instructions that have no counterpart. Each must be one that the old code passes here."""
        self._pending: list[tuple[int, int, Detour, State | None]] = []
        self._seen: set[tuple[int, int, Detour]] = set()

    def push(self, new: int, old: int, detour: Detour, state: State | None) -> None:
        """`state` is the unwind state that control comes from. At an entry there is none."""
        if (new, old, detour) not in self._seen:
            self._seen.add((new, old, detour))
            self._pending.append((new, old, detour, state))

    def drain(self) -> None:
        pending = self._pending
        while pending:
            new, old, detour, state = pending.pop()
            if detour is NO_DETOUR:
                place = self._follow_copy(new, old, state)
                if place is None:
                    continue
                new, old, state = place
            self.new_address, self.old_address = new, old
            self.explain(new, old, detour, state)

    def explain(self, new: int, old: int, detour: Detour, state: State | None) -> None:
        raise NotImplementedError

    def next_new(self, address: int) -> tuple[Instruction | None, int]:
        """Past jumps and padding: an instruction, or else the address at which the code leaves the function."""
        files, seen = self.files, set()
        while address not in seen:
            seen.add(address)
            if address < files.old_end or files.owners.get(address, self.function) != self.function:
                return None, address
            self.new_address = address
            _, copied_bytes = files.origin(address)
            instruction = files.new_code.at(address)
            kind = KIND[instruction.code]
            is_filler = kind == Kind.NOP or (instruction.code == Code.ENDBR64 and not copied_bytes)
            if not is_filler and kind != Kind.JUMP:
                if instruction.segment_prefix == Register.CS and kind == Kind.PLAIN:
                    instruction.segment_prefix = Register.NONE  # Padding: it means nothing in 64-bit code.
                return instruction, 0
            self._added_states.append(files.new_frames.at(address).state)
            address = instruction.next_ip if is_filler else instruction.near_branch_target
        return None, 0

    def _old_unwinding(self, old: int, detour: Detour) -> Unwinding:
        """Inlined code unwinds as the call that it replaces."""
        return self.files.old_frames.at(detour.call or old)

    def check_unwinding(self, new: Instruction, old: int, detour: Detour) -> State:
        unwinding = self._old_unwinding(old, detour)
        stale = 0 if KIND[new.code] == Kind.BRANCH else detour.registers.stale  # A branch cannot fault.
        for address in (new.ip, new.next_ip - 1):
            self.compare_unwinding(self.files.new_frames.at(address), unwinding, stale)
        return unwinding.state

    def compare_unwinding(self, new: Unwinding, old: Unwinding, stale: int = 0) -> None:
        """`stale` are the registers that differ if the instruction throws."""
        if new.state is not old.state:
            raise Mismatch("the unwind state differs")
        if old.personality or new.personality:
            check_same_handler(old, new)
            if old.handler and new.handler and old.handler.pad:
                self.check_reachable(old.handler.pad)
                self.check_tracked(new.handler.pad, old.handler.pad)
                self.pads.add(new.handler.pad)
                kept = stale & x86.CALLEE_SAVED
                self.push(new.handler.pad, old.handler.pad, Detour(Registers(kept)) if kept else NO_DETOUR, old.state)

    def check_reachable(self, old: int) -> None:
        if old in self.files.inside_patches:
            raise Mismatch(f"control can arrive at {old:#x}, inside a patch")

    def check_tracked(self, new: int, old: int) -> None:
        """For the target of an indirect jump."""
        size = len(x86.LANDING_MARK)
        if self.files.old.read(old, size) == x86.LANDING_MARK != self.files.new.read(new, size):
            raise Mismatch(f"the target of an indirect jump, {new:#x}, lost its `endbr64`")

    def is_same_callee(self, new: int, old: int) -> bool:
        return (new, old) in self.files.claims or (new == old and old not in self.files.inside_patches)

    def _follow_copy(self, new: int, old: int, state: State | None) -> tuple[int, int, State | None] | None:
        """Go on while the new code is a plain copy. Returns where that ends, or None if the path has."""
        files = self.files
        if new < files.old_end or files.owners.get(new, self.function) != self.function:
            return new, old, state
        while True:
            self.new_address, self.old_address = new, old
            origin, size = files.origin(new)
            if origin != old or not size:
                return new, old, state
            new_unwinding, old_unwinding = files.new_frames.at(new), files.old_frames.at(old)
            end = min(new + size, new_unwinding.end, new + old_unwinding.end - old)
            is_compared = False
            for theirs, ours in zip(files.old_code.following(old), files.new_code.following(new), strict=False):
                kind, following = KIND[theirs.code], ours.next_ip
                is_copy = self._is_copied_transfer(kind, theirs, ours) if kind else theirs == ours
                if not is_copy or following > new_unwinding.end:
                    return ours.ip, theirs.ip, state
                if not is_compared:
                    self.compare_unwinding(new_unwinding, old_unwinding)
                    state, is_compared = old_unwinding.state, True
                if kind in ENDS_BLOCK:
                    if kind == Kind.BRANCH:
                        self.push_branch(ours, theirs, NO_DETOUR, state)
                    elif kind == Kind.INDIRECT_JUMP:
                        self.open_jumps.add(theirs.ip)
                    return None
                if following >= end or theirs.len != ours.len:
                    break
            else:
                raise Mismatch("the code ends here")
            new, old = following, theirs.next_ip

    def _is_copied_transfer(self, kind: int, old: Instruction, new: Instruction) -> bool:
        if kind == Kind.BRANCH:
            return KIND[new.code] == kind
        if kind == Kind.CALL:
            return KIND[new.code] == kind and self.is_same_callee(new.near_branch_target, old.near_branch_target)
        return old == new and kind in (Kind.INDIRECT_CALL, Kind.SYSTEM_CALL, Kind.RETURN, Kind.INDIRECT_JUMP)

    def push_branch(self, new: Instruction, old: Instruction, detour: Detour, state: State | None) -> None:
        ways = old.near_branch_target, old.next_ip
        difference = x86.condition_of(new) ^ x86.condition_of(old)
        if difference > 1:
            self.new_address, self.old_address = new.ip, old.ip
            raise Mismatch(f"`{new}` tests another condition than `{old}`")
        self.push(new.near_branch_target, ways[difference], detour, state)
        self.push(new.next_ip, ways[1 - difference], detour, state)
