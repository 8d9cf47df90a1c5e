"""`noinline-nonprevailing`: keep out of callers any definition that the linker may replace by another copy.

Copies in different files can be instrumented differently, so only the one that prevails may be counted.
"""

from hotfold.llvm.ir.attributes import add_attribute, has_attribute, remove_attribute
from hotfold.llvm.ir.core import llvm
from hotfold.llvm.ir.enums import Linkage
from hotfold.llvm.ir.module import Module
from hotfold.llvm.ir.remarks import Remark

_REPLACEABLE = (Linkage.WEAK, Linkage.WEAK_ODR, Linkage.LINKONCE, Linkage.LINKONCE_ODR)


def forbid_inlining_nonprevailing(module: Module) -> list[Remark]:
    for function in module.definitions():
        if llvm.GetLinkage(function) in _REPLACEABLE and not has_attribute(function, "noinline"):
            add_attribute(function, "noinline")
            remove_attribute(function, "alwaysinline")
    return []
