"""Transformations of one function at a time. `pipeline` gives their order."""
