"""Profiles from perf."""

import re
import shlex
import shutil
import struct
import subprocess
from collections import Counter
from itertools import pairwise

import pytest
from fit import tools
from hypothesis import given, settings
from hypothesis import strategies as st

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.program import Program
from hotfold.binary.weights.perf import observed_in
from hotfold.profile.flow import infer_flow
from hotfold.profile.perf_data import read_perf_data

HOT = {"execute", "checksum", "depth", "scramble"}


def samples_by_place(data, program):
    """By our reader and by perf's."""
    observed = observed_in(read_perf_data(data), ElfFile.open(program)).samples
    ours = Counter()
    for line in tools.run("nm", "-S", program).stdout.splitlines():
        if (fields := line.split())[-1] in HOT:
            start, size = (int(field, 16) for field in fields[:2])
            ours.update({f"{fields[-1]}+{skip:#x}": observed[start + skip] for skip in range(size)})
    text = tools.run("perf", "script", "-i", data, "-G", "-F", "ip,sym,symoff,dso").stdout
    theirs = Counter(re.findall(rf"((?:{'|'.join(HOT)})\+\w+) \({re.escape(str(program))}\)", text))
    assert theirs.total() > 300
    return +ours, theirs


@pytest.mark.parametrize(
    ("link", "flags"),
    [
        ("-pie", ["-g"]),
        ("-no-pie", ["-z"]),
        ("-static", ["--buildid-mmap"]),
        ("-static-pie", ["-B", "-e", "task-clock/call-graph=fp/u"]),
        ("-fuse-ld=lld -B/usr/lib/llvm-22/bin", ["--sample-cpu", "-d"]),
    ],
)
def test_samples_of_many_processes_land_where_perf_puts_them(rounds, tmp_path, link, flags):
    program = tools.compiled(tmp_path / "my app", *link.split())
    other = tools.compiled(tmp_path / "other", "-DEDITION=2")
    script = f"{shlex.quote(str(program))} {rounds // 2}"
    data = tools.sampled(
        tmp_path / "perf.data", "sh", "-c", f"{script} & {other} {rounds // 4}; {script}; wait", flags=flags
    )
    ours, theirs = samples_by_place(data, program)
    assert ours == theirs
    assert tools.check_optimized(program, data).profile_matched > 0.99


def test_a_library_is_sampled_in_a_forked_child_and_through_a_pipe(rounds, tmp_path):
    library = tools.compiled(tmp_path / "lib.so", "-shared", "-fPIC", "-DLIBRARY")
    code = f"import ctypes, os; lib = ctypes.CDLL('{library}'); os.wait() if os.fork() else lib.run({rounds})"
    with (tmp_path / "piped").open("wb") as stream:
        record = ["perf", "record", "-q", "-e", "cpu-clock:u", "-F", "10000", "-o", "-", "--", "python3", "-S", "-c"]
        subprocess.run([*record, code], stdout=stream, check=True, timeout=60)
    ours, theirs = samples_by_place(tmp_path / "piped", library)
    assert ours == theirs


@pytest.fixture(scope="module")
def samples(machine, rounds):
    return tools.sampled(machine.with_name("perf.data"), machine, rounds)


def test_edges_inferred_from_samples_are_mostly_those_that_ran(machine, counts, samples):
    inferred, counted = tools.edge_counts(samples, machine), tools.edge_counts(counts, machine)
    assert sum(count for edge, count in inferred.items() if edge in counted) > 0.98 * sum(inferred.values())
    assert sum(count for edge, count in counted.items() if edge in inferred) > 0.9 * sum(counted.values())


def test_coverage_follows_the_samples(machine, samples, tmp_path):
    whole = hotfold.optimize(machine, tmp_path / "out", profiles=[samples])
    assert whole.executed_covered == 1 and not whole.declined
    part = hotfold.optimize(machine, tmp_path / "out", profiles=[samples], skip=["execute"])
    assert part.executed_covered < 0.9 and [each.name for each in part.declined] == ["execute"]


def test_samples_of_our_stripped_output_feed_the_next_round(machine, counts, rounds, tmp_path, cli):
    hotfold.optimize(machine, tmp_path / "fast", profiles=[counts])
    tools.run("strip", tmp_path / "fast")
    data = tools.sampled(tmp_path / "perf.data", tmp_path / "fast", rounds)
    inferred, counted = tools.edge_counts(data, machine), tools.edge_counts(counts, machine)
    assert sum(count for edge, count in counted.items() if edge in inferred) > 0.9 * sum(counted.values())
    assert tools.check_optimized(machine, data).profile_matched > 0.99
    # Converted, they outlive a rebuild as well.
    cli("profile", "convert", data, "--binary", machine, "-o", tmp_path / "kept")
    assert tools.entries(tmp_path / "kept", tools.compiled(tmp_path / "next", "-DEDITION=2")).keys() >= HOT


def test_a_recording_fits_a_copy_elsewhere_but_no_other_build(machine, samples, tmp_path):
    assert tools.entries(samples, shutil.copy(machine, tmp_path / "renamed")).keys() >= HOT
    with pytest.raises(hotfold.HotfoldError, match=r"perf\.data has no samples of .*machine"):
        tools.entries(samples, tools.compiled(tmp_path / "machine", "-DEDITION=2"))


TWO_BUILDS = """
    #define LOOP(name, step) __attribute__((noipa)) void name(void) { \\
        for (volatile long i = 0, sum = 1; i < 40000000; i++) sum = sum * 1234567 + i step; }
    LOOP(first, + 1) LOOP(second, + 2)
    int main(void) { EDITION == 1 ? first() : second(); }
"""


