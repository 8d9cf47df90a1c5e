"""Debug data for moved code.

The old data stays where it is, since it still describes the old code and everything in it refers to offsets. Each
compile unit with moved functions gets a companion unit, which holds copies of their entries at the new addresses and
refers to the old unit for types. The only edits to old data move what points inside a patch to its end.
"""

from hotfold.binary.link.debug.update import add_debug_data

__all__ = ["add_debug_data"]
