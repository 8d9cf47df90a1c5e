"""What all commands share when they print."""

import json
from collections.abc import Mapping
from typing import Annotated

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]


def print_json(report: Mapping[str, object]) -> None:
    print(json.dumps(report, indent=2))
