"""A function as text, which `parsing` reads back. `docs/architecture.md` has an example."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from hotfold.binary.arch.fixups import Refers
from hotfold.binary.arch.instruction_set import InstructionSet
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH, Handler
from hotfold.binary.mir.cfg import Block, Exit, Function, Node, Table
from hotfold.binary.mir.fragments import HOT
from hotfold.binary.mir.pieces import Piece, single_instructions

_OLD_ADDRESSES = (Refers.OLD, Refers.CODE, Refers.POINTER)
_NOTE_COLUMN = 56


@dataclass(frozen=True)
class Style:
    addresses: bool = True
    """Each line starts with its origin, and `+` if it was added."""
    encodings: bool = False
    """The bytes follow each instruction, so that the parser need not be able to assemble it."""
    name_of: Callable[[int], str] | None = None
    """For notes on callees."""
    notes: Mapping[Block, str] = field(default_factory=dict)


def as_text(function: Function, style: Style) -> str:
    return "".join(f"{line}\n" for line in _Printer(function, style).lines())


def block_lines(function: Function, block: Block) -> list[str]:
    """Its instructions and jumps alone. Those name their successors by their old addresses."""
    isa = function.target.isa
    lines = [instruction_text(piece, isa) for piece, _ in function.instructions(block)]
    targets = [hex(successor.origin) for successor in block.successors]
    if block.exit is Exit.BRANCH:
        lines.append(f"if {isa.CONDITION_NAMES[block.condition]} {targets[0]} else {targets[1]}")
    return lines + [f"goto {target}" for target in targets if block.exit is Exit.GOTO]


def instruction_text(piece: Piece, isa: InstructionSet) -> str:
    """Of a single instruction, with the old address that its fixup names."""
    data, fixup = piece.data, piece.fixup
    if fixup and fixup.kind in _OLD_ADDRESSES:
        value = fixup.target + fixup.addend - (fixup.offset + 4) * fixup.relative
        data = data[: fixup.offset] + value.to_bytes(4, "little", signed=True) + data[fixup.offset + 4 :]
    return isa.as_text(isa.decode(data)[0])


class _Printer:
    def __init__(self, function: Function, style: Style) -> None:
        self._function, self._style, self._isa = function, style, function.target.isa
        self._labels: dict[Node, str] = {block: f"b{number}" for number, block in enumerate(function.blocks)}
        self._labels |= {table: f"t{number}" for number, table in enumerate(function.tables)}
        self._state = cfi.ENTRY
        self._inlined_at: tuple[int, ...] = ()
        self._handler: Handler | None = PASS_THROUGH

    def lines(self) -> Iterator[str]:
        function = self._function
        yield f"function {function.address:#x} {function.name}"
        if function.entry is not function.blocks[0]:
            yield f"entry {self._labels[function.entry]}"
        roots = {"patch": function.entries.patches, "late": function.entries.late_calls}
        for word, blocks in (roots | {"pad": function.exceptions.pads}).items():
            yield from (f"{word} {address:#x} {self._labels[block]}" for address, block in sorted(blocks.items()))
        for block in function.blocks:
            yield from self._block(block)
        for table in function.tables:
            yield from self._table(table)

    def _block(self, block: Block) -> Iterator[str]:
        section, number = block.fragment
        words = [f"{self._labels[block]}: count {block.count}"]
        words += [f"in {section.name.lower()}.{number}"] * (block.fragment != HOT)
        yield _noted(" ".join(words + [f"align {block.align}"] * (block.align > 1)), self._style.notes.get(block, ""))
        for piece in (single for each in block.pieces for single in single_instructions(each, self._isa)):
            yield from self._directives(piece)
            yield self._instruction(piece)
        if block.exit is not Exit.LEAVE:
            yield from self._directives(block.end)
            yield self._line(block.end.origin, not block.jump_bytes, self._exit(block))

    def _exit(self, block: Block) -> str:
        edges = [self._edge(*edge) for edge in block.edges()]
        if block.exit is Exit.BRANCH:
            return f"if {self._isa.CONDITION_NAMES[block.condition]} {edges[0]} else {edges[1]}"
        return f"through {edges[0]} {_numbers(block.access)}" if block.access else f"goto {edges[0]}"

    def _table(self, table: Table) -> Iterator[str]:
        yield f"{self._labels[table]}: count {table.count} at {table.origin:#x} anchor {table.anchor or 0:#x}"
        for position, edge in enumerate(table.edges()):
            indices = [index for index, entry in enumerate(table.entries) if entry == position]
            cases = " ".join(f"{index}={table.targets[index]:#x}" for index in indices)
            yield f"    case {self._edge(*edge)} {cases}"

    def _edge(self, successor: Node, count: int) -> str:
        return f"{self._labels.get(successor) or hex(successor.origin)} ({count})"

    def _directives(self, piece: Piece) -> Iterator[str]:
        if piece.state is not self._state:
            yield f"    .frame {self._frame(piece.state)}"
        if piece.handler != self._handler:
            yield f"    .handler {_numbers(piece.handler) if piece.handler else 'none'}"
        if piece.inlined_at != self._inlined_at:
            yield " ".join(["    .inlined", *map(hex, piece.inlined_at)])
        self._state, self._handler, self._inlined_at = piece.state, piece.handler, piece.inlined_at

    def _frame(self, state: cfi.State) -> str:
        names, saves = dict(zip(self._isa.DWARF_NUMBERS, self._isa.REGISTER_NAMES, strict=True)), cfi.saves_of(state)
        if {state.register, *saves} <= names.keys() and cfi.plain_state(state.register, state.offset, saves) is state:
            slots = (f"{names[register]}@{offset}" for register, offset in saves.items())
            return " ".join([f"{names[state.register]}{state.offset:+}", *slots])
        rules = " ".join(f"{register}={rule.hex()}" for register, rule in state.saved)
        return f"raw {state.register} {state.offset} {state.args_size} ={state.expression.hex()} {rules}".strip()

    def _instruction(self, piece: Piece) -> str:
        text, fixup, name_of = instruction_text(piece, self._isa), piece.fixup, self._style.name_of
        if self._style.encodings:
            text += f" | {piece.data.hex()}" + (f" {_numbers(fixup)}" if fixup else "")
        note = name_of(fixup.target) if name_of and fixup and fixup.kind in _OLD_ADDRESSES else ""
        note = f"copy of table {fixup.target}" if fixup and fixup.kind is Refers.TABLE else note
        return _noted(self._line(piece.origin, piece.is_added, text), note)

    def _line(self, origin: int, is_added: bool, text: str) -> str:
        return f"    {origin:#x}{'+' if is_added else ' '} {text}" if self._style.addresses else f"    {text}"


def _noted(line: str, note: str) -> str:
    return f"{line:{_NOTE_COLUMN}} # {note}" if note else line


def _numbers(values: tuple[int, ...]) -> str:
    return " ".join(hex(value) if value > 0xFF else str(int(value)) for value in values)
