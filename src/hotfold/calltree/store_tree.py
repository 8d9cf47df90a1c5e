"""The call paths of a context profile, with its threads, runs and call sites merged."""

import numpy as np

from hotfold.calltree import layout
from hotfold.calltree.descriptions import UNHANDLED, UNWINDING
from hotfold.calltree.store import Store
from hotfold.calltree.tree import NO_PARENT, OVER_LIMIT, Columns, Function, Tree
from hotfold.support.demangle import demangle

_FLAT, _AFTER_UNWINDING = "[flat]", "[after unwinding]"
_MARKS = (OVER_LIMIT, _FLAT, _AFTER_UNWINDING, UNHANDLED)
# Whatever is entered through a call of one of these ran on the way out, or after code that does not count had resumed.
_UNWINDERS = (UNWINDING, "__cxa_throw", "__cxa_rethrow", "longjmp", "_longjmp", "siglongjmp", "__longjmp_chk")
_MARK_FOR_SLOT = {UNHANDLED: UNHANDLED, **dict.fromkeys(_UNWINDERS, _AFTER_UNWINDING)}


def tree_of_store(store: Store) -> Tree:
    is_inner = store.parent != NO_PARENT
    rows = np.flatnonzero(is_inner)
    identities, function = np.unique(store.function[rows], return_inverse=True)
    described = [store.descriptions[identity] for identity in identities.tolist()]
    functions = [Function(demangle(each.symbol), each.file, each.line, each.folder) for each in described]
    above = store.parent[rows]
    parent = np.where(is_inner[above], np.cumsum(is_inner)[above] - 1, NO_PARENT)
    marks = np.where(store.function[above] == layout.OVERFLOW, len(functions) + store.imported[rows], -1)
    has_marking_slot = np.array([not _MARK_FOR_SLOT.keys().isdisjoint(each.slots) for each in described], np.bool_)
    for row in np.flatnonzero(has_marking_slot[function[parent]] & (parent != NO_PARENT)).tolist():
        callee = described[function[parent[row]]].slots[store.slot[rows[row]]]
        if callee in _MARK_FOR_SLOT and callee != described[function[row]].symbol:
            marks[row] = len(functions) + _MARKS.index(_MARK_FOR_SLOT[callee])
    entries = store.entries[rows]
    own = Columns(entries, store.recursive_entries[rows], entries, np.zeros_like(entries))
    tree = Tree([*functions, *map(Function, _MARKS)], parent, function, own, lost=store.lost).under_marks(marks)
    # Versions of a function are one, but the `main`s of two programs are not.
    return tree.renamed(lambda each: each, lambda each: (each.name, each.folder, each.file))
