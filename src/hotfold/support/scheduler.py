"""Run large jobs side by side, each in a process of its own, as far as cores and memory allow."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait
from typing import Generic, NamedTuple, TypeVar, cast

from hotfold.support.parallel import forked_workers

Result = TypeVar("Result")
_TICK_SECONDS = 1


class Job(NamedTuple, Generic[Result]):
    work: Callable[[], Result]
    own_bytes: int
    bytes_per_core: int
    """What each worker adds, where the job spreads its work over the cores."""


class _Running(NamedTuple):
    number: int
    reserved_bytes: int
    process: ExitStack


def run_jobs(
    jobs: Sequence[Job[Result]], memory_bytes: int, report: Callable[[list[int]], None]
) -> Iterator[tuple[int, Result | None]]:
    """Yields each job's number with its result, or with None if its process was killed.

    The largest start first. One that exceeds the memory runs alone, on one core. `report` is told now and then which
    are running.
    """
    cores = sorted(os.sched_getaffinity(0))
    waiting = sorted(range(len(jobs)), key=lambda number: -jobs[number].own_bytes)
    widths = [max(1, min(len(cores), (memory_bytes - job.own_bytes) // max(job.bytes_per_core, 1))) for job in jobs]
    running: dict[Connection, _Running] = {}
    with ExitStack() as stack:
        while waiting or running:
            for number in list(waiting):
                needed = jobs[number].own_bytes + widths[number] * jobs[number].bytes_per_core
                room = memory_bytes - sum(each.reserved_bytes for each in running.values())
                if not running or (len(running) < len(cores) and needed <= room):
                    waiting.remove(number)
                    process = stack.enter_context(ExitStack())
                    running[_start(jobs[number], cores[: widths[number]], process)] = _Running(number, needed, process)
            report([each.number for each in running.values()])
            for connection in cast(list[Connection], wait(list(running), _TICK_SECONDS)):
                ended = running.pop(connection)
                with ended.process:
                    result = _receive(connection)
                yield ended.number, cast(Result | None, result)


def _start(job: Job[Result], cores: list[int], process: ExitStack) -> Connection:
    def work(_: slice) -> Result:
        os.sched_setaffinity(0, cores)
        return job.work()

    [connection] = process.enter_context(forked_workers(1, work))
    connection.send((0, slice(None)))
    return connection


def _receive(connection: Connection) -> object:
    try:
        _, (result, error) = connection.recv()
    except (EOFError, OSError):
        return None
    if error:
        raise error
    return result
