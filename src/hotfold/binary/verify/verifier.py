"""Run all checks."""

from bisect import bisect_right
from collections.abc import Callable

from hotfold.binary.arch.target import Target
from hotfold.binary.formats.address_map import read_map
from hotfold.binary.formats.elf.format import PT_GNU_EH_FRAME
from hotfold.binary.formats.elf.mini_debug import function_names
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.verify.debug_frames import as_debuggers_unwind, check_debug_frames
from hotfold.binary.verify.equivalence import check_function
from hotfold.binary.verify.failure import Failure, Mismatch
from hotfold.binary.verify.files import Files
from hotfold.binary.verify.frames import check_unwind_index
from hotfold.binary.verify.image import Changes, Claims, compare_images
from hotfold.binary.verify.linking import is_edited_in_place
from hotfold.binary.verify.old_references import check_patches, sweep
from hotfold.binary.verify.redirection import check_pointers
from hotfold.binary.verify.repackaging import compare_contents, compare_layout, finds_headers, is_laid_out_anew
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
        if (hot := new.section(".hotfold.hot")) and hot.address < old.image_end:
            raise HotfoldError(
                f"{old.path} has grown since {new.path} was made from it, as after patchelf; give the file as it was."
            )
        self._files = Files(old, new, address_map)
        self._roots: dict[int, list[tuple[int, int]]] = {}
        for new_address, old_address, _ in address_map.entries.tolist():
            self._roots.setdefault(self._files.owners[new_address], []).append((new_address, old_address))

    @property
    def function_count(self) -> int:
        return len(self._roots)

    def failures(self, progress: Progress = silent) -> list[Failure]:
        """Of a file as hotfold writes it."""
        return self._failures(compare_images, progress)

    def accept_as_shipped(self, progress: Progress = silent) -> list[str]:
        """Of a file that packaging tools may have changed since. Returns what they changed, or raises the cause."""
        target, old, new = self._files.target, self._files.old, self._files.new
        found = self.failures(progress)
        is_file_at_fault = not found[0].function if found else not finds_headers(old, new)
        if not is_file_at_fault or not (is_laid_out_anew(old, new) or is_edited_in_place(old, new)):
            self._reject(found)
            return []
        found = self._failures(compare_contents, progress)
        try:
            notes = compare_layout(target, old, new)
        except Mismatch as mismatch:
            cause = f"a tool such as strip or patchelf has changed it so that {mismatch}"
            self._reject(found, f", and {cause}")
            raise HotfoldError(
                f"The code of {new.path} matches, but {cause}; verify the file as hotfold wrote it, and test this one."
            ) from None
        self._reject(found)
        return notes

    def _reject(self, failures: list[Failure], besides: str = "") -> None:
        if failures:
            old, new = self._files.old.path, self._files.new.path
            more = f" (and {len(failures) - 1} more)" if failures[1:] else ""
            raise HotfoldError(f"{new} does not match {old}: {failures[0]}{more}{besides}; do not ship it.")

    def _failures(
        self, compare: Callable[[Target, ElfFile, ElfFile, Claims], Changes], progress: Progress
    ) -> list[Failure]:
        files = self._files
        try:
            changes = compare(files.target, files.old, files.new, files.claims)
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
