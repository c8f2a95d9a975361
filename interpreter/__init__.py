"""The reference interpreter, which runs both levels of the IR on NumPy and checks every access.

It shares no code with the code generator or the simplifier, so tests can use it to judge them.
Start with `graph.py`, which runs Relax functions, and `kernel.py`, which runs prim_funcs.
"""

from .errors import InterpreterError
from .graph import Interpreter, evaluate_call, interpret
from .kernel import run_prim_func

__all__ = ["Interpreter", "InterpreterError", "evaluate_call", "interpret", "run_prim_func"]
