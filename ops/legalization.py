"""Legalisation: lower a call of an operator to a call of a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .. import ops
from ..analysis.arith import Analyzer
from ..builder import BlockBuilder, te
from ..ir import dtype_info, relax, tir
from ..ir.relax import (
    Expr,
    Operator,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from .base import TypedOperator
from .rules import Dims, collect_conditions


def has_rank_and_dtype(info: StructInfo) -> bool:
    """Whether a kernel could take or return such a value, once its sizes are symbolic variables."""
    if isinstance(info, TupleStructInfo):
        return all(map(has_rank_and_dtype, info.fields))
    if isinstance(info, TensorStructInfo):
        return info.ndim != -1 and bool(info.dtype)
    return not isinstance(info, ShapeStructInfo) or info.ndim != -1


def _new_sizes(name: str, count: int) -> Dims:
    return tuple(tir.Var(f"{name}_{axis}", "int64") for axis in range(count))


def with_named_sizes(builder: BlockBuilder, value: Expr) -> Expr:
    """Cast `value` so that each unknown size or scalar in its struct info gets a variable."""
    name = value.name_hint if isinstance(value, relax.Var) else "size"
    match value.struct_info:
        case TensorStructInfo(dims=None) as info:
            return builder.match_cast(value, info.replace(shape=_new_sizes(name, info.ndim)))
        case ShapeStructInfo(values=None) as info:
            return builder.match_cast(value, ShapeStructInfo(_new_sizes(name, info.ndim)))
        case PrimStructInfo(value=None) as info:
            return builder.match_cast(value, info.replace(value=tir.Var(name, info.dtype)))
        case TupleStructInfo():
            fields = [builder.normalize_argument(each) for each in value]
            return relax.Tuple([with_named_sizes(builder, each) for each in fields])
        case _:
            return value


def scalar_of(builder: BlockBuilder, value: Expr) -> tir.PrimExpr:
    """The symbolic value of a scalar operand."""
    info = with_named_sizes(builder, value).struct_info
    assert isinstance(info, PrimStructInfo) and info.value is not None
    return info.value


def sizes_from_tensor(builder: BlockBuilder, sizes: Expr, count: int) -> Dims:
    """Symbolic variables for the elements of an int64 vector, such as one that a kernel counted."""
    dims = _new_sizes("size", count)
    builder.match_cast(ops.tensor_to_shape(sizes), ShapeStructInfo(dims))
    return dims


def inlined_scalars(value: Expr, op: Operator | None = None) -> Any:
    """Replace each rank-0 constant in `value` with a scalar that `call_te` puts in the kernel."""
    if isinstance(value, relax.Tuple):
        return tuple(inlined_scalars(each, op) for each in value.fields)
    if not isinstance(value, relax.Constant) or value.data.shape:
        return value
    number: Any = value.data.numpy()[()]
    if isinstance(op, TypedOperator) and not op.inlines(number):
        return value
    exact = float(number) if dtype_info(value.data.dtype).is_float else int(number)
    return te.inlined((), lambda: tir.const(exact, value.data.dtype), "constant")


def leaves(values: Sequence[Any]) -> Iterator[Any]:
    """The items of nested tuples and lists, in order."""
    for value in values:
        if isinstance(value, (tuple, list)):
            yield from leaves(value)
        else:
            yield value


def lower_with_checks(op: Operator, *operands: Any, **options: Any) -> Any:
    """Call `op.lower`, and add run-time checks for the conditions that `infer` left undecided."""
    with collect_conditions() as conditions:
        if isinstance(op, TypedOperator):
            op.result(*operands)
        result = op.lower(*operands, **options)
    if not conditions:
        return result
    analyzer = Analyzer()
    for operand in leaves(operands):
        if isinstance(operand, te.Tensor):
            analyzer.assume_sizes(operand.shape)
    checks = [each for each in conditions if not analyzer.can_prove(each.condition)]
    if isinstance(result, te.Tensor):
        return te.checked(result, *checks)
    return [te.checked(each, *checks) for each in result]


def call_kernel(
    builder: BlockBuilder,
    op: Operator,
    operands: Sequence[Any],
    name: str | None = None,
    **options: Any,
) -> relax.Call:
    """Add the kernel of `op` to the module and return its `call_tir`. All sizes must be known."""
    name = name or op.name.rpartition(".")[2]
    return builder.call_te(lower_with_checks, op, *operands, primfunc_name_hint=name, **options)
