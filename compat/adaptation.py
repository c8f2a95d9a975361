"""Apply the changes that `import tvm` makes to Weft's classes, and undo them on `uninstall`."""

from __future__ import annotations

from ..ir import DiagnosticError
from . import members, runtime_objects, schedules, target  # noqa: F401  # Three register extensions.
from .nodes.operators import show_full_names

_OWN_BASES = DiagnosticError.__bases__
_TVM_ERRORS = (ValueError, TypeError, RuntimeError)
"""TVM reports a fault in a program as one of these, and which one differs between its releases."""


def adapt() -> None:
    members.lend_members()
    show_full_names()
    DiagnosticError.__bases__ = (*_OWN_BASES, *_TVM_ERRORS)


def restore() -> None:
    members.take_back()
    DiagnosticError.__bases__ = _OWN_BASES
