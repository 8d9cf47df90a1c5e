"""Spread work over the cores. Workers are forked, so they share what the parent has read without copying it."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, TypeVar

from hotfold.errors import HotfoldError
from hotfold.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKERS = 16
_job: tuple[Callable[[Any], Any], Sequence[Any]]  # Set in each worker.


def map_in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], step: str, progress: Progress, batch: int = 50
) -> list[Result]:
    """The results, in the order of `items`. They must not depend on which items a worker saw before."""
    spans = [slice(start, start + batch) for start in range(0, len(items), batch)]
    workers = min(len(os.sched_getaffinity(0)), len(spans) // 2, _MAX_WORKERS)
    progress(step, 0, len(items))
    with collector_paused():
        if workers < 2 or multiprocessing.current_process().daemon:
            return _collect((_run_batch(work, items, span) for span in spans), step, len(items), progress)
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (work, items))
        try:
            return _collect(pool.map(_run_in_worker, spans), step, len(items), progress)
        except BrokenProcessPool as error:
            raise HotfoldError("A worker process was killed, most likely for lack of memory.") from error
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Left to itself, the cycle collector takes a quarter of the time to visit objects that are all still in use."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _collect(batches: Iterator[list[Result]], step: str, total: int, progress: Progress) -> list[Result]:
    results: list[Result] = []
    for batch in batches:
        results += batch
        progress(step, len(results), total)
    return results


def _run_batch(work: Callable[[Item], Result], items: Sequence[Item], span: slice) -> list[Result]:
    results = list(map(work, items[span]))
    gc.collect(0)
    return results


def _start_worker(work: Callable[[Any], Any], items: Sequence[Any]) -> None:
    global _job
    _job = work, items
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and winds the pool down.
    gc.freeze()  # Visiting the parent's objects would copy their pages.


def _run_in_worker(span: slice) -> list[Any]:
    return _run_batch(*_job, span)
