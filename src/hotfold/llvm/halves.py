"""Running one of clang's compilations in two halves, so that it still says and writes what the whole would."""

import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from hotfold.llvm.driver_jobs import Job
from hotfold.support.files import write_output

# A request for remarks makes clang keep source lines, without writing any debug data. This one matches no pass.
_KEEP_LINES = "-Rpass=^$"
_TIME_TRACE = "-ftime-trace="
_COMPLAINT = re.compile(rb"^.*\b(?:warning|error): .*\n", re.MULTILINE)
_REMARK = re.compile(rb"^.*\bremark: .*\n", re.MULTILINE)
_WARNING_OPTION = re.compile(rb"-W[\w-]+\]")


def compile_in_halves(job: Job, edit: Callable[[Path], None], optimizer_options: Sequence[str], folder: Path) -> int:
    """`edit` changes the bitcode between the front end and the optimizer."""
    bitcode, back_trace = folder / "unit.bc", folder / "trace.json"
    status, messages = job.front_half(bitcode, [_KEEP_LINES]).run_quietly(folder)
    try:
        if status:
            return status
        edit(bitcode)
        back, trace = job.back_half(bitcode, optimizer_options), job.last_value(_TIME_TRACE)
        if trace:
            back = back.with_options(f"{_TIME_TRACE}{back_trace}")
        status, later = back.run_quietly(folder)
        if _COMPLAINT.search(later) and job.language != "ir" and os.path.isfile(job.source):
            messages = _with_source_places(job, later, folder)
            if status == 0 and job.value_of("-o") != "-":  # The plain compilation wrote over its side outputs.
                status = back.run_quietly(folder)[0]
        else:
            messages += later
        if trace and status == 0:
            _append_trace(Path(trace), back_trace)
        return status
    finally:
        sys.stderr.write(os.fsdecode(messages))
        sys.stderr.flush()


def _with_source_places(job: Job, later: bytes, folder: Path) -> bytes:
    """The back end finds a message's place in the syntax tree, which only the whole compilation has. So it speaks."""
    plain = Job([word for word in job.words if not word.startswith("-Rpass")])
    status, messages = plain.with_options("-o", str(folder / "plain")).run_quietly(folder)

    def was_said(line: bytes) -> bool:
        option = _WARNING_OPTION.search(line)  # The figures may differ, as a frame's size does.
        return (option[0] if option else line.rpartition(b": ")[2]) in messages

    only_ours = [line for line in _COMPLAINT.findall(later) if not (status or was_said(line))]
    return b"".join([messages, *only_ours, *_REMARK.findall(later)])


def _append_trace(front: Path, back: Path) -> None:
    with suppress(OSError, ValueError):  # Clang has complained if it could not write one.
        first, second = (json.loads(path.read_bytes()) for path in (front, back))
        delay = second["beginningOfTime"] - first["beginningOfTime"]
        pid = first["traceEvents"][0]["pid"]
        first["traceEvents"] += [{**each, "pid": pid, "ts": each["ts"] + delay} for each in second["traceEvents"]]
        write_output(front, json.dumps(first).encode())
