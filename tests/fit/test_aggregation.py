"""`hotfold-perf2bolt` and pre-aggregated profiles, against BOLT's own tools."""

import random
import re
import shutil
from collections import Counter
from itertools import chain

import pytest
from fit import tools
from fit.test_perf_data import recording_of, taken_branches
from hypothesis import given, settings
from hypothesis import strategies as st

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.profile.fdata import read_fdata
from hotfold.profile.pre_aggregated import read_pre_aggregated


def perf2bolt(binary, profile, output, *flags):
    tools.run("hotfold-perf2bolt", binary, "-p", profile, "-o", output, *flags)
    return output


def bolts_view(binary, *flags):
    """What BOLT takes to have run, before and after its passes."""
    passes = "-reorder-blocks=ext-tsp", "-split-functions", "-dyno-stats"
    result = tools.run("llvm-bolt-22", binary, "-o", "/dev/null", *passes, *flags)
    assert "stale" not in result.stdout + result.stderr
    figures = re.findall(r"(\d+) : ([\w -]+)", result.stdout)
    assert any(int(count) for count, _ in figures)
    return figures


def without_stubs(fdata):
    """BOLT also names the stubs of other libraries, and the start files' functions."""
    return {
        line
        for line in fdata.read_text().splitlines()
        if not re.search(r"PLT|plt|unknown|no_lbr|1 _|tm_clones|frame_dummy", line)
    }


@pytest.fixture(scope="module")
def recording(machine, rounds):
    return tools.sampled(machine.with_name("aggregated.perf.data"), machine, rounds)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    flags = "-no-pie", "-Wl,--emit-relocs", "-fno-reorder-blocks-and-partition"
    return tools.compiled(tmp_path_factory.mktemp("traces") / "machine", *flags)


@pytest.fixture(scope="module")
def stacks(program):
    """As a CPU samples them: 32 branches in a row, here and there."""
    branches, choose = taken_branches(program, 25), random.Random(1)
    starts = (choose.randrange(len(branches) - 32) for _ in range(300))
    return [branches[start : start + 32] for start in starts]


@pytest.fixture(scope="module")
def traces(stacks):
    """A branch, its target, and the next branch if that is known."""
    ends = ([*(source for source, _ in stack[1:]), None] for stack in stacks)
    return Counter((*branch, end) for both in zip(stacks, ends, strict=True) for branch, end in zip(*both, strict=True))


@pytest.fixture(scope="module")
def branch_recording(program, stacks):
    (path := program.with_name("perf.data")).write_bytes(recording_of(list(chain(*stacks)), program))
    return path


def as_traces(traces, prefix=""):
    return "".join(
        f"T {prefix}{source:x} {prefix}{target:x} {prefix}{end:x} {count}\n"
        if end
        else f"B {source:x} {target:x} {count} 0\n"
        for (source, target, end), count in traces.items()
    )


def as_branches_and_runs(traces):
    return "E cycles\n" + "".join(
        f"B {source:x} {target:x} {count} 1\n" + (f"{'Ff'[count % 2]} {target:x} {end:x} {count}\n" if end else "")
        for (source, target, end), count in traces.items()
    )


def test_samples_are_written_as_perf2bolt_writes_them(machine, recording, tmp_path):
    ours, theirs = perf2bolt(machine, recording, tmp_path / "ours", "-nl"), tmp_path / "theirs"
    tools.run("perf2bolt-22", machine, "-p", recording, "-o", theirs, "-ba")
    assert without_stubs(ours) == without_stubs(theirs)
    assert bolts_view(machine, "-data", ours) == bolts_view(machine, "-data", theirs)
    assert tools.edge_counts(ours, machine) == tools.edge_counts(recording, machine)


def test_clangs_steps_give_the_same_file_as_the_recording_itself(machine, recording, tmp_path):
    shutil.copy(recording, tmp_path / "1.perf.data")
    script = f"""
        hotfold-bolt {machine} --aggregate-only --profile-format=yaml -ba -p 1.perf.data -o 1.perf.data.fdata
        hotfold-perf2bolt {machine} -p 1.perf.data -o - | cmp - 1.perf.data.fdata
        hotfold-merge-fdata -o prof.fdata 1.perf.data.fdata
        hotfold-bolt {machine} -o fast -data prof.fdata -reorder-blocks=ext-tsp -ba ''
        mv fast first
        hotfold-bolt {machine} -o fast -p 1.perf.data -w saved.yaml"""
    assert "not as YAML" in tools.run("bash", "-ec", script, cwd=tmp_path).stderr
    assert (tmp_path / "first").read_bytes() == (tmp_path / "fast").read_bytes()
    assert (tmp_path / "saved.yaml").read_bytes() == (tmp_path / "prof.fdata").read_bytes()
    assert "execute" in tools.moved_functions(tmp_path / "fast")


def test_another_build_id_is_refused_unless_it_is_to_be_ignored(machine, recording, tmp_path):
    data, build_id = machine.read_bytes(), ElfFile.open(machine).build_id_bytes
    (other := tmp_path / machine.name).write_bytes(data.replace(build_id, build_id[::-1]))
    (moved := tmp_path / "perf.data").write_bytes(
        recording.read_bytes().replace(bytes(machine.parent), b"/" * len(bytes(machine.parent)))
    )
    failed = tools.run("hotfold-perf2bolt", other, "-p", moved, "-o", tmp_path / "out", status=1)
    assert "has no samples of" in failed.stderr and not (tmp_path / "out").exists()
    perf2bolt(other, moved, tmp_path / "out", "--ignore-build-id")
    assert tools.edge_counts(tmp_path / "out", machine) == tools.edge_counts(recording, machine)


