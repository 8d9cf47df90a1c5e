"""Counts are the source's calls, however control gets there."""

import random
import resource
import subprocess
from collections import Counter

import pytest
from generated_ir import seeds

from hotfold.call_paths import read_call_paths
from hotfold.calltree.store import read_store


@pytest.fixture(params=["-O0", "-O2"])
def control(request, built_once):
    return built_once("control.c", request.param, "-w")


@pytest.fixture
def optimized(built_once):
    return built_once("control.c", "-O2", "-w")


PLAIN = {"main": 1, "main;twice": 5, "main;twice;leaf": 10, "main;square": 10, "main;leaf": 1}


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2", "-O3", "-Os"])
def test_inlined_and_const_functions_are_counted_as_written(shop, built_once, level):
    shop.run(built_once("control.c", level, "-w"), "plain")
    assert shop.folded() == PLAIN


def test_recursion_folds_and_keeps_its_total(shop, control):
    assert shop.run(control, "fib").stdout == "832040"
    assert shop.folded() == {"main": 1, "main;fib": 2_692_537}
    assert read_call_paths(shop.profile).roots[0].children[0].recursive_entries == 2_692_536


def test_callbacks_hang_under_the_caller_of_the_library(shop, control):
    calls = int(shop.run(control, "qsort").stdout)
    under_sort = {"main;sort;compare": calls, "main;sort;compare;difference": calls}
    assert shop.folded() == {"main": 1, "main;sort": 1, "main;leaf": 1, **under_sort}


def test_raised_signal_hangs_under_the_raiser(shop, control):
    shop.run(control, "raise")
    handler = {"main;on_signal": 3, "main;on_signal;work": 3, "main;on_signal;work;leaf": 3}
    assert shop.folded() == {"main": 1, "main;leaf": 3, **handler}


def test_timer_signals_lose_no_count_in_a_function_they_share_with_the_program(shop, control):
    ticks, works = map(int, shop.run(control, "timer").stdout.split())
    assert [shop.entries(name) for name in ("on_signal", "work", "leaf")] == [ticks, ticks + works, ticks + works]


def test_counts_after_longjmp_go_to_the_frame_that_resumed(shop, control):
    shop.run(control, "longjmp")
    assert shop.folded() == {"main": 1, "main;deep": 4, "main;deep;leaf": 4, "main;deep;jump": 4, "main;other": 4}


def test_endless_musttail_chain_grows_neither_stack_nor_tree(shop, control):
    shop.run(control, "musttail")
    assert shop.folded() == {"main": 1, "main;ping": 3_000_001, "main;ping;pong": 3_000_000}


def test_calls_that_the_optimizer_turns_into_jumps_stay_jumps(shop, optimized):
    shop.run(optimized, "sibling")
    assert shop.folded() == {"main": 1, "main;even": 3_000_001, "main;even;odd": 3_000_000}


def test_threads_with_the_smallest_stack_are_exact(shop, control):
    shop.run(control, "threads")
    workers = {"worker": 8, "worker;twice": 1_600_000, "worker;twice;leaf": 3_200_000}
    assert shop.folded() == {"main": 1, "main;run_threads": 1, **workers}


@pytest.mark.parametrize(("mode", "path", "entries"), [("churn", "worker;twice", 1000), ("forks", "main;twice", 200)])
def test_short_threads_and_processes_reuse_their_space(shop, optimized, mode, path, entries):
    shop.run(optimized, mode)
    assert shop.folded()[path] == entries
    assert shop.profile.stat().st_size < 64 << 10


def test_forked_processes_count_each_call_once_in_frames_they_inherit(shop, control):
    shop.run(control, "fork")
    family = {"main;family;spawn": 3, "main;family;leaf": 8_000_001, "main;family;other": 4}
    assert shop.folded() == {"main": 1, "main;family": 1, **family}


def test_exit_handlers_hang_under_the_caller_of_exit(shop, control):
    shop.run(control, "exit", status=3)
    assert shop.folded() == {"main": 1, "main;quit": 1, "main;quit;farewell": 1, "main;quit;farewell;leaf": 1}


def test_fiber_that_moves_to_another_thread_keeps_its_path(shop, control):
    shop.run(control, "fiber")
    fiber = {"main;fiber_body": 1, "main;fiber_body;leaf": 1, "main;fiber_body;other": 1}
    assert shop.folded() == {"main": 1, "resume": 1, "resume;twice": 1, "resume;twice;leaf": 2, **fiber}


def test_one_indirect_call_with_many_targets(shop, control):
    shop.run(control, "pointers")
    direct = dict.fromkeys(("main;leaf", "main;other", "main;twice", "main;work", "main;work;leaf"), 10)
    assert shop.folded() == {"main": 1, "main;twice;leaf": 20, **direct}


