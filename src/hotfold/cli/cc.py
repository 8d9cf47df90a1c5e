"""`hotfold cc` as build systems call it. What this imports, every compilation pays for."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from hotfold.compiler import compile_with_contexts, compile_with_profile
from hotfold.support.errors import HotfoldError
from hotfold.support.termination import exit_when_terminated


def compile_and_exit(profile: str | None, arguments: list[str], cxx: bool) -> NoReturn:
    gc.disable()
    try:
        with exit_when_terminated():
            if profile is None:
                status = compile_with_contexts(arguments, cxx=cxx)
            else:
                status = compile_with_profile(profile, arguments, cxx=cxx)
    except HotfoldError as error:
        status = 1
        with suppress(OSError):
            os.write(2, os.fsencode(f"hotfold: {error}\n"))
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    with suppress(OSError, AttributeError):
        sys.stderr.flush()
    os._exit(status)  # Taking the interpreter and libLLVM apart would cost as much as a small file.
