"""The smallest retreat that hides a rewrite from each observer."""

from bisect import bisect_left, bisect_right

from hotfold.binary.arch.evidence import WIDEST_ACCESS, Part, Scan
from hotfold.binary.program.code_index import CodeIndex
from hotfold.binary.program.observers.flags import Flags
from hotfold.binary.program.observers.indirect import indirect_mentions
from hotfold.binary.program.observers.marks import Marks
from hotfold.binary.program.observers.patching import Patching
from hotfold.binary.program.observers.registers import unkept_registers
from hotfold.binary.program.observers.return_addresses import ReturnAddresses
from hotfold.binary.program.observers.scan import Operands
from hotfold.binary.program.observers.spans import Span, observed_spans
from hotfold.support.sorted_addresses import distinct, holds


class Observers:
    """A function stays in place if `reason_to_stay` has one for it, if it has `marks` that are no labels, or if it
    calls code that looks at `return_addresses`. Otherwise it moves, but calls to a `hookable` one go through its old
    entry."""

    def __init__(self, code: CodeIndex, scan: Scan) -> None:
        self._code = code
        operands = Operands(scan.data_operands)
        self.marks = Marks(code, scan, operands)
        self.return_addresses = ReturnAddresses(code, scan)
        self.flags = Flags(code, scan, self.marks)
        self.patching = Patching(code, scan, operands)
        self.unkept_registers = unkept_registers(code, scan)
        self.hookable = self.patching.hookable
        self._accessed = distinct(*scan.accessed, code.references.possibly_read_from(distinct(*scan.unsure_ranges)))
        self._reasons: dict[int, str] = {}
        starts, ends = [part.start for part in code.parts], [part.end for part in code.parts]
        mentions = [*scan.mentions, *indirect_mentions(code, scan.mentions, operands)]
        spans = set(observed_spans(code, mentions, self.return_addresses))
        spans.update(
            Span(mention.site, mention.site + 1, reason)
            for mention in scan.mentions
            if (reason := self._reason_against_pointer(mention.target))
        )
        reach = 0
        for start, end, reason in sorted(span for span in spans if span.start < span.end):
            self._reasons |= dict.fromkeys(
                starts[max(bisect_right(ends, start), reach) : bisect_left(starts, end)], reason
            )
            reach = max(reach, bisect_left(starts, end))

    def reason_to_stay(self, part: Part, data: bytes) -> str | None:
        if self._code.isa.RESTARTABLE_SEQUENCE.search(data) or holds(
            self._code.restartable_sequences, part.start, part.end
        ):
            return "it has a restartable sequence (rseq)"
        if self._code.isa.SIGNAL_RETURN.search(data):
            return "it returns from a signal, and unwinders know such code by its bytes"
        # A cold part starts with one too, where its first instruction is a landing pad.
        if self.patching.has_patchable_entry(part.start) and self._code.is_function(part):
            return "it starts with no-operations that the program may patch"
        return self._reasons.get(part.start)

    def is_read_by_others(self, part: Part) -> bool:
        """The scan rules out nearly all parts, which saves decoding their neighbours."""
        is_near_access = holds(self._accessed, part.start - WIDEST_ACCESS, part.end)
        return is_near_access and self._code.references.is_read_within(part.start, part.end)

    def _reason_against_pointer(self, target: int) -> str | None:
        """Code that takes a function's address may well call it."""
        may_be_hook = self.return_addresses.has_profiling_hook and self._code.import_slot(target)
        is_callable = may_be_hook or self._code.part_starting_at(target)
        return self.return_addresses.reason_against_calling(target) if is_callable else None
