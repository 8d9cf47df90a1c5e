"""The intrinsics that only compute. libclc's built-in functions come down to these and to plain instructions.

Those that the hardware approximates, such as `rcp` and `exp2`, are computed to numpy's accuracy.
"""

import functools
import re
from collections.abc import Callable

import numpy as np

from hotfold.gpu.simulator.arithmetic import on_signed, on_unsigned, operator, to_integer
from hotfold.gpu.simulator.datatypes import Array, DataType, Operation, bits_of, join, signed, split, stack, wrap
from hotfold.llvm.ir.enums import Opcode

_TYPE_SUFFIXES = re.compile(r"((?<!\.mul)(?<!\.mulhi)\.(v\d+)?(i\d+|b?f\d+|p\d+))+$")  # mul.i24 is a name.
_I24, _I32 = DataType(24), DataType(32)
_BITS_SET = np.array([number.bit_count() for number in range(256)], np.uint8)


def base_name(symbol: str) -> str:
    """`llvm.fma.v4f32` gives `fma`."""
    return _TYPE_SUFFIXES.sub("", symbol.removeprefix("llvm."))


def pure_intrinsic(name: str, operand: DataType, result: DataType) -> Operation | None:
    """`operand` is the type of the first argument."""
    if name in _UNTYPED:
        return _UNTYPED[name]
    if name in _TYPED:
        return _TYPED[name](operand)
    if name in ("fptosi.sat", "fptoui.sat"):
        return lambda value: to_integer(value, result, is_signed=name == "fptosi.sat")
    if name in ("scmp", "ucmp"):
        read = (lambda value: signed(value, operand)) if name == "scmp" else (lambda value: value)
        return lambda left, right: wrap((read(left) > read(right)).astype(np.int8) - (read(left) < read(right)), result)
    if name == "amdgcn.addrspacecast.nonnull":
        return lambda address: wrap(address, result)
    if name in ("lround", "llround", "lrint", "llrint"):
        return lambda value: to_integer(_UNTYPED[name.lstrip("l")](value), result, is_signed=True)
    if name.startswith("vector.reduce.") and (combine := _combiner(name.removeprefix("vector.reduce."), result)):
        return lambda *operands: functools.reduce(combine, [*operands[:-1], *operands[-1]])
    if name == "vector.extract":
        return lambda vector, start: vector[start.item() :][: result.length]
    if name == "amdgcn.fdot2" and operand.is_float:
        return lambda left, right, total, clamps: np.asarray(
            np.multiply(left, right, dtype=np.float64).sum(axis=0) + total, result.dtype
        ).clip(*((0, 1) if clamps.any() else (-np.inf, np.inf)))
    if name == "amdgcn.frexp.exp":
        return lambda value: wrap(np.frexp(value)[1], result)
    if name in ("amdgcn.mul.i24", "amdgcn.mul.u24"):
        return lambda left, right: wrap(_multiply_24(left, right, name.endswith("i24")), result)
    return None


def _combiner(name: str, kind: DataType) -> Operation | None:
    if name in ("add", "mul", "and", "or", "xor", "fadd", "fmul"):
        return operator(Opcode[name.upper()], kind)
    return pure_intrinsic({"fmin": "minnum", "fmax": "maxnum"}.get(name, name.removeprefix("f")), kind, kind)


