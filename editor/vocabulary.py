"""Resolve the members of `I`, `R` and `T` in a file, under whatever aliases it imports them."""

from __future__ import annotations

import ast
import inspect
from contextlib import suppress
from types import ModuleType
from typing import Any

from ..dsl.relax.operators import OperatorGroup
from ..ir import DiagnosticError
from ..parser.imports import Imports
from ..parser.sandbox import Namespace, read_attribute
from ..parser.scope import MISSING, Scope
from .document import Analysis

_NAMESPACES = (ModuleType, OperatorGroup, Namespace)


def resolve(analysis: Analysis, dotted: str) -> Any:
    """The part of the language that a dotted name stands for, or `MISSING`."""
    root, *parts = dotted.split(".")
    given = Scope(None, analysis.names)
    scope, imports = Scope(given), Imports(given)
    for statement in analysis.statements:
        if isinstance(statement.node, (ast.Import, ast.ImportFrom)):
            imports.read(statement, scope)
    value = scope.lookup(root)
    # Other libraries are left to the Python language server.
    if not _is_language(value):
        return MISSING
    with suppress(DiagnosticError, AttributeError):
        for part in parts:
            value = read_attribute(value, part)
        return value
    return MISSING


def _is_language(value: Any) -> bool:
    return isinstance(value, ModuleType) or (isinstance(value, Namespace) and value.is_complete)


def is_namespace(value: Any) -> bool:
    return isinstance(value, _NAMESPACES)


def members(namespace: Any) -> dict[str, Any]:
    """What can follow a namespace's dot."""
    if isinstance(namespace, Namespace):
        return namespace.members
    has_table = isinstance(namespace, ModuleType) and "__dir__" not in vars(namespace)
    return {
        name: getattr(namespace, name)
        for name in (namespace.__all__ if has_table else dir(namespace))
    }


def parameters(value: Any) -> list[inspect.Parameter] | None:
    """The parameters of a function of the language, without annotations; None for other values."""
    try:
        listed = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [each.replace(annotation=each.empty) for each in listed]


def heading(name: str, value: Any) -> str:
    """A name with its parameters, as in "R.sum(x, axis=None, keepdims=False)"."""
    listed = parameters(value)
    return name if listed is None else f"{name}({', '.join(map(str, listed))})"


def documentation(value: Any) -> str:
    return inspect.getdoc(value) or ""
