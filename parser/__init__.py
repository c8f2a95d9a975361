"""Read TVMScript by interpreting Python's syntax tree as calls of the builder's frames.

The parser knows Python's syntax and the frames. What `I`, `R` and `T` hold is handed to it.

Start with `text.py`, which reads a script without running it, or with `decorated.py`, which reads
a function that Python has just defined. Both go through `module.py` to `graph.py` and `kernel.py`,
which read statements, and to `evaluator.py`, which evaluates expressions. For text, `syntax.py`
makes the tree, `helpers.py` interprets plain Python functions, and `sandbox.py` and `limits.py`
bound what it can reach and spend. `documents.py` finds the code in notebooks and Markdown.
"""

from .session import ParseError

__all__ = ["ParseError"]
