"""The routines of a counting copy, in Intel syntax for `assembler`, and the reader of those files.

They may use `.equ`, `A|B`, and `.if NAME` up to `.endif`. Other names in upper case are addresses, for the linker.
"""

import re
from functools import reduce
from importlib.resources import files
from operator import or_

_NAME, _UNION = re.compile(r"\b[A-Za-z]\w+"), re.compile(r"\d+(\|\d+)+")


def source_lines(name: str, **values: int) -> list[str]:
    """The instructions and labels of a file, with numbers for `values` and for the constants of `linux.s`."""
    text = "".join(files(__name__).joinpath(each).read_text("ascii") for each in ("linux.s", name))
    lines, is_wanted = [], True
    for line in filter(None, map(str.strip, re.sub("#.*", "", text).splitlines())):
        match line.replace(",", "").split():
            case [".equ", constant, number]:
                values[constant] = int(number, 0)
            case [".if", condition]:
                is_wanted = bool(values[condition])
            case [".endif"]:
                is_wanted = True
            case _ if is_wanted:
                numeric = _NAME.sub(lambda word: str(values.get(word[0], word[0])), line)
                lines.append(_UNION.sub(lambda union: str(reduce(or_, map(int, union[0].split("|")))), numeric))
    return lines
