"""Run hotfold and BOLT on a subject, and note what that cost."""

import json
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from subjects import ENVIRONMENT

_LAYOUT = (
    "-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-all-cold -split-eh "
    "-jump-tables=move -use-gnu-stack"
)
BOLT_TUNINGS = {
    "bolt-layout": _LAYOUT,
    "bolt-32B": f"{_LAYOUT} --x86-branches-within-32B-boundaries",
    "bolt-all": f"{_LAYOUT} -indirect-call-promotion=calls -inline-small-functions -plt=hot -peepholes=all -hugify",
}


def _memory_of_tree(process):
    """Proportional set size, so that what forked workers share counts once."""
    total = 0
    with suppress(OSError, IndexError):
        total += int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) << 10
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(map(_memory_of_tree, children.read_text().split()))
    return total


def _cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def costed(command, log):
    """Elapsed time; and of all its processes together, user and system time and the peak of memory.

    Memory is sampled at least five times a second.
    """
    with open(log, "w") as stream:
        start, cpu_before, peak = time.perf_counter(), _cpu_seconds_of_children(), 0
        child = subprocess.Popen(command, stdout=stream, stderr=subprocess.STDOUT)
        while child.poll() is None:
            peak = max(peak, _memory_of_tree(child.pid))
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.2 if time.perf_counter() > start + 1 else 0.02)
    if child.returncode:
        sys.exit(f"{command[0]} failed; see {log}")
    return {"seconds": time.perf_counter() - start, "cpu": _cpu_seconds_of_children() - cpu_before, "peak": peak}


def _train(subject, program):
    subprocess.run(subject.command("train", program), env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)


def hotfold(*words):
    return [sys.executable, "-m", "hotfold", *words]


def hotfold_profile(subject, program):
    counting, profile = program.with_name("hotfold-counting"), program.with_name("hotfold.prof")
    profile.unlink(missing_ok=True)
    step = costed(hotfold("instrument", program, "-o", counting, "--profile", profile), f"{counting}.log")
    _train(subject, counting)
    return step


def run_hotfold(subject, program):
    output, log = program.with_name("hotfold"), program.with_name("hotfold.log")
    command = hotfold("optimize", program, "-o", output, "--profile", program.with_name("hotfold.prof"), "--json")
    cost = {"instrument": hotfold_profile(subject, program), "optimize": costed(command, log)}
    return cost | json.loads(log.read_text())


def bolt_instrument(linked, counting, profile):
    command = ["llvm-bolt-22", linked, "-instrument", f"-instrumentation-file={profile}", "-o", counting]
    return costed([*command, "-runtime-instrumentation-lib=/usr/lib/llvm-22/lib/libbolt_rt_instr.a"], f"{counting}.log")


def bolt_optimize(linked, output, profile, tuning):
    command = ["llvm-bolt-22", linked, "-o", output, f"-data={profile}", *BOLT_TUNINGS[tuning].split()]
    return costed([*command, "-runtime-hugify-lib=/usr/lib/llvm-22/lib/libbolt_rt_hugify.a"], f"{output}.log")


def run_bolt(subject, linked, tunings):
    """The cost of optimizing is that of the cheapest tuning."""
    counting, profile = linked.with_name("bolt-counting"), linked.with_name("bolt.fdata")
    instrumenting = bolt_instrument(linked, counting, profile)
    _train(subject, counting)
    steps = [bolt_optimize(linked, linked.with_name(name), profile, name) for name in tunings]
    return {"instrument": instrumenting, "optimize": min(steps, key=lambda step: step["cpu"]), "tunings": tunings}
