"""Time hotfold's output beside its input, BOLT's best and the compilers' rebuilds, on workloads new to all of them."""

import argparse
import json
import math
import statistics
from functools import partial

from harness import heading, row, time_programs
from rebuilds import Plan, against_rebuilds, with_flags
from sources import SOURCE_SUBJECTS, TRAININGS
from subjects import BUILD, SUBJECTS
from tools import BOLT_TUNINGS, run_bolt, run_hotfold
from variants import REWRITES, VARIANTS, with_levers

from hotfold.measure.ratio import ratio
from hotfold.measure.timing import cpu_name

LEVERS = [
    *(f"--no-{name}" for name in ("reorder-blocks", "reorder-functions", "inline", "promote-calls", "promote-cases")),
    *(f"--no-{name}" for name in ("copy-dispatch", "superblocks", "thread-jumps", "bypass-plt", "align")),
    *("--no-sink-prologues", "--no-propagate", "--no-sink-prologues --no-propagate --no-inline"),
    *("--redirect-pointers", "--huge-pages", "--split none", "--split warm", "--tune skylake", "--traceable"),
    *(f"--tail-duplication {mode}" for mode in ("moderate", "aggressive", "cache")),
    "--no-promote-cases --no-superblocks --no-thread-jumps --no-align",
]


COSTS = [
    "CPU time to instrument",
    "CPU time to optimize",
    "CPU time of both",
    "elapsed",
    "peak memory",
    "size",
    "covered",
]


def time_named(subject, names, rounds):
    folder = BUILD / subject.name
    return time_programs(folder, [folder / name for name in names], partial(subject.command, "judge"), rounds)


def costs(subject, tunings, reuse):
    linked, stripped = subject.build()
    stored, theirs = stripped.with_name("bolt.json"), None
    if linked.exists():
        theirs = json.loads(stored.read_text()) if reuse and stored.exists() else {}
        if not set(tunings) <= set(theirs.get("tunings", [])):
            theirs = run_bolt(subject, linked, tunings)
            stored.write_text(json.dumps(theirs))
    return run_hotfold(subject, stripped), theirs


def cost_cells(ours, theirs):
    """Those under `COSTS`."""
    tools = [(cost["instrument"], cost["optimize"]) for cost in (ours, theirs) if cost]
    return [
        " / ".join(f"{first['cpu']:.1f} s" for first, _ in tools),
        " / ".join(f"{second['cpu']:.1f} s" for _, second in tools),
        " / ".join(f"{first['cpu'] + second['cpu']:.1f} s" for first, second in tools),
        " / ".join(f"{first['seconds'] + second['seconds']:.1f} s" for first, second in tools),
        " / ".join(f"{max(first['peak'], second['peak']) / 1e6:.0f} MB" for first, second in tools),
        f"{ours['size_after'] / ours['size_before']:.2f}",
        f"{ours['executed_covered']:.3f}",
    ]


def only_costs(subjects, reuse):
    print("What it costs (hotfold / BOLT)\n")
    heading("subject", *COSTS)
    for subject in subjects:
        row([subject.name, *cost_cells(*costs(subject, ["bolt-layout"], reuse))])


def compare(subject, rounds, reuse):
    """A row of speeds, a row of costs, and our speed over BOLT's best in each round."""
    ours, theirs = costs(subject, list(BOLT_TUNINGS), reuse)
    tunings = list(BOLT_TUNINGS) if theirs else []
    base, again, fast, *bolt = time_named(subject, ["input", "input", "hotfold", *tunings], rounds)
    plain, *counting = time_named(subject, ["input", "hotfold-counting", *["bolt-counting"] * bool(theirs)], 2)
    best = max(bolt, key=lambda times: ratio(base, times).value, default=None)
    speeds = [
        subject.name,
        ratio(base, again),
        ratio(base, fast),
        " / ".join(f"{ratio(base, times).value:.3f}" for times in bolt) or "refuses",
        ratio(best, fast) if best else "",
    ]
    slowdowns = " / ".join(f"{ratio(times, plain).value:.2f}" for times in counting)
    gain = best and [theirs / ours for theirs, ours in zip(best, fast, strict=True)]
    return speeds, [subject.name, slowdowns, *cost_cells(ours, theirs)], gain


def against_bolt(subjects, rounds, reuse):
    heading("subject", "input again", "hotfold", "BOLT's three", "hotfold over BOLT's best")
    gains, cost_rows = [], []
    for subject in subjects:
        speeds, cost, gain = compare(subject, rounds, reuse)
        gains += [gain] if gain else []
        cost_rows.append(cost)
        row(speeds)
    if gains:
        means = [math.prod(each) ** (1 / len(each)) for each in zip(*gains, strict=True)]
        print(f"\nOver BOLT's best, geometric mean of {len(gains)}: {ratio(means, [1] * len(means))}")
    print("\nWhat it costs (hotfold / BOLT)\n")
    heading("subject", "slowdown while counting", *COSTS)
    for cells in cost_rows:
        row(cells)


