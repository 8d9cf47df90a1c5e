"""Run a command so that none of its processes outlives it, or us.

A forked keeper starts the command and adopts its orphans. It ends them all when the command ends, when it is told to,
and when we die, even of SIGKILL.
"""

import gc
import multiprocessing
import os
import pickle
import select
import signal
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, NamedTuple, Self

from hotfold.measure import namespace
from hotfold.measure.launch import Launch, Stream, cannot_run
from hotfold.measure.overlay import Overlay, only_runs
from hotfold.measure.process_tree import ProcessTree, Streams
from hotfold.measure.tracing.covers import CoverHook
from hotfold.measure.tracing.supervisor import Supervisor, can_trace
from hotfold.measure.watching import Hook
from hotfold.support.errors import HotfoldError

_PR_SET_CHILD_SUBREAPER = 36
JOB_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class _StopStep(NamedTuple):
    signal_number: int  # 0 only waits.
    grace_seconds: float


_AFTER_THE_COMMAND = (_StopStep(0, 1.0), _StopStep(signal.SIGTERM, 5.0))
_ON_REQUEST = (_StopStep(signal.SIGTERM, 2.0),)


class Ended(NamedTuple):
    status: int
    """Negative for a signal."""
    seconds: float
    cpu_seconds: float
    peak_bytes: int


class Kept:
    """A running command. Leaving the `with` block ends it."""

    def __init__(self, launch: Launch, stdin: Stream, stdout: Stream, stderr: Stream, own_group: bool) -> None:
        self._own_group, self._process, self._ended = own_group, 0, list[Ended]()
        if (launch.overlay or launch.covers) and not namespace.can_enter_namespace() and not can_trace():
            raise HotfoldError(namespace.DENIED)
        self._watcher = launch.watcher
        self._findings = open(os.memfd_create("findings"), "w+b") if launch.watcher else None  # noqa: SIM115
        self._connection, keeper_end = multiprocessing.Pipe()
        own_pidfd = os.pidfd_open(os.getpid())
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, JOB_SIGNALS)  # Our handlers must not run in the keeper.
        try:
            self._keeper = os.fork()
            if not self._keeper:
                try:
                    _pass_on_signals(own_pidfd)
                    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                    _keep(launch, (stdin, stdout, stderr), own_group, keeper_end, own_pidfd, self._findings)
                finally:
                    os._exit(0)
        except OSError as error:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            raise HotfoldError(f"Cannot run {launch.command[0]}: {error.strerror}.") from error
        finally:
            keeper_end.close()
            os.close(own_pidfd)
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            started = self._receive()
            if not isinstance(started, int):
                raise HotfoldError(started)
        except BaseException:
            self.close()
            raise
        self._process = started

    @property
    def keeper(self) -> int:
        """The ID of the ancestor of all the command's processes."""
        return self._keeper

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Returns once all of the command's processes are gone."""
        if self._connection.closed:
            return
        self._connection.close()  # This tells the keeper to end the command.
        with suppress(ChildProcessError):
            os.waitpid(self._keeper, 0)
        if self._watcher and self._findings:
            with self._findings:
                self._findings.seek(0)
                data = self._findings.read()
            self._watcher.receive(pickle.loads(data) if data else None)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self._process and not self._ended:
                (os.killpg if self._own_group else os.kill)(self._process, number)

    def ends_within(self, seconds: float | None) -> bool:
        if not self._ended and self._connection.poll(seconds):
            ended = self._receive()
            assert isinstance(ended, Ended)
            self._ended.append(ended)
        return bool(self._ended)

    def wait(self) -> Ended:
        self.ends_within(None)
        return self._ended[0]

    def _receive(self) -> object:
        try:
            return self._connection.recv()
        except (EOFError, OSError) as error:
            self.signal(signal.SIGKILL)
            raise HotfoldError("The process that watched over the command was killed.") from error


