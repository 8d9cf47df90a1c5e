"""BOLT's pre-aggregated profiles: text, with one sample, branch or straight run a line, at addresses."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from hotfold.profile.fdata import text_lines
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

START = re.compile(rb"(\xef\xbb\xbf)?\s*[ESBFfrTR][ \t]")
_PLACE = r"\s+(?:(\w+):)?(?:0[xX])?(-[123]|[0-9a-fA-F]{1,16})"
_COUNT = r"\s+(\d{1,18})"
_MISPREDICTIONS = r"(?:\s+\d+)?"
_RECORDS = {
    kind: re.compile(kind + _PLACE * places + _COUNT + (_MISPREDICTIONS if kind in "BTR" else ""), re.ASCII)
    for kinds, places in (("S", 1), ("BFfr", 2), ("TR", 3))
    for kind in kinds
}
# In the place of a trace's branch, these say that only its run is known.
_NO_BRANCH = ("-1", "-2", "ffffffffffffffff", "fffffffffffffffe")


class PreAggregated(NamedTuple):
    branches: Counter[tuple[int, int]]
    runs: Counter[tuple[int, int]]
    samples: Counter[int]


def read_pre_aggregated(path: StrPath, is_inside: Callable[[str, int], bool]) -> PreAggregated:
    """`is_inside` gets a place's build ID, or "", and its address. The places that it rejects become 0."""

    def address_of(build_id: str | None, digits: str) -> int:
        address, owner = int(digits, 16), (build_id or "").lower()
        return address if owner != "x" and is_inside(owner, address) else 0

    found = PreAggregated(Counter(), Counter(), Counter())
    for number, line in text_lines(path):
        if re.match(r"E\s", line):  # It names the event of the records that follow. All events count alike.
            continue
        if not (record := _RECORDS[line[0]].fullmatch(line) if line[0] in _RECORDS else None):
            raise HotfoldError(f"{path} is damaged: line {number} is no pre-aggregated record ({line[:60]!r}).")
        *fields, digits = record.groups()
        kind, count, places = line[0], int(digits), list(map(address_of, fields[::2], fields[1::2]))
        if kind == "r":  # A return from another file, and the run after it.
            kind, places = "R", [0, *places]
        if kind == "S" and places[0]:
            found.samples[places[0]] += count
        if kind in "BTR" and any(places[:2]) and fields[1].lower() not in _NO_BRANCH:
            found.branches[places[0], places[1]] += count
        if kind in "FfTR" and 0 < places[-2] <= places[-1]:
            found.runs[places[-2], places[-1]] += count
    return PreAggregated(+found.branches, +found.runs, +found.samples)
