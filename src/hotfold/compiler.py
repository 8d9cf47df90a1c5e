"""`hotfold cc` and `hotfold c++`: clang, with hotfold between its front end and its optimizer."""

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hotfold.llvm.contexts.runtime_archive import FIND_EDGE, PROCESS, THREAD, runtime_archive
from hotfold.llvm.driver_jobs import Job, ask_driver, run_program, write_compilation_database
from hotfold.llvm.ir.toolchain import find_clang
from hotfold.support.errors import HotfoldError

if TYPE_CHECKING:  # A command that compiles nothing should not wait for these.
    from hotfold.llvm.ir.module import Module
    from hotfold.llvm.ir.remarks import Remark
    from hotfold.support.files import StrPath

__all__ = ["compile_with_contexts", "compile_with_profile"]

_WARNINGS = ("Changed", "Unprofiled", "NotCounted")  # Printed unasked.
_SUCCESSES = ("Split", "Matched", "Cloned")


class _Mode(NamedTuple):
    transform: "Callable[[Module, Job], list[Remark]]"
    optimizer_options: Callable[[Job], Sequence[str]]
    needs_runtime: bool = False


def compile_with_contexts(arguments: "Sequence[StrPath]", *, cxx: bool = False) -> int:
    """Run clang (clang++ if `cxx`) so that what it builds counts calls by path, into $HOTFOLD_PROFILE.

    Returns the compiler's exit status; its messages go to stderr. Link with this function too.
    """

    def transform(module: "Module", job: Job) -> "list[Remark]":
        from hotfold.llvm.contexts.instrument import instrument

        if not re.match(r"x86_64-.*linux-(?!gnux32)", module.triple):
            raise HotfoldError(f"Cannot count contexts in {job.source} for {module.triple}; build for x86-64 Linux.")
        return instrument(module, is_cxx="c++" in job.language)

    def options(job: Job) -> Sequence[str]:
        # Counting about triples a small function, and C++ depends on their being inlined. LLVM's threshold is 225.
        return ("-mllvm", "-inline-threshold=800") if "c++" in job.language else ()

    return _compile(arguments, cxx, _Mode(transform, options, needs_runtime=True))


def compile_with_profile(profile: "StrPath", arguments: "Sequence[StrPath]", *, cxx: bool = False) -> int:
    """Run clang (clang++ if `cxx`), optimizing by the counts in a context profile.

    Returns the compiler's exit status; its messages, and a remark for each changed function, go to stderr.
    """

    def transform(module: "Module", job: Job) -> "list[Remark]":
        from hotfold.calltree.totals import read_contexts
        from hotfold.llvm.contexts.feedback import apply_profile

        optimizes = job.last_value("-O") not in (None, "0") and "-disable-llvm-passes" not in job.words
        return apply_profile(module, read_contexts(profile), optimizes)

    def options(job: Job) -> Sequence[str]:
        from hotfold.llvm.contexts.summary import HOT_CUTOFF

        # At -O3 LLVM would go on to split the call sites that we left alone because they are cold.
        splitting = "-callsite-splitting-duplication-threshold=0"
        return "-mllvm", splitting, "-mllvm", f"-profile-summary-cutoff-hot={HOT_CUTOFF}"

    return _compile(arguments, cxx, _Mode(transform, options))


def _compile(given: "Sequence[StrPath]", cxx: bool, mode: _Mode) -> int:
    arguments = list(map(str, given))
    driver = [find_clang(), *(["--driver-mode=g++"] if cxx else [])]
    with tempfile.TemporaryDirectory(prefix="hotfold-") as name:
        folder = Path(name)
        if _is_autoconf_probe(arguments):  # It may still link to a library that counts.
            runtime = ["-Xlinker", str(runtime_archive(folder))] if mode.needs_runtime else []
            return run_program([*driver, *arguments, "--start-no-unused-arguments", *runtime])
        plan = ask_driver(driver, arguments, folder)
        if not any(job.compiles or (job.links_image and mode.needs_runtime) for job in plan.jobs):
            return run_program([*driver, *arguments])
        write_compilation_database(driver, arguments)
        is_verbose = "-v" in arguments or "--verbose" in arguments
        sys.stderr.writelines(
            line for line in plan.messages.splitlines(keepends=True) if is_verbose or re.search("warning|note", line)
        )
        status = 0
        for job in plan.jobs:
            if status and not (job.compiles and job.source in arguments):  # Like clang, go on with other sources.
                continue
            if is_verbose:  # Build systems read the search paths from these lines.
                print("", shlex.join(job.words), file=sys.stderr)
            sys.stderr.flush()
            if job.compiles:
                status = _compile_unit(job, mode, folder) or status
            elif job.links_image and mode.needs_runtime:
                status = _link_with_runtime(job, folder)
            else:
                status = job.run(folder)
    return status


def _is_autoconf_probe(arguments: list[str]) -> bool:
    """Its runs are no training, and `configure` takes a remark about it for a failure. The header exists only then."""
    return any(os.path.basename(word).startswith("conftest.") for word in arguments) and os.path.exists("confdefs.h")


def _compile_unit(job: Job, mode: _Mode, folder: Path) -> int:
    from hotfold.llvm.halves import compile_in_halves

    def edit(bitcode: Path) -> None:
        from hotfold.llvm.ir.isolation import isolated
        from hotfold.llvm.ir.module import Module

        def transform() -> "list[Remark]":
            module = Module(bitcode.read_bytes(), job.source)
            remarks = mode.transform(module, job)
            module.verify_after("Compiling")
            module.write(bitcode)
            return remarks

        for remark in isolated(transform, job.source):
            if _is_wanted(remark, job):
                print(f"hotfold: {remark}", file=sys.stderr, flush=True)

    return compile_in_halves(job, edit, mode.optimizer_options(job), folder)


def _is_wanted(remark: "Remark", job: Job) -> bool:
    """Warnings always are; the rest obey clang's -Rpass and -Rpass-missed."""
    if remark.name in _WARNINGS:
        return "-w" not in job.words
    pattern = job.last_value("-Rpass=" if remark.name in _SUCCESSES else "-Rpass-missed=")
    try:
        return pattern is not None and re.search(pattern, remark.pass_name) is not None
    except re.error:  # Valid for clang, which has checked it, but not for Python.
        return False


def _link_with_runtime(job: Job, folder: Path) -> int:
    # Exported, so that a library that is loaded later shares them. A static PIE could not relocate an exported
    # thread-local variable, and would crash as it starts.
    shared = () if "--no-dynamic-linker" in job.words else (THREAD, PROCESS)
    exports = [f"--export-dynamic-symbol={symbol}" for symbol in shared]
    return Job([job.words[0], "-u", FIND_EDGE, str(runtime_archive(folder)), *exports, *job.words[1:]]).run(folder)
