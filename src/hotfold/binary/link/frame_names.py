"""Cut moved code into runs that `dladdr` must name as it names their originals, for a program's own backtraces."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.arch.kinds import CALLS
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.formats.address_map import COPIED, FILLER, KEPT
from hotfold.binary.formats.elf.aliases import NO_SYMBOL, DynamicNames, Integers


def named_runs(
    names: DynamicNames, rows: NDArray[np.uint32], old_code: CodeReader, read_new: Callable[[int, int], bytes]
) -> tuple[Integers, Integers, Integers]:
    """Each run's symbol, start and size, from the rows of the address map."""
    new, old, kind = rows.astype(np.int64).T
    symbols = np.where(kind == FILLER, NO_SYMBOL, names.at(old))
    # A frame is named by the byte after its call, and the copy may go on with the code of another symbol.
    after = names.at(old[:-1] + np.where(np.isin(kind[:-1], (COPIED, KEPT)), np.diff(new), old_code.isa.LONGEST_BYTES))
    is_doubtful = (
        ((after != symbols[1:]) | (symbols[:-1] != symbols[1:])) & (kind[:-1] != FILLER) & (kind[1:] != FILLER)
    )
    added = []
    for row in np.flatnonzero(is_doubtful).tolist():
        start, end = new[row : row + 2].tolist()
        last = old_code.isa.decode(read_new(start, end - start), start)[-1]
        if old_code.isa.KIND[last.code] in CALLS:
            call = old_code.at(int(old[row]) + (last.ip - start if kind[row] == COPIED else 0))
            added.append((row + 1, call.next_ip))
    places, old_returns = np.array(added, np.int64).reshape(-1, 2).T
    starts = new.copy()
    starts[places] += 1
    starts, symbols = np.insert(starts, places, new[places]), np.insert(symbols, places, names.at(old_returns))
    is_first = np.append(True, symbols[1:] != symbols[:-1])
    starts, symbols = starts[is_first], symbols[is_first]
    sizes = np.diff(starts)
    is_named = (symbols[:-1] != NO_SYMBOL) & (sizes > 0)
    return symbols[:-1][is_named], starts[:-1][is_named], sizes[is_named]
