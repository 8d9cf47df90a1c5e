"""Sets of addresses, as sorted arrays."""

import numpy as np
from numpy.typing import NDArray

Addresses = NDArray[np.int64]


def distinct(*parts: Addresses) -> Addresses:
    """Their sorted union. `np.unique` hashes, which takes many times as long on addresses."""
    ordered = np.sort(np.concatenate(parts))
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def holds(sorted_addresses: Addresses, start: int, end: int) -> bool:
    """Whether any of the addresses lies in the span."""
    position = sorted_addresses.searchsorted(start)
    return bool(position < len(sorted_addresses) and sorted_addresses[position] < end)


def is_among(addresses: Addresses, sorted_addresses: Addresses) -> NDArray[np.bool_]:
    """`np.isin` by binary search, which need not sort or scan `sorted_addresses` again."""
    if not len(sorted_addresses):
        return np.zeros(len(addresses), np.bool_)
    return np.asarray(sorted_addresses.take(sorted_addresses.searchsorted(addresses), mode="clip") == addresses)
