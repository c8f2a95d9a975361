"""The error that tuning raises."""

from ..ir import DiagnosticError


class TuningError(DiagnosticError):
    """Tuning cannot start or go on. A candidate that fails is a record, not an error."""
