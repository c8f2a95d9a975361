"""Support for the early Relax dialect, which has a bare `Tensor` and undeclared symbolic sizes."""

from __future__ import annotations

import ast

from ..builder.frames.function import symbolic_size
from ..ir import tir
from .scope import MISSING, Scope

_MAKERS = ("Tensor", "Shape", "Tuple")


def is_early(annotation: ast.expr | None) -> bool:
    """Whether an annotation is like `Tensor((n, 4), ...)` or `R.Tensor[(n, 4), ...]`."""
    match annotation:
        case (
            ast.Call(ast.Name(maker))
            | ast.Subscript(ast.Name(maker) | ast.Attribute(attr=maker))
            | ast.Name(maker)
        ):
            return maker in _MAKERS
        case _:
            return False


def with_early_sizes(annotation: ast.expr, scope: Scope) -> Scope:
    """In an early annotation a new name is a size, and `_` is unknown."""
    if not is_early(annotation):
        return scope
    return Scope(scope, {**new_sizes(annotation, scope), "_": None})


def new_sizes(node: ast.expr, scope: Scope) -> dict[str, tir.Var]:
    """A symbolic size for each name in `node` that has no meaning yet."""
    used = [each.id for each in ast.walk(node) if isinstance(each, ast.Name) and each.id != "_"]
    return {name: symbolic_size(name) for name in used if scope.lookup(name) is MISSING}
