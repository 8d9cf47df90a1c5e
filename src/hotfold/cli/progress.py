"""A progress bar on a terminal, and nothing in a pipe."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hotfold.support.progress import SURVEYING, TRAINING, Progress, silent


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import console, progress

    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn()
    # No thread may draw, since workers are forked.
    bar = progress.Progress(
        *columns,
        console=console.Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task("")

    def show(step: str, done: int, total: int) -> None:
        if step in (TRAINING, SURVEYING):
            bar.stop()
            print(f"{step}...", file=sys.stderr)
        else:
            bar.start()
            bar.update(task, description=step, completed=done, total=total, refresh=True)

    try:
        yield show
    finally:
        bar.stop()
