"""Damaged bytes give a clear error or a result, never a traceback."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import sections

import hotfold
from hotfold.binary.formats.unwind.encoding import Cursor
from hotfold.support.leb128 import sleb, uleb

WORDS = st.one_of(st.binary(min_size=1, max_size=4), st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f"]))
EDITS = st.lists(st.tuples(st.integers(0, 1 << 20), WORDS), min_size=1, max_size=4)


def damage(source, target, start, size, edits):
    data = bytearray(source.read_bytes())
    for position, word in edits:
        offset = start + position % size
        data[offset : offset + len(word)] = word
    target.write_bytes(data)
    target.chmod(0o755)
    return target


def span(program, part):
    if part == "headers":
        return 0, 64 + 56 * 14
    if part == "section headers":
        return program.stat().st_size - 64 * len(sections(program)), 64 * len(sections(program))
    return sections(program)[part].sh_offset, sections(program)[part].sh_size


PARTS = ["headers", "section headers", ".eh_frame", ".gcc_except_table", ".dynamic", ".rela.dyn", ".symtab", ".dynsym"]


@pytest.mark.parametrize("part", [*PARTS, ".rodata", ".text"])
def test_a_damaged_program(part, tour, tmp_path):
    start, size = span(tour.program, part)

    @settings(max_examples=40)
    @given(EDITS)
    def check(edits):
        program = damage(tour.program, tmp_path / "damaged", start, size, edits)
        for job in (
            lambda: hotfold.instrument(program, tmp_path / "out", tmp_path / "counts"),
            lambda: hotfold.optimize(program, tmp_path / "out", profiles=[tour.profile]),
        ):
            (tmp_path / "out").unlink(missing_ok=True)
            try:
                job()
            except hotfold.HotfoldError as error:
                assert str(program) in str(error) and not (tmp_path / "out").exists()

    check()


@pytest.mark.parametrize("part", ["headers", ".hotfold.map", ".hotfold.hot", ".eh_frame", ".hotfold.except"])
def test_a_damaged_output(part, tour, tmp_path):
    output, _ = tour.optimize()
    start, size = span(output, part)

    @settings(max_examples=40)
    @given(EDITS)
    def check(edits):
        damaged = damage(output, tmp_path / "damaged", start, size, edits)
        with suppress(hotfold.HotfoldError):
            assert hotfold.verify(tour.program, damaged).functions_verified > 0
            if part != "headers":
                tour.check(damaged)

    check()


@pytest.mark.parametrize("is_live", [True, False])
def test_a_damaged_profile(is_live, tour, tmp_path):
    profile = tour.profile
    if not is_live:
        hotfold.merge_profiles([tour.profile], profile := tmp_path / "merged")

    @settings(max_examples=100)
    @given(st.integers(0, 3), EDITS)
    def check(page, edits):
        damaged = damage(
            profile, tmp_path / "damaged", 4096 * min(page, profile.stat().st_size // 4096 - 1), 400, edits
        )
        try:
            hotfold.optimize(tour.program, tmp_path / "out", profiles=[damaged])
        except hotfold.HotfoldError as error:
            assert str(damaged) in str(error) or str(tour.program) in str(error)
        else:
            tour.check(tmp_path / "out")

    check()


@given(st.integers(0, (1 << 64) - 1), st.integers(-(1 << 63), (1 << 63) - 1))
def test_numbers_come_back_as_they_were_encoded(unsigned, signed):
    cursor = Cursor(uleb(unsigned) + sleb(signed))
    assert (cursor.uleb(), cursor.sleb()) == (unsigned, signed)
