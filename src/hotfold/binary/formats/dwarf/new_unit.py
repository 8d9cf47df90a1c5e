"""Write one compile unit of DWARF 4, with its own abbreviations, lists and lines. It may be placed anywhere."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.lines import LINE, Row, SourceFile, encode_table
from hotfold.binary.formats.dwarf.units import INFO
from hotfold.binary.formats.unwind.encoding import uleb

_ABBREVIATIONS, _RANGES, _LOCATIONS = ".debug_abbrev", ".debug_ranges", ".debug_loc"
_PAIR = struct.Struct("<QQ")
_LIST_SECTIONS = {dw.AT_ranges: _RANGES, dw.AT_stmt_list: LINE}
Attribute = tuple[int, int, bytes]
"""Its code, its form and its bytes."""


def number(code: int, value: int) -> Attribute:
    return code, dw.FORM_udata, uleb(max(value, 0))


def address(code: int, value: int) -> Attribute:
    return code, dw.FORM_addr, value.to_bytes(8, "little")


def flag(code: int) -> Attribute:
    return code, dw.FORM_flag_present, b""


def expression(code: int, data: bytes) -> Attribute:
    return code, dw.FORM_exprloc, uleb(len(data)) + data


@dataclass(eq=False)
class NewEntry:
    tag: int
    attributes: list[Attribute]
    children: list["NewEntry"] = field(default_factory=list)
    origin: "NewEntry | None" = None
    """The entry of which this is an inlined instance."""


@dataclass
class Contribution:
    sections: dict[str, bytearray]
    offsets: list[tuple[int, str]]
    """The fields of `.debug_info` that hold an offset into this unit's part of a section."""
    spans: list[tuple[int, int]]


class NewUnit:
    def __init__(self) -> None:
        self._sections: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._files: dict[SourceFile, int] = {}
        self.rows: list[Row] = []

    def file_number(self, file: SourceFile) -> int:
        return self._files.setdefault(file, len(self._files) + 1)

    def extent(self, spans: list[tuple[int, int]], entry: int | None = None) -> list[Attribute]:
        """Where an entry's code is. Older debuggers take the start of the first range for the way in."""
        if len(spans) == 1 and entry in (None, spans[0][0]):
            return [address(dw.AT_low_pc, spans[0][0]), number(dw.AT_high_pc, spans[0][1] - spans[0][0])]
        if entry is None or not any(start <= entry < end for start, end in spans):
            return [self._ranges(spans)]
        later = [(max(start, entry), end) for start, end in spans if end > entry]
        earlier = [(start, min(end, entry)) for start, end in spans if start < entry]
        return [address(dw.AT_entry_pc, entry), self._ranges(later + earlier)]

    def _ranges(self, spans: Iterable[tuple[int, int]]) -> Attribute:
        return dw.AT_ranges, *self._list(_RANGES, (_PAIR.pack(*span) for span in spans))

    def locations(self, attribute: int, places: Iterable[tuple[int, int, bytes]]) -> Attribute:
        items = (_PAIR.pack(start, end) + struct.pack("<H", len(code)) + code for start, end, code in places)
        return attribute, *self._list(_LOCATIONS, items)

    def _list(self, section: str, items: Iterable[bytes]) -> tuple[int, bytes]:
        offset = len(self._sections[section])
        self._sections[section] += b"".join(items) + bytes(_PAIR.size)
        return dw.FORM_sec_offset, struct.pack("<I", offset)

    def finish(
        self, attributes: list[Attribute], children: Sequence[NewEntry], spans: list[tuple[int, int]]
    ) -> Contribution:
        own = [address(dw.AT_low_pc, 0), self._ranges(spans), (dw.AT_stmt_list, dw.FORM_sec_offset, bytes(4))]
        info, offsets = bytearray(struct.pack("<IHIB", 0, 4, 0, 8)), [(6, _ABBREVIATIONS)]
        codes: dict[bytes, int] = {}
        placed: dict[NewEntry, int] = {}
        references: list[tuple[int, NewEntry]] = []
        pending: list[NewEntry | None] = [NewEntry(dw.TAG_compile_unit, attributes + own, list(children))]
        while pending:
            if (entry := pending.pop()) is None:
                info.append(0)
                continue
            placed[entry] = len(info)
            values = entry.attributes
            if entry.origin:
                values = [(dw.AT_abstract_origin, dw.FORM_ref4, bytes(4)), *values]
            shape = (
                uleb(entry.tag)
                + bytes([bool(entry.children)])
                + b"".join(uleb(code) + uleb(form) for code, form, _ in values)
            )
            info += uleb(codes.setdefault(shape, len(codes) + 1))
            if entry.origin:
                references.append((len(info), entry.origin))
            for code, form, data in values:
                if form == dw.FORM_sec_offset:
                    offsets.append((len(info), _LIST_SECTIONS.get(code, _LOCATIONS)))
                info += data
            pending += [None, *reversed(entry.children)] if entry.children else []
        for position, origin in references:
            struct.pack_into("<I", info, position, placed[origin])
        info[:4] = struct.pack("<I", len(info) - 4)
        self._sections[INFO] = info
        self._sections[_ABBREVIATIONS] += (
            b"".join(uleb(code) + shape + b"\0\0" for shape, code in codes.items()) + b"\0"
        )
        self._sections[LINE] += encode_table(self._files, self.rows)
        return Contribution(dict(self._sections), offsets, spans)
