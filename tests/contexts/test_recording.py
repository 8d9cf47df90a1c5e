"""`hotfold context record`: the paths are right however control gets there, and the instructions are callgrind's."""

import gzip
import json
import os
import random
import re
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from binary import random_programs
from rewriting import behaviour, build, build_text, stripped, tool

import hotfold
from hotfold import HotfoldError
from hotfold.call_paths import read_call_paths
from hotfold.report.call_tree import folded_lines

PROGRAMS = Path(__file__).with_name("programs")
THROUGH = "[uncounted code]"


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    @cache
    def built(source, command):
        return build(tmp_path_factory.mktemp("shipped") / "program", PROGRAMS / source, command)

    return built


@pytest.fixture
def control(shipped):
    return shipped("control.c", "clang-22 -O0 -w")


@pytest.fixture
def optimized(shipped):
    return shipped("shipped.c", "gcc -O2 -w")


class Recording:
    def __init__(self, folder, program, *arguments, command=None, **options):
        self.path = folder / "run.paths"
        with open(folder / "printed", "w+") as printed:
            words = command or ["{}", *arguments]
            self.result = hotfold.record_call_paths(program, self.path, words, stdout=printed, **options)
        self.printed = (folder / "printed").read_text()
        self.calls, self.instructions = folded(self.path, "calls"), folded(self.path, "instructions")

    def entries(self, name):
        return sum(count for path, count in self.calls.items() if path.rpartition(";")[2] == name)


def folded(path, weight):
    rows = (line.rsplit(" ", 1) for line in folded_lines(read_call_paths(path, weight=weight)))
    return {path: int(count) for path, count in rows}


@pytest.fixture
def record(tmp_path):
    return lambda *arguments, **options: Recording(tmp_path, *arguments, **options)


CONTROL = {
    "plain": {"main;twice": 5, "main;twice;leaf": 10, "main;square": 10, "main;leaf": 1},
    "fib": {"main;fib": 2_692_537},
    "longjmp": {"main;deep": 4, "main;deep;leaf": 4, "main;deep;jump": 4, "main;other": 4},
    "musttail": {"main;ping": 3_000_001, "main;ping;pong": 3_000_000},
    "threads": {"main;run_threads": 1, "worker": 8, "worker;twice": 1_600_000, "worker;twice;leaf": 3_200_000},
    "fork": {"main;family": 1, "main;family;spawn": 3, "main;family;leaf": 8_000_001, "main;family;other": 4},
    "raise": {"main;leaf": 3} | {f"main;{THROUGH};on_signal{rest}": 3 for rest in ("", ";work", ";work;leaf")},
    "fiber": {"resume": 1, "resume;twice": 1, "resume;twice;leaf": 2}
    | {f"main;{THROUGH};fiber_body{rest}": 1 for rest in ("", ";leaf", ";other")},
    "pointers": {"main;twice;leaf": 20}
    | {f"main;{rest}": 10 for rest in ("leaf", "other", "twice", "work", "work;leaf")},
}


@pytest.mark.parametrize("mode", CONTROL)
def test_paths_are_those_of_the_source(record, control, mode):
    assert record(control, mode).calls == {"main": 1, **CONTROL[mode]}


def test_callbacks_say_that_they_came_through_uncounted_code(record, control):
    run = record(control, "qsort")
    under_sort = {f"main;sort;{THROUGH};compare{rest}": int(run.printed) for rest in ("", ";difference")}
    assert run.calls == {"main": 1, "main;sort": 1, "main;leaf": 1, **under_sort}


@pytest.mark.parametrize(("mode", "path", "entries"), [("churn", "worker;twice", 1000), ("forks", "main;twice", 200)])
def test_short_threads_and_processes_reuse_their_lanes(record, control, mode, path, entries):
    run = record(control, mode)
    assert run.calls[path] == entries and run.path.stat().st_size < 2 << 20


@pytest.mark.long
@pytest.mark.parametrize("mode", ["fork", "threads", "raise"])
def test_static_program_is_counted_with_its_c_library(record, shipped, mode):
    run = record(shipped("control.c", "clang-22 -O0 -w -static"), mode)
    assert run.result.status == 0 and run.entries("strcmp") + run.entries("__libc_start_main") > 0
    assert run.entries("leaf") == sum(count for path, count in CONTROL[mode].items() if path.endswith("leaf"))


def test_callbacks_that_end_in_jumps_do_not_nest(record, optimized):
    calls = record(optimized, "jumps").calls
    sorting = {f"main;{THROUGH};{rest}": 3 for rest in ("by_text", "by_chosen", "by_chosen;by_byte")}
    assert calls == {"main": 1, "main;atexit": 2, "first_farewell": 1, "second_farewell": 1, **sorting}


