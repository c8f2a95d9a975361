"""The base class of peephole passes, which replace a few neighbouring operators with others."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cached_property

from ...analysis.variables import UseDef
from ...ir import IRModule, relax
from ...ir.relax import Binding, Call, Expr, Function, Var
from ...ops.elementwise.bases import Elementwise
from ..manager import Pass, module_pass
from ..rewriter import BindingRewriter, operator_name
from .alias_analysis import Aliases, shared_with_result, writes_operands
from .simplify.canonicalize import canonicalize

RESHAPES = frozenset({"reshape", "flatten", "expand_dims", "squeeze"})


class Peephole(BindingRewriter):
    """A rewriter of local patterns. Subclasses override `replacement`.

    A replacement may use any variable that the call's operands were computed from. Afterwards,
    unused bindings are removed and the outputs of dataflow blocks are updated.
    """

    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self.has_changed = False
        self._function: Function | None = None
        self._uses: UseDef | None = None

    def replacement(self, call: Call, var: Var) -> Expr | None:
        """Return a better expression for `var` than `call`, or None to keep the call."""
        raise NotImplementedError

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.mod)

    def source(self, operand: Expr, names: Container[str], *users: Expr) -> Call | None:
        """Return the call that produces `operand`, if its operator is one of `names`.

        If `users` are given, they must be the only users of `operand`.
        """
        value = self.lookup(operand)
        if not isinstance(value, Call) or operator_name(value) not in names:
            return None
        if users and not self._is_only_used_by(operand, users):
            return None
        return None if self._may_have_changed(operand, value) else value

    def _may_have_changed(self, operand: Expr, source: Call) -> bool:
        """Whether reading the operands of `source` again might not give `operand`."""
        return self.aliases.may_be_written(operand, *source.args)

    def _may_replace(self, call: Call, var: Var, better: Expr) -> bool:
        if self.aliases.may_be_written(var, *call.args):
            return False
        return isinstance(better, (Call, relax.Tuple)) or self.aliases.allows_view(better, var)

    def _is_only_used_by(self, operand: Expr, users: Sequence[Expr]) -> bool:
        if self._function is None or not isinstance(operand, Var):
            return False
        if self._uses is None:
            self._uses = UseDef(self._function)
        known = self._uses.users.get(operand, ())
        return (
            len(known) == len(users)
            and set(known) == set(users)
            and operand not in self._uses.outputs
        )

    def rewrite_function(self, func: Function) -> Function:
        outer = self._function, self._uses
        self._function, self._uses = func, None
        func = super().rewrite_function(func)
        self._function, self._uses = outer
        return func

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        if not isinstance(value, Call) or (better := self.replacement(value, var)) is None:
            return value
        if not self._may_replace(value, var, better):
            return value
        self.has_changed = True
        return better


class LocalPeephole(Peephole):
    """A peephole that also works beside writes in place, such as those of a KV cache.

    It must reach earlier values only through `source`, which then refuses just those that a write
    has followed.
    """

    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._since_last_write: set[Expr] = set()

    def rewrite_function(self, func: Function) -> Function:
        # A local function may run after any write.
        self._since_last_write.clear()
        return super().rewrite_function(func)

    def rewrite_binding(self, binding: Binding) -> None:
        super().rewrite_binding(binding)
        if writes_operands(binding.value):
            self._since_last_write.clear()
        elif isinstance(binding.value, Call):
            self._since_last_write.add(binding.var)

    def _may_have_changed(self, operand: Expr, source: Call) -> bool:
        return operand not in self._since_last_write and super()._may_have_changed(operand, source)

    def _may_replace(self, call: Call, var: Var, better: Expr) -> bool:
        is_new = all(isinstance(x, Call) and not shared_with_result(x) for x in (call, better))
        return is_new or super()._may_replace(call, var, better)


def peephole_pass(make: Callable[[IRModule], Peephole], name: str, opt_level: int) -> Pass:
    """Make a pass that runs a new peephole, `make(mod)`, and then removes unused bindings."""

    def transform(mod: IRModule, _: object) -> IRModule:
        peephole = make(mod)
        rewritten = peephole.rewrite_module()
        return canonicalize(rewritten) if peephole.has_changed else mod

    return module_pass(transform, opt_level, name)


def is_pointwise(call: Call) -> bool:
    """Whether each element of the result comes from the matching, broadcast elements alone."""
    name = operator_name(call)
    if name in ("quantize", "dequantize"):
        return is_per_tensor(call)
    return isinstance(call.op, Elementwise) or name in ("astype", "clip", "where")


def is_per_tensor(call: Call) -> bool:
    """Whether a call of `R.quantize` or `R.dequantize` has one scale and one zero point."""
    return not call.attrs.block_size and not any(map(rank_of, call.args[1:]))


def rank_of(expr: Expr) -> int:
    """The number of a tensor's axes; -1 if that is unknown, or `expr` is no tensor."""
    info = expr.struct_info
    return info.ndim if isinstance(info, relax.TensorStructInfo) else -1
