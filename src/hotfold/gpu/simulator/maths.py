"""ROCm's maths library, `__ocml_*`, which clang's HIP headers call. Each result is computed as a double and rounded."""

import math
import re
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from hotfold.gpu.simulator.calls import Call
from hotfold.gpu.simulator.datatypes import Array, DataType, Operation, signed, wrap
from hotfold.gpu.simulator.intrinsics import pure_intrinsic
from hotfold.gpu.simulator.memory import Memory
from hotfold.gpu.simulator.waves import Running

_NAME = re.compile(r"__ocml_(?:native_)?(\w+?)(?:_rte)?_2?f(?:16|32|64)")
_INT = DataType(32)


def _each(function: Callable[[float], float], failure: Callable[[float], float] = lambda x: math.nan) -> Operation:
    """For the functions that numpy lacks. Python's raise where C's give infinity or NaN."""

    def total(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            return failure(x)

    return np.vectorize(total, otypes=[np.float64])


def _quantile(p: Array) -> Array:
    result: Array = _each(NormalDist().inv_cdf, lambda p: {0.0: -math.inf, 1.0: math.inf}.get(p, math.nan))(p)
    return result


def _inverse_erf(x: Array) -> Array:
    """Near zero the series is the more accurate."""
    series = math.sqrt(math.pi) / 2 * x * (1 + math.pi / 12 * x**2 + 7 * math.pi**2 / 480 * x**4)
    return np.where(abs(x) < 2e-3, series, np.copysign(_quantile((1 - abs(x)) / 2), x) / math.sqrt(2))


def _sine_of_half_turns(x: Array) -> Array:
    nearest = np.rint(x)
    return np.asarray(np.sin(np.pi * (x - nearest)) * (1 - 2 * (nearest % 2)))


def _cosine_of_half_turns(x: Array) -> Array:
    return _sine_of_half_turns(0.5 - np.fmod(abs(x), 2))


def _remainder(x: Array, y: Array) -> Array:
    rest = np.fmod(x, 2 * y)  # Exact, and keeps whether the quotient is even.
    return np.asarray(np.where(np.isinf(y), rest, rest - np.rint(rest / y) * y))


def _exponent(x: Array) -> Array:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log(abs(x)))


def _length(*sides: Array) -> Array:
    return np.asarray(np.hypot.reduce(np.broadcast_arrays(*sides)))


_erfc = _each(math.erfc)
_IN_DOUBLE: dict[str, Operation] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt", "cbrt", "hypot")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "fmod", "i0")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "signbit", "fmin", "fmax")},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power, "pown": np.power},
    **dict.fromkeys(("len3", "len4"), _length),
    **dict.fromkeys(("rhypot", "rlen3", "rlen4"), lambda *sides: 1 / _length(*sides)),
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "sinpi": _sine_of_half_turns,
    "cospi": _cosine_of_half_turns,
    "remainder": _remainder,
    "logb": _exponent,
    "ilogb": lambda x: np.nan_to_num(_exponent(x), nan=2**31 - 1, posinf=2**31 - 1, neginf=1 - 2**31),
    "erf": _each(math.erf),
    "erfc": _erfc,
    "erfinv": _inverse_erf,
    "erfcinv": lambda x: -_quantile(x / 2) / math.sqrt(2),
    "ncdf": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "ncdfinv": _quantile,
    "lgamma": _each(math.lgamma, lambda x: math.inf),
    "tgamma": _each(math.gamma, lambda x: math.nan if x < 0 else math.copysign(math.inf, x)),
}
# The second result goes through a pointer.
_TWO_RESULTS: dict[str, Operation] = {
    "sincos": lambda x: (np.sin(x), np.cos(x)),
    "sincospi": lambda x: (_sine_of_half_turns(x), _cosine_of_half_turns(x)),
    "modf": np.modf,
    "frexp": np.frexp,
}


def maths_function(call: Call, memory: Memory) -> Operation | None:
    if not (match := _NAME.fullmatch(call.symbol)) or not call.operands:
        return None
    name, result = match[1], call.result
    if name in _TWO_RESULTS:
        second_kind = _INT if name == "frexp" else result

        def compute_both(running: Running, value: Array, address: Array) -> Array:
            first, second = _TWO_RESULTS[name](value.astype(np.float64))
            memory.store(running, _rounded(second, second_kind), address, second_kind)
            return _rounded(first, result)

        return compute_both
    if name in _IN_DOUBLE:

        def compute(running: Running, *operands: Array) -> Array:
            numbers = [x if kind.is_float else signed(x, kind) for x, kind in zip(operands, call.operands, strict=True)]
            return _rounded(_IN_DOUBLE[name](*(x.astype(np.float64) for x in numbers)), result)

        return compute
    exact = np.nextafter if name == "nextafter" else pure_intrinsic(name.replace("scalbn", "ldexp"), result, result)
    return None if exact is None else lambda running, *operands: exact(*operands)


def _rounded(number: Array, kind: DataType) -> Array:
    return number.astype(kind.dtype) if kind.is_float else wrap(number.astype(np.int64), kind)
