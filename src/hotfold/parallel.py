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

_BATCH = 100
_MAX_WORKERS = 16
_job: tuple[Callable[[Any], Any], Sequence[Any]]  # Set in each worker.


def map_in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], step: str, progress: Progress
) -> list[Result]:
    """The results, in the order of `items`. They must not depend on which items a worker saw before."""
    starts = range(0, len(items), _BATCH)
    workers = min(len(os.sched_getaffinity(0)), len(starts) // 2, _MAX_WORKERS)
    progress(step, 0, len(items))
    if workers < 2 or multiprocessing.current_process().daemon:
        batches: Iterator[list[Result]] = (list(map(work, items[start : start + _BATCH])) for start in starts)
        return _collect(batches, step, len(items), progress)
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(workers, context, _start_worker, (work, items))
    try:
        with _frozen_heap():
            return _collect(pool.map(_run_batch, starts), step, len(items), progress)
    except BrokenProcessPool as error:
        raise HotfoldError("A worker process was killed, most likely for lack of memory.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _collect(batches: Iterator[list[Result]], step: str, total: int, progress: Progress) -> list[Result]:
    results: list[Result] = []
    for batch in batches:
        results += batch
        progress(step, len(results), total)
    return results


@contextmanager
def _frozen_heap() -> Iterator[None]:
    """Keep the collector off the parent's objects: a worker that visited them would copy every page."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _start_worker(work: Callable[[Any], Any], items: Sequence[Any]) -> None:
    global _job
    _job = work, items
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and winds the pool down.
    gc.set_threshold(100_000)


def _run_batch(start: int) -> list[Any]:
    work, items = _job
    return list(map(work, items[start : start + _BATCH]))
