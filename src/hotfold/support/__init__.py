"""Plumbing that knows nothing of programs or profiles."""
