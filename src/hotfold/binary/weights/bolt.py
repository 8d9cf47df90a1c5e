"""Between BOLT's `.fdata`, which names places by symbol, and a program's addresses."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from hotfold.binary.arch.kinds import Kind
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.mir.cfg import Block, Declined, Exit, Node
from hotfold.binary.program import Part, Program
from hotfold.binary.recover import recover
from hotfold.binary.weights.attached import Weights
from hotfold.binary.weights.inferred import Observed
from hotfold.profile.counts import Profile
from hotfold.profile.fdata import NOWHERE, Fdata, Location
from hotfold.support.parallel import map_in_parallel
from hotfold.support.progress import Progress

Locator = Callable[[int], Location]

_UNNAMED = "__BOLT_FDE_FUNCat"
# What follows these may differ between builds.
_UNSTABLE_SUFFIX = re.compile(r"(\.(?:__uniq|lto_priv|constprop|llvm)\.).*")


def bolt_names(program: Program) -> dict[str, int]:
    symbols = _spellings(program.symbol_file, elf.SHT_SYMTAB) or _spellings(program.file, elf.SHT_DYNSYM)
    return {name: address for name, address, _ in symbols}


def locator(program: Program, named: ElfFile) -> Locator:
    """Spells addresses as BOLT does when it gets `named`. It looks at no symbols but those of `.symtab`."""
    symbols = sorted(_spellings(named, elf.SHT_SYMTAB), key=lambda symbol: symbol[2] != elf.STT_FUNC)
    names = {address: name for name, address, _ in reversed(symbols)}

    def location(address: int) -> Location:
        part = program.part_at(address)
        return Location(names.get(part.start) or f"{_UNNAMED}{part.start:x}", address - part.start) if part else NOWHERE

    return location


def _spellings(file: ElfFile, table: int) -> list[tuple[str, int, int]]:
    """With each symbol's address and type.

    A local symbol is `name/N` and `name/file/N`, where N counts equal names in the order of their addresses.
    """
    symbols, strings = file.symbol_table(table)
    rows, source_file = [], ""
    for name_offset, info, _, section, address, _ in symbols.tolist():
        name = elf.c_string(strings, name_offset)
        if info & 15 == elf.STT_FILE:
            source_file = name
        elif name and section and info & 15 != elf.STT_SECTION:
            rows.append((address, info >> 4 == 0, name, source_file, info & 15))
    names = []
    seen: Counter[str] = Counter()
    for address, is_local, name, source_file, kind in sorted(rows):
        for stem in (name, f"{name}/{source_file}") if is_local else ():
            seen[stem] += 1
            names.append((f"{stem}/{seen[stem]}", address, kind))
        if not is_local:
            names.append((name, address, kind))
    return names


def observed_in(fdata: Fdata, program: Program) -> Observed:
    """Records whose symbols the program lacks are left out."""
    names = bolt_names(program)
    loose = {_UNSTABLE_SUFFIX.sub(r"\1", name): address for name, address in names.items()}

    def address_of(location: Location) -> int | None:
        symbol = location.symbol.partition("(*")[0]
        if unnamed := re.fullmatch(_UNNAMED + r"([0-9a-f]+)(/\d+)?", symbol):
            return int(unnamed[1], 16) + location.offset
        if not symbol or "@PLT" in symbol:
            return 0
        start = names.get(symbol) or loose.get(_UNSTABLE_SUFFIX.sub(r"\1", symbol))
        # MiniDebugInfo names no source files. A name that only one function has needs none.
        if not start and f"{(stem := symbol.partition('/')[0])}//2" not in names:
            start = names.get(f"{stem}//1")
        return start + location.offset if start and start + location.offset < program.file.image_end else None

    observed = Observed()
    for (one, other), count in fdata.branches.items():
        source, target = address_of(one), address_of(other)
        if source is not None and target is not None:
            observed.branches[source, target] += count
    for place, count in fdata.samples.items():
        if address := address_of(place):
            observed.samples[address] += count
    return observed


def as_fdata(profile: Profile, program: Program, location: Locator, progress: Progress) -> Fdata:
    program.prepare_for_workers()
    counts, ran = Weights(profile), set(program.parts_holding(profile.addresses()).tolist())
    parts = [part for part in program.parts if part.start in ran and program.is_function(part)]
    fdata, unexplained = Fdata(), Counter(counts.entries)
    for records in map_in_parallel(partial(_records, program, counts), parts, "Converting", progress):
        for source, target, count in records:
            fdata.branches[location(source), location(target)] += count
            unexplained[target] -= count
    fdata.branches.update({(NOWHERE, location(address)): count for address, count in (+unexplained).items()})
    return fdata


def _records(program: Program, counts: Weights, part: Part) -> list[tuple[int, int, int]]:
    try:
        function = recover(program, part)
    except Declined:
        return []
    counts.attach(function)
    blocks = function.nodes
    labels = {block.successors[0] for block in function.blocks if block.jump_bytes and block.successors}
    labels.update(successor for table in function.tables for successor in table.successors)
    return [record for block in blocks for record in _block_records(block, labels, counts) if record[2]]


def _block_records(block: Node, labels: set[Node], counts: Weights) -> Iterator[tuple[int, int, int]]:
    """Jumps, calls, and falls into the targets of jumps. BOLT need not end a block where else we do."""
    if not isinstance(block, Block) or block.jump_bytes or (block.exit is Exit.GOTO and block.successors[0] in labels):
        yield from ((block.site, successor.origin, count) for successor, count in block.edges())
    for piece in block.pieces if isinstance(block, Block) else ():
        if piece.kind == Kind.CALL and piece.fixup:
            yield piece.origin, piece.fixup.target, block.count
        elif piece.kind:
            yield from ((piece.origin, target, count) for count, target in counts.targets.get(piece.origin, ()))