def test_program_that_closes_descriptors_and_moves_sees_nothing_and_is_counted(shop, optimized):
    assert shop.run(optimized, "daemon", HOTFOLD_PROFILE=shop.profile.name).stdout == "3"
    assert shop.folded()["worker;twice"] == 6


def test_profile_is_live_survives_a_kill_and_adds_up(shop, optimized):
    for runs in (1, 2):
        with subprocess.Popen([optimized, "serve"], env=shop.environment(), stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline() == b"ready\n"
                assert shop.folded()["main;serve;leaf"] == 1000 * runs
            finally:
                server.kill()
    assert shop.folded() == {"main": 2, "main;serve": 2, "main;serve;leaf": 2000}


def test_concurrent_runs_add_up_while_the_growing_profile_is_read(shop, built_once, optimized):
    shop.run(optimized, "plain")
    runs = [subprocess.Popen([built_once("paths.c", "-O1")], env=shop.environment()) for _ in range(6)]
    seen = [0]
    while any(run.poll() is None for run in runs):
        seen.append(read_call_paths(shop.profile).calls)
    assert seen == sorted(seen)
    assert shop.entries("leaf") == 11 + 6 * 3 * 4096


@pytest.mark.parametrize("limit", ["0", "64K", "300k"])
def test_counts_beyond_the_memory_limit_go_to_a_marked_node(shop, built_once, limit):
    shop.run(built_once("paths.c", "-O1"), HOTFOLD_CONTEXT_LIMIT=limit)
    assert (shop.entries("leaf"), shop.entries("a_right"), shop.entries("a")) == (3 * 4096, 3 * 2048, 3 * 2048)
    assert shop.folded()["[over memory limit];leaf"] > 0
    assert shop.profile.stat().st_size <= (int(limit.rstrip("Kk")) + 32) << 10


def test_profile_that_cannot_grow_says_how_much_it_lacks(shop, built_once, cli):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 10, 16 << 10))

    program = built_once("paths.c", "-O1")
    ran = subprocess.run([program], env=shop.environment(), preexec_fn=limit_files, capture_output=True, check=True)
    assert b"cannot grow" in ran.stderr
    paths = read_call_paths(shop.profile)
    assert paths.lost > 0
    assert paths.calls + paths.lost == 1 + 3 * (3 * 4095 + 4096)
    assert f"lacks {paths.lost:,} calls" in cli("context", "show", shop.profile).stderr


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"HOTFOLD_PROFILE": "notes.txt"}, "not a context profile"),
        ({"HOTFOLD_PROFILE": "missing/folder"}, "cannot open"),
        ({"HOTFOLD_CONTEXT_LIMIT": "lots"}, "HOTFOLD_CONTEXT_LIMIT is not a size"),
    ],
)
def test_bad_setting_gets_one_complaint_and_the_program_still_works(shop, optimized, variables, complaint):
    notes = shop.write("notes.txt", "mine")
    result = shop.run(optimized, "fib", **variables)
    assert (result.stdout, result.stderr.count("\n"), notes.read_text()) == ("832040", 1, "mine")
    assert complaint in result.stderr


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_exceptions_templates_and_coroutines(shop, level):
    assert shop.run(shop.build("exceptions.cpp", level, "-std=c++20")).stdout == "4"
    expected = {
        "main;guarded(int)": 6,
        "main;guarded(int);fail(int)": 6,
        "main;guarded(int);Guard::~Guard();leaf()": 6,
        "main;recover();leaf()": 3,
        "main;int twice<int>(int)": 1,
        "main;steps();recover()": 3,
        "main;Failing::overflow(int);[after unwinding];Problem::~Problem()": 1,
    }
    assert expected.items() <= shop.folded().items()


def test_symbol_with_a_dependent_template_parameter(shop):
    source = "template <typename T, T zero> int get() { return zero; }\nint main() { return get<int, 0>(); }"
    program = shop.build(shop.write("dependent.cpp", source))
    assert b"_Z3getIiTnT_Li0EEiv" in program.read_bytes()
    shop.run(program)
    assert shop.folded() == {"main": 1, "main;int get<int, 0>()": 1}


def test_program_with_its_own_libc_functions_and_an_ifunc(shop, capfd):
    source = """
        #include <stddef.h>
        size_t strlen(const char *text) { size_t n = 0; while (text[n]) n++; return n; }
        static int fast(void) { return 7; }
        static int supported(void) { return 1; }
        static void *choose(void) { return supported() ? fast : 0; }
        int chosen(void) __attribute__((ifunc("choose")));
        int main(int argc, char **argv) { return chosen() + strlen(argv[1]); }
    """
    shop.run(shop.build(shop.write("own.c", source), "-O1", "-fno-builtin"), "abc", status=10)
    assert shop.folded() == {"main": 1, "main;fast": 1, "main;strlen": 1}
    assert "supported: not counted" in capfd.readouterr().err


