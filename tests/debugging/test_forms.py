"""The many forms in which debug data comes, intact and damaged."""

import re
import shlex
import shutil
import subprocess

import pytest
from debugging import builds
from debugging.builds import gdb, line_of, run
from hypothesis import given, settings
from hypothesis import strategies as st

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile

CRASH = f"ledger.c:{line_of('ledger.c', '/* crash */')}"
SOURCES_ELSEWHERE = f"-fdebug-prefix-map={shlex.quote(str(builds.PROGRAMS))}=/sources"


def check_crash(program, with_variables=True):
    text = gdb(program, [9, -20], "run", "bt", "info symbol $pc", cwd=program.parent)
    assert ".hotfold." in text and CRASH in text and re.search(r" main \(.*ledger\.c:\d+", text)
    assert ("first=first@entry=-20" in text or "first=-20" in text) == with_variables


def complaints(path):
    command = ["llvm-dwarfdump-22", "--verify", path]
    text = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
    assert "Verifying .debug_line" in text
    return set(re.findall(r"^(?:error|warning): (.*)", re.sub(r"0x\w+|\d+", "", text), re.MULTILINE))


# llvm-dwarfdump 22 never finishes on a call site inside a lexical block, where GCC puts them unless it is strict.
@pytest.mark.parametrize(
    "compiler",
    [
        "gcc -O2 -gdwarf-4 -gstrict-dwarf",
        "gcc -O0 -gdwarf-5",
        "g++ -O2 -gdwarf-5 -fno-var-tracking",
        "clang-22 -O2 -gdwarf-4",
        "clang++-22 -O2 -gdwarf-5 -gpubnames -fdebug-types-section",
        "clang-22 -O2 -gdwarf-5",
    ],
)
def test_the_verifier_of_dwarf_finds_nothing_new(tmp_path, compiler):
    # clang lists a source twice if its path starts as the build folder's does, which would hide that we do.
    build = builds.optimized(builds.compiled(tmp_path, f"{compiler} {SOURCES_ELSEWHERE}"), split="randomN")
    units = [run("llvm-dwarfdump-22", "-r", 0, path).count("DW_TAG_compile_unit") for path in build[:2]]
    assert units[1] == 2 * units[0]
    assert complaints(build.optimized) <= complaints(build.original)
    assert subprocess.run(["readelf", "-w", build.optimized], capture_output=True).stderr.count(b"Error") == 0


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return builds.compiled(tmp_path_factory.mktemp("plain"), "gcc -O2 -g")


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections_stay_compressed(plain, tmp_path, method):
    run("objcopy", f"--compress-debug-sections={method}", plain, tmp_path / "old")
    build = builds.optimized(tmp_path / "old")
    assert re.search(r"\.debug_info .* C ", run("readelf", "-SW", build.optimized))
    check_crash(build.optimized)


@pytest.mark.parametrize("is_linked", [True, False])
def test_a_separate_debug_file_lends_its_lines_variables_and_symbols(plain, tmp_path, is_linked):
    debug_file = tmp_path / "debug data"
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", plain, debug_file)
    run("objcopy", "--strip-all", *[f"--add-gnu-debuglink={debug_file}"] * is_linked, plain, tmp_path / "old")
    build = builds.optimized(tmp_path / "old", None if is_linked else debug_file)
    debug_file.unlink()
    check_crash(build.optimized)
    symbols = set(re.findall(r"(\w+) [tTdDbB] (.*)", run("nm", plain)))
    holder = tmp_path / "new.debug" if is_linked else build.optimized
    assert len(symbols) > 20 and symbols <= set(re.findall(r"(\w+) \w (.*)", run("nm", holder)))
    assert (tmp_path / "new.debug").exists() == is_linked


@pytest.mark.parametrize("strip", ["--strip-all", "--strip-debug"])
def test_a_debug_file_that_was_only_found_stays_apart(plain, tmp_path, strip):
    """Its name is the one that the output's would get."""
    theirs, ours = tmp_path / "new.debug", tmp_path / "new.hotfold.debug"
    run("objcopy", "--only-keep-debug", plain, theirs)
    run("objcopy", strip, f"--add-gnu-debuglink={theirs}", plain, tmp_path / "old")
    theirs.chmod(0o600)
    before, build = theirs.read_bytes(), builds.optimized(tmp_path / "old")
    headers = run("readelf", "-SW", build.optimized)
    assert ".debug_info" not in headers and (".symtab" in headers) == (strip == "--strip-debug")
    assert theirs.read_bytes() == before and ours.stat().st_mode & 0o777 == 0o600
    assert f"are in {ours}" in " ".join(build.result.notes)
    check_crash(build.optimized)
    hotfold.verify(build.original, build.optimized)


