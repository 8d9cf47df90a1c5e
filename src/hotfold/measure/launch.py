"""A user's command, and what it sees when it runs."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from hotfold.measure import namespace
from hotfold.measure.placeholder import substituted
from hotfold.measure.shared_input import SharedInput
from hotfold.measure.watching import Watcher
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

Stream = int | IO[Any] | None


class Cover(NamedTuple):
    """A file, and the path at which only the command sees it."""

    stand_in: StrPath
    path: StrPath


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    environment: Mapping[str, str] | None = None
    folder: StrPath | None = None
    overlay: Cover | None = None
    stand_in_data: Callable[[], bytes] | None = None
    """The contents of the overlay's stand-in. Opening the file would look like the command's use of it."""
    stdin: SharedInput | None = None
    """For runs whose output is captured. Without it they read nothing."""
    own_path: StrPath | None = None
    """The path that replaced `{}`. It is masked in the output before outputs are compared."""
    covers: Mapping[str, StrPath] = field(default_factory=dict)
    """For each of these real paths, the file that only this command sees there.

    Where namespaces are denied, `keeper.Kept` traces the command instead, and only `exec` and the loader see them.
    """
    watcher: Watcher | None = None
    """Only `keeper.Kept` heeds it."""

    def start(
        self, stdin: Stream, stdout: Stream, stderr: Stream, own_group: bool, may_vfork: bool = True
    ) -> subprocess.Popen[bytes]:
        """A plain child. `keeper.Kept` also makes sure that it ends."""
        try:
            return subprocess.Popen(
                self.command,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=self.environment,
                cwd=self.folder,
                process_group=0 if own_group else None,
                preexec_fn=self.put_in_place if self.overlay or self.covers or not may_vfork else None,
            )
        except OSError as error:
            raise cannot_run(self, error.strerror) from error
        except subprocess.SubprocessError as error:
            raise cannot_run(self, "a file could not be put in place in a private mount namespace") from error

    def put_in_place(self) -> None:
        """In the command's own process, before the `exec`."""
        if self.overlay:
            namespace.enter_namespace()
            namespace.cover(self.overlay.path, self.overlay.stand_in)
        elif self.covers:
            namespace.enter_namespace()
            for path, stand_in in self.covers.items():
                namespace.cover(path, stand_in)


def cannot_run(launch: Launch, cause: str | None) -> HotfoldError:
    return HotfoldError(f"Cannot run {launch.command[0]}: {cause}; check the command.")


def standing_in(stand_in: StrPath, original: StrPath, command: Sequence[StrPath]) -> Launch:
    """`command` with `stand_in` in the place of `{}`, or else bound over the path of `original`."""
    path = os.path.abspath(stand_in)
    if words := substituted(command, original, path):
        return Launch(words, own_path=path)
    return Launch([os.fspath(word) for word in command], overlay=Cover(path, os.path.abspath(original)))
