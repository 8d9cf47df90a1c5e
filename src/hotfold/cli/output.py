"""What all commands share when they print."""

import atexit
import gc
import json
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

import typer

from hotfold.cli.streams import ReaderLeftError, guard_standard_streams
from hotfold.support.errors import HotfoldError
from hotfold.support.termination import exit_when_terminated

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]


def print_json(report: Mapping[str, object]) -> None:
    print(json.dumps(report, indent=2))


def warn(message: str) -> None:
    print(f"hotfold: {message}", file=sys.stderr)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """A sentence and a status, in place of a traceback."""
    try:
        yield
    except HotfoldError as error:
        warn(str(error))
        sys.exit(1)
    except ReaderLeftError:
        sys.exit(1)
    except MemoryError:
        warn("There is not enough memory for this input.")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


@contextmanager
def entry_point() -> Iterator[None]:
    """What each executable runs in."""
    atexit.register(gc.freeze)  # The last collection would take a fifth of a short job's time, and free nothing of use.
    guard_standard_streams()
    with exit_when_terminated(), exit_on_error():
        try:
            yield
        finally:
            sys.stdout.flush()
