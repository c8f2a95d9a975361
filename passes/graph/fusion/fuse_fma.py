"""Turn a multiplication and the addition that uses it into one fused multiply-add."""

from __future__ import annotations

from .... import ops
from ....analysis import is_base_of
from ....ir import IRModule, relax
from ....ir.relax import Expr, Var
from ...manager import Pass, module_pass
from ...patterns.language import WildcardPattern
from ...patterns.match import Match
from ...patterns.rewriting import MatchingRewriter
from ..outline import Outliner


def RewriteFMA() -> Pass:
    """In dataflow blocks, replace `a * b + c` on tensors of one shape with `R.ewise_fma(a, b, c)`.

    A product that nothing uses any more is left for `DeadCodeElimination`.

    Examples:
        >>> operators(passes.RewriteFMA()(module("y = x * x + x")))
        ['multiply', 'ewise_fma']
    """
    return module_pass(lambda mod, _: _Rewrite(mod).rewrite_module(), 2, "RewriteFMA")


def FuseFMA() -> Pass:
    """Like `RewriteFMA`, with the operator inside a "Primitive" function `ewise_fma_fused`."""
    return module_pass(lambda mod, _: _Fuse(mod).rewrite_module(), 2, "FuseFMA")


class _Rewrite(MatchingRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._operands = a, b, c = WildcardPattern(), WildcardPattern(), WildcardPattern()
        self._pattern = a * b + c

    def skips(self, func: relax.Function) -> bool:
        return super().skips(func) or "Composite" in func.attrs

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        info = value.struct_info
        if not (self.in_dataflow and isinstance(value, relax.Call) and _has_shape(info)):
            return value
        for match in self._pattern.solve(value, Match(self.visible)):
            operands = [match[each] for each in self._operands]
            # The operator does not broadcast.
            if all(is_base_of(info, operand.struct_info) for operand in operands):
                return self._multiply_add(ops.ewise_fma(*operands))
        return value

    def _multiply_add(self, call: relax.Call) -> Expr:
        return call


class _Fuse(_Rewrite):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._outline = Outliner()

    def skips(self, func: relax.Function) -> bool:
        return super().skips(func) or "Primitive" in func.attrs

    def _multiply_add(self, call: relax.Call) -> Expr:
        value = self.normalize(call)
        binding = relax.VarBinding(Var("gv", value.struct_info), value, span=self.span)
        function, arguments = self._outline([binding], {"Primitive": True})
        return self.add_function(function, "ewise_fma_fused")(*arguments)


def _has_shape(info: relax.StructInfo) -> bool:
    return isinstance(info, relax.TensorStructInfo) and info.dims is not None and bool(info.dtype)
