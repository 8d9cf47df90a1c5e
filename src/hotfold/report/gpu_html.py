"""A simulation as one self-contained page: the source, coloured by idle lanes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape

from hotfold.gpu.results import BranchActivity, LineActivity, Simulation
from hotfold.report.gpu_text import (
    idle_share,
    kind_label,
    seen_label,
    shown_branches,
    source_text,
    summary,
    verdict_label,
)

_CONTEXT_LINES = 4
_WORST_SHOWN = 5
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }
body { max-width: 75rem; margin: 2rem auto; padding: 0 1rem; }
h1, h2 { overflow-wrap: anywhere; } h2 { font-size: 1.1rem; margin-top: 2rem; } p { margin: .3rem 0; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: 0 .6rem; vertical-align: top; text-align: right; white-space: nowrap; }
th { font-size: .85rem; border-bottom: 1px solid GrayText; }
.code { text-align: left; width: 100%; white-space: pre-wrap; overflow-wrap: anywhere; tab-size: 4; }
td.code, code { font: 13px/1.65 ui-monospace, monospace; }
td { font-size: .85rem; font-variant-numeric: tabular-nums; }
.note td { text-align: left; white-space: normal; padding-bottom: .3rem; }
.tag { border: 1px solid GrayText; border-radius: .6rem; padding: 0 .45rem; white-space: nowrap; }
.seen { background: #b3261e; border-color: #b3261e; color: white; }
.scale { display: inline-block; width: 8rem; height: .8rem; border: 1px solid GrayText;
  background: linear-gradient(to right, rgb(255 110 0 / 0), rgb(255 110 0 / .6)); }
tr:target { outline: 2px solid Highlight; }
"""


def simulation_page(simulation: Simulation, *, libraries: bool = False) -> bytes:
    branches = shown_branches(simulation, libraries)
    files = list(dict.fromkeys(line.file for line in simulation.lines))
    title = f"Idle lanes in {escape(simulation.kernel)}"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>',
        *(f"<p>{escape(sentence)}</p>" for sentence in summary(simulation, libraries)),
        '<p>All lanes on <span class="scale"></span> all idle. <span class="tag">may diverge</span> is what the '
        'analysis cannot rule out; <span class="tag seen">split</span> is what this run saw, counted per wave.</p>',
        *_worst_lines(simulation, files),
    ]
    for number, file in enumerate(files):
        parts += _listing(simulation, branches, number, file)
    if unplaced := [each for each in branches if not each.branch.line or each.branch.file not in files]:
        parts += ["<h2>Branches without a source line</h2>", *(f"<p>{_note(each)}</p>" for each in unplaced)]
    return "\n".join(parts).encode(errors="replace")


def _worst_lines(simulation: Simulation, files: Sequence[str]) -> Iterator[str]:
    ranked = sorted(simulation.lines, key=lambda line: -idle_share(simulation, line))
    if worst := [line for line in ranked[:_WORST_SHOWN] if line.lane_utilisation < 1]:
        yield "<h2>Where most lanes idle</h2><ol>"
        for line in worst:
            yield (
                f'<li><a href="#f{files.index(line.file)}-{line.line}">line {line.line}</a>, '
                f"{idle_share(simulation, line):.0%} of all idle lanes: "
                f"<code>{escape(source_text(simulation, line).strip())}</code>"
            )
        yield "</ol>"


def _listing(simulation: Simulation, branches: Sequence[BranchActivity], file_number: int, file: str) -> Iterator[str]:
    text = simulation.sources.get(file, ())
    activity = {line.line: line for line in simulation.lines if line.file == file}
    notes = defaultdict(list)
    for each in branches:
        if each.branch.file == file and each.branch.line:
            notes[each.branch.line].append(each)
    marked = {*activity, *notes}
    # A file may hold many kernels, so show only what lies near code that ran.
    near = {line + offset for line in marked for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    shown = sorted(marked | {line for line in near if 1 <= line <= len(text)})
    yield f"<h2>{escape(file)}{'' if text else ' (the source could not be read)'}</h2><table>"
    yield '<tr><th>line<th>instructions<th>lanes on<th class="code">source'
    for previous, number in zip([0, *shown], shown, strict=False):
        if number > previous + 1:
            yield '<tr><td>&vellip;<td colspan="3">'
        code = escape(text[number - 1]) if number <= len(text) else ""
        yield f'<tr id="f{file_number}-{number}"{_cells(number, activity.get(number))}<td class="code">{code}'
        for each in notes.get(number, ()):
            yield f'<tr class="note"><td colspan="3"><td>{_note(each)}'
    yield "</table>"


def _cells(number: int, line: LineActivity | None) -> str:
    if not line:
        return f"><td>{number}<td><td>"
    shade = f"background: rgb(255 110 0 / {0.6 * (1 - line.lane_utilisation):.3f})"
    return f' style="{shade}"><td>{number}<td>{line.wave_instructions:,}<td>{line.lane_utilisation:.1%}'


def _note(activity: BranchActivity) -> str:
    branch = activity.branch
    seen = "tag seen" if activity.divergent_executions else "tag"
    return (
        f"{escape(f'{kind_label(branch)} {branch.context}')} "
        f'<span class="tag">{verdict_label(branch)}</span> <span class="{seen}">{seen_label(activity)}</span> '
        f"{escape(branch.because)}"
    )
