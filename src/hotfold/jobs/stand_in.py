"""What standing in for BOLT takes, beyond the public functions."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.program import Program, parse_address
from hotfold.binary.program.selection import Functions, Selection
from hotfold.binary.settings import Settings
from hotfold.binary.summary.results import Optimized
from hotfold.binary.weights import match_profiles
from hotfold.binary.weights.aggregation import aggregated
from hotfold.binary.weights.bolt import as_fdata, bolt_names, locator
from hotfold.binary.weights.foreign import Reading, read_foreign
from hotfold.jobs.outputs import write_program
from hotfold.jobs.rewriting import Rewriting
from hotfold.profile.fdata import Fdata, read_fdata, starts_as_fdata
from hotfold.profile.kinds import kind_of
from hotfold.profile.merge import unnamed_siblings
from hotfold.profile.storage import BUNDLE_MAGIC, MAGIC, stored_code_id
from hotfold.support.errors import HotfoldError
from hotfold.support.files import check_output, read_input, read_start, write_output
from hotfold.support.progress import Progress

_RAW_KINDS = ("perf", "pre-aggregated")
_MAX_LIST_BYTES = 64 << 20
_START_BYTES = 1 << 16
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


class Matches(NamedTuple):
    addresses: list[int]
    unmatched: list[str]
    is_fully_named: bool
    """Whether every function has a symbol, so that what matches none is truly not there."""


def functions_matching(binary: Path, patterns: str | None, list_file: str | None, literally: bool = False) -> Matches:
    """BOLT takes regular expressions, and lets them match nothing. An address such as `0x1a40` works too."""
    wanted = (patterns or "").split(",")
    if list_file:
        text = read_input(list_file, _MAX_LIST_BYTES).decode("utf-8-sig", errors="surrogateescape")
        if "\0" in text:
            raise HotfoldError(f"{list_file} is no list of functions; save it as UTF-8 text, one name a line.")
        wanted += text.splitlines()
    if not (wanted := [pattern.strip() for pattern in wanted if pattern.strip()]):
        return Matches([], [], True)
    program, named = Program.open(binary), dict[str, list[int]]()
    for name, address in bolt_names(program).items():
        for spelling in {name, name.partition("/")[0]} if program.part_at(address) else ():
            named.setdefault(spelling, []).append(address)
    for pattern in wanted:
        if re.fullmatch("(0x|func_)[0-9a-fA-F]+", pattern) and program.part_at(address := parse_address(pattern) or 0):
            named.setdefault(pattern, [address])
    matches = {each: [each] if each in named else [] if literally else _matching(each, named) for each in wanted}
    found = [address for names in matches.values() for name in names for address in named[name]]
    has_name = {address for addresses in named.values() for address in addresses}
    is_fully_named = all(part.start in has_name for part in program.functions())
    return Matches(found, [pattern for pattern, names in matches.items() if not names], is_fully_named)


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    try:
        return [] if re.fullmatch(r"[\w/]+", pattern) else list(filter(_compiled(pattern).fullmatch, names))
    except re.error as error:
        raise HotfoldError(f"The function pattern {pattern!r} is no regular expression: {error}.") from error


def _compiled(pattern: str) -> re.Pattern[str]:
    """BOLT's patterns are those of POSIX, whose classes Python would take for plain characters."""

    def ranges(found: re.Match[str]) -> str:
        if found[1] not in _POSIX_CLASSES:
            raise re.error(f"{found[0]} is not among {', '.join(_POSIX_CLASSES)}")
        return _POSIX_CLASSES[found[1]]

    return re.compile(re.sub(r"\[:(\w+):\]", ranges, pattern))


def counts_path(binary: Path, wanted: str, append_pid: bool) -> str:
    """All processes add to one file. Where BOLT would put each one's ID in the name, a number for the build goes."""
    code_id = ElfFile.open(binary).code_id
    path = f"{wanted}.{int.from_bytes(code_id[:3], 'little')}.fdata" if append_pid else wanted
    if os.path.isfile(path):
        check_output(path, [binary])
        with suppress(HotfoldError):
            if stored_code_id(path) == code_id:
                return path
        if not _is_profile(path):
            raise HotfoldError(f"{path} exists and is no profile; remove it, or name another -instrumentation-file.")
        write_output(path, b"")  # BOLT's first run would overwrite it too.
    return path


def _is_profile(path: str) -> bool:
    if read_start(path, len(MAGIC)) in (b"", MAGIC, BUNDLE_MAGIC):
        return True
    try:
        fdata = read_fdata(path)
    except HotfoldError:
        return False
    return bool(fdata.branches or fdata.samples)


def aggregate(binary: Path, profile: str, reading: Reading, progress: Progress) -> tuple[Fdata, list[str]]:
    """A profile of any kind as `.fdata`, and notes. Samples stay samples."""
    program, kind = Program.open(binary), kind_of(profile)
    location = locator(program, program.file)
    if kind not in _RAW_KINDS:
        matching = match_profiles([profile], program, progress)
        fdata = read_fdata(profile) if kind == "fdata" else as_fdata(matching.profile, program, location, progress)
        return fdata, list(matching.notes)
    observed = read_foreign(profile, program, reading).observed
    if not (fdata := aggregated(observed, program, location, progress)).total:
        raise HotfoldError(f"{profile} has no counts in any function of {binary}; record it for longer.")
    return fdata, []


def optimize(
    binary: Path,
    output: Path,
    profile: str,
    *,
    reading: Reading,
    most_stale_percent: int,
    settings: Settings,
    skip: Functions,
    only: Functions,
    progress: Progress,
) -> Optimized:
    job = Rewriting(binary, output, [profile], None, progress)
    matching = match_profiles([profile], job.program, progress, reading)
    if 100 * (stale := 1 - matching.matched) > most_stale_percent:
        raise HotfoldError(
            f"{stale:.1%} of the counts in {profile} do not fit {binary}, which is more than -stale-threshold allows."
        )
    return job.write(matching, job.build(matching, settings, Selection.named(job.program, skip, only)))


def profiles_among(paths: Sequence[str], output: str) -> tuple[list[str], list[str]]:
    """The files to merge, with those in folders and with their siblings; and what in the folders was passed over."""
    files, passed_over = [], []
    for path in paths:
        if not os.path.isdir(path):
            files.append(path)
            continue
        inside = [
            each for each in _files_below(path) if not (os.path.exists(output) and os.path.samefile(each, output))
        ]
        profiles = dict.fromkeys(each for each in inside if each.lower().endswith(".fdata") or _looks_mergeable(each))
        if not profiles:
            raise HotfoldError(f"The folder {path} holds no profile; run the counting copy first.")
        files += profiles
        passed_over += [f"{each} is no .fdata file or profile of hotfold." for each in inside if each not in profiles]
    return files + unnamed_siblings(files), passed_over


def _files_below(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise HotfoldError(f"Cannot read {error.filename}: {error.strerror}.")

    found = (os.path.join(parent, name) for parent, _, names in os.walk(folder, onerror=refuse) for name in names)
    return sorted(filter(os.path.isfile, found))


def _looks_mergeable(path: str) -> bool:
    start = read_start(path, _START_BYTES)
    return start.startswith((MAGIC, BUNDLE_MAGIC)) or starts_as_fdata(start)


def copy_unchanged(binary: Path, output: Path) -> list[str]:
    """Returns notes on what could not be kept."""
    check_output(output, [binary])
    return write_program(output, ElfFile.open(binary).data, binary)


def write_to_stdout(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        raise HotfoldError(f"Cannot write the profile: {error.strerror}.") from error
