"""Range lists and location lists, of DWARF 4 and 5."""

from collections.abc import Iterator
from typing import NamedTuple

from hotfold.binary.formats.dwarf import names as dw
from hotfold.binary.formats.dwarf.sections import DwarfError
from hotfold.binary.formats.dwarf.units import Entry, Unit, Value, read_value
from hotfold.binary.formats.unwind.encoding import Cursor

_BASE_SELECTOR = (1 << 64) - 1
_BASE, _PAIR, _START_END, _START_LENGTH, _IGNORED = range(5)
_INDEX, _ADDRESS, _NUMBER = dw.FORM_addrx, dw.FORM_addr, dw.FORM_udata
_COMMON_KINDS = {
    1: (_BASE, _INDEX),
    2: (_START_END, _INDEX, _INDEX),
    3: (_START_LENGTH, _INDEX, _NUMBER),
    4: (_PAIR, _NUMBER, _NUMBER),
}
_LATER_KINDS = ((_BASE, _ADDRESS), (_START_END, _ADDRESS, _ADDRESS), (_START_LENGTH, _ADDRESS, _NUMBER))
_RANGE_KINDS = _COMMON_KINDS | dict(enumerate(_LATER_KINDS, 5))
_LOCATION_KINDS = _COMMON_KINDS | dict(enumerate(_LATER_KINDS, 6)) | {9: (_IGNORED, _NUMBER, _NUMBER)}


class Span(NamedTuple):
    start: int
    end: int
    first: Value  # Where the start is stored.
    second: Value
    second_is_length: bool
    expression: bytes = b""


def spans_of(unit: Unit, entry: Entry) -> list[Span]:
    attributes = entry.attributes
    if dw.AT_ranges in attributes:
        return list(_read_list(unit, attributes[dw.AT_ranges], has_expressions=False))
    if dw.AT_low_pc not in attributes or dw.AT_high_pc not in attributes:
        return []
    low, high = unit.address(attributes[dw.AT_low_pc]), unit.address(attributes[dw.AT_high_pc])
    is_length = high.form != dw.FORM_addr
    return [Span(low.number, high.number + low.number * is_length, low, high, is_length)]


def locations_of(unit: Unit, value: Value) -> list[Span]:
    return list(_read_list(unit, value, has_expressions=True))


def _read_list(unit: Unit, value: Value, has_expressions: bool) -> Iterator[Span]:
    low = unit.root.attributes.get(dw.AT_low_pc)
    base = unit.address(low).number if low else 0
    if unit.version < 5:
        return _read_old_list(unit, value.number, base, has_expressions)
    section, base_attribute = (
        (".debug_loclists", dw.AT_loclists_base) if has_expressions else (".debug_rnglists", dw.AT_rnglists_base)
    )
    offset = value.number
    if value.form in (dw.FORM_loclistx, dw.FORM_rnglistx):
        table = unit.root.number(base_attribute)
        offset = table + unit.word(section, table + 4 * value.number, dw.FORM_sec_offset).number
    return _read_new_list(unit, Cursor(unit.sections[section], 0, offset), section, base, has_expressions)


def _read_old_list(unit: Unit, offset: int, base: int, has_expressions: bool) -> Iterator[Span]:
    section = ".debug_loc" if has_expressions else ".debug_ranges"
    cursor = Cursor(unit.sections[section], 0, offset)
    while True:
        first, second = read_value(cursor, _ADDRESS, section), read_value(cursor, _ADDRESS, section)
        if not first.number and not second.number:
            return
        if first.number == _BASE_SELECTOR:
            base = second.number
        else:
            expression = cursor.take(cursor.fixed(2)) if has_expressions else b""
            yield Span(base + first.number, base + second.number, first, second, False, expression)


def _read_new_list(unit: Unit, cursor: Cursor, section: str, base: int, has_expressions: bool) -> Iterator[Span]:
    kinds = _LOCATION_KINDS if has_expressions else _RANGE_KINDS
    while code := cursor.byte():
        if code not in kinds:
            raise DwarfError(f"list entry {code}")
        kind, *forms = kinds[code]
        first, *rest = (unit.address(read_value(cursor, form, section)) for form in forms)
        if kind == _BASE:
            base = first.number
        elif kind != _IGNORED:
            start = first.number + base * (kind == _PAIR)
            end = rest[0].number + (base if kind == _PAIR else start if kind == _START_LENGTH else 0)
            yield Span(
                start,
                end,
                first,
                rest[0],
                kind == _START_LENGTH,
                cursor.take(cursor.uleb()) if has_expressions else b"",
            )
