"""`verify` and `address`: questions about a file that hotfold wrote."""

from bisect import bisect_right
from collections.abc import Iterable

import numpy as np

from hotfold.application.wheel import Wheel, is_wheel, open_wheel
from hotfold.binary.formats.address_map import read_map
from hotfold.binary.formats.elf.mini_debug import function_names
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.unwind.eh_frame import read_frames
from hotfold.binary.summary.results import OriginalAddress, Verified
from hotfold.binary.verify import Verifier
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath
from hotfold.support.progress import Progress, silent


def verify(original: StrPath, optimized: StrPath, *, progress: Progress = silent) -> Verified:
    """Check that `optimized` does what `original` does. Raises `HotfoldError`, with the place, if that is not shown."""
    if not (is_wheel(original) or is_wheel(optimized)):
        return _verified(ElfFile.open(original), ElfFile.open(optimized), progress)
    with open_wheel(original) as old, open_wheel(optimized) as new:
        found = {name: _verified(_member(old, name), _member(new, name), progress) for name in new.rewritten_from(old)}
    notes = [f"{name}: {note}" for name, each in found.items() for note in each.notes]
    return Verified(sum(each.functions_verified for each in found.values()), notes)


def _member(wheel: Wheel, name: str) -> ElfFile:
    return ElfFile(f"{name} in {wheel.path}", wheel.read(name))


def _verified(original: ElfFile, optimized: ElfFile, progress: Progress) -> Verified:
    if not optimized.sections:
        raise HotfoldError(
            f"{optimized.path} has no section headers, as after sstrip or --strip-sections; verify it before that step."
        )
    verifier = Verifier(original, optimized)
    return Verified(verifier.function_count, verifier.accept_as_shipped(progress))


def original_addresses(optimized: StrPath, addresses: int | Iterable[int]) -> list[OriginalAddress]:
    """Map addresses in an output, as its own headers number them, back to the original's."""
    file, wanted = ElfFile.open(optimized), [addresses] if isinstance(addresses, int) else list(addresses)
    address_map = read_map(file)
    for address in wanted:
        if not any(load.address <= address < load.end for load in file.loads):
            raise HotfoldError(f"{address:#x} is not an address of {optimized}; subtract the address it was loaded at.")
    symbols = function_names(file)
    names = {symbol.address: symbol.name for symbol in reversed(symbols)}
    ranges = sorted(
        {*(frame[:2] for frame in read_frames(file).frames), *((start, start + size) for _, start, size in symbols)}
    )
    found = []
    for address, original in zip(wanted, address_map.original(np.array(wanted, np.int64)).tolist(), strict=True):
        start, end = ranges[bisect_right(ranges, (original + 1,)) - 1] if ranges else (0, 0)
        name = names.get(start, f"func_{start:x}") if start <= original < end else None
        found.append(OriginalAddress(address, original, original != address, name, original - start if name else None))
    return found
