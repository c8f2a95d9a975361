"""Common subexpression elimination for graphs."""

from __future__ import annotations

from collections.abc import Hashable

from ....analysis.purity import is_impure_call
from ....analysis.struct_info import is_base_of
from ....ir import IRModule, relax
from ....ir.relax import Binding, Call, Expr, MatchCast, SeqExpr, Var
from ...hash_keys import info_key, value_key
from ...manager import Pass, module_pass, pass_factory
from ...rewriter import BindingRewriter, inner_sequences
from ..alias_analysis import Aliases, is_allocation
from .dataflow_blocks import update_block_outputs


@pass_factory
def EliminateCommonSubexpr(call_only: bool = False, keep_copies: bool = False) -> Pass:
    """Replace a repeated value with its first result.

    Effects, allocations and values whose memory may be written are never merged.

    Args:
        call_only: Whether to leave tuples, fields and the other values that cost nothing.
        keep_copies: Whether each repeat stays as an unused copy, `b = a`, as in TVM.

    Examples:
        >>> mod = module("y = R.exp(x) + R.exp(x)")
        >>> operators(passes.EliminateCommonSubexpr()(mod))
        ['exp', 'add']
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        merge = _Merge(mod, call_only, keep_copies)
        merged = merge.rewrite_module()
        return update_block_outputs(merged) if merge.crossed_blocks else merged

    return module_pass(transform, 1, "EliminateCommonSubexpr")


class _Merge(BindingRewriter):
    def __init__(self, mod: IRModule, call_only: bool, keep_copies: bool) -> None:
        super().__init__(mod)
        self._call_only, self._keeps_copies = call_only, keep_copies
        self._aliases = Aliases(mod)
        self._known: dict[Hashable, tuple[Var, object]] = {}
        self._block = object()
        self.crossed_blocks = False

    def rewrite_function(self, func: relax.Function) -> relax.Function:
        # Reusing a value from outside a local function would make it capture more.
        outer, self._known = self._known, {}
        func = super().rewrite_function(func)
        self._known = outer
        return func

    def rewrite_sequence(self, seq: SeqExpr) -> SeqExpr:
        count = len(self._known)
        seq = super().rewrite_sequence(seq)
        while len(self._known) > count:
            self._known.popitem()
        return seq

    def rewrite_block(self, block: relax.BindingBlock) -> relax.BindingBlock:
        outer, self._block = self._block, object()
        block = super().rewrite_block(block)
        self._block = outer
        return block

    def rewrite_binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        if not self._can_merge(var, value):
            self.keep(binding)
            return
        key = value_key(value)
        if isinstance(binding, MatchCast):
            key = "cast", key, info_key(binding.struct_info)
        first, block = self._known.setdefault(key, (var, self._block))
        if first is var or not is_base_of(var.struct_info, first.struct_info):
            self.keep(binding)
        else:
            stays_local = block is self._block and isinstance(var, relax.DataflowVar)
            self.crossed_blocks |= isinstance(first, relax.DataflowVar) and not stays_local
            self.replace_uses(var, first)
            if self._keeps_copies:
                self.keep(relax.VarBinding(var, first, span=self.span))

    def _can_merge(self, var: Var, value: Expr) -> bool:
        if not isinstance(value, Call):
            is_plain = not (self._call_only or inner_sequences(value))
            return is_plain and not self._aliases.may_be_written(var)
        if is_impure_call(value) or is_allocation(value):
            return False
        return not self._aliases.may_be_written(var, *value.args)
