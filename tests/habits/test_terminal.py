"""How the commands behave in a shell."""

import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest
from fit import tools

import hotfold

TERMINAL = {
    **{name: value for name, value in tools.ENVIRONMENT.items() if "COLOR" not in name},
    "TERM": "xterm-256color",
}
COLOUR = re.compile(r"\x1b\[(\d+;)*(3|9)\d(;\d+)*m")
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return tools.compiled(tmp_path_factory.mktemp("terminal") / "machine")


def on_terminal(*command, interrupt_at=None, **environment):
    """The status and the text. Ctrl-C goes to the whole process group, as a terminal sends it."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    child = subprocess.Popen(list(map(str, command)), env=TERMINAL | environment, start_new_session=True, **streams)
    os.close(theirs)
    text = ""
    # Reading ends only once no process is left that holds the terminal.
    with open(ours, "rb", buffering=0) as stream, suppress(OSError):
        while data := stream.read(4096):
            text += data.decode(errors="replace")
            if interrupt_at and interrupt_at in text:
                time.sleep(0.2)
                os.killpg(child.pid, signal.SIGINT)
                interrupt_at = None
    return child.wait(), text


@pytest.mark.parametrize("tool", ["hotfold", "hotfold-bolt", "hotfold-perf2bolt", "hotfold-merge-fdata"])
def test_version(tool):
    assert tools.run(tool, "--version").stdout.startswith(f"hotfold {version('hotfold')}")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("hotfold opt", "optimize"),
        ("hotfold profile re", "reset"),
        ("hotfold optimize a --tail-duplication mo", "moderate"),
    ],
)
def test_bash_completes_commands_and_choices(line, offered):
    script = f"""eval "$(hotfold --show-completion)"; COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
        "$(complete -p hotfold | grep -o '_hotfold\\w*')" hotfold; echo "${{COMPREPLY[@]}}" """
    assert tools.run("bash", "-ec", script).stdout.split() == [offered]


def test_a_terminal_gets_progress_and_colour_unless_no_color_is_set(machine, tmp_path):
    command = "hotfold", "optimize", machine, "-o", tmp_path / "fast", "--", "{}"
    (status, coloured), (_, plain) = on_terminal(*command), on_terminal(*command, NO_COLOR="1")
    assert status == 0 and "Optimizing" in coloured and "Optimizing" in plain
    assert COLOUR.search(coloured) and not COLOUR.search(plain)


def test_a_pipe_gets_only_the_result(machine, tmp_path):
    result = tools.run("hotfold", "optimize", machine, "-o", tmp_path / "fast", "--", "{}", env=TERMINAL)
    assert result.stderr == "" and "Wrote and verified" in result.stdout
    assert not re.search("\x1b|Optimizing|Training", result.stdout)


@pytest.fixture(scope="module")
def counts(machine):
    return tools.recorded(machine)


@pytest.mark.parametrize(
    ("command", "unbuffered"),
    [
        ("hotfold profile show {1} --binary {0}", ""),
        ("hotfold profile show {1} --binary {0} --json", "1"),
        ("hotfold --help", ""),
        ("hotfold-bolt {0} -o {0}.fast -data {1}", ""),
        ("hotfold-merge-fdata --version", "1"),
        ("hotfold-merge-fdata {1}", ""),
    ],
)
def test_a_full_output_gets_a_sentence_and_a_reader_that_left_none(machine, counts, command, unbuffered):
    closed, pipe = os.pipe()
    os.close(closed)
    words = command.format(machine, counts).split()
    options = {"stderr": subprocess.PIPE, "env": TERMINAL | {"PYTHONUNBUFFERED": unbuffered}, "timeout": 60}
    with open(pipe, "wb") as left, open("/dev/full", "wb") as full:
        results = [subprocess.run(words, stdout=stream, **options) for stream in (left, full)]
    assert [(result.returncode, result.stderr) for result in results] == [
        (1, b""),
        (1, b"hotfold: Cannot write to standard output: No space left on device.\n"),
    ]


def test_closed_or_full_streams_leave_the_status_right():
    assert "Bad file descriptor" in tools.run("sh", "-c", "hotfold --version >&-", status=1).stderr
    tools.run("sh", "-c", "hotfold --no-such-flag 2>/dev/full", status=2)
    assert tools.run("sh", "-c", "hotfold profile reset /nowhere 2>&-", status=1).stdout == ""


# Its two workers print their IDs, wait for input, print them again, and hand over more than a pipe holds.
BUSY_WORKERS = """
import os
from hotfold.cli.output import entry_point
from hotfold.support.files import scratch_folder
from hotfold.support.parallel import map_in_parallel
os.sched_getaffinity = lambda process: {0, 1}
def work(item):
    os.write(1, b"%d\\n" % os.getpid())
    os.read(0, 1)
    os.write(1, b"%d\\n" % os.getpid())
    return bytes(1 << 24)
with entry_point(), scratch_folder():
    map_in_parallel(work, range(8), "", lambda *_: None, batch=1)
"""


@pytest.fixture
def busy(tmp_path):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", BUSY_WORKERS], env={"TMPDIR": tmp_path}, text=True, **streams) as job:
        yield job, [int(job.stdout.readline()) for _ in range(2)]
        job.kill()


def state_of(process):
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_workers_end_with_their_parent_which_cleans_up_if_it_can(busy, number, tmp_path):
    job, workers = busy
    job.send_signal(number)
    status = job.wait(60)
    wait_until(lambda: {state_of(worker) for worker in workers} == {"Z"})
    assert job.stderr.read() == ""
    if number != signal.SIGKILL:
        assert status == 128 + number and not list(tmp_path.iterdir())


def test_a_worker_killed_in_the_middle_of_a_result_gives_a_sentence(busy):
    job, workers = busy
    job.send_signal(signal.SIGSTOP)
    wait_until(lambda: state_of(job.pid) == "T")
    job.stdin.close()
    wait_until(lambda: int(job.stdout.readline()) == workers[0])
    wait_until(lambda: state_of(workers[0]) == "S")
    os.kill(workers[0], signal.SIGKILL)
    job.send_signal(signal.SIGCONT)
    assert job.wait(60) == 1
    assert job.stderr.read() == "hotfold: A worker process was killed, most likely for lack of memory.\n"


@pytest.mark.parametrize(
    ("command", "step"),
    [
        ("hotfold optimize {machine} -o {out} -- {{}} 2000000000", "Training"),
        ("hotfold instrument /usr/bin/perl -o {out} --profile {out}.prof", "Adding counters"),
        ("hotfold-bolt /usr/bin/perl -instrument -instrumentation-file={out}.prof -o {out}", "Adding counters"),
    ],
)
def test_ctrl_c_stops_everything_and_leaves_nothing(machine, tmp_path, command, step):
    words = command.format(machine=machine, out=tmp_path / "out").split()
    status, text = on_terminal(*words, interrupt_at=step, TMPDIR=str(tmp_path))
    assert status == 130 and "Traceback" not in text
    assert text.rfind(SHOW_CURSOR) > text.rfind(HIDE_CURSOR) >= 0
    assert not list(tmp_path.iterdir())


def test_ctrl_c_ends_a_recording_and_keeps_its_counts(machine, tmp_path):
    script = "{} 1000; echo ready; sleep 60"
    status, _ = on_terminal(
        "hotfold", "record", machine, "-o", tmp_path / "p", "--", "sh", "-c", script, interrupt_at="ready"
    )
    assert status == 130
    assert hotfold.show_profile(tmp_path / "p", machine).functions
