"""Profiles of call paths and their formats. Nothing here needs LLVM."""
