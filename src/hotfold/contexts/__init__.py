"""Calling contexts: LLVM's passes for them, and our own instrumentation, runtime, profile and feedback.

Internal to hotfold; `hotfold.compiler`, `hotfold.call_paths` and `hotfold.ir_passes` are the public ways in.
"""
