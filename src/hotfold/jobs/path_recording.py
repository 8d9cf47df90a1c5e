"""`context record`."""

import os
import secrets
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hotfold.application.status import app_status
from hotfold.binary.program import Program
from hotfold.binary.program.selection import Functions, Selection
from hotfold.binary.recording.recording_copy import Destination, RecordingCopy, recording_copy
from hotfold.binary.summary.results import DeclinedFunction, declined_functions
from hotfold.call_paths import read_call_paths
from hotfold.calltree import recording_layout as layout
from hotfold.jobs.app.choice import matches
from hotfold.measure.foreground import run_in_foreground
from hotfold.measure.keeper import Kept
from hotfold.measure.launch import Launch
from hotfold.measure.placeholder import command_words, substituted
from hotfold.measure.sampling import Sampler
from hotfold.measure.stage import stage_for
from hotfold.measure.staging import staging_folder, uninterrupted, write_stand_in
from hotfold.measure.stand_ins import Place, StandIn, StandIns
from hotfold.measure.trials import ending, fatal_signal
from hotfold.report.call_tree import gap_notes
from hotfold.support.errors import HotfoldError
from hotfold.support.files import Paths, StrPath, check_output, path_list, unused_name, write_output
from hotfold.support.progress import SURVEYING, TRAINING, Progress, silent

_MAY_BE_OUR_FAULT = "If it does not without hotfold, find the function to blame with --skip or --only."
_ADDRESSES = 1 << 31  # Those of all files together.


@dataclass(frozen=True)
class RecordedPaths:
    profile: str
    files: list[str]
    calls: int
    instructions: int
    paths: int
    over_limit: float
    """The share of the instructions whose paths did not fit."""
    declined: list[DeclinedFunction]
    """The functions that are not counted, whether or not they ran."""
    approximate: list[str]
    """Those with a jump that could not be followed. A few instructions after each such jump may go uncounted."""
    status: int
    """The command's. Negative for a signal."""
    notes: list[str]


def record_call_paths(
    binary: StrPath,
    output: StrPath,
    command: Sequence[StrPath],
    *,
    include: Paths = (),
    limit_bytes: int = layout.DEFAULT_LIMIT_BYTES,
    skip: Functions = (),
    only: Functions = (),
    stdout: IO[Any] | None = None,
    progress: Progress = silent,
) -> RecordedPaths:
    """Run `command` on a copy of `binary` that counts calls and instructions by call path, straight into `output`.

    `binary` may be a folder of `optimize_app`. `include` adds files, by path or by a pattern for those that the
    command runs. The counts are kept even if the command fails or is interrupted; an earlier `output` then gets
    `.previous` added to its name.
    """
    if not 0 <= limit_bytes <= layout.LARGEST_LIMIT_BYTES:
        raise HotfoldError(f"The limit for {output} must lie between 0 and {layout.LARGEST_LIMIT_BYTES >> 30}G.")
    is_folder, notes = os.path.isdir(binary), list[str]()
    if is_folder and (skip or only):
        raise HotfoldError(f"--skip and --only name functions of one file, but {binary} is a folder; give a file.")
    paths = _files_of_folder(binary, notes) if is_folder else [os.fspath(binary)]
    check_output(output, paths)
    words = command_words(command)
    words_in_place = (not is_folder and substituted(words, binary, os.path.abspath(binary))) or list(map(str, words))
    for path in _included(map(os.fsdecode, path_list(include)), words_in_place, progress):
        paths += [] if any(os.path.exists(each) and os.path.samefile(path, each) for each in paths) else [path]
    check_output(output, paths)

    to = Destination(os.path.abspath(output), secrets.token_bytes(8), 0)
    copies = _Copies(to, progress)
    for path in paths:
        if path == os.fspath(binary):
            copies.add(path, skip, only)
            continue
        try:
            copies.add(path)
        except HotfoldError as error:
            notes.append(f"{path} is not counted: {error}")
    if not copies.made:
        raise HotfoldError(" ".join([f"No file of {binary} can be recorded.", *notes]))

    start, size = layout.empty_recording([each.file for each in copies.made.values()], to.run, limit_bytes)
    with _live_recording(output, start, size) as earlier, ExitStack() as stack:
        if is_folder or len(copies.made) > 1:
            launch = Launch(words_in_place, covers=stack.enter_context(_covering(copies, to.run)))
        else:
            stage = stack.enter_context(stage_for(binary, copies.originals[paths[0]]))
            launch = stage.launch(words)
            stack.enter_context(stage.holding(copies.made[paths[0]].data, to.run))
        progress(TRAINING, 0, 1)
        status, was_interrupted = run_in_foreground(launch, stdout)
        _close(output, to.run)
        progress("Reading", 0, 1)
        found = read_call_paths(output, most=1)
        if not found.calls and was_interrupted:
            raise KeyboardInterrupt
        if not found.calls and fatal_signal(status):
            raise HotfoldError(f"The command {ending(status)} before anything was counted. {_MAY_BE_OUR_FAULT}")
        if not found.calls:
            raise HotfoldError(
                f"The command (status {status}) ran no counted function of {binary}; put {{}} where it names the "
                f"program, and let every user that it switches to write {output}."
            )
        if earlier and status:
            earlier.rename(kept := unused_name(f"{output}.previous"))
            notes.append(f"The earlier profile is now {kept}.")
    if was_interrupted:
        raise KeyboardInterrupt
    if status:
        blame = f" {_MAY_BE_OUR_FAULT}" * bool(fatal_signal(status))
        notes.insert(0, f"The command {ending(status)}; its counts were kept.{blame}")
    totals = found.calls, found.instructions or 0, found.left_out + 1, found.over_limit
    notes += gap_notes(found, output)
    return RecordedPaths(os.fspath(output), [*copies.made], *totals, copies.declined, copies.approximate, status, notes)


