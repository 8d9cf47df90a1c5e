"""Read what `printing` writes, so that the test of a pass is text in and text out.

Origins, counts and encodings may be left out. The text holds what passes look at, and no exception actions.
"""

import re
from itertools import takewhile

from hotfold.binary.arch.fixups import Fixup, Refers, Snippet
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.target import Target
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.exceptions import PASS_THROUGH, Handler
from hotfold.binary.mir.cfg import Block, Exit, External, Function, Node, Table, TableAccess
from hotfold.binary.mir.fragments import Fragment, Section
from hotfold.binary.mir.pieces import Piece

_ORIGIN = re.compile(r"(0x\w+)(\+?) +(.*)")
_EDGE = re.compile(r"\b([bt]\d+|0x\w+)\b(?: \((\d+)\))?")
_TRANSFERS = (Kind.CALL, Kind.INDIRECT_CALL, Kind.SYSTEM_CALL, Kind.RETURN, Kind.INDIRECT_JUMP)


def parse(text: str, target: Target) -> Function:
    """Raises `ValueError`, which names the line."""
    lines = [stripped for line in text.splitlines() if (stripped := line.partition(" # ")[0].strip())]
    parser = _Parser(target, lines)
    for line in lines:
        try:
            parser.read(line)
        except (ValueError, LookupError, AttributeError, TypeError, AssertionError) as error:
            raise ValueError(f"Cannot read `{line}`.") from error
    return parser.function


class _Parser:
    def __init__(self, target: Target, lines: list[str]) -> None:
        self._target, self._isa = target, target.isa
        self._place = Piece(0, b"", cfi.ENTRY, PASS_THROUGH)
        """Where the next instruction goes."""
        labels = [line.partition(":")[0] for line in lines if re.match(r"b\d+:", line)]
        if not labels:
            raise ValueError("The text has no block.")
        self._blocks = {label: Block(0, [], [], 0, [], self._place, Exit.LEAVE) for label in labels}
        self._tables: dict[str, Table] = {}
        blocks = list(self._blocks.values())
        self.function = Function(target, 0, "", blocks, blocks[0])
        self._node: Node | None = None

    def read(self, line: str) -> None:
        function, place = self.function, self._place
        roots = {"patch": function.entries.patches, "late": function.entries.late_calls}
        match line.split():
            case ["function", address, *name]:
                function.address, function.name = int(address, 0), " ".join(name)
                place.origin = function.address
            case ["entry", label]:
                function.entry = self._blocks[label]
            case ["patch" | "late" | "pad" as word, address, label]:
                roots.get(word, function.exceptions.pads)[int(address, 0)] = self._blocks[label]
            case [label, *words] if label.endswith(":"):
                self._start(label[:-1], dict(zip(words[::2], words[1::2], strict=True)))
            case [".frame", *words]:
                place.state = self._frame(words)
            case [".handler", *words]:
                place.handler = None if words == ["none"] else Handler(*_numbers(words))
            case [".inlined", *addresses]:
                place.inlined_at = tuple(_numbers(addresses))
            case ["case", successor, count, *cases]:
                self._case(f"{successor} {count}", cases)
            case _:
                self._code(line)

    def _start(self, label: str, attributes: dict[str, str]) -> None:
        self._node = node = self._blocks.get(label) or self._tables[label]
        node.count, node.origin = int(attributes.get("count", 0)), int(attributes.get("at", "0"), 0)
        if isinstance(node, Block):
            section, number = attributes.get("in", "hot.0").split(".")
            node.fragment, node.align = Fragment(Section[section.upper()], int(number)), int(attributes.get("align", 1))
        else:
            node.anchor = node.new_anchor = int(attributes["anchor"], 0) or None
            self.function.tables.append(node)

    def _frame(self, words: list[str]) -> cfi.State:
        if words[0] == "raw":
            (_, expression), *rules = (word.split("=") for word in words[4:])
            register, offset, args_size = _numbers(words[1:4])
            saved = tuple((int(number), bytes.fromhex(rule)) for number, rule in rules)
            return cfi.state_of(register, offset, bytes.fromhex(expression), saved, args_size)
        numbers = dict(zip(self._isa.REGISTER_NAMES, self._isa.DWARF_NUMBERS, strict=True))
        base = "".join(takewhile(str.isalnum, words[0]))
        saves = {numbers[name]: int(offset) for name, offset in (word.split("@") for word in words[1:])}
        return cfi.plain_state(numbers[base], int(words[0].removeprefix(base)), saves)

    def _case(self, edge: str, cases: list[str]) -> None:
        table = self._node
        assert isinstance(table, Table)
        for index, address in (_numbers(case.split("=")) for case in cases):
            missing = index + 1 - len(table.entries)
            table.entries += [-1] * missing
            table.targets += [None] * missing
            table.entries[index], table.targets[index] = len(table.successors), address
        self._connect(table, edge)

    def _code(self, line: str) -> None:
        block, is_added = self._node, False
        assert isinstance(block, Block)
        if origin := _ORIGIN.fullmatch(line):
            self._place.origin, is_added, line = int(origin[1], 0), bool(origin[2]), origin[3]
        block.end = piece = self._place.standing_for(b"")
        piece.is_added, block.origin = is_added, block.origin or piece.origin
        word, _, rest = line.partition(" ")
        if word in ("goto", "if", "through"):
            self._exit(block, word, rest.split())
        else:
            piece.data, piece.fixup, _ = self._snippet(line)
            kind = self._isa.KIND[self._isa.decode(piece.data)[0].code]
            piece.kind = kind if kind in _TRANSFERS else Kind.PLAIN
            block.pieces.append(piece)
        self._place.origin += len(piece.data) or block.jump_bytes

    def _exit(self, block: Block, word: str, rest: list[str]) -> None:
        if word == "through":
            *fields, is_bounded = _numbers(rest[2:])
            block.exit, block.access = Exit.DISPATCH, TableAccess._make([*fields, bool(is_bounded)])
            self._tables.setdefault(rest[0], Table(0, [], [], 0, block.end, block.access, None, [], []))
            rest = rest[:2]
        else:
            block.exit = Exit.GOTO if word == "goto" else Exit.BRANCH
            block.condition = self._isa.CONDITION_NAMES.index(rest.pop(0)) if word == "if" else 0
            block.jump_bytes = 0 if block.end.is_added else self._target.snippets.SHORT_JUMP_BYTES
        self._connect(block, " ".join(rest))

    def _connect(self, node: Node, edges: str) -> None:
        for label, count in _EDGE.findall(edges):
            node.successors.append(self._blocks.get(label) or self._tables.get(label) or External(int(label, 0)))
            node.counts.append(int(count or 0))

    def _snippet(self, line: str) -> Snippet:
        text, _, encoding = line.partition(" | ")
        if not encoding:
            return self._target.snippets.parsed(text)
        data, *fixup = encoding.split()
        if not fixup:
            return Snippet(bytes.fromhex(data))
        offset, kind, target, addend, relative = _numbers(fixup)
        return Snippet(bytes.fromhex(data), Fixup(offset, Refers(kind), target, addend, bool(relative)))


def _numbers(words: list[str]) -> list[int]:
    return [int(word, 0) for word in words]
