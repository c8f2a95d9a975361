"""Constructors of tensors: `placeholder`, `compute` and `extern`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...ir import IRError, tir
from .tensor import Check, ComputeStage, ExternStage, Stage, Tensor, as_shape


def var(name: str = "tindex", dtype: str = "int32") -> tir.Var:
    """Make a symbolic size or a scalar parameter.

    Args:
        name: The variable's name.
        dtype: Its type.
    """
    return tir.Var(name, dtype)


def size_var(name: str = "size", dtype: str = "int32") -> tir.Var:
    """Make a symbolic size that is known not to be negative.

    Args:
        name: The variable's name.
        dtype: Its integer type.
    """
    return tir.Var(name, dtype, is_size_var=True)


def placeholder(shape: Any, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    """Declare an input of a kernel.

    Args:
        shape: The size of each axis.
        dtype: The type of the elements, by default "float32".
        name: The name of the input's buffer.
    """
    return Tensor(Stage(name, (tir.decl_buffer(as_shape(shape), dtype or "float32", name),)))


def _axes(shape: Sequence[tir.PrimExpr], function: Callable[..., Any]) -> tuple[tir.IterVar, ...]:
    """An axis for each size, named after the parameters of `function`."""
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    names = names[: len(names) - len(getattr(function, "__defaults__", None) or ())]
    if len(names) > len(shape):
        raise IRError(f"the function takes {len(names)} indices, but there are {len(shape)} axes")
    names += tuple(f"i{axis}" for axis in range(len(names), len(shape)))
    return tuple(
        tir.IterVar(tir.Range(tir.const(0, size.dtype), size), tir.Var(f"v_{name}", size.dtype))
        for name, size in zip(names, shape, strict=True)
    )


def _element(value: Any) -> tir.PrimExpr:
    return value() if isinstance(value, Tensor) else tir.convert(value)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Define a tensor by a formula for its elements.

    Args:
        shape: The size of each axis.
        fcompute: A function from an index, with one argument for each axis, to the element. A
            reduction must be the whole of its result. It may return a tuple of values.
        name: The name of the tensor's buffer and block.
        tag: Accepted for compatibility with TVM. It has no effect.
        attrs: The annotations of the block.

    Returns:
        The tensor, or a tuple of tensors if `fcompute` returns a tuple.

    Examples:
        >>> a = te.placeholder((2, 3))
        >>> transposed = te.compute((3, 2), lambda i, j: a[j, i])
    """
    sizes = as_shape(shape)
    axes = _axes(sizes, fcompute)
    result = fcompute(*[axis.var for axis in axes])
    several = isinstance(result, (tuple, list))
    body = tuple(map(_element, result if several else (result,)))
    outputs = tuple(
        tir.decl_buffer(sizes, value.dtype, f"{name}_v{index}" if several else name)
        for index, value in enumerate(body)
    )
    stage = ComputeStage(name, outputs, axes, body, attrs or {})
    return tuple(map(stage.output, range(len(body)))) if several else Tensor(stage)


def inlined(shape: Any, fcompute: Callable[..., Any], name: str = "compute") -> Tensor:
    """Define a tensor that is never stored: each reader evaluates the formula itself.

    Args:
        shape: The size of each axis.
        fcompute: A function from an index to the element, as for `compute`.
        name: The tensor's name.
    """
    return Tensor(replace(compute(shape, fcompute, name).op, expand=fcompute))


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[tir.Buffer], list[tir.Buffer]], Any],
    name: str = "extern",
    dtype: str | Sequence[str] | None = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Define tensors by a statement that writes them, such as a call of an external function.

    Args:
        shape: The result's shape, or a list of shapes for several results.
        inputs: The tensors whose buffers the statement needs. It may also read other tensors by
            indexing them.
        fcompute: A function `(input_buffers, output_buffers)` that returns the statement, or a call
            to evaluate.
        name: The name of the result's buffer and block.
        dtype: The result's dtype, or one for each result. By default it is that of the inputs.
        tag: Accepted for compatibility with TVM. It has no effect.
        attrs: The annotations of the block.

    Returns:
        The tensor, or a list of tensors for several shapes.

    Raises:
        IRError: If no dtype is given, and the inputs do not have a common one.
    """
    several = isinstance(shape, list) and bool(shape) and isinstance(shape[0], (tuple, list))
    shapes = shape if several else [shape]
    if dtype is None:
        if len({each.dtype for each in inputs}) != 1:
            raise IRError(f"`{name}` needs a dtype, since its inputs do not have a common one")
        dtype = inputs[0].dtype
    dtypes = [dtype] * len(shapes) if isinstance(dtype, str) else dtype
    outputs = [
        tir.decl_buffer(as_shape(sizes), each, f"{name}_v{index}" if len(shapes) > 1 else name)
        for index, (sizes, each) in enumerate(zip(shapes, dtypes, strict=True))
    ]
    body = fcompute([each.buffer for each in inputs], outputs)
    body = body if isinstance(body, tir.Stmt) else tir.Evaluate(body)
    stage = ExternStage(name, tuple(outputs), tuple(inputs), body, attrs or {})
    return [stage.output(i) for i in range(len(outputs))] if len(outputs) > 1 else Tensor(stage)


def check(shape: Any, fcondition: Callable[..., Any], message: str) -> Check:
    """Describe a run-time check, for `checked`.

    Args:
        shape: The range of indices at which the condition must hold.
        fcondition: A function from an index to the condition.
        message: The message of the error, if it does not hold.
    """
    axes = _axes(as_shape(shape), fcondition)
    return Check(tir.convert(fcondition(*[axis.var for axis in axes])), message, axes)


def checked(tensor: Tensor, *checks: Check) -> Tensor:
    """Attach run-time checks to a tensor. The kernel fails if one of them does not hold.

    Args:
        tensor: The tensor, which is computed only after the checks.
        *checks: Results of `check`.

    Returns:
        The tensor to use in the place of `tensor`.

    Examples:
        >>> a = te.placeholder((4,))
        >>> positive = te.check(a.shape, lambda i: a[i] > 0, "expected positive values")
        >>> logs = te.checked(te.compute(a.shape, lambda i: te.log(a[i])), positive)
        >>> "expected positive values" in te.create_prim_func([a, logs]).script()
        True
    """
    needed = tuple(each for each in checks if not tir.is_const(each.condition, 1))
    return replace(tensor, checks=tensor.checks + needed) if needed else tensor
