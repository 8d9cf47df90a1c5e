"""Run a command under `ptrace`, follow all its threads and children, and tell the hooks what they do.

Signals and job control are passed on. A command can still tell: it cannot trace itself, set-user-ID programs gain no
privileges, and a stop may cut a long `read` or `write` short.
"""

import errno
import fcntl
import mmap
import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from resource import struct_rusage
from typing import NoReturn

from hotfold.measure import ptrace, seccomp
from hotfold.measure.launch import Launch, cannot_run
from hotfold.measure.namespace import LIBC
from hotfold.measure.probe import succeeds_in_child
from hotfold.measure.process_tree import ProcessTree, Streams
from hotfold.measure.syscalls import Syscall
from hotfold.measure.tracee import Process, ThreadEndedError, Tracee, status_of
from hotfold.measure.watching import Hook
from hotfold.support.errors import HotfoldError

MAPPING_CODE = seccomp.Call(Syscall.MMAP, argument=2, mask=mmap.PROT_EXEC, value=mmap.PROT_EXEC)
_NEW_THREAD_EVENTS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)
_OPTIONS = sum(1 << event for event in (*_NEW_THREAD_EVENTS, ptrace.EVENT_EXEC, ptrace.EVENT_SECCOMP))
_PR_SET_NO_NEW_PRIVS = 38
_ERESTARTNOHAND = 514
_NOT_REPEATABLE = (Syscall.CLOSE, Syscall.CONNECT)


@cache
def can_trace() -> bool:
    def attempt() -> None:
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.close(writer)
            os.read(reader, 1)
            os._exit(0)
        try:
            ptrace.request(ptrace.SEIZE, child, 0, _OPTIONS | ptrace.O_EXITKILL)
            _install_filter([])
        finally:
            os.kill(child, signal.SIGKILL)
            with suppress(ChildProcessError):
                os.waitpid(child, 0)

    return succeeds_in_child(attempt)


class Supervisor(ProcessTree):
    def __init__(self, hooks: Sequence[Hook]) -> None:
        super().__init__(hooks)
        self._events = ptrace.Events()
        self._threads: dict[int, Tracee] = {}
        self._has_started = False
        self._ending: tuple[int, struct_rusage] | None = None
        self._next_tick = 0.0

    def start(self, launch: Launch, streams: Streams, own_group: bool, may_vfork: bool) -> int:
        """`subprocess` would not return before the `exec`, and the child must be seized first."""
        (gate, opener), (failures, reporter) = os.pipe(), os.pipe()
        calls = sorted({MAPPING_CODE, *(call for hook in self._hooks for call in hook.calls)})
        if not (child := os.fork()):
            os.close(opener)
            _exec_in_child(launch, streams, own_group, calls, gate, reporter)
        os.close(reporter)
        self._command = child
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Each process costs us descriptors.
        exits = any(hook.wants_exits for hook in self._hooks) << ptrace.EVENT_EXIT
        try:
            ptrace.request(ptrace.SEIZE, child, 0, _OPTIONS | ptrace.O_TRACESYSGOOD | ptrace.O_EXITKILL | exits)
        except OSError as error:
            os.close(opener)
            os.waitpid(child, 0)
            raise HotfoldError(f"Cannot trace {launch.command[0]}: {error.strerror}.") from error
        self._add(child, Process(child))
        os.write(opener, b"1")
        self._serve(lambda: self._has_started or bool(self._ending))
        if self._ending and (number := os.read(failures, 16)):
            raise cannot_run(launch, os.strerror(int(number)))
        return child

    def wait(self, stop_requests: select.poll) -> tuple[int, struct_rusage] | None:
        self._serve(lambda: bool(self._ending), lambda: bool(stop_requests.poll(0)))
        return self._ending

    def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        try:
            self._serve(lambda: False, lambda: time.monotonic() >= deadline)
        except ChildProcessError:
            return True
        return False

    def _serve(self, is_done: Callable[[], bool], is_called_off: Callable[[], bool] = lambda: False) -> None:
        """`is_done` is asked after each event, and `is_called_off` at each tick."""
        while not is_done():
            if event := self._events.next():
                self._handle(event)
            if (remaining := self._next_tick - time.monotonic()) <= 0:
                self._tick()
                self._next_tick = time.monotonic() + min(hook.tick_seconds for hook in self._hooks)
                if is_called_off():
                    return
            elif not event:
                signal.sigtimedwait([signal.SIGCHLD], remaining)

    def _handle(self, event: ptrace.Event) -> None:
        if not os.WIFSTOPPED(event.status):
            self._threads.pop(event.thread, None)
            if event.thread == self._command and not self._ending:
                self._ending = event.status, event.usage
            return
        kind, number = event.status >> 16, os.WSTOPSIG(event.status)
        thread = self._threads.get(event.thread) or self._adopt(event.thread)
        if not thread:
            with suppress(OSError):
                ptrace.request(ptrace.CONT, event.thread)
            return
        was_group_stopped = thread.is_group_stopped
        thread.is_group_stopped = kind == ptrace.EVENT_STOP and number != signal.SIGTRAP
        passed_on = 0 if kind else number
        try:
            if kind == ptrace.EVENT_STOP and (thread.is_group_stopped or was_group_stopped):
                pass
            elif kind:
                self._on_event(thread, kind)
            elif number == signal.SIGTRAP and any(hook.on_trap(thread) for hook in self._hooks):
                passed_on = 0
            else:
                _repeat_interrupted_call(thread)
        except ThreadEndedError:
            return
        except OSError:  # It was killed, or its memory is closed to us.
            pass
        with suppress(OSError):
            thread.resume(passed_on, ptrace.LISTEN if thread.is_group_stopped else ptrace.CONT)

    def _on_event(self, thread: Tracee, kind: int) -> None:
        if kind == ptrace.EVENT_SECCOMP:
            if thread.registers.orig_rax == MAPPING_CODE.number:
                thread.process.mappings = []
            for hook in self._hooks:
                hook.on_call(thread)
        elif kind == ptrace.EVENT_STOP:
            _repeat_interrupted_call(thread)
            for hook in self._hooks:
                hook.on_interrupt(thread)
        elif kind in _NEW_THREAD_EVENTS:
            if (child := thread.event_message()) not in self._threads:
                self._adopt(child)
        elif kind == ptrace.EVENT_EXEC:
            self._on_exec(thread)
        elif kind == ptrace.EVENT_EXIT:
            for hook in self._hooks:
                hook.on_exit(thread)

    def _on_exec(self, thread: Tracee) -> None:
        self._has_started = True
        thread.process = Process(thread.id)
        if (former := thread.event_message()) != thread.id:  # Another thread took the leader's place.
            self._threads.pop(former, None)
        thread.process.program = os.readlink(f"/proc/{thread.id}/exe")
        thread.process.loader = thread.mapping_at(thread.registers.rip)
        for hook in self._hooks:
            hook.on_exec(thread)

    def _adopt(self, identifier: int) -> Tracee | None:
        """At its own first stop or at its parent's report, whichever comes first. None if it is gone already."""
        with suppress(OSError):
            status = status_of(identifier)
            if int(status[b"TracerPid"]):
                if (leader := int(status[b"Tgid"])) != identifier and leader in self._threads:
                    return self._add(identifier, self._threads[leader].process)
                parent = self._threads.get(int(status[b"PPid"]))
                return self._add(identifier, Process(identifier, parent.process if parent else None))
        return None

    def _add(self, identifier: int, process: Process) -> Tracee:
        thread = self._threads[identifier] = Tracee(identifier, process, self._events)
        for hook in self._hooks:
            hook.on_start(thread)
        return thread


