"""The rule for symbols that name moved code for `dladdr`: a hash table may list them, but no lookup may find them."""

import numpy as np
from numpy.typing import NDArray

from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.format import Section
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.verify.failure import Mismatch

Words = NDArray[np.uint32]


def check_hash_table(old: ElfFile, new: ElfFile, one: Section, other: Section) -> None:
    before, after = (np.frombuffer(data, "<u4", len(data) // 4) for data in (old.contents(one), new.contents(other)))
    symbols, _ = old.symbol_table(elf.SHT_DYNSYM)
    count = len(after) - len(before)
    data = new.read(new.dynamic[elf.DT_SYMTAB] + symbols.nbytes, max(count, 0) * elf.SYMBOL.itemsize)
    if count <= 0 or len(before) < 4 or len(data) != count * elf.SYMBOL.itemsize:
        raise Mismatch(f"section {one.name!r} lists symbols that are not there")
    added = np.frombuffer(data, elf.SYMBOL)
    if (added["value"] < old.image_end).any():
        raise Mismatch("an added dynamic symbol gives old code a new name")
    if one.address == old.dynamic.get(elf.DT_GNU_HASH):
        is_same = _is_same_gnu_lookup(before, after, symbols["name"], added["name"])
    else:
        is_same = _is_same_chains(before, after, len(symbols))
    if not is_same:
        raise Mismatch(f"section {one.name!r} changed, so that a lookup may find another symbol")


def _is_same_chains(before: Words, after: Words, symbol_count: int) -> bool:
    """Only the number of symbols grows. No old chain leads to the new ones."""
    expected = before.copy()
    expected[1] += len(after) - len(before)
    return len(before) == 2 + int(before[0]) + symbol_count and np.array_equal(expected, after[: len(before)])


def _is_same_gnu_lookup(before: Words, after: Words, names: Words, added_names: Words) -> bool:
    """The last chain runs on. Each word of a chain is the hash of a name, but for a low bit that marks the end."""
    bucket_count, first_hashed, bloom_words = before[:3].tolist()
    chain, tail = before[4 + 2 * bloom_words + bucket_count :].tolist(), after[len(before) :].tolist()
    if first_hashed + len(chain) != len(names):
        return False
    hashes = {name: word | 1 for name, word in zip(names[first_hashed:].tolist(), chain, strict=True)}
    return (
        np.array_equal(before[:-1], after[: len(before) - 1])
        and before[-1] - 1 == after[len(before) - 1]
        and [word & 1 for word in tail] == [0] * (len(tail) - 1) + [1]
        and all(hashes.get(name, word | 1) != word | 1 for name, word in zip(added_names.tolist(), tail, strict=True))
    )
