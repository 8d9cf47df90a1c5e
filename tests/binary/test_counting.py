"""Collecting profiles."""

import json
import os
import subprocess
import sys

import pytest
from rewriting import behaviour, build_text, entries, tool

import hotfold
from hotfold.binary.instrument.counting_copy import counting_copy
from hotfold.binary.instrument.edge_counters import Increments
from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.profile.storage import read_profile
from hotfold.support.files import write_output
from hotfold.support.progress import silent

pytestmark = pytest.mark.usefixtures("spares")


@pytest.mark.parametrize(
    ("how", "expected"),
    [("", 1000), ("kill", 1000), ("crash", 1000), ("_exit", 1000), ("exec", 2000), ("bus", 1000), ("send-bus", 1000)],
)
def test_counts_survive_any_end_and_add_up(how, expected, processes, counting, ticks):
    for runs in (1, 2):
        assert behaviour(counting, how) == behaviour(processes, how)
        assert ticks() == runs * expected


def test_thousands_of_processes_count_once_each_in_little_space(counting, ticks, tmp_path):
    parents = [subprocess.Popen([counting, "fork", "100"]) for _ in range(4)]
    assert [parent.wait() for parent in parents] == [0] * 4
    assert ticks() == 4 * 401 * 1000
    assert (tmp_path / "counts").stat().st_size < 2 << 20


@pytest.mark.parametrize("exact", [False, True])
def test_a_parent_and_its_children_lose_nothing_to_each_other(exact, processes, ticks, tmp_path):
    hotfold.record(processes, tmp_path / "counts", ["{}", "race"], exact=exact)
    assert ticks() == 12_001_000


def test_plain_increments_count_the_same_in_one_process_with_fewer_counters(tour, tmp_path):
    program, found = Program.open(tour.program), []
    for increments in (Increments.BY_PROCESS, Increments.PLAIN):
        profile = tmp_path / increments.name
        copy = counting_copy(program, profile, Selection.named(program), False, silent, unless_exact=increments)
        write_output(tmp_path / "copy", copy.data, 0o755)
        assert behaviour(tmp_path / "copy", *tour.training) == tour.expected[tour.training]
        found.append((copy.counters, read_profile(profile).edges.tolist()))
    assert found[1][0] < 0.6 * found[0][0] and found[1][1] == found[0][1] != []


def test_exact_counts_lose_nothing_to_threads(processes, ticks, tmp_path):
    hotfold.record(processes, tmp_path / "counts", ["{}", "threads"], exact=True)
    assert ticks() == 4_001_000


