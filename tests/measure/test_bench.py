"""What `bench` says. No test depends on how fast anything runs: the clock is replaced where a verdict needs one."""

import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hotfold
from hotfold.measure import compare
from hotfold.measure.launch import Launch
from hotfold.measure.ratio import ratio
from hotfold.measure.timing import Run, interleaved, rounds_of
from hotfold.report import summary


@pytest.fixture
def script(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return write


def test_the_interval_is_students():
    found = ratio([math.exp(each) for each in (0.1, 0.2, 0.3)], [1, 1, 1])
    margin = 4.30 * 0.1 / math.sqrt(3)
    assert found == pytest.approx([math.exp(0.2), math.exp(0.2 - margin), math.exp(0.2 + margin)])


@given(st.lists(st.tuples(st.floats(0.01, 100), st.floats(0.01, 100)), min_size=2, max_size=40))
def test_swapping_the_programs_inverts_the_ratio(pairs):
    first, second = zip(*pairs, strict=True)
    assert ratio(first, second).low == pytest.approx(1 / ratio(second, first).high)


@pytest.mark.parametrize(
    ("second", "again", "verdict"),
    [
        ([0.90, 0.91, 0.90], [1, 1, 1], "is faster than"),
        ([1.20, 1.21, 1.20], [1, 1, 1], "is slower than"),
        ([0.95, 1.04, 0.99], [1, 1, 1], "no measurable difference"),
        ([0.98, 0.98, 0.98], [0.98, 0.98, 0.98], "no measurable difference"),
    ],
)
def test_verdicts(second, again, verdict, monkeypatch):
    rounds = [[Run(each, each, 0, 0, b"", "") for each in (1, *times)] for times in zip(second, again, strict=True)]
    monkeypatch.setattr(
        compare, "time_programs", lambda runs, *_: Path(runs[2].own_path).read_bytes() and (rounds, "interleaved")
    )
    assert verdict in summary.compared(compare.bench(__file__, __file__, ["{}"]), "A", "B")[0]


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
