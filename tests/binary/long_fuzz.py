"""Differential fuzzing: generated programs must behave as before, both counting and optimized. `make fuzz` runs it.

A seed decides the program, the compiler, its flags and hotfold's settings.
"""

import os
import random
import subprocess

import pytest
from binary import random_programs
from rewriting import Trained, build_text, stripped, tool

SEEDS = range(int(os.environ["HOTFOLD_TEST_SEEDS"]))
LEVELS = ["-O0", "-O1", "-O2", "-O2", "-O3", "-Os"]
FLAGS = ["", "", "-no-pie -fno-pie", "-fno-omit-frame-pointer", "-fcf-protection", "-fstack-protector-all", "-fno-plt"]
REPEATED_MAIN = "\n#undef main\nint main(int count, char **words) { for (int n = 0; n < 100; n++) once(count, words); }"


def check_settings(trained, generator):
    """The defaults, and one random choice."""
    chosen = {
        "split": generator.choice(["none", "warm", "randomN", "all"]),
        "tail_duplication": generator.choice(["moderate", "aggressive", "cache"]),
        "tune": generator.choice(["generic", "skylake"]),
        "redirect_pointers": generator.random() < 0.5,
    }
    for settings in ({}, chosen):
        assert trained.optimize(**settings)[1].functions_rewritten


def flags(generator):
    return f"{generator.choice(LEVELS)} {generator.choice(FLAGS)} -w"


@pytest.mark.parametrize("seed", SEEDS)
def test_our_own_programs(seed, tmp_path):
    generator = random.Random(seed)
    compiler = generator.choice(["g++", f"g++ {random_programs.FAULTING}", "clang++-22", "clang++-22"])
    program = build_text(tmp_path / "own", random_programs.program(seed), f"{compiler} {flags(generator)}", ".cpp")
    check_settings(Trained(stripped(program), random_programs.TRAINING, (random_programs.UNSEEN,)), generator)


@pytest.mark.parametrize("seed", SEEDS)
def test_csmith_programs(seed, tmp_path):
    """Each runs a hundred times over, so that its code counts as hot. Some never end, and give way to the next."""
    generator = random.Random(seed)
    while True:
        options = ["--seed", generator.getrandbits(31), "--max-funcs", 6]
        text = "#define main once\n" + tool("csmith", *options, cwd=tmp_path) + REPEATED_MAIN
        command = (
            f"{generator.choice(['gcc', 'clang-22'])} {flags(generator)} -fno-inline-functions -I/usr/include/csmith"
        )
        program = stripped(build_text(tmp_path / "csmith", text, command))
        if subprocess.run(["timeout", "0.5", program], stdout=subprocess.DEVNULL).returncode == 0:
            break
    check_settings(Trained(program, others=(("1",),)), generator)
