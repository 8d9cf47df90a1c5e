"""Train and rewrite copies of real programs, and compare how they behave. Prints a table, and fails on any difference.

Each subject keeps its copies, profiles and outputs in a folder of its own under build/corpus.
"""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from subjects import BUILD, listed_subjects, swept_subjects
from trial import trial

MIN_RUNTIMES_REWRITTEN = 15
MAX_JOBS = 4  # hotfold has workers of its own, and the largest subjects need gigabytes.


def row(title, differing, results):
    reasons = Counter(function.reason.split(":")[0] for result in results for function in result.declined)
    shares = sorted(result.executed_covered for result in results)
    covered = f"{shares[len(shares) // 2]:.3f}" + (
        f" (median; {sum(share > 0.95 for share in shares)} above 0.95)" if shares[1:] else ""
    )
    declined = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(2)) or "none"
    moved = sum(result.functions_rewritten for result in results)
    return f"| {title} | {', '.join(differing) or 'none'} | {moved:,} | {covered} | {declined} |"


def subject_row(outcome):
    title = outcome.subject.title
    if outcome.fault:
        return f"| {title} | not compared | | | |"
    if outcome.refusal:
        return f"| {title} | {', '.join(outcome.differing)} | refused | | {outcome.refusal} |"
    return row(title, outcome.differing, [outcome.result])


def sweep_row(outcomes):
    results = [outcome.result for outcome in outcomes if outcome.result and not outcome.fault]
    differing = [f"{outcome.subject.title}: {copy}" for outcome in outcomes for copy in outcome.differing]
    return row(f"{len(results)} programs of `/usr/bin`", differing, results)


def with_remarks(outcomes):
    for outcome in outcomes:
        refusal = outcome.refusal if outcome.subject.is_swept else ""
        for remark in filter(None, [outcome.fault, refusal, *outcome.unverified]):
            print(f"{outcome.subject.name}: {remark}", file=sys.stderr)
        yield outcome


def print_table(subjects, jobs):
    """Print each row as soon as it is known. Returns the outcomes."""
    print("| program | differences | functions moved | executed code covered | commonest reasons for declining |")
    print("| --- | --- | --- | --- | --- |", flush=True)
    outcomes = []
    with ProcessPoolExecutor(jobs) as pool:
        for outcome in with_remarks(pool.map(trial, subjects)):
            outcomes.append(outcome)
            if not outcome.subject.is_swept:
                print(subject_row(outcome), flush=True)
    if swept := [outcome for outcome in outcomes if outcome.subject.is_swept]:
        print(sweep_row(swept))
    return outcomes


def failures(outcomes, is_whole):
    if differing := [outcome.subject.name for outcome in outcomes if outcome.differing]:
        yield f"Behaviour differs in {', '.join(differing)}; the outputs are in {BUILD}."
    if unverified := [outcome.subject.name for outcome in outcomes if outcome.unverified]:
        yield f"A copy failed the check in {', '.join(unverified)}: a pass or the verifier is wrong."
    # A swept program may print the time, or wait for input. It is left out.
    if broken := [outcome.subject.name for outcome in outcomes if outcome.fault and not outcome.subject.is_swept]:
        yield f"Nothing could be compared in {', '.join(broken)}."
    runtimes = [outcome for outcome in outcomes if outcome.subject.is_runtime and not outcome.refusal]
    rewritten = sum(bool(outcome.result and outcome.result.functions_rewritten) for outcome in runtimes)
    if is_whole and rewritten < MIN_RUNTIMES_REWRITTEN:
        yield f"Only {rewritten} runtimes were rewritten; at least {MIN_RUNTIMES_REWRITTEN} must be."


def main():
    listed = listed_subjects()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(listed)}, sweep")
    parser.add_argument(
        "--jobs", type=int, default=min(len(os.sched_getaffinity(0)), MAX_JOBS), help="subjects at once"
    )
    arguments = parser.parse_args()
    names = list(dict.fromkeys(arguments.names or [*listed, "sweep"]))
    if unknown := [name for name in names if name not in (*listed, "sweep")]:
        parser.error(f"no subject is called {', '.join(unknown)}; --help lists them")
    subjects = [listed[name] for name in names if name != "sweep"] + (swept_subjects() if "sweep" in names else [])
    outcomes = print_table(subjects, arguments.jobs)
    sys.exit("\n".join(failures(outcomes, is_whole=not arguments.names)) or None)


if __name__ == "__main__":
    main()
