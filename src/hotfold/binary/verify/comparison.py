"""Compare the two sides on one path from a pair, where they are no plain copies of each other.

The new side runs ahead on symbolic values, notes its events, and forks at each branch. The old side follows: it must
make the same events, and the conditions of the path must decide its branches. It catches up wherever the address map
says that the new code has a copy of an old instruction, and the path ends there with a further pair. Where the new code
leaves its function, the old must get to the same place, in a state that no later code can tell apart.
"""

from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from hotfold.binary.arch import terms
from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.arch.operations import NO_REGISTER, Instruction
from hotfold.binary.arch.terms import Term
from hotfold.binary.formats.address_map import TableClaim
from hotfold.binary.formats.unwind.cfi import ENTRY, State
from hotfold.binary.verify.dead import check_dead
from hotfold.binary.verify.dispatch import Assumption, TableJump, Tables
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.frames import Unwinding
from hotfold.binary.verify.machine import IMAGE, LOAD, Event, SymbolicMachine, differing_slots
from hotfold.binary.verify.pairs import Pair, Pairs
from hotfold.binary.verify.relation import IDENTITY, INDEX, Detail, Relation, have_same_stack, relation_between
from hotfold.binary.verify.unwinding import Caller, caller_of, outside_calls

_MAX_STEPS = 1 << 12
_MAX_FORKS = 1 << 10
_TRANSFERS = frozenset((*CALLS, Kind.RETURN, Kind.INDIRECT_JUMP))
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
    entries_read: tuple[Term, ...] = ()
    """By the new side."""


class _Exit(NamedTuple):
    instruction: Instruction
    target: Term


class _Blocked(Exception):
    """The old side is about to make an event that the new has not made yet."""


