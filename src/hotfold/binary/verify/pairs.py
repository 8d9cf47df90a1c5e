"""The pairs of addresses of one function that remain to be compared.

A pair says that, from states in some relation, the new code at one address does what the old code does at another. It
holds if both do the same up to further pairs, and those hold. Loops close on pairs that were seen.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.formats.unwind.cfi import State
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files
from hotfold.binary.verify.frames import Unwinding, check_same_handler
from hotfold.binary.verify.relation import IDENTITY, Detail, Relation, relation_between

_MAX_DETAILED_RELATIONS, _MAX_RELATIONS = 16, 512  # At one pair of addresses.


class Pair(NamedTuple):
    new: int
    old: int
    relation: Relation
    came_from: State | None
    """An unwind state that is right here too, such as that of the old branch just before. An entry has none."""
    stale: int = 0
    """The mask of further registers and flags that may differ."""
    is_claimed: bool = False
    """Whether the relation is the one that the address map claims here."""


@dataclass
class OldPaths:
    """What the comparison has seen of the function's old code, for proofs about that."""

    pads: set[int] = field(default_factory=set)
    addresses: set[int] = field(default_factory=set)
    """Besides those of pairs."""
    returns: dict[int, set[int]] = field(default_factory=dict)
    """For each call, where its copies return to. 0 stands for one that was inlined."""
    late_calls: set[int] = field(default_factory=set)
    """The new calls into the middle of a function. Its frame may hold the registers that it will restore."""
    table_jumps: dict[int, list[int]] = field(default_factory=dict)


class Pairs:
    def __init__(self, files: Files, function: int) -> None:
        self.files, self.function = files, function
        self.new_address = self.old_address = 0
        """Where the check stands, for its message."""
        self.pending: list[Pair] = []
        self.pads: set[int] = set()
        self.open_jumps: set[int] = set()
        """The old indirect jumps that were copied as they are, and so lead into the old code."""
        self.jumps_with_stale_flags: set[int] = set()
        """Those of them that the new code may reach with other flags."""
        self.old_paths = OldPaths()
        self.idle: dict[int, set[int]] = {}
        """From one claim to the next, where the old side stands still."""
        self._identical: dict[tuple[int, int], int] = {}
        self._relations: dict[tuple[int, int], dict[tuple[Relation, bool], int]] = {}

    def push(
        self, new: int, old: int, relation: Relation, came_from: State | None, stale: int = 0, is_claimed: bool = False
    ) -> None:
        if relation is IDENTITY:
            known = self._identical.get((new, old))
            if known is None or stale & ~known:
                self._identical[new, old] = stale = stale | (known or 0)
                self.pending.append(Pair(new, old, relation, came_from, stale))
            return
        seen = self._relations.setdefault((new, old), {})
        if len(seen) >= _MAX_DETAILED_RELATIONS and (relation, is_claimed) not in seen and not is_claimed:
            relation = relation_between(*relation.machines(self.files.isa, self.files.is_fixed), Detail.NONE)
        if len(seen) >= _MAX_RELATIONS:
            raise Mismatch("the two sides drift further apart with each turn of a loop")
        known = seen.get((relation, is_claimed))
        if known is None or stale & ~known:
            seen[relation, is_claimed] = stale = stale | (known or 0)
            self.pending.append(Pair(new, old, relation, came_from, stale, is_claimed))

    def old_addresses(self) -> set[int]:
        return {old for _, old in self._identical}

    def is_own(self, new: int, is_in_callee: bool = False) -> bool:
        """A callee's code counts up to its first entry."""
        owner = self.files.owners.get(new)
        return new >= self.files.old_end and (owner is None or (owner == self.function and not is_in_callee))

    def next_new(self, address: int, skipped: list[State], is_in_callee: bool = False) -> Instruction | int | None:
        """Past jumps and padding: an instruction; the address at which the code leaves the function; or, in an endless
        loop, nothing. The unwind states on the way are added to `skipped`."""
        files, seen = self.files, set()
        while address not in seen:
            seen.add(address)
            if not self.is_own(address, is_in_callee):
                return address
            self.new_address = address
            _, copied_bytes = files.origin(address)
            instruction = files.new_code.at(address)
            kind = files.isa.KIND[instruction.code]
            is_filler = kind is Kind.NOP or (not copied_bytes and files.target.semantics.is_landing_mark(instruction))
            if not is_filler and kind is not Kind.JUMP:
                return instruction
            unwinding = files.new_frames.at(address)
            if instruction.next_ip > unwinding.end and not is_filler:
                raise Mismatch("the unwind state changes inside a jump")
            skipped.append(unwinding.state)
            address = instruction.next_ip if is_filler else instruction.near_branch_target
        return None

    def compare_handlers(self, new: Unwinding, old: Unwinding, at_pad: Relation = IDENTITY) -> None:
        """`at_pad` holds if the instruction throws."""
        if old.personality or new.personality:
            check_same_handler(old, new)
            if old.handler and new.handler and old.handler.pad:
                if new.state.args_size != old.state.args_size:  # Nothing but the way to a landing pad uses it.
                    raise Mismatch("the unwinder would pop other arguments before the landing pad")
                self.check_indirect_target(new.handler.pad, old.handler.pad)
                self.pads.add(new.handler.pad)
                self.old_paths.pads.add(old.handler.pad)
                self.push(new.handler.pad, old.handler.pad, at_pad, old.state)

    def check_reachable(self, old: int) -> None:
        if old in self.files.inside_patches:
            raise Mismatch(f"control can arrive at {old:#x}, inside a patch")

    def check_indirect_target(self, new: int, old: int) -> None:
        self.check_reachable(old)
        if self.files.old_code.has_landing_mark(old) and not self.files.new_code.has_landing_mark(new):
            raise Mismatch(f"the target of an indirect jump, {new:#x}, lost its `endbr64`")
