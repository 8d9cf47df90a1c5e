"""Show text from users' files as text."""

import json
import os
import re
import shlex
from importlib.resources import files

_DATA_PLACE, _STYLE_PLACE = "/*DATA*/", "/*STYLE*/"


def printable(name: str) -> str:
    """Symbols are arbitrary bytes; none may start a line or steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in name)


def page_with(template: str, data: object) -> str:
    """Names reach a page only as JSON, in which no tag can start, and its script shows them only as text."""
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return styled(template).replace(_DATA_PLACE, text)


def styled(template: str) -> str:
    """The template, with the styles that the pages share."""
    page, style = (files("hotfold.report").joinpath(name).read_text("utf-8") for name in (template, "page.css"))
    return page.replace(_STYLE_PLACE, style)


def shell_word(word: str) -> str:
    """A word that can be shown, copied and typed, whatever bytes it holds."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b"\\'!" else f"\\{byte:03o}" for byte in os.fsencode(word))
    return f"$'{''.join(escaped)}'"


def without_advice(sentence: str, *options: str) -> str:
    """For a command that lacks these options. Advice follows the last semicolon."""
    return re.sub(rf"; [^;]* ({'|'.join(options)})\b[^;]*$", ".", sentence)
