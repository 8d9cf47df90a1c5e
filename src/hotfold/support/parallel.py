"""Spread work over the cores. Workers are forked, so they share what the parent has read without copying it."""

import gc
import multiprocessing
import os
import signal
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

from hotfold.support import termination
from hotfold.support.errors import HotfoldError
from hotfold.support.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKERS = 16
_BATCHES_AHEAD = 2  # So that a worker need not wait for its next one.
_SIGNALS = {signal.SIGINT, *termination.SIGNALS}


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
        with forked_workers(workers, partial(_run_batch, work, items)) as connections:
            return _collect(_in_order(connections, spans), step, len(items), progress)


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


@contextmanager
def forked_workers(count: int, run: Callable[[slice], object]) -> Iterator[list[Connection]]:
    """One pipe each, so a worker's death shows as its end. The standard pools share a pipe, and would wait for ever."""
    context, connections, processes = multiprocessing.get_context("fork"), [], []
    try:
        old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            for _ in range(count):
                parent_end, child_end = context.Pipe()
                connections.append(parent_end)
                with child_end:
                    process = context.Process(target=_serve, args=(child_end, run, os.getpid(), old_mask))
                    process.start()
                processes.append(process)
        except OSError as error:
            raise HotfoldError(f"Cannot start a worker process: {error.strerror}.") from error
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)
        yield connections
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
        for connection in connections:
            connection.close()


def _in_order(connections: list[Connection], spans: list[slice]) -> Iterator[list[Any]]:
    waiting = deque(enumerate(spans))
    finished: dict[int, tuple[list[Any], Exception | None]] = {}

    def hand_out(connection: Connection) -> None:
        if waiting:
            connection.send(waiting.popleft())

    with _reporting_killed_workers():
        for connection in connections * _BATCHES_AHEAD:
            hand_out(connection)
    for wanted in range(len(spans)):
        with _reporting_killed_workers():
            while wanted not in finished:
                for connection in cast(list[Connection], wait(connections)):
                    number, outcome = connection.recv()
                    finished[number] = outcome
                    hand_out(connection)
        results, error = finished.pop(wanted)
        if error:
            raise error
        yield results


@contextmanager
def _reporting_killed_workers() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        raise HotfoldError("A worker process was killed, most likely for lack of memory.") from error


def _serve(connection: Connection, run: Callable[[slice], object], parent: int, mask: Iterable[int]) -> None:
    termination.end_with_parent(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and ends its workers.
    for handled in termination.SIGNALS:
        if callable(signal.getsignal(handled)):
            signal.signal(handled, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    gc.freeze()  # Visiting the parent's objects would copy their pages.
    while True:
        number, span = connection.recv()
        try:
            connection.send((number, (run(span), None)))
        except Exception as error:
            error.add_note(traceback.format_exc())  # Pickling drops the traceback.
            connection.send((number, ([], error)))
