"""The error that training raises."""

from ..ir import IRError


class TrainingError(IRError, ValueError, RuntimeError):
    """A model, a loss, an optimiser or a trainer was given something that it cannot use."""