class _Path:
    def __init__(self, pairs: Pairs, tables: Tables, pair: Pair) -> None:
        self._pairs, self._tables, self._files, self._start = pairs, tables, pairs.files, pair
        self._isa, self._semantics = pairs.files.isa, pairs.files.target.semantics
        self._new, self._old = pair.relation.machines(self._isa, pairs.files.is_fixed)
        self._new_address, self._old_address = pair.new, pair.old
        self._events: deque[_NewEvent] = deque()
        """Those that the old side has yet to make."""
        self._facts: dict[Term, bool] = {}
        self._dispatch: _Dispatch | None = None
        self._old_exit: _Exit | None = None
        self._old_callers: set[Caller] = set()
        self._new_callers: list[tuple[int, Caller]] = []
        """Each must be one of the old ones."""
        self._noted: dict[bool, tuple[State, int]] = {}
        self._has_old_moved = self._must_old_move = self._may_loop = False
        if pair.came_from and not self._old.calls:
            self._old_callers.add(caller_of(self._old, self._old.values, pair.came_from))

    def run(self) -> Iterator["_Path"]:
        """To its end, or to a branch. Yields the paths that go on from that."""
        for _ in range(_MAX_STEPS):
            instruction = self._next_instruction()
            if isinstance(instruction, int):
                return self._leave(self._new.address(instruction), None)
            origin, size = self._files.origin(instruction.ip)
            if self._ends_at(instruction, origin, bool(size)):
                return None
            kind, added_for = self._isa.KIND[instruction.code], 0 if size else origin
            self._new_address = instruction.next_ip
            if kind is Kind.BRANCH:
                yield from self._fork(instruction, bool(added_for))
                return None
            self._prepare_new(instruction, added_for)
            if kind in _TRANSFERS:
                target = self._semantics.transfer(instruction, self._new)
                is_table = kind is Kind.INDIRECT_JUMP and self._dispatch and self._dispatch.entries_read
                return self._jump_through_table(target, instruction) if is_table else self._leave(target, instruction)
            self._semantics.execute(instruction, self._new)
        raise Mismatch("the new code runs on without meeting the old")

    # The new side.

    def _next_instruction(self) -> Instruction | int:
        skipped: list[State] = []
        instruction = self._pairs.next_new(self._new_address, skipped)
        if instruction is None:
            raise Mismatch("the new code only jumps from here on, but the old does not")
        self._may_loop |= bool(skipped)
        if not isinstance(instruction, int):
            unwinding, self._new_address = self._files.new_frames.at(instruction.ip), instruction.ip
            if instruction.next_ip > unwinding.end or self._isa.KIND[instruction.code] in _UNKNOWN:
                raise Mismatch(f"`{self._isa.as_text(instruction)}` cannot be moved, or has two unwind states")
            skipped.append(unwinding.state)
        for state in skipped:
            if self._is_news(self._new, state):
                self._new_callers.append((self._pairs.new_address, caller_of(self._new, self._new.values, state)))
        return instruction

    def _prepare_new(self, instruction: Instruction, added_for: int) -> None:
        self._new.observe = partial(self._note_event, instruction, added_for)
        is_table = self._dispatch and added_for == self._dispatch.claim.load
        self._new.read_constant = partial(self._read_new_entry, instruction) if is_table else None

    def _note_event(self, instruction: Instruction, added_for: int, event: Event) -> Term:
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
        path._new, path._old, path._events, path._facts = (
            self._new.copy(),
            self._old.copy(),
            copy(self._events),
            {**self._facts},
        )
        path._old_callers, path._new_callers, path._noted = {*self._old_callers}, [*self._new_callers], {}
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
        self._note_old_callers()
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

    def _catch_up(self, has_arrived: Callable[[], bool]) -> bool:
        """Run the old side until it has made all events and has arrived, or can go no further."""
        for _ in range(_MAX_STEPS):
            self._note_old_callers()
            if not self._events and not self._must_old_move and has_arrived():
                return True
            try:
                self._step_old()
            except _Blocked:
                return False
            self._has_old_moved, self._must_old_move = True, False
        return False

    def _step_old(self) -> None:
        old, instruction = self._old, self._files.old_code.at(self._old_address)
        kind, following = self._isa.KIND[instruction.code], instruction.next_ip
        self._pairs.old_address, old.observe = self._old_address, self._match_event
        is_table = self._dispatch and self._dispatch.claim.load == instruction.ip
        old.read_constant = partial(self._tables.entry, False) if is_table else None
        if self._old_exit or kind in _UNKNOWN:
            raise _Blocked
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
        elif not old.calls or not self._semantics.is_landing_mark(instruction):  # Inlined code needs none.
            self._semantics.execute(instruction, old)
        self._old_address = following

    def _transfer_old(self, instruction: Instruction, kind: Kind) -> int:
        is_inside = kind is Kind.CALL or (kind is Kind.RETURN and bool(self._old.calls))
        target = self._with_anchor(self._semantics.transfer(instruction, self._old))
        address = self._old.in_image(target)
        address = self._files.pointers.get(address or 0, address)
        if address is not None and (is_inside or (kind is not Kind.RETURN and self._files.old_code.is_code(address))):
            return address
        self._old_exit = _Exit(instruction, target)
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
            if not is_repeated or new.added_for != self._files.origin(self._events[0].instruction.ip)[0]:
                return new.result

    def _compare_handlers(self, new: _NewEvent) -> None:
        old, frames = self._old, self._files.old_frames
        if old.calls and any(
            frames.at(each).personality for each in (self._old_address, *(call.site for call in old.calls[1:]))
        ):
            raise Mismatch("code that was inlined has exception handlers")
        unwinding = frames.at(old.calls[0].site if old.calls else self._old_address)
        self._pairs.compare_handlers(
            new.unwinding, unwinding, self._at_pad(new.if_thrown) if new.if_thrown else IDENTITY
        )

    def _at_pad(self, new: SymbolicMachine) -> Relation:
        """The unwinder keeps the frame and the callee-saved registers, and drops any inlined frames."""
        new, old = new.copy(), self._old.copy()
        old.values, _ = outside_calls(old, self._files.old_frames, self._old_address)
        old.released |= {slot for slot in old.slots if old.calls and slot <= old.calls[0].slot}
        old.calls = ()
        for location in range(len(old.values)):
            if not self._isa.CALLEE_SAVED >> location & 1:
                new.values[location] = old.values[location] = (("set by the unwinder", location),)
        return relation_between(new, old)

    def _difference(self, new: Instruction | None) -> Mismatch:
        found = f"`{self._isa.as_text(new)}`" if new else "a jump out of the function"
        old = self._isa.as_text(self._files.old_code.at(self._old_address))
        return Mismatch(f"the new code has {found} where the old has `{old}`, or gets there with other values")

    # Unwinding.

    def _is_news(self, machine: SymbolicMachine, state: State) -> bool:
        noted, self._noted[machine.is_new] = self._noted.get(machine.is_new), (state, machine.version)
        return noted != (state, machine.version)

    def _note_old_callers(self) -> None:
        """Inlined code unwinds as the call that it replaces."""
        frames = self._files.old_frames
        if self._is_news(self._old, frames.at(self._old_address).state):
            values, address = outside_calls(self._old, frames, self._old_address)
            self._old_callers.update(
                caller_of(self._old, values, frames.at(address).state, each) for each in (False, True)
            )

    def _check_callers(self) -> None:
        for address, caller in self._new_callers:
            if caller not in self._old_callers:
                self._pairs.new_address = address
                raise Mismatch("the unwind state differs")
        self._new_callers = []

    # Where a path ends.

    def _ends_at(self, instruction: Instruction, origin: int, is_copy: bool) -> bool:
        """Let the old side catch up, if the address map tells where to. True if a further pair takes over."""
        claim = None if is_copy else self._claim_starting_at(instruction, origin)
        is_guarded = self._events and self._events[-1].added_for == origin and _is_load(self._events[-1].event)
        if not (is_copy or claim) or is_guarded or not self._catch_up(lambda: self._old_address == origin):
            return False
        self._check_callers()
        self._must_old_move = is_copy
        if self._dispatch and self._dispatch.entries_read:
            return False
        self._dispatch = None
        if has_same_stack := have_same_stack(self._new, self._old):
            self._new.agree()
            self._old.agree()
        is_identical = has_same_stack and self._new.values == self._old.values
        is_at_start = (instruction.ip, origin) == (self._start.new, self._start.old) and not self._has_old_moved
        if not is_at_start and (is_identical or claim or self._may_loop):
            relation = IDENTITY if is_identical else relation_between(self._new, self._old)
            came_from = self._files.old_frames.at(origin).state if self._has_old_moved else self._start.came_from
            self._pairs.push(instruction.ip, origin, relation, came_from)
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

        if not self._catch_up(has_arrived) or (self._dispatch and self._dispatch.entries_read):
            raise self._difference(transfer)
        if not self._has_old_moved and not self._start.came_from:
            raise Mismatch("the copy only jumps back to its own entry")
        if transfer and self._old_exit:
            self._check_same_exit(_Exit(transfer, target), self._old_exit)
        self._check_callers()
        self._check_stacks(kind)
        self._check_registers(kind, transfer)
        if transfer and new.calls:
            site, returns_to, _ = old.calls[0]
            unwinding = files.old_frames.at(site)
            self._pairs.compare_handlers(files.new_frames.at(transfer.ip), unwinding)
            self._pairs.push(transfer.next_ip, returns_to, IDENTITY, unwinding.state)

    def _check_same_exit(self, new: _Exit, old: _Exit) -> None:
        are_returns = [self._isa.KIND[each.instruction.code] is Kind.RETURN for each in (new, old)]
        needs_mark = self._semantics.is_tracked(new.instruction) > self._semantics.is_tracked(old.instruction)
        if new.target != old.target or are_returns[0] != are_returns[1] or needs_mark:
            raise self._difference(new.instruction)

    def _check_stacks(self, kind: Kind) -> None:
        """What lies below the stack pointer is dead where a function starts or ends."""
        new, old, pointer = self._new, self._old, self._isa.STACK_POINTER
        has_no_frame = (
            kind is Kind.RETURN or old.calls or self._files.old_frames.at(self._old_address).state.has_frame_of(ENTRY)
        )
        differing = set(differing_slots(new.slots, old.slots, old.released))
        differing -= {one.slot for one, other in zip(new.calls, old.calls, strict=True) if one.slot == other.slot}
        if new.values[pointer] != old.values[pointer] or any(
            slot >= old.stack_offset or not has_no_frame for slot in differing
        ):
            raise Mismatch("the stack holds something else than before when control passes to other code")

    def _check_registers(self, kind: Kind, transfer: Instruction | None) -> None:
        isa, files, pairs, address = self._isa, self._files, self._pairs, self._old_address
        values = zip(self._new.values, self._old.values, strict=True)
        stale = sum(1 << location for location, (one, other) in enumerate(values) if one != other)
        if transfer and kind is Kind.INDIRECT_JUMP:
            jump = files.origin(transfer.ip)[0]
            if isa.KIND[files.old_code.at(jump).code] is Kind.INDIRECT_JUMP:
                pairs.open_jumps.add(jump)
                pairs.jumps_with_stale_flags.update([jump] if stale else ())
        may_be_read = (
            isa.REGISTERS
            if self._old_exit
            else isa.CALLEE_SAVED
            if kind in CALLS or files.old_frames.at(address).personality
            else 0
        )
        if stale & may_be_read:
            raise Mismatch("a register has another value than before when control passes to other code")
        if not self._old_exit:
            is_function_start = kind in CALLS and (files.old_frames.range_at(address) or (address,))[0] == address
            pairs.jumps_with_stale_flags |= check_dead(
                files.old_code, address, stale & isa.REGISTERS if is_function_start else stale
            )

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
        self._note_old_callers()
        if base != NO_REGISTER:
            self._tables.constants.add(Assumption(self._new_address, base, claim.base_value))
        self._dispatch = _Dispatch(claim, self._new_address, [*self._new.values])

    def _read_new_entry(self, instruction: Instruction, address: Term, size: int) -> Term:
        assert self._dispatch
        entry, (_, index) = self._tables.entry(True, address, size), self._semantics.indexing(instruction)
        if index != NO_REGISTER and self._new.values[index] == INDEX:
            self._tables.bounds.add(Assumption(instruction.ip, index, self._dispatch.claim.size))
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
                self._tables.constants.add(
                    Assumption(dispatch.address, dispatch.values.index(unknown), dispatch.claim.anchor)
                )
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
        ):
            raise self._difference(jump)
        self._check_same_exit(_Exit(jump, 0), _Exit(self._old_exit.instruction, 0))
        self._check_callers()
        relation = relation_between(self._new, self._old, Detail.TABLE_ENTRIES)
        state, dispatch = self._files.old_frames.at(self._old_address).state, self._dispatch
        self._tables.follow(
            jump.ip,
            TableJump(target, self._old_exit.target, dispatch.entries_read, dispatch.claim.size, relation, state),
        )


def _is_load(event: Event) -> bool:
    return isinstance(event.action, tuple) and isinstance(event.action[0], tuple) and event.action[0][0] == LOAD
