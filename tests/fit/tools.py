"""Build the sample program, and run BOLT and perf on it."""

import os
import subprocess
import sys
from pathlib import Path

import hotfold
from hotfold.binary.program import Program
from hotfold.binary.weights import match_profiles
from hotfold.support.progress import silent

SOURCE = Path(__file__).with_name("machine.c")
BOLT_RUNTIME = "-runtime-instrumentation-lib=/usr/lib/llvm-22/lib/libbolt_rt_instr.a"
REGISTERS = "--user-regs=ax,bx,cx,dx,si,di,bp,flags,r8,r9,r10,r11,r12,r13,r14,r15"
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def run(*command, status=0, env=ENVIRONMENT, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, env=env, **options)
    assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result


def compiled(path, *flags, source=SOURCE):
    run("gcc", "-O2", source, "-o", path, *flags)
    return path


def recorded(program, rounds=100000):
    profile = program.with_name(f"{program.name}.prof")
    hotfold.record(program, profile, ["{}", str(rounds)], stdout=subprocess.DEVNULL)
    return profile


def sampled(data, *command, flags=()):
    run("perf", "record", "-N", "-e", "cpu-clock:u", "-F", 10000, "-o", data, *flags, "--", *command)
    return data


def sample_count(data):
    return len(run("perf", "script", "-i", data, "-F", "ip").stdout.split())


def edge_counts(profile, binary):
    edges = match_profiles([profile], Program.open(binary), silent).profile.edges
    return {(source, target): count for source, target, count in edges.tolist()}


def entries(profile, binary, **options):
    return {each.name: each.entries for each in hotfold.show_profile(profile, binary, **options).functions}


def overlap(ours, theirs):
    """The share of their counts that two profiles have in common, once both are scaled to one."""
    our_total, their_total = sum(ours.values()), sum(theirs.values())
    return sum(min(count / our_total, theirs.get(edge, 0) / their_total) for edge, count in ours.items())


def moved_functions(path):
    rows = (line.split() for line in run("objdump", "-t", "-j", ".hotfold.hot", path).stdout.splitlines())
    return {row[-1] for row in rows if ".hotfold.hot" in row}


def check_optimized(program, profile):
    output = program.with_name(f"{program.name}.fast")
    result = hotfold.optimize(program, output, profiles=[profile])
    assert run(output, 7777).stdout == run(program, 7777).stdout
    assert result.functions_rewritten >= 4 and result.functions_split
    return result


def damaged(data, random):
    data = bytearray(data[: random.randrange(1, len(data))] if random.random() < 0.2 else data)
    for _ in range(random.choice([1, 2, 8])):
        # Headers come first, and steer the most.
        position = random.randrange(min(len(data), random.choice([400, len(data)])))
        data[position] = random.choice([0, 0xFF, 0x20, random.randrange(256)])
    return bytes(data)
