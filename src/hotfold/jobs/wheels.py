"""`optimize` for a wheel: its native files are an application, which runs from a folder of our own."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import IO, Any

from hotfold.application.wheel import Wheel, installed_name, is_wheel, open_wheel
from hotfold.binary.summary.results import DeclinedFunction, Optimized
from hotfold.jobs.app.engine import Improved, improve
from hotfold.jobs.app.results import AppFile
from hotfold.jobs.app.steps import Built
from hotfold.jobs.app.subjects import Options
from hotfold.measure.check_files import check_files_at
from hotfold.measure.placeholder import WITH_A_FOLDER, with_folder
from hotfold.measure.sampling import FileTime
from hotfold.measure.staging import staging_folder
from hotfold.report.text import without_advice
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, check_output
from hotfold.support.progress import Progress

NOT_LOADED = "the command did not load it"
_LOW_SHARE = 0.5


@dataclass(frozen=True)
class DeclinedInWheel(DeclinedFunction):
    path: str


@dataclass(frozen=True, kw_only=True)
class WheelOptimized(Optimized):
    """The counts are sums over the rewritten files, and the sizes are those of the wheels."""

    output: str
    files: list[AppFile]
    """Each native file, by its name in the wheel. The busiest come first."""
    kernel_share: float
    generated_share: float


@dataclass(frozen=True)
class _NativeFiles:
    names: Mapping[str, str]
    """Their names in the wheel, by their unpacked paths."""
    are_scratch = True

    def reason_against(self, file: FileTime) -> str | None:
        return None if file.path in self.names else "it is not part of the wheel"

    def stored(self, file: FileTime) -> None:
        return None


def optimize_wheel(
    path: StrPath,
    output: StrPath,
    command: Sequence[StrPath],
    options: Options,
    check_files: Sequence[StrPath],
    stdout: IO[Any] | None,
    progress: Progress,
) -> WheelOptimized:
    progress("Reading the wheel", 0, 1)
    with open_wheel(path) as wheel, staging_folder() as scratch:
        folder, native = scratch / "wheel", wheel.native_files()
        words, given = with_folder(command, folder), Path(output)
        is_new_folder = not is_wheel(given) and not os.path.lexists(given)
        output = given / wheel.file_name(Path(path).name) if is_new_folder or os.path.isdir(given) else given
        check_output(given if is_new_folder else output, [path])
        with check_files_at(check_files, [path, output]):  # Only to refuse those that are one of the wheels.
            wheel.unpack(folder)
        names = {os.fspath(folder / installed_name(name)): name for name in native}
        try:
            improved = improve(words, _NativeFiles(names), options, check_files, scratch, stdout, progress)
        except HotfoldError as error:
            raise HotfoldError(_in_wheel_terms(str(error), folder)) from error
        files, copies = _files(improved, names), _installed_copies(improved, names)
        _require_a_result(path, files, copies)
        progress("Writing", 0, 1)
        if is_new_folder:
            with suppress(OSError):  # Writing then says what is wrong.
                given.mkdir()
        wheel.write(output, {names[each]: subject.output for each, subject in improved.subjects.items()})
        built = {names[each]: result for each, result in improved.built.items()}
        notes = [*_wheel_notes(wheel, output, files, copies), *improved.notes]
        notes += [f"{name}: {note}" for name, each in built.items() for note in each.rewrite.notes]
    return WheelOptimized(
        **_totals(built),
        size_before=os.path.getsize(path),
        size_after=os.path.getsize(output),
        notes=[_in_wheel_terms(note, folder) for note in notes],
        check=improved.check,
        output=os.fspath(output),
        files=files,
        kernel_share=improved.shares.kernel_share,
        generated_share=improved.shares.generated_share,
    )


def refuse_options(wheel: StrPath, given: Mapping[str, object]) -> None:
    if option := next((name for name, value in given.items() if value), None):
        raise HotfoldError(
            f"{option} is for a single program, and {wheel} is a wheel; leave it out, or optimize one unpacked file."
        )


def _in_wheel_terms(sentence: str, folder: Path) -> str:
    """The folder will be gone, and advice to use an option that wheels lack would not help."""
    return without_advice(sentence.replace(os.fspath(folder), "{}"), "--exclude", "--debug-file")


def _files(improved: Improved, names: Mapping[str, str]) -> list[AppFile]:
    shares = {file.path: file.share for file in improved.shares.files if file.path in names}

    def described(path: str) -> AppFile:
        if path not in shares:
            return AppFile(names[path], "skipped", 0.0, NOT_LOADED)
        if path not in improved.built:
            return AppFile(names[path], "skipped", shares[path], improved.reasons[path], refused=True)
        facts, source, _ = improved.built[path]
        moved, covered = facts.functions_rewritten, facts.executed_covered
        return AppFile(names[path], "optimized", shares[path], None, False, source, moved, covered)

    return [described(path) for path in dict.fromkeys([*shares, *names])]


def _installed_copies(improved: Improved, names: Mapping[str, str]) -> list[str]:
    """Files from elsewhere that the command ran in place of the wheel's."""
    ran = dict.fromkeys(file.path for file in improved.shares.files)
    unused = (installed_name(name) for path, name in names.items() if path not in ran)
    endings = tuple("/" + name.replace(name.partition("/")[0] + "/scripts/", "bin/") for name in unused)
    return [path for path in ran if path not in names and path.endswith(endings)]