def _repeat_interrupted_call(thread: Tracee) -> None:
    """Our stops, and signals that an untraced process would ignore, make calls such as `epoll_wait` fail with EINTR.

    With this code in its place, the kernel repeats the call unless a signal handler runs.
    """
    registers = thread.registers
    if registers.orig_rax >= 0 and registers.rax == -errno.EINTR and registers.orig_rax not in _NOT_REPEATABLE:
        registers.rax = -_ERESTARTNOHAND
        thread.store_registers()


def _install_filter(calls: Sequence[seccomp.Call]) -> None:
    if seccomp.install_filter(calls, seccomp.TRACE):  # Without `no_new_privs`, only root may install one.
        LIBC.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        if seccomp.install_filter(calls, seccomp.TRACE):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))


def _exec_in_child(
    launch: Launch, streams: Streams, own_group: bool, calls: Sequence[seccomp.Call], gate: int, reporter: int
) -> NoReturn:
    """Does what `Launch.start` has `subprocess` do. All other descriptors of the keeper close at the `exec`."""
    try:
        if os.read(gate, 1):
            sources = [os.open(os.devnull, os.O_RDWR) if each == subprocess.DEVNULL else each for each in streams]
            copies = [None if each is None else fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 3) for each in sources]
            for target, (source, copy) in enumerate(zip(sources, copies, strict=True)):
                if source is not None and copy is not None:
                    if (number := source if isinstance(source, int) else source.fileno()) > 2:
                        os.set_inheritable(number, False)
                    os.dup2(copy, target)
            if own_group:
                os.setpgid(0, 0)
            if launch.folder:
                os.chdir(launch.folder)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            launch.put_in_place()
            _install_filter(calls)
            environment = os.environ if launch.environment is None else launch.environment
            os.execvpe(launch.command[0], list(launch.command), environment)
    except OSError as error:
        os.write(reporter, b"%d" % (error.errno or errno.EINVAL))
    finally:
        os._exit(127)
