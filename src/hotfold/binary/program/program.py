"""A file as the optimizer sees it: its code, and what the program itself can observe of that."""

import pickle
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import cast

from hotfold.binary.arch.evidence import Scan
from hotfold.binary.arch.liveness import is_live
from hotfold.binary.formats.elf.debug_file import open_debug_file
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.program.code_index import CodeIndex
from hotfold.binary.program.observers import Observers
from hotfold.binary.program.observers.scan import scan_code
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath


class Program(CodeIndex):
    scan_cache: Path | None = None
    """A private scratch file, for a job that opens this very program in several processes, one after another."""
    overlooks_lone_marks = False
    """For a copy that lives for one run, and whose counts are wrong for each function that stays."""
    is_traced = False
    """Whether tracers must find each call at the function's old entry."""

    @classmethod
    def open(cls, path: StrPath, debug_path: StrPath | None = None) -> "Program":
        file = ElfFile.open(path)
        return cls(file, open_debug_file(file, debug_path))

    @cached_property
    def observers(self) -> Observers:
        return Observers(self, self._scan())

    def _scan(self) -> Scan:
        if self.scan_cache and self.scan_cache.exists():
            with self.scan_cache.open("rb") as stream:
                return cast(Scan, pickle.load(stream))
        scan = scan_code(self)
        if self.scan_cache:
            with self.scan_cache.open("wb") as stream:
                pickle.dump(scan, stream)
        return scan

    def prepare_for_workers(self) -> None:
        """Compute once what each forked worker would compute again."""
        _ = self.observers, self.named_addresses, self.object_addresses, self.global_addresses

    def is_live(self, address: int, mask: int) -> bool:
        """Whether the old code from `address` on may read one of these registers or flags before it overwrites them."""
        return self._may_reach_handler(address, mask) or is_live(
            self.reader, address, mask, self.observers.flags.are_carried_by
        )

    def _may_reach_handler(self, address: int, mask: int) -> bool:
        """A fault may be turned into an exception, whose landing pad gets the callee-saved registers as they were."""
        part = self.part_at(address) if mask & self.isa.CALLEE_SAVED else None
        return bool(part and part.frame and part.frame.exception_table)

    def find(self, wanted: Iterable[str | int]) -> set[int]:
        """The starts of functions, given by name or by an address inside them."""
        found = set()
        for item in wanted:
            text = str(item).strip()
            addresses = [symbol.address for symbol in self._symbols if symbol.name == text]
            if not addresses and (address := item if isinstance(item, int) else parse_address(text)) is not None:
                addresses = [address]
            parts = [part.start for part in map(self.part_at, addresses) if part]
            if not parts:
                raise HotfoldError(f"{self.file.path} has no function {text!r}; give its symbol or its address.")
            found.update(parts)
        return found


def parse_address(text: str) -> int | None:
    """Hexadecimal, as tools print it, or the name that hotfold gives a function without one."""
    try:
        return int(text.strip().removeprefix("func_"), 16)
    except ValueError:
        return None
