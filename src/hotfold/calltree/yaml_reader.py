"""Reading the YAML of LLVM's contextual profiles.

The parser is ruamel.yaml's, in C. PyYAML's C parser stops at about 330 nested calls, and its other is far slower.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ruamel import yaml
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath

MAX_YAML_BYTES = 256 << 20
MAX_CALL_DEPTH = 2000
_LEVELS_PER_CALL = 3  # A node, its call sites, and one site's callees.


@dataclass(slots=True)
class Context:
    guid: int
    counters: list[int]
    callsites: list[list["Context"]] = field(default_factory=list)
    unhandled: list["Context"] = field(default_factory=list)
    root_entries: int | None = None


@dataclass(frozen=True, slots=True)
class _Item:
    value: "str | list[_Item] | dict[str, _Item]"
    line: int


class _Invalid(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"{line}: {problem}")


def parse_yaml(data: bytes, path: StrPath) -> tuple[list[Context], list[Context]]:
    """The roots and the flat profiles."""
    try:
        sections = _fields(_compose(yaml.YAML(typ="safe").parse(data)), optional=("Contexts", "FlatProfiles"))
        roots = [_tree(root) for root in _sequence(sections.get("Contexts"))]
        return roots, [_flat(each) for each in _sequence(sections.get("FlatProfiles"))]
    except _Invalid as error:
        place = f":{error}"
    except MarkedYAMLError as error:
        place = f":{error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"
    except YAMLError:
        place = ": it is not text"
    raise HotfoldError(f"{path}{place}; give a profile from `hotfold cc --contexts`, or LLVM's YAML for one.")


def _compose(events: Iterable[yaml.Event]) -> _Item:
    """The library's own composer recurses, and call trees are deep."""
    documents: list[_Item] = []
    open_items: list[tuple[int, list[_Item]]] = [(1, documents)]
    for event in events:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.ScalarEvent):
            open_items[-1][1].append(_Item(event.value, line))
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(open_items) > _LEVELS_PER_CALL * (MAX_CALL_DEPTH + 1):
                raise _Invalid(line, f"the calls nest deeper than the limit of {MAX_CALL_DEPTH}")
            open_items.append((line, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            line, items = open_items.pop()
            open_items[-1][1].append(_Item(items if isinstance(event, yaml.SequenceEndEvent) else _pair(items), line))
        elif isinstance(event, yaml.AliasEvent):
            raise _Invalid(line, "LLVM's YAML has no aliases")
    documents = [document for document in documents if document.value != ""]
    if len(documents) != 1:
        raise _Invalid(*((documents[1].line, "a second document starts") if documents else (1, "the file is empty")))
    return documents[0]


def _pair(items: list[_Item]) -> dict[str, _Item]:
    mapping = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str) or key.value in mapping:
            raise _Invalid(key.line, "this key is repeated, or is not a word")
        mapping[key.value] = value
    return mapping


def _fields(item: _Item, required: tuple[str, ...] = (), optional: tuple[str, ...] = ()) -> dict[str, _Item]:
    keys = ", ".join(required + optional)
    if not isinstance(item.value, dict):
        raise _Invalid(item.line, f"expected a mapping with the keys {keys}")
    for key, value in item.value.items():
        if key not in required + optional:
            raise _Invalid(value.line, f"the key {key[:40]!r} is none of {keys}")
    for key in required:
        if key not in item.value:
            raise _Invalid(item.line, f"{key} is missing")
    return item.value


def _sequence(item: _Item | None) -> list[_Item]:
    if item is None or item.value == "":
        return []
    if not isinstance(item.value, list):
        raise _Invalid(item.line, "expected a list")
    return item.value


def _number(item: _Item) -> int:
    text = item.value if isinstance(item.value, str) else "a collection"
    if not (text.isascii() and text.isdigit() and len(text) <= 20 and int(text) < 1 << 64):
        raise _Invalid(item.line, f"expected a decimal number from 0 to 2^64 - 1, not {text[:40]!r}")
    return int(text)


def _context(fields: dict[str, _Item]) -> Context:
    counters = [_number(counter) for counter in _sequence(fields["Counters"])]
    if not counters:
        raise _Invalid(fields["Counters"].line, "Counters lacks the entry count")
    return Context(_number(fields["Guid"]), counters)


def _flat(item: _Item) -> Context:
    return _context(_fields(item, ("Guid", "Counters")))


def _tree(item: _Item) -> Context:
    fields = _fields(item, ("Guid", "TotalRootEntryCount", "Counters"), ("Unhandled", "Callsites"))
    root = _context(fields)
    root.root_entries = _number(fields["TotalRootEntryCount"])
    root.unhandled = [_flat(each) for each in _sequence(fields.get("Unhandled"))]
    pending = [(root, fields)]
    while pending:
        caller, fields = pending.pop()
        for site in _sequence(fields.get("Callsites")):
            callees = [_fields(callee, ("Guid", "Counters"), ("Callsites",)) for callee in _sequence(site)]
            caller.callsites.append([_context(callee) for callee in callees])
            pending += zip(caller.callsites[-1], callees, strict=True)
    return root
