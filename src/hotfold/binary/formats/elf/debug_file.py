"""Find the file that holds a program's debug data, where that was split off."""

import zlib
from collections.abc import Iterator
from pathlib import Path

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import MAX_FILE_BYTES, ElfFile
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, read_input

_SYSTEM_FOLDER = Path("/usr/lib/debug")


class DebugFile(ElfFile):
    """Its program headers describe the program, so they say nothing of this file's own bytes."""

    def _check_segments(self) -> None:
        self.loads = []

    def _is_where_loaded(self, section: elf.Section) -> bool:
        return True


def open_debug_file(file: ElfFile, path: StrPath | None) -> ElfFile | None:
    """The file at `path`, or else one in the places where gdb looks, unless `file` has its own debug data."""
    if path is not None:
        debug_file = DebugFile(path, read_input(path, MAX_FILE_BYTES))
        if not _belongs_to(debug_file, file):
            raise HotfoldError(f"{path} is not the debug file of {file.path}; give the one from the same build.")
        return debug_file
    for candidate in () if file.section(".debug_info") else _usual_places(file):
        if candidate.is_file() and not candidate.samefile(file.path):
            try:
                debug_file = DebugFile(candidate, read_input(candidate, MAX_FILE_BYTES))
            except HotfoldError:
                continue
            if _belongs_to(debug_file, file):
                return debug_file
    return None


def _usual_places(file: ElfFile) -> Iterator[Path]:
    if identity := file.build_id_bytes.hex():
        yield _SYSTEM_FOLDER / ".build-id" / identity[:2] / f"{identity[2:]}.debug"
    if link := file.section(".gnu_debuglink"):
        name, folder = Path(elf.c_string(file.contents(link), 0)).name, Path(file.path).resolve().parent
        yield from (folder / name, folder / ".debug" / name, _SYSTEM_FOLDER / folder.relative_to("/") / name)


def _belongs_to(debug_file: ElfFile, file: ElfFile) -> bool:
    if file.build_id_bytes:
        return debug_file.build_id_bytes == file.build_id_bytes
    if link := file.section(".gnu_debuglink"):
        return zlib.crc32(debug_file.data).to_bytes(4, "little") == file.contents(link)[-4:]
    return _code_of(debug_file) == _code_of(file)


def has_same_code(debug_file: ElfFile, file: ElfFile) -> bool:
    """Whether the sections of code that it lists lie where the file has them."""
    return _code_of(debug_file) <= _code_of(file)


def _code_of(file: ElfFile) -> set[tuple[int, int]]:
    return {(each.address, each.size) for each in file.sections if each.flags & elf.SHF_EXECINSTR and each.size}
