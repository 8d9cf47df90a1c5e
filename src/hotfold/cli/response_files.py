"""`@FILE` arguments, which stand for the words in that file, as LLVM's tools read them."""

import os
import re
from collections.abc import Iterable, Iterator

from hotfold.support.errors import HotfoldError
from hotfold.support.files import read_input

_MAX_FILE_BYTES = 64 << 20
_MAX_FILES, _MAX_DEPTH = 10_000, 100
# Unlike in a shell, a backslash works in single quotes too. One that ends a line only separates words.
_QUOTED = r"""(?P<quote>["'])(?P<inside>(?:\\.|(?!(?P=quote)).)*)(?P=quote)?"""
_WORD = re.compile(rf"(?:{_QUOTED}|\\[^\r\n]|\\\Z|[^ \t\r\n\\])+", re.DOTALL)
_PIECE = re.compile(rf"{_QUOTED}|\\(?P<escaped>.)", re.DOTALL)


def words_of(text: str) -> list[str]:
    return [_PIECE.sub(_unquoted, word[0]) for word in _WORD.finditer(text)]


def _unquoted(piece: re.Match[str]) -> str:
    return piece["escaped"] or re.sub(r"\\(.)", r"\1", piece["inside"], flags=re.DOTALL)


def expanded(words: Iterable[str]) -> list[str]:
    """A word that names no file stays, since a path may start with `@`. Paths are relative to the working folder."""
    opened = 0

    def expand(words: Iterable[str], outer: tuple[str, ...]) -> Iterator[str]:
        nonlocal opened
        for word in words:
            if not word.startswith("@") or not os.path.exists(path := word[1:]):
                yield word
                continue
            if (real := os.path.realpath(path)) in outer:
                raise HotfoldError(f"The argument file {path} includes itself.")
            if (opened := opened + 1) > _MAX_FILES or len(outer) >= _MAX_DEPTH:
                raise HotfoldError(
                    f"With {path} there are more than {_MAX_FILES:,} argument files, or {_MAX_DEPTH} within each other."
                )
            text = read_input(path, _MAX_FILE_BYTES).decode("utf-8-sig", errors="surrogateescape")
            if "\0" in text:
                raise HotfoldError(f"{path} is no argument file; save it as UTF-8 text.")
            yield from expand(words_of(text), (*outer, real))

    return list(expand(words, ()))