def test_inline_only_function_needs_no_symbol_and_lent_bodies_are_not_counted(shop):
    source = """
        #include <stdlib.h>
        extern inline __attribute__((gnu_inline, always_inline)) int parse(const char *text) { return atoi(text); }
        __attribute__((noinline)) int outer(const char *text) { return parse(text); }
        int main(int argc, char **argv) { return outer(argv[1]); }
    """
    shop.run(shop.build(shop.write("lent.c", source), "-O2"), "7", status=7)
    assert shop.folded() == {"main": 1, "main;outer": 1, "main;outer;parse": 1}


@pytest.mark.parametrize("seed", seeds(3))
def test_random_call_graph_matches_a_model(shop, seed):
    """Each function spends its fuel on a few calls: direct, indirect, in tail position, or back through libc."""
    rng = random.Random(seed)
    calls = [[(rng.randrange(12), rng.randrange(3)) for _ in range(rng.randrange(1, 4))] for _ in range(12)]
    forms = ("f{0}(&less, 0)", "table[{0}](&less, 0)", "(long)bsearch(&less, &less, 1, 1, f{0})")
    kinds = [rng.choice(["", "static "]) for _ in calls]
    heads = [f"{kind}int f{n}(const void *fuel, const void *unused)" for n, kind in enumerate(kinds)]
    indirect = {callee for body in calls for callee, form in body if form == 1}
    table = ", ".join(f"f{n}" if n in indirect else "0" for n in range(12))
    lines = ["void *bsearch(const void *, const void *, unsigned long, unsigned long, int (*)());", "int left[9];"]
    lines += [*(f"{head};" for head in heads), f"int (*volatile table[])() = {{{table}}};"]
    for head, body in zip(heads, calls, strict=True):
        *first, last = (forms[form].format(callee).replace("&less", "less") for callee, form in body)
        start = "const int *less = (const int *)fuel - 1; if (less == left) return 0;"
        lines.append(f"{head} {{ {start} {''.join(f'{call}; ' for call in first)} return {last}; }}")
    lines.append("int main(void) { f0(left + 8, 0); }")
    shop.run(shop.build(shop.write("random.c", "\n".join(lines)), "-O2", "-w", "-fno-builtin"))

    expected, pending = Counter({"main": 1}), [(["main"], 0, 8)]
    for path, function, fuel in pending:
        name = f"f{function}"
        path = path[: path.index(name) + 1] if name in path else [*path, name]
        expected[";".join(path)] += 1
        pending += [(path, callee, fuel - 1) for callee, _ in calls[function] if fuel > 1]
    assert shop.folded() == expected


@pytest.mark.parametrize("arguments", [[], ["fibers"]], ids=["coroutines", "fibers"])
def test_frames_that_move_count_in_the_lanes_of_their_new_threads(shop, built_once, arguments):
    shop.run(built_once("moving.cpp", "-O2", "-std=c++20"), *arguments)
    assert shop.entries("work") == 4 * 5_000_000
    # A race needs two free cores to show, so look at where the counts lie too.
    store = read_store(shop.profile, shop.profile.read_bytes)
    is_work = [each > 1 and store.descriptions[each].symbol == "work" for each in store.function.tolist()]
    assert store.entries[is_work][0] == 4


def test_programs_that_share_a_profile_keep_their_mains_apart(shop):
    for name in ("first", "second"):
        shop.run(shop.build(shop.write(f"{name}.c", "int main(void) { return 0; }"), output=name))
    roots = read_call_paths(shop.profile).roots
    assert sorted((root.file.rpartition("/")[2], root.entries) for root in roots) == [("first.c", 1), ("second.c", 1)]


def test_thread_sanitizer_reports_the_programs_race_and_none_of_ours(shop):
    source = """
        #include <pthread.h>
        #include <unistd.h>
        int shared;
        static void *run(void *is_racy) { if (is_racy) shared++; return 0; }
        int main(int count, char **words) {
            pthread_t threads[3];
            for (int i = 0; i < 3; i++) pthread_create(&threads[i], 0, run, words[1]), usleep(30000);
            for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
        }
    """
    program = shop.build(shop.write("threads.c", source), "-O1", "-g", "-fsanitize=thread")
    assert shop.run(program).stderr == ""
    assert shop.entries("run") == 3
    report = shop.run(program, "race", status=66).stderr
    assert report.count("SUMMARY") == 1 and "'shared'" in report
