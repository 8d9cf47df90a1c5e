"""The passes and the verifier share one table of what instructions read and write, so the CPU has to check it.

Each instruction runs twice, on states that agree only in what it is said to read.
"""

import random
import struct
import subprocess
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest
from iced_x86 import (
    Code,
    Decoder,
    EncodingKind,
    InstructionInfoFactory,
    Mnemonic,
    Register,
    RegisterExt,
    RflagsBits,
)
from rewriting import build

from hotfold.binary.arch.kinds import STRAIGHT
from hotfold.binary.arch.operations import NO_REGISTER, FlagUse, Role
from hotfold.binary.arch.x86 import data_flow, semantics
from hotfold.binary.arch.x86 import instructions as x86
from hotfold.binary.arch.x86.assembler import encode

STATE = struct.Struct("<18Q")
WORD = (1 << 64) - 1
MAPPED = 0x11000
# The bit of each flag in the CPU's register, and in a mask.
FLAGS = {
    bit: getattr(RflagsBits, name) << 16
    for name, bit in {"CF": 0, "PF": 2, "AF": 4, "ZF": 6, "SF": 7, "OF": 11}.items()
}
FORMS_PER_CODE, STATES_PER_FORM = 2, 4
# Their results vary by themselves, or they change state that the harness does not reset.
UNTESTABLE = {
    getattr(Mnemonic, name)
    for name in """CPUID RDTSC RDTSCP RDPID RDPRU RDPMC RDRAND RDSEED LSL RDFSBASE WRFSBASE WRGSBASE WRPKRU POPF POPFQ
    XRSTOR XRSTOR64 XSAVE XSAVE64 XSAVEC XSAVEC64 XSAVEOPT XSAVEOPT64 XGETBV TPAUSE UMWAIT MWAITX LDTILECFG
    STTILECFG""".split()  # noqa: SIM905
}


class State(NamedTuple):
    registers: tuple
    flags: int
    other: int = 0


def is_testable(instruction):
    if x86.KIND[instruction.code] not in STRAIGHT or instruction.encoding not in (
        EncodingKind.LEGACY,
        EncodingKind.VEX,
    ):
        return False
    info = InstructionInfoFactory().info(instruction)
    is_far = instruction.memory_displ_size > 1 or instruction.segment_prefix
    kept_by_harness = (RegisterExt.is_k, RegisterExt.is_tmm, RegisterExt.is_segment_register)
    uses_other_state = any(test(used.register) for used in info.used_registers() for test in kept_by_harness)
    return not (is_far or uses_other_state or instruction.mnemonic in UNTESTABLE)


def encodings(generator):
    """A few random forms of each instruction, with a memory operand and without."""
    prefixes = [b"", b"", b"\x66", b"\xf2", b"\xf3"]
    escapes = [b"", b"", b"\x0f", b"\x0f", b"\x0f\x38", b"\x0f\x3a"]
    vex = [b"\xc5", b"\xc4\xe1", b"\xc4\xe2", b"\xc4\xe3"]
    found = defaultdict(list)
    for _ in range(400_000):
        rex = generator.choice([b"", bytes([0x40 + generator.randrange(16)])])
        start = generator.choice(prefixes) + rex + generator.choice(escapes)
        data = (generator.choice(vex) if generator.random() < 0.3 else start) + generator.randbytes(12)
        instruction = Decoder(64, data).decode()
        forms = found[instruction.code, bool(instruction.memory_base)]
        if len(forms) < FORMS_PER_CODE and is_testable(instruction):
            forms.append(data[: instruction.len])
    # Forms whose effects differ from those of their code: idioms for zero, and counts that come to zero.
    special = "31c0 4831c0 29c0 30c0 6631c0 19c0 c1e000 c1e020 48c1e040 c0c008 c0d009 0fa4c800 87c0 89c0 0fbcc1 0fbdc1"
    return [*(data for forms in found.values() for data in forms), *map(bytes.fromhex, special.split() * 4)]


def states(instruction, reads, generator):
    def value():
        return generator.choice([0, 0, 1, WORD, generator.getrandbits(6), generator.getrandbits(64)])

    used = InstructionInfoFactory().info(instruction).used_memory()
    pointers = {x86.NUMBER.get(register, Register.NONE - 1) for each in used for register in (each.base, each.index)}
    first = [MAPPED + 16 * generator.randrange(64) if number in pointers else value() for number in range(16)]
    second = [each if reads >> number & 1 else each ^ generator.getrandbits(64) for number, each in enumerate(first)]
    flags = sum(generator.getrandbits(1) << bit for bit in FLAGS)
    unread = sum(1 << bit for bit, mask in FLAGS.items() if not reads & mask)
    return State(tuple(first), flags), State(tuple(second), flags ^ unread)


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    return build(tmp_path_factory.mktemp("effects") / "harness", "one_instruction.c", "gcc -O1 -pie -fPIE")


