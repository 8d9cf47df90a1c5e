"""The `report.html` of an application's folder. It needs no other file, and has no script."""

import glob
import os
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import PurePosixPath
from typing import NamedTuple

from hotfold.application.manifest import Entry, Manifest, Rewrite
from hotfold.report.code_shape import function_name, prospects
from hotfold.report.conclusions import sentences
from hotfold.report.figures import counted, most_speedup, percent, size
from hotfold.report.file_groups import Groups, groups, share_of
from hotfold.report.text import printable, shell_word, styled, without_advice
from hotfold.support.files import StrPath

_OPEN_FILES, _LEAST_OPEN_SHARE = 10, 0.005
_LONGEST_NAME = 300
_SUGGESTED_FILES, _WORTH_INCLUDING = 3, 0.02


class _Part(NamedTuple):
    kind: str
    """Its class in the style sheet."""
    name: str
    share: float


class _Row(NamedTuple):
    share: float
    html: str


def render(manifest: Manifest, folder: StrPath = "DIR") -> str:
    """`folder` is how the page's commands name the application's folder."""
    title, files = _text(f"hotfold report: {manifest.program}"), groups(manifest)
    return "\n".join(
        [
            f"{styled('application.html')}<title>{title}</title>\n</head>\n<body>\n<h1>{title}</h1>",
            f'<ul id="conclusions">{"".join(f"<li>{_text(each)}" for each in sentences(manifest))}</ul>',
            *_time(manifest, files),
            *_bounds(files),
            *_check(manifest, files),
            *_next_commands(files, os.fspath(folder)),
            "</body>\n</html>\n",
        ]
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _share(share: float) -> str:
    return _text(percent(share, 1))


def _file_parts(files: Groups) -> list[_Part]:
    return [
        _Part("optimized", "Optimized files", share_of(files.optimized)),
        _Part("unchosen", "Files not chosen", share_of(files.unchosen)),
        _Part("refused", "Files that could not be optimized", share_of(files.refused)),
    ]


def _time(manifest: Manifest, files: Groups) -> Iterator[str]:
    kernel = _Part("kernel", "The kernel", manifest.kernel_share)
    generated = _Part("generated", "Generated code", manifest.generated_share)
    parts = [part for part in (*_file_parts(files), generated, kernel) if part.share]
    yield "<h2>Where the time goes</h2>"
    yield f"<p>Sampled shares of {manifest.cpu_seconds:,.2f} s of CPU time in the command and its children.</p>"
    yield '<div id="whole" aria-hidden="true">'
    yield from (f'<span class="{part.kind}" style="width: {part.share:.2%}"></span>' for part in parts)
    yield '</div><p id="legend">'
    yield from (
        f'<span><span class="key {part.kind}"></span>{part.name}: {_share(part.share)}</span>' for part in parts
    )
    yield "</p>"

    entries = sorted(manifest.files, key=lambda entry: -entry.share)
    chosen = [entry for entry in entries if entry.rewrite or entry.refused or entry.share >= _LEAST_OPEN_SHARE]
    shown = {entry.path for entry in chosen[:_OPEN_FILES]}
    rows = [
        *(_file_row(entry) for entry in entries if entry.path in shown),
        _row(kernel, kernel.name, "<p>Out of reach: system calls and page faults.</p>"),
    ]
    if generated.share:
        rows.append(_row(generated, generated.name, "<p>Out of reach: it is made at run time, and is in no file.</p>"))
    yield _table("places", rows)
    if rest := [entry for entry in entries if entry.path not in shown]:
        optimized = sum(bool(entry.rewrite) for entry in rest)
        summary = f"{counted(len(rest), 'more file' if shown else 'file')}, with {_share(share_of(rest))} of the time"
        yield f'<details id="rest"><summary>{summary}; {f"{optimized:,}" if optimized else "none"} optimized</summary>'
        yield f"{_table('other-places', [_file_row(entry) for entry in rest])}</details>"


def _table(name: str, rows: Sequence[_Row]) -> str:
    body = "\n".join(row.html for row in sorted(rows, key=lambda row: -row.share))
    heads = '<th>Share<th class="text">Where, and what was done'
    return f'<table id="{name}" class="places"><thead><tr>{heads}</thead><tbody>\n{body}\n</tbody></table>'


def _row(part: _Part, title_html: str, outcome_html: str) -> _Row:
    bar = f'<div class="bar"><span class="{part.kind}" style="width: {part.share:.2%}"></span></div>'
    place = f'<td class="text"><div class="place">{title_html}</div>{outcome_html}'
    return _Row(part.share, f"<tr><td>{_share(part.share)}{bar}{place}")


def _file_row(entry: Entry) -> _Row:
    folder, _, name = entry.path.rpartition("/")
    title = f'<code><span class="folder">{_text(folder)}/</span>{_text(name)}</code>'
    if entry.rewrite:
        return _row(_Part("optimized", name, entry.share), title, "".join(_rewrite(entry, entry.rewrite)))
    outcome = f"<p>{_text(f'Skipped, as {entry.reason}' if entry.reason else 'Skipped')}.</p>"
    return _row(_Part("refused" if entry.refused else "unchosen", name, entry.share), title, outcome)


def _rewrite(entry: Entry, rewrite: Rewrite) -> Iterator[str]:
    moved = f"{counted(rewrite.functions_rewritten, 'function')} moved, which ran {_share(rewrite.executed_covered)}"
    yield f"<details><summary>Optimized: {moved} of its instructions.</summary>"
    facts = [
        *prospects(PurePosixPath(entry.path).name, rewrite, rewrite.busiest, rewrite.hot_bytes),
        f"Training counted {counted(rewrite.instructions, 'instruction')}, 90% in {size(rewrite.hot_bytes)} of code.",
        f"{rewrite.taken_branches_before:,} taken branches become {rewrite.taken_branches_after:,}. "
        "That is an estimate from the counts, not a timing.",
        f"The file goes from {size(rewrite.original.size)} to {size(rewrite.output.size)}.",
        *(without_advice(note, "--debug-file") for note in rewrite.notes),
    ]
    yield f"<ul>{''.join(f'<li>{_text(fact)}' for fact in facts)}</ul>"
    if rewrite.busiest:
        yield '<table><thead><tr><th>Share<th class="text">Busiest functions, by instructions</thead><tbody>'
        for label, share in sorted(rewrite.busiest.items(), key=lambda item: -item[1]):
            yield f'<tr><td>{_share(share)}<td class="text"><code>{_text(function_name(label, _LONGEST_NAME))}</code>'
        yield "</tbody></table>"
    if rewrite.declined:
        yield '<table><thead><tr><th>Count<th class="text">Why a function stays in place</thead><tbody>'
        for reason, count in rewrite.declined.items():
            yield f'<tr><td>{count:,}<td class="text">{_text(reason)}'
        yield "</tbody></table>"
    yield "</details>"


def _bounds(files: Groups) -> Iterator[str]:
    yield "<h2>The most that could be gained</h2>"
    if not (parts := [part for part in _file_parts(files) if part.share]):
        yield "<p>Nothing: no time was seen in any file.</p>"
        return
    if parts[1:]:
        parts.append(_Part("", "All files together", sum(part.share for part in parts)))
    yield (
        "<p>These are bounds, not timings: the speed-up in CPU time if that part took no time at all (Amdahl's law). "
        "A better layout saves only a fraction of a part's time.</p>"
    )
    yield '<table id="bounds"><thead><tr><th class="text">Part<th>Share<th>Speed-up at most</thead><tbody>'
    for part in parts:
        yield f'<tr><td class="text">{part.name}<td>{_share(part.share)}<td>{most_speedup(part.share) or "no bound"}'
    yield "</tbody></table>"
    if files.optimized and (skipped := share_of([*files.unchosen, *files.refused])):
        left = _share(skipped)
        yield f'<p id="left">Optimizing every skipped file too could save at most {left} more of the CPU time.</p>'


def _check(manifest: Manifest, files: Groups) -> Iterator[str]:
    yield '<h2>What was checked</h2><div id="check">'
    if not files.optimized:
        yield "<p>Nothing, since no file was optimized.</p>"
    elif not manifest.compared:
        yield '<p class="warning">This job compared nothing.</p>'
    elif manifest.only_status:
        yield (
            '<p class="warning">Only the exit status was compared with that of the originals. That shows little. '
            "Let the command print its results, or name a file with <code>--check-file</code>.</p>"
        )
    else:
        yield "<p>The training command ran with the originals and with the optimized files. These were the same:</p>"
        yield _list(manifest.compared)
    if files.optimized and manifest.varying:
        yield f"<p>Not compared, because it varies even with the originals:</p>{_list(manifest.varying)}"
    if not all(entry.share for entry in files.optimized):
        yield "<p>An optimized file that this command does not run was checked only by the job that wrote it.</p>"
    yield "</div>"


def _list(items: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(item)}' for item in items)}</ul>"


def _next_commands(files: Groups, folder: str) -> Iterator[str]:
    name = shell_word(f"./{folder}" if folder.startswith("-") else folder)
    steps = []
    if files.optimized:
        steps += [
            ("Time it, best on input that it was not trained on.", f"hotfold app bench {name} -- COMMAND"),
            ("Run any command with the optimized files.", f"hotfold app run {name} -- COMMAND"),
            ("Or put them in the originals' places; uninstall undoes that.", f"sudo hotfold app install {name}"),
            ("Or write them as a container layer.", f"hotfold app export {name} -o layer.tar"),
            ("After an upgrade, see which are stale.", f"hotfold app status {name}"),
        ]
    if share_of(files.unchosen) >= _WORTH_INCLUDING:
        busiest = [entry for entry in files.unchosen[:_SUGGESTED_FILES] if entry.share]
        are_most = 2 * share_of(busiest) >= share_of(files.unchosen)
        patterns = [glob.escape(entry.path) for entry in busiest] if are_most else ["*"]
        flags = " ".join(f"--include {shell_word(pattern)}" for pattern in patterns)
        purpose = f"Add {'the busiest' if are_most else 'all'} files that were not chosen."
        steps.append((purpose, f"hotfold app optimize -o {name} {flags} -- COMMAND"))
    if not files.optimized:
        steps.append(("See where another command spends its time.", "hotfold app survey -- COMMAND"))
    yield '<h2>What to do next</h2><div id="next">'
    for purpose, command in steps:
        yield f"<p>{_text(purpose)}</p><pre>{_text(command)}</pre>"
    yield "</div>"
