"""Describe a kernel's failures, both at compile time and at run time."""

from __future__ import annotations

from typing import NamedTuple

from ..ir import Diagnostic, DiagnosticError, Node


class CodegenError(DiagnosticError):
    """A kernel holds something that the target has no code for."""


def refusal(message: str, node: Node, help: str = "") -> CodegenError:
    return CodegenError(Diagnostic(message, node.span, help=help))


class Failure(NamedTuple):
    """A way in which a kernel can fail, and the node that it would fail at."""

    message: str
    error_kind: str
    node: Node
