"""The CPU time of real builds with `hotfold cc --contexts`, over that with plain clang. The two take turns."""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "binary"))

from sources import DEBIAN, SOURCE_SUBJECTS

from hotfold.llvm.ir.toolchain import find_clang
from hotfold.measure.ratio import ratio
from hotfold.measure.timing import cpu_name

HOTFOLD = Path(sys.executable).with_name("hotfold")
# An installed package has its bytecode.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
BUILDS = {
    "Lua's make": ("lua-source", "lua5.4", 'make -C src lua CC="$CC" SYSCFLAGS=-DLUA_USE_POSIX'),
    "SQLite's configure": ("sqlite-source", "sqlite3", "./configure --disable-tcl"),
}


def cpu_seconds(package, command, compiler):
    with tempfile.TemporaryDirectory() as scratch:
        tree = shutil.copytree(DEBIAN / package, Path(scratch, "tree"), ignore=shutil.ignore_patterns("test", "*.o"))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            command, shell=True, cwd=tree, env=ENVIRONMENT | {"CC": compiler}, capture_output=True, check=True
        )
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(cpu_name())
    for name, (subject, package, command) in BUILDS.items():
        next(each for each in SOURCE_SUBJECTS if each.name == subject).library()  # Fetches the package.
        compilers = (find_clang(), f"{HOTFOLD} cc --contexts")
        times = [[cpu_seconds(package, command, compiler) for compiler in compilers] for _ in range(rounds)]
        plain, ours = zip(*times, strict=True)
        print(f"{name}: {min(plain):.1f} s with clang; with hotfold, times {ratio(ours, plain)}")


if __name__ == "__main__":
    main()