class _Copies:
    def __init__(self, to: Destination, progress: Progress) -> None:
        self._to, self._progress = to, progress
        self.made: dict[str, RecordingCopy] = {}
        self.originals: dict[str, bytes] = {}
        self.declined: list[DeclinedFunction] = []
        self.approximate: list[str] = []

    def add(self, path: str, skip: Functions = (), only: Functions = ()) -> None:
        program = Program.open(path)
        if (end := self._to.file_base + program.file.image_end) >= _ADDRESSES:
            raise HotfoldError(f"The addresses of {path} and the files before it span more than 2 GiB.")
        copy = recording_copy(program, self._to, Selection.named(program, skip, only), self._progress)
        self.made[path], self.originals[path] = copy, program.file.data
        self.declined += declined_functions(program, copy.declined)
        self.approximate += map(program.name_of, copy.approximate)
        self._to = self._to._replace(file_base=end)


def _files_of_folder(folder: StrPath, notes: list[str]) -> list[str]:
    """The originals, as they are now."""
    files = app_status(folder).files
    notes += [
        f"{each.path} is not counted: an optimized copy is installed there."
        for each in files
        if each.state == "installed"
    ]
    return [each.path for each in files if each.state in ("optimized", "stale")]


def _included(patterns: Iterable[str], command: list[str], progress: Progress) -> Iterator[str]:
    """A pattern costs one more run of the command, to see which files it loads."""
    loaded: list[str] | None = None
    for pattern in patterns:
        if os.path.isfile(pattern):
            yield os.path.realpath(pattern)
            continue
        if loaded is None:
            progress(SURVEYING, 0, 1)
            sampler, nothing = Sampler(), subprocess.DEVNULL
            with Kept(Launch(command, watcher=sampler), nothing, nothing, nothing, own_group=True) as child:
                child.wait()
            loaded = sorted(each.path for each in sampler.result().files if os.path.isfile(each.path))
        if not (found := [path for path in loaded if matches(path, pattern)]):
            raise HotfoldError(f"--include {pattern} is no file, and matches none that the command runs; correct it.")
        yield from found


@contextmanager
def _covering(copies: _Copies, mark: bytes) -> Iterator[dict[str, Path]]:
    with staging_folder() as scratch:
        places, chosen = [], {}
        for number, (path, copy) in enumerate(copies.made.items()):
            places.append(Place([os.path.realpath(path)], scratch / f"original{number}"))
            chosen[os.path.realpath(path)] = stand_in = StandIn(scratch / f"copy{number}", mark)
            write_stand_in(places[-1].original, copies.originals[path], path)
            write_stand_in(stand_in.file, copy.data, path)
        stand_ins = StandIns(places, scratch, are_scratch=False)
        with stand_ins.holding(chosen):
            yield stand_ins.covers


@contextmanager
def _live_recording(output: StrPath, start: bytes, size: int) -> Iterator[Path | None]:
    """Yields where the earlier file waits. It comes back if the block fails."""
    earlier = Path(output).with_name(f".hotfold-{secrets.token_hex(8)}") if os.path.lexists(output) else None

    def prepare(new: Path) -> None:
        os.truncate(new, size)  # Only the chunks that are taken need room on the disk.
        if earlier:
            os.rename(output, earlier)

    write_output(output, start, prepare=prepare)
    try:
        yield earlier
    except BaseException:
        with suppress(OSError):
            os.replace(earlier, output) if earlier else os.unlink(output)
        raise
    if earlier:
        earlier.unlink(missing_ok=True)


def _close(output: StrPath, run: bytes) -> None:
    """Cut off what was not used. A process that outlives the command can then take no more."""
    with uninterrupted(), suppress(FileNotFoundError), open(output, "r+b", buffering=0) as stream:
        fields = layout.HEADER_FIELDS
        if os.pread(stream.fileno(), len(run), fields["RUN"]) != run:
            raise HotfoldError(f"The command wrote over {output}; name another output.")
        os.pwrite(stream.fileno(), bytes(8), fields["LIMIT"])
        stream.truncate(int.from_bytes(os.pread(stream.fileno(), 4, fields["END"]), "little"))
