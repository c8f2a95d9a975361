"""The tape of a gradient function: the forward bindings, and those that checkpoints recompute."""

from __future__ import annotations

from collections.abc import Hashable, Sequence, Set
from typing import Any

from ....analysis.struct_info import match_symbolic_vars
from ....analysis.variables import used_vars
from ....builder import BlockBuilder
from ....ir import (
    Diagnostic,
    DiagnosticError,
    IRModule,
    find_all,
    relax,
    rewrite,
    structural_key,
    substitute,
    tir,
)
from ....ir.relax import Binding, Call, Expr, Var
from ...rewriter import operator_name

_COMPUTED = (Call, relax.TupleGetItem)


class GradientError(DiagnosticError):
    """A function cannot be differentiated as requested."""


class Tape:
    """Emits into one dataflow block, and computes nothing twice unless a checkpoint asks for it."""

    def __init__(self, mod: IRModule) -> None:
        self.builder = BlockBuilder(mod)
        self.bindings: list[Binding] = []
        """The bindings of the function, with the functions that it calls inlined."""
        self._mod = mod
        self._callers: list[relax.Function] = []
        # A key refers to variables by identity, so the expression is stored to keep them alive.
        self._known: dict[Hashable, tuple[Var, Expr]] = {}
        self._dropped: dict[Var, int] = {}
        """The variables between checkpoints, with their positions in `bindings`."""
        self._recomputed: dict[Var, Expr] = {}

    def replay(self, func: relax.Function, args: Sequence[Expr], sizes: Any = None) -> Expr:
        """Emit the bindings of `func` for `args`, and give its result."""
        if not func.is_pure:
            raise GradientError(Diagnostic("only a pure function has a gradient", func.span))
        values = {**(sizes or {}), **dict(zip(func.params, args, strict=True))}
        results = set() if self._callers else set(used_vars(func.body.body))
        self._callers.append(func)
        for binding in func.body.bindings:
            with self.builder.located(binding.value.span or binding.span):
                values[binding.var] = self._replay_binding(binding, values, binding.var in results)
        self._callers.pop()
        return self.builder.normalize_argument(substitute(func.body.body, values))

    def _replay_binding(self, binding: Binding, values: dict[Any, Any], is_output: bool) -> Expr:
        name, value = binding.var.name_hint, substitute(binding.value, values)
        info = substitute(binding.var.struct_info, values)
        if isinstance(binding, relax.MatchCast):
            pattern = substitute(binding.struct_info, values)
            var = self.builder.match_cast(value, pattern, name)
        elif isinstance(value, Call) and (callee := self._inlinable(value)) is not None:
            infos = [[each.struct_info for each in side] for side in (callee.params, value.args)]
            fresh = {size: size.replace() for size in find_all(callee, tir.Var)}
            return self.replay(callee, value.args, fresh | dict(match_symbolic_vars(*infos)))
        else:
            emit = self.builder.emit_output if is_output else self.builder.emit
            var = emit(value, name, struct_info=info)
            value = self.builder.lookup_binding(var) or value
        self._record(relax.VarBinding(var, value, span=binding.span))
        return var

    def _inlinable(self, call: Call) -> relax.Function | None:
        callee = self._mod[call.op] if isinstance(call.op, relax.GlobalVar) else None
        is_recursive = any(callee is caller for caller in self._callers)
        return callee if isinstance(callee, relax.Function) and not is_recursive else None

    def _record(self, binding: Binding) -> None:
        mark = operator_name(binding.value)
        follows = self.reads_any(binding, self._dropped.keys()) and mark != "grad.end_checkpoint"
        if follows or mark == "grad.start_checkpoint":
            self._dropped[binding.var] = len(self.bindings)
        elif isinstance(binding.value, Call):
            self._known.setdefault(structural_key(binding.value), (binding.var, binding.value))
        self.bindings.append(binding)

    @staticmethod
    def reads_any(binding: Binding, variables: Set[Var]) -> bool:
        return any(var in variables for var in used_vars(binding.value))

    def recall(self, leaf: Expr) -> Expr:
        """Return a forward value for use in the backward pass, recomputing it if it was dropped."""
        missing: set[Var] = set()
        stack = used_vars(leaf)
        while stack:
            var = stack.pop()
            if var in self._dropped and var not in self._recomputed and var not in missing:
                missing.add(var)
                stack += used_vars(self.bindings[self._dropped[var]].value)
        for var in sorted(missing, key=self._dropped.__getitem__):
            value = substitute(self.bindings[self._dropped[var]].value, self._recomputed)
            self._recomputed[var] = self.emit(value, f"{var.name_hint}_again")
        return substitute(leaf, self._recomputed)

    def emit(self, root: Expr, name: str = "") -> Expr:
        """Emit a nested expression and return a leaf for it. Repeated calls are emitted once."""

        def keep_leaves(node: Any) -> Any:
            return None if isinstance(node, (*_COMPUTED, relax.Tuple)) else node

        def operand(node: Any) -> Expr:
            return rewrite(node, before=keep_leaves, after=self._bound)

        if isinstance(root, Call):
            return self._bound(root.replace(args=operand(root.args)), name)
        return operand(root)

    def _bound(self, value: Expr, name: str = "") -> Expr:
        if not isinstance(value, _COMPUTED):
            return value
        key = structural_key(value)
        if key not in self._known:
            self._known[key] = self.builder.emit(value, name), value
        return self._known[key][0]

    def output(self, leaf: Expr) -> Expr:
        """Make `leaf` available after the dataflow block."""
        if isinstance(leaf, relax.Tuple):
            return relax.Tuple(map(self.output, leaf.fields))
        return (
            self.builder.emit_output(leaf, f"{leaf.name_hint}_out")
            if isinstance(leaf, relax.DataflowVar)
            else leaf
        )
