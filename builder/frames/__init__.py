"""Build IR step by step inside `with` blocks. The parser is one user of these frames.

Start with `core.py`. `graph.py` has the frames of Relax, and `kernel.py` and `statements.py` those
of TensorIR.
"""

from .core import Frame, IRBuilder

__all__ = ["Frame", "IRBuilder"]
