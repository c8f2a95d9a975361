"""Decide whether a command must use the interpreter, because native code cannot run here."""

from importlib.util import find_spec

from ..runtime.native.loader import native_code_problem
from .output import print_error


def falls_back_to_interpreter() -> bool:
    """Whether this machine cannot compile and run a program. If so, this tells the user why."""
    problem = native_code_problem()
    if problem is None and find_spec("llvmlite") is None:
        problem = "the package llvmlite, which compiles native code, is not installed"
    if problem is not None:
        print_error(f"note: {problem}; using the reference interpreter, which is much slower")
    return problem is not None
