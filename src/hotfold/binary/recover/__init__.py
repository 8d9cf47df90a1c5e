"""From a range of old code to a `Function`: `body` decodes and vets it, `tables` follows its jump tables, `patches`
chooses where the old code will jump to the new, and `blocks` builds the graph."""

from hotfold.binary.recover.blocks import Recovered, recover, recover_with_listing

__all__ = ["Recovered", "recover", "recover_with_listing"]
