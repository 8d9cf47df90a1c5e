"""What counting contexts costs, and what using them gains, beside clang's own profiling.

Each program is trained on one input and timed on another. All variants run side by side, and must print the same.
"""

import argparse
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "binary"))

from sources import SOURCE_SUBJECTS

from hotfold.call_paths import read_call_paths
from hotfold.llvm.ir.toolchain import find_clang, find_tool
from hotfold.measure.launch import Launch
from hotfold.measure.ratio import ratio
from hotfold.measure.timing import cpu_name, rounds_of

HERE = Path(__file__).resolve().parent
DUKTAPE = Path("/usr/share/duktape")


@dataclass(frozen=True)
class Subject:
    sources: list
    training: list
    judged: list
    cxx: bool = False


def held_out(name):
    """A subject of `make bench`, on which no threshold here was tuned."""
    subject = next(each for each in SOURCE_SUBJECTS if each.name == name)
    subject.build()
    source = subject.folder / "source"
    units = sorted(each for each in source.rglob("*") if each.suffix in (".c", ".cpp") and each.name != "once.c")
    training, judged = (subject.command(role, None)[1:-1] for role in ("train", "judge"))
    options = [f"-I{source}", *shlex.split(subject.flags)]
    return Subject([*units, *options], [*training, 1], [*judged, HELD_OUT[name]], subject.is_cxx)


SUBJECTS = {
    "duktape": Subject(
        [HERE / "duktape_main.c", DUKTAPE / "duktape.c", f"-I{DUKTAPE}"], [HERE / "train.js"], [HERE / "judge.js"]
    ),
    "stb": Subject([HERE / "stb_main.c"], ["1", "3"], ["77", "14"]),
    "json": Subject([HERE / "json_main.cpp"], ["1", "5000"], ["77", "40000"], cxx=True),
    "callers": Subject([HERE / "callers_main.c"], ["1", "1000"], ["77", "100000"]),
}
HELD_OUT = {"lua-source": 50, "sqlite-source": 80, "pugixml": 40}  # Passes.


def run(*command, **environment):
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, env={**os.environ, **environment})


def build(subject, folder, only):
    folder.mkdir(parents=True, exist_ok=True)
    clang = [find_clang(), *(["--driver-mode=g++"] if subject.cxx else [])]
    hotfold = [sys.executable, "-m", "hotfold", "c++" if subject.cxx else "cc"]
    contexts, raw, merged = (folder / name for name in ("training.contexts", "training.profraw", "training.profdata"))

    def compile_as(name, *compiler):
        run(*compiler, "-O2", *subject.sources, "-lm", "-o", folder / name)
        return folder / name

    if only in (None, "clang"):
        compile_as("plain", *clang)
        run(compile_as("generate", *clang, "-fprofile-generate"), *subject.training, LLVM_PROFILE_FILE=str(raw))
        run(find_tool("llvm-profdata"), "merge", raw, "-o", merged)
        compile_as("clang-use", *clang, f"-fprofile-use={merged}")
    if only in (None, "hotfold"):
        contexts.unlink(missing_ok=True)
        run(compile_as("contexts", *hotfold, "--contexts"), *subject.training, HOTFOLD_PROFILE=str(contexts))
    if only != "clang":
        compile_as("use", *hotfold, "--use", contexts)


def measure(name, subject, folder, rounds):
    profile = folder / "timed.contexts"
    environment = {**os.environ, "HOTFOLD_PROFILE": str(profile), "LLVM_PROFILE_FILE": str(folder / "timed.profraw")}
    variants = ["plain", "plain", "contexts", "generate", "use", "clang-use"]
    launches = [Launch([str(folder / each), *map(str, subject.judged)], environment) for each in variants]
    results = []
    profile.unlink(missing_ok=True)
    for runs in rounds_of(launches, rounds):
        if {(each.status, each.output_digest) for each in runs} != {(0, runs[0].output_digest)}:
            sys.exit(f"{name}: the variants failed, or printed different results")
        results.append([each.seconds for each in runs])
        paths, size_bytes = read_call_paths(profile), profile.stat().st_size
        profile.unlink()  # Each run pays for building its tree.
    plain, again, contexts, generate, use, clang_use = zip(*results, strict=True)
    print(f"{name}: {paths.calls:,} calls on {sum(1 for _ in paths.walk()):,} paths, {size_bytes / 2**20:.1f} MiB")
    print(f"  plain -O2 against itself            {ratio(plain, again)}")
    print(f"  slowdown, --contexts                {ratio(contexts, plain)}")
    print(f"  slowdown, -fprofile-generate        {ratio(generate, plain)}")
    print(f"  speed-up, --use                     {ratio(plain, use)}")
    print(f"  speed-up, -fprofile-use             {ratio(plain, clang_use)}")
    print(f"  speed of --use over -fprofile-use   {ratio(clang_use, use)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subject", action="append", choices=[*SUBJECTS, *HELD_OUT])
    parser.add_argument("--step", choices=("build", "time"), help="default: both")
    parser.add_argument("--only", choices=("hotfold", "clang", "use"), help="build just these variants")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks/contexts"))
    options = parser.parse_args()
    print(cpu_name())
    for name in options.subject or [*SUBJECTS, *HELD_OUT]:
        folder, subject = options.folder.resolve() / name, SUBJECTS.get(name) or held_out(name)
        if options.step != "time":
            build(subject, folder, options.only)
        if options.step != "build":
            measure(name, subject, folder, options.rounds)


if __name__ == "__main__":
    main()
