"""On cc1plus: how much of the gain from counting plain samples give, and how soon its report opens."""

import argparse
import shlex
import shutil
import statistics
import subprocess
import sys

from browser import open_page
from subjects import BUILD, SUBJECTS

import hotfold
from hotfold.measure.launch import Launch
from hotfold.measure.ratio import Ratio, ratio
from hotfold.measure.timing import cpu_name, rounds_of

SUBJECT = next(subject for subject in SUBJECTS if subject.name == "cc1plus")
FOLDER = BUILD / "fit"
# Names of one length, so that all start with the same stack.
ORIGINAL, AGAIN, COUNTED = FOLDER / "initial", FOLDER / "another", FOLDER / "counted"
SAMPLED = {runs: FOLDER / f"runs-{runs:02}" for runs in (1, 5)}
COUNTS, REPORT = FOLDER / "counts.prof", FOLDER / "report.html"
SAMPLES_PER_SECOND = 20000
LOADS = 5


def from_counts():
    FOLDER.mkdir(parents=True, exist_ok=True)
    shutil.copy(SUBJECT.build()[1], ORIGINAL)
    hotfold.record(ORIGINAL, COUNTS, SUBJECT.command("train", "{}"), stdout=subprocess.DEVNULL)
    hotfold.optimize(ORIGINAL, COUNTED, profiles=[COUNTS])


def from_samples(runs):
    data, command = SAMPLED[runs].with_suffix(".data"), shlex.join(map(str, SUBJECT.command("train", ORIGINAL)))
    record = ["perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-F", str(SAMPLES_PER_SECOND), "-o", data]
    subprocess.run([*record, "sh", "-ec", f"{command}\n" * runs], check=True, stdout=subprocess.DEVNULL)
    hotfold.optimize(ORIGINAL, SAMPLED[runs], profiles=[data])


def compare(rounds):
    programs = ORIGINAL, shutil.copy(ORIGINAL, AGAIN), COUNTED, *SAMPLED.values()
    results = list(rounds_of([Launch(SUBJECT.command("judge", program)) for program in programs], rounds))
    if len({(run.status, run.output_digest) for runs in results for run in runs}) > 1 or results[0][0].status:
        sys.exit(f"A run failed, or printed something else: {results[0]}")
    base, again, counted, *sampled = ([run.seconds for run in column] for column in zip(*results, strict=True))
    print(f"The input again: {ratio(base, again)}\nFrom counts: {ratio(base, counted)}")
    for runs, times in zip(SAMPLED, sampled, strict=True):
        gains = [[before / after - 1 for before, after in zip(base, each, strict=True)] for each in (times, counted)]
        share = ratio(*gains) if min(map(min, gains)) > 0 else "none, since a round showed no gain"
        print(f"From samples of {runs} runs: {ratio(base, times)}; share of the gain from counts: {share}")


def open_report():
    """The page's script draws everything before the load event."""
    seconds = []
    with open_page(REPORT) as page:
        for _ in range(LOADS):
            seconds.append(page.execute_script("return performance.getEntriesByType('navigation')[0].duration") / 1000)
            page.refresh()
    spread = Ratio(statistics.median(seconds), min(seconds), max(seconds))
    print(f"The report has {REPORT.stat().st_size / 1e6:.1f} MB. Seconds to load it, median and range: {spread}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(f"{cpu_name()}; {rounds} rounds; 95 % intervals")
    from_counts()
    for runs in SAMPLED:
        from_samples(runs)
    compare(rounds)
    hotfold.write_report(ORIGINAL, [COUNTS], REPORT)
    open_report()


if __name__ == "__main__":
    main()
