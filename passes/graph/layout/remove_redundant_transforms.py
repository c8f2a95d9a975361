"""Remove reshapes and changes of layout that undo each other."""

from __future__ import annotations

from ....analysis.arith import Analyzer
from ....ir import substitute, tir
from ....ir.relax import Binding, Call, Expr, Var
from ...manager import Pass
from ...rewriter import operator_name, same_dims, tensor_dims
from ..peephole import Peephole, peephole_pass


def RemoveRedundantReshape() -> Pass:
    """Make a chain of reshapes one, and remove a reshape to the shape that a tensor has.

    Examples:
        >>> mod = module("y = R.reshape(R.reshape(x, (16,)), (2, 8))")
        >>> operators(passes.DeadCodeElimination()(passes.RemoveRedundantReshape()(mod)))
        ['reshape']
    """
    return peephole_pass(_Reshapes, "RemoveRedundantReshape", 0)


def OptimizeLayoutTransform() -> Pass:
    """Remove each pair of `layout_transform`s that provably puts every element back.

    `AlterOpImpl` leaves such pairs between neighbouring kernels.
    """
    return peephole_pass(_Layouts, "OptimizeLayoutTransform", 0)


class _Reshapes(Peephole):
    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "reshape"

    def replacement(self, call: Call, var: Var) -> Expr | None:
        if operator_name(call) != "reshape":
            return None
        data = call.args[0]
        earlier = self.source(data, ["reshape"])
        origin = data if earlier is None else earlier.args[0]
        if same_dims(tensor_dims(origin), tensor_dims(call)) and self.aliases.allows_view(
            origin, var
        ):
            return origin
        return None if earlier is None else call.op(origin, *call.args[1:])


class _Layouts(Peephole):
    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "layout_transform"

    def replacement(self, call: Call, var: Var) -> Expr | None:
        if operator_name(call) != "layout_transform":
            return None
        if (earlier := self.source(call.args[0], ["layout_transform"])) is None:
            return None
        dims = tensor_dims(earlier.args[0])
        if dims is None or not same_dims(dims, tensor_dims(call)):
            return None
        there, back = earlier.attrs.index_map, call.attrs.index_map
        analyzer = Analyzer()
        for index, size in zip(there.initial_indices, dims, strict=True):
            analyzer.bind(index, tir.Range(0, size))
        between = dict(zip(back.initial_indices, there.final_indices, strict=True))
        ends = zip(there.initial_indices, substitute(back.final_indices, between), strict=True)
        return earlier.args[0] if all(analyzer.can_prove_equal(*pair) for pair in ends) else None
