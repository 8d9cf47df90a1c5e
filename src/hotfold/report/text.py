"""Show text from users' files as text."""

import json
from importlib.resources import files

_DATA_PLACE = "/*DATA*/"


def printable(name: str) -> str:
    """Symbols are arbitrary bytes; none may start a line or steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in name)


def page_with(template: str, data: object) -> str:
    """Names reach a page only as JSON, in which no tag can start, and its script shows them only as text."""
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return files("hotfold.report").joinpath(template).read_text(encoding="utf-8").replace(_DATA_PLACE, text)
