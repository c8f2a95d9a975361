"""`tvm.relax.testing.nn`: layers that emit into the current `BlockBuilder`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ... import ops, runtime
from ...builder import BlockBuilder
from ...ir import IRError, IRModule, relax
from ...ops import topi
from ..facade import facade


def _builder() -> BlockBuilder:
    if (builder := BlockBuilder.current()) is None:
        raise IRError("layers are used inside `with builder.function(...)`")
    return builder


def emit(expr: relax.Expr, name_hint: str = "") -> relax.Var:
    return _builder().emit(expr, name_hint)


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> relax.Var:
    return _builder().emit_te(func, *args, **kwargs)


class _ParameterName(str):
    """The name of a variable that is a layer's weight."""

    __slots__ = ()


def _is_parameter(value: Any) -> bool:
    return isinstance(value, relax.Var) and isinstance(value.name_hint, _ParameterName)


@facade(relax.Var)
def Placeholder(shape: Sequence[Any], dtype: str = "float32", name: str = "data") -> Any:
    """An input of the model."""
    return relax.Var(name, relax.TensorStructInfo(shape, dtype))


@facade(relax.Var, _is_parameter)
def Parameter(shape: Sequence[Any], dtype: str = "float32", name: str = "param") -> Any:
    """A weight."""
    return relax.Var(_ParameterName(name), relax.TensorStructInfo(shape, dtype))


class Module:
    """A layer. Calling it calls `forward`."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def parameters(self) -> list[relax.Var]:
        """The weights of this layer and of those in it."""
        return list(dict.fromkeys(_parameters(vars(self))))


def _parameters(value: Any) -> Iterator[relax.Var]:
    if _is_parameter(value):
        yield value
    elif isinstance(value, Module):
        yield from value.parameters()
    elif isinstance(value, (dict, list, tuple)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _parameters(each)


class Sequential(Module):
    def __init__(self, *modules: Module) -> None:
        self.modules = modules

    def forward(self, input: relax.Expr) -> relax.Expr:
        for module in self.modules:
            input = module(input)
        return input


class ReLU(Module):
    def forward(self, input: relax.Expr) -> relax.Var:
        return emit_te(topi.nn.relu, input)


class LogSoftmax(Module):
    def forward(self, input: relax.Expr) -> relax.Var:
        return emit_te(topi.nn.log_softmax, input)


class Linear(Module):
    """`input @ weight + bias`."""

    def __init__(self, in_features: Any, out_features: Any, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter((in_features, out_features), name="linear_weight")
        self.bias = Parameter((out_features,), name="linear_bias") if bias else None

    def forward(self, input: relax.Expr) -> relax.Var:
        product = emit_te(topi.matmul, input, self.weight)
        return product if self.bias is None else emit_te(topi.add, product, self.bias)


def init_params(mod: IRModule) -> list[runtime.Tensor]:
    """Zeros for each parameter of `main` whose name does not begin with "data"."""
    infos = (p.struct_info for p in mod["main"].params if not p.name_hint.startswith("data"))
    return [runtime.tensor(np.zeros([*map(int, info.dims)], info.dtype)) for info in infos]


def _each(change: Callable[[relax.Expr], relax.Expr], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_each(change, each) for each in value]
    return change(value) if isinstance(value, relax.Expr) else value


def emit_checkpoint(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `func`, whose inner values the backward pass then computes again."""

    def start(value: Any) -> relax.Var:
        return emit(ops.grad.start_checkpoint(value), f"{getattr(value, 'name_hint', 'x')}_scp")

    def end(value: relax.Expr) -> relax.Var:
        var = emit(value)
        return emit(ops.grad.end_checkpoint(var), f"{var.name_hint}_ecp")

    started = _each(start, args)
    return _each(end, func(*started, **{key: _each(start, x) for key, x in kwargs.items()}))


def checkpoint(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Like `emit_checkpoint`, but it gives nested expressions and emits nothing itself."""
    start = ops.grad.start_checkpoint
    result = func(*_each(start, args), **{key: _each(start, x) for key, x in kwargs.items()})
    return _each(ops.grad.end_checkpoint, result)


def emit_checkpoint_sequential(
    functions: Sequence[Any],
    segments: int | Sequence[int],
    input: Any,
    checkpoint_last: bool = False,
) -> Any:
    """Call `functions` in order, with a checkpoint around each segment but the last.

    `segments` is how many there are, or where each begins.
    """
    if isinstance(segments, int):
        segments = range(0, len(functions), max(1, len(functions) // segments))
    starts = sorted({0, *segments} - {len(functions)})
    for start, stop in zip(starts, [*starts[1:], None], strict=True):
        segment = Sequential(*functions[start:stop])
        is_kept = stop is None and not checkpoint_last
        input = segment(input) if is_kept else emit_checkpoint(segment, input)
    return _each(emit, input)