def levers(subjects, rounds, flags):
    """The default's speed over that with each flag: above 1, the default is the better. Then each over the input."""
    times = [time_named(subject, ["input", *with_levers(subject, flags)], rounds) for subject in subjects]
    names, labels = [subject.name for subject in subjects], [f"`{words}`" for words in flags]
    heading("default over", *names, "mean")
    lever_rows(labels, [[ratio(each, default) for each in others] for _, default, *others in times])
    print()
    heading("over the input", *names, "mean")
    lever_rows(["default", *labels], [[ratio(base, each) for each in outputs] for base, *outputs in times])


def lever_rows(labels, columns):
    for label, ratios in zip(labels, zip(*columns, strict=True), strict=True):
        cells = [f"{each.value:.3f} ±{(each.high - each.low) / 2:.3f}" for each in ratios]
        row([label, *cells, f"{statistics.geometric_mean(each.value for each in ratios):.3f}"])


def parse_arguments():
    names = [subject.name for subject in SUBJECTS + SOURCE_SUBJECTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", help=f"of {', '.join(names)}")
    parser.add_argument("--rounds", type=int, help="default: 10; or 5 of each training and workload, if from source")
    parser.add_argument("--reuse-bolt", action="store_true", help="keep BOLT's outputs and costs from the last run")
    parser.add_argument(
        "--levers",
        nargs="?",
        const=",".join(LEVERS),
        help="compare the default with each of these flags, or with all: --levers='--no-align,--split none'",
    )
    source = parser.add_argument_group(f"for the subjects from source ({', '.join(names[len(SUBJECTS) :])})")
    source.add_argument("--variants", help=f"beside the input, of {', '.join(VARIANTS)}; bolt is its three tunings")
    source.add_argument("--trainings", type=int, default=TRAININGS, choices=range(1, TRAININGS + 1))
    source.add_argument("--passes", type=int, default=30, help="how often a timed run repeats its workload")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--costs-only", action="store_true", help="only what the tools cost, with one tuning of BOLT")
    only.add_argument("--counts-only", action="store_true", help="only the instructions run, by subjects from source")
    only.add_argument("--times-only", action="store_true", help="count no instructions")
    arguments = parser.parse_args()
    variants = arguments.variants or ("hotfold" if arguments.levers else ",".join(VARIANTS))
    variants = [each for name in variants.split(",") for each in (BOLT_TUNINGS if name == "bolt" else [name])]
    arguments.variants = [name for name in VARIANTS if name in variants]
    if unknown := sorted({*arguments.subjects} - {*names} | {*variants} - {*VARIANTS, "input"}):
        parser.error(f"no such subject or variant: {', '.join(unknown)}")
    if arguments.counts_only and any(subject.name in arguments.subjects for subject in SUBJECTS):
        parser.error("--counts-only is for the subjects from source")
    if arguments.levers and (arguments.costs_only or not REWRITES.keys() & variants):
        parser.error("--levers needs one of hotfold's variants, and does not go with --costs-only")
    if (arguments.rounds is not None and arguments.rounds < 2) or arguments.passes < 1:
        parser.error("an interval needs two rounds, and a run one pass")
    return arguments


def main():
    arguments = parse_arguments()
    shipped, from_source = (
        [subject for subject in group if subject.name in arguments.subjects or not arguments.subjects]
        for group in (SUBJECTS, SOURCE_SUBJECTS)
    )
    flags = arguments.levers.split(",") if arguments.levers else []
    print(cpu_name(), end="\n\n")
    if arguments.costs_only:
        only_costs(shipped + from_source, arguments.reuse_bolt)
        return
    if shipped and not arguments.counts_only:
        rounds = arguments.rounds or 10
        print(f"{rounds} rounds; speed-ups over the input, with 95 % intervals\n")
        if flags:
            levers(shipped, rounds, flags)
        else:
            against_bolt(shipped, rounds, arguments.reuse_bolt)
        print()
    if from_source:
        rounds = 0 if arguments.counts_only else arguments.rounds or 5
        variants = with_flags(arguments.variants, flags)
        print(f"Trainings: {arguments.trainings}" + f"; {rounds} rounds, with 95 % intervals" * bool(rounds))
        against_rebuilds(
            from_source, Plan(variants, arguments.trainings, rounds, arguments.passes, not arguments.times_only)
        )


if __name__ == "__main__":
    main()
