"""Helpers for the lowering passes that add impure calls to pure functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ...analysis.graph_checker import FORCE_PURE
from ...ir import IRModule, relax, tir
from ...ir.relax import Call, Expr, Function, StructInfo, Var
from ...ops import find_operator
from ..graph.simplify.dataflow_blocks import ToNonDataflow
from ..manager import Pass, PassContext, module_pass
from ..rewriter import BindingRewriter

NOTHING = relax.TupleStructInfo(())


def lowering_pass(rewriter: Callable[[IRModule], EffectRewriter], name: str) -> Pass:
    """Make a pass that first runs `ToNonDataflow`, since dataflow blocks cannot hold effects."""

    def transform(mod: IRModule, ctx: PassContext) -> IRModule:
        return rewriter(ToNonDataflow().apply(mod, ctx)).rewrite_module()

    return module_pass(transform, 0, name)


@cache
def _operator(name: str) -> relax.Operator:
    return find_operator(name)()


class EffectRewriter(BindingRewriter):
    """Lowers every function, and marks the pure ones that it changes with "relax.force_pure"."""

    def skips(self, func: Function) -> bool:
        return False

    def rewrite_function(self, func: Function) -> Function:
        result = super().rewrite_function(func)
        needs_mark = result is not func and func.is_pure and not func.attrs.get(FORCE_PURE)
        return result.with_attr(FORCE_PURE, True) if needs_mark else result

    def system_call(self, name: str, *operands: Any, info: StructInfo = NOTHING) -> Call:
        """Build a call of the operator `name` with given struct info, which skips deduction."""
        return Call(_operator(name), operands, struct_info=info, span=self.span)

    def bind(self, value: Expr, name: str = "_") -> Var:
        """Bind a value that has its struct info to a new variable."""
        var = Var(name, value.struct_info, span=self.span)
        self.keep(relax.VarBinding(var, value, span=self.span))
        return var

    def cast(self, value: Expr, info: StructInfo, name: str) -> Var:
        var = Var(name, info, span=self.span)
        self.keep(relax.MatchCast(var, value, info, span=self.span))
        return var

    def fields(self, packed: Expr) -> Sequence[Expr]:
        """The fields of a tuple of known length, as leaves."""
        found = self.lookup(packed)
        if isinstance(found, relax.Tuple):
            return found.fields
        return [self.bind(each, "field") for each in packed]

    def sizes(self, shape: Expr) -> Sequence[tir.PrimExpr]:
        """Return the sizes of a shape of known rank, binding new symbols if they are unknown."""
        info = shape.struct_info
        assert isinstance(info, relax.ShapeStructInfo)
        if info.values is not None:
            return info.values
        names = [tir.Var(f"size{axis}", "int64") for axis in range(info.ndim)]
        self.cast(shape, relax.ShapeStructInfo(names), "sizes")
        return names

    def kernel_call(self, callee: Expr, operands: Sequence[Expr]) -> Expr:
        """Build a plain call of a kernel, with integer arguments cast to its parameters' dtypes."""
        func = self.mod[callee] if isinstance(callee, relax.GlobalVar) else None
        if isinstance(func, tir.PrimFunc) and len(operands) == len(func.params):
            operands = list(map(self._fitted, operands, func.params))
            if func.ret_type is None:
                return Call(callee, operands, struct_info=NOTHING, span=self.span)
        return self.normalize(Call(callee, operands))

    def _fitted(self, operand: Expr, param: Any) -> Expr:
        info = operand.struct_info
        if not isinstance(param, tir.Var) or not isinstance(info, relax.PrimStructInfo):
            return operand
        if info.dtype == param.dtype or param.dtype == "handle":
            return operand
        value = info.value
        if value is None:
            value = tir.Var(param.name, info.dtype)
            self.cast(operand, relax.PrimStructInfo(info.dtype, value), param.name)
        return relax.PrimValue(tir.cast(value, param.dtype))
