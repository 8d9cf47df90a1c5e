"""The names that the source gives to symbols."""

import re

from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.values import name_of, text_of
from hotfold.support.demangle import demangle


def plain_name(symbol: str) -> str:
    """Without the types of the result and the parameters: `ns::sum<float>`."""
    text = demangle(symbol)
    if text == symbol:
        return symbol
    text = text.replace("(anonymous namespace)::", "")
    outline = _outline(text)
    end = outline.rfind("(") if "(" in outline else len(text)
    name_start = operator.end() if (operator := re.search(r"\boperator\b", text)) else end
    return text[outline.rfind(" ", 0, name_start) + 1 : end]


def variable_name(symbol: str) -> str:
    """Without the function that declares it, which OpenCL puts before a dot, or the number of a part after one."""
    whole = re.sub(r"(\.\d+)+$", "", symbol)
    return re.split(r"\.|::", demangle(whole))[-1]


def function_name(function: Value) -> str:
    """A function without a name is known by its number in the IR."""
    if symbol := name_of(function):
        return plain_name(symbol)
    numbered = re.search(r"@\d+(?=\()", text_of(function))
    return numbered[0] if numbered else "?"


def is_called(symbol: str, name: str) -> bool:
    """Whether a user could mean the symbol: namespaces, template arguments and parameters may be left out."""
    plain, full = plain_name(symbol), demangle(symbol)
    outline = _outline(plain)
    starts = [0, *(found.end() for found in re.finditer("::", outline))]
    bare = plain[: outline.rfind("<")] if plain.endswith(">") else plain
    signature = plain + full[max(_outline(full).rfind("("), 0) :]
    return _tight(name) in {_tight(form[start:]) for form in (plain, bare, signature) for start in starts}


def _outline(text: str) -> str:
    """The text with the inside of its brackets blanked."""
    depth, kept = 0, []
    for character in text:
        depth = max(depth - (character in ">)"), 0)
        kept.append("_" if depth else character)
        depth += character in "<("
    return "".join(kept)


def _tight(name: str) -> str:
    """Without spaces, and the suffixes of numbers."""
    return re.sub(r"\b(\d+)[uUlL]+\b", r"\1", name).replace(" ", "")
