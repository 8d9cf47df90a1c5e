"""The pairs of addresses of one function that remain to be compared.

A pair says that, from states in some relation, the new code at one address does what the old code does at another. It
holds if both do the same up to further pairs, and those hold. Loops close on pairs that were seen.
"""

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
        self._identical: set[tuple[int, int]] = set()
        self._relations: dict[tuple[int, int], set[Relation]] = {}

    def push(self, new: int, old: int, relation: Relation, came_from: State | None) -> None:
        if relation is IDENTITY:
            if (new, old) not in self._identical:
                self._identical.add((new, old))
                self.pending.append(Pair(new, old, relation, came_from))
            return
        seen = self._relations.setdefault((new, old), set())
        if len(seen) >= _MAX_DETAILED_RELATIONS and relation not in seen:
            relation = relation_between(*relation.machines(self.files.isa, self.files.is_fixed), Detail.NONE)
        if len(seen) >= _MAX_RELATIONS:
            raise Mismatch("the two sides drift further apart with each turn of a loop")
        if relation not in seen:
            seen.add(relation)
            self.pending.append(Pair(new, old, relation, came_from))

    def is_own(self, new: int) -> bool:
        return new >= self.files.old_end and self.files.owners.get(new, self.function) == self.function

    def next_new(self, address: int, skipped: list[State]) -> Instruction | int | None:
        """Past jumps and padding: an instruction; the address at which the code leaves the function; or, in an endless
        loop, nothing. The unwind states on the way are added to `skipped`."""
        files, seen = self.files, set()
        while address not in seen:
            seen.add(address)
            if not self.is_own(address):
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
                self.push(new.handler.pad, old.handler.pad, at_pad, old.state)

    def check_reachable(self, old: int) -> None:
        if old in self.files.inside_patches:
            raise Mismatch(f"control can arrive at {old:#x}, inside a patch")

    def check_indirect_target(self, new: int, old: int) -> None:
        self.check_reachable(old)
        if self.files.old_code.has_landing_mark(old) and not self.files.new_code.has_landing_mark(new):
            raise Mismatch(f"the target of an indirect jump, {new:#x}, lost its `endbr64`")
