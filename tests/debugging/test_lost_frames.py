"""The verifier, on an output whose `.debug_frame` has lost the rules for moved code."""

import pytest
from debugging import builds
from debugging.builds import run

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    compiler = "gcc -O2 -g -fno-asynchronous-unwind-tables -fno-unwind-tables"
    return builds.optimized(builds.compiled(tmp_path_factory.mktemp("bare"), compiler))


@pytest.mark.parametrize(("keeps_old_rules", "strips_original"), [(True, False), (True, True), (False, False)])
def test_a_section_without_them_is_refused(bare, tmp_path, keeps_old_rules, strips_original):
    file = ElfFile.open(bare.optimized)
    data, section = bytearray(file.data), file.section(".debug_frame")
    kept = ElfFile.open(bare.original).section(".debug_frame").size * keeps_old_rules
    data[section.offset + kept : section.offset + section.size] = bytes(section.size - kept)
    (tmp_path / "new").write_bytes(data)
    run("objcopy", *["--strip-all"] * strips_original, bare.original, tmp_path / "old")
    with pytest.raises(hotfold.HotfoldError, match=r"by \.debug_frame.*do not ship it"):
        hotfold.verify(tmp_path / "old", tmp_path / "new")


@pytest.mark.parametrize("flags", ["--strip-all", "--strip-debug --keep-section=.debug_frame", "-R .debug_frame"])
def test_a_stripped_output_verifies(bare, tmp_path, flags):
    run("objcopy", *flags.split(), bare.optimized, tmp_path / "new")
    assert hotfold.verify(bare.original, tmp_path / "new").functions_verified > 5
