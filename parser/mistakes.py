"""Recognise common mistakes, so that their messages name the real cause."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..ir import Diagnostic
from .trees import mentioned_names


def decorator_for(function: ast.FunctionDef) -> str | None:
    """The decorator that a function's annotations call for, if they are those of a script."""
    written = [each.annotation for each in function.args.args if each.annotation is not None]
    names = {name for each in written for name in mentioned_names(each)}
    if names & {"Buffer", "handle"}:
        return "@T.prim_func"
    return "@R.function" if "R" in names else None


def missing_decorator(method: ast.FunctionDef, members: Sequence[ast.stmt]) -> Diagnostic | None:
    """The fault of a module's undecorated method, unless the others use it as a helper."""
    others = [each for each in members if each is not method]
    decorator = decorator_for(method)
    if decorator is None:
        is_helper = any(method.name in mentioned_names(each) for each in others)
    else:
        calls = (node for each in others for node in ast.walk(each) if isinstance(node, ast.Call))
        is_helper = any(method.name in mentioned_names(each.func) for each in calls)
    if is_helper:
        return None
    help = f"add {decorator or '@T.prim_func or @R.function'}"
    return Diagnostic(
        f"`{method.name}` has no decorator, so it is no part of the module", help=help
    )
