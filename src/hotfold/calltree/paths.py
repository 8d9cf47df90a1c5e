"""A profile as people read it: one tree of call paths, with threads, runs and call sites merged by name."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hotfold.calltree import layout
from hotfold.calltree.descriptions import UNHANDLED, UNWINDING, Description
from hotfold.calltree.store import NO_PARENT, Store
from hotfold.support.demangle import demangle

_OVER_LIMIT, _FLAT, _AFTER_UNWINDING = "[over memory limit]", "[flat]", "[after unwinding]"
# Whatever is entered through a call of one of these ran on the way out, or after code that does not count had resumed.
_UNWINDERS = (UNWINDING, "__cxa_throw", "__cxa_rethrow", "longjmp", "_longjmp", "siglongjmp", "__longjmp_chk")
_MARK_FOR_SLOT = {UNHANDLED: UNHANDLED, **dict.fromkeys(_UNWINDERS, _AFTER_UNWINDING)}


@dataclass(slots=True, eq=False)
class CallPath:
    """A function, as reached by one chain of calls; or a mark in brackets, above paths that are not exact."""

    name: str
    """Demangled. A profile that came from LLVM has only the function's number."""
    file: str = ""
    line: int = 0
    """Where the function is defined; 0 if that is unknown."""
    entries: int = 0
    recursive_entries: int = 0
    """The part of `entries` that was made while the function was already on the path."""
    total: int = 0
    """`entries`, plus those of every path below."""
    children: list["CallPath"] = field(default_factory=list, repr=False)
    """The largest `total` first."""


@dataclass(frozen=True)
class CallPaths:
    """All call paths of a profile."""

    roots: list[CallPath]
    """The first counted function of each thread."""
    lost: int
    """Calls that went uncounted because the file could not grow."""

    @property
    def calls(self) -> int:
        return sum(root.total for root in self.roots)

    def walk(self) -> Iterator[tuple[int, CallPath]]:
        """Each path with its depth, from 0, before the paths below it."""
        pending = [(0, root) for root in reversed(self.roots)]
        while pending:
            depth, path = pending.pop()
            yield depth, path
            pending += [(depth + 1, child) for child in reversed(path.children)]


def merge_paths(store: Store) -> CallPaths:
    top = CallPath("")
    known: dict[tuple[CallPath, tuple[str, ...]], CallPath] = {}

    def child_of(parent: CallPath, name: str, function: Description | None = None) -> CallPath:
        key = (name, function.folder, function.file) if function else (name,)
        if (path := known.get((parent, key))) is None:
            path = known[parent, key] = CallPath(name, function.file, function.line) if function else CallPath(name)
        return path

    functions = store.function.tolist()
    names = {each: demangle(store.descriptions[each].symbol) for each in store.descriptions.keys() & set(functions)}
    path_of: list[CallPath] = []
    columns = (store.parent, store.slot, store.entries, store.recursive_entries, store.imported)
    for identity, parent, slot, entries, recursive, imported in zip(
        functions, *(column.tolist() for column in columns), strict=True
    ):
        if parent == NO_PARENT:
            path_of.append(top if identity == layout.ROOT else child_of(top, _FLAT if imported else _OVER_LIMIT))
            continue
        function, caller = store.descriptions[identity], store.descriptions.get(functions[parent])
        above = path_of[parent]
        if caller and caller.slots[slot] in _MARK_FOR_SLOT and caller.slots[slot] != function.symbol:
            above = child_of(above, _MARK_FOR_SLOT[caller.slots[slot]])
        path = child_of(above, names[identity], function)
        path.entries += entries
        path.recursive_entries += recursive
        path_of.append(path)

    for (above, _), path in reversed(known.items()):  # Children were made after their parents.
        path.total += path.entries
        path.children.sort(key=_largest_first)
        if path.total:
            above.total += path.total
            above.children.append(path)
    return CallPaths(sorted(top.children, key=_largest_first), store.lost)


def _largest_first(path: CallPath) -> tuple[int, str]:
    return -path.total, path.name
