"""Lambda lifting: move local functions to the top level of the module."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ....analysis.symbolic_vars import definable_tir_vars_in_struct_info, used_symbolic_vars
from ....analysis.variables import free_vars
from ....ir import IRModule, Node, relax, rewrite, substitute, tir
from ....ir.relax import Binding, Call, Expr, Function, GlobalVar, MatchCast, Var, VarBinding
from ....ops import find_operator
from ...manager import Pass, module_pass
from ...rewriter import BindingRewriter, nested_bindings, relax_functions
from ..simplify.dead_code import without_dead_bindings
from ..symbolic_sizes import sizes_defined_by


def LambdaLift() -> Pass:
    """Move each local function into the module, with its captures as extra last parameters.

    Calls of it by name become direct calls. Where it is used as a value, `R.make_closure` holds the
    captured values.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        lifter = _Lift(mod)
        functions = {
            name: lifter.lift_from(name, func)
            for name, func in relax_functions(mod)
            if any(isinstance(each.value, Function) for each in nested_bindings(func.body))
        }
        if not functions:
            return mod
        return without_dead_bindings(
            lifter.builder.get().with_functions(functions), lifter.closures
        )

    return module_pass(transform, 0, "LambdaLift")


class _Lifted(NamedTuple):
    callee: GlobalVar
    captured: list[Expr]

    def call(self, call: Call) -> Call:
        return call.replace(op=self.callee, args=(*call.args, *self.captured))

    def closure(self, var: Var) -> list[Binding]:
        """Return the bindings that bind `var`, with its signature unchanged, to a closure."""
        info = relax.ObjectStructInfo()
        made = Var(f"{var.name_hint}_closure", info, span=var.span)
        operands = self.callee, relax.Tuple(self.captured)
        value = Call(find_operator("make_closure")(), operands, struct_info=info, span=var.span)
        return [VarBinding(made, value), MatchCast(var, made, var.struct_info, span=var.span)]


class _Lift(BindingRewriter):
    """Lifts inner functions before the ones around them."""

    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self.closures: set[Var] = set()
        self._lifted: dict[object, _Lifted] = {}
        self._prefix = ""
        self._sizes: dict[tir.Var, None] = {}
        """The symbolic sizes in scope, in order of definition."""

    def lift_from(self, name: str, func: Function) -> Function:
        self._prefix = name
        return self.rewrite_function(func)

    @contextmanager
    def _scope(self, params: Sequence[Var] = ()) -> Iterator[None]:
        count = len(self._sizes)
        self._sizes |= dict.fromkeys(sizes_defined_by(params))
        yield
        while len(self._sizes) > count:
            self._sizes.popitem()

    def rewrite_function(self, func: Function) -> Function:
        with self._scope(func.params):
            return super().rewrite_function(func)

    def rewrite_sequence(self, seq: relax.SeqExpr) -> relax.SeqExpr:
        with self._scope():
            return super().rewrite_sequence(seq)

    def rewrite_binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        if isinstance(binding, MatchCast):
            self._sizes |= dict.fromkeys(definable_tir_vars_in_struct_info(binding.struct_info))
        if isinstance(value, Call) and value.op in self._lifted:
            self.keep(binding.replace(value=self._lifted[value.op].call(value)))
        elif not isinstance(value, Function):
            self.keep(binding)
        elif (lifted := self._lift(var, value)).captured:
            self._lifted[var] = lifted
            self.closures.add(var)
            for each in lifted.closure(var):
                self.keep(each)
        else:
            self.replace_uses(var, lifted.callee)

    def _lift(self, var: Var, func: Function) -> _Lifted:
        outer_vars = _captured_vars(func, var)
        outer_sizes = [
            size for size in used_symbolic_vars((func, *outer_vars)) if size in self._sizes
        ]
        defined = set(sizes_defined_by([*func.params, *outer_vars]))
        missing = [size for size in outer_sizes if size not in defined]
        shapes = [relax.ShapeExpr(missing)] if missing else []
        copies: dict[Var, Var] = {}
        for old in outer_vars:
            copies[old] = Var(old.name_hint, substitute(old.struct_info, copies), span=old.span)
        params = *func.params, *outer_vars, *(Var("tir_vars", s.struct_info) for s in shapes)
        func = substitute(func.replace(params=params), copies).without_attr("global_symbol")
        name = self.builder.get_unique_name(f"{self._prefix}_{var.name_hint}")
        signature = substitute(func.struct_info, {size: size.replace() for size in outer_sizes})
        callee = GlobalVar(name, signature, span=var.span)
        inside = _Lifted(callee, [*copies.values(), *shapes])
        func = _with_own_name(func, var, inside)
        func = substitute(func, {size: size.replace() for size in outer_sizes})
        self.builder.update_func(name, func)
        return _Lifted(callee, [*outer_vars, *shapes])


def _captured_vars(func: Function, own_name: Var) -> list[Var]:
    """The outer variables that `func` needs, each after those that its shape mentions."""
    found: dict[Var, None] = {}

    def add(var: Var) -> None:
        for shape in free_vars(var.struct_info):
            add(shape)
        found.setdefault(var)

    for var in free_vars(func):
        if var is not own_name:
            add(var)
    return list(found)


def _with_own_name(func: Function, var: Var, lifted: _Lifted) -> Function:
    """Redirect the recursive uses of `var` in `func` to the lifted function."""
    if var not in free_vars(func):
        return func
    if not lifted.captured:
        return substitute(func, {var: lifted.callee})

    def direct(node: Node) -> Node:
        return lifted.call(node) if isinstance(node, Call) and node.op is var else node

    func = rewrite(func, after=direct)
    if var not in free_vars(func):
        return func
    itself = Var(var.name_hint, var.struct_info, span=var.span)
    body = substitute(func.body, {var: itself})
    blocks = relax.BindingBlock(lifted.closure(itself)), *body.blocks
    return func.replace(body=body.replace(blocks=blocks))
