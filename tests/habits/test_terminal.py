"""How the commands behave in a shell."""

import os
import pty
import re
import signal
import subprocess
import time
from contextlib import suppress
from importlib.metadata import version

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


@pytest.mark.parametrize("tool", ["hotfold", "hotfold-bolt", "hotfold-merge-fdata"])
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


@pytest.mark.parametrize("command", ["hotfold profile show {1} --binary {0}", "hotfold-bolt {0} -o {0}.fast -data {1}"])
def test_a_reader_that_leaves_early_causes_no_complaint(machine, command):
    closed, pipe = os.pipe()
    os.close(closed)
    words = command.format(machine, tools.recorded(machine)).split()
    assert subprocess.run(words, stdout=pipe, stderr=subprocess.PIPE, env=TERMINAL, timeout=60).stderr == b""
    os.close(pipe)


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
