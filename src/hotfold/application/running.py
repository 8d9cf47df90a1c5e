"""`app run` for Python callers, whose own process stays as it is."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from hotfold.application.covering import cover_for_command
from hotfold.application.status import find_covers, left_out
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

Stream = int | IO[Any] | None


@dataclass(frozen=True)
class AppRun:
    status: int
    """Negative if a signal ended the command."""
    stale: list[str]
    notes: list[str]


def run_app(
    folder: StrPath,
    command: Sequence[StrPath],
    *,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    env: Mapping[str, str] | None = None,
) -> AppRun:
    """Run `command` in a child that sees the optimized files, and wait for it."""
    if isinstance(command, str) or not command:
        raise HotfoldError("Give the command as a list of words.")
    covers = find_covers(folder)
    with open(os.memfd_create("notes"), "w+b", buffering=0) as message:

        def prepare_child() -> None:
            try:
                message.write(json.dumps(cover_for_command(covers.usable, os.fspath(command[0]))).encode())
            except HotfoldError as error:
                message.write(json.dumps([str(error)]).encode())
                raise

        def read_notes() -> list[str]:
            message.seek(0)
            return list(json.loads(message.read() or b'["Cannot prepare the namespace for the command."]'))

        try:
            status = subprocess.call(
                command, stdin=stdin, stdout=stdout, stderr=stderr, env=env, preexec_fn=prepare_child
            )
        except subprocess.SubprocessError:
            raise HotfoldError(read_notes()[0]) from None
        except OSError as error:
            raise HotfoldError(f"Cannot run {command[0]}: {error.strerror}.") from error
        return AppRun(status, [file.path for file in covers.stale], [*map(left_out, covers.stale), *read_notes()])
