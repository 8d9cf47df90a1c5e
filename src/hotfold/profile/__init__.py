"""Counts and their files. Nothing here knows of ELF or of instructions."""
