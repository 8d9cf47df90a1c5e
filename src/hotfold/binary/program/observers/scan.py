"""Read all code once, also that which cannot be moved, for evidence of what it can observe."""

from dataclasses import fields

import numpy as np

from hotfold.binary.arch.evidence import Scan
from hotfold.binary.program.code_index import CodeIndex
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import silent
from hotfold.support.sorted_addresses import Addresses

_BATCH_BYTES = 256 << 10


class Operands:
    """The addresses in the image that instructions name."""

    def __init__(self, rows: list[Addresses]) -> None:
        joined = np.hstack(rows)
        self.addresses, self._sites = joined[:, np.argsort(joined[0], kind="stable")]

    def sites_naming(self, start: int, end: int) -> list[int]:
        return list(self._sites[slice(*self.addresses.searchsorted([start, end]))].tolist())


def scan_code(code: CodeIndex) -> Scan:
    _ = code.references, code.relocations.code_slots  # Before the scan forks.
    scanner, batches, size = code.target.scanner(code), [list[tuple[int, int]]()], 0
    for start, end in code.references.ranges():
        if size > _BATCH_BYTES:
            batches, size = [*batches, []], 0
        batches[-1].append((start, end))
        size += end - start
    whole = Scan()
    for part in map_in_parallel(scanner, batches, "Reading the code", silent, batch=1):
        for each in fields(Scan):
            getattr(whole, each.name).extend(getattr(part, each.name))
    return whole
