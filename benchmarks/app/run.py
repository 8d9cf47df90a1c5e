"""Optimize stock applications with one command each, and time them on input that they were not trained on."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import debian_root
import lxml_wheel
from debian_root import PROJECT, WORK

from hotfold.measure.timing import cpu_name

WORKLOADS = Path(__file__).resolve().with_name("workloads")
HOTFOLD = [sys.executable, "-m", "hotfold"]
SOCKET = Path(tempfile.gettempdir(), f"bench-app-{os.getuid()}.socket")


class Application(NamedTuple):
    train: list
    judge: list
    target: float
    most_runs: float = float("inf")
    """The job's CPU time, over that of one training run."""
    most_bytes: float = float("inf")


def compiler(name, **targets):
    output, examples = WORK / f"{name}.o", PROJECT / "examples"
    train = ["--check-file", output, "--", name, "-w", "-O2", "-c", examples / "train.cpp", "-o", output]
    # Runs that take turns cannot share a file, so each writes one of its own and prints it.
    printing = 'object=$(mktemp) && "$@" -o "$object" && cat "$object" && rm "$object"'
    judge = ["--", "sh", "-c", printing, "sh", name, "-w", "-O2", "-c", examples / "judge.cpp"]
    return Application(train, judge, **targets)


def ruby(*flags):
    return Application([*flags, "--", "ruby", WORKLOADS / "train.rb"], ["--", "ruby", WORKLOADS / "judge.rb"], 1.10)


APPLICATIONS = {
    "clang": compiler("clang++-22", target=1.35, most_runs=70, most_bytes=4e9),
    "g++": compiler("g++", target=1.12),
    "ruby": ruby(),
    "ruby-exports": ruby("--promote-exports"),
    "redis": Application(
        ["--exclude", "redis-benchmark", "--", WORKLOADS / "train-redis.sh", SOCKET],
        [
            *("--server", f"redis-server --port 0 --unixsocket {SOCKET} --save ''"),
            *("--ready", f"redis-cli -s {SOCKET} ping", "--", WORKLOADS / "judge-redis.sh", SOCKET),
        ],
        1.07,
    ),
}


class Cost(NamedTuple):
    output: bytes
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def cost_of(command):
    """Memory is the proportional set size of all its processes together, polled twice a second."""
    started, before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output) as job:
        while job.returncode is None:
            peak = max(peak, tree_bytes(job.pid))
            with suppress(subprocess.TimeoutExpired):
                job.wait(0.5)
        if job.returncode:
            sys.exit(f"{command} failed.")
        output.seek(0)
        return Cost(output.read(), time.perf_counter() - started, sum(os.times()[2:4]) - before, peak)


def tree_bytes(process):
    with suppress(OSError, ValueError):
        words = Path(f"/proc/{process}/smaps_rollup").read_text().split()
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        return (int(words[words.index("Pss:") + 1]) << 10) + sum(map(tree_bytes, children))
    return 0


def measure(name, application, rounds):
    """Prints a row, and returns whether it meets its targets."""
    folder = WORK / name
    shutil.rmtree(folder, ignore_errors=True)
    optimize = [*HOTFOLD, "app", "optimize", "--json", "-o", folder, *application.train]
    training = application.train[application.train.index("--") + 1 :]
    # The machine's speed drifts, so the unit of cost is measured on both sides of the job.
    *before, job, after, again = map(cost_of, (training, training, optimize, training, training))
    one_run, refresh = statistics.mean(each.cpu_seconds for each in (*before, after, again)), cost_of(optimize)
    files = [Path(file["path"]).name for file in json.loads(job.output)["files"] if file["state"] == "optimized"]
    bench = [*HOTFOLD, "app", "bench", "--json", "--rounds", str(rounds), folder, *application.judge]
    timed = json.loads(subprocess.run(bench, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout)
    runs = job.cpu_seconds / one_run
    is_met = timed["measurable"] and timed["speedup"] >= application.target
    is_met &= runs <= application.most_runs and job.peak_bytes <= application.most_bytes
    cells = [
        name,
        f"{timed['speedup']:.3f} ({timed['low']:.3f} to {timed['high']:.3f})",
        f"{timed['noise']:.3f}",
        f"{job.seconds:.0f} s, {job.cpu_seconds:.0f} s of CPU ({runs:.0f} runs), {job.peak_bytes / 1e9:.1f} GB",
        f"{refresh.seconds:.0f} s",
        ", ".join(files),
        "met" if is_met else "MISSED",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(APPLICATIONS)}, lxml or debian")
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    print(
        f"{cpu_name()}\n| application | speed-up | against itself | the job | a refresh | files | targets |", flush=True
    )
    benchmarks = {name: partial(measure, name, each, arguments.rounds) for name, each in APPLICATIONS.items()}
    benchmarks |= {"lxml": partial(lxml_wheel.main, arguments.rounds), "debian": debian_root.main}
    met = [benchmarks[name]() for name in arguments.names or benchmarks]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
