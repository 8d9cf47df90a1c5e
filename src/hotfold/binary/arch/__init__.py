"""Instruction sets. `target` says what hotfold needs of one, and each folder here provides that.

The other files are the types that pass between a target and the rest. Only `targets` imports a target's folder.
"""
