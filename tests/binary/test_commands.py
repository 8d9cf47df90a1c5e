"""What the commands print, and how they take bad input."""

import json
import resource
import shutil
import signal

import pytest
from rewriting import build, build_text, tool

import hotfold


def edited(program, path, offset, data):
    contents = bytearray(program.read_bytes())
    contents[offset : offset + len(data)] = data
    path.write_bytes(contents)


def with_section(program, path, name):
    tool("objcopy", "--add-section", f"{name}={__file__}", program, path)


def sparse(path, size):
    with path.open("wb") as stream:
        stream.truncate(size)


BAD_PROGRAMS = {
    "not an ELF file": lambda good, bad: bad.write_text("Hello"),
    "is not an ELF file": lambda good, bad: bad.touch(),
    "No such file": lambda good, bad: None,
    "not a regular file": lambda good, bad: bad.mkdir(),
    "AArch64": lambda good, bad: edited(good, bad, 18, b"\xb7"),
    "object file": lambda good, bad: build(bad, "processes.c", "gcc -c"),
    "/usr/bin/perl": lambda good, bad: bad.write_bytes(b"#!/usr/bin/perl -w\r\nprint 1;"),
    "cut short": lambda good, bad: bad.write_bytes(good.read_bytes()[:9000]),
    "inconsistent": lambda good, bad: edited(good, bad, 62, b"\xff\x7f"),
    "packed": lambda good, bad: edited(good, bad, 1000, b"UPX!"),
    "Go program": lambda good, bad: with_section(good, bad, ".gopclntab"),
    "signed": lambda good, bad: bad.write_bytes(good.read_bytes() + b"~Module signature appended~\n"),
    "table of code addresses": lambda good, bad: with_section(good, bad, ".llvm_stackmaps"),
    "relocations in its code": lambda good, bad: build(bad, "processes.c", "gcc -shared -fno-pic -mcmodel=large"),
    "written by hotfold": lambda good, bad: hotfold.optimize(good, bad, ["{}"]),
    "larger than the limit": lambda good, bad: sparse(bad, 9 << 30),
}


def assert_refused(cli, words, output, *expected, **options):
    before = set(output.parent.iterdir())
    result = cli(*words, status=1, **options)
    assert len(result.stderr.splitlines()) == 1 and result.stdout == ""
    assert all(str(each) in result.stderr for each in expected), result.stderr
    assert set(output.parent.iterdir()) == before


@pytest.mark.parametrize("cause", BAD_PROGRAMS)
def test_a_bad_program_gets_one_sentence(cause, processes, cli, tmp_path):
    bad, output = tmp_path / "bad one", tmp_path / "out"
    BAD_PROGRAMS[cause](processes, bad)
    assert_refused(cli, ["optimize", bad, "-o", output, "--", "{}"], output, bad, cause)


@pytest.mark.parametrize(
    ("cause", "make"),
    [
        ("empty", lambda good, other, bad: bad.touch()),
        ("damaged", lambda good, other, bad: bad.write_bytes(good.read_bytes()[:5000])),
        ("damaged", lambda good, other, bad: edited(good, bad, 4200, b"\xff" * 8)),
        ("newer hotfold", lambda good, other, bad: edited(good, bad, 8, b"\x63")),
        ("is not of", lambda good, other, bad: hotfold.record(other, bad, ["{}"])),
        ("no counts", lambda good, other, bad: hotfold.reset_profile(shutil.copy(good, bad))),
    ],
)
def test_a_bad_profile_gets_one_sentence(cause, make, tour, processes, cli, tmp_path):
    bad, output = tmp_path / "bad", tmp_path / "out"
    make(tour.profile, processes, bad)
    assert_refused(cli, ["optimize", tour.program, "-o", output, "--profile", bad], output, bad, cause)


@pytest.mark.parametrize(("command", "cause"), [("no-such-command", "not found"), ("true", "never ran")])
def test_a_bad_training_command_gets_one_sentence(command, cause, processes, cli, tmp_path):
    assert_refused(cli, ["optimize", processes, "-o", tmp_path / "out", "--", command], tmp_path / "out", cause)


def test_the_input_is_never_the_output(processes, cli, tmp_path):
    program = shutil.copy(processes, tmp_path / "program")
    (tmp_path / "link").symlink_to(program)
    for output in (program, tmp_path / "link"):
        assert_refused(cli, ["optimize", program, "-o", output, "--", "{}"], output, "is the input")
    assert program.read_bytes() == processes.read_bytes()


def test_a_full_disk_leaves_the_old_output(tour, cli, tmp_path):
    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    output = tmp_path / "out"
    output.write_text("Yesterday's")
    words = "optimize", tour.program, "-o", output, "--profile", tour.profile
    assert_refused(cli, words, output, output, "Cannot write", preexec_fn=little_room)
    assert output.read_text() == "Yesterday's"


@pytest.mark.parametrize("words", [[], ["--split", "some", "--", "{}"], ["--profile", "p", "--", "{}"]])
def test_wrong_usage_has_status_2(words, processes, cli, tmp_path):
    cli("optimize", processes, "-o", tmp_path / "out", *words, status=2)


def test_json_is_alone_on_standard_output(tour, cli, tmp_path):
    result = cli("optimize", tour.program, "-o", tmp_path / "out", "--json", "--skip", "choose", "--", "{}")
    report = json.loads(result.stdout)
    counts = "functions_rewritten functions_split splits_undone tails_duplicated trampolines taken_branches_after"
    assert all(isinstance(report[key], int) for key in counts.split())
    assert report["profile_matched"] == 1 and 0.5 < report["executed_covered"] < 0.95
    assert report["declined"][0].keys() == {"address", "name", "reason"}
    assert "frames" in result.stderr


def test_the_summary_says_what_happened_and_how_to_time_it(tour, cli, tmp_path):
    text = cli("optimize", tour.program, "-o", tmp_path / "out", "--skip", "choose", "--", "{}", "500").stdout
    for words in ("Moved:", "100.0% of its counts matched", "choose: it was named by --skip", "not a timing"):
        assert words in text
    assert f"hotfold bench {tour.program} {tmp_path}/out -- {{}} 500" in text


def test_the_main_job_needs_no_other_program(tour, cli, tmp_path):
    cli("optimize", tour.program, "-o", tmp_path / "out", "--", "{}", env={"PATH": "/nowhere"})
    tour.check(tmp_path / "out")


def test_autotuning_keeps_a_checked_output_and_says_which(tour, tmp_path):
    result = hotfold.optimize(tour.program, tmp_path / "out", ["{}"], autotune=True)
    assert result.notes[0].startswith("Autotuning kept")
    tour.check(tmp_path / "out")


def test_a_program_finds_its_neighbours_while_it_is_trained(tmp_path):
    (tmp_path / "bin").mkdir()
    build_text(tmp_path / "libnear.so", "int near(void) { return 0; }", "gcc -shared")
    flags = f"gcc -L{tmp_path} -lnear -Wl,-rpath,$ORIGIN/.."
    program = build_text(tmp_path / "bin" / "app", "int near(void); int main(void) { return near(); }", flags)
    assert hotfold.record(program, tmp_path / "counts", ["{}"]).training_status == 0
