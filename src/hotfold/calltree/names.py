"""Short names for C++ and Rust functions, and which functions are the system's."""

import os
import re

from hotfold.calltree.tree import Function

_SYSTEM_FOLDERS = ("/usr/include/", "/usr/local/include/", "/usr/lib/", "/usr/lib64/")
_SYSTEM_NAMESPACES = ("std::", "__gnu_cxx::")
_OPERATOR = (
    r"\boperator(?: ?\(\)|(?: new| delete)? ?\[\]|<=>|<<=|<<(?![\w:])|<=?|>>?=?|->\*?|[-+*/%^&|~!=,]+| [\w: *&]+)"
)
_TOKEN = re.compile(rf"{_OPERATOR}|\(anonymous namespace\)|\[abi:\w+\]|->|.", re.DOTALL)
_QUALIFIERS = re.compile(r"(?: const| volatile| &&?| noexcept)+(?=::|$| )| requires .*|::h[0-9a-f]{16}$")
_RUST_SELF = re.compile(r"^<&?([\w:]+)")  # As in `<Type as Trait>::method`.
_KEPT_SPACE = "\0"


def short_name(name: str) -> str:
    """Without return type, template arguments and parameters."""
    if name.startswith("[") or not re.search(r"\(|::", name):
        return name
    kept, depth = [], 0
    for token in _TOKEN.findall(_RUST_SELF.sub(r"\1<", name).replace("::<", "<")):
        if token in ("<", "("):
            depth += 1
        elif token in (">", ")"):
            depth = max(depth - 1, 0)
        elif not depth and not token.startswith("[abi:"):
            kept.append(token.replace(" ", _KEPT_SPACE) if len(token) > 1 else token)
    bare = _QUALIFIERS.sub("", "".join(kept)).strip()
    if not re.search(r"(?:thunk to|function for|routine for) ", bare):
        bare = bare.rpartition(" ")[2]
    bare = bare.replace(_KEPT_SPACE, " ").replace("(anonymous namespace)::", "").lstrip("*&")
    return bare if bare and not bare.startswith(":") else name


def is_system(function: Function) -> bool:
    """By its header; or, where that is unknown, by its namespace."""
    if function.line:
        return os.path.normpath(os.path.join(function.folder, function.file)).startswith(_SYSTEM_FOLDERS)
    return short_name(function.name).startswith(_SYSTEM_NAMESPACES)
