"""Tell a function's labels from its marks.

A label is an address inside a function that only its own indirect jumps use: the copy translates it at the jump. Any
other address inside it that the program holds is a mark, which it may compare with the program counter.
"""

from collections.abc import Iterator
from itertools import pairwise

from hotfold.binary.arch.kinds import CALLS, Kind
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.mir.cfg import Declined
from hotfold.binary.program.observers.marks import TABLE_GAP_BYTES, Mark
from hotfold.binary.program.observers.return_addresses import Sight
from hotfold.binary.recover.body import Body
from hotfold.binary.recover.tables import TableFinder

_MANY_LABELS = 16


def check_unmarked(body: Body, tables: TableFinder) -> None:
    program = body.program
    marks = [mark for start, end, _ in body.parts for mark in program.observers.marks.within(start, end)]
    followed = {(table.address, table.end) for table in tables.resolved.values()}
    starts = {start for start, _ in followed}
    marks = [
        mark for mark in marks if mark.table not in starts or program.reader.is_code(mark.source) or not mark.source
    ]
    marks = [mark for mark in marks if not any(start <= mark.source < end for start, end in followed)]
    in_data = [mark for mark in marks if mark.source and not program.reader.is_code(mark.source)]
    in_code = set(marks).difference(in_data)
    own = [mark for mark in in_code if body.holds(mark.source)]
    # Of an interpreter's many labels, one may follow a call that never returns.
    suspects = [mark for mark in own if len(own) < _MANY_LABELS or mark.source in program.observers.marks.compared_at]
    if own and (not tables.jumps() or any(_is_only_returned_to(body, mark.target) for mark in suspects)):
        raise Declined("it reads the program counter")
    for group in filter(None, (own, *([mark] for mark in in_code.difference(own)))):
        if not group[0].source or not _are_labels(body, tables, group):
            raise Declined("code or a symbol names an address inside it")
    for table in _tables(in_data):
        if not _are_labels(body, tables, table) and not (program.overlooks_lone_marks and _is_number(body, table)):
            raise Declined("a table marks an address inside it, as a collector or a fault handler needs")


def _is_number(body: Body, table: list[Mark]) -> bool:
    """Whether it is one word, in a program that never sees a program counter. A collector's tables have many."""
    program = body.program
    is_blind = program.file.segment(elf.PT_INTERP) and program.observers.return_addresses.sight is Sight.NOWHERE
    return bool(is_blind) and len(table) == 1


def _tables(marks: list[Mark]) -> Iterator[list[Mark]]:
    marks = sorted(marks, key=lambda mark: mark.source)
    cuts = [
        number
        for number, (one, other) in enumerate(pairwise(marks), 1)
        if one.table != other.table or other.source - one.source > TABLE_GAP_BYTES
    ]
    return (marks[start:end] for start, end in pairwise([0, *cuts, len(marks)]) if marks)


def _are_labels(body: Body, tables: TableFinder, marks: list[Mark]) -> bool:
    """Compilers mostly put a label where nothing runs into it. A return address or a place that may fault never is."""
    listing, observers = body.listing, body.program.observers
    indices = {listing.index_at[mark.target] for mark in marks if mark.target in listing.index_at}
    if not tables.jumps() or not indices:
        return False
    if all(_follows_call(body, index) for index in indices) and not body.holds(marks[0].source):
        return False
    if len(tables.resolved) == len(tables.jumps()):
        return tables.seen_targets.issuperset(listing.addresses[index] for index in indices)
    starting = sum(_starts_block(body, index) for index in indices)
    return 2 * starting > len(indices) or not observers.return_addresses.may_handle_signals


def _is_only_returned_to(body: Body, address: int) -> bool:
    index = body.listing.index_at.get(address)
    return index is not None and index not in body.listing.arrivals and _follows_call(body, index)


def _follows_call(body: Body, index: int) -> bool:
    listing = body.listing
    if not listing.follows(index) or listing.kinds[index - 1] not in CALLS:
        return False
    return not body.program.never_returns(listing.instructions[index - 1].near_branch_target)


def _starts_block(body: Body, index: int) -> bool:
    listing = body.listing
    while index not in listing.arrivals and listing.follows(index):
        index -= 1
        if listing.kinds[index] != Kind.NOP:
            return listing.kinds[index] == Kind.BRANCH or (
                listing.kinds[index] == Kind.CALL
                and body.program.never_returns(listing.instructions[index].near_branch_target)
            )
    return True
