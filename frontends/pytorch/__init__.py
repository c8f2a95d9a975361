"""Translate PyTorch's graphs of ATen operators, for `torch.export` and for `torch.compile`.

Both routes share the translation. Start at `graph.py`, which visits the nodes and lists the files
of converters. `converter_context.py` explains how to write a converter, and `decomposition.py`
handles the operators that have none. `symbols.py` translates symbolic sizes.

For `torch.export`, start at `program.py`; `guards.py` adds the checks of the inputs.

For `torch.compile`, start at `../torch_backend.py`. `partition.py` decides which nodes Weft
compiles, `segments.py` compiles and calls them, and `weights.py` packs their weights.

Only `internals.py` uses PyTorch's private names.
"""

from .program import from_exported_program

__all__ = ["from_exported_program"]
