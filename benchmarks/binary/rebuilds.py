"""Compare hotfold with BOLT and with the compilers' own rebuilds, over several trainings and workloads."""

import sys
from dataclasses import dataclass, field
from functools import partial
from statistics import geometric_mean

from callgrind import counts
from harness import heading, row, time_programs
from tools import BOLT_TUNINGS
from variants import REWRITES, Training

from hotfold.measure.ratio import ratio

AGAIN, BEST = "input again", "BOLT's best"
PEERS = [
    ("hotfold", BEST),
    ("hotfold", "clang"),
    ("hotfold", "gcc"),
    ("clang+hotfold", "clang"),
    ("gcc+hotfold", "gcc"),
]


@dataclass(frozen=True)
class Plan:
    variants: list[str]
    trainings: int
    rounds: int
    """Without any, nothing is timed."""
    passes: int
    counting: bool


@dataclass
class Sample:
    """Every variant of one training, on one workload."""

    training: str
    workload: str
    seconds: dict[str, list[float]] = field(default_factory=dict)
    instructions: dict[str, int] = field(default_factory=dict)


def with_flags(variants, flags):
    """Each of hotfold's variants is followed by one with each set of flags."""
    return [f"{name} {words}".strip() for name in variants for words in ["", *(flags if name in REWRITES else [])]]


def _sample(training, workload, programs, plan):
    subject, sample = training.subject, Sample(training.workload, workload)
    if plan.counting:
        found = {name: counts(subject, program, workload) for name, program in programs.items()}
        for name, each in found.items():
            if each.output_digest != found["input"].output_digest:
                sys.exit(f"{programs[name]} printed something else than the input on {workload}")
            sample.instructions[name] = each.total
    if plan.rounds:
        command = partial(subject.invocation, workload=workload, passes=plan.passes)
        times = time_programs(subject.folder, list(programs.values()), command, plan.rounds)
        sample.seconds = dict(zip(programs, times, strict=True))
    return sample


def _seconds(samples, variant):
    """One mean for each round, so that an interval covers the noise of timing alone."""
    return [geometric_mean(each) for each in zip(*(sample.seconds[variant] for sample in samples), strict=True)]


def _instructions(samples, variant):
    return geometric_mean(sample.instructions[variant] for sample in samples)


def _choose_bolt(samples, plan):
    """The one tuning that is best for the subject as a whole: the fastest or, untimed, that of fewest instructions."""

    def cost(tuning):
        return geometric_mean(_seconds(samples, tuning)) if plan.rounds else _instructions(samples, tuning)

    best = min((name for name in plan.variants if name in BOLT_TUNINGS), key=cost, default=None)
    for figures in (each for sample in samples for each in (sample.seconds, sample.instructions) if best in each):
        figures[BEST] = figures[best]
    return best


def _measure(subject, plan):
    samples = []
    for name in list(subject.trainings)[: plan.trainings]:
        training = Training(subject, name)
        programs = {variant: training.program(variant) for variant in ["input", *plan.variants]}
        if plan.rounds:
            programs[AGAIN] = programs["input"]
        samples += [_sample(training, workload, programs, plan) for workload in subject.judges]
    return samples


def _cell(samples, variant, base):
    parts = []
    if samples[0].seconds:
        parts.append(str(ratio(_seconds(samples, base), _seconds(samples, variant))))
    if samples[0].instructions:
        parts.append(f"{_instructions(samples, variant) / _instructions(samples, base):.4f}")
    return "; ".join(parts)


def _table(title, columns):
    """`columns` has the samples to average under each heading."""
    first = next(iter(columns.values()))[0]
    names = [name for name in first.seconds or first.instructions if name != "input"]
    pairs = [(name, "input") for name in names if name not in BOLT_TUNINGS]
    pairs += [pair for pair in PEERS if set(pair) <= set(names)]
    pairs += [(name.split()[0], name) for name in names if name not in REWRITES and name.split()[0] in REWRITES]
    print()
    heading(title, *columns)
    if first.instructions:
        row(["the input runs", *(f"{_instructions(samples, 'input') / 1e6:.1f} M" for samples in columns.values())])
    for variant, base in pairs:
        label = variant if base == "input" else f"{variant} over {base}"
        row([label, *(_cell(samples, variant, base) for samples in columns.values())])


def against_rebuilds(subjects, plan):
    meanings = ["the speed-up"] * bool(plan.rounds) + ["the ratio of instructions run"] * plan.counting
    print(
        f"Each cell has {', then '.join(meanings)}, over the input unless its row names another. Means are geometric."
    )
    results = {}
    for subject in subjects:
        samples = results[subject.name] = _measure(subject, plan)
        best = _choose_bolt(samples, plan)
        columns = {name: [each for each in samples if each.workload == name] for name in subject.judges}
        if plan.trainings > 1:
            for sample in samples:
                columns.setdefault(f"trained on {sample.training}", []).append(sample)
        _table(subject.name + f", with {best}" * bool(best), columns | {"mean": samples})
    if len(subjects) > 1:
        in_c = [subject for subject in subjects if not subject.is_cxx]
        means = {"mean of those in C": in_c} if 1 < len(in_c) < len(subjects) else {}
        for title, group in (means | {"mean": subjects}).items():
            results[title] = [sample for subject in group for sample in results[subject.name]]
        _table("all subjects", results)
