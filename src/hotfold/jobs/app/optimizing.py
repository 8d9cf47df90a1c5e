"""`app optimize`."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from hotfold.application.contents import Digests
from hotfold.application.manifest import REPORT, Entry, Manifest
from hotfold.application.root import Root, other_names
from hotfold.application.status import FileState, file_states
from hotfold.binary.settings import Settings
from hotfold.jobs.app.choice import EXCLUDED, TOO_LITTLE, FileChoice
from hotfold.jobs.app.engine import Improved, improve
from hotfold.jobs.app.folder import earlier_manifest, write_folder
from hotfold.jobs.app.results import AppFile, AppOptimized
from hotfold.jobs.app.subjects import Options
from hotfold.measure.placeholder import command_words
from hotfold.measure.staging import staging_folder
from hotfold.report.conclusions import sentences
from hotfold.support.files import Paths, StrPath, path_list
from hotfold.support.progress import Progress, silent


def optimize_app(
    folder: StrPath,
    command: Sequence[StrPath],
    *,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    settings: Settings | None = None,
    exact: bool = False,
    ignore_failure: bool = False,
    check_files: Paths = (),
    stdout: IO[Any] | None = None,
    progress: Progress = silent,
) -> AppOptimized:
    """Write faster copies of the files in which `command` spends its time to `folder`, or refresh those in it.

    Files that match a pattern of `include` are rewritten however little time they take; those of `exclude` never are.
    """
    folder, words = Path(folder), [os.fspath(word) for word in command_words(command)]
    earlier, digest = earlier_manifest(folder), hashlib.sha256(b"\0".join(map(os.fsencode, words))).hexdigest()
    patterns = ([os.fspath(pattern) for pattern in path_list(each)] for each in (include, exclude))
    choice = FileChoice(folder, earlier, digest, *patterns)
    options = Options(settings or Settings(), exact, ignore_failure)
    with staging_folder() as scratch:
        improved = improve(words, choice, options, path_list(check_files), scratch, stdout, progress)
        shares, check = improved.shares, improved.check
        ran = [file.path for file in shares.files]
        kept = choice.kept(set(ran))
        manifest = Manifest(
            identity=earlier.identity if earlier else secrets.token_hex(8),
            program=Path(words[0]).name,
            command_digest=digest,
            cpu_seconds=shares.cpu_seconds,
            kernel_share=shares.kernel_share,
            generated_share=shares.generated_share,
            files=_entries(improved, kept),
            compared=check.compared,
            varying=check.varying,
            only_status=check.only_status,
        )
        progress("Writing", 0, 1)
        notes = [*improved.notes, *write_folder(folder, manifest, improved.subjects)]
    notes += [f"{pattern} matches no file that the command ran." for pattern in choice.unmatched_patterns(ran)]
    # An upgrade may have come during the job.
    states = {file.path: file for file in file_states(folder, manifest, Root(), Digests())}
    return AppOptimized(
        [_file(entry, states[entry.path], improved) for entry in manifest.files],
        shares.kernel_share,
        shares.generated_share,
        check,
        sentences(manifest),
        os.fspath(folder / REPORT),
        list(dict.fromkeys(notes)),
    )


def _entries(improved: Improved, kept: dict[str, Entry]) -> list[Entry]:
    entries = {}
    for file in improved.shares.files:
        if file.path in kept:
            entries[file.path] = replace(kept[file.path], share=file.share)
        elif built := improved.built.get(file.path):
            entries[file.path] = Entry(
                file.path, file.share, replace(built.rewrite, other_names=other_names(file.path))
            )
        else:
            reason = improved.reasons[file.path]
            entries[file.path] = Entry(file.path, file.share, None, reason, reason not in (TOO_LITTLE, EXCLUDED))
    return [*entries.values(), *(replace(entry, share=0.0) for path, entry in kept.items() if path not in entries)]


def _file(entry: Entry, now: FileState, improved: Improved) -> AppFile:
    if not entry.rewrite or now.state == "stale":
        return AppFile(entry.path, now.state, entry.share, now.reason, entry.refused)
    return AppFile(
        entry.path,
        now.state,
        entry.share,
        source=improved.built[entry.path].source if entry.path in improved.built else "stored output",
        functions_rewritten=entry.rewrite.functions_rewritten,
        executed_covered=entry.rewrite.executed_covered,
    )
