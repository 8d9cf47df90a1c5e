"""Optimize lxml's published wheel on one workload, and time it on another."""

import shutil
import subprocess
import sys
from pathlib import Path

from debian_root import HERE, WORK

import hotfold

REQUIREMENT = "lxml==6.2.1"


def running(workload):
    return ["env", "PYTHONPATH={}", sys.executable, HERE / "workloads" / workload]


def main(rounds):
    """Whether there is a measurable gain, with the same output."""
    folder = WORK / "lxml"
    shutil.rmtree(folder, ignore_errors=True)
    download = ["pip", "download", "--quiet", "--only-binary", ":all:", "--no-deps", "--dest", folder, REQUIREMENT]
    subprocess.run([sys.executable, "-m", *download], check=True)
    (wheel,) = folder.glob("*.whl")
    with open(folder / "training.txt", "w") as printed:
        result = hotfold.optimize(wheel, folder / "fast", running("train-lxml.py"), stdout=printed)
    timed = hotfold.bench(wheel, result.output, running("judge-lxml.py"), rounds=rounds, stdin="/dev/null")
    names = ", ".join(Path(file.path).name.partition(".")[0] for file in result.files if file.state == "optimized")
    print(
        f"{REQUIREMENT}, as a wheel ({names}): speed-up {timed.speedup:.3f} ({timed.low:.3f} to {timed.high:.3f}), "
        f"against itself {timed.noise:.3f}; outputs: {timed.outputs}",
        flush=True,
    )
    return timed.measurable and timed.speedup > 1 and timed.outputs == "same"
