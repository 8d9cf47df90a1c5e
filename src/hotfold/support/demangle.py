"""Readable names for C++ and Rust symbols."""

from contextlib import suppress

import pycxxfilt

_MAX_SYMBOL_LENGTH = 10_000  # The demangler recurses, and a far longer name can overflow the stack.


def demangle(symbol: str) -> str:
    """The symbol itself if it is not a mangled name."""
    if symbol.startswith(("_Z", "_R")) and len(symbol) <= _MAX_SYMBOL_LENGTH:
        with suppress(ValueError):
            return pycxxfilt.demangle(symbol) or symbol
    return symbol
