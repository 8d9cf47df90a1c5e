"""Time a server under a load.

Servers that share a port or a data folder cannot take turns, so each run has the machine alone, and meets it at another
speed. While the load runs we therefore time some fixed work every few milliseconds: the pace, by which
`ratio.paced_ratio` corrects. That works best with the server, the load and ourselves on one core.
"""

import json
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

from hotfold.measure.demand import CpuDemand, Idleness
from hotfold.measure.launch import Launch
from hotfold.measure.patience import Patience
from hotfold.measure.processes import Processes
from hotfold.measure.timing import SHORTEST_SECONDS, Captured, Run, last_line, on_one_core
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

READY_SECONDS = 30.0
_CANNOT_RUN = (126, 127)  # Statuses of the shell.
_EARLY_CHECK_SECONDS = 2.0
_SETTLING_STEPS, _STEP_SECONDS = 25, 0.02
_PACE_PAUSE_SECONDS = 0.004
_PACE_DOCUMENT = {str(number): [number, str(number * 7919), {"third": number / 3}] for number in range(60)}


def shell_words(line: str) -> list[str]:
    return ["/bin/sh", "-c", line]


class Served(NamedTuple):
    load: Run
    server: Run
    """The load's run, with the server's CPU time as the time to compare."""
    uses_several_cores: bool
    is_incomplete: bool
    has_ticks: bool
    """Whether some of the time is that of children that ended, which the kernel rounds."""


@dataclass(frozen=True)
class Service:
    ready: Launch
    load: Launch
    ready_seconds: float
    patience: Patience

    def seems_ready(self) -> bool:
        return self._check(time.monotonic() + _EARLY_CHECK_SECONDS, lambda: None).status == 0

    def require_no_other_server(self) -> None:
        if self.seems_ready():
            raise HotfoldError(
                "The --ready check passes before the server is started, so another server answers there, or it does "
                "not ask the server; use a port or socket that is free, and a check that fails until it answers."
            )

    def run(self, launch: Launch, name: StrPath, is_pinned: bool, on_idle: Callable[[float], None] | None) -> Served:
        """Start the server, run the load on it, and end it.

        A warm-up has `on_idle`, which hears for how long neither the server nor the load has done anything.
        """
        with on_one_core() if is_pinned else nullcontext(), ExitStack() as stack:
            server = Captured(launch, stack)
            processes, demand = Processes(server.child.keeper), CpuDemand()
            self._await(server, name)
            _let_settle(processes)
            is_incomplete, reaped = processes.discards_children(), processes.reaped_seconds()
            before = processes.cpu_seconds()
            load, started, paces = Captured(self.load, stack), time.monotonic(), [_pace()]
            loading = Processes(load.child.keeper)
            idleness = Idleness(lambda: processes.cpu_seconds() + loading.cpu_seconds())
            demand.add(None)
            while not load.child.ends_within(_PACE_PAUSE_SECONDS):
                paces.append(_pace())
                if on_idle:
                    demand.add(runnable := processes.runnable())
                    on_idle(idleness.seconds(bool(runnable or loading.runnable())))
                _require_running(server, name, "during the load")
                self.patience.running(f"The load on {name}", time.monotonic() - started)
            cpu_seconds = max(processes.cpu_seconds() - before, SHORTEST_SECONDS)
            has_ticks = processes.reaped_seconds() > reaped
            run = replace(load.result(), pace=statistics.fmean(paces))
            server.child.ends_within(_STEP_SECONDS if run.status == 0 else 0.5)  # Its death may be why the load ended.
            _require_running(server, name, "during the load")
        several = demand.uses_several_cores(cpu_seconds, run.seconds)
        return Served(run, replace(run, seconds=cpu_seconds), several, is_incomplete, has_ticks)

    def _await(self, server: Captured, name: StrPath) -> None:
        deadline, pause = time.monotonic() + self.ready_seconds, 0.005

        def require_running() -> None:
            _require_running(server, name, "before it was ready")

        while (check := self._check(deadline, require_running)).status != 0:
            server.child.ends_within(pause := min(1.5 * pause, 0.25))
            require_running()
            if time.monotonic() > deadline:
                raise HotfoldError(
                    f"The server with {name} was not ready within {self.ready_seconds:g} s{_quoted(check.said)}; "
                    "check --ready, or raise --ready-timeout."
                )

    def _check(self, deadline: float, meanwhile: Callable[[], None]) -> "_Answer":
        with ExitStack() as stack:
            check = Captured(self.ready, stack)
            while not check.child.ends_within(0.1):
                meanwhile()
                if time.monotonic() > deadline:
                    return _Answer(None, "")
            run = check.result()
        if run.status in _CANNOT_RUN:
            raise HotfoldError(f"Cannot run the --ready check{_quoted(run.last_error_line)}; check its command line.")
        return _Answer(run.status, run.last_error_line)


class _Answer(NamedTuple):
    status: int | None
    said: str


def _require_running(server: Captured, name: StrPath, when: str) -> None:
    if server.child.ends_within(0):
        status, said = server.child.wait().status, last_line(server.errors) or last_line(server.output)
        advice = "check --server" if status else "it must stay in the foreground until hotfold ends it, not daemonize"
        raise HotfoldError(f"The server with {name} ended with status {status} {when}{_quoted(said)}; {advice}.")


def _quoted(line: str) -> str:
    return f" ({line!r})" if line else ""


def _let_settle(processes: Processes) -> None:
    """A server may answer before it has done with starting."""
    for _ in range(_SETTLING_STEPS):
        before = processes.cpu_seconds()
        time.sleep(_STEP_SECONDS)
        if processes.cpu_seconds() - before < _STEP_SECONDS / 20 and not processes.runnable():
            return


def _pace() -> float:
    """The CPU time of half a millisecond's work. Like a server's, it is branchy, and half of it is in the kernel."""
    reader, writer = os.pipe()
    try:
        started = time.thread_time()
        sorted(map(repr, json.loads(json.dumps(_PACE_DOCUMENT)).values()))
        for _ in range(60):
            os.read(reader, os.write(writer, bytes(500)))
            os.stat("/")
        return max(time.thread_time() - started, SHORTEST_SECONDS)
    finally:
        os.close(reader)
        os.close(writer)