def on_cpu(harness, requests):
    """The state after each instruction, from the one before."""
    packed = (data.ljust(16, b"\x90") + STATE.pack(*each.registers, each.flags, 0) for data, each in requests)
    answers = subprocess.run([harness], input=b"".join(packed), capture_output=True, check=True).stdout
    return [State(row[:16], *row[16:]) for row in STATE.iter_unpack(answers)]


@pytest.fixture(scope="module")
def runs(harness):
    """Each instruction that did not fault, with its two states before and its two after."""
    generator, trials, requests = random.Random(0), [], []
    for data in encodings(generator) * STATES_PER_FORM:
        instruction = x86.decode(data)[0]
        before = states(instruction, x86.effects(instruction).reads, generator)
        trials.append((instruction, before))
        requests += [(data, each) for each in before]
    after = on_cpu(harness, requests)
    pairs = zip(trials, zip(after[::2], after[1::2], strict=True), strict=True)
    return [(instruction, before, pair) for (instruction, before), pair in pairs if pair[0].flags or pair[1].flags]


def contradictions(instruction, before, after, effects):
    _, writes, kills = effects
    if after[0].other != after[1].other:
        yield "memory, a vector register or a fault depends on something that is not read"
    parts = [(x86.REGISTER_NAMES[number], 1 << number, number) for number in range(16)]
    for name, mask, place in [*parts, *((f"flag {bit}", mask, -1 - bit) for bit, mask in FLAGS.items())]:
        old, new = (
            [each.registers[place] if place >= 0 else each.flags >> -1 - place & 1 for each in pair]
            for pair in (before, after)
        )
        if not writes & mask and new != old:
            yield f"{name} is written"
        elif instruction.rflags_undefined << 16 & mask:
            continue  # No program may count on it.
        elif kills & mask and new[0] != new[1]:
            yield f"{name} is not overwritten, or depends on something that is not read"
        elif (new[0] ^ new[1]) & ((old[0] ^ new[0]) | (old[1] ^ new[1])):
            yield f"part of {name} depends on something that is not read"


def test_the_cpu_does_what_the_table_says(runs):
    assert len({instruction.code for instruction, _, _ in runs}) > 1000
    found = {f"{run[0]}: {each}" for run in runs for each in contradictions(*run, x86.effects(run[0]))}
    assert not found, "\n".join(sorted(found))


def test_the_rougher_table_of_flags_errs_only_towards_doubt(runs):
    for instruction, _, _ in runs:
        reads, _, kills = x86.effects(instruction)
        use = x86.FLAG_USE[instruction.code]
        assert use == FlagUse.READS or not reads & x86.FLAGS, instruction
        assert use != FlagUse.ENDS or kills & x86.FLAGS == x86.FLAGS, instruction


@pytest.mark.parametrize(
    ("code", "wrong"),
    [
        (Code.MUL_RM64, lambda right: right._replace(writes=right.writes & ~(1 << x86.RDX))),
        (Code.SETE_RM8, lambda right: right._replace(kills=right.writes)),
        (Code.INC_RM32, lambda right: right._replace(writes=right.writes | x86.FLAGS, kills=x86.FLAGS)),
    ],
    ids=["a missing write", "a partial write as a whole one", "a flag that is kept"],
)
def test_a_wrong_entry_would_be_noticed(runs, code, wrong):
    assert any(any(contradictions(*run, wrong(x86.effects(run[0])))) for run in runs if run[0].code == code)


class Numbers:
    """A machine for the verifier's semantics that starts from a state of the CPU. Its memory is the harness's."""

    MEMORY = 2 * bytes(at * 37 % 256 if at & 64 else 0 for at in range(4096))

    def __init__(self, state):
        self.values = dict(enumerate(state.registers))
        self.values |= {mask.bit_length() - 1: state.flags >> bit & 1 for bit, mask in FLAGS.items()}
        self.value = self.operand = self.values.get
        self.assign, self.address = self.values.__setitem__, int

    def load(self, address, size):
        is_known = isinstance(address, int)
        return int.from_bytes(self.MEMORY[address % 4096 :][:size], "little") if is_known else ("load", address, size)

    def store(self, address, size, value):
        pass

    def applied(self, function, arguments):
        return function, *arguments

    def observed(self, action, inputs, address, size, is_written):
        return action, address, *inputs


