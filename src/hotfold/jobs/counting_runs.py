"""A counting copy for one run of a command, and what became of its counts."""

import os
import resource
import stat
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from hotfold.binary.instrument.counting_copy import counting_copy
from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.measure.launch import Launch
from hotfold.measure.stage import Stage
from hotfold.measure.staging import Staging, secret_file
from hotfold.measure.trials import ending, fatal_signal
from hotfold.profile.counts import Profile
from hotfold.profile.storage import read_profile
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import Progress

_MOST_TARGET_BYTES = 2 << 20
_LEAST_TARGET_BYTES = 32 << 10


def training_launch(stage: Stage, command: Sequence[StrPath]) -> Launch:
    environment = {name: value for name, value in os.environ.items() if name != "HOTFOLD_PROFILE"}
    return replace(stage.launch(command), environment=environment)


class CountingRun:
    def __init__(
        self, program: Program, stage: Staging[bytes], selection: Selection, exact: bool, progress: Progress
    ) -> None:
        self._stage, self._counts = stage, secret_file(stage.folder)
        self.copy = counting_copy(program, self._counts, selection, exact, progress, is_private=True)
        self.mark = os.fsencode(self._counts)
        self.notes: list[str] = []

    def collect(self) -> Profile | None:
        """Call once, after the run. None if nothing was counted."""
        self._size = self._counts.stat().st_size
        disk = os.statvfs(self._counts)
        self._free_bytes = disk.f_bavail * disk.f_frsize if disk.f_blocks else 1 << 62
        profile = read_profile(self._counts) if self._size else None
        self._counts.unlink()
        if not profile or not profile.total:
            return None
        if self._free_bytes < 8 * self.copy.counters + _LEAST_TARGET_BYTES:
            self.notes.append(f"{self._stage.folder.parent} filled up, so some processes may not have been counted.")
        return profile

    def explain_missing_counts(self, status: int, advice_on_signal: str) -> NoReturn:
        program, folder = self._stage.program, self._stage.folder.parent
        needed = len(self.copy.data) + 8 * self.copy.counters + _MOST_TARGET_BYTES
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        # The copy writes the profile's header as it is loaded.
        if self._stage.was_opened and self._free_bytes < (needed if self._size else 2 * resource.getpagesize()):
            cause = f"The temporary folder {folder} has no room for the counts; set TMPDIR to a folder with room."
        elif self._stage.was_opened and limit != resource.RLIM_INFINITY and limit < needed:
            cause = f"The limit on file sizes leaves no room for the counts of {program}; raise it with `ulimit -f`."
        elif self._stage.was_opened and fatal_signal(status):
            cause = f"The training command {ending(status)} before anything was counted. {advice_on_signal}"
        elif self._size:
            cause = (
                f"The training command (status {status}) loaded {program}, but never ran a function that is counted; "
                "give it work that does, and check --skip and --only."
            )
        elif self._stage.was_opened or (status and self._is_private()):
            cause = self._why_unreachable(status)
        else:
            cause = f"The training command (status {status}) never ran {program}; put {{}} where it names the program."
        raise HotfoldError(cause)

    def _is_private(self) -> bool:
        """Whether the command could switch to a user who cannot reach our folder."""
        return os.geteuid() == 0 and not all(each.stat().st_mode & stat.S_IXOTH for each in self._counts.parents)

    def _why_unreachable(self, status: int) -> str:
        program, folder = self._stage.program, self._stage.folder.parent
        start = f"The training command (status {status}) counted nothing: it never ran {program}"
        if self._is_private():
            return f"{start}, or did so as a user who cannot enter {folder}; if so, set TMPDIR to an open folder."
        return (
            f"{start}, or the counting copy could not write in {folder}, as under another user, root folder or "
            "sandbox; if so, use `hotfold instrument` with a profile that it can write."
        )
