"""Writing a profile as LLVM's YAML. Its format has no names and no threads, so nodes merge by call site and GUID."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from hotfold.calltree import layout
from hotfold.calltree.descriptions import UNHANDLED
from hotfold.calltree.store import Store
from hotfold.calltree.tree import NO_PARENT

_UNHANDLED_SITE = -1
_LARGEST = (1 << 64) - 1


@dataclass(slots=True)
class _Merged:
    guid: int = 0
    checksum: int = 0
    counters: list[int] = field(default_factory=list)
    root_entries: int = 0
    callees: dict[int, dict[int, "_Merged"]] = field(default_factory=lambda: defaultdict(dict))  # By site, then GUID.


def yaml_lines(store: Store) -> Iterator[str]:
    tops = _merge(store)
    roots, flat = (tops[kind].callees[0] for kind in (layout.ROOT, layout.OVERFLOW))
    if roots or not flat:
        yield "Contexts:\n" if roots else "Contexts: []\n"
    for guid in sorted(roots):
        yield from _tree_lines(roots[guid])
    if flat:
        yield "FlatProfiles:\n"
        yield from _flat_lines(flat, "  ")


def _merge(store: Store) -> dict[int, _Merged]:
    tops = {layout.ROOT: _Merged(), layout.OVERFLOW: _Merged()}
    merged: list[_Merged] = []
    functions = store.function.tolist()
    columns = (store.parent, store.slot, store.entries, store.first_counter)
    for identity, parent, slot, entries, start in zip(functions, *(each.tolist() for each in columns), strict=True):
        if parent == NO_PARENT:
            merged.append(tops[identity])
            continue
        function, caller = store.descriptions[identity], store.descriptions.get(functions[parent])
        site = _UNHANDLED_SITE if caller and caller.slots[slot] == UNHANDLED else slot
        counters = [entries, *store.words[start : start + function.counter_count].tolist()]
        fresh = _Merged(function.guid, function.checksum, [0] * len(counters))
        node = merged[parent].callees[site].setdefault(function.guid, fresh)
        # Of another version of the function, only the entry count means the same.
        is_same = (node.checksum, len(node.counters)) == (function.checksum, len(counters))
        for index, count in enumerate(counters if is_same else counters[:1]):
            node.counters[index] = min(node.counters[index] + count, _LARGEST)
        node.root_entries += entries if function.root_entries is None else function.root_entries
        merged.append(node)
    return tops


def _flat_lines(nodes: dict[int, _Merged], indent: str) -> Iterator[str]:
    for guid in sorted(nodes):
        yield f"{indent}- Guid: {guid}\n{indent}  Counters: {nodes[guid].counters}\n"


def _tree_lines(root: _Merged) -> Iterator[str]:
    yield f"  - Guid: {root.guid}\n    TotalRootEntryCount: {root.root_entries}\n    Counters: {root.counters}\n"
    if unhandled := root.callees.pop(_UNHANDLED_SITE, None):
        yield "    Unhandled:\n"
        yield from _flat_lines(unhandled, " " * 6)
    pending: list[str | tuple[_Merged, str]] = [(root, " " * 4)]  # Lines, and nodes whose call sites come next.
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
            continue
        node, indent = item
        following: list[str | tuple[_Merged, str]] = [f"{indent}Callsites:\n"] if node.callees else []
        for site in range(max(node.callees, default=-1) + 1):
            callees = node.callees.get(site, {})
            if not callees:
                following.append(f"{indent}  - []\n")
            for position, guid in enumerate(sorted(callees)):
                lead = "  " if position else "- "
                following.append(f"{indent}  {lead}- Guid: {guid}\n{indent}      Counters: {callees[guid].counters}\n")
                following.append((callees[guid], indent + " " * 6))
        pending += reversed(following)
