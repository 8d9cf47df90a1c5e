"""The whole `hotfold ir` command beside `opt`, splitting call sites in about 150,000 instructions of real code."""

import argparse
import subprocess
import sys
from pathlib import Path

from hotfold.llvm.ir import values
from hotfold.llvm.ir.module import read_module
from hotfold.llvm.ir.toolchain import find_clang, find_tool
from hotfold.measure.launch import Launch
from hotfold.measure.ratio import ratio
from hotfold.measure.timing import cpu_name, one_by_one, rounds_of

DUKTAPE = "/usr/share/duktape/duktape.c"
COPIES = 3


def build(folder):
    """Duktape as the pass sees it at -O3, several times over under different names."""
    one, opt = folder / "one.bc", find_tool("opt")
    subprocess.run(
        [find_clang(), "-O2", "-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c", DUKTAPE, "-o", one], check=True
    )
    early = "-passes=inferattrs,function(lower-expect,simplifycfg,sroa,early-cse)"
    text = subprocess.run([opt, early, "-S", one], check=True, capture_output=True, text=True).stdout
    copies = [folder / f"copy{number}.ll" for number in range(COPIES)]
    for copy in copies:
        copy.write_text(text.replace("@duk_", f"@{copy.stem}_"))
    for name, options in (("in.bc", []), ("in.ll", ["-S"])):
        subprocess.run([find_tool("llvm-link"), *options, *copies, "-o", folder / name], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks/ir"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    build(options.folder)
    with read_module(options.folder / "in.bc") as module:
        size = sum(len(values.instructions(block)) for each in module.definitions() for block in values.blocks(each))
    print(f"{cpu_name()}; {size:,} instructions")
    for suffix, as_text in ((".bc", []), (".ll", ["-S"])):
        files = [str(options.folder / f"in{suffix}"), "-o", str(options.folder / f"out{suffix}")]
        opt = Launch([find_tool("opt"), "-passes=callsite-splitting", *as_text, *files])
        ours = Launch([sys.executable, "-m", "hotfold", "ir", "--passes", "callsite-splitting", *files])
        rounds = list(rounds_of([ours, opt], options.rounds, one_by_one))
        if any(run.status for runs in rounds for run in runs):
            sys.exit("a command failed")
        ours_seconds, opt_seconds = ([run.seconds for run in column] for column in zip(*rounds, strict=True))
        print(f"{suffix}: hotfold takes {ratio(ours_seconds, opt_seconds)} times opt's {min(opt_seconds):.2f} s")


if __name__ == "__main__":
    main()
