"""Apply an operator's lowering to tensor expressions, with the arguments of its `R.` name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...builder import te
from ...ir import IRError, relax
from ..legalization import inlined_scalars, lower_with_checks
from ..registry import operator_function


def lowered(name: str, *args: Any, **keywords: Any) -> Any:
    """The tensors of `R.name(*args, **keywords)`, where `te.Tensor`s stand for graph values."""
    return lowered_by(lambda call, *xs: lower_with_checks(call.op, *xs), name, *args, **keywords)


def lowered_by(lower: Callable[..., Any], name: str, /, *args: Any, **keywords: Any) -> Any:
    """`lowered`, where `lower` gets each call and its operands, and returns its tensors."""
    tensors: dict[relax.Expr, te.Tensor] = {}

    def to_graph(value: Any) -> Any:
        if isinstance(value, te.Tensor):
            stand_in = relax.Var(value.name, relax.TensorStructInfo(value.shape, value.dtype))
            tensors[stand_in] = value
            return stand_in
        return list(map(to_graph, value)) if isinstance(value, (tuple, list)) else value

    def to_loops(value: relax.Expr) -> Any:
        match value:
            case relax.Call(op=relax.Operator() as op) if (
                type(op).lower is not relax.Operator.lower
            ):
                return lower(value, *map(to_loops, value.args))
            case relax.Var() if value in tensors:
                return tensors[value]
            case relax.Tuple():
                return tuple(map(to_loops, value.fields))
            case relax.ShapeExpr():
                return value.values
            case relax.PrimValue():
                return value.value
            case relax.Constant() if not value.data.shape:
                return inlined_scalars(value)
            case _:
                raise IRError(f"R.{name} on these arguments is not one kernel, so topi lacks it")

    named = {key: to_graph(value) for key, value in keywords.items()}
    return to_loops(operator_function(name)(*to_graph(args), **named))


def lowering_exports(prefix: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which gives each operator `prefix + name` as a function."""

    def load(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        documented = operator_function(prefix + name)

        def function(*args: Any, **keywords: Any) -> Any:
            return lowered(prefix + name, *args, **keywords)

        function.__name__, function.__doc__ = name, documented.__doc__
        return function

    return load
