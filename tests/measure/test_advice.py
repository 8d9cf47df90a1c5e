"""What `optimize` learns by watching its command, and advises."""

import shlex
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from confinement import PERF, denying
from fit import tools

import hotfold
from hotfold.jobs.elsewhere import time_elsewhere
from hotfold.measure.sampling.shares import FileTime, TimeShares
from hotfold.report import summary

BUSY_SHELL = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return tools.compiled(tmp_path_factory.mktemp("advice") / "app")


@pytest.mark.parametrize(("check", "runs"), [(False, 1), (True, 4)])
def test_time_spent_elsewhere_is_named_without_a_further_run(app, check, runs):
    command = ["sh", "-c", f"$0 10; echo >> runs; {BUSY_SHELL}", "{}"]
    (note,) = hotfold.optimize(app, "out", command, check=check).notes
    assert f"outside {app}" in note and f"% in {Path('/bin/sh').resolve()}" in note and "hotfold app optimize" in note
    assert len(Path("runs").read_text()) == runs


@pytest.mark.parametrize("has_placeholder", [False, True])
def test_time_spent_in_the_file_needs_no_note(app, has_placeholder):
    Path("link").symlink_to(app)
    assert not hotfold.optimize("link", "out", ["{}" if has_placeholder else "./link", "3000000"]).notes


@pytest.mark.parametrize(("seconds", "notes"), [(0.05, []), (0.4, []), (20, ["80% in the kernel"])])
def test_the_kernel_is_not_blamed_for_starting_the_counting_copy(seconds, notes):
    shares = TimeShares([FileTime("/copies/app", 0.2, Counter(), False)], 0.8, 0, seconds, 1000, "clock")
    assert [note.split(": ")[1].split(".")[0] for note in time_elsewhere(shares, "app")] == notes


def test_without_the_clock_the_command_is_not_traced(app, cli):
    command = "sh", "-c", "$0 10; grep TracerPid /proc/self/status", "{}"
    assert "TracerPid:\t0\n" in cli("optimize", app, "-o", "out", "--", *command, preexec_fn=denying(PERF)).stdout


def test_without_a_command_none_is_suggested(app):
    result = hotfold.optimize(app, "out", profiles=tools.recorded(app))
    plain, _, served = summary.optimized(result, app, Path("out"), [])[-3:]
    assert plain.endswith("out -- COMMAND") and "--server" in served


def test_the_suggested_line_compares_the_same_files(app):
    command = ["sh", "-c", "$0 10 > result", "{}"]
    result = hotfold.optimize(app, "out", command, check_files=["result"])
    assert "out --check-file=result -- sh" in summary.optimized(result, app, Path("out"), command)[-1]


def test_a_server_that_was_stopped_from_outside_is_suggested_as_one(burners):
    def ask_and_stop():
        for _ in range(3000):
            if not subprocess.call([burners[0], "ready"]):
                time.sleep(1.5)
                return subprocess.call([burners[0], "quit"])
            time.sleep(0.02)

    with ThreadPoolExecutor() as pool:
        pool.submit(ask_and_stop)
        result = hotfold.optimize(burners[0], "out", ["{}", "serve"])
    words = shlex.split(summary.optimized(result, burners[0], Path("out"), ["{}", "serve"])[-1])
    assert words[4:] == ["--server", "{} serve", "--ready", "CHECK", "--", "LOAD"]
