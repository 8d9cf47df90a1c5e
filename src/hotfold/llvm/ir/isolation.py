"""Running work that may abort inside libLLVM in a process of its own.

LLVM's readers trust their input: damaged bitcode can crash them, and invalid IR with debug information is a fatal
error. Neither can be caught in the process where it happens.
"""

import faulthandler
import os
import pickle
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import IO, NoReturn, TypeVar, cast

from hotfold.llvm.ir.toolchain import library, llvm_version
from hotfold.support.errors import HotfoldError
from hotfold.support.termination import end_with_parent

Result = TypeVar("Result")


def isolated(job: Callable[[], Result], subject: str) -> Result:
    """Run `job` in a forked child and return its result, which must pickle. `subject` is the file it works on."""
    library()
    with tempfile.TemporaryFile() as outcome, tempfile.TemporaryFile() as printed:
        parent, child = os.getpid(), os.fork()
        if child == 0:
            end_with_parent(parent)
            _run_child(job, outcome, printed)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
        printed.seek(0)
        output = printed.read().decode(errors="replace")
        if status != 0:
            cause = summarize(output) or (signal.strsignal(-status) if status < 0 else f"status {status}")
            raise HotfoldError(
                f"LLVM {llvm_version()} gave up on {subject} ({cause}); "
                "the file is damaged or is not valid IR, so produce it again."
            )
        outcome.seek(0)
        result, error = pickle.load(outcome)
    if error:
        raise error
    sys.stderr.write(output)
    return cast(Result, result)


def summarize(message: str) -> str:
    """The start of one of LLVM's many-line messages, as one line."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    return " | ".join(line[:200] for line in lines[:3])


def _run_child(job: Callable[[], object], outcome: IO[bytes], printed: IO[bytes]) -> NoReturn:
    status = 1
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(printed.fileno(), 2)
        try:
            pickle.dump((job(), None), outcome)
        except Exception as error:
            error.add_note(traceback.format_exc())  # Pickling drops the traceback.
            pickle.dump((None, error), outcome)
        outcome.flush()
        status = 0
    finally:
        os._exit(status)