def test_the_outputs_debug_data_can_be_split_off_again(plain, tmp_path):
    new = builds.optimized(tmp_path / shutil.copy(plain, tmp_path)).optimized
    run("objcopy", "--only-keep-debug", new, "new.debug", cwd=tmp_path)
    run("objcopy", "--strip-all", "--add-gnu-debuglink=new.debug", new, cwd=tmp_path)
    check_crash(new)


def test_a_missing_debug_file_is_noted_and_a_wrong_one_refused(plain, tmp_path):
    other = builds.compiled(tmp_path, "gcc -O1 -g").rename(tmp_path / "other")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={other}", plain, tmp_path / "old")
    build = builds.optimized(tmp_path / "old")
    assert "--debug-file" in build.result.notes[0] and ".gnu_debuglink" not in run("readelf", "-SW", build.optimized)
    with pytest.raises(hotfold.HotfoldError, match="other is not the debug file of"):
        builds.optimized(tmp_path / "old", other)


def test_entries_that_dwz_moved_to_a_shared_file_are_still_found(plain, tmp_path):
    for name in ("old", "sibling"):
        shutil.copy(plain, tmp_path / name)
    run("dwz", "-m", tmp_path / "shared", "old", "sibling", cwd=tmp_path)
    check_crash(builds.optimized(tmp_path / "old").optimized)


@pytest.mark.parametrize("compiler", ["gcc -O2 -g -gsplit-dwarf", "clang-22 -O2 -gdwarf-4 -gsplit-dwarf"])
def test_split_dwarf_keeps_lines_and_says_what_it_loses(tmp_path, compiler):
    build = builds.optimized(builds.compiled(tmp_path, compiler))
    assert ".dwo" in build.result.notes[0]
    check_crash(build.optimized, with_variables=False)


def test_assembly_keeps_its_lines_though_they_no_longer_fit_their_place(tmp_path):
    lines = builds.TIGHT_ASSEMBLY
    (tmp_path / "main.s").write_text("\n".join([*lines, ""]))
    run("gcc", "-g", "-Wl,-z,noexecstack", "main.s", "-o", "old", cwd=tmp_path)
    build = builds.optimized(tmp_path / "old")
    assert run("llvm-dwarfdump-22", "--debug-line", build.optimized).count("debug_line[") == 3
    text = gdb(build.optimized, [], f"break main.s:{lines.index('1: dec %ecx') + 1}", "run", "info symbol $pc")
    assert build.result.notes == [] and ".hotfold.hot" in text


def test_64_bit_dwarf_is_dropped_with_a_note(tmp_path):
    build = builds.optimized(builds.compiled(tmp_path, "gcc -O2 -g -gdwarf64"))
    assert "64-bit" in build.result.notes[0] and ".debug_" not in run("readelf", "-SW", build.optimized)


@pytest.fixture(scope="module", params=["gcc -O2 -gdwarf-4", "clang-22 -O2 -gdwarf-5"])
def trained(request, tmp_path_factory):
    original = builds.compiled(tmp_path_factory.mktemp("damaged"), request.param)
    hotfold.record(original, original.with_name("profile"), ["{}", "5000"])
    hotfold.optimize(original, original.with_name("new"), profiles=[original.with_name("profile")])
    return ElfFile.open(original), ElfFile.open(original.with_name("new")).code_id


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_damage_costs_at_most_the_debug_data(trained, random):
    file, code_id = trained
    data = bytearray(file.data)
    section = random.choice([each for each in file.sections if each.name.startswith(".debug_")])
    for _ in range(random.choice([1, 2, 8])):
        data[section.offset + random.randrange(section.size)] = random.choice([0, 0xFF, 0x80, random.randrange(256)])
    damaged, output = file.path.with_name("damaged"), file.path.with_name("out")
    damaged.write_bytes(data)
    result = hotfold.optimize(damaged, output, profiles=[file.path.with_name("profile")])
    assert ElfFile.open(output).code_id == code_id
    assert bool(ElfFile.open(output).section(".debug_info")) != any("could not be read" in n for n in result.notes)
