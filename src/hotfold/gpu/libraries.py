"""Telling the code of libraries from the user's own."""

import re
from pathlib import Path

HEADERS = Path(__file__).parent / "include"

_FOLDERS = re.compile(
    r"/hotfold/gpu/include/|/lib(64)?/clang/[\d.]+/include/|^/usr/include/|^/opt/rocm|/include/(hip|c\+\+)/"
    r"|/triton/language/"
)
_PREFIXES = ("__ockl_", "__ocml_", "__ocmlpriv_", "__clc_")
# Those that have branches, and come without lines of their own.
_BUILT_IN = re.compile(
    r"(native_|half_|fast_)?(a?(sin|cos|tan)(h|pi|2|2pi)?|sincos|exp(2|10|m1)?|log(2|10|1p|b)?|pow[nr]?|rootn|r?sqrt"
    r"|cbrt|erfc?|[lt]gamma(_r)?|fmod|rem(ainder|quo)|hypot|fma|ldexp|frexp|ilogb|modf|fract|fdim|nextafter"
    r"|m(ax|in)mag|normalize|length|distance|mad_(sat|hi)|(add|sub)_sat|mul_hi|smoothstep|shuffle2?|printf)"
    r"|(convert|atom|atomic|async_work_group|work_group|sub_group)_\w+|v(load|store)a?_half\w*"
)


def is_library_file(path: str) -> bool:
    return bool(_FOLDERS.search(Path(path).resolve().as_posix())) if path else False


def is_library_symbol(symbol: str) -> bool:
    return symbol.startswith(_PREFIXES)


def is_built_in(name: str) -> bool:
    return bool(_BUILT_IN.fullmatch(name))
