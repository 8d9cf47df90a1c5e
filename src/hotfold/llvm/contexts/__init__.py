"""Calling contexts: LLVM's passes for them, and our own instrumentation, runtime and use of the profile."""
