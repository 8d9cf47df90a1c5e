"""Compare the two sides on one path from a pair, where they are no plain copies of each other.

The new side runs ahead on symbolic values, notes its events, and forks at each branch. The old side follows: it must
make the same events, and the conditions of the path must decide its branches. It catches up wherever the address map
says that the new code has a copy of an old instruction, and the path ends there with a further pair. Where the new code
leaves its function, the old must get to the same place, in a state that no later code can tell apart.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from hotfold.binary.arch import terms
from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.arch.operations import NO_REGISTER, Instruction
from hotfold.binary.arch.terms import Term
from hotfold.binary.formats.address_map import TableClaim
from hotfold.binary.formats.elf.format import PF_R
from hotfold.binary.formats.unwind.cfi import ENTRY, UNDESCRIBED, State
from hotfold.binary.verify.claims import claimed_relation
from hotfold.binary.verify.dispatch import Assumption, TableJump, Tables
from hotfold.binary.verify.exits import Exit, are_alike, check_registers, check_returns, check_stacks
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.frames import Unwinding
from hotfold.binary.verify.machine import IMAGE, LOAD, Event, SymbolicMachine, differing_slots
from hotfold.binary.verify.pairs import Pair, Pairs
from hotfold.binary.verify.relation import (
    IDENTITY,
    INDEX,
    Detail,
    forget_all_but_entries,
    have_same_stack,
    relation_between,
)
from hotfold.binary.verify.unwinding import Callers, relation_at_pad

_MAX_STEPS = 1 << 12
_MAX_FORKS = 1 << 10
_TRANSFERS = frozenset((*CALLS, Kind.RETURN, Kind.INDIRECT_JUMP))
_INDIRECT = frozenset((Kind.INDIRECT_CALL, Kind.INDIRECT_JUMP))
_UNKNOWN = frozenset((Kind.UNMOVABLE, Kind.INVALID))


def compare(pairs: Pairs, tables: Tables, pair: Pair) -> None:
    paths = [_Path(pairs, tables, pair)]
    for _ in range(_MAX_FORKS):
        if not paths:
            return
        paths += paths.pop().run()
    raise Mismatch("the new code branches in too many ways that the old does not")


class _NewEvent(NamedTuple):
    event: Event
    result: Term
    instruction: Instruction
    added_for: int
    """The old instruction that it stands for, if it is no copy."""
    unwinding: Unwinding
    if_thrown: SymbolicMachine | None


@dataclass(frozen=True)
class _Dispatch:
    """A jump through a table that is under way."""

    claim: TableClaim
    address: int
    values: list[Term]
    """The registers at that new address."""
    old_values: list[Term]
    entries_read: tuple[Term, ...] = ()
    """By the new side."""


class _Blocked(Exception):
    """The old side is about to make an event that the new has not made yet."""


class _Path:
    def __init__(self, pairs: Pairs, tables: Tables, pair: Pair) -> None:
        self._pairs, self._tables, self._files, self._start = pairs, tables, pairs.files, pair
        self._isa, self._semantics = pairs.files.isa, pairs.files.target.semantics
        self._new, self._old = pair.relation.machines(self._isa, pairs.files.is_fixed, pair.stale)
        self._new_address, self._old_address = pair.new, pair.old
        self._events: deque[_NewEvent] = deque()
        """Those that the old side has yet to make."""
        self._new_state = UNDESCRIBED
        self._facts: dict[Term, bool] = {}
        self._dispatch: _Dispatch | None = None
        self._old_exit: Exit | None = None
        self._callers = Callers(pairs.files.old_frames)
        self._has_old_moved = self._must_old_move = self._may_loop = False
        self._is_at_claimed_start = pair.is_claimed
        if pair.came_from and not self._old.calls and not pair.is_claimed:
            self._callers.admit(self._old, pair.came_from)

    def run(self) -> Iterator["_Path"]:
        """To its end, or to a branch. Yields the paths that go on from that."""
        for _ in range(_MAX_STEPS):
            instruction = self._next_instruction()
            if instruction is None:
                return self._end_in_endless_loop()
            if isinstance(instruction, int):
                return self._leave(self._new.address(instruction), None)
            origin, size = self._files.origin(instruction.ip)
            if not self._new.calls and (
                self._ends_at_claim(instruction) or self._ends_at(instruction, origin, bool(size))
            ):
                return None
            is_kept = not size and self._files.is_kept(instruction.ip)
            kind, added_for = self._isa.KIND[instruction.code], 0 if size or is_kept else origin
            self._new_address, self._is_at_claimed_start = instruction.next_ip, False
            if self._new.calls and kind not in (Kind.PLAIN, Kind.CALL):
                raise self._difference(instruction)
            if kind is Kind.BRANCH:
                if is_kept and self._catch_up(lambda: self._old_address == origin):  # noqa: B023
                    self._must_old_move = True
                if added_for:
                    self._approach(added_for)
                yield from self._fork(instruction, bool(added_for))
                return None
            self._prepare_new(instruction, added_for)
            if kind in _TRANSFERS:
                target = self._semantics.transfer(instruction, self._new)
                if kind is Kind.CALL and self._pairs.is_own(instruction.near_branch_target, is_in_callee=True):
                    self._new_address = instruction.near_branch_target  # A stub that claims the callee's frame.
                    continue
                is_table = kind is Kind.INDIRECT_JUMP and self._dispatch and self._dispatch.entries_read
                return self._jump_through_table(target, instruction) if is_table else self._leave(target, instruction)
            self._semantics.execute(instruction, self._new)
        raise Mismatch("the new code runs on without meeting the old")

    # The new side.

    def _next_instruction(self) -> Instruction | int | None:
        skipped: list[State] = []
        instruction = self._pairs.next_new(self._new_address, skipped, bool(self._new.calls))
        self._may_loop |= bool(skipped)
        if instruction is not None and not isinstance(instruction, int):
            unwinding, self._new_address = self._files.new_frames.at(instruction.ip), instruction.ip
            # An unwinder looks up a caller by the last byte of its call.
            kind = self._isa.KIND[instruction.code]
            if (instruction.next_ip > unwinding.end and kind not in CALLS) or kind in _UNKNOWN:
                raise Mismatch(f"`{self._isa.as_text(instruction)}` cannot be moved, or has two unwind states")
            skipped.append(unwinding.state)
        for state in skipped:
            self._new_state = state
            self._callers.note_new(self._new, state, self._pairs.new_address, self._files.new_frames)
        return instruction

    def _prepare_new(self, instruction: Instruction, added_for: int) -> None:
        self._new.observe = partial(self._note_event, instruction, added_for)
        is_table = self._dispatch and added_for == self._dispatch.claim.load
        self._new.read_constant = partial(self._read_new_entry, instruction) if is_table else None

    def _note_event(self, instruction: Instruction, added_for: int, event: Event) -> Term:
        if self._new.calls:
            raise self._difference(instruction)
        unwinding = self._files.new_frames.at(instruction.ip)
        if_thrown = self._new.copy() if unwinding.handler and unwinding.handler.pad else None
        result = self._new.names.of(("event", len(self._new.names)))
        self._events.append(_NewEvent(event, result, instruction, added_for, unwinding, if_thrown))
        return result

    def _fork(self, branch: Instruction, is_added: bool) -> Iterator["_Path"]:
        test, is_inverted, equates = self._semantics.condition(branch, self._new)
        known = bool(test) if isinstance(test, int) else self._facts.get(test)
        for holds in (True, False) if known is None else (known,):
            path = self._copy()
            path._facts[test], path._may_loop = holds, True
            path._new_address = branch.next_ip if holds == is_inverted else branch.near_branch_target
            if holds and equates and is_added:
                path._learn(*equates)
            yield path

    def _copy(self) -> "_Path":
        path = copy(self)
        path._new, path._old, path._callers = self._new.copy(), self._old.copy(), self._callers.copy()
        path._events, path._facts = copy(self._events), {**self._facts}
        return path

    def _learn(self, unknown: Term, value: Term) -> None:
        """The two are equal from here on."""
        if (
            isinstance(unknown, int)
            or terms.split(value)[0] not in (None, IMAGE)
            or terms.split(unknown)[0] in (IMAGE, self._new.base)
        ):
            return
        known: dict[Term, Term] = {unknown: value}
        self._callers.note_old(self._old, self._old_address)
        self._new.substitute(known)
        self._old.substitute(known)
        self._facts = {terms.substituted(test, known): holds for test, holds in self._facts.items()}
        self._events = deque(
            each._replace(
                event=each.event._replace(action=terms.substituted(each.event.action, known)),
                result=terms.substituted(each.result, known),
            )
            for each in self._events
        )

    # The old side.

    def _catch_up(self, has_arrived: Callable[[], bool], may_load_again: bool = False) -> bool:
        """Run the old side until it has made all events and has arrived, or can go no further."""
        for _ in range(_MAX_STEPS):
            self._callers.note_old(self._old, self._old_address)
            is_even = not self._events or (may_load_again and has_arrived() and self._loads_again())
            if is_even and not self._must_old_move and has_arrived():
                return True
            try:
                self._advance_old()
            except _Blocked:
                return False
        return False

    def _advance_old(self) -> None:
        self._callers.note_old(self._old, self._old_address)
        self._step_old()
        self._has_old_moved, self._must_old_move = True, False

    def _approach(self, address: int) -> None:
        """So that what a guard tells about a value also holds for the old side's copy of it."""
        with suppress(_Blocked):
            for _ in range(_MAX_STEPS):
                if self._old_address == address and not self._must_old_move:
                    return
                self._advance_old()

    def _loads_again(self) -> bool:
        """Whether the new side has only tested the target of the transfer that the old is about to make."""
        instruction, trial, actions = self._files.old_code.at(self._old_address), self._old.copy(), list[Term]()

        def note(event: Event) -> Term:
            actions.append(event.action)
            return 0

        if self._isa.KIND[instruction.code] in _INDIRECT:
            trial.observe = note
            self._semantics.transfer(instruction, trial)
        return all([each.event.action] == actions for each in self._events)

    def _step_old(self) -> None:
        old, instruction = self._old, self._files.old_code.at(self._old_address)
        kind, following = self._isa.KIND[instruction.code], instruction.next_ip
        self._pairs.old_address, old.observe = self._old_address, self._match_event
        is_table = self._dispatch and self._dispatch.claim.load == instruction.ip
        old.read_constant = partial(self._tables.entry, False) if is_table else None
        if self._old_exit or kind in _UNKNOWN:
            raise _Blocked
        if not old.calls:
            self._pairs.old_paths.addresses.add(instruction.ip)
        if kind is Kind.BRANCH:
            test, is_inverted, _ = self._semantics.condition(instruction, old)
            holds = bool(test) if isinstance(test, int) else self._facts.get(test)
            if holds is None:
                raise _Blocked
            following = following if holds == is_inverted else instruction.near_branch_target
        elif kind is Kind.JUMP:
            following = instruction.near_branch_target
        elif kind in _TRANSFERS:
            following = self._transfer_old(instruction, kind)
        elif not self._semantics.is_landing_mark(instruction) or self._is_mark_next():
            self._semantics.execute(instruction, old)
        self._old_address = following

    def _is_mark_next(self) -> bool:
        """New code may lack a landing mark that the old only runs into. Indirect targets are checked apart."""
        return bool(self._events) and self._semantics.is_landing_mark(self._events[0].instruction)

    def _transfer_old(self, instruction: Instruction, kind: Kind) -> int:
        is_inside = kind is Kind.CALL or (kind is Kind.RETURN and bool(self._old.calls))
        if kind is Kind.RETURN and len(self._old.calls) == 1:
            self._pairs.old_paths.returns.setdefault(self._old.calls[0].site, set()).add(0)
        target = self._with_anchor(self._semantics.transfer(instruction, self._old))
        address = self._old.in_image(target)
        address = self._files.pointers.get(address or 0, address)
        if kind is not Kind.INDIRECT_JUMP or (address and not self._dispatch and self._files.starts_function(address)):
            self._old.release_red_zone()
        if address is not None and (is_inside or (kind is not Kind.RETURN and self._files.old_code.is_code(address))):
            return address
        self._old_exit = Exit(instruction, target)
        return instruction.ip

    def _match_event(self, event: Event) -> Term:
        if not self._events:
            raise _Blocked
        while True:
            new = self._events.popleft()
            if new.event.action != event.action or differing_slots(new.event.slots, event.slots, self._old.released):
                self._pairs.new_address = new.instruction.ip
                raise self._difference(new.instruction)
            self._compare_handlers(new)
            # A load that only chooses a path may be made again: the last one is the old code's.
            is_repeated = self._events and self._events[0].event.action == event.action and _is_load(event)
            is_repeated = is_repeated and self._isa.KIND[self._files.old_code.at(self._old_address).code] in _INDIRECT
            if not is_repeated or new.added_for != self._files.origin(self._events[0].instruction.ip)[0]:
                return new.result

    def _compare_handlers(self, new: _NewEvent) -> None:
        old, frames = self._old, self._files.old_frames
        if self._reads_image(new.event):
            return
        if old.calls and any(
            frames.at(each).personality for each in (self._old_address, *(call.site for call in old.calls[1:]))
        ):
            raise Mismatch("code that was inlined has exception handlers")
        unwinding = frames.at(old.calls[0].site if old.calls else self._old_address)
        at_pad = relation_at_pad(new.if_thrown, old, frames, self._old_address) if new.if_thrown else IDENTITY
        self._pairs.compare_handlers(new.unwinding, unwinding, at_pad)

    def _reads_image(self, event: Event) -> bool:
        """Such a load cannot fault."""
        match event.action:
            case ((kind, size), address) if kind == LOAD and (place := self._old.in_image(address)) is not None:
                loads = (load for load in self._files.old.loads if load.flags & PF_R)
                return any(load.address <= place <= load.end - size for load in loads)
        return False

    def _difference(self, new: Instruction | None) -> Mismatch:
        found = f"`{self._isa.as_text(new)}`" if new else "a jump out of the function"
        old = self._isa.as_text(self._files.old_code.at(self._old_address))
        return Mismatch(f"the new code has {found} where the old has `{old}`, or gets there with other values")

    # Where a path ends.

    def _ends_at_claim(self, instruction: Instruction) -> bool:
        claim = None if self._is_at_claimed_start else self._files.states.get(instruction.ip)
        if claim is None:
            return False

        def has_arrived() -> bool:
            return (
                self._old_address == claim.old and sum(call.site for call in self._old.calls) % (1 << 32) == claim.calls
            )

        if not self._catch_up(has_arrived) or (self._dispatch and self._dispatch.entries_read):
            raise self._difference(instruction)
        self._callers.check(self._pairs)
        if self._start.is_claimed and not self._has_old_moved:
            self._pairs.idle.setdefault(self._start.new, set()).add(instruction.ip)
        relation = claimed_relation(claim, self._new, self._old)
        self._pairs.push(instruction.ip, claim.old, relation, self._came_from(), is_claimed=True)
        return True

    def _end_in_endless_loop(self) -> None:
        def jumps_to_itself() -> bool:
            jump = self._files.old_code.at(self._old_address)
            return self._isa.KIND[jump.code] is Kind.JUMP and jump.near_branch_target == jump.ip

        if not self._catch_up(jumps_to_itself):
            raise Mismatch("the new code only jumps from here on, but the old does not")
        self._callers.check(self._pairs)

    def _came_from(self) -> State | None:
        return self._files.old_frames.at(self._old_address).state if self._has_old_moved else self._start.came_from

    def _ends_at(self, instruction: Instruction, origin: int, is_copy: bool) -> bool:
        """Let the old side catch up, if the address map tells where to. True if a further pair takes over."""
        claim = None if is_copy else self._claim_starting_at(instruction, origin)
        is_guarded = self._events and self._events[-1].added_for == origin and _is_load(self._events[-1].event)
        if not (is_copy or claim) or is_guarded or not self._catch_up(lambda: self._old_address == origin):
            return False
        self._callers.check(self._pairs)
        self._must_old_move = is_copy
        if self._dispatch and self._dispatch.entries_read:
            return False
        self._dispatch = None
        if has_same_stack := have_same_stack(self._new, self._old):
            self._new.agree()
            self._old.agree()
        is_identical = has_same_stack and self._new.values == self._old.values
        is_at_start = (instruction.ip, origin) == (self._start.new, self._start.old) and not self._has_old_moved
        if has_same_stack and not self._files.keeps_values and not (is_at_start and self._start.relation is IDENTITY):
            self._pairs.push(instruction.ip, origin, IDENTITY, self._came_from(), self._new.differences(self._old))
            return True
        if not is_at_start and (is_identical or claim or self._may_loop):
            relation = IDENTITY if is_identical else relation_between(self._new, self._old)
            self._pairs.push(instruction.ip, origin, relation, self._came_from())
            return True
        if claim:
            self._start_dispatch(claim)
        return False

    def _leave(self, target: Term, transfer: Instruction | None) -> None:
        new, old, files = self._new, self._old, self._files
        kind = self._isa.KIND[transfer.code] if transfer else Kind.JUMP
        address = None if kind is Kind.RETURN else new.in_image(target)
        if kind in (Kind.INDIRECT_CALL, Kind.INDIRECT_JUMP) and not files.new_code.is_code(address or 0):
            address = None

        def has_arrived() -> bool:
            if len(old.calls) != len(new.calls) or (address is None) != bool(self._old_exit):
                return False
            return address is None or files.leads_to(address, self._old_address)

        may_load_again = address is not None and bool(new.calls)
        if not self._catch_up(has_arrived, may_load_again) or (self._dispatch and self._dispatch.entries_read):
            raise self._difference(transfer)
        if not self._has_old_moved and not self._start.came_from:
            raise Mismatch("the copy only jumps back to its own entry")
        if transfer and self._old_exit and not are_alike(files.target, Exit(transfer, target), self._old_exit):
            raise self._difference(transfer)
        self._callers.check(self._pairs)
        check_stacks(new, old, has_no_frame=kind is Kind.RETURN or self._is_between_functions())
        check_registers(
            self._pairs, new.differences(old), transfer, self._old_exit or self._old_address, bool(new.calls)
        )
        if new.calls and not self._old_exit and not files.starts_function(self._old_address):
            self._pairs.old_paths.late_calls.add(new.calls[0].site)
        check_returns(self._pairs, new, old)

    def _is_between_functions(self) -> bool:
        """Whether nothing below the old stack pointer is read any more."""
        files, address = self._files, self._old_address
        if self._old.calls:
            return self._isa.KIND[files.old_code.at(address).code] in _INDIRECT
        # The rules of a PLT stub are an expression, but those of the new code have just been found right.
        return any(state.has_frame_of(ENTRY) for state in (files.old_frames.at(address).state, self._new_state))

    # Jump tables.

    def _claim_starting_at(self, instruction: Instruction, origin: int) -> TableClaim | None:
        """An added move is not the start of a dispatch: it sets a register afterwards."""
        claim = self._files.tables.get((self._pairs.function, origin))
        is_under_way = self._dispatch and self._dispatch.claim == claim
        return (
            claim
            if claim and not is_under_way and not self._files.target.proof_steps.loaded_value(instruction)
            else None
        )

    def _start_dispatch(self, claim: TableClaim) -> None:
        base, index = self._semantics.indexing(self._files.old_code.at(claim.load))
        for register, value in ((base, self._new.address(claim.base_value)), (index, INDEX)):
            if register != NO_REGISTER:
                if self._new.values[register] != self._old.values[register] or register == self._isa.STACK_POINTER:
                    raise Mismatch("a table is read with other registers than before")
                self._new.assign(register, value)
                self._old.assign(register, value)
        self._callers.note_old(self._old, self._old_address)
        if base != NO_REGISTER:
            self._tables.constants.add(Assumption(self._new_address, base, claim.base_value, claim.load, base))
        self._dispatch = _Dispatch(claim, self._new_address, [*self._new.values], [*self._old.values])

    def _read_new_entry(self, instruction: Instruction, address: Term, size: int) -> Term:
        assert self._dispatch
        entry, (_, index) = self._tables.entry(True, address, size), self._semantics.indexing(instruction)
        if index != NO_REGISTER and self._new.values[index] == INDEX:
            claim = self._dispatch.claim
            self._tables.bounds.add(
                Assumption(instruction.ip, index, claim.size, claim.load, self._dispatch.old_values.index(INDEX))
            )
        elif not self._dispatch.entries_read:
            raise Mismatch("a table is read with another index than before")
        self._dispatch = replace(self._dispatch, entries_read=(*self._dispatch.entries_read, entry))
        return entry

    def _with_anchor(self, target: Term) -> Term:
        """What is still unknown of a target is taken to be the table's anchor, which must then be proven."""
        dispatch = self._dispatch
        for unknown in terms.unknowns_in(target) - {INDEX, IMAGE} if dispatch else ():
            if dispatch and dispatch.claim.anchor and unknown in dispatch.values:
                anchor = self._new.address(dispatch.claim.anchor)
                old = dispatch.old_values.index(unknown) if unknown in dispatch.old_values else NO_REGISTER
                register, claim = dispatch.values.index(unknown), dispatch.claim
                self._tables.constants.add(Assumption(dispatch.address, register, claim.anchor, claim.load, old))
                self._learn(unknown, anchor)
                return terms.substituted(target, {unknown: anchor})
        return target

    def _jump_through_table(self, target: Term, jump: Instruction) -> None:
        target = self._with_anchor(target)
        if (
            not self._catch_up(lambda: bool(self._old_exit))
            or not self._old_exit
            or not self._dispatch
            or self._old.calls
            or not are_alike(self._files.target, Exit(jump, 0), Exit(self._old_exit.instruction, 0))
        ):
            raise self._difference(jump)
        self._callers.check(self._pairs)
        stale = (
            0
            if self._files.keeps_values or not have_same_stack(self._new, self._old)
            else forget_all_but_entries(self._new, self._old)
        )
        relation = relation_between(self._new, self._old, Detail.TABLE_ENTRIES)
        state, dispatch = self._files.old_frames.at(self._old_address).state, self._dispatch
        self._tables.follow(
            jump.ip,
            self._old_exit.instruction.ip,
            TableJump(target, self._old_exit.target, dispatch.entries_read, dispatch.claim.size, relation, state),
            stale,
        )


def _is_load(event: Event) -> bool:
    return isinstance(event.action, tuple) and isinstance(event.action[0], tuple) and event.action[0][0] == LOAD
