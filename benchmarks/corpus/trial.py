"""Train and rewrite one subject, and compare each copy's behaviour with the original's.

The subject's work runs in an empty folder. It alone sees the copy at the file's path, so the machine's own files stay.
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from subjects import HERE, Subject

import hotfold
from hotfold.measure.launch import Cover, Launch

SETTINGS = {"default": hotfold.Settings(), "all": hotfold.Settings(split="all", tail_duplication="aggressive")}
IN_OPEN = 0x20
TIME_LIMIT_SECONDS = 600  # On a busy machine, CPython takes minutes under its counting copy.


class BrokenSubject(Exception):
    """The fault is in the subject's work or in this machine, so the trial says nothing of hotfold."""


class Behaviour(NamedTuple):
    output: bytes
    status: int | None
    """None if it ran out of time."""


@dataclass
class Outcome:
    subject: Subject
    result: hotfold.Optimized | None = None
    """With the default settings."""
    refusal: str = ""
    fault: str = ""
    """Why nothing could be compared."""
    differing: list[str] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    """Functions that were declined only because the verifier rejected their copy."""


def environment(subject):
    scratch = subject.folder / "scratch"
    places = {"PROJECT": HERE.parents[1], "SCRIPTS": HERE / "scripts", "PROGRAMS": HERE / "programs", "HOME": scratch}
    places |= {"BUILT": subject.built, "FILE": subject.path}
    fixed = {"LC_ALL": "C", "PYTHONHASHSEED": "1", "PYTHONDONTWRITEBYTECODE": "1", "PERL_HASH_SEED": "1"}
    return {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"} | fixed | {name: str(path) for name, path in places.items()}


def empty(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def finish(launch, log):
    with log.open("wb") as stream:
        try:
            child = launch.start(subprocess.DEVNULL, stream, subprocess.STDOUT, own_group=True)
        except hotfold.HotfoldError as error:  # Not to be taken for a refusal.
            raise BrokenSubject(error) from error
    try:
        status = child.wait(TIME_LIMIT_SECONDS)
    except subprocess.TimeoutExpired:
        status = None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    return Behaviour(log.read_bytes(), status)


def behaviour(subject, copy, role):
    """Do the work of `role` with `copy` in the place of the subject's file. The output is kept in its folder."""
    command = ["bash", "-euc", subject.run, subject.name, role]
    launch = Launch(command, environment(subject), empty(subject.folder / "scratch"), Cover(copy, subject.path))
    return finish(launch, subject.folder / f"{'original' if copy == subject.path else copy.name}.{role}")


def must_succeed(found, what):
    if found.status != 0:
        raise BrokenSubject(f"{what} fails as it is: {found.output[-2000:].decode(errors='replace')}")
    return found


@contextmanager
def must_open(path, complaint):
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_CLOEXEC), "rb") as events:
        libc.inotify_add_watch(events.fileno(), bytes(path), IN_OPEN)
        yield
        if not select.select([events], [], [], 0)[0]:
            raise BrokenSubject(complaint)


def build(subject):
    empty(subject.folder)
    launch = Launch(["bash", "-euc", subject.build], environment(subject), empty(subject.built))
    must_succeed(finish(launch, subject.folder / "build.log"), "its build")
    if not subject.path.is_file():
        raise BrokenSubject(f"{subject.path} does not exist")


def compare(outcome, copy, role, expected):
    """Whether the copy behaves as expected. The outcome is told if not."""
    subject = outcome.subject
    with must_open(copy, f"its {role} work never opens {subject.path}"):
        found = behaviour(subject, copy, role)
    if found != expected[role]:
        if behaviour(subject, subject.path, role) != expected[role]:
            raise BrokenSubject(f"its {role} work does not repeat itself")
        outcome.differing.append(f"{copy.name} ({role}{', hangs' if found.status is None else ''})")
    return found == expected[role]


def count(outcome, expected):
    """Compare the counting copy on both kinds of work. Returns the profile of the training work alone."""
    subject = outcome.subject
    counting, live = subject.folder / "counting", subject.folder / "live.profile"
    hotfold.instrument(subject.path, counting, live)
    for role in expected:
        # Counts show that the work runs the file's code, and does not merely open it.
        if compare(outcome, counting, role, expected) and not live.exists():
            raise BrokenSubject(f"its {role} work leaves no counts")
        if live.exists():
            live.rename(subject.folder / f"{role}.profile")
    return subject.folder / "train.profile"


def rewrite(outcome, profile, expected):
    subject = outcome.subject
    for name, settings in SETTINGS.items():
        result = hotfold.optimize(subject.path, subject.folder / name, profiles=[profile], settings=settings)
        outcome.result = outcome.result or result
        compare(outcome, subject.folder / name, "judge", expected)
        rejected = (function for function in result.declined if "failed the check" in function.reason)
        outcome.unverified += [f"{name}: {function.name}: {function.reason}" for function in rejected]


def trial(subject):
    outcome = Outcome(subject)
    try:
        build(subject)
        expected = {role: must_succeed(behaviour(subject, subject.path, role), "it") for role in ("train", "judge")}
        if not subject.is_swept and expected["train"] == expected["judge"]:
            raise BrokenSubject("it is judged on the work that it trains on")
        rewrite(outcome, count(outcome, expected), expected)
    except BrokenSubject as error:
        outcome.fault = str(error)
    except hotfold.HotfoldError as error:
        outcome.refusal = str(error).replace(f"{subject.built}/", "")
    return outcome
