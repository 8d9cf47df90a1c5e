"""Replace the program that a process has just executed, before its first instruction, by a rewritten copy.

The process maps the copy as the kernel would have. Since it executed the original, its name, its arguments and
`/proc/self/exe` stay the original's, and it finds its libraries and data beside that.
"""

import errno
import mmap
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from hotfold.measure.mappings import read_mappings
from hotfold.measure.syscalls import Syscall
from hotfold.measure.tracee import Tracee

_MAP_FIXED = 0x10
_ET_EXEC, _PT_LOAD, _PT_INTERP = 2, 1, 3
_AT_PHDR, _AT_PHNUM, _AT_ENTRY = 3, 5, 9
_HEADER, _SEGMENT = struct.Struct("<16xH6xQQ16xH"), struct.Struct("<IIQQ8xQQQ")
_PAGE = mmap.PAGESIZE


class _Segment(NamedTuple):
    kind: int
    flags: int
    file_offset: int
    address: int
    file_size: int
    size: int
    alignment: int


def load_in_place(thread: Tracee, stand_in: str) -> None:
    """At the stop that reports the `exec`. The copy must need the same dynamic loader as the original, or none."""
    with open(stand_in, "rb") as file:
        kind, entry, table, count = _HEADER.unpack(file.read(_HEADER.size))
        file.seek(table)
        segments = list(map(_Segment._make, _SEGMENT.iter_unpack(file.read(count * _SEGMENT.size))))
    loads = [each for each in segments if each.kind == _PT_LOAD]
    thread.finish_call()
    with thread.borrowed() as registers:
        try:
            descriptor = thread.call(Syscall.OPEN, thread.put_below_stack(os.fsencode(stand_in) + b"\0"), os.O_RDONLY)
        except (FileNotFoundError, PermissionError):  # Under another root or user, it runs the original.
            return
        old = [each for each in read_mappings(thread.id, only_code=False) if each.name == thread.process.program]
        for start, end in _joined((each.start, each.end) for each in old):
            thread.call(Syscall.MUNMAP, start, end - start)
        base = _make_room(thread, loads, kind == _ET_EXEC)
        for segment in loads:
            _map(thread, segment, base, descriptor)
        thread.call(Syscall.CLOSE, descriptor)
        holder = next((each for each in loads if 0 <= table - each.file_offset < each.file_size), None)
        if not holder:
            raise OSError(errno.ENOEXEC, os.strerror(errno.ENOEXEC))
        headers = base + holder.address + table - holder.file_offset
        _set_auxiliary_values(thread, registers.rsp, {_AT_PHDR: headers, _AT_PHNUM: count, _AT_ENTRY: base + entry})
        thread.process.mappings = []
        if all(each.kind != _PT_INTERP for each in segments):
            registers.rip = base + entry
            thread.process.loader = thread.mapping_at(registers.rip)


def _joined(spans: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, end))
    return joined


def _rounded_up(address: int, alignment: int = _PAGE) -> int:
    return -(-address // alignment) * alignment


def _make_room(thread: Tracee, loads: list[_Segment], has_fixed_address: bool) -> int:
    """Returns what is added to the file's addresses."""
    end = _rounded_up(max(each.address + each.size for each in loads))
    if has_fixed_address:
        if thread.call(Syscall.BRK, 0) < end:  # The heap would start inside the segments that were added.
            thread.call(Syscall.BRK, end)
        return 0
    alignment = max(_PAGE, *(each.alignment for each in loads))
    start = min(each.address for each in loads) // alignment * alignment
    reserved = thread.call(Syscall.MMAP, 0, end - start + alignment, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    return _rounded_up(reserved, alignment) - start


def _map(thread: Tracee, segment: _Segment, base: int, descriptor: int) -> None:
    rights = sum(
        right for bit, right in ((4, mmap.PROT_READ), (2, mmap.PROT_WRITE), (1, mmap.PROT_EXEC)) if segment.flags & bit
    )
    address, flags = base + segment.address, mmap.MAP_PRIVATE | _MAP_FIXED
    lead, file_end = address % _PAGE, address + segment.file_size
    zeros = address - lead
    if segment.file_size:
        thread.call(
            Syscall.MMAP, zeros, lead + segment.file_size, rights, flags, descriptor, segment.file_offset - lead
        )
        zeros = _rounded_up(file_end)
        if segment.size > segment.file_size and zeros > file_end:
            thread.process.write(file_end, bytes(zeros - file_end))
    if segment.size and (size := address + segment.size - zeros) > 0:
        thread.call(Syscall.MMAP, zeros, size, rights, flags | mmap.MAP_ANONYMOUS, -1, 0)


def _set_auxiliary_values(thread: Tracee, stack: int, values: dict[int, int]) -> None:
    """The stack holds the number of arguments, their addresses, those of the environment, and then these pairs."""
    words = _words_from(thread, stack)
    next(words)
    for _ in range(2):
        while next(words)[1]:
            pass
    while key := next(words)[1]:
        address, _ = next(words)
        if key in values:
            thread.process.write(address, struct.pack("<Q", values[key]))


def _words_from(thread: Tracee, address: int) -> Iterator[tuple[int, int]]:
    while data := thread.process.read(address, _PAGE):
        for (word,) in struct.iter_unpack("<Q", data):
            yield address, word
            address += 8
    raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
