"""Divergent control flow on AMD GPUs: mask it, explain it, and watch it on simulated waves. No GPU is needed.

The names here are the public API. Every function raises `hotfold.HotfoldError` for input that it refuses.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotfold.gpu.explain import explain_branches
    from hotfold.gpu.lower import annotate_file
    from hotfold.gpu.options import CompileOptions
    from hotfold.gpu.results import Branch, BranchActivity, LineActivity, Simulation
    from hotfold.gpu.simulator.arguments import LocalMemory
    from hotfold.gpu.simulator.launch import simulate_kernel

__all__ = [
    "Branch",
    "BranchActivity",
    "CompileOptions",
    "LineActivity",
    "LocalMemory",
    "Simulation",
    "annotate_file",
    "explain_branches",
    "simulate_kernel",
]

_MODULE_OF = {
    "CompileOptions": "options",
    "LocalMemory": "simulator.arguments",
    "annotate_file": "lower",
    "explain_branches": "explain",
    "simulate_kernel": "simulator.launch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loaded on first use, since numpy takes longer to import than the pass takes on most files."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF.get(name, 'results')}"), name)
