"""Which calls, returns and indirect jumps carry flags that are read where they lead.

Compilers keep flags across the jump of a switch, and hand-written code also passes them to functions and back. Only
calls to and from other files are held to the ABI, under which they carry none.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, pairwise

from hotfold.binary.arch.evidence import Part, Scan
from hotfold.binary.arch.kinds import CALLS, NO_FALL_THROUGH, Kind
from hotfold.binary.arch.liveness import is_live
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.program.code_index import CodeIndex
from hotfold.binary.program.observers.marks import Marks

_MAX_PARTS = 64
_MAX_STEPS_TO_SAVE = 8


class Flags:
    def __init__(self, code: CodeIndex, scan: Scan, marks: Marks) -> None:
        self._code, self._marks = code, marks
        self._readers = set(scan.entries_that_read_flags)
        self._returners: set[int] = set()
        """The parts whose flags are read after they return."""
        self.reach_labels = lru_cache(maxsize=None)(self._reach_labels)
        taken = {mention.target for mention in scan.mentions}.union(code.relocations.code_pointers.tolist())
        self.cross_any_call = any(map(self._takes_flags_as_argument, self._readers & taken))
        """Whether flags pass through an indirect call, which may lead to any function."""
        self._add_returners([callee for _, callee in scan.calls_before_flag_reads])

    def are_carried_by(self, transfer: Instruction) -> bool:
        part, kind = self._code.part_at(transfer.ip), self._code.isa.KIND[transfer.code]
        if self.cross_any_call or (part and part.start in self._returners):
            return True
        if kind == Kind.CALL:
            return transfer.near_branch_target in self._readers or transfer.near_branch_target in self._returners
        if kind != Kind.INDIRECT_JUMP or self._code.import_in(transfer):
            return False
        return part is None or self.reach_labels(part.start)

    def are_conventional_in(self, part: Part, callees: set[int], has_indirect_jump: bool) -> bool:
        """Whether none of the part's transfers carries any."""
        if (
            self.cross_any_call
            or part.start in self._returners
            or (has_indirect_jump and self.reach_labels(part.start))
        ):
            return False
        return callees.isdisjoint(self._readers) and callees.isdisjoint(self._returners)

    def _takes_flags_as_argument(self, address: int) -> bool:
        """Saving them is no use of them."""
        part = self._code.part_at(address)
        first = list(islice(self._code.reader.following(address), _MAX_STEPS_TO_SAVE))
        return bool(part and self._code.is_function(part)) and all(
            not self._code.isa.saves_flags(each) for each in first
        )

    def _add_returners(self, pending: list[int]) -> None:
        """A function may return the flags of one that it calls or jumps to. 0 stands for any function."""
        code = self._code
        while pending:
            address = pending.pop()
            self.cross_any_call |= not address
            part = code.part_at(address)
            if part and part.start not in self._returners:
                self._returners.add(part.start)
                pending += code.jumps_out_of(address)
                for each in code.instructions_of(part):
                    kind = self._code.isa.KIND[each.code]
                    is_call = kind in CALLS and not code.never_returns(each.near_branch_target)
                    if (
                        is_call and is_live(code.reader, each.next_ip, self._code.isa.FLAGS, lambda transfer: True)
                    ) or (kind == Kind.INDIRECT_JUMP and self._is_tail_call(part, each)):
                        pending.append(each.near_branch_target)

    def _is_tail_call(self, part: Part, jump: Instruction) -> bool:
        return not self._code.import_in(jump) and not self._marks.within(part.start, part.end)

    def _reach_labels(self, start: int) -> bool:
        """Whether flags are read at any place that an indirect jump of this part could lead to.

        The search from each place ends at the next such jump: if no place reads them, no chain of jumps does.
        """
        code = self._code
        for part in self._family(start):
            instructions = code.instructions_of(part)
            if self._code.isa.jumps_to_flagless_sum(instructions):
                return True
            labels = {mark.target for mark in self._marks.within(part.start, part.end)}
            unreached = {
                each.ip
                for before, each in pairwise(one for one in instructions if not self._code.isa.is_filler(one))
                if self._code.isa.KIND[before.code] in NO_FALL_THROUGH
            }.difference(each.near_branch_target for each in instructions)
            for label in labels | {each for each in unreached if not code.references.is_entered_within(each, each + 1)}:
                if is_live(code.reader, label, self._code.isa.FLAGS, lambda transfer: False):
                    return True
        return False

    def _family(self, start: int) -> Iterator[Part]:
        """The part, and those that it jumps into other than by a tail call."""
        code, starts = self._code, [start]
        for each in islice(starts, _MAX_PARTS):
            part = code.part_at(each)
            assert part
            yield part
            for target in sorted(code.jumps_out_of(each)):
                other = code.part_at(target)
                if other and other.start not in starts and (other.start < target or not code.is_function(other)):
                    starts.append(other.start)
