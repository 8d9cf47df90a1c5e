"""The two files, and what the address map claims about them."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch.needed import NeededRegisters
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.arch.targets import target_of
from hotfold.binary.formats.address_map import COPIED, FILLER, KEPT, AddressMap, TableClaim
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.relocations import Relocations
from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.frames import Frames

Addresses = NDArray[np.int64]


class Files:
    def __init__(self, old: ElfFile, new: ElfFile, address_map: AddressMap) -> None:
        self.old, self.new = old, new
        self.target = target_of(old)
        self.isa = self.target.isa
        self.old_code, self.new_code = CodeReader(old, self.isa), CodeReader(new, self.isa)
        self.old_frames, self.new_frames = Frames(old), Frames(new)
        self.old_relocations, self.new_relocations = Relocations(old), Relocations(new)
        self.old_end, self.is_fixed = old.image_end, not old.is_position_independent
        # A part that two functions share may be an entry of both. Its copy belongs to the one that starts there.
        entries = sorted(address_map.entries.tolist(), key=lambda entry: entry[1] == entry[2])
        self.owners = {new: function for new, _, function in entries}
        self.claims = {(new, old) for new, old, _ in address_map.entries.tolist()}
        self.tables = {(function, row[0]): TableClaim(*row) for function, *row in address_map.tables.tolist()}
        self.states = address_map.claims
        self.keeps_values = address_map.version == 1
        """Whether a difference at a plain copy may matter later. Since then, such a register is always dead."""
        self.needed = NeededRegisters(self.old_code, self.old_relocations.runtime_import_at)
        self._row = 0  # The walk mostly asks for the row after the last.
        # Flat views, since lists of a million integers would be copied into every worker.
        self._starts, self._origins, self._kinds = (column.copy().data for column in address_map.rows.T)
        self.inside_patches: set[int] = set()
        self.pointers: dict[int, int] = {}
        """From the new value of a redirected pointer to the old."""
        slots, targets = self.old_relocations.code_slots
        self._slots, self._slot_targets = (column[np.argsort(targets, kind="stable")] for column in (slots, targets))
        self._branch_targets: Addresses = np.zeros(0, np.int64)

    def accept(self, patches: dict[int, int], pointers: dict[int, int], branch_targets: Addresses) -> None:
        self._branch_targets = branch_targets
        self.inside_patches = {address for start, end in patches.items() for address in range(start + 1, end)}
        self.pointers = {new: old for old, new in pointers.items()}

    def origin(self, address: int) -> tuple[int, int]:
        """The old address that a new one claims to stand for, and how many bytes from there on claim to be copies."""
        starts, row = self._starts, self._row + 1
        if row + 1 >= len(starts) or not starts[row] <= address < starts[row + 1]:
            row = bisect_right(starts, address) - 1
        self._row = row
        if not 0 <= row < len(starts) - 1 or (kind := self._kinds[row]) == FILLER:
            raise Mismatch("control reaches bytes that are not moved code")
        if kind == COPIED:
            return self._origins[row] + address - starts[row], starts[row + 1] - address
        return self._origins[row] + (address - starts[row]) * (kind == KEPT), 0

    def is_kept(self, address: int) -> bool:
        """Whether it claims to be a copy among rewritten code."""
        return bool(self._kinds[bisect_right(self._starts, address) - 1] == KEPT)

    def starts_function(self, old: int) -> bool:
        return (self.old_frames.range_at(old) or (old,))[0] == old

    def leads_to(self, new: int, old: int) -> bool:
        """Whether control that goes to `new` does what the old code does at `old`, if the claims hold."""
        return (new, old) in self.claims or (new == old and old not in self.inside_patches)

    def is_branch_target(self, old: int) -> bool:
        return bool(self._branch_targets.searchsorted(old) != self._branch_targets.searchsorted(old + 1))

    def stored_pointers(self, start: int, end: int) -> tuple[Addresses, Addresses]:
        """The words of the old data that point into this span, and their values."""
        rows = slice(*self._slot_targets.searchsorted([start, end]))
        return self._slots[rows], self._slot_targets[rows]

    def is_executable(self, address: int) -> bool:
        return any(load.flags & elf.PF_X and load.address <= address < load.end for load in self.new.loads)
