"""Write one compile unit of DWARF 4, with its own abbreviations, lists and lines. It may be placed anywhere."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hotfold.binary.dwarf import names as dw
from hotfold.binary.dwarf.lines import LINE, Row, encode_table
from hotfold.binary.dwarf.units import INFO
from hotfold.binary.unwind.encoding import uleb

_ABBREVIATIONS, _RANGES, _LOCATIONS = ".debug_abbrev", ".debug_ranges", ".debug_loc"
_PAIR = struct.Struct("<QQ")
_LIST_SECTIONS = {dw.AT_ranges: _RANGES, dw.AT_stmt_list: LINE}
Attribute = tuple[int, int, bytes]
"""Its code, its form and its bytes."""


@dataclass(eq=False)
class NewEntry:
    tag: int
    attributes: list[Attribute]
    children: list["NewEntry"] = field(default_factory=list)
    origin: "NewEntry | None" = None
    """An earlier entry, of which this is an inlined instance."""


@dataclass
class Contribution:
    sections: dict[str, bytearray]
    offsets: list[tuple[int, str]]
    """The fields of `.debug_info` that hold an offset into this unit's part of a section."""
    spans: list[tuple[int, int]]


class NewUnit:
    def __init__(self) -> None:
        self._sections: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._files: dict[bytes, int] = {}
        self.rows: list[Row] = []

    def file_number(self, path: bytes) -> int:
        return self._files.setdefault(path or b"?", len(self._files) + 1)

    def ranges(self, spans: Iterable[tuple[int, int]]) -> Attribute:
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
        own = [
            (dw.AT_low_pc, dw.FORM_addr, bytes(8)),
            self.ranges(spans),
            (dw.AT_stmt_list, dw.FORM_sec_offset, bytes(4)),
        ]
        info, offsets = bytearray(struct.pack("<IHIB", 0, 4, 0, 8)), [(6, _ABBREVIATIONS)]
        codes: dict[bytes, int] = {}
        placed: dict[NewEntry, int] = {}
        pending: list[NewEntry | None] = [NewEntry(dw.TAG_compile_unit, attributes + own, list(children))]
        while pending:
            if (entry := pending.pop()) is None:
                info.append(0)
                continue
            placed[entry] = len(info)
            values = entry.attributes
            if entry.origin:
                values = [(dw.AT_abstract_origin, dw.FORM_ref4, struct.pack("<I", placed[entry.origin])), *values]
            shape = (
                uleb(entry.tag)
                + bytes([bool(entry.children)])
                + b"".join(uleb(code) + uleb(form) for code, form, _ in values)
            )
            info += uleb(codes.setdefault(shape, len(codes) + 1))
            for code, form, data in values:
                if form == dw.FORM_sec_offset:
                    offsets.append((len(info), _LIST_SECTIONS.get(code, _LOCATIONS)))
                info += data
            pending += [None, *reversed(entry.children)] if entry.children else []
        info[:4] = struct.pack("<I", len(info) - 4)
        self._sections[INFO] = info
        self._sections[_ABBREVIATIONS] += (
            b"".join(uleb(code) + shape + b"\0\0" for shape, code in codes.items()) + b"\0"
        )
        self._sections[LINE] += encode_table(self._files, self.rows)
        return Contribution(dict(self._sections), offsets, spans)
