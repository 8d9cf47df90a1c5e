"""What the binary optimizer's commands print."""

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hotfold.report.text import printable

if TYPE_CHECKING:
    from hotfold.binary.summary import results

_EXAMPLES = 3


def optimized(result: "results.Optimized", binary: Path, output: Path, command: Sequence[str]) -> list[str]:
    changes = {"functions_split": result.functions_split, "tails_duplicated": result.tails_duplicated, **result.changes}
    changed = ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in changes.items() if count)
    before, after = result.taken_branches_before, result.taken_branches_after
    return [
        f"Wrote and verified {output} ({result.size_after / result.size_before:.2f} times the size).",
        f"  Moved:    {_functions(result.functions_rewritten)}, {result.executed_covered:.1%} of executed instructions",
        *_guessed(result.functions_uncounted),
        f"  Changed:  {changed or 'only the order'}",
        f"  Profile:  {result.profile_matched:.1%} of its counts matched{_age(result.profile_is_stale)}",
        f"  Estimate: {before:,} taken branches become {after:,}. That is a count, not a timing.",
        *(checked(result.check) if result.check else ()),
        *declined(result.declined),
        *(f"  Note:     {note}" for note in result.notes),
        "Time it, best on input that it was not trained on:",
        *_bench_lines(binary, output, command, result),
    ]


def _guessed(uncounted: int) -> list[str]:
    line = f"            That may be far off: the part of {_functions(uncounted)} without counters is a guess."
    return [line] if uncounted else []


def _age(is_stale: bool) -> str:
    return ", but it is of another build" * is_stale


def _bench_lines(binary: Path, output: Path, command: Sequence[str], result: "results.Optimized") -> list[str]:
    """Only a command that is known to end by itself is offered as the one to time."""
    labels = [*result.check.compared, *result.check.varying] if result.check else []
    flags = [f"--check-file={each.removeprefix('file ')}" for each in labels if each.startswith("file ")]
    start = shlex.join(["hotfold", "bench", str(binary), str(output), *flags])
    line = shlex.join("INPUT" if _is_inline_data(word) else word for word in command).replace("'{}'", "{}")
    served = f"  {start} --server {shlex.quote(line or '{} ARGUMENTS')} --ready 'CHECK' -- LOAD"
    if not command:
        return [f"  {start} -- COMMAND", "or, if it is a server:", served]
    return [served if result.saw_server else f"  {start} -- {line}"]


def _is_inline_data(word: str) -> bool:
    """A JSON document is the training input itself, which the timing should not repeat."""
    return word != "{}" and word.lstrip().startswith(('{"', "[{"))


def checked(check: "results.Check") -> list[str]:
    compared = "only the exit status" if check.only_status else ", ".join(check.compared)
    blamed = f", after leaving {_functions(len(check.blamed))} in place" if check.blamed else ""
    lines = [f"  Checked:  {compared}: the same as the original's{blamed} ({check.runs} runs)"]
    if check.varying:
        lines.append(f"    Not compared, because it varies even with the original: {', '.join(check.varying)}.")
    if check.only_status:
        lines.append("    That shows little. Let the command print its results, or name a file with --check-file.")
    return lines


def _functions(count: int) -> str:
    return f"{count:,} function{'s' * (count != 1)}"


def declined(functions: "Sequence[results.DeclinedFunction]") -> list[str]:
    lines = [f"  Declined: {_functions(len(functions))}"]
    for reason, count in Counter(function.reason for function in functions).items():
        names = [function.name for function in functions if function.reason == reason]
        more = f" and {count - _EXAMPLES:,} more" if count > _EXAMPLES else ""
        lines.append(f"    {', '.join(names[:_EXAMPLES])}{more}: {reason}")
    return lines


def recorded(result: "results.Recorded", binary: Path) -> list[str]:
    return [
        f"Wrote {result.profile}: {_functions(result.functions_executed)} of {binary} ran.",
        *declined(result.declined),
    ]


def instrumented(result: "results.Instrumented", binary: Path, output: Path) -> list[str]:
    then = ["hotfold", "optimize", str(binary), "-o", os.path.basename(binary) + ".fast", "--profile", result.profile]
    return [
        f"Wrote {output}, which counts in {_functions(result.functions_instrumented)}.",
        *declined(result.declined),
        *(f"  Note:     {note}" for note in result.notes),
        "Run it as often as you like, and then:",
        f"  {shlex.join(then)}",
    ]


def original_address(found: "results.OriginalAddress") -> str:
    place = f" {found.function}+{found.offset:#x}" if found.function else ""
    return printable(f"{found.original:#x}{place}{'' if found.moved else ' (not moved)'}")


def profile_table(result: "results.ProfileSummary", top: int) -> list[str]:
    shown, total = result.functions[: top or None], sum(each.entries + each.edges for each in result.functions)
    return [
        f"{'share':>7} {'entries':>15}  {'address':>10}  function",
        *(
            f"{(each.entries + each.edges) / total:7.1%} {each.entries:15,}  {each.address:#10x}  {each.name}"
            for each in shown
        ),
        f"{_functions(len(result.functions))} ran. Shares are of counts; "
        f"{result.profile_matched:.1%} of the profile matched{_age(result.profile_is_stale)}.",
    ]