def _fused_multiply_add(left: Array, right: Array, addend: Array) -> Array:
    if left.dtype != np.float64:  # The product is exact as a double.
        return np.asarray(np.multiply(left, right, dtype=np.float64) + addend, left.dtype)
    # Dekker's product and Knuth's sum recover both rounding errors, unless they overflow.
    product = left * right
    (left_high, left_low), (right_high, right_low) = _halves(left), _halves(right)
    product_error = left_high * right_high - product + left_high * right_low + left_low * right_high
    total = product + addend
    addend_part = total - product
    error = (product - (total - addend_part)) + (addend - addend_part) + (product_error + left_low * right_low)
    return np.asarray(np.where(np.isfinite(error) & (error != 0), total + error, total))


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * float(2**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _round_half_away(value: Array) -> Array:
    whole = np.trunc(value)
    return np.where(abs(value - whole) >= 0.5, whole + np.sign(value), whole)


def _frexp(value: Array) -> tuple[Array, Array]:
    mantissa, exponent = np.frexp(value)
    return mantissa, wrap(exponent, _I32)


def _ldexp(value: Array, exponent: Array) -> Array:
    result: Array = np.ldexp(value, exponent.view(f"i{exponent.itemsize}"))
    return result


def _is_in_class(value: Array, classes: Array) -> Array:
    """Bits 0 and 1 stand for signalling and quiet NaN; 2 to 9 for the classes from -infinity up to +infinity."""
    info = np.finfo(value.dtype)
    magnitude = abs(value)
    size = (magnitude > 0).astype(np.uint32) + (magnitude >= info.smallest_normal) + np.isinf(value)
    is_quiet = bits_of(value, DataType(info.bits, True)) >> (info.nmant - 1) & 1
    position = np.where(np.isnan(value), is_quiet, np.where(np.signbit(value), 5 - size, 6 + size)).astype(np.uint32)
    result: Array = (classes >> position & 1).astype(bool)
    return result


def _in_double(function: Operation) -> Operation:
    return lambda value: function(value.astype(np.float64)).astype(value.dtype)


def _multiply_24(left: Array, right: Array, is_signed: bool) -> Array:
    left, right = wrap(left, _I24), wrap(right, _I24)
    return signed(left, _I24) * signed(right, _I24) if is_signed else left.astype(np.int64) * right


def _permute_bytes(high: Array, low: Array, selectors: Array) -> Array:
    """Selectors 0 to 7 pick a byte, 8 to 11 the sign of a 16-bit half, 12 gives zero and the rest 255."""
    both = join([low, high], 32)
    result = []
    for selector in split(selectors, 32, 8):
        choice = selector.astype(np.uint64)
        sign = (both >> ((choice & 3) * 16 + 15) & 1) * 255
        constant = np.where(choice == 12, 0, 255).astype(np.uint64)
        result.append(np.where(choice < 8, both >> choice * 8, np.where(choice < 12, sign, constant)).astype(np.uint8))
    return join(result, 8)


_UNTYPED: dict[str, Operation] = {
    "fabs": np.abs,
    "copysign": np.copysign,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": _round_half_away,
    **dict.fromkeys(("rint", "nearbyint", "roundeven"), np.rint),
    **dict.fromkeys(("minnum", "minimumnum"), np.fmin),
    **dict.fromkeys(("maxnum", "maximumnum"), np.fmax),
    **dict.fromkeys(("minimum", "umin"), np.minimum),
    **dict.fromkeys(("maximum", "umax"), np.maximum),
    **dict.fromkeys(("fma", "fmuladd"), _fused_multiply_add),
    **dict.fromkeys(("sqrt", "amdgcn.sqrt"), np.sqrt),
    **dict.fromkeys(("exp2", "amdgcn.exp2"), np.exp2),
    **dict.fromkeys(("log2", "amdgcn.log"), np.log2),
    **dict.fromkeys(("is.fpclass", "amdgcn.class"), _is_in_class),
    **dict.fromkeys(("canonicalize", "expect", "arithmetic.fence"), lambda value, *hints: value),
    "exp": np.exp,
    "exp10": _in_double(lambda value: 10.0**value),
    "log": np.log,
    "log10": np.log10,
    "pow": np.power,
    "powi": lambda value, power: np.power(value.astype(np.float64), power.view(np.int32)).astype(value.dtype),
    "modf": np.modf,
    "vector.insert": lambda whole, part, at: stack([*whole[: at.item()], *part, *whole[at.item() + len(part) :]]),
    "tan": np.tan,
    **dict.fromkeys(("tanh", "amdgcn.tanh"), np.tanh),
    "sin": np.sin,
    "cos": np.cos,
    "ldexp": _ldexp,
    "frexp": _frexp,
    "ptrmask": np.bitwise_and,
    "amdgcn.rcp": np.reciprocal,
    "amdgcn.rsq": _in_double(lambda value: 1 / np.sqrt(value)),
    "amdgcn.sin": _in_double(lambda turns: np.sin(turns * 2 * np.pi)),
    "amdgcn.cos": _in_double(lambda turns: np.cos(turns * 2 * np.pi)),
    "amdgcn.fract": lambda value: np.minimum(
        value - np.floor(value), 1 - np.finfo(value.dtype).epsneg, dtype=value.dtype
    ),
    "amdgcn.frexp.mant": lambda value: np.frexp(value)[0],
    "amdgcn.fdiv.fast": np.divide,
    "amdgcn.fmad.ftz": lambda left, right, addend: left * right + addend,
    "amdgcn.fmed3": lambda a, b, c: np.fmax(np.fmin(a, b), np.fmin(np.fmax(a, b), c)),
    "amdgcn.mulhi.i24": lambda left, right: wrap(_multiply_24(left, right, True) >> 32, _I32),
    "amdgcn.mulhi.u24": lambda left, right: wrap(_multiply_24(left, right, False) >> 32, _I32),
    "amdgcn.perm": _permute_bytes,
    "amdgcn.alignbyte": lambda high, low, count: wrap(join([low, high], 32) >> (count & 3) * 8, _I32),
    "amdgcn.ubfe": lambda value, start, width: value >> (start & 31) & (np.uint32(1) << (width & 31)) - np.uint32(1),
}


def count_ones(value: Array, kind: DataType) -> Array:
    total = sum((_BITS_SET[byte] for byte in split(value, kind.bits + -kind.bits % 8, 8)), np.zeros((1, 1), np.uint16))
    return wrap(total, kind)


def _count_leading_zeros(value: Array, kind: DataType) -> Array:
    for step in range((kind.bits - 1).bit_length()):
        value = value | value >> (1 << step)
    return count_ones(wrap(~value, kind), kind)


def _funnel_shift(kind: DataType, *, left: bool) -> Operation:
    def compute(high: Array, low: Array, amount: Array) -> Array:
        amount = amount % kind.bits
        rise = amount if left else kind.bits - amount
        return wrap(high << rise | low >> (kind.bits - rise), kind)  # numpy shifts a whole width away to zero.

    return compute


def _with_overflow(name: str, kind: DataType) -> Operation:
    """Such as `sadd`: the wrapped result, and whether it differs from the true one."""
    exact = _exactly(name, kind)

    def compute(left: Array, right: Array) -> tuple[Array, Array]:
        result, (lowest, highest) = exact(left, right), _limits(name, kind)
        return wrap(result, kind), (result < lowest) | (result > highest)

    return compute


def _saturating(name: str, kind: DataType) -> Operation:
    exact = _exactly(name, kind)
    return lambda left, right: wrap(np.clip(exact(left, right), *_limits(name, kind)), kind)


def _exactly(name: str, kind: DataType) -> Operation:
    function: Operation = {"add": np.add, "sub": np.subtract, "mul": np.multiply}[name[1:]]
    # An unsigned 32-bit product fits only an unsigned double word.
    wide = object if kind.bits > 32 else np.uint64 if name == "umul" else np.int64
    return lambda *operands: function(*[(signed(x, kind) if name[0] == "s" else x).astype(wide) for x in operands])


def _limits(name: str, kind: DataType) -> tuple[int, int]:
    half = 1 << (kind.bits - 1)
    return (-half, half - 1) if name[0] == "s" else (0, 2 * half - 1)


def _named(build: Callable[[str, DataType], Operation], name: str) -> Callable[[DataType], Operation]:
    return lambda kind: build(name, kind)


_TYPED: dict[str, Callable[[DataType], Operation]] = {
    "smin": lambda kind: on_signed(np.minimum, kind),
    "smax": lambda kind: on_signed(np.maximum, kind),
    "abs": lambda kind: lambda value, _: wrap(np.abs(signed(value, kind)), kind),
    "ctpop": lambda kind: lambda value: count_ones(value, kind),
    "ctlz": lambda kind: lambda value, _: _count_leading_zeros(value, kind),
    "cttz": lambda kind: on_unsigned(lambda value, _: count_ones(wrap(~value & (value - 1), kind), kind), kind),
    "bswap": lambda kind: lambda value: join(split(value, kind.bits, 8)[::-1], 8),
    "bitreverse": lambda kind: lambda value: join(split(value, kind.bits, 1)[::-1], 1),
    "fshl": lambda kind: _funnel_shift(kind, left=True),
    "fshr": lambda kind: _funnel_shift(kind, left=False),
    **{
        f"{name}.with.overflow": _named(_with_overflow, name)
        for name in ("sadd", "uadd", "ssub", "usub", "smul", "umul")
    },
    **{f"{name}.sat": _named(_saturating, name) for name in ("sadd", "uadd", "ssub", "usub")},
}
