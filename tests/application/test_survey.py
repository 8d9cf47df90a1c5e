"""`app survey`, with the kernel's clock and with ptrace."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from confinement import CONTAINER, PERF, PTRACE, denying
from rewriting import build_text, tool

from hotfold.measure.sampling import can_use_clock

SPLIT = Path(__file__).parents[1] / "measure" / "programs" / "split.c"
SPIN = """
    #include <stdlib.h>
    #include <time.h>
    #include <unistd.h>
    void spin(long microseconds) {
        for (long end = clock() + microseconds; clock() < end;)
            for (int i = 0; i < 200000; i++) __asm__ volatile("");
    }
"""


@pytest.fixture(params=["allowed", "container"])
def survey(request, cli):
    def run(*command, **options):
        confine = denying(CONTAINER if request.param == "container" else (), unprivileged=True)
        report = json.loads(cli("app", "survey", "--json", "--", *command, preexec_fn=confine, **options).stdout)
        if request.param == "container" or can_use_clock_unprivileged():
            assert report["method"] == ("ptrace" if request.param == "container" else "clock")
        report["files"] = {each["path"]: each["share"] for each in report["files"]}
        total = sum(report["files"].values()) + report["kernel_share"] + report["generated_share"]
        assert total == pytest.approx(1)
        return report

    return run


def can_use_clock_unprivileged():
    return can_use_clock() and int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) <= 2


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    tool("gcc", "-O2", SPLIT, "-o", folder / "split")
    tool("gcc", "-O2", SPLIT, "-o", folder / "plugin.so", "-shared", "-fPIC", "-DLIBRARY")
    return str(folder / "split"), str(folder / "plugin.so")


def test_known_shares_are_found(survey, split):
    report = survey(*split)
    shares = [*(report["files"][path] for path in split), report["generated_share"]]
    assert [share / sum(shares) for share in shares] == pytest.approx([2 / 6, 3 / 6, 1 / 6], abs=0.14)
    assert sum(shares) > 0.6


def test_short_lived_static_children_and_orphans_count(survey, tmp_path):
    brief, orphan, script = tmp_path / "brief", tmp_path / "orphan", tmp_path / "script"
    build_text(brief, SPIN + "int main(void) { spin(1000); }", "gcc -O2 -static")
    build_text(orphan, SPIN + "int main(void) { if (!fork()) setsid(), spin(200000); }")
    script.write_text(f"#!/bin/sh\n{orphan} | cat\nfor i in $(seq 200); do {brief}; done\n")
    script.chmod(0o755)
    files = survey(script)["files"]
    assert 0.2 < files[str(brief)] / files[str(orphan)] < 5
    assert {os.path.realpath("/bin/sh"), os.path.realpath("/usr/bin/seq")} <= files.keys()


def test_a_library_that_never_ran_is_listed(survey, split, tmp_path):
    text = "#include <dlfcn.h>\nint main(int c, char **v) { return dlclose(dlopen(v[1], RTLD_NOW)); }"
    build_text(tmp_path / "loads", text)
    assert split[1] in survey(tmp_path / "loads", split[1])["files"]


def test_a_deleted_file_keeps_its_path_and_memory_files_are_generated(survey, tmp_path):
    build_text(tmp_path / "gone", SPIN + "int main(void) { spin(100000); }")
    script = """if True:
        import os
        held, memory = os.open("gone", os.O_RDONLY), os.memfd_create("code")
        os.write(memory, open("gone", "rb").read())
        os.remove("gone")
        os.execve(held, ["gone"], {}) if os.fork() and os.wait() else os.execve(memory, ["gone"], {})
    """
    report = survey(sys.executable, "-S", "-c", script, cwd=tmp_path)
    assert report["files"][str(tmp_path / "gone")] > 0.1 and report["generated_share"] > 0.1
    assert not [path for path in report["files"] if "memfd" in path or "(deleted)" in path]


def test_system_calls_are_the_kernels(survey):
    assert survey("dd", "if=/dev/urandom", "of=/dev/null", "bs=4k", "count=20000")["kernel_share"] > 0.5


def test_the_text_lists_the_files_and_the_next_command(cli, split):
    lines = cli("app", "survey", "--", *split).stdout.splitlines()
    assert lines[0] == "done" and any(line.endswith(f"%  {split[1]}") for line in lines)
    assert lines[-1] == f"  hotfold app optimize -o DIR -- '{split[0]}' '{split[1]}'"


def test_a_failure_is_an_error_unless_it_is_expected(cli):
    command = ("--json", "--", "sh", "-c", "cat; exit 3")
    failed = cli("app", "survey", *command, status=1, input="")
    assert "failed with status 3" in failed.stderr and not failed.stdout
    result = cli("app", "survey", "--ignore-failure", *command, input="read and printed")
    assert json.loads(result.stdout)["status"] == 3 and result.stderr == "read and printed"


def test_ctrl_c_shows_what_was_found():
    command = [sys.executable, "-m", "hotfold", "app", "survey", "--", "sh", "-c", "echo; exec sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "of CPU time" in process.stdout.read()
    assert process.returncode == 128 + signal.SIGINT


def test_ctrl_c_shows_it_too_before_the_keeper_has_told_of_the_start():
    """On a busy machine the command runs first. The keeper's last call before it tells is `setpgid`."""
    script = """if True:
        import os, signal, time
        from hotfold.cli.main import main
        leave_group = os.setpgid
        os.setpgid = lambda *ids: (os.kill(os.getppid(), signal.SIGINT), time.sleep(0.3), leave_group(*ids))
        main()
    """
    command = [sys.executable, "-c", script, "app", "survey", "--", "sleep", "600"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "of CPU time" in result.stdout and result.returncode == 128 + signal.SIGINT


def test_where_both_ways_are_denied_it_says_so(cli):
    result = cli("app", "survey", "--", "true", status=1, preexec_fn=denying(PERF | PTRACE))
    assert "denies both perf_event_open and ptrace" in result.stderr
