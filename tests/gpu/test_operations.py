"""The simulator's array code, against Python's exact numbers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotfold.gpu.simulator import arithmetic, atomics
from hotfold.gpu.simulator.datatypes import DataType, bitcast, scalar, stack
from hotfold.gpu.simulator.intrinsics import base_name, pure_intrinsic
from hotfold.gpu.simulator.memory import Memory
from hotfold.gpu.simulator.waves import Batch, Grid, Running
from hotfold.llvm.ir.enums import IntPredicate, Opcode

WIDTHS = [1, 5, 8, 16, 24, 32, 33, 64, 96, 128]
F64 = DataType(64, is_float=True)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def numbers(bits):
    return st.integers(0, 2**bits - 1) | st.sampled_from([2**bits - 1, 2 ** (bits - 1), 2 ** (bits - 1) - 1])


def as_signed(number, bits):
    return number - (number >> bits - 1 << bits)


@pytest.mark.parametrize("bits", WIDTHS)
@given(data=st.data())
def test_integer_instructions_at_any_width(bits, data):
    kind = DataType(bits)
    a, b = data.draw(numbers(bits)), data.draw(numbers(bits))
    sa, sb = as_signed(a, bits), as_signed(b, bits)
    expected = {Opcode.ADD: a + b, Opcode.SUB: a - b, Opcode.MUL: a * b, Opcode.XOR: a ^ b}
    if b:
        quotient = math.trunc(Fraction(sa, sb))
        expected |= {Opcode.UDIV: a // b, Opcode.UREM: a % b, Opcode.SDIV: quotient, Opcode.SREM: sa - quotient * sb}
    if b < bits:
        expected |= {Opcode.SHL: a << b, Opcode.LSHR: a >> b, Opcode.ASHR: sa >> b}
    for opcode in map(Opcode, range(Opcode.ADD, Opcode.XOR + 1)):
        if not opcode.name.startswith("F"):
            result = arithmetic.operator(opcode, kind)(scalar(a, kind), scalar(b, kind))  # Poison must not raise.
            assert result.dtype == kind.dtype
            assert opcode not in expected or result.item() == expected[opcode] % 2**bits, opcode
    assert arithmetic.compare_integers(IntPredicate.SLT, kind)(scalar(a, kind), scalar(b, kind)).item() == (sa < sb)
    other = DataType(data.draw(st.sampled_from(WIDTHS)))
    assert arithmetic.cast(Opcode.SEXT, kind, other)(scalar(a, kind)).item() == sa % 2**other.bits


@pytest.mark.parametrize("bits", [8, 16, 24, 32, 64, 128])
@given(data=st.data())
def test_integer_intrinsics(bits, data):
    kind, top = DataType(bits), 2**bits
    a, b, c = (data.draw(numbers(bits)) for _ in range(3))
    sa, sb = as_signed(a, bits), as_signed(b, bits)

    def run(name, *operands):
        return pure_intrinsic(name, kind, kind)(*(scalar(operand, kind) for operand in operands))

    assert run("ctpop", a).item() == a.bit_count()
    assert run("ctlz", a, 0).item() == bits - a.bit_length()
    assert run("cttz", a, 0).item() == ((a & -a).bit_length() - 1 if a else bits)
    assert run("abs", a, 0).item() == abs(sa)
    assert run("bitreverse", a).item() == int(f"{a:0{bits}b}"[::-1], 2)
    assert run("bswap", a).item() == int.from_bytes(a.to_bytes(bits // 8, "big"), "little")
    assert run("fshl", a, b, c).item() == ((a << bits | b) << c % bits >> bits) % top
    assert run("fshr", a, b, c).item() == ((a << bits | b) >> c % bits) % top
    assert run("usub.sat", a, b).item() == max(a - b, 0)
    assert run("sadd.sat", a, b).item() == min(max(sa + sb, -top // 2), top // 2 - 1) % top
    assert run("scmp", a, b).item() == ((sa > sb) - (sa < sb)) % top
    assert [each.item() for each in run("umul.with.overflow", a, b)] == [a * b % top, a * b >= top]
    assert run("smul.with.overflow", a, b)[1].item() == (sa * sb != as_signed(sa * sb % top, bits))


@given(numbers(96), st.sampled_from([1, 8, 12, 32, 48]), st.sampled_from([1, 3, 16, 24, 32]))
def test_bitcasts_are_little_endian(number, first, second):
    def elements(bits):
        return [number >> shift & 2**bits - 1 for shift in range(0, 96, bits)]

    source, target = DataType(first, length=96 // first), DataType(second, length=96 // second)
    vector = stack([scalar(element, source) for element in elements(first)])
    assert bitcast(vector, source, target).ravel().tolist() == elements(second)
    assert bitcast(vector, source, DataType(96)).item() == number


@given(st.floats(1e-30, 1e30), st.floats(-1e30, -1e-30), st.floats(-2, 2))
def test_fused_multiply_add_keeps_the_whole_product(a, b, scale):
    for c in (-a * b, scale * a * b):
        exact = float(Fraction(a) * Fraction(b) + Fraction(c))
        result = pure_intrinsic("fma", F64, F64)(*(scalar(each, F64) for each in (a, b, c))).item()
        assert abs(result - exact) <= math.ulp(exact)


@given(st.floats(), st.floats(), st.integers(0, 15))
def test_float_comparisons_and_conversions(a, b, predicate):
    relation = 1 if a == b else 2 if a > b else 4 if a < b else 8
    assert arithmetic.compare_floats(predicate)(scalar(a, F64), scalar(b, F64)).item() == bool(predicate & relation)
    for bits in (8, 32, 64):
        expected = 0 if math.isnan(a) else int(min(max(a, -(2 ** (bits - 1))), 2 ** (bits - 1) - 1))
        assert arithmetic.to_integer(scalar(a, F64), DataType(bits), is_signed=True).item() == expected % 2**bits
        expected = 0 if math.isnan(a) else int(min(max(a, 0), 2**bits - 1))
        assert arithmetic.to_integer(scalar(a, F64), DataType(bits), is_signed=False).item() == expected


def test_classes_bytes_and_names():
    values = np.array([[math.nan, -math.inf, -1, -1e-40, -0.0, 0, 1e-40, 1, math.inf]], np.float32)
    is_in_class = pure_intrinsic("is.fpclass", DataType(32, True), DataType(1))
    table = [is_in_class(values, scalar(1 << bit, DataType(32)))[0] for bit in range(1, 10)]
    np.testing.assert_array_equal(table, np.eye(9, dtype=bool))
    operands = (scalar(each, DataType(32)) for each in (0x87665544, 0x33221100, 0x0B0C0601))
    assert pure_intrinsic("amdgcn.perm", DataType(32), DataType(32))(*operands).item() == 0xFF006611
    assert [base_name(name) for name in ("llvm.amdgcn.mul.i24.i32", "llvm.ldexp.v2f32.v2i32")] == [
        "amdgcn.mul.i24",
        "ldexp",
    ]


# By LLVM's number for the operation; None is compare-and-exchange.
ATOMICS = {
    0: lambda old, a, b: a,
    1: lambda old, a, b: old + a,
    2: lambda old, a, b: old - a,
    4: lambda old, a, b: ~(old & a),
    8: lambda old, a, b: min(old, a, key=lambda each: as_signed(each, 8)),
    15: lambda old, a, b: 0 if old >= a else old + 1,
    16: lambda old, a, b: a if old == 0 or old > a else old - 1,
    None: lambda old, a, b: b if old == a else old,
}


@pytest.mark.parametrize("number", ATOMICS)
@given(seed=st.integers(0, 2**32), cells=st.integers(1, 9))
def test_atomics_act_as_if_lanes_took_turns(number, seed, cells):
    rng, memory = np.random.default_rng(seed), Memory()
    choices = np.array([0, 1, 2, 200], np.uint8)
    target = memory.add_shared("cells", rng.choice(choices, cells), is_writable=True)
    running = Running(
        Batch(Grid((64, 1, 1), (64, 1, 1), 1, 32), range(1)), slice(None), rng.integers(0, 2**32, (2, 1), "u4")
    )
    index, (a, b) = rng.integers(0, cells, (2, 32), "u8"), rng.choice(choices, (2, 2, 32))
    state, expected = target.data.tolist(), []
    for cell, *operands in zip(*(each[running.active].tolist() for each in (index, a, b)), strict=True):
        expected.append(state[cell])
        state[cell] = ATOMICS[number](state[cell], *operands) % 256
    if number is None:
        read, _ = atomics.compare_exchange(memory)(running, index + target.address, a, b)
    else:
        read = atomics.read_modify_write(memory, number, DataType(8))(running, index + target.address, a)
    assert (read[running.active].tolist(), target.data.tolist()) == (expected, state)
