"""LLVM 22's own programs, as oracles and to prepare real code."""

import re
import subprocess
from pathlib import Path

BENCHMARKS = Path(__file__).parent.parent / "benchmarks" / "contexts"
REAL_CODE = {
    "duktape": Path("/usr/share/duktape/duktape.c"),
    "stb": Path(__file__).parent / "ir" / "stb.c",
    "json": BENCHMARKS / "json_main.cpp",
}
EARLY_PASSES = "-passes=inferattrs,function(lower-expect,simplifycfg,sroa,early-cse)"


def tool(name, *arguments, stream="stdout"):
    result = subprocess.run([f"{name}-22", *map(str, arguments)], capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    return getattr(result, stream)


def early_ir(source, output, *options):
    """The IR that call-site splitting sees at -O3."""
    tool("clang", "-O2", "-w", *options, "-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c", source, "-o", output)
    tool("opt", EARLY_PASSES, output, "-o", output)
    return output


def canonical(path, *passes):
    """The lines of a module's functions after `passes`, less what is arbitrary: names, and the order of phi inputs."""
    text = tool("opt", f"-passes={','.join([*passes, 'strip-nondebug'])}", "-S", path)
    lines = []
    for line in "\n".join(re.findall(r"^define .*?^}", text, re.MULTILINE | re.DOTALL)).splitlines():
        line = re.sub(r" *; preds = .*", "", line)
        if " = phi " in line:
            pairs = r"\[ .*?, %\d+ \],? ?"
            line = re.sub(pairs, "", line) + str(sorted(pair.rstrip(", ") for pair in re.findall(pairs, line)))
        lines.append(line)
    return lines
