"""The operators that cross from the graph to kernels and to external functions.

Each takes its callee as its first operand, and its result's struct info in `sinfo_args`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ..attrs import NO_ATTRS, Attrs, as_attrs
from ..diagnostic import ShapeError
from ..node import as_tuple, field, node
from .expr import Call, Expr, ShapeExpr, Tuple, as_expr
from .operator import Operator
from .struct_info import ObjectStructInfo, StructInfo, TensorStructInfo, TupleStructInfo


def declared_result(call: Call) -> StructInfo:
    """The result that a call's `sinfo_args` declare."""
    if len(call.sinfo_args) > 1:
        return TupleStructInfo(call.sinfo_args)
    return call.sinfo_args[0] if call.sinfo_args else ObjectStructInfo()


def output_tensors(call: Call) -> tuple[TensorStructInfo, ...]:
    """The outputs of a destination-passing call, one for each trailing buffer of its callee."""
    result = declared_result(call)
    outputs: list[TensorStructInfo] = []
    for output in result.fields if isinstance(result, TupleStructInfo) else (result,):
        if not isinstance(output, TensorStructInfo) or output.shape is None:
            raise ShapeError(
                f"the caller allocates each output, so it is a tensor with a shape, not {output!r}"
            )
        outputs.append(output)
    return tuple(outputs)


class DestinationPassing(Operator):
    """A call whose operands are the callee and a `Tuple` of inputs; outputs are appended."""

    __slots__ = ()

    def deduce(self, call: Call) -> StructInfo:
        if len(call.args) not in (2, 3) or len(call.sinfo_args) != 1:
            raise ShapeError(f"R.{self.name} takes a callee, its inputs and `out_sinfo`")
        output_tensors(call)
        return call.sinfo_args[0]


class CallTIR(DestinationPassing):
    """Call a prim_func: inputs, then outputs, then the sizes of an optional third operand."""

    __slots__ = ()
    name: ClassVar[str] = "call_tir"


@node
class CallTIRWithGrad(CallTIR):
    """A `call_tir` that names the registered function which gives its gradient."""

    name: ClassVar[str] = "call_tir_with_grad"

    te_grad_name: str
    te_grad_kwargs: Attrs = field(default=NO_ATTRS, converter=as_attrs)


@node
class CallTIRInplace(DestinationPassing):
    """Call a prim_func whose output `i` is the input `inplace_indices[i]`, or new if that is -1."""

    name: ClassVar[str] = "call_tir_inplace"

    inplace_indices: tuple[int, ...] = field(converter=as_tuple)


class CallDPSPacked(DestinationPassing):
    """Call an external function that writes its outputs and has no other effect."""

    __slots__ = ()
    name: ClassVar[str] = "call_dps_packed"


class CallPurePacked(Operator):
    """Call an external function on the other operands, promising that it has no effects."""

    __slots__ = ()
    name: ClassVar[str] = "call_pure_packed"

    def deduce(self, call: Call) -> StructInfo:
        return declared_result(call)


@node
class CallInplacePacked(Operator):
    """Call an external function that returns the arguments at `inplace_indices`, changed."""

    name: ClassVar[str] = "call_inplace_packed"

    inplace_indices: tuple[int, ...] = field(converter=as_tuple)

    def deduce(self, call: Call) -> StructInfo:
        changed, count = [i for i in self.inplace_indices if i != -1], len(call.args) - 1
        if not changed or len({i for i in changed if 0 <= i < count}) < len(changed):
            raise ShapeError(
                f"`inplace_indices` of R.{self.name} must name one or more of its {count} "
                f"argument(s), each once, but it is {list(self.inplace_indices)}"
            )
        return declared_result(call)


def call_tir(
    gvar: Expr,
    args: Any,
    out_sinfo: StructInfo | Sequence[StructInfo],
    tir_vars: Any = None,
) -> Call:
    """Call the prim_func `gvar` on `args`, for outputs that `out_sinfo` describes."""
    inputs = as_expr(args)
    if not isinstance(inputs.struct_info, TupleStructInfo) and not isinstance(inputs, Tuple):
        inputs = Tuple((inputs,))
    if not isinstance(out_sinfo, StructInfo):
        out_sinfo = out_sinfo[0] if len(out_sinfo) == 1 else TupleStructInfo(out_sinfo)
    operands = [gvar, inputs]
    if tir_vars is not None:
        operands.append(tir_vars if isinstance(tir_vars, Expr) else ShapeExpr(tir_vars))
    return Call(CallTIR(), operands, (out_sinfo,))
