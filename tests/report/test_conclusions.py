"""The sentences that explain a gain."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from report.manifests import manifest, optimized, refused, ripgrep, unchosen

from hotfold.report.conclusions import sentences
from hotfold.report.figures import most_speedup
from hotfold.report.text import shell_word


def test_a_low_gain_is_put_down_to_the_kernel_and_to_one_function():
    assert sentences(ripgrep()) == [
        "The 2 optimized files took 65% of the CPU time, and only that part can get faster.",
        "34% of the CPU time went to the kernel, which hotfold cannot change.",
        "rg runs 70% of its instructions in one function, search, and 90% in 9 KiB of code. "
        "That already fits the instruction cache, which leaves a better layout less to gain.",
        "Together, these point to a small gain.",
        "Little is left to gain from the skipped files, which took 1% of the CPU time.",
    ]


@pytest.mark.parametrize(
    ("share", "figures"), [(0.37, {}), (0.66, {"busiest": {"search": 0.6}}), (0.82, {"hot_bytes": 9 << 10})]
)
def test_other_searches_of_ripgrep_also_end_in_a_verdict(share, figures):
    found = sentences(manifest(optimized("/bin/rg", share, **figures), kernel=1 - share))
    assert "a small gain" in found[-1] and ("cannot exceed 1.59" in found[0]) == (share < 0.5)


def test_no_cause_is_named_that_does_not_hold():
    found = sentences(manifest(optimized("/bin/app", 0.95), kernel=0.03, generated=0.02))
    assert found == [
        "The optimized file, app, took 95% of the CPU time.",
        "app spreads 90% of its instructions over 100 KiB of code, more than the instruction cache holds. "
        "Such code tends to gain from a better layout.",
    ]


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"hot_bytes": 3 << 20}, "3.0 MiB of code, more than the instruction cache holds. Such code gains the most"),
        ({"hot_bytes": 20 << 10}, "app runs 90% of its instructions in 20 KiB of code. That already fits"),
        ({"hot_bytes": 90, "busiest": {"f": 0.97}}, "97% of its instructions in one function, f, which has 90 bytes."),
        ({"busiest": {"_ZN2vm3runEv at 0x10": 0.6}}, "in one function, vm::run() at 0x10. The gain rests on"),
        ({"busiest": {"f" * 5000: 0.6}}, f"in one function, {'f' * 60}[...]"),
        ({"hot_bytes": 3 << 20, "taken_branches_after": 79 * 10**6}, "saves only 21% of its taken branches"),
        ({"taken_branches_after": 101 * 10**6}, "saves none of its taken branches"),
        ({"hot_bytes": 90, "executed_covered": 0.4}, "Only 40% of the instructions of app run in moved code"),
    ],
)
def test_the_counts_of_the_leading_file_give_one_cause(figures, expected):
    minor = optimized("/lib/minor.so", 0.1, **figures)
    _, cause = sentences(manifest(optimized("/bin/app", 0.9, **figures), minor))
    assert expected in cause


def test_time_out_of_reach_is_named_largest_first():
    files = optimized("/bin/java", 0.1), refused("/a/tool", 0.15), refused("/b/tool", 0.05), unchosen("/lib/z.so", 0.08)
    assert sentences(manifest(*files, kernel=0.12, generated=0.5)) == [
        "The optimized file, java, took 10% of the CPU time, so the speed-up cannot exceed 1.12.",
        "50% of the CPU time went to generated code, such as a JIT's, which is in no file to rewrite.",
        "20% of the CPU time went to /a/tool and 1 other file, which could not be optimized.",
        "12% of the CPU time went to the kernel, which hotfold cannot change.",
        "8% of the CPU time went to z.so, which this job did not choose; see --include and --exclude.",
    ]


def test_without_an_optimized_file_that_ran_no_gain_is_promised():
    many = [unchosen(f"/bin/{number}", 1 / 300) for number in range(300)]
    assert sentences(manifest(*many)) == [
        "No file was optimized, so nothing gets faster.",
        "100% of the CPU time went to 300 files, which this job did not choose; see --include and --exclude.",
    ]
    first, _ = sentences(manifest(optimized("/bin/earlier", 0, hot_bytes=90), *many))
    assert first.endswith("took no measurable part of this command's CPU time, so it does not get faster.")
    assert sentences(manifest()) == ["No file was optimized, so nothing gets faster."]


def test_the_shares_of_a_short_command_are_called_rough():
    assert "these shares are rough" in sentences(manifest(kernel=1.0, cpu_seconds=0.004))[-1]


def test_names_cannot_steer_the_terminal():
    name = "a\x1b[2J\n\udcff"
    found = sentences(manifest(optimized(f"/{name}1", 0.5, busiest={name: 0.8}), refused(f"/{name}2", 0.5)))
    assert "".join(found).isprintable() and "".join(found).count(r"a\x1b[2J\n\udcff") == 4


@given(st.floats(0, 0.989))
def test_a_bound_is_never_rounded_down(share):
    assert 1 - 1e-6 <= float(most_speedup(share)) * (1 - share) < 1.1


def test_bounds_that_are_known():
    assert [most_speedup(share) for share in (0, 0.2, 0.5, 0.9, 0.995, 1)] == ["1.00", "1.25", "2.0", "10", None, None]


@given(st.lists(st.binary(max_size=12) | st.text("a '\"\\$`!*~\né\u202e7").map(str.encode), min_size=1))
def test_the_shell_reads_a_shown_word_back(words):
    words = [word.replace(b"\0", b"") for word in words]
    shown = " ".join(shell_word(os.fsdecode(word)) for word in words)
    assert shown.isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf '%s\\0' {shown}"]).split(b"\0")[:-1] == words
