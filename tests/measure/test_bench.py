"""What `bench` says. No test depends on how fast anything runs: the clock is replaced where a verdict needs one."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hotfold
from hotfold.measure.compare import comparison_of
from hotfold.measure.launch import Launch
from hotfold.measure.ratio import paced_ratio, ratio
from hotfold.measure.rounds import Timings
from hotfold.measure.timing import Run, interleaved, rounds_of
from hotfold.measure.verdict import batches_of
from hotfold.report.comparison import compared


def test_the_interval_is_students():
    found = ratio([math.exp(each) for each in (0.1, 0.2, 0.3)], [1, 1, 1])
    margin = 4.30 * 0.1 / math.sqrt(3)
    assert found == pytest.approx([math.exp(0.2), math.exp(0.2 - margin), math.exp(0.2 + margin)])


@given(st.lists(st.tuples(st.floats(0.01, 100), st.floats(0.01, 100)), min_size=2, max_size=40))
def test_swapping_the_programs_inverts_the_ratio(pairs):
    first, second = zip(*pairs, strict=True)
    assert ratio(first, second).low == pytest.approx(1 / ratio(second, first).high)


def timed(second, again, min_speedup=None):
    rounds = [[Run(each, each, 0, 0, b"", "") for each in (1, *times)] for times in zip(second, again, strict=True)]
    return comparison_of(Timings("interleaved", rounds, digests=[[], [], []]), [], min_speedup)


@pytest.mark.parametrize(
    ("second", "again", "verdict", "reason"),
    [
        ([0.90, 0.91, 0.90], [1, 1, 1], "is faster than", "3 rounds"),
        ([1.20, 1.21, 1.20], [1, 1, 1], "is slower than", "3 rounds"),
        ([0.95, 1.04, 0.99], [1, 1, 1], "no measurable difference", "The interval holds 1"),
        ([0.94, 0.94, 0.94], [0.96, 0.96, 0.96], "no measurable difference", "by 4.2% from a copy of itself"),
    ],
)
def test_verdicts(second, again, verdict, reason):
    lines = compared(timed(second, again), "A", "B")
    assert verdict in lines[0] and reason in lines[1]


@pytest.mark.parametrize(
    ("second", "again", "least", "is_reached"),
    [
        ([0.90, 0.91, 0.90], [1, 1, 1], 1.05, True),
        ([0.90, 0.91, 0.90], [1, 1, 1], 1.10, False),  # The estimate is above it, and the low end is not.
        ([0.90, 0.91, 0.90], [0.9, 0.9, 0.9], 1.05, False),
        ([1.10, 1.11, 1.10], [1, 1, 1], 0.5, False),
    ],
)
def test_min_speedup_needs_a_measurable_gain_whose_low_end_reaches_it(second, again, least, is_reached):
    assert timed(second, again, least).reached is is_reached


def test_rounds_on_the_same_copies_count_as_one_measurement():
    """Each set of copies is lucky or unlucky. Taken as 150 measurements, this would be a gain."""
    second = [(0.96, 1.025)[number % 2] for number, batch in enumerate(batches_of(150)) for _ in batch]
    assert len(second) == 150 and ratio([1] * 150, second).low > 1 and not timed(second, [1] * 150).measurable


def test_the_pace_takes_a_change_of_the_machines_speed_out():
    paces = [1.3, 1.1, 1.4, 0.9, 1.2, 1.25, 1.0, 1.35]
    times = [1.1 * pace**0.8 for pace in paces]
    assert paced_ratio(times, [1] * 8, paces) == pytest.approx([1.1] * 3)
    assert paced_ratio(times, [1] * 8, [1] * 8) == ratio(times, [1] * 8)


@pytest.mark.parametrize("mode", ["interleaved", "elapsed"])
def test_json_has_an_interval(mode, script, cli):
    words = script("a", "echo 1"), script("b", "echo 1"), "--rounds", "3", "--mode", mode, "--json", "--", "{}"
    result = json.loads(cli("bench", *words).stdout)
    assert result["low"] <= result["speedup"] <= result["high"] and (result["outputs"], result["mode"]) == (
        "same",
        mode,
    )


@pytest.mark.parametrize("has_placeholder", [True, False])
def test_it_says_when_outputs_differ_or_a_run_fails(has_placeholder, script, cli):
    first = script("a", "echo 1")
    command = "--rounds", "2", "--", "{}" if has_placeholder else first
    assert "differ" in cli("bench", first, script("b", "echo 2"), *command, status=1).stderr
    error = cli("bench", first, script("c", "echo broken >&2; exit 4"), *command, status=1).stderr
    assert "/c failed with status 4" in error and "broken" in error


def test_output_that_never_repeats_is_not_compared(script):
    program = script("a", "echo $$")
    assert hotfold.bench(program, program, ["{}"], rounds=2).outputs == "vary"


def test_a_program_that_waits_is_timed_by_the_clock(script):
    program = script("a", "exec sleep 0.1")
    assert hotfold.bench(program, program, ["{}"], rounds=2).mode == "elapsed"


def test_rounds_rotate_and_results_keep_their_order():
    starts = []

    def method(launches):
        starts.append(launches[0].command[-1])
        return interleaved(launches)

    rounds = rounds_of([Launch(["sh", "-c", "exit $0", str(status)]) for status in range(3)], 3, method)
    assert [[run.status for run in runs] for runs in rounds] == [[0, 1, 2]] * 3 and starts == ["0", "1", "2"]


def test_a_command_that_runs_neither_is_refused(script, cli):
    assert "never ran" in cli("bench", script("a", ""), script("b", ""), "--rounds", "2", "--", "true", status=1).stderr


@pytest.mark.parametrize(
    ("first", "second", "match"),
    [("echo 1 >>$1", "echo 1 >>$1", "same"), ("echo 1 >>$1", "echo 2 >>$1", "differ"), ("echo 1 >>$1", "", "differ")],
)
def test_check_files_are_compared_and_left_as_the_first_wrote_them(first, second, match, script, cli, tmp_path):
    log = tmp_path / "log"
    log.write_text("0\n")
    words = script("a", first), script("b", second), "--rounds", "2", "--check-file", log, "--json", "--", "{}", log
    assert json.loads(cli("bench", *words, status=match != "same").stdout)["files"] == {str(log): match}
    assert log.read_text() == "0\n1\n"


def test_a_programs_own_path_is_no_difference(script):
    assert hotfold.bench(script("a", "echo $0"), script("b", "echo $0"), ["{}"], rounds=2).outputs == "same"