def test_branch_records_are_written_as_perf2bolt_writes_them(program, branch_recording, traces, tmp_path):
    (text := tmp_path / "traces").write_text(as_traces(traces))
    ours = perf2bolt(program, branch_recording, tmp_path / "ours")
    tools.run("perf2bolt-22", program, "-p", text, "-pa", "-o", tmp_path / "theirs")
    assert without_stubs(ours) == without_stubs(tmp_path / "theirs")
    assert bolts_view(program, "-data", ours) == bolts_view(program, "-p", text, "-pa")
    assert tools.overlap(tools.edge_counts(ours, program), tools.edge_counts(branch_recording, program)) > 0.999
    assert tools.entries(ours, program) == tools.entries(branch_recording, program)
    assert tools.check_optimized(program, ours).profile_matched > 0.99
    assert 290 < read_fdata(perf2bolt(program, branch_recording, tmp_path / "basic", "-ba")).samples.total() <= 300


def test_each_form_of_pre_aggregation_gives_the_counts_of_the_recording(program, branch_recording, traces, tmp_path):
    build_id, expected = ElfFile.open(program).build_id_bytes.hex(), tools.edge_counts(branch_recording, program)
    foreign = as_traces(traces, "X:").replace("B ", "E ") + as_traces(traces, "0badc0de:").replace("B ", "E ")
    forms = [
        as_traces(traces),
        as_branches_and_runs(traces),
        foreign + as_traces(traces, f"{build_id.upper()}:"),
        "\ufeff\r\n" + as_traces(traces, "0x").replace("\n", " \r\n\r\n").replace(" ", " \t"),
    ]
    for text in forms:
        (tmp_path / "saved copy").write_bytes(text.encode())
        assert tools.edge_counts(tmp_path / "saved copy", program) == expected
    assert tools.check_optimized(program, tmp_path / "saved copy").profile_matched > 0.99
    tools.run("hotfold-bolt", program, "-p", tmp_path / "saved copy", "--pa", "-o", tmp_path / "fast")
    assert tools.moved_functions(tmp_path / "fast") == tools.moved_functions(program.with_name("machine.fast"))


def test_pre_aggregated_samples_fit_only_their_build(program, traces, tmp_path):
    (text := tmp_path / "samples").write_text("".join(f"S {at:x} {count}\n" for (at, *_), count in traces.items()))
    tools.run("perf2bolt-22", program, "-p", text, "-pa", "-ba", "-o", tmp_path / "theirs")
    assert without_stubs(perf2bolt(program, text, tmp_path / "ours", "-pa")) == without_stubs(tmp_path / "theirs")
    with pytest.raises(hotfold.HotfoldError, match=r"samples is not of .* inside instructions"):
        tools.entries(text, tools.compiled(tmp_path / "other", "-no-pie", "-O1"))


def test_each_kind_of_record(tmp_path):
    lines = "E cycles,S 10 1,S X:10 9,B 10 20 2 1,F 20 30 3,f 20 30 4,r 40 50 5,T 10 20 30 6,R X:7 40 50 7,T 10 20 -1 8"
    (tmp_path / "all").write_text(f"{lines},T -1 20 30 9,R -3 40 50 10 0,T 10 other:20 other:30 11".replace(",", "\n"))
    branches, runs, samples = read_pre_aggregated(tmp_path / "all", lambda owner, at: not owner and 0 < at < 0x100)
    assert branches == {(0x10, 0x20): 2 + 6 + 8, (0, 0x40): 5 + 7 + 10, (0x10, 0): 11}
    assert runs == {(0x20, 0x30): 3 + 4 + 6 + 9, (0x40, 0x50): 5 + 7 + 10} and samples == {0x10: 1}


@pytest.mark.parametrize("bad", ["T 10 20 3", "b 10 20 3 0", "S zz 1", "F 10 20 -3", "1 main 0 1 main 4 0 1"])
def test_a_bad_line_is_named_by_its_number(program, tmp_path, bad):
    (tmp_path / "bad").write_text(f"S 401000 1\n\n{bad}\n")
    with pytest.raises(hotfold.HotfoldError, match="bad is damaged: line 3 "):
        tools.entries(tmp_path / "bad", program)


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_damage_gives_an_error_that_names_the_file_or_a_profile(program, traces, tmp_path, random):
    text = as_traces(traces).encode()
    numbers = [b"0", b"-1", b"401003", b"401200", b"f" * 16, b"9" * 18]
    changed = re.sub(rb"(?<= )\w+", lambda old: random.choice([old[0]] * 200 + numbers), text)
    (tmp_path / "damaged").write_bytes(random.choice([changed, tools.damaged(text, random)]))
    try:
        assert tools.entries(tmp_path / "damaged", program)
    except hotfold.HotfoldError as error:
        assert str(tmp_path / "damaged") in str(error)


def test_options_for_a_recording_keep_its_registers(machine, rounds, tmp_path):
    data = tools.sampled(tmp_path / "perf.data", machine, rounds, flags=[tools.REGISTERS])
    assert hotfold.optimize(machine, tmp_path / "expected", profiles=[data]).changes["calls_promoted"] == 1
    tools.run("hotfold-bolt", machine, "-p", data, "-o", tmp_path / "fast", "-ba", "-ignore-build-id")
    assert ElfFile.open(tmp_path / "fast").code_id == ElfFile.open(tmp_path / "expected").code_id
