"""Fuse a matrix product with the transpose of its second operand."""

from __future__ import annotations

from ....builder import te
from ....ir.relax import Binding, Call, Expr, Operator, Var
from ....ops.legalization import has_rank_and_dtype, lower_with_checks
from ...manager import Pass
from ...rewriter import operator_name, tensor_dims
from ..algebraic.reassociate_matmul import swaps_last_axes
from ..peephole import Peephole, peephole_pass


def FuseTransposeMatmul() -> Pass:
    """Replace `matmul(x, permute_dims(w))` with a kernel "NT_matmul" that reads `w` as it is.

    The transpose must swap the last two axes, and have no other user. The default pipeline fuses
    such a transpose anyway; this pass is for pipelines of your own.

    Examples:
        >>> "NT_matmul" in passes.FuseTransposeMatmul()(Layer)
        True
    """
    return peephole_pass(_Fuse, "FuseTransposeMatmul", 0)


def _product_with_transpose(op: Operator, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
    *batch, rows, columns = weight.shape
    transposed = te.inlined(
        [*batch, columns, rows], lambda *at: weight[(*at[:-2], at[-1], at[-2])], "transposed"
    )
    return lower_with_checks(op, data, transposed)


class _Fuse(Peephole):
    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "matmul"

    def replacement(self, call: Call, var: Var) -> Expr | None:
        if operator_name(call) != "matmul":
            return None
        transpose = self.source(call.args[1], ["permute_dims"], var)
        if transpose is None or not swaps_last_axes(transpose):
            return None
        operands = call.args[0], transpose.args[0]
        if not all(has_rank_and_dtype(x.struct_info) and tensor_dims(x) for x in operands):
            return None
        with self.builder.located(self.span):
            return self.builder.call_te(
                _product_with_transpose, call.op, *operands, primfunc_name_hint="NT_matmul"
            )
