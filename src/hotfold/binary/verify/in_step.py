"""The quick way through code that was only moved: both sides have the same state, and run the same instructions.

Some registers and flags may be stale: they differ, and are overwritten before anything reads them.
"""

from hotfold.binary.arch.kinds import CALLS, ENDS_BLOCK, Kind
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.formats.unwind.cfi import State, registers_read
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files
from hotfold.binary.verify.frames import Unwinding
from hotfold.binary.verify.pairs import Pair, Pairs
from hotfold.binary.verify.relation import IDENTITY

_MAX_SKIPS = 1 << 12
_SAME_IF_EQUAL = frozenset((Kind.INDIRECT_CALL, Kind.SYSTEM_CALL, Kind.RETURN, Kind.INDIRECT_JUMP))
_ONLY_LAYOUT = frozenset((Kind.NOP, Kind.JUMP))


def walk_in_step(pairs: Pairs, pair: Pair) -> Pair | None:
    """Returns the pair at which the two sides part, if they do. All other pairs that follow are now pending."""
    end = _follow_copy(pairs, pair) if pairs.is_own(pair.new) else pair
    return None if end is None or _skip_jumps(pairs, end) else end


def _follow_copy(pairs: Pairs, pair: Pair) -> Pair | None:
    """Returns the first pair that is no plain copy, or None after a branch, a return or an indirect jump."""
    files, (new, old, _, state, stale, _), kinds = pairs.files, pair, pairs.files.isa.KIND
    kind = None
    while True:
        pairs.new_address, pairs.old_address = new, old
        origin, size = files.origin(new)
        new_unwinding, old_unwinding = files.new_frames.at(new), files.old_frames.at(old)
        # The last instruction may have outdated its state. Past the end of the old rules, there is no better one.
        is_outdated = kind is Kind.PLAIN and old_unwinding.state is not state
        if is_outdated and files.old_frames.range_at(old) == files.old_frames.range_at(old - 1):
            state = old_unwinding.state
        is_alike = new_unwinding.state is old_unwinding.state and not (stale and stale & _unwound(files, old_unwinding))
        if origin != old or not size or not is_alike:
            return Pair(new, old, IDENTITY, state, stale)
        end = min(new + size, new_unwinding.end, new + old_unwinding.end - old)
        is_compared = False
        for original, copy in zip(files.old_code.following(old), files.new_code.following(new), strict=False):
            kind, following = kinds[original.code], copy.next_ip
            if kind is Kind.CALL and _is_copied_thunk(pairs, original.ip, copy.ip, stale):
                return None
            is_copy = _is_copied_transfer(pairs, kind, original, copy) if kind else original == copy
            left = _stale_after(files, original, kind, stale) if stale else 0
            if not is_copy or following > new_unwinding.end or left is None:
                return Pair(copy.ip, original.ip, IDENTITY, state, stale)
            stale = left
            if kind and kind in CALLS:
                pairs.old_paths.returns.setdefault(original.ip, set()).add(following)
            if not is_compared:
                pairs.compare_handlers(new_unwinding, old_unwinding)
                state, is_compared = old_unwinding.state, True
            if kind in ENDS_BLOCK:
                _end_block(pairs, kind, original, copy, old_unwinding.state, stale)
                return None
            if following >= end or original.len != copy.len:
                break
        else:
            raise Mismatch("the code ends here")
        new, old = following, original.next_ip


def _unwound(files: Files, unwinding: Unwinding) -> int:
    """The registers that an unwinder reads, or hands to a landing pad."""
    isa, has_pad = files.isa, unwinding.handler and unwinding.handler.pad
    return registers_read(unwinding.state, isa.DWARF_NUMBERS, isa.CALLEE_SAVED) | (isa.CALLEE_SAVED if has_pad else 0)


def _stale_after(files: Files, old: Instruction, kind: Kind, stale: int) -> int | None:
    """None if it takes a closer look."""
    isa = files.isa
    reads, _, kills = isa.effects(old)
    if kind in (Kind.PLAIN, Kind.BRANCH):
        return None if reads & stale else stale & ~kills
    if kind not in (*CALLS, Kind.RETURN) or (kind is Kind.CALL and not files.starts_function(old.near_branch_target)):
        return None
    return None if stale & (reads | isa.CALLEE_SAVED | files.needed.after(old)) else 0


def _is_copied_transfer(pairs: Pairs, kind: Kind, old: Instruction, new: Instruction) -> bool:
    if kind in _SAME_IF_EQUAL:
        return old == new
    if kind in _ONLY_LAYOUT or pairs.files.isa.KIND[new.code] is not kind:
        return False
    return kind is Kind.BRANCH or (
        kind is Kind.CALL and pairs.files.leads_to(new.near_branch_target, old.near_branch_target)
    )


def _is_copied_thunk(pairs: Pairs, old: int, new: int, stale: int) -> bool:
    """It leaves no trace of its own address, so the same bytes do the same anywhere, and guard as well."""
    files = pairs.files
    thunk = files.old_code.thunk_at(old)
    if not thunk or stale & files.isa.REGISTERS:
        return False
    if files.new.read(new, thunk.end - old) != files.old.read(old, thunk.end - old):
        return False
    for offset in range(thunk.end - old):
        new_unwinding, old_unwinding = files.new_frames.at(new + offset), files.old_frames.at(old + offset)
        if new_unwinding.state is not old_unwinding.state:
            raise Mismatch("the unwind state differs inside a thunk")
        pairs.compare_handlers(new_unwinding, old_unwinding)
    return True


def _end_block(pairs: Pairs, kind: Kind, old: Instruction, new: Instruction, state: State, stale: int) -> None:
    if kind is Kind.BRANCH:
        isa, successors = pairs.files.isa, (old.near_branch_target, old.next_ip)
        difference = isa.condition_of(new) ^ isa.condition_of(old)
        if difference > 1:
            pairs.new_address, pairs.old_address = new.ip, old.ip
            raise Mismatch(f"`{isa.as_text(new)}` tests another condition than `{isa.as_text(old)}`")
        pairs.push(new.near_branch_target, successors[difference], IDENTITY, state, stale)
        pairs.push(new.next_ip, successors[1 - difference], IDENTITY, state, stale)
    elif kind is Kind.INDIRECT_JUMP:
        pairs.open_jumps.add(old.ip)


def _skip_jumps(pairs: Pairs, pair: Pair) -> bool:
    """Whether the sides meet again after nothing but jumps and padding, in unwind states that fit."""
    files, old, skipped, passed = pairs.files, pair.old, list[State](), [pair.came_from]
    new = pairs.next_new(pair.new, skipped)
    if pair.stale and (
        isinstance(new, int)
        or any(pair.stale & registers_read(each, files.isa.DWARF_NUMBERS, files.isa.CALLEE_SAVED) for each in skipped)
    ):
        return False
    for skips in range(_MAX_SKIPS):
        state, original = files.old_frames.at(old).state, files.old_code.at(old)
        kind = files.isa.KIND[original.code]
        passed.append(state)
        if isinstance(new, int) and files.leads_to(new, old):
            return bool(skips or pair.came_from) and set(skipped).issubset(passed)
        if kind not in _ONLY_LAYOUT:
            if new is None or isinstance(new, int) or (new.ip, old) == (pair.new, pair.old):
                return False
            origin, size = files.origin(new.ip)
            if has_met := origin == old and bool(size) and set(skipped).issubset(passed):
                pairs.push(new.ip, old, IDENTITY, state, pair.stale)
            return has_met
        old = original.next_ip if kind is Kind.NOP else original.near_branch_target
    return new is None and set(skipped).issubset(passed)
