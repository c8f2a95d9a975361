"""Drop the distinction between pure and impure calls, once no pass needs it."""

from __future__ import annotations

from ....analysis.graph_checker import FORCE_PURE
from ....ir import relax
from ....ir.relax import Call, Expr, Function, Var
from ....ops import find_operator
from ...manager import Pass
from ...rewriter import BindingRewriter, operator_name, rewriting_pass


def RemovePurityChecking() -> Pass:
    """Mark pure functions "relax.force_pure", and turn `call_pure_packed` and its like into calls.

    Lowering can then add impure calls to those functions. Run `ToNonDataflow` first: a dataflow
    block cannot hold impure calls, so its calls are left as they are.
    """
    return rewriting_pass(_Unchecked, "RemovePurityChecking")


class _Unchecked(BindingRewriter):
    def skips(self, func: Function) -> bool:
        return False

    def rewrite_function(self, func: Function) -> Function:
        func = super().rewrite_function(func)
        needs_mark = func.is_pure and not func.attrs.get(FORCE_PURE)
        return func.with_attr(FORCE_PURE, True) if needs_mark else func

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        if self.in_dataflow or not isinstance(value, Call):
            return value
        if isinstance(value.op, (relax.CallPurePacked, relax.CallInplacePacked)):
            return value.replace(op=value.args[0], args=value.args[1:])
        if operator_name(value) == "invoke_pure_closure":
            return value.replace(op=find_operator("invoke_closure")())
        return value
