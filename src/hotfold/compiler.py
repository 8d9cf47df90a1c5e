"""`hotfold cc` and `hotfold c++`: clang, with hotfold between its front end and its optimizer."""

import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hotfold.llvm.driver_jobs import Job, ask_driver, run_program
from hotfold.llvm.ir.isolation import isolated
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.remarks import Remark
from hotfold.llvm.ir.toolchain import find_clang
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

__all__ = ["compile_with_contexts", "compile_with_profile"]

_RUNTIME_SOURCE = Path(__file__).with_name("llvm") / "contexts" / "runtime.c"
_LINES_ONLY = ("-debug-info-kind=line-tables-only", "-dwarf-version=5")
_WARNINGS = ("Changed", "Unprofiled", "NotCounted")  # Printed unasked.
_SUCCESSES = ("Split", "Matched")


@dataclass(frozen=True)
class _Mode:
    transform: Callable[[Module, Job], list[Remark]]
    optimizer_options: Sequence[str]
    needs_runtime: bool = False


def compile_with_contexts(arguments: Sequence[StrPath], *, cxx: bool = False) -> int:
    """Run clang (clang++ if `cxx`) so that what it builds counts calls by path, into $HOTFOLD_PROFILE.

    Returns the compiler's exit status; its messages go to stderr. Link with this function too.
    """
    from hotfold.llvm.contexts.instrument import instrument

    def transform(module: Module, job: Job) -> list[Remark]:
        if not re.match(r"x86_64-.*linux-(?!gnux32)", module.triple):
            raise HotfoldError(f"Cannot count contexts in {job.source} for {module.triple}; build for x86-64 Linux.")
        return instrument(module, is_cxx="c++" in job.language)

    # Counting about triples a small function, which should be inlined as it is without. LLVM's own threshold is 225.
    options = ("-mllvm", "-inline-threshold=800")
    return _compile(arguments, cxx, _Mode(transform, options, needs_runtime=True))


def compile_with_profile(profile: StrPath, arguments: Sequence[StrPath], *, cxx: bool = False) -> int:
    """Run clang (clang++ if `cxx`), optimizing by the counts in a context profile.

    Returns the compiler's exit status; its messages, and a remark for each changed function, go to stderr.
    """
    from hotfold.calltree.totals import read_totals
    from hotfold.llvm.contexts.feedback import apply_profile
    from hotfold.llvm.contexts.summary import HOT_CUTOFF

    def transform(module: Module, job: Job) -> list[Remark]:
        optimizes = job.last_value("-O") not in (None, "0") and "-disable-llvm-passes" not in job.words
        return apply_profile(module, read_totals(profile), promote_calls=optimizes)

    # At -O3 LLVM would go on to split the call sites that we left alone because they are cold.
    options = ["-mllvm", "-callsite-splitting-duplication-threshold=0"]
    options += ["-mllvm", f"-profile-summary-cutoff-hot={HOT_CUTOFF}"]
    return _compile(arguments, cxx, _Mode(transform, options))


def _compile(given: Sequence[StrPath], cxx: bool, mode: _Mode) -> int:
    arguments = list(map(str, given))
    driver = [find_clang(), *(["--driver-mode=g++"] if cxx else [])]
    with tempfile.TemporaryDirectory(prefix="hotfold-") as name:
        folder = Path(name)
        plan = ask_driver(driver, arguments, folder)
        if not any(job.compiles or (job.links_image and mode.needs_runtime) for job in plan.jobs):
            return run_program([*driver, *arguments])
        is_verbose = "-v" in arguments or "--verbose" in arguments
        sys.stderr.writelines(
            line for line in plan.messages.splitlines(keepends=True) if is_verbose or re.search("warning|note", line)
        )
        for job in plan.jobs:
            if is_verbose:  # Build systems read the search paths from these lines.
                print("", shlex.join(job.words), file=sys.stderr)
            sys.stderr.flush()
            if job.compiles:
                status = _compile_unit(job, mode, folder)
            elif job.links_image and mode.needs_runtime:
                status = _link_with_runtime(job, folder)
            else:
                status = job.run(folder)
            if status:
                return status
    return 0


def _compile_unit(job: Job, mode: _Mode, folder: Path) -> int:
    bitcode = folder / "unit.bc"
    borrows_lines = job.last_value("-debug-info-kind=") is None and job.language != "ir"
    if status := job.front_half(bitcode, _LINES_ONLY if borrows_lines else ()).run(folder):
        return status

    def transform() -> list[Remark]:
        module = Module(bitcode.read_bytes(), job.source)
        remarks = mode.transform(module, job)
        if borrows_lines:
            module.strip_debug_information()
        module.verify_after("Compiling")
        module.write(bitcode)
        return remarks

    for remark in isolated(transform, job.source):
        if _is_wanted(remark, job):
            print(f"hotfold: {remark}", file=sys.stderr, flush=True)
    return job.back_half(bitcode, mode.optimizer_options).run(folder)


def _is_wanted(remark: Remark, job: Job) -> bool:
    """Warnings always are; the rest obey clang's -Rpass and -Rpass-missed."""
    if remark.name in _WARNINGS:
        return "-w" not in job.words
    pattern = job.last_value("-Rpass=" if remark.name in _SUCCESSES else "-Rpass-missed=")
    try:
        return pattern is not None and re.search(pattern, remark.pass_name) is not None
    except re.error:  # Valid for clang, which has checked it, but not for Python.
        return False


def _link_with_runtime(job: Job, folder: Path) -> int:
    from hotfold.llvm.contexts.runtime_abi import SHARED_SYMBOLS

    runtime = str(folder / "hotfold-runtime.o")
    options = ["-O2", "-fPIC", "-fcf-protection", "-fno-stack-protector", "-w"]
    if status := run_program([find_clang(), *options, "-c", str(_RUNTIME_SOURCE), "-o", runtime]):
        return status
    # Exported, so that a library that is loaded later shares them. A static PIE could not relocate an exported
    # thread-local variable, and would crash as it starts.
    shared = () if "--no-dynamic-linker" in job.words else SHARED_SYMBOLS
    exports = [f"--export-dynamic-symbol={symbol}" for symbol in shared]
    return Job([job.words[0], runtime, *exports, *job.words[1:]]).run(folder)
