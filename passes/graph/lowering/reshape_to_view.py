"""Replace kernels that only reshape with views, which cost nothing."""

from __future__ import annotations

from .... import ops
from ....analysis import has_reshape_pattern
from ....ir import IRModule, relax
from ....ir.relax import Call, Expr, Var
from ...manager import Pass, module_pass, pass_factory
from ...rewriter import BindingRewriter, tensor_dims
from ..alias_analysis import Aliases
from ..simplify.dead_code import without_orphans


@pass_factory
def RewriteDataflowReshape(outputs: bool = False) -> Pass:
    """Replace a call of a kernel that only reshapes with `R.reshape`, which makes a view.

    The copy stays if either tensor may be written, or if the caller would get back memory that it
    passed in.

    Args:
        outputs: Whether to rewrite results that leave their dataflow block, and calls outside any.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        views = _Views(mod, outputs)
        result = views.rewrite_module()
        return without_orphans(mod, result) if any(views.reshapes.values()) else result

    return module_pass(transform, 0, "RewriteDataflowReshape")


class _Views(BindingRewriter):
    def __init__(self, mod: IRModule, outputs: bool) -> None:
        super().__init__(mod)
        self._outputs = outputs
        self._aliases = Aliases(mod)
        self.reshapes: dict[Expr, bool] = {}

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        if not isinstance(value, Call) or type(value.op) is not relax.CallTIR:
            return value
        callee, inputs, *_ = value.args
        if not self._outputs and not isinstance(var, relax.DataflowVar):
            return value
        if not isinstance(inputs, relax.Tuple) or len(inputs) != 1 or not self._is_reshape(callee):
            return value
        source, dims = inputs[0], tensor_dims(value)
        if dims is None or not self._aliases.allows_view(source, var):
            return value
        return ops.reshape(source, relax.ShapeExpr(dims))

    def _is_reshape(self, callee: Expr) -> bool:
        if callee not in self.reshapes:
            func = self.kernel(callee)
            self.reshapes[callee] = func is not None and has_reshape_pattern(func)
        return self.reshapes[callee]
