"""uftrace expects one segment of code: in outputs, and in a file that hotfold never touched."""

import subprocess

import pytest
from rewriting import Trained, build, stripped, tool
from tracing.tracers import CALLS, uftrace_calls, with_second_segment


def test_uftrace_by_itself_faults_in_a_second_segment(tmp_path):
    source = """
        __attribute__((noipa, section(".second"))) int far(int x) { return x * x + 1000; }
        int main(void) { return far(0) != 1000; }
    """
    program = with_second_segment(tmp_path / "program", source, "gcc -O2")
    tool(program)
    run = subprocess.run(["uftrace", "record", "-P", ".", program], capture_output=True, text=True, cwd=tmp_path)
    assert "Segmentation fault" in run.stderr


@pytest.mark.parametrize(
    ("command", "prepare", "settings"),
    [
        ("gcc -O2", lambda program: program, {}),
        ("gcc -O2 -rdynamic -no-pie -fcf-protection", stripped, {"split": "all"}),
    ],
)
def test_uftrace_runs_an_output_and_hooks_what_stayed(command, prepare, settings, tmp_path):
    trained = Trained(prepare(build(tmp_path / "program", CALLS, command)))
    output, result = trained.optimize(skip=["inlinable"], **settings)
    expected = uftrace_calls(trained.program, options=["-P", "."])["inlinable"]
    assert result.functions_rewritten > 8 and expected == 358
    assert uftrace_calls(output, options=["-P", "."])["inlinable"] == expected
    assert uftrace_calls(trained.counting, options=["-P", "."])["getenv"] == 162