def _pass_on_signals(parent: int) -> None:
    """A command that signals its parent means hotfold. Handlers are used, since it would inherit `SIG_IGN`."""

    def pass_on(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            if number in JOB_SIGNALS:
                signal.pidfd_send_signal(parent, number)

    for number in (*JOB_SIGNALS, signal.SIGPIPE):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)


def _keep(
    launch: Launch, streams: Streams, own_group: bool, connection: Connection, parent: int, findings: IO[bytes] | None
) -> None:
    namespace.LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    gc.disable()  # Collecting our parent's objects could close descriptors whose numbers are in use again.
    needed = [each if isinstance(each, int) else each.fileno() for each in (*streams, findings) if each is not None]
    _close_all_but([0, 1, 2, connection.fileno(), parent, *needed])
    try:
        watching = [launch.watcher.hook()] if launch.watcher else []
        rest, hooks = _put_in_place(launch, watching)
        tree = (Supervisor if any(hook.traces for hook in hooks) else ProcessTree)(hooks)
        started = time.perf_counter()
        # The overlay's thread must run to let the `execve` through, and vfork may hold the interpreter's lock.
        child = tree.start(rest, streams, own_group, may_vfork=not launch.overlay)
    except (HotfoldError, OSError) as error:
        connection.send(str(error if isinstance(error, HotfoldError) else _cannot_cover(launch, error)))
        return
    steps: tuple[_StopStep, ...] = _ON_REQUEST
    try:
        os.setpgid(0, 0)  # So as to outlive a signal to our parent's whole group.
        _tell(connection, child)
        stop_requests = select.poll()
        for descriptor in (parent, connection.fileno()):
            stop_requests.register(descriptor, select.POLLIN)
        if ending := tree.wait(stop_requests):
            status, usage = ending
            seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
            _tell(connection, Ended(os.waitstatus_to_exitcode(status), seconds, cpu_seconds, usage.ru_maxrss << 10))
            steps = _AFTER_THE_COMMAND
    finally:
        _end_descendants(tree, steps)
    if findings:
        findings.write(pickle.dumps(watching[0].findings()))
        findings.flush()


def _tell(connection: Connection, news: int | Ended) -> None:
    """An interrupted parent has stopped listening, but still wants the findings."""
    with suppress(ConnectionError):
        connection.send(news)


def _put_in_place(launch: Launch, hooks: list[Hook]) -> tuple[Launch, list[Hook]]:
    """Returns what is left for the command's own process to do, and all hooks."""
    if (launch.overlay or launch.covers) and not namespace.can_enter_namespace():
        covers = {os.fspath(launch.overlay.path): launch.overlay.stand_in} if launch.overlay else launch.covers
        return replace(launch, overlay=None, covers={}), [CoverHook(covers, bool(launch.overlay)), *hooks]
    if launch.overlay and (only_runs(launch.command[0], launch.overlay.path) or any(hook.traces for hook in hooks)):
        namespace.enter_namespace()
        namespace.cover(launch.overlay.path, launch.overlay.stand_in)
    elif launch.overlay:
        Overlay(*launch.overlay, launch.stand_in_data() if launch.stand_in_data else None)
    return replace(launch, overlay=None), hooks


def _cannot_cover(launch: Launch, error: OSError) -> HotfoldError:
    return cannot_run(launch, f"{error.filename}: {error.strerror}" if error.filename else error.strerror)


def _close_all_but(kept: list[int]) -> None:
    """A pipe that feeds a command would never end while a keeper held it open."""
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))).difference(kept):
        with suppress(OSError):
            os.close(descriptor)


def _end_descendants(tree: ProcessTree, steps: tuple[_StopStep, ...]) -> None:
    # Killing is repeated because a process may fork meanwhile, and bounded because one may be another user's.
    for number, seconds in (*steps, *[_StopStep(signal.SIGKILL, 0.1)] * 20):
        if tree.ends_within(0):
            return
        for process in _descendants():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(process, number)
                os.kill(process, signal.SIGCONT)
        tree.ends_within(seconds)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            parent = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(name))
    found = [os.getpid()]
    for process in found:
        found += children.pop(process, [])
    return found[1:]
