"""The intrinsics that move values between the lanes of a wave, or combine them. A row is 16 lanes."""

from collections.abc import Callable

import numpy as np

from hotfold.gpu.simulator import arithmetic
from hotfold.gpu.simulator.calls import Call
from hotfold.gpu.simulator.datatypes import Array, DataType, Operation, signed, wrap
from hotfold.gpu.simulator.waves import Running, unpack
from hotfold.gpu.target import generation

_COMBINERS = {
    "add": np.add,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "and": np.bitwise_and,
    "min": np.minimum,
    "max": np.maximum,
}


def crosslane_intrinsic(call: Call) -> Operation | None:
    name = call.name.removeprefix("amdgcn.")
    how = name.removeprefix("wave.reduce.")
    if how != name and how.removeprefix("u") in _COMBINERS:
        reduce = reduction(how.removeprefix("u"), call.result, is_signed=how[0] != "u")
        return lambda running, value, strategy: reduce(running, value)
    return _BUILDERS[name](call) if name in _BUILDERS else None


def reduction(how: str, kind: DataType, *, is_signed: bool) -> Operation:
    """Over the lanes that are on."""

    def compute(running: Running, value: Array) -> Array:
        number = signed(value, kind) if is_signed and not kind.is_float else value
        neutral = np.zeros_like(number) if how in ("add", "or", "xor") else running.first_active(number)
        filled = np.where(running.active, number, neutral)
        return np.asarray(_COMBINERS[how].reduce(filled, axis=-1, dtype=number.dtype, keepdims=True)).view(kind.dtype)

    return compute


def _fetch(running: Running, value: Array, sources: Array) -> Array:
    """For each lane, the value in its source lane."""
    full = np.broadcast_to(value, (*value.shape[:-2], *running.active.shape))
    if sources.shape == running.active.shape[1:]:
        return full[..., sources]
    return np.take_along_axis(full, np.broadcast_to(sources, full.shape), axis=-1)


def _fetch_or(running: Running, value: Array, sources: Array, otherwise: Array) -> Array:
    """A lane whose source is off gets `otherwise`."""
    fetched = _fetch(running, value, sources)
    return fetched if running.all_active else np.where(_fetch(running, running.active, sources), fetched, otherwise)


def _reads_lane_that_is_off(running: Running, sources: Array) -> Array:
    return running.active & ~_fetch(running, running.active, sources)


def _fetch_known(running: Running, value: Array, sources: Array) -> Array:
    """For the instructions that read a register whether or not its lane is on."""
    running.forbid(_reads_lane_that_is_off(running, sources), "reads a value from a lane that is off, so it is unknown")
    return _fetch(running, value, sources)


def _require(call: Call, is_available: bool) -> None:
    if not is_available:
        raise call.refusal(f"in a way that {call.gpu} with {call.lanes} lanes lacks (is --mcpu right?)")


def _addressed_lanes(call: Call) -> Callable[[Array], Array]:
    _require(call, call.lanes == 32 or generation(call.gpu) < 10)
    return lambda address: (address >> 2).astype(np.intp) % call.lanes


def _pull(call: Call) -> Operation:
    lanes_of = _addressed_lanes(call)

    def compute(running: Running, address: Array, value: Array) -> Array:
        sources = lanes_of(address)
        if not running.all_active and _reads_lane_that_is_off(running, sources).any():
            running.notes.append("shuffles from a lane that is off, which gives 0 on AMD GPUs and is undefined in CUDA")
        return _fetch_or(running, value, sources, np.zeros_like(value))

    return compute