@pytest.fixture(scope="module")
def symbolic_runs(runs):
    """Each instruction, the machine that ran it, and the CPU's state afterwards."""
    found = []
    for instruction, before, after in runs:
        for first, last in zip(before, after, strict=True):
            if last.flags:
                semantics.execute(instruction, machine := Numbers(first))
                found.append((instruction, machine, last))
    return found


def test_equal_terms_have_equal_values_on_the_cpu(symbolic_runs):
    seen = {}
    for instruction, machine, state in symbolic_runs:
        defined = {bit: mask for bit, mask in FLAGS.items() if not instruction.rflags_undefined << 16 & mask}
        flags = [(mask.bit_length() - 1, state.flags >> bit & 1) for bit, mask in defined.items()]
        for location, value in [*enumerate(state.registers), *flags]:
            term = machine.values[location]
            expected = term if isinstance(term, int) else seen.setdefault(term, value)
            assert value == expected, f"{instruction}: location {location}"
    assert len(seen) > 5000


def test_a_comparison_of_numbers_decides_a_branch_as_the_cpu_does(symbolic_runs):
    decided = 0
    for instruction, machine, state in symbolic_runs:
        carry, parity, zero, sign, overflow = (bool(state.flags >> bit & 1) for bit in (0, 2, 6, 7, 11))
        less = sign != overflow
        for number, holds in enumerate((overflow, carry, zero, carry or zero, sign, parity, less, zero or less)):
            test = semantics.condition(x86.decode(bytes([0x70 + 2 * number, 0]))[0], machine).test
            if isinstance(test, int):
                assert test == holds, f"{instruction}: condition {2 * number}"
                decided += 1
    assert decided > 1000


def described(runs):
    for instruction, before, after in runs:
        if after[0].flags and (data := encode(instruction)):
            yield data, data_flow.describe(data), before[0].registers, after[0]


def test_moves_do_what_the_passes_are_told(runs):
    moved = Counter()
    for data, operation, before, after in described(runs):
        for move in (operation.stack_move, operation.move):
            if move and move.destination >= 0 and move.source >= NO_REGISTER:
                value = (before[move.source] if move.source >= 0 else 0) + move.offset
                assert after.registers[move.destination] == value % (1 << move.bits), data.hex()
                moved[move.destination == x86.RSP] += value != before[move.destination]
    assert min(moved[True], moved[False]) > 20


def test_results_are_as_narrow_and_as_constant_as_the_passes_are_told(runs):
    folded = 0
    for data, operation, before, after in described(runs):
        for result in (each.register for each in operation.fields if each.role in (Role.RESULT, Role.UPDATED)):
            assert after.registers[result] >> operation.result_bits == 0, data.hex()
            inputs = [before[each.register] for each in operation.fields if each.role is not Role.RESULT]
            is_closed = operation.is_pure and not operation.fixed.reads and not operation.reads & x86.FLAGS
            if is_closed and inputs and (number := data_flow.folded(data, inputs)) is not None:
                assert after.registers[result] == number & WORD, data.hex()
                folded += 1
    assert folded > 100


def test_an_instruction_does_the_same_in_other_registers(runs, harness):
    generator, trials = random.Random(0), []
    for instruction, (before, _), (after, _) in runs:
        operation = data_flow.describe(data) if after.flags and (data := encode(instruction)) else None
        if operation and operation.fields and not operation.is_delicate:
            fixed = operation.fixed.reads | operation.fixed.writes | 1 << x86.RSP
            free = [each for each in range(16) if not fixed >> each & 1]
            names = {each: each for each in range(16)} | dict(zip(free, generator.sample(free, len(free)), strict=True))
            if renamed := data_flow.with_operands(
                data, tuple(names[each[0]] for each in operation.fields), (0, 0), None
            ):
                order = sorted(names, key=names.get)
                start, end = (
                    each._replace(registers=tuple(each.registers[at] for at in order)) for each in (before, after)
                )
                trials.append((renamed, start, end))
    assert len(trials) > 3000
    for (data, _, expected), found in zip(trials, on_cpu(harness, [each[:2] for each in trials]), strict=True):
        assert found == expected, data.hex()
