"""Atomic operations for many lanes at once, with the outcome of running the lanes one after another in order."""

from collections.abc import Callable

import numpy as np

from hotfold.gpu.simulator.arithmetic import on_signed
from hotfold.gpu.simulator.datatypes import Array, DataType, Operation, stack, through_floats
from hotfold.gpu.simulator.memory import Memory
from hotfold.gpu.simulator.waves import Running
from hotfold.llvm.ir.enums import AtomicOp

# (cells, offsets, operands...) -> what each lane read. Offsets are sorted, and lanes that share one are in order.
_Update = Callable[..., Array]
_ON_BFLOATS: dict[int, Operation] = {
    AtomicOp.FADD: np.add,
    AtomicOp.FSUB: np.subtract,
    AtomicOp.FMAX: np.fmax,
    AtomicOp.FMIN: np.fmin,
    AtomicOp.FMAXIMUM: np.maximum,
    AtomicOp.FMINIMUM: np.minimum,
}


def _update_rule(operation: int, kind: DataType) -> _Update:
    if kind.is_bfloat and operation in _ON_BFLOATS:
        return _in_turns(through_floats(_ON_BFLOATS[operation], [kind, kind], kind))
    rules: dict[int, _Update] = {
        AtomicOp.XCHG: _scan(lambda old, new: new),
        AtomicOp.ADD: _scan(np.add),
        AtomicOp.SUB: _scan(np.add, np.negative),
        AtomicOp.AND: _scan(np.bitwise_and),
        AtomicOp.NAND: _in_turns(lambda old, new: ~(old & new)),
        AtomicOp.OR: _scan(np.bitwise_or),
        AtomicOp.XOR: _scan(np.bitwise_xor),
        AtomicOp.MAX: _scan(on_signed(np.maximum, kind)),
        AtomicOp.MIN: _scan(on_signed(np.minimum, kind)),
        AtomicOp.UMAX: _scan(np.maximum),
        AtomicOp.UMIN: _scan(np.minimum),
        AtomicOp.FADD: _add_in_order,  # Floats round differently when regrouped.
        AtomicOp.FSUB: _in_turns(np.subtract),
        AtomicOp.FMAX: _scan(np.fmax),
        AtomicOp.FMIN: _scan(np.fmin),
        AtomicOp.UINC_WRAP: _in_turns(lambda old, limit: (old + 1) * (old < limit)),
        AtomicOp.UDEC_WRAP: _in_turns(lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1)),
        AtomicOp.USUB_COND: _in_turns(lambda old, amount: np.where(old >= amount, old - amount, old)),
        AtomicOp.USUB_SAT: _in_turns(lambda old, amount: old - np.minimum(old, amount)),
        AtomicOp.FMAXIMUM: _scan(np.maximum),
        AtomicOp.FMINIMUM: _scan(np.minimum),
    }
    return rules[operation]


def read_modify_write(memory: Memory, operation: int, kind: DataType) -> Operation:
    update = _update_rule(operation, kind.element)

    def run(running: Running, address: Array, operand: Array) -> Array:
        if not kind.length:
            return _apply(memory, running, update, address, operand)
        starts = range(0, kind.total_bits // 8, kind.bits // 8)
        return stack([_apply(memory, running, update, address + at, x) for at, x in zip(starts, operand, strict=True)])

    return run


def compare_exchange(memory: Memory) -> Operation:
    def run(running: Running, address: Array, expected: Array, new: Array) -> tuple[Array, Array]:
        old = _apply(memory, running, _exchange_if_equal, address, expected, new)
        return old, old == expected

    return run


def _apply(memory: Memory, running: Running, update: _Update, address: Array, *operands: Array) -> Array:
    dtype = operands[0].dtype
    picked = [running.pick(operand) for operand in operands]
    read = np.empty(running.active_count, dtype)
    for access in memory.locate(running, address, dtype.itemsize, writes=True):
        access.check_written(running)
        access.mark_written(dtype.itemsize)
        order = np.argsort(access.offsets, kind="stable")
        lanes = np.arange(len(read))[access.lanes][order]
        read[lanes] = update(access.target.view(dtype), access.offsets[order], *[each[lanes] for each in picked])
    return running.place(read)


def _is_first(offsets: Array) -> Array:
    return np.concatenate([[True], offsets[1:] != offsets[:-1]])


def _turns(offsets: Array) -> Array:
    """For each lane, how many before it share its cell."""
    lanes = np.arange(len(offsets))
    turns: Array = lanes - np.maximum.accumulate(lanes * _is_first(offsets))
    return turns


def _scan(combine: Operation, prepare: Operation = np.copy) -> _Update:
    """For an associative operation: prefixes by doubling, so contention costs only its logarithm."""

    def update(cells: Array, offsets: Array, operands: Array) -> Array:
        turns, prefixes = _turns(offsets), prepare(operands)
        for step in range(int(turns.max()).bit_length()):
            later = np.flatnonzero(turns >= 1 << step)
            prefixes[later] = combine(prefixes[later - (1 << step)], prefixes[later])
        initial = cells[offsets]
        written = combine(initial, prefixes)
        is_last = np.roll(turns == 0, -1)
        cells[offsets[is_last]] = written[is_last]
        return np.where(turns == 0, initial, np.roll(written, 1))

    return update


def _in_turns(combine: Operation) -> _Update:
    def update(cells: Array, offsets: Array, operands: Array) -> Array:
        turns, read = _turns(offsets), np.empty_like(operands)
        for lanes in np.split(np.argsort(turns, kind="stable"), np.cumsum(np.bincount(turns))[:-1]):
            read[lanes] = cells[offsets[lanes]]
            cells[offsets[lanes]] = combine(read[lanes], operands[lanes])
        return read

    return update


def _add_in_order(cells: Array, offsets: Array, operands: Array) -> Array:
    """Cell by cell where they are few, as in a reduction, and turn by turn otherwise."""
    starts = np.flatnonzero(_is_first(offsets))
    if len(starts) ** 2 > len(offsets):
        return _in_turns(np.add)(cells, offsets, operands)
    read = []
    for offset, addends in zip(offsets[starts], np.split(operands, starts[1:]), strict=True):
        sums = np.add.accumulate(np.concatenate([cells[[offset]], addends]))
        cells[offset] = sums[-1]
        read.append(sums[:-1])
    return np.concatenate(read)


def _exchange_if_equal(cells: Array, offsets: Array, expected: Array, new: Array) -> Array:
    """In each round the first lane that would change a cell does so, which settles all lanes up to it."""
    read = np.empty_like(expected)
    waiting = np.arange(len(offsets))
    while len(waiting):
        read[waiting] = current = cells[offsets[waiting]]
        winners = waiting[(current == expected[waiting]) & (current != new[waiting])]
        if not len(winners):
            break
        winners = winners[_is_first(offsets[winners])]
        cells[offsets[winners]] = new[winners]
        previous = winners[np.maximum(np.searchsorted(winners, waiting) - 1, 0)]
        waiting = waiting[(previous < waiting) & (offsets[previous] == offsets[waiting])]
    return read
