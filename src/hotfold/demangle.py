"""Readable names for C++ symbols, from the system's C++ runtime."""

import ctypes
from functools import cache


@cache
def _runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def demangle(symbol: str) -> str:
    """The symbol itself if it is not a C++ name, or if the system has no libstdc++."""
    if not symbol.startswith("_Z") or not (runtime := _runtime()):
        return symbol
    convert = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_void_p] * 3)(("__cxa_demangle", runtime))
    if not (address := convert(symbol.encode(errors="surrogateescape"), None, None, None)):
        return symbol
    name = ctypes.string_at(address).decode(errors="surrogateescape")
    runtime.free(ctypes.c_void_p(address))
    return name
