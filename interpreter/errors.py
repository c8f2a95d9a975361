"""The error that the interpreter raises when a program fails."""

from ..ir import DiagnosticError


class InterpreterError(DiagnosticError, RuntimeError):
    """A failed check, an access out of bounds, or an argument that does not fit."""
