"""An executable as a shared library for programs in C, which need neither Python nor LLVM.

Start with `library.py`, which links it. `sources.py` generates the C interface.
"""
