"""The stretches of code whose bytes the program reads, or whose bounds it compares with an address."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import dropwhile, pairwise
from operator import attrgetter
from typing import NamedTuple

from hotfold.binary.arch.evidence import Mention, Use
from hotfold.binary.arch.kinds import STRAIGHT, Kind
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.program.code_index import CodeIndex
from hotfold.binary.program.observers.return_addresses import ReturnAddresses, Sight
from hotfold.support.sorted_addresses import holds

_READ = "the program reads or writes its bytes"
_MEASURED = "the program computes with its address, or compares others with its bounds"
_IN_SECTION = "the program knows the bounds of its section"
_UNSEEN = "code with instructions that the decoder does not know has its address"
_MAX_MARKER_BYTES, _MAX_MARKED_BYTES = 32, 64 << 10
_MAX_PADDING_BYTES = 64
_MAX_STEPS_TO_LENGTH = 24
_SMALL_SPAN_BYTES = 1 << 20


class Span(NamedTuple):
    start: int
    end: int
    reason: str


def observed_spans(code: CodeIndex, mentions: list[Mention], counters: ReturnAddresses) -> Iterator[Span]:
    by_function: dict[int, list[Mention]] = defaultdict(list)
    for mention in mentions:
        part = code.part_at(mention.site)
        # What a function does with its own labels is a matter for `marks`.
        if mention.uses.are_telling and not (part and part.start < mention.target < part.end):
            by_function[part.start if part else mention.site >> 8].append(mention)
    for used in by_function.values():
        anchors = [each for each in used if each.is_certain or _is_edge(code, each.target)]
        if counters.sight is Sight.NOWHERE:  # Function pointers that are only sorted keep their order.
            anchors = [each for each in anchors if not each.is_stored or each.uses.reach_bytes]
        for anchor in anchors:
            yield from _around(code, anchor, counters)
        yield from _between(code, anchors, used, counters)
    yield from _beside_markers(code, mentions)
    if counters.finds_function_starts:
        own = (each.target for each in mentions if (part := code.part_at(each.site)) and part.start == each.target)
        yield from (Span(start, start + 1, _MEASURED) for start in own)
    yield from _own_sections(code, {mention.target for mention in mentions})


def _is_edge(code: CodeIndex, address: int) -> bool:
    """Whether it lies at the start of a function, or in none. Few numbers do so by chance."""
    part = code.part_at(address)
    return part is None or part.start == address


def _around(code: CodeIndex, anchor: Mention, counters: ReturnAddresses) -> Iterator[Span]:
    """What one address lays open."""
    target, uses = anchor.target, anchor.uses
    for offset, size in uses.accessed:
        yield Span(target + offset, target + offset + size, _READ)
    if Use.UNSEEN in uses.kinds:
        yield Span(target, target + 1, _UNSEEN)
    if Use.SCANNED in uses.kinds and code.part_at(target):
        yield Span(target, target + _longest_length(code, anchor), _READ)
    # A code generator subtracts its own place from each function that it emits a call to, which tells it nothing.
    is_compared = uses.kinds & (Use.COMPARED | Use.MEASURED) and counters.are_seen_in(anchor.site)
    if (is_compared or uses.kinds & (Use.LOWER_BOUND | Use.JUMPED_PAST)) and _is_edge(
        code, target
    ):  # Else it is a mark.
        yield Span(target, target + 1, _MEASURED)
    if Use.MEASURED in uses.kinds and _is_end_of_text(code, anchor):
        yield from _holding_counters(code, counters, anchor, 0, target)


def _longest_length(code: CodeIndex, anchor: Mention) -> int:
    """Of the constants near the instruction, the largest that could be a number of bytes of code."""
    part, room = code.part_at(anchor.site), code.file.code_sections[-1].end - anchor.target
    instructions = code.instructions_of(part) if part else []
    position = next((number for number, each in enumerate(instructions) if each.ip == anchor.site), 0)
    lengths = [1]
    for each in instructions[max(position - _MAX_STEPS_TO_LENGTH, 0) : position + _MAX_STEPS_TO_LENGTH]:
        slot = each.memory_displacement
        is_number = (
            each.is_ip_rel_memory_operand
            and slot < code.file.image_end
            and not code.relocations.touches(slot, slot + 4)
        )
        stored = code.file.read(slot, 4) if is_number else b""
        lengths += [code.isa.length_operand(each, int.from_bytes(stored, "little"))]
    return max(length for length in lengths if length <= room or length == 1)


def _is_end_of_text(code: CodeIndex, anchor: Mention) -> bool:
    """Some linkers start the constants right there, but those are read. A named section may end there too."""
    file = code.file
    is_read = Use.SCANNED in anchor.uses.kinds or anchor.uses.accessed
    return (
        anchor.target in (file.code_sections[-1].end, _main_section(code).end, code.segment_end)
        and not is_read
        and not any(each.end == anchor.target and each.name.isidentifier() for each in file.code_sections)
        and not code.part_at(anchor.target)
    )


def _between(code: CodeIndex, anchors: list[Mention], used: list[Mention], counters: ReturnAddresses) -> Iterator[Span]:
    """Addresses that serve as bounds in the same function, or in the same call, enclose a span."""
    for call in {call for anchor in anchors for call in anchor.uses.bounding_calls}:
        together = [each for each in anchors if call in each.uses.bounding_calls]
        scanned = [each for each in together if Use.SCANNED in each.uses.kinds and _holds_functions(code, each.target)]
        if scanned:
            limits = [
                each.target
                for each in used
                if call in each.uses.bounding_calls and each.uses.kinds & (Use.MEASURED | Use.COMPARED)
            ]
            yield Span(min(each.target for each in scanned), max(limits, default=0), _READ)
        measured = sorted((each for each in together if Use.MEASURED in each.uses.kinds), key=attrgetter("target"))
        measured = list(dropwhile(lambda each: Use.LOWER_BOUND not in each.uses.kinds, measured))
        if measured[1:]:
            start, end = measured[0].target, measured[-1].target
            is_some_of_the_code = code.file.code_sections[0].address < start and end - start <= _SMALL_SPAN_BYTES
            if measured[0].uses.kinds & (Use.SCANNED | Use.HANDED_OUT):
                yield Span(start, end, _READ)
            elif is_some_of_the_code:
                yield Span(start, end, _MEASURED)
            else:
                yield from _holding_counters(code, counters, measured[0], start, end)


def _holding_counters(
    code: CodeIndex, counters: ReturnAddresses, bound: Mention, start: int, end: int
) -> Iterator[Span]:
    """The functions of a span in which a program counter may lie that gets compared with this bound."""
    is_small = end - max(start, code.file.code_sections[0].address) <= _SMALL_SPAN_BYTES
    sight = counters.sight if is_small else counters.sight_near(bound.site)  # Any large program sees some, somewhere.
    if sight is Sight.ANYWHERE:
        yield Span(start, end, _MEASURED)
    elif sight is Sight.AT_CALLS:
        for part in code.parts[bisect_left(code.parts, (start,)) : bisect_left(code.parts, (end,))]:
            if {Kind.CALL, Kind.INDIRECT_CALL}.intersection(code.isa.kinds_of(code.instructions_of(part))):
                yield Span(part.start, part.end, _MEASURED)


def _holds_functions(code: CodeIndex, address: int) -> bool:
    """Hand-written code also keeps tables of constants between its functions."""
    starts = code.file.loads[0].address, *(section.address for section in code.file.code_sections)
    following = code.next_part_start(address)
    is_padding = following - address < _MAX_PADDING_BYTES and all(
        code.isa.is_filler(each) for each in code.isa.decode(code.file.read(address, following - address))
    )
    return code.part_at(address) is not None or address in starts or is_padding


def _beside_markers(code: CodeIndex, mentions: list[Mention]) -> Iterator[Span]:
    """A function that does nothing but tell its own address exists to bound others, wherever that address goes next.

    Ada's runtime has such a pair around the frames that tracebacks leave out.
    """
    markers: set[int] = set()
    for mention in mentions:
        part = code.part_at(mention.site)
        if part and part.start <= mention.target < part.end and part.end - part.start <= _MAX_MARKER_BYTES:
            kinds = code.isa.kinds_of(code.instructions_of(part))
            if STRAIGHT.issuperset(kinds[:-1]) and kinds[-1] == Kind.RETURN:
                markers.add(part.start)
                if mention.target == part.start:  # On its own, it ends the function before it.
                    before = code.parts[max(bisect_left(code.parts, part[:2]) - 1, 0)]
                    yield Span(before.start, part.end, _MEASURED)
    for one, other in pairwise(sorted(markers)):
        if other - one <= _MAX_MARKED_BYTES:
            yield Span(one, other, _MEASURED)


def _main_section(code: CodeIndex) -> elf.Section:
    return code.file.section(".text") or max(code.file.code_sections, key=lambda section: section.size)


def _own_sections(code: CodeIndex, mentioned: set[int]) -> Iterator[Span]:
    """Only a linker's symbol can name the end of a section. The start may also be just the first function."""
    main, exported = _main_section(code), code.file.symbol_table(elf.SHT_DYNSYM)[0]
    labels = exported["value"][(exported["info"] & 15 == elf.STT_NOTYPE) & (exported["shndx"] != 0)].tolist()
    for section in code.file.code_sections:
        end = section.end
        is_known = end in mentioned or holds(code.relocations.code_pointers, end, end + 1) or end in labels
        # The next section's first function has the same address, but no linker defines bounds for a name with a dot.
        is_ambiguous = not section.name.isidentifier() and (code.part_at(end) or end == code.file.code_sections[-1].end)
        if section is not main and is_known and not is_ambiguous:
            yield Span(section.address, end, _IN_SECTION)
