"""The page that `hotfold report` writes. It needs no other file."""

from pathlib import Path

from hotfold.binary.summary.concentration import Concentration
from hotfold.binary.summary.page_data import BlockRow, PageData
from hotfold.binary.summary.results import Optimized
from hotfold.report.code_shape import prospects
from hotfold.report.text import page_with, printable
from hotfold.support.demangle import demangle

_LISTED_DECLINES = 500
# Below this share of matched counts, the work that is missing could overturn a conclusion.
_WELL_MATCHED = 0.9
_STALE = "The profile is of an older or other build. These figures leave out the code that is new since then."


def binary_page(title: str, result: Optimized, page: PageData, spread: Concentration) -> str:
    functions = [
        vars(each) | {"name": _name(each.name), "before": _rows(each.before), "after": _rows(each.after)}
        for each in page.functions
    ]
    declined = [(_name(each.name), each.address, printable(each.reason)) for each in result.declined[:_LISTED_DECLINES]]
    summary = vars(result) | {"declined": declined, "declined_count": len(result.declined)}
    data = vars(page) | {"title": printable(title), "functions": functions, "summary": summary}
    conclusions = prospects(Path(title).name, result, *spread) if result.profile_matched >= _WELL_MATCHED else []
    return page_with("binary.html", data | {"conclusions": [_STALE] * result.profile_is_stale + conclusions})


def _name(symbol: str) -> str:
    return printable(demangle(symbol))


def _rows(blocks: list[BlockRow]) -> list[tuple[int, int, int, int, str, list[str]]]:
    return [(block.origin, block.size, block.count, block.fragment, _note(block), list(block.code)) for block in blocks]


def _note(block: BlockRow) -> str:
    return f"inlined from {_name(block.inlined_from)}" if block.inlined_from else "added or copied" * block.is_new
