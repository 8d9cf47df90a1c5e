import os
from itertools import cycle

import pytest
from binary import random_programs
from rewriting import Trained, build_text, stripped

COMPILERS = [
    "g++ -O2",
    "clang++-22 -O2",
    "g++ -O3 -no-pie -fno-pie",
    "clang++-22 -Os -stdlib=libc++",
    f"g++ -O1 {random_programs.FAULTING}",
]
SPLITS = ["none", "cold", "warm", "random2", "randomN", "all"]
MODES = ["none", "moderate", "aggressive", "cache"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HOTFOLD_TEST_SEEDS", len(COMPILERS)))))
def test_each_strategy_and_mode_keeps_behaviour(seed, tmp_path):
    """Over any four seeds in a row, each strategy meets each mode."""
    command = f"{COMPILERS[seed % len(COMPILERS)]} -w"
    program = stripped(build_text(tmp_path / "random", random_programs.program(seed), command, ".cpp"))
    trained = Trained(program, random_programs.TRAINING, (random_programs.UNSEEN,), exact=seed % 2 == 1)
    for number, (split, mode) in enumerate(zip(SPLITS, cycle(MODES[seed % 4 :] + MODES[: seed % 4]))):
        _, result = trained.optimize(
            split=split,
            tail_duplication=mode,
            seed=seed,
            split_eh=(seed + number) % 5 > 0,
            eh_trampolines=(seed + number) % 3 == 0,
            tune="skylake" if (seed + number) % 7 == 0 else "generic",
        )
        assert result.executed_covered > 0.9
        assert (result.functions_split > 0) == (split != "none")
    # Busy functions stay in place here, so its coverage is another.
    _, traceable = trained.optimize(traceable=True, split=SPLITS[seed % len(SPLITS)], seed=seed)
    assert traceable.functions_rewritten and not traceable.changes.get("calls_inlined")
