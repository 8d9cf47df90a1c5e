"""Bringing fresh IR from clang into the form that is counted. `--contexts` and `--use` must do exactly the same.

Nothing here inlines, merges or drops a call that the source makes.
"""

from hotfold.llvm.contexts.generate import may_be_counted
from hotfold.llvm.contexts.tail_calls import return_after_tail_calls
from hotfold.llvm.ir.attributes import has_attribute
from hotfold.llvm.ir.capi import Value
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.pipeline import run_llvm_passes

_CLEAN_UP = "function(lower-expect,simplifycfg,sroa,jump-threading,simplifycfg)"


def prepare(module: Module) -> list[Value]:
    """Returns the functions that may be counted."""
    run_llvm_passes(module, _CLEAN_UP)
    functions = list(filter(may_be_counted, module.definitions()))
    for function in functions:
        if not has_attribute(function, "optnone") and not is_coroutine(function):
            return_after_tail_calls(module, function)
    return functions


def is_coroutine(function: Value) -> bool:
    """A coroutine's blocks are about to be shared out among several functions, so only its calls are counted."""
    return has_attribute(function, "presplitcoroutine")
