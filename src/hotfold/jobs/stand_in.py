"""What standing in for BOLT takes, beyond the public functions."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hotfold.binary.elf.reader import ElfFile
from hotfold.binary.fit.bolt import bolt_names
from hotfold.binary.program import Program
from hotfold.errors import HotfoldError
from hotfold.files import check_output, read_input, write_output
from hotfold.jobs.outputs import write_program
from hotfold.profile.storage import stored_code_id

_MAX_LIST_BYTES = 64 << 20


def functions_matching(binary: Path, patterns: str | None, list_file: str | None) -> tuple[list[int], list[str]]:
    """BOLT takes regular expressions, and lets them match nothing. Also returns those that did not."""
    wanted = (patterns or "").split(",")
    if list_file:
        text = read_input(list_file, _MAX_LIST_BYTES).decode("utf-8-sig", errors="surrogateescape")
        if "\0" in text:
            raise HotfoldError(f"{list_file} is no list of functions; save it as UTF-8 text, one name a line.")
        wanted += text.splitlines()
    if not (wanted := [pattern.strip() for pattern in wanted if pattern.strip()]):
        return [], []
    program, named = Program.open(binary), dict[str, list[int]]()
    for name, address in bolt_names(program).items():
        for spelling in {name, name.partition("/")[0]} if program.part_at(address) else ():
            named.setdefault(spelling, []).append(address)
    matches = {pattern: [pattern] if pattern in named else _matching(pattern, named) for pattern in wanted}
    found = [address for names in matches.values() for name in names for address in named[name]]
    return found, [pattern for pattern, names in matches.items() if not names]


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    try:
        return [] if re.fullmatch(r"[\w/]+", pattern) else list(filter(re.compile(pattern).fullmatch, names))
    except re.error as error:
        raise HotfoldError(f"The function pattern {pattern!r} is no regular expression: {error}.") from error


def counts_path(binary: Path, wanted: str, append_pid: bool) -> str:
    """All processes add to one file. Where BOLT would put each one's ID in the name, a number for the build goes."""
    code_id = ElfFile.open(binary).code_id
    path = f"{wanted}.{int.from_bytes(code_id[:3], 'little')}.fdata" if append_pid else wanted
    if os.path.isfile(path):
        check_output(path, [binary])
        with suppress(HotfoldError):
            if stored_code_id(path) == code_id:
                return path
        write_output(path, b"")  # BOLT's first run would overwrite it too.
    return path


def copy_unchanged(binary: Path, output: Path) -> None:
    check_output(output, [binary])
    write_program(output, ElfFile.open(binary).data, binary)


def write_to_stdout(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        raise HotfoldError(f"Cannot write the merged profile: {error.strerror}.") from error