def test_deep_recursion_is_one_path(record, optimized):
    assert record(optimized, "deep").calls == {"main": 1, "main;down": 200_001, "main;down;leaf": 1, "main;other": 1}


def test_handler_on_its_own_stack_that_jumps_out(record, optimized):
    expected = {"main": 1, "main;fault": 3, f"main;fault;{THROUGH};escape": 3, "main;other": 3}
    assert record(optimized, "fault").calls == expected


def test_signals_at_any_instruction_change_no_other_count(record, optimized):
    quiet, ticking = record(optimized, "ticks", "0"), record(optimized, "ticks", "40")
    assert ticking.entries("tick") == int(ticking.printed) > 100
    for weight in ("calls", "instructions"):
        rest = {path: count for path, count in getattr(ticking, weight).items() if not path.endswith(";tick")}
        assert rest == getattr(quiet, weight)


def test_switched_and_realigned_stacks_and_an_entry_without_room(record, optimized):
    run = record(optimized, "odd")
    assert run.result.declined == []
    visits = {f"main;hop;{THROUGH};visitor": 1, f"main;hop;{THROUGH};visitor;leaf": 3, "main;hop": 6}
    rest = ("other", "realigned", "realigned;leaf", "realigned;other", "count_down")
    assert run.calls == {"main": 1, **visits, **{f"main;{each}": 3 for each in rest}}
    assert run.instructions["main;count_down"] == 3 * (1 + 3 * 10 + 2)


def test_function_without_calls_that_returns_twice(record, optimized):
    rest = ("", ";keep", ";other", ";give_up", ";give_up;leaf", ";give_up;go_back")
    assert record(optimized, "twice").calls == {"main": 1, **{f"main;try_once{each}": 1 for each in rest}}


def test_exceptions(record, shipped):
    calls = record(shipped("exceptions.cpp", "g++ -O0 -std=c++20")).calls
    expected = {"main;guarded(int);fail(int)": 6, "main;guarded(int);Guard::~Guard();leaf()": 6}
    # The stream catches what `overflow` throws, and then destroys it.
    expected |= {"main;recover();leaf()": 3, f"main;{THROUGH};Problem::~Problem()": 1}
    assert expected.items() <= calls.items()


@pytest.mark.parametrize("arguments", [[], ["fibers"]], ids=["coroutines", "fibers"])
def test_frames_that_move_among_threads_lose_no_count(record, shipped, arguments):
    assert record(shipped("moving.cpp", "g++ -O2 -std=c++20 -fno-ipa-ra"), *arguments).entries("work") == 20_000_000


def test_loop_that_is_killed_keeps_its_instructions_and_the_earlier_profile(record, optimized):
    earlier = record(optimized, "deep").path.read_bytes()
    run = record(optimized, "spin")
    assert run.result.status == -14 and run.instructions["main;spin"] > 1_000_000
    assert run.path.with_name("run.paths.previous").read_bytes() == earlier


def test_processes_add_up_and_can_be_read_while_they_run(record, control, tmp_path):
    show = f"{sys.executable} -m hotfold context show --folded {tmp_path}/run.paths"
    script = f"{{}} plain & {{}} plain; wait; {{}} serve | (read ready; {show}; kill -9 $(cat {tmp_path}/pid))"
    run = record(
        control, command=["sh", "-c", script.replace("{} serve", f"sh -c 'echo $$ >{tmp_path}/pid; exec {{}} serve'")]
    )
    assert "main;serve;leaf 1000\n" in run.printed
    assert (run.calls["main"], run.calls["main;twice"], run.calls["main;serve;leaf"]) == (3, 10, 1000)


def test_what_passes_the_limit_keeps_its_totals_under_a_mark(record, shipped):
    program = shipped("paths.c", "gcc -O0")
    whole, small = record(program), record(program, limit_bytes=128 << 10)
    assert (whole.result.over_limit, whole.result.paths) == (0, 4 * 4096 - 2)
    assert (small.result.calls, small.result.instructions) == (whole.result.calls, whole.result.instructions)
    assert small.entries("leaf") == 3 * 4096 > small.calls["[over memory limit];leaf"] > 0
    assert 0.5 < small.result.over_limit < 1 and "[over memory limit]" in small.result.notes[0]
    assert small.path.stat().st_size <= 256 << 10