@pytest.mark.parametrize(
    ("replace", "old_flags", "perf_flags"),
    [("cp new next && mv next app", [], []), ("cp new app", [], ["--buildid-mmap"]), ("cp new app", ["-O0"], [])],
    ids=["another inode", "build IDs", "overwritten"],
)
def test_two_builds_that_ran_at_one_path_are_kept_apart(replace, old_flags, perf_flags, tmp_path):
    (source := tmp_path / "app.c").write_text(TWO_BUILDS)
    old = tools.compiled(tmp_path / "old", "-DEDITION=1", *old_flags, source=source)
    new = tools.compiled(tmp_path / "new", "-DEDITION=2", source=source)
    script = f"cd {tmp_path}; cp old app; ./app; {replace}; ./app; ./app"
    data = tools.sampled(tmp_path / "perf.data", "sh", "-c", script, flags=perf_flags)
    assert tools.entries(data, new).keys() & {"first", "second"} == {"second"}
    if perf_flags:
        assert tools.entries(data, old).keys() & {"first", "second"} == {"first"}


def taken_branches(program, rounds):
    """From stepping through `run`, in a program of fixed addresses."""
    script = program.with_name("steps")
    script.write_text('break *run\nrun\nset $top = $sp\nwhile $sp <= $top\nprintf "@%lx\\n", $pc\n'
                      "if $pc > 0x10000000\nloop_break\nend\nstepi\nend\n")  # fmt: skip
    text = tools.run("gdb", "-batch", "-nx", "-x", script, "--args", program, rounds).stdout
    reader = Program.open(program).reader
    steps = [int(step, 16) for step in re.findall(r"^@(\w+)", text, re.MULTILINE)]
    return [(source, target) for source, target in pairwise(steps) if reader.at(source).next_ip != target]


def recording_of(branches, program, kinds=1 << 3):
    """What `perf record -b` writes. Virtual machines have no branch records, so we make them."""

    def record(kind, payload):
        return struct.pack("<IHH", kind, 2, 8 + len(payload)) + payload

    name = bytes(program).ljust(len(bytes(program)) // 8 * 8 + 8, b"\0")
    body = record(1, struct.pack("<IIQQQ", 7, 7, 0x401000, 0x1000, 0x1000) + name)
    for first in range(0, len(branches), 32):
        stack = branches[first : first + 32][::-1]
        entries = b"".join(struct.pack("<QQQ", source, target, 2) for source, target in stack)
        body += record(9, struct.pack("<QIIQ", stack[0][1], 7, 7, len(stack)) + entries)
    event = struct.pack("<IIQQQ40xQ", 0, 128, 0, 1000, 1 | 2 | 1 << 11, 1 | kinds).ljust(144, b"\0")
    return struct.pack("<8s6Q48x", b"PERFILE2", 104, 144, 104, 144, 248, len(body)) + event + body


@pytest.fixture(scope="module")
def branch_records(tmp_path_factory):
    program = tools.compiled(tmp_path_factory.mktemp("branches") / "machine", "-no-pie")
    branches = taken_branches(program, 40)
    program.with_name("perf.data").write_bytes(recording_of(branches, program))
    return program, program.with_name("perf.data"), branches


def test_branch_records_give_nearly_the_counts_of_counting(branch_records):
    program, data, branches = branch_records
    seen = re.findall(r"0x(\w+)/0x(\w+)/P", tools.run("perf", "script", "-i", data, "-F", "brstack").stdout)
    assert Counter((int(source, 16), int(target, 16)) for source, target in seen) == Counter(branches)
    counts = tools.recorded(program, 40)
    assert tools.overlap(tools.edge_counts(data, program), tools.edge_counts(counts, program)) > 0.97
    ours, counted = tools.entries(data, program), tools.entries(counts, program)
    assert all(ours[name] == counted[name] for name in HOT)
    assert tools.check_optimized(program, data).profile_matched > 0.99


@pytest.mark.parametrize("kinds", [1 << 11, 1 << 11 | 1 << 3, 1 << 4], ids=["call stacks", "all stacks", "only calls"])
def test_records_that_leave_branches_out_count_only_as_samples(branch_records, kinds, tmp_path):
    program, _, branches = branch_records
    (tmp_path / "perf.data").write_bytes(recording_of(branches, program, kinds))
    observed = observed_in(read_perf_data(tmp_path / "perf.data"), ElfFile.open(program))
    assert observed.samples.total() > 10 and not observed.branches and not observed.runs


@pytest.fixture(scope="module")
def registers(machine, rounds):
    return tools.sampled(machine.with_name("registers.data"), machine, rounds // 10, flags=[tools.REGISTERS])


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_damage_gives_an_error_that_names_the_file_or_a_profile(
    machine, samples, registers, branch_records, tmp_path, random
):
    program, data = random.choice([(machine, samples), (machine, registers), branch_records[:2]])
    (tmp_path / "damaged").write_bytes(tools.damaged(data.read_bytes(), random))
    try:
        assert tools.entries(tmp_path / "damaged", program)
    except hotfold.HotfoldError as error:
        assert str(tmp_path / "damaged") in str(error)


@given(st.randoms(use_true_random=True))
def test_inferred_flow_is_conserved_and_reaches_every_block_with_a_count(random):
    size = random.randrange(2, 30)
    graph = [sorted({block + 1, random.randrange(1, size)}) for block in range(size - 1)] + [[]]
    wanted = [random.choice([0, 0, 1000, 50000]) for _ in graph]
    entered, flow = infer_flow(graph, [random.randrange(1, 9) for _ in graph], wanted, set())
    for block, successors in enumerate(graph):
        arriving = sum(count for (_, target), count in flow.items() if target == block) + entered * (block == 0)
        leaving = sum(flow.get((block, target), 0) for target in successors) if successors else entered
        assert arriving == pytest.approx(leaving, abs=size)
        assert arriving >= 0.8 * wanted[block]
