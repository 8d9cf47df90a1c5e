"""LLVM IR through the user's libLLVM: the binding, analyses and call-site splitting.

Internal to hotfold; `hotfold.ir_passes` is the public way in. Importing this package does not load the library.
"""
