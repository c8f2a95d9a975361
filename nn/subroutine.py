"""Export a call of a module's `forward` as a call of a private function."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from ..analysis.symbolic_vars import free_symbolic_vars
from ..builder import BlockBuilder
from ..ir import relax
from .effects import Effect
from .exporter import object_of_type, result_expr, weight_variables
from .tensor import Object, Parameter, Tensor
from .tracing import Trace, current_trace, emitting, tracing, variable_name
from .tree import Branch, distinct_parts


class SubroutineMixin(Branch):
    """Lets a module become a function of its own, if its `define_subroutine` is true.

    The function takes the tensors and objects among the arguments of `forward`, and then the
    module's effects and parameters. Calls that trace to equal functions share one.
    """

    define_subroutine: bool = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if inspect.isfunction(forward := vars(cls).get("forward")):
            cls.forward = _dispatching(forward)  # pyright: ignore[reportAttributeAccessIssue]


def _dispatching(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def dispatch(self: SubroutineMixin, *args: Any, **kwargs: Any) -> Any:
        # A call through `super()` belongs to the function that the subclass has opened.
        if not self.define_subroutine or getattr(type(self), "forward", None) is not dispatch:
            return forward(self, *args, **kwargs)
        with emitting() as builder:
            return _call_subroutine(builder, self, forward, args, kwargs)

    return dispatch


def _call_subroutine(
    builder: BlockBuilder,
    module: SubroutineMixin,
    forward: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(module).__name__).lower()
    call = inspect.signature(forward).bind(module, *args, **kwargs)
    operands: dict[relax.Var, relax.Expr] = {}
    for key, value in call.arguments.items():
        call.arguments[key] = _as_parameters(value, key, operands)
    effects = distinct_parts(module, Effect)
    for path, effect in effects:
        state = effect.finalize()
        params = effect.create(variable_name(path))
        operands.update(zip(params, state, strict=True))
        effect.set_state(params)
    parameters = distinct_parts(module, Parameter)
    weights = dict(zip(weight_variables(parameters), (p for _, p in parameters), strict=True))
    operands.update({var: parameter._expr for var, parameter in weights.items()})

    trace = (current_trace() or Trace({})).for_function()
    trace.parameters.update({parameter: var for var, parameter in weights.items()})
    with tracing(trace), builder.scope(operands):
        builder.begin_dataflow_block()
        result = forward(*call.args, **call.kwargs)
        value = result_expr(result, f"`{type(module).__name__}.forward`")
        states = [effect.finalize() for _, effect in effects]
        output = builder.emit_output([value, *states] if effects else value)
        body = builder.make_sequence([builder.end_block()], output)
        func = builder.make_function(list(operands), body)
        if sizes := free_symbolic_vars(func):
            shape = relax.ShapeExpr(sizes)
            operands[relax.Var("sizes", shape.struct_info)] = shape
            func = builder.make_function(list(operands), body)

    callee = builder.add_func(func, name)
    returned = builder.emit(callee(*operands.values()), f"{name}_output")
    if effects:
        returned, *finals = (builder.emit(field) for field in returned)
        for (_, effect), final in zip(effects, finals, strict=True):
            effect.set_state([builder.emit(field) for field in final])
    return _like(result, returned, builder)


def _as_parameters(value: Any, name: str, operands: dict[relax.Var, relax.Expr]) -> Any:
    """`value` with a new variable for each tensor and object, whose meaning `operands` gets."""
    if isinstance(value, (Tensor, Object)):
        var = relax.Var(name, value._expr.struct_info)
        operands[var] = value._expr
        return _wrapped_like(value, var)
    if type(value) in (tuple, list):
        items = enumerate(value)
        return type(value)(_as_parameters(each, f"{name}_{at}", operands) for at, each in items)
    if type(value) is dict:
        return {key: _as_parameters(each, str(key), operands) for key, each in value.items()}
    return value


def _wrapped_like(value: Tensor | Object, var: relax.Var) -> Tensor | Object:
    return Tensor(_expr=var) if isinstance(value, Tensor) else object_of_type(type(value), var)


def _like(result: Any, var: relax.Var, builder: BlockBuilder) -> Any:
    """The value of `var`, in the form of `result`, which the traced `forward` returned."""
    if isinstance(result, (Tensor, Object)):
        return _wrapped_like(result, var)
    items = [
        _like(each, builder.emit(var[at], f"{var.name_hint}_{at}"), builder)
        for at, each in enumerate(result)
    ]
    return items if isinstance(result, list) else tuple(items)
