"""Readable names for C++ symbols.

libstdc++ is on nearly every system, but Debian 12's cannot read all that clang emits; libLLVM reads the rest.
"""

import ctypes
from contextlib import suppress
from functools import cache

from hotfold.errors import HotfoldError
from hotfold.ir.toolchain import library

# llvm::itaniumDemangle(std::string_view, bool), which has no C wrapper. The view is passed as a length and an address.
_LLVM_DEMANGLER = "_ZN4llvm15itaniumDemangleESt17basic_string_viewIcSt11char_traitsIcEEb"
_load = cache(ctypes.CDLL)


def demangle(symbol: str) -> str:
    """The symbol itself if it is not a C++ name, or if no library on the system can read it."""
    encoded = symbol.encode(errors="surrogateescape")
    if not symbol.startswith("_Z") or not (address := _by_libstdcxx(encoded) or _by_llvm(encoded)):
        return symbol
    name = ctypes.string_at(address).decode(errors="surrogateescape")
    _load(None).free(ctypes.c_void_p(address))
    return name


def _by_libstdcxx(symbol: bytes) -> int:
    signature = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_void_p] * 3)
    with suppress(OSError):
        return int(signature(("__cxa_demangle", _load("libstdc++.so.6")))(symbol, None, None, None) or 0)
    return 0


def _by_llvm(symbol: bytes) -> int:
    signature = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_bool)
    with suppress(HotfoldError, AttributeError):
        return int(signature((_LLVM_DEMANGLER, library()))(len(symbol), symbol, True) or 0)
    return 0