def _push(call: Call) -> Operation:
    lanes_of = _addressed_lanes(call)

    def compute(running: Running, address: Array, value: Array) -> Array:
        result = np.zeros(running.active.shape, value.dtype)
        result[running.positions // call.lanes, running.pick(lanes_of(address))] = running.pick(value)  # The last wins.
        return result

    return compute


def _swizzle(call: Call) -> Operation:
    pattern, lane = call.constant(1), np.arange(call.lanes)
    if pattern >= 0xC000:
        raise call.refusal("in its rotating or FFT mode")
    masked = lane & 32 | (lane & pattern | pattern >> 5) & 31 ^ pattern >> 10 & 31
    sources = _within_quads(lane, pattern) if pattern & 0x8000 else masked
    return lambda running, value, pattern: _fetch_or(running, value, sources, np.zeros_like(value))


def _within_quads(lane: Array, selectors: int) -> Array:
    sources: Array = lane & ~3 | selectors >> 2 * (lane & 3) & 3
    return sources


def _dpp_sources(call: Call, control: int) -> Array:
    """Negative where a lane has no source."""
    lane = np.arange(call.lanes)
    row, place, amount = lane & ~15, lane & 15, control & 15
    if control < 0x100:
        return _within_quads(lane, control)
    by_amount = {
        0x100: np.where(place + amount < 16, lane + amount, -1),
        0x110: np.where(place >= amount, lane - amount, -1),
        0x120: row | place - amount & 15,
        0x150: row | amount,
    }
    exact = {0x140: lane ^ 15, 0x141: lane ^ 7}
    if generation(call.gpu) >= 10:
        by_amount[0x160] = lane ^ amount
    else:
        exact |= {0x130: np.where(lane < 63, lane + 1, -1), 0x134: (lane + 1) % 64}
        exact |= {0x138: lane - 1, 0x13C: (lane - 1) % 64, 0x142: row - 1, 0x143: (lane & 32) - 1}
    _require(call, control in exact or control - amount in by_amount)
    return exact[control] if control in exact else by_amount[control - amount]


def _dpp(call: Call) -> Operation:
    """`mov.dpp` is `update.dpp` without an old value."""
    control, rows, banks, gives_zero = map(call.constant, range(-4, 0))
    lane, sources = np.arange(call.lanes), _dpp_sources(call, control)
    is_written = (rows >> lane // 16 & banks >> lane // 4 % 4 & 1).astype(bool)

    def compute(running: Running, *operands: Array) -> Array:
        old, value = operands[0], operands[-5]
        missing = np.zeros_like(old) if gives_zero else old
        return np.where(is_written, np.where(sources < 0, missing, _fetch_or(running, value, sources, missing)), old)

    return compute


def _dpp8(call: Call) -> Operation:
    _require(call, generation(call.gpu) >= 10)
    lane = np.arange(call.lanes)
    sources = lane & ~7 | call.constant(1) >> 3 * (lane & 7) & 7
    return lambda running, value, selectors: _fetch_or(running, value, sources, np.zeros_like(value))


def _permute_rows(call: Call) -> Operation:
    """`permlane16` selects within a lane's row, and `permlanex16` from the row that is paired with it."""
    _require(call, generation(call.gpu) >= 10)
    lane = np.arange(call.lanes)
    row = lane & ~15 ^ (16 if "x16" in call.name else 0)
    ignores_mask, gives_zero = call.constant(4), call.constant(5)

    def compute(running: Running, old: Array, value: Array, low: Array, high: Array, *flags: Array) -> Array:
        selectors = np.where(lane & 8, running.first_active(high), running.first_active(low)).astype(np.intp)
        sources = row | selectors >> 4 * (lane & 7) & 15
        if ignores_mask:
            return _fetch_known(running, value, sources)
        return _fetch_or(running, value, sources, np.zeros_like(old) if gives_zero else old)

    return compute


def _swap_halves(call: Call) -> Operation:
    _require(call, generation(call.gpu) >= 11)
    sources = (np.arange(call.lanes) + 32) % call.lanes
    return lambda running, value: _fetch_known(running, value, sources)


def _swap_rows(call: Call) -> Operation:
    """The odd runs of 16 or 32 lanes of the first value change places with the even runs of the second."""
    run, lane = 16 if "16" in call.name else 32, np.arange(call.lanes)
    _require(call, run < call.lanes)

    def compute(running: Running, first: Array, second: Array, *flags: Array) -> tuple[Array, Array]:
        other_first, other_second = (_fetch_known(running, value, lane ^ run) for value in (first, second))
        return np.where(lane & run, other_second, first), np.where(lane & run, second, other_first)

    return compute


def _comparison(call: Call) -> Operation:
    """A ballot of a comparison."""
    predicate, kind = call.constant(2), call.operands[0]
    if predicate not in (range(16) if kind.is_float else range(32, 42)):
        raise call.refusal(f"with the predicate {predicate}")
    compare = arithmetic.compare_floats(predicate) if kind.is_float else arithmetic.compare_integers(predicate, kind)
    return lambda running, left, right, predicate: wrap(running.where(compare(left, right)), call.result)


_BUILDERS: dict[str, Callable[[Call], Operation]] = {
    "ds.bpermute": _pull,
    "ds.permute": _push,
    "ds.swizzle": _swizzle,
    "update.dpp": _dpp,
    "mov.dpp": _dpp,
    "mov.dpp8": _dpp8,
    "permlane16": _permute_rows,
    "permlanex16": _permute_rows,
    "permlane64": _swap_halves,
    "permlane16.swap": _swap_rows,
    "permlane32.swap": _swap_rows,
    "icmp": _comparison,
    "fcmp": _comparison,
    "ballot": lambda call: lambda running, condition: wrap(running.where(condition), call.result),
    "inverse.ballot": lambda call: lambda running, mask: unpack(running.first_active(mask))[:, : call.lanes],
}
