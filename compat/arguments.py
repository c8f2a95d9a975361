"""`relax.utils.args_converter`: decorators that turn a function's arguments into expressions."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from ..ir.relax.expr import as_expr

_Function = Callable[..., Any]


def _converting(func: _Function, single: Sequence[str], lists: Sequence[str]) -> _Function:
    signature = inspect.signature(func)
    if unknown := [name for name in (*single, *lists) if name not in signature.parameters]:
        raise ValueError(f"`{func.__name__}` has no parameter `{unknown[0]}`")

    def converted(name: str, value: Any) -> Any:
        if value is None or name not in (*single, *lists):
            return value
        return as_expr(value) if name in single else list(map(as_expr, value))

    @functools.wraps(func)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        bound = signature.bind(*args, **keywords)
        for name, value in bound.arguments.items():
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(converted(name, each) for each in value)
            elif kind is inspect.Parameter.VAR_KEYWORD:
                bound.arguments[name] = {key: converted(name, each) for key, each in value.items()}
            else:
                bound.arguments[name] = converted(name, value)
        return func(*bound.args, **bound.kwargs)

    return wrapper


def to_expr(*arg_names: str) -> Callable[[_Function], _Function]:
    """Convert each of the named arguments to an expression."""
    return lambda func: _converting(func, arg_names, ())


def to_list_expr(*arg_names: str) -> Callable[[_Function], _Function]:
    """Convert each of the named arguments to a list of expressions."""
    return lambda func: _converting(func, (), arg_names)


def auto(func: _Function) -> _Function:
    """Convert the arguments that are annotated as `Expr` or as a list of them, optional or not."""
    parameters = inspect.signature(func).parameters.values()
    words = {p.name: re.findall(r"(\w+)(?![\w.])", str(p.annotation).lower()) for p in parameters}
    kinds = {name: set(each) - {"class", "optional", "none"} for name, each in words.items()}
    single = [name for name, kind in kinds.items() if kind == {"expr"}]
    return _converting(
        func, single, [name for name, kind in kinds.items() if kind == {"list", "expr"}]
    )