def by_callgrind(program, *arguments):
    report = program.with_name("callgrind.out")
    options = ["--compress-strings=no", "--demangle=no", "--separate-recs=1", f"--callgrind-out-file={report}"]
    tool("valgrind", "-q", "--tool=callgrind", *options, program, *arguments, env={**os.environ, "LD_BIND_NOW": "1"})
    counts, is_own, is_call = Counter(), False, False
    for line in report.read_text().splitlines():
        if line.startswith("ob="):
            is_own = line[3:] == str(program)
        elif line.startswith("fn="):
            function = line[3:].removesuffix(".cold")
        elif is_own and not is_call and re.match(r"[\d+*-]", line):
            counts[function] += int(line.split()[1])
        is_call = line.startswith("calls=")
    return counts


COMPILERS = ["g++ -O2", "clang++-22 -O2 -fcf-protection", "g++ -O3 -no-pie -fno-pie", "clang++-22 -Os", "g++ -O0"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HOTFOLD_TEST_SEEDS", 2))))
def test_random_program_behaves_the_same_and_runs_callgrinds_instructions(record, tmp_path, seed):
    command = f"{COMPILERS[seed % len(COMPILERS)]} -w"
    program = build_text(tmp_path / "random", random_programs.program(seed), command, ".cpp")
    run = record(program, *random_programs.TRAINING)
    assert (run.result.status, run.printed.encode()) == behaviour(program, *random_programs.TRAINING)[:2]
    expected = by_callgrind(program, *random_programs.TRAINING)
    assert len(run.result.declined) <= 1
    counted = expected.total() - sum(expected[function.name] for function in run.result.declined)
    may_be_missed = 0.05 * sum(expected[name] for name in run.result.approximate)
    assert 0.99 * counted - may_be_missed <= run.result.instructions <= 1.01 * counted
    assert record(stripped(program), *random_programs.TRAINING).result.instructions == run.result.instructions


@pytest.mark.parametrize(
    ("sources", "command"),
    [(["by_hand.c", "by_hand.s"], "gcc -O2"), ("interpreters.c", "gcc -O2")],
    ids=["hand", "goto"],
)
def test_hand_written_code_and_interpreters_behave_the_same(record, tmp_path, sources, command):
    program = build(tmp_path / "program", sources, command)
    run = record(program)
    assert (run.result.status, run.printed.encode()) == behaviour(program)[:2]
    assert run.result.paths > 3


LIBRARY = """
    #include <setjmp.h>
    static jmp_buf landing;
    __attribute__((noipa)) static int inner(int x) { return x + 1; }
    int apply(int (*f)(int)) { return f(inner(0)) + 1; }
    void bail(void) { longjmp(landing, 1); }
    void guard(void (*f)(void)) { if (!setjmp(landing)) f(); }
"""
HOST = """
    int apply(int (*f)(int)); void bail(void); void guard(void (*f)(void));
    __attribute__((noipa)) static int back(int x) { return x * 3 + 1; }
    void fail(void) { bail(); }
    int main(void) { guard(fail); return apply(back) != 5; }
"""
ACROSS = {
    f"main{rest}": 1
    for rest in ("", ";apply", ";apply;inner", ";apply;back", ";guard", ";guard;fail", ";guard;fail;bail")
}


@pytest.fixture
def application(tmp_path):
    library = build_text(tmp_path / "libpart.so", LIBRARY, "gcc -O1 -shared -fPIC -falign-functions=16")
    return build_text(tmp_path / "host", HOST, f"gcc -O1 -falign-functions=16 {library}"), library


def test_paths_span_the_files_that_are_included(record, application):
    host, library = application
    assert record(host).calls == {"main": 1, f"main;{THROUGH};fail": 1, f"main;{THROUGH};back": 1}
    assert record(host, include=[library]).calls == ACROSS
    run = record(host, include=["libpart.*"])
    assert (run.calls, run.result.files) == (ACROSS, [str(host), str(library)])
    with pytest.raises(HotfoldError, match=r"--include libabsent\* is no file"):
        record(host, include=["libabsent*"])


def test_paths_span_the_files_of_an_optimized_application(record, application, tmp_path):
    host, library = application
    hotfold.optimize_app(tmp_path / "app", [host], include=[host.name, library.name], exclude=["libc.*", "ld-*"])
    assert record(tmp_path / "app", command=[host]).calls == ACROSS


def test_library_in_an_uncounted_host_that_jumps_out_of_it(record, tmp_path):
    plugin = "void leaf(void) {} void quit(void (*out)(void)) { out(); } void stay(void) { leaf(); }"
    host = """
        #include <dlfcn.h>
        #include <pthread.h>
        #include <setjmp.h>
        static jmp_buf landing;
        static void *library;
        static void out(void) { longjmp(landing, 1); }
        static void *load(void *path) { return library = dlopen(path, RTLD_NOW); }
        static void call(const char *name) { ((void (*)())dlsym(library, name))(out); }
        static void deeper(void) { call("stay"); }
        int main(int count, char **words) {
            pthread_t loader;  // So this thread has not met the library as it is loaded.
            pthread_create(&loader, 0, load, words[1]), pthread_join(loader, 0);
            if (!setjmp(landing)) call("quit");
            call("stay");
            if (!setjmp(landing)) call("quit");
            deeper();
        }
    """
    library = build_text(tmp_path / "plugin.so", plugin, "gcc -O0 -shared -fPIC")
    run = record(library, command=[build_text(tmp_path / "host", host, "gcc -O0"), "{}"])
    assert run.calls == {"quit": 2, "stay": 2, "stay;leaf": 2}


def test_lone_number_that_looks_like_a_mark_costs_no_function_its_counts(record, tmp_path):
    source = r"""
        __asm__(".p2align 4; .type f, @function; f: .cfi_startproc; mov $1, %eax; mov $2, %eax; inside: mov $0, %eax;"
                "ret; .cfi_endproc; .size f, .-f; .section numbers, \"a\"; .long inside - .; .text");
        int f(void);
        int main(void) { return f(); }
    """
    program = build_text(tmp_path / "lone", source, "gcc -O0")
    assert "f" in {each.name for each in hotfold.record(program, tmp_path / "flat", ["{}"]).declined}
    assert record(program).instructions["main;f"] == 4
    with_handler = f"#include <signal.h>\n{source} void install(void) {{ sigaction(SIGSEGV, 0, 0); }}"
    assert [each.name for each in record(build_text(tmp_path / "sees", with_handler, "gcc -O0")).result.declined] == [
        "f"
    ]


def test_command_line(cli, control, tmp_path):
    output = tmp_path / "run.paths"
    report = json.loads(
        cli("context", "record", control, "-o", output, "--limit=1M", "--json", "--", "{}", "fib").stdout
    )
    assert (report["calls"], report["paths"], report["status"]) == (2_692_538, 2, 0)
    before = output.read_bytes()
    assert "ran no counted function" in cli("context", "record", control, "-o", output, "--", "true", status=1).stderr
    assert "512K" in cli("context", "record", control, "-o", output, "--limit=lots", "--", "{}", status=2).stderr
    with pytest.raises(HotfoldError, match="is the input"):
        hotfold.record_call_paths(control, control, ["{}"])
    with pytest.raises(HotfoldError, match="holds call paths"):
        hotfold.optimize(control, tmp_path / "fast", profiles=[output])
    assert output.read_bytes() == before and os.listdir(tmp_path) == ["run.paths"]


def test_program_that_needs_gs_is_refused(record, tmp_path):
    source = 'int main(int n, char **w) { if (n > 5) __asm__ volatile("mov %%gs:0, %%eax" ::: "eax"); return 0; }'
    with pytest.raises(HotfoldError, match="uses the register"):
        record(build_text(tmp_path / "gs", source))


def test_process_that_cannot_use_the_recording_says_so_and_runs_on(cli, control, tmp_path):
    script = "{} plain; mv run.paths aside; {} threads; status=$?; mv aside run.paths; exit $status"
    result = cli("context", "record", control, "-o", "run.paths", "--", "sh", "-c", script, cwd=tmp_path)
    assert result.stderr.count("\n") == 1 and "goes uncounted" in result.stderr
    assert folded(tmp_path / "run.paths", "calls") == {"main": 1, **CONTROL["plain"]}


def test_version_1_opens_whole_and_damage_gives_an_answer_or_a_refusal(tmp_path):
    sample = gzip.decompress((PROGRAMS.with_name("samples") / "version-1.paths.gz").read_bytes())
    (path := tmp_path / "old.paths").write_bytes(sample)
    assert folded(path, "calls") == {"main": 2, **CONTROL["fib"], **CONTROL["raise"]}
    assert folded(path, "instructions")["main;fib"] == 45_773_125
    rng, refusals = random.Random(0), 0
    used = [place for place, byte in enumerate(sample) if byte]
    for number in range(300):
        damaged = bytearray(sample[: rng.choice(used)] if number % 10 == 0 else sample + bytes(4))
        if number % 10:
            damaged[rng.choice(used) ^ rng.randrange(4)] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            read_call_paths(path)
        except HotfoldError as error:
            assert "old.paths" in str(error)
            refusals += 1
    assert refusals > 100
