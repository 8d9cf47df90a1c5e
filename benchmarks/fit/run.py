"""How much of the gain from counting a minute of samples gives, and how soon the report of cc1plus opens."""

import argparse
import math
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from browser import open_page
from harness import heading, row, time_programs
from sampling import sample
from subjects import BUILD, SUBJECTS
from tools import hotfold

from hotfold.measure.ratio import Ratio, mean_of, ratio
from hotfold.measure.timing import cpu_name

FOLDER = BUILD / "fit"
SECONDS, TARGET, LOADS = 60, 0.8, 5
KINDS = "counts", "registers", "plain"
# The subjects. A short workload is timed several times in each round.
REPEATS = {"sqlite": 5, "cc1plus": 1, "llvm": 2}


def run(*arguments):
    subprocess.run(hotfold(*arguments), check=True, stdout=subprocess.DEVNULL)


def outputs_of(subject):
    """One for each kind of profile, all from the same workload."""
    program, folder = subject.build()[1], FOLDER / subject.name
    folder.mkdir(parents=True, exist_ok=True)
    counts, *samples = profiles = [folder / f"{kind}.profile" for kind in KINDS]
    run("record", program, "-o", counts, "--", *subject.command("train", "{}"))
    with ThreadPoolExecutor() as pool:
        command = subject.command("train", program)
        list(
            pool.map(
                lambda output, with_registers: sample(command, SECONDS, output, with_registers), samples, (True, False)
            )
        )
    for kind, profile in zip(KINDS, profiles, strict=True):
        run("optimize", program, "-o", folder / kind, "--profile", profile)
    return [folder / kind for kind in KINDS]


def shares(base, counted, sampled):
    """For each round, the gain from samples as a share of that from counts. Their mean is the ratio of the means."""
    gains = [[before / after - 1 for before, after in zip(base, each, strict=True)] for each in (counted, sampled)]
    whole = statistics.fmean(gains[0])
    share = statistics.fmean(gains[1]) / whole
    return [share + (part - share * full) / whole for full, part in zip(*gains, strict=True)]


def compare(subject, outputs, rounds):
    """Returns the shares in each round, with registers and without."""
    program, repeats = subject.build()[1], REPEATS[subject.name]
    programs = program, program, *outputs
    runs = time_programs(FOLDER, programs, lambda each: subject.command("judge", each), rounds * repeats)
    base, again, counted, *sampled = (
        [math.fsum(each[start : start + repeats]) for start in range(0, len(each), repeats)] for each in runs
    )
    found = [shares(base, counted, times) for times in sampled]
    cells = (cell for times, each in zip(sampled, found, strict=True) for cell in (ratio(base, times), mean_of(each)))
    row([subject.name, ratio(base, again), ratio(base, counted), *cells])
    return found


def open_report(subject):
    """The page's script draws everything before the load event."""
    report, seconds = FOLDER / "report.html", []
    run("report", subject.build()[1], "--profile", FOLDER / subject.name / "counts.profile", "-o", report)
    with open_page(report) as page:
        for _ in range(LOADS):
            seconds.append(page.execute_script("return performance.getEntriesByType('navigation')[0].duration") / 1000)
            page.refresh()
    spread = Ratio(statistics.median(seconds), min(seconds), max(seconds))
    print(f"The report has {report.stat().st_size / 1e6:.1f} MB. Seconds to load it, median and range: {spread}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--no-report", action="store_true")
    options, by_name = parser.parse_args(), {subject.name: subject for subject in SUBJECTS}
    subjects = [by_name[name] for name in REPEATS]
    outputs = list(map(outputs_of, subjects))
    print(f"{cpu_name()}; {options.rounds} rounds; 95 % intervals")
    heading("subject", "the input again", "counts", "samples with registers", "share", "plain samples", "share")
    found = [compare(subject, each, options.rounds) for subject, each in zip(subjects, outputs, strict=True)]
    with_registers, plain = (
        mean_of(list(map(statistics.fmean, zip(*kind, strict=True)))) for kind in zip(*found, strict=True)
    )
    row(["mean", "", "", "", with_registers, "", plain])
    if not options.no_report:
        open_report(by_name["cc1plus"])
    if with_registers.value < TARGET:
        sys.exit(f"Samples give less than {TARGET} of the gain from counts.")


if __name__ == "__main__":
    main()
