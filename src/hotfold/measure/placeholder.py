"""Which `{}` of a command stand for the program, and which are the user's own braces."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence

from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, path_list

PLACEHOLDER = "{}"
WITH_A_FOLDER = "`env PYTHONPATH={} python train.py`"
# Not an empty object, table or body: `[{}]`, `{"a":{}}`, `t = {}`, `f(1, {})`, `main() {}`.
_NO_LITERAL = r"""(?<![\[{])(?<!["']:)(?<![=:,)] )\{\}(?![,\]}])"""
_IN_A_CASE = r"(?<=[^(]\) )\{\}(?=[^;\n]*;;)"  # `a) {} 1;;`
_IN_A_LIST = r"(?<=\w=)\{\}(?=,[\w./-]+(?:,|$))"  # `--programs={},other`
_INSIDE_A_WORD = re.compile(f"{_NO_LITERAL}|{_IN_A_CASE}|{_IN_A_LIST}")


def command_words(command: StrPath | Iterable[StrPath]) -> list[StrPath]:
    """Refuses, before any long work, a command that cannot be run. A lone string is one word."""
    if not (words := path_list(command)):
        raise HotfoldError("No command was given; put its words after --, with {} for the program.")
    first = os.fspath(words[0])
    if not shutil.which(first) and (PLACEHOLDER not in first or " " in first):
        advice = "give each of its words separately" if " " in first else "check the command"
        raise HotfoldError(f"Cannot run {first}: it is not found, or not executable; {advice}.")
    return words


def substituted(command: Sequence[StrPath], program: StrPath, path: StrPath) -> list[str] | None:
    """`command` with `path` wherever `{}` stands for `program`; or None if it does so nowhere."""
    words, text = [os.fspath(word) for word in command], os.fspath(path)
    is_program = "/" in words[0] and os.path.realpath(words[0]) == os.path.realpath(program)
    if is_program and not words[0].endswith("sh"):  # A shell may well be told to run its own copy.
        return None
    if PLACEHOLDER in words:
        first = words.index(PLACEHOLDER)  # What follows are the program's own arguments.
    elif any(map(_INSIDE_A_WORD.search, words)):
        first = len(words)
    else:
        return None
    leading = [_INSIDE_A_WORD.sub(lambda _: text, word) for word in words[:first]]
    return leading + [text if word == PLACEHOLDER else word for word in words[first:]]


def with_folder(command: Sequence[StrPath], folder: StrPath) -> list[str]:
    """`command` with the folder of an unpacked wheel for `{}`."""
    words = substituted(command, folder, folder) if command else None
    if not words:
        raise HotfoldError(f"A wheel needs a command with {{}} for its unpacked folder, as in {WITH_A_FOLDER}.")
    if re.match(r"\w+=", words[0]):
        raise HotfoldError(f"No shell runs the command, so put `env` before its variables, as in {WITH_A_FOLDER}.")
    command_words(command)
    return [f"{folder}{word[2:]}" if word.startswith("{}/") else word for word in words]