def _require_a_result(wheel: StrPath, files: Sequence[AppFile], copies: Sequence[str]) -> None:
    if any(file.state == "optimized" for file in files):
        return
    if refused := [file for file in files if file.refused]:
        raise HotfoldError(f"Nothing in {wheel} could be rewritten; {refused[0].path}: {refused[0].reason}.")
    if copies:
        raise HotfoldError(
            f"The command loaded {copies[0]} instead of the one in {wheel}, so nothing was written; "
            f"put {{}} first on its path, as in {WITH_A_FOLDER}."
        )
    raise HotfoldError(
        f"The command loaded no native file of {wheel}, such as {files[0].path}, so nothing was written; "
        f"run a Python that fits the wheel on code that uses it, as in {WITH_A_FOLDER}."
    )


def _wheel_notes(wheel: Wheel, output: StrPath, files: Sequence[AppFile], copies: Sequence[str]) -> list[str]:
    notes = [f"{name} was left out: it signs the old RECORD. Sign the new wheel." for name in wheel.signatures]
    if (name := wheel.file_name(Path(output).name)) != Path(output).name:
        notes.append(f"pip takes a wheel's project and platform from its name; to install it, name it {name}.")
    if copies:
        notes.append(f"The command loaded {copies[0]} instead of the wheel's own, which is therefore unchanged.")
    if (share := sum(file.share for file in files if file.state == "optimized")) < _LOW_SHARE:
        notes.append(f"The rewritten files took only {share:.0%} of the command's CPU time, which limits the gain.")
    return notes


def _totals(built: Mapping[str, Built]) -> dict[str, Any]:
    parts = {name: each.summary for name, each in built.items() if each.summary}
    weights = {name: built[name].rewrite.instructions or 1 for name in parts}

    def share(key: str) -> float:
        return float(sum(getattr(part, key) * weights[name] for name, part in parts.items()) / sum(weights.values()))

    counts = [field.name for field in fields(Optimized) if field.type is int and not field.name.startswith("size_")]
    return {
        **{key: sum(getattr(part, key) for part in parts.values()) for key in counts},
        **{key: share(key) for key in ("profile_matched", "executed_covered")},
        "changes": dict(sorted(sum((Counter(part.changes) for part in parts.values()), Counter[str]()).items())),
        "declined": [DeclinedInWheel(**vars(each), path=name) for name in parts for each in parts[name].declined],
    }