def test_a_server_is_read_and_reset_while_it_runs(counting, ticks, cli, tmp_path):
    with subprocess.Popen([counting, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def request(times):
            print(times, file=server.stdin, flush=True)
            assert server.stdout.readline() == "ready\n"

        server.stdout.readline()
        request(50)
        assert ticks() == 1050
        for _ in range(2):
            cli("profile", "reset", tmp_path / "counts")
            assert ticks() == 0
            request(7)
            assert ticks() == 7
        assert sorted(os.listdir(f"/proc/{server.pid}/fd")) == ["0", "1", "2"]


def test_the_environment_names_another_profile_which_children_find_from_any_folder(counting, ticks, tmp_path):
    tool(counting, "fork", "1", cwd=tmp_path, env={"NOT_HOTFOLD_PROFILE": "wrong", "HOTFOLD_PROFILE": "other counts"})
    assert ticks("other counts") == 5000
    assert sorted(os.listdir(tmp_path)) == ["counting", "other counts"]


@pytest.mark.parametrize("path", ["/nowhere/counts", "/dev/full", "/", "notes"])
def test_a_profile_that_cannot_be_used_harms_nothing(path, counting, ticks, spares, tmp_path):
    (tmp_path / "notes").write_text("Not a profile.\n")
    assert behaviour(counting, "fail", cwd=tmp_path, env={"HOTFOLD_PROFILE": path}) == (3, b"", b"")
    assert (tmp_path / "notes").read_text() == "Not a profile.\n"
    assert [ticks(spare) for spare in spares()] == [1000]


def test_counting_leaves_the_stack_as_deep_and_works_in_a_small_one(tmp_path):
    source = """
        #include <pthread.h>
        __attribute__((noinline)) long depth(char *top) { return top - (char *)__builtin_frame_address(0); }
        long (*volatile pointer)(char *) = depth;
        void *run(void *unused) { char top; return (void *)(pointer(&top) + depth(&top)); }
        int main(void) {
            pthread_t thread; pthread_attr_t small; void *result;
            pthread_attr_init(&small); pthread_attr_setstacksize(&small, 16384);
            pthread_create(&thread, &small, run, 0); pthread_join(thread, &result);
            __builtin_printf("%p", result);
        }
    """
    program = build_text(tmp_path / "depth", source)
    hotfold.instrument(program, tmp_path / "counting", tmp_path / "counts")
    assert tool(tmp_path / "counting") == tool(program)
    assert entries(tmp_path / "counts", program)["depth"] == 2


def test_training_without_a_placeholder_leaves_the_program_alone(processes, ticks, cli, tmp_path):
    before = processes.read_bytes()
    cli("record", processes, "-o", tmp_path / "counts", "--", "sh", "-c", '"$0" && "$0" exec', processes)
    assert ticks() == 3000 and processes.read_bytes() == before


def test_training_needs_no_privileges(processes, ticks, tmp_path):
    record = sys.executable, "-m", "hotfold", "record"
    tool(
        "unshare", "--map-user=1000", "--map-group=1000", *record, processes, "-o", tmp_path / "counts", "--", processes
    )
    assert ticks() == 1000


def test_failed_training_keeps_counts_but_stops_optimize(processes, ticks, cli, tmp_path):
    assert "status 3" in cli("record", processes, "-o", tmp_path / "counts", "--", "{}", "fail").stderr
    assert ticks() == 1000
    assert "--ignore-failure" in cli("optimize", processes, "-o", tmp_path / "out", "--", "{}", "fail", status=1).stderr
    assert not (tmp_path / "out").exists()
    cli("optimize", processes, "-o", tmp_path / "out", "--ignore-failure", "--", "{}", "fail")
    assert behaviour(tmp_path / "out", "fail")[0] == 3


def test_merging_adds_up_and_names_bad_files(counting, processes, ticks, cli, tmp_path):
    tool(counting)
    good, cut, empty = tmp_path / "counts", tmp_path / "cut", tmp_path / "empty"
    cut.write_bytes(good.read_bytes()[:9000])
    empty.touch()
    words = "profile", "merge", good, cut, good, empty, "-o", tmp_path / "sum"
    assert str(cut) in cli(*words, status=1).stderr and not (tmp_path / "sum").exists()
    warnings = cli(*words, "--ignore-bad").stderr
    assert str(cut) in warnings and str(empty) in warnings
    shown = json.loads(cli("profile", "show", tmp_path / "sum", "--binary", processes, "--json").stdout)
    assert {each["name"]: each["entries"] for each in shown["functions"]}["tick"] == 2000


def test_edges_that_have_no_counter_are_worked_out(tmp_path):
    source = "int sum; int main(void) { for (int i = 0; i < 1000; i++) if (i % 3) sum++; else if (i % 5) sum--; }"
    program = build_text(tmp_path / "edges", source, "gcc -O0")
    hotfold.record(program, tmp_path / "counts", ["{}"], only=["main"])
    assert {666, 334, 267, 67, 1000, 1} == set(read_profile(tmp_path / "counts").edges["count"].tolist())


def test_a_limit_on_file_size_kills_no_child(counting, ticks):
    tool(counting)
    assert behaviour("sh", "-c", 'ulimit -f 1; exec "$0" fork 2', counting) == (0, b"", b"")
    assert behaviour("sh", "-c", 'ulimit -f 0; HOTFOLD_PROFILE="$0.new" exec "$0"', counting) == (0, b"", b"")
    assert ticks() == 1000


def test_a_profile_in_a_missing_folder_gets_a_warning(processes, cli, tmp_path):
    result = cli("instrument", processes, "-o", tmp_path / "counting", "--profile", tmp_path / "later" / "counts")
    assert "is missing" in result.stderr


@pytest.mark.parametrize("exact", [False, True])
def test_a_counter_keeps_every_live_flag(exact, tmp_path):
    source = r"""
        __attribute__((noipa)) long flags_after(long one, long other) {
            long flags;
            asm("add %2, %1; jp 1f; nop; 1: js 2f; nop; 2: pushfq; pop %0" : "=r"(flags), "+r"(one) : "r"(other));
            return flags & 0x8d5;
        }
        int main(void) {
            long values[] = {0, 1, 15, -1, -1ul >> 1, 1ul << 63};
            for (int pair = 0; pair < 36; pair++)
                __builtin_printf("%lx ", flags_after(values[pair / 6], values[pair % 6]));
        }
    """
    program = build_text(tmp_path / "flags", source)
    hotfold.instrument(program, tmp_path / "counting", tmp_path / "counts", exact=exact)
    assert tool(tmp_path / "counting") == tool(program)
    assert entries(tmp_path / "counts", program)["flags_after"] == 36
