"""Run all checks."""

from bisect import bisect_right

from hotfold.binary.formats.address_map import read_map
from hotfold.binary.formats.elf.format import PT_GNU_EH_FRAME
from hotfold.binary.formats.elf.mini_debug import function_names
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.verify.debug_frames import as_debuggers_unwind, check_debug_frames
from hotfold.binary.verify.equivalence import check_function
from hotfold.binary.verify.failure import Failure, Mismatch
from hotfold.binary.verify.files import Files
from hotfold.binary.verify.frames import check_unwind_index
from hotfold.binary.verify.image import compare_images
from hotfold.binary.verify.old_references import check_patches, sweep
from hotfold.binary.verify.redirection import check_pointers
from hotfold.binary.verify.start import check_start
from hotfold.support.errors import HotfoldError
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress, silent


class Verifier:
    def __init__(self, old: ElfFile, new: ElfFile) -> None:
        address_map = read_map(new)
        if address_map.code_id != old.code_id:
            raise HotfoldError(f"{new.path} was not made from {old.path}; give the file that it was made from.")
        if address_map.is_counting:
            raise HotfoldError(f"{new.path} is a counting copy; only the output of `hotfold optimize` can be verified.")
        self._files = Files(old, new, address_map)
        self._roots: dict[int, list[tuple[int, int]]] = {}
        for new_address, old_address, _ in address_map.entries.tolist():
            self._roots.setdefault(self._files.owners[new_address], []).append((new_address, old_address))

    @property
    def function_count(self) -> int:
        return len(self._roots)

    def failures(self, progress: Progress = silent) -> list[Failure]:
        files = self._files
        try:
            changes = compare_images(files.target, files.old, files.new, files.claims)
            check_start(files)
            check_unwind_index(files.new, files.old_frames.eh_frame, files.new_frames.eh_frame, self._outermost())
            references = sweep(files, progress)
            found = [
                *check_patches(files, changes.patches, references),
                *check_pointers(files, changes.pointers, references),
            ]
            files.accept(changes.patches, changes.pointers, references.branches)
            self._for_debuggers = as_debuggers_unwind(files)
        except Mismatch as mismatch:
            return [Failure(0, "", str(mismatch))]
        causes = map_in_parallel(self._check, list(self._roots), "Verifying", progress)
        found += [(function, cause) for function, cause in zip(self._roots, causes, strict=True) if cause]
        names = {symbol.address: symbol.name for symbol in reversed(function_names(files.old))} if found else {}
        functions = [0, *sorted(self._roots)]
        located = [(functions[bisect_right(functions, address) - 1], cause) for address, cause in found]
        return [Failure(function, names.get(function, f"func_{function:x}"), cause) for function, cause in located]

    def _outermost(self) -> set[int]:
        """The entry point and its copy, where no index listed it. Nothing calls it, so an unwinder may stop there."""
        entry = self._files.old.header.entry
        copies = {new for new, old in self._files.claims if old == entry}
        return set() if self._files.old.segment(PT_GNU_EH_FRAME) else {entry, *copies}

    def _check(self, function: int) -> str | None:
        entries = self._roots[function]
        return check_function(self._files, function, entries) or check_debug_frames(
            self._files, self._for_debuggers, function, entries
        )
