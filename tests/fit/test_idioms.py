"""Copies of one piece of source are known as such, and lend each other their samples."""

import pytest
from fit.test_samples import labels_of, library
from hypothesis import given
from hypothesis import strategies as st

from hotfold.binary.arch.x86.idioms import block_idiom, value_idiom
from hotfold.binary.arch.x86.instructions import decode
from hotfold.binary.program import Program
from hotfold.binary.weights.samples import edges_from_samples
from hotfold.support.progress import silent

COPIES = 40
REGISTERS = st.sampled_from([0, 1, 2, 3, 6, 7])  # Those that need no further byte.
SMALL = st.integers(1, 127)


def field_test(base, loaded, offset, number):
    """mov loaded, [base + offset]; cmp loaded, number"""
    return decode(bytes([0x8B, 0x40 | loaded << 3 | base, offset, 0x83, 0xF8 | loaded, number]))


@given(st.lists(st.tuples(REGISTERS, REGISTERS, SMALL, SMALL), min_size=2, max_size=2), st.booleans())
def test_an_idiom_depends_on_the_numbers_and_not_on_the_registers(pair, is_copy):
    first, second = pair[0], (*pair[1][:2], *pair[not is_copy][2:])
    one, other = field_test(*first), field_test(*second)
    assert (value_idiom(one, 1, 4) == value_idiom(other, 1, 4)) == (first[2:] == second[2:])
    assert (block_idiom(one) == block_idiom(other[::-1])) == (first[2:] == second[2:])


@given(st.binary(max_size=64))
def test_any_code_has_idioms_that_fit_a_word(data):
    instructions = decode(data)
    idioms = [block_idiom(instructions), *(value_idiom(instructions, each, 4) for each in range(len(instructions)))]
    assert all(-(1 << 63) <= idiom < 1 << 63 for idiom in idioms)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """The last tests the opposite."""
    work = "add rax, rsi; xor rax, rdx; add rax, rcx; xor rax, r8"
    body = """start{0}: mov {1}, [rdi+24]; cmp {1}, 77; fork{0}: {2} away{0}
        on{0}: {3}; jmp join{0}; away{0}: {3}; join{0}: {3}; ret"""
    functions = {
        f"copy{number}": body.format(number, ["eax", "r9d"][number % 2], "jne" if number == COPIES else "je", work)
        for number in range(COPIES + 1)
    }
    path = library(tmp_path_factory.mktemp("copies") / "lib.so", functions)
    return Program.open(path), labels_of(path)


@pytest.mark.parametrize(("usual", "rare"), [("on", "away"), ("away", "on")])
def test_a_branch_without_samples_goes_the_way_of_its_copies(copies, usual, rare):
    program, labels = copies
    samples = {labels[f"start{number}"]: 1 for number in (COPIES - 1, COPIES)}
    for number in range(COPIES - 1):
        samples[labels[f"fork{number}"]] = 20
        samples |= {labels[f"{block}{number}"] + 3 * step: 10 for block in (usual, "join") for step in range(4)}
    flow = {row[:2]: row[2] for row in edges_from_samples(program, samples, [], silent)[0].edges.tolist()}

    def count(number, way):
        return flow.get((labels[f"fork{number}"], labels[f"{way}{number}"]), 0)

    assert count(COPIES - 1, usual) > count(COPIES - 1, rare)
    assert count(COPIES, rare) > count(COPIES, usual)
