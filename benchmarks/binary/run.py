"""Time hotfold's output beside its input and BOLT's best, on workloads that neither tool was trained on."""

import argparse
import json
import math
import shutil
import statistics
import sys

from subjects import BUILD, ENVIRONMENT, SUBJECTS
from tools import BOLT_TUNINGS, hotfold_variant, run_bolt, run_hotfold

from hotfold.measure.launch import Launch
from hotfold.measure.ratio import ratio
from hotfold.measure.timing import cpu_name, rounds_of

LEVERS = [
    *(f"--no-{name}" for name in ("reorder-blocks", "reorder-functions", "inline", "promote-calls", "promote-cases")),
    *(f"--no-{name}" for name in ("copy-dispatch", "superblocks", "thread-jumps", "bypass-plt", "align")),
    *("--redirect-pointers", "--huge-pages", "--split none", "--split warm", "--tune skylake"),
    *(f"--tail-duplication {mode}" for mode in ("moderate", "aggressive", "cache")),
    "--no-promote-cases --no-superblocks --no-thread-jumps --no-align",
]


def time_programs(subject, names, rounds):
    """Each program's seconds in each round. All must succeed, and print the same."""
    folder = BUILD / subject.name
    # Names of one length give all the same stack, and copies keep two from warming the caches for each other.
    programs = [folder / f"run{number:02}" for number in range(len(names))]
    for program, name in zip(programs, names, strict=True):
        program.unlink(missing_ok=True)
        shutil.copy(folder / name, program)
    launches = [Launch(subject.command("judge", program), ENVIRONMENT) for program in programs]
    results = list(rounds_of(launches, rounds))
    if len({(run.status, run.output_digest) for runs in results for run in runs}) > 1 or results[0][0].status:
        sys.exit(f"{subject.name}: a run failed, or printed something else: {results[0]}")
    return [[run.seconds for run in column] for column in zip(*results, strict=True)]


def costs(subject, reuse):
    linked, stripped = subject.build()
    stored = stripped.with_name("bolt.json")
    if subject.link and not (reuse and stored.exists()):
        stored.write_text(json.dumps(run_bolt(subject, linked)))
    return run_hotfold(subject, stripped), json.loads(stored.read_text()) if subject.link else None


def compare(subject, rounds, reuse):
    """One row of the table, and our speed over BOLT's best in each round."""
    ours, theirs = costs(subject, reuse)
    tunings = list(BOLT_TUNINGS) if theirs else []
    base, again, fast, *bolt = time_programs(subject, ["input", "input", "hotfold", *tunings], rounds)
    plain, *counting = time_programs(subject, ["input", "hotfold-counting", *["bolt-counting"] * bool(theirs)], 2)
    best = max(bolt, key=lambda times: ratio(base, times).value, default=None)
    cells = [
        subject.name,
        ratio(base, again),
        ratio(base, fast),
        " / ".join(f"{ratio(base, times).value:.3f}" for times in bolt) or "refuses",
        ratio(best, fast) if best else "",
        " / ".join(f"{ratio(times, plain).value:.2f}" for times in counting),
        " / ".join(f"{cost['seconds']:.0f} s, {cost['peak'] / 1e6:.0f} MB" for cost in (ours, theirs) if cost),
        f"{ours['size_after'] / ours['size_before']:.2f}",
        f"{ours['executed_covered']:.3f}",
    ]
    return cells, best and [theirs / ours for theirs, ours in zip(best, fast, strict=True)]


def row(cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    row(cells)
    row(["---"] * len(cells))


def against_bolt(subjects, rounds, reuse):
    heading(
        "subject",
        "input again",
        "hotfold",
        "BOLT's three",
        "hotfold over BOLT's best",
        "counting (ours / BOLT)",
        "tool (ours / BOLT)",
        "size",
        "covered",
    )
    gains = []
    for subject in subjects:
        cells, gain = compare(subject, rounds, reuse)
        gains += [gain] if gain else []
        row(cells)
    if gains:
        means = [math.prod(each) ** (1 / len(each)) for each in zip(*gains, strict=True)]
        print(f"\nOver BOLT's best, geometric mean of {len(gains)}: {ratio(means, [1] * len(means))}")


def levers(subjects, rounds, flags):
    """The default's speed over that with each flag: above 1, the default is the better."""
    columns = []
    for subject in subjects:
        _, stripped = subject.build()
        run_hotfold(subject, stripped)
        for number, words in enumerate(flags):
            hotfold_variant(stripped, f"lever{number}", words.split())
        default, *others = time_programs(
            subject, ["hotfold", *(f"lever{number}" for number in range(len(flags)))], rounds
        )
        columns.append([ratio(times, default) for times in others])
    heading("default over", *(subject.name for subject in subjects), "mean")
    for words, ratios in zip(flags, zip(*columns, strict=True), strict=True):
        cells = [f"{each.value:.3f} ±{(each.high - each.low) / 2:.3f}" for each in ratios]
        row([f"`{words}`", *cells, f"{statistics.geometric_mean(each.value for each in ratios):.3f}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", help=f"of {', '.join(subject.name for subject in SUBJECTS)}")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--reuse-bolt", action="store_true", help="keep BOLT's outputs from the last run")
    parser.add_argument(
        "--levers", nargs="?", const=",".join(LEVERS), help="time these flags, or all, against the default"
    )
    arguments = parser.parse_args()
    subjects = [subject for subject in SUBJECTS if subject.name in arguments.subjects or not arguments.subjects]
    print(f"{cpu_name()}; {arguments.rounds} rounds; speed-ups over the input, with 95 % intervals\n")
    if arguments.levers:
        levers(subjects, arguments.rounds, arguments.levers.split(","))
    else:
        against_bolt(subjects, arguments.rounds, arguments.reuse_bolt)


if __name__ == "__main__":
    main()
