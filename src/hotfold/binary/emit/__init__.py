"""From a `Function` to a `Unit`: bytes and tables that lack only their addresses."""

from hotfold.binary.emit.encode import emit
from hotfold.binary.emit.unit import Chunk, Unit

__all__ = ["Chunk", "Unit", "emit"]
