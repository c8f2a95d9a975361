"""The struct info that TVM's `BlockBuilder.normalize` gives a call, where it is not Weft's.

TVM's rules often say less than Weft's, and refuse some operands that may be valid. Test suites
assert both. A call that is emitted, or read from a script, keeps Weft's struct info.
"""

from __future__ import annotations

from typing import Any

from ... import ir
from ...ir import relax, tir
from ...ir.relax import StructInfo, TensorStructInfo
from ...ops.base import ShapedByOperand, TypedOperator, tensors_in
from ...ops.nn.windows import Window, windows_of
from ...ops.rules import collect_conditions

_NORMS = ("nn.batch_norm", "nn.group_norm", "nn.instance_norm", "nn.layer_norm", "nn.rms_norm")
_ALL, _FIRST, _OTHERS = slice(None), slice(1), slice(1, None)
_NEEDS_RANK = {
    **dict.fromkeys(("meshgrid", "nn.attention", "outer"), _ALL),
    **dict.fromkeys(("nn.pad", "nn.pixel_shuffle", "stack"), _FIRST),
    **dict.fromkeys(("full_like", *_NORMS), _OTHERS),
    "full": _ALL,
}
"""For each operator, the tensors among its operands whose rank must be known."""
_NEEDS_DTYPE = {
    "where": _FIRST,
    **dict.fromkeys(("dequantize", "multinomial_from_uniform", "quantize"), _ALL),
}
_NEEDS_PROOF = ("collapse_sum_like", "collapse_sum_to", "ewise_fma")
"""These refuse sizes that may differ."""
_FORGETS_UNPROVED = ("concat", "stack", "nn.batch_norm", "nn.layer_norm", "nn.rms_norm")
_FORGETS_UNKNOWN = ("multinomial_from_uniform", "stack", "take")
"""These give no sizes if those of any operand are unknown."""
_MAY_CHANGE_NOTHING = ("concat", "nn.adaptive_avg_pool", "permute_dims", "repeat", "squeeze")


def inferred(call: relax.Call) -> StructInfo:
    """TVM's struct info for a normalised call of a `TypedOperator`."""
    op: Any = call.op
    operands = tensors_in([each.struct_info for each in call.args])
    _refuse_unknown(call, op, operands)
    with collect_conditions() as unproved:
        result = _with_opaque_shapes(call, op, operands)
    if unproved and op.name in _NEEDS_PROOF:
        op.refuse("needs sizes that are known to agree", "relate them with R.match_cast")
    has_unknown = not all(isinstance(each.shape, relax.ShapeExpr) for each in operands)
    if op.name.startswith(_MAY_CHANGE_NOTHING) and has_unknown and _changes_nothing(call, operands):
        return operands[0]
    if (unproved and op.name in _FORGETS_UNPROVED) or (has_unknown and op.name in _FORGETS_UNKNOWN):
        return ir.rewrite(result, after=_without_sizes)
    return result if has_unknown else _with_tvms_windows(op, operands, result)


def _refuse_unknown(call: Any, op: TypedOperator, operands: list[TensorStructInfo]) -> None:
    attributes = op.attributes()
    needs_rank = _NEEDS_RANK.get(op.name, slice(0))
    if op.name == "permute_dims" and attributes["axes"] is not None:
        needs_rank = _FIRST
    if any(each.ndim == -1 for each in operands[needs_rank]):
        op.refuse("needs operands of known rank", "give it with R.match_cast")
    dtypes = [each.dtype for each in operands]
    if not all(dtypes[_NEEDS_DTYPE.get(op.name, slice(0))]) or (
        op.name in _NORMS and len(set(map(bool, dtypes))) > 1
    ):
        op.refuse("needs operands of known dtype", "give it with R.match_cast")
    if op.name == "take" and attributes["axis"] is None and operands[0].ndim != 1:
        op.refuse("needs an `axis`, unless its input is known to be a vector")


def _with_opaque_shapes(call: relax.Call, op: Any, operands: list[TensorStructInfo]) -> StructInfo:
    """Deduce the result as if the sizes that a shape variable has were unknown."""
    shapes = {info.shape for info in operands}
    if isinstance(op, ShapedByOperand) and op.name != "reshape":
        shapes |= set(call.args)
    opaque: dict[relax.Expr, relax.Expr] = {}
    for var in shapes:
        match var:
            case relax.Var(struct_info=relax.ShapeStructInfo(values=tuple(), ndim=ndim)):
                opaque[var] = relax.Var(var.name_hint, relax.ShapeStructInfo(ndim=ndim))
    args = [
        opaque.get(arg) or relax.Var("operand", ir.substitute(arg.struct_info, opaque))
        for arg in call.args
    ]
    deduced = op.deduce(call.replace(args=args) if opaque else call)
    return ir.substitute(deduced, {twin: var for var, twin in opaque.items()})


def _changes_nothing(call: Any, operands: list[TensorStructInfo]) -> bool:
    """Whether the result has the shape of the only operand, whatever its sizes."""
    if len(operands) != 1 or operands[0].ndim == -1 or call.op.attributes().get("axis", 0) is None:
        return False
    sizes = [tir.Var("size", "int64") for _ in range(operands[0].ndim)]
    probe = operands[0].replace(shape=relax.ShapeExpr(sizes))
    is_tuple = isinstance(call.args[0].struct_info, relax.TupleStructInfo)
    return ir.structural_equal(
        call.op.infer(relax.TupleStructInfo([probe]) if is_tuple else probe), probe
    )


def _without_sizes(node: Any) -> Any:
    if not isinstance(node, TensorStructInfo):
        return node
    return TensorStructInfo(None, node.dtype, node.vdevice, ndim=node.ndim)


def _plus(size: Any, offset: int) -> Any:
    return size + offset if offset >= 0 else size - -offset


def _places(window: Window, length: tir.PrimExpr) -> Any:
    """`window.places(length)`, with its terms in TVM's order."""
    size, stride, dilation = getattr(window.size, "value", window.size), *window[1:3]
    room = window.before + window.after + dilation - 1
    if isinstance(size, int):
        room -= size * dilation
        return _plus(length, room + 1) if stride == 1 else _plus(length, room) // stride + 1
    if stride == 1:
        return _plus(length, room + 1) - size * dilation
    if dilation % stride == 0:
        return _plus(length, room) // stride + 1 - size * (dilation // stride)
    return (_plus(length, room) - size * dilation) // stride + 1


def _with_tvms_windows(op: Any, operands: list[Any], result: Any) -> StructInfo:
    """The result of a convolution or a pooling, whose symbolic sides are in TVM's form."""
    given = op.attributes()
    if "strides" not in given or "dilation" not in given or "output_padding" in given:
        return result
    if given.get("ceil_mode") or not isinstance(result, TensorStructInfo) or result.dims is None:
        return result
    layout = given.get("layout") or op.data_layout
    layouts = layout, op.out_layout or layout, given.get("kernel_layout", "N")
    if not all(map(str.isupper, layouts)):
        return result
    sizes = given.get("pool_size") or [operands[1].dims[layouts[2].index(a)] for a in op.letters]
    dims = list(result.dims)
    windows = windows_of(sizes, op.strides, op.dilation, op.padding)
    for letter, window in zip(op.letters, windows, strict=True):
        length = operands[0].dims[layout.index(letter)]
        if isinstance(length, tir.Var):
            dims[layouts[1].index(letter)] = _places(window, length)
    return result.replace(shape=relax.ShapeExpr(dims))
