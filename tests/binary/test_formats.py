"""What each released version stored still opens, whole. Never remake these samples: add a folder for a new version."""

import gzip
from pathlib import Path

import pytest
from rewriting import behaviour, entries, symbols

import hotfold
from hotfold.binary.formats.address_map import read_map
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.profile.bundle import read_bundle
from hotfold.profile.storage import read_profile


@pytest.fixture
def samples(request, tmp_path):
    for packed in (Path(__file__).parent / "samples" / f"version-{getattr(request, 'param', 1)}").glob("*.gz"):
        (tmp_path / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
        (tmp_path / packed.stem).chmod(0o755)
    return tmp_path


@pytest.mark.parametrize(("name", "runs"), [("live.profile", 2), ("merged.profile", 4)])
def test_profiles(name, runs, samples):
    program, profile = samples / "program", read_profile(samples / name)
    assert entries(samples / name, program) == {"_start": runs, "tick": 600 * runs}
    assert profile.targets[["target", "count"]].tolist() == [(symbols(program)["tick"][0], 600 * runs)]
    assert sorted(shape.name for shape in profile.shapes) == ["_start", "tick"]
    assert hotfold.optimize(program, samples / "out", profiles=[samples / name]).profile_matched == 1
    assert behaviour(samples / "out") == behaviour(program)


def test_a_bundle(samples):
    assert entries(samples / "bundle.profile", samples / "program") == {"_start": 4, "tick": 2400}
    assert len({profile.code_id for profile in read_bundle(samples / "bundle.profile") if profile.shapes}) == 2


def test_a_new_counting_copy_adds_to_an_old_profile(samples):
    hotfold.instrument(samples / "program", samples / "counting", samples / "live.profile")
    behaviour(samples / "counting")
    assert entries(samples / "live.profile", samples / "program")["tick"] == 1800


@pytest.mark.parametrize(("samples", "version", "sunk_bytes"), [(1, 1, 0), (2, 2, 5)], indirect=["samples"])
def test_address_maps(samples, version, sunk_bytes):
    address_map = read_map(ElfFile.open(samples / "optimized"))
    assert address_map.version == version and bool(address_map.claims) == (version > 1)
    (found,) = hotfold.original_addresses(samples / "optimized", [symbols(samples / "optimized")["tick"][0]])
    assert (found.original, found.moved) == (symbols(samples / "program")["tick"][0] + sunk_bytes, True)
    assert hotfold.verify(samples / "program", samples / "optimized").functions_verified == 2
