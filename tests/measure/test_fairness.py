"""Every run of `bench` gets the same input and the same conditions, and its results are compared."""

import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

import hotfold
from hotfold.measure.demand import CpuDemand
from hotfold.measure.timing import on_one_core
from hotfold.report.comparison import compared


@pytest.fixture
def readers(script):
    """They fail without their input, and differ with it."""
    Path("input").write_text("one\n" * 50_000)
    return [script(name, f'test "$(wc -l)" = 50000 && echo {name}') for name in "ab"]


@pytest.mark.parametrize("how", ["redirected", "piped", "named"])
def test_every_run_gets_the_input(readers, how, cli):
    with open("input") as stream:
        options = {"redirected": {"stdin": stream}, "piped": {"input": stream.read()}}.get(how, {"input": "other"})
        stream.seek(0)
        words = "--rounds", 2, *["--stdin", "input"] * (how == "named"), "--json", "--", "{}"
        assert json.loads(cli("bench", *readers, *words, status=1, **options).stdout)["outputs"] == "differ"


@pytest.mark.parametrize(("awake", "wanted", "several"), [(0.03, 0.04, False), (0.03, 0.06, True), (3, 4, True)])
def test_a_parent_that_queues_behind_its_child_is_no_second_core(awake, wanted, several):
    assert CpuDemand(0, awake, wanted, samples=20).uses_several_cores(awake, awake) == several


def test_a_missing_input_is_named(readers):
    with pytest.raises(hotfold.HotfoldError, match="Cannot read absent"):
        hotfold.bench(*readers, ["{}"], stdin="absent")


def test_a_pipe_that_stays_silent_is_not_waited_for(script, open_pipe):
    program = script("a", "cat")
    assert "taken to have ended" in hotfold.bench(program, program, ["{}"], rounds=2).notes[0]


def test_a_pipe_that_no_run_reads_is_left_for_the_callers_loop(script, open_pipe):
    open_pipe.write(b"next name\n")
    open_pipe.close()
    program = script("a", "sleep 0.05")
    hotfold.bench(program, program, ["{}"], rounds=2)
    assert os.read(0, 100) == b"next name\n"


def test_a_pipe_that_goes_on_after_that_is_an_error(script, open_pipe):
    def write_late(step, *_):
        if step == "Timing":
            open_pipe.write(b"late")

    program = script("a", "cat")
    with pytest.raises(hotfold.HotfoldError, match="went on after a pause"):
        hotfold.bench(program, program, ["{}"], rounds=2, progress=write_late)


def test_a_pipe_that_is_named_is_waited_for(script, open_pipe):
    threading.Timer(1.5, lambda: (open_pipe.write(b"late"), open_pipe.close())).start()
    program = script("a", "grep late")
    assert hotfold.bench(program, program, ["{}"], rounds=2, stdin="-").outputs == "same"


def test_runs_that_share_a_file_do_not_overlap_and_are_not_called_the_same(script, tmp_path):
    Path("results").mkdir()
    programs = [script(name, f"echo {name} > results/out") for name in "ab"]
    result = hotfold.bench(*programs, ["{}"], rounds=2)
    assert (result.mode, result.outputs, result.compared) == ("elapsed", "none", ["exit status"])
    assert result.shared_files == [str(tmp_path / "results/out")]
    text = "\n".join(compared(result, "A", "B"))
    assert "results/out" in text and "--check-file" in text and "the same" not in text
    assert "do so at once" in hotfold.bench(*programs, ["{}"], rounds=2, mode="interleaved").notes[0]


def test_files_of_a_runs_own_are_not_shared(script):
    program = script("a", 'echo 1 > "own.$$"; rm "own.$$"; exec 3<>"$1"; cat "$1" > /dev/null')
    Path("read").touch()
    assert hotfold.bench(program, program, ["{}", "read"], rounds=2).shared_files == []


def test_check_files_are_compared_in_every_round(script):
    second = script("b", 'echo >> count; test "$(wc -l < count)" -lt 3; echo $? > out')
    result = hotfold.bench(script("a", "echo 0 > out"), second, ["{}"], rounds=2, check_files="out", mode="interleaved")
    assert (result.files, result.mode) == ({"out": "differ"}, "elapsed")


def test_a_busy_core_does_not_look_like_waiting(burners):
    with on_one_core(), subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival:
        try:
            assert hotfold.bench(*burners, ["{}"], rounds=2).mode == "interleaved"
        finally:
            rival.kill()


def test_work_for_several_cores_is_timed_by_the_clock_even_on_one(burners):
    with on_one_core():
        assert hotfold.bench(*burners, ["sh", "-c", "$0 & $0 & $0; wait", "{}"], rounds=2).mode == "elapsed"


def test_no_side_runs_in_place_or_keeps_its_copy(script, tmp_path):
    programs = [script(name, f'stat -c "{name} %n %z" "$0" >> log') for name in "ab"]
    hotfold.bench(*programs, ["{}"], rounds=2)
    runs = Path("log").read_text().splitlines()[-6:]
    assert len(set(runs)) == 6 and sorted(run[0] for run in runs) == [*"aaaabb"]
    assert not any(Path(run.split()[1]).parent == tmp_path for run in runs)


@pytest.mark.parametrize(
    "words",
    [
        ["optimize", "a", "b", "-o", "out"],
        ["record", "a", "b", "-o", "out"],
        ["bench", "a", "a", "b"],
        ["app", "bench", "folder", "b"],
    ],
    ids=lambda words: words[0],
)
def test_a_stray_word_before_the_dashes_is_not_run(words, script, cli):
    script("a", ""), script("b", "touch ran")
    environment = {**os.environ, "PATH": f".:{os.environ['PATH']}"}
    assert "Unexpected b before --" in cli(*words, "--", "true", status=2, env=environment).stderr
    assert not os.path.exists("ran")


@pytest.mark.parametrize(("then", "shared"), [("", "new/deep/result"), ("rm -r new", "new")])
def test_a_folder_that_the_runs_make_is_watched_too(then, shared, script, tmp_path):
    program = script("a", f"mkdir -p new/deep; echo 1 > new/deep/result; {then}")
    result = hotfold.bench(program, program, ["{}"], rounds=2)
    assert result.mode == "elapsed" and str(tmp_path / shared) in result.shared_files


def test_a_file_that_only_the_input_names_is_noticed(script, tmp_path_factory):
    target = tmp_path_factory.mktemp("far") / "result"
    Path("input").write_text(f"{target}\n")
    program = script("a", 'read name; echo 1 > "$name"')
    assert hotfold.bench(program, program, ["{}"], rounds=2, stdin="input").shared_files == [str(target)]
