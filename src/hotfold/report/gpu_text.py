"""GPU branches and simulations as plain text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby

from hotfold.gpu.results import Branch, BranchActivity, LineActivity, Simulation
from hotfold.report.text import printable

MAX_LINES_SHOWN = 20
_SOURCE_WIDTH = 70


def kind_label(branch: Branch) -> str:
    if branch.kind == "loop" and branch.may_diverge:
        return "uneven loop"
    return "if/else" if branch.kind == "if" else branch.kind


def verdict_label(branch: Branch) -> str:
    return "may diverge" if branch.may_diverge else "uniform"


def seen_label(activity: BranchActivity) -> str:
    if not activity.executions:
        return "not reached"
    if not activity.divergent_executions:
        return "never split"
    return f"split {activity.divergent_executions:,} of {activity.executions:,}"


def idle_share(simulation: Simulation, line: LineActivity) -> float:
    """A line's part of all the idle lanes of a simulation."""
    total = simulation.wave_instructions * (1 - simulation.lane_utilisation)
    return line.wave_instructions * (1 - line.lane_utilisation) / total if total else 0.0


def source_text(simulation: Simulation, line: LineActivity) -> str:
    lines = simulation.sources.get(line.file, ())
    return lines[line.line - 1] if line.line <= len(lines) else ""


def shown_branches(simulation: Simulation, libraries: bool) -> list[BranchActivity]:
    return [each for each in simulation.branches if libraries or not each.branch.in_library]


def _hidden(count: int) -> list[str]:
    return [f"Branches inside libraries: {count} more, which --libraries lists."] if count else []


def summary(simulation: Simulation, libraries: bool) -> list[str]:
    sentences = [
        f"{simulation.work_items:,} work-items in {simulation.waves:,} wave{'s' * (simulation.waves != 1)} "
        f"of {simulation.wave_size} lanes ran {simulation.wave_instructions:,} IR instructions, counted per wave.",
        f"Lane utilisation: {simulation.lane_utilisation:.1%}. These are counts, not timings.",
    ]
    if simulation.wave_fill < 1:
        sentences.append(
            f"Work-items fill only {simulation.wave_fill:.1%} of the lanes; "
            f"a work-group of a multiple of {simulation.wave_size} would fill them all."
        )
    if simulation.unfinished_work_items:
        sentences.append(
            f"Warning: {simulation.unfinished_work_items:,} work-items were switched off and never on again, "
            "so the annotation is wrong and so are the results."
        )
    hidden = len(simulation.branches) - len(shown_branches(simulation, libraries))
    return [*sentences, *_hidden(hidden), *simulation.notes]


def explanation_text(every_branch: Sequence[Branch], notes: Sequence[str], *, libraries: bool) -> str:
    branches = [branch for branch in every_branch if libraries or not branch.in_library]
    lines = []
    for (function, file), group in groupby(branches, lambda branch: (branch.function, branch.file)):
        lines.append(f"{function} ({file})" if file else function)
        lines += [f"  {verdict_label(each):11}  {kind_label(each):11}  {_sentence(each)}" for each in group]
    divergent = sum(branch.may_diverge for branch in branches)
    lines.append(f"Branches: {divergent} may diverge, {len(branches) - divergent} uniform.")
    lines += _hidden(len(every_branch) - len(branches))
    if any(not branch.line for branch in branches):
        lines.append("Branches with no line are in built-in functions, or in IR that was compiled without -g.")
    return "\n".join(map(printable, [*lines, *notes]))


def _sentence(branch: Branch) -> str:
    place = f"line {branch.line}" if branch.line else "no line"
    return (
        place + (f" ({branch.context})" if branch.context else "") + (f": {branch.because}" if branch.because else "")
    )


def simulation_text(simulation: Simulation, *, libraries: bool) -> str:
    printed = [*simulation.printed.expandtabs().removesuffix("\n").split("\n"), ""] if simulation.printed else []
    tables = [*_branch_table(shown_branches(simulation, libraries)), *_line_table(simulation)]
    return "\n".join(map(printable, [*printed, *tables, *summary(simulation, libraries)]))


def _branch_table(branches: Sequence[BranchActivity]) -> Iterator[str]:
    rows = [
        (_place(branch.file, branch.line), kind_label(branch), verdict_label(branch), seen_label(each), branch.context)
        for each in branches
        for branch in [each.branch]
    ]
    return _table(("branch", "kind", "analysis", "seen, per wave", ""), rows)


def _line_table(simulation: Simulation) -> Iterator[str]:
    worst = set(sorted(simulation.lines, key=lambda line: -idle_share(simulation, line))[:MAX_LINES_SHOWN])
    rows = [
        (
            _place(line.file, line.line),
            f"{line.wave_instructions:12,}",
            f"{line.lane_utilisation:8.1%}",
            f"{idle_share(simulation, line):11.1%}",
            " ".join(source_text(simulation, line).split())[:_SOURCE_WIDTH],
        )
        for line in simulation.lines
        if line in worst
    ]
    if len(rows) < len(simulation.lines):
        yield f"The {len(rows)} of {len(simulation.lines)} lines with most idle lanes (--json and --html have all):"
    yield from _table(("line", "instructions", "lanes on", "of all idle", ""), rows)


def _place(file: str, line: int) -> str:
    return f"{file.rpartition('/')[2]}:{line}" if line else "no line"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if not rows:
        return
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
    yield ""


def explanation_json(branches: Sequence[Branch], notes: Sequence[str], *, libraries: bool) -> dict[str, object]:
    return {"branches": [asdict(each) for each in branches if libraries or not each.in_library], "notes": notes}


def simulation_json(simulation: Simulation, *, libraries: bool) -> dict[str, object]:
    totals = ("kernel", "work_items", "wave_size", "waves", "wave_instructions", "lane_utilisation", "wave_fill")
    return {
        **{key: getattr(simulation, key) for key in (*totals, "unfinished_work_items", "printed", "notes")},
        "branches": [
            {**asdict(each.branch), "executions": each.executions, "divergent_executions": each.divergent_executions}
            for each in shown_branches(simulation, libraries)
        ],
        "lines": [asdict(line) for line in simulation.lines],
    }
