"""Simplify redundant calls as they are emitted, such as a reshape to the operand's own shape."""

from __future__ import annotations

from ...builder.te.broadcast import same_shape
from ...ir.relax import Call, Constant, Expr, TensorStructInfo
from ...ops.elementwise.bases import Elementwise, tensor_info_of
from ...passes.rewriter import operator_name

_KEEPING = ("astype", "broadcast_to", "expand_dims", "flatten", "reshape", "squeeze")
"""Operators that do nothing if their result has the shape and the dtype of their operand."""


def _is_like(operand: Expr, result: TensorStructInfo) -> bool:
    info = tensor_info_of(operand)
    return info.dtype == result.dtype and same_shape(info.dims, result.dims)


def simpler(call: Call, result: TensorStructInfo) -> Expr | None:
    """Return a simpler replacement for `call`, whose operands are leaves, or None."""
    name = operator_name(call)
    if name in _KEEPING and _is_like(call.args[0], result):
        return call.args[0]
    if name == "where" and isinstance(call.args[0], Constant):
        condition = call.args[0].data.numpy()
        for always, chosen in (
            (condition.all(), call.args[1]),
            (not condition.any(), call.args[2]),
        ):
            if always and _is_like(chosen, result):
                return chosen
    if name == "where" or isinstance(call.op, Elementwise):
        return _with_scalars(call, result.ndim)
    return None


def _with_scalars(call: Call, ndim: int) -> Call | None:
    """Make one-element constants rank 0, so that they are inlined into kernels."""
    single = [
        each
        for each in call.args
        if isinstance(each, Constant) and each.data.shape and each.data.numpy().size == 1
    ]
    others = [each.struct_info for each in call.args if each not in single]
    if not single or not any(getattr(each, "ndim", 0) == ndim for each in others):
        return None
    scalars: dict[Expr, Expr] = {each: Constant(each.data.numpy().reshape(())) for each in single}
    return call.replace(args=[scalars.get(each, each) for each in call.args])
