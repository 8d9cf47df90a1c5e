"""The page that `hotfold report` writes. It needs no other file."""

from dataclasses import asdict, astuple

from hotfold.binary.results import Optimized
from hotfold.binary.survey import Survey
from hotfold.report.text import page_with, printable

_LISTED_DECLINES = 500


def binary_page(title: str, result: Optimized, survey: Survey) -> str:
    functions = [
        {
            **vars(function),
            "name": printable(function.name),
            **{
                side: [(*astuple(block)[:-1], printable(block.note)) for block in getattr(function, side)]
                for side in ("before", "after")
            },
        }
        for function in survey.functions
    ]
    declined = [(printable(each.name), each.address, printable(each.reason)) for each in result.declined]
    summary = {**asdict(result), "declined": declined[:_LISTED_DECLINES], "declined_count": len(declined)}
    return page_with(
        "binary.html", {**vars(survey), "title": printable(title), "functions": functions, "summary": summary}
    )
