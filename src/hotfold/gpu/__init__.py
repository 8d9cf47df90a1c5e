"""Divergent control flow on AMD GPUs: mask it, explain it, and watch it on simulated waves. No GPU is needed.

The names here are the public API. Every function raises `hotfold.HotfoldError` for input that it refuses.
"""

from hotfold.gpu.explain import explain_branches
from hotfold.gpu.frontend import CompileOptions
from hotfold.gpu.lower import annotate_file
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
