"""From a range of old code to a `Function`: `body` decodes and vets it, `tables` follows its jump tables, `patches`
chooses where the old code will jump to the new, and `blocks` builds the graph."""

from hotfold.binary.recover.blocks import Recovery, recover

__all__ = ["Recovery", "recover"]
