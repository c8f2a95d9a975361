"""Check one graph function: its scopes, its normal form, its effects and its struct info."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..ir import Diagnostic, DiagnosticError, IRModule, Note, Span, relax, tir
from ..ir.diagnostic import did_you_mean
from ..ir.relax import (
    UNDEDUCED,
    Binding,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    GlobalVar,
    SeqExpr,
    StructInfo,
    Var,
)
from .calls import check_call_tir, derive_call_ret_struct_info
from .purity import is_impure_call
from .struct_info import find_conflict
from .symbolic_vars import definable_tir_vars_in_struct_info, scalar_vars, stated_values

FORCE_PURE = "relax.force_pure"
"""The attribute by which a function promises that its impure calls have no visible effect."""


class GraphChecker:
    """Collects the faults of the graph functions of one module."""

    def __init__(
        self,
        mod: IRModule | None,
        signature_of: Callable[[str], StructInfo],
        *,
        check_struct_info: bool,
        deduce_again: bool,
    ) -> None:
        self.problems: list[Diagnostic] = []
        self._mod = mod
        self._signature_of = signature_of
        self._check_struct_info = check_struct_info
        self._deduce_again = deduce_again and check_struct_info
        self._in_scope: dict[Any, None] = {}
        self._ever_bound: set[Var] = set()
        self._reported: set[Any] = set()
        self._in_dataflow = False
        self._must_be_pure = False
        self._span: Span | None = None

    def check(self, func: Function) -> None:
        self._ever_bound.clear()
        self._span = func.span
        self._function(func)

    def _report(self, message: str, span: Span | None = None, **details: Any) -> None:
        self.problems.append(Diagnostic(message, span or self._span, **details))

    def _close_scope(self, size: int) -> None:
        while len(self._in_scope) > size:
            self._in_scope.popitem()

    # Functions, sequences and bindings

    def _function(self, func: Function) -> None:
        outer = len(self._in_scope), self._in_dataflow, self._must_be_pure
        forced = bool(func.attrs.get(FORCE_PURE))
        if forced and not func.is_pure:
            self._report(f'a function with "{FORCE_PURE}" cannot be marked impure', func.span)
        self._in_dataflow, self._must_be_pure = False, func.is_pure and not forced
        self._define_sizes(param.struct_info for param in func.params)
        for param in func.params:
            self._define(param)
        for param in func.params:
            self._info(param.struct_info, param.span)
        self._info(func.ret_struct_info, func.span)
        self._sequence(func.body)
        self._compare(func.ret_struct_info, func.body.body.struct_info, "the function's result")
        self._close_scope(outer[0])
        self._in_dataflow, self._must_be_pure = outer[1:]

    def _sequence(self, sequence: SeqExpr) -> None:
        size, in_dataflow = len(self._in_scope), self._in_dataflow
        for block in sequence.blocks:
            self._in_dataflow = isinstance(block, DataflowBlock)
            for binding in block.bindings:
                self._binding(binding)
            for binding in block.bindings if self._in_dataflow else ():
                if isinstance(binding.var, DataflowVar):
                    self._in_scope.pop(binding.var, None)
        self._in_dataflow = in_dataflow
        self._span = sequence.span or self._span
        self._operand(sequence.body)
        self._close_scope(size)

    def _binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        self._span = binding.span or value.span or self._span
        if isinstance(value, Function):
            self._define(var)
            self._function(value)
        else:
            self._value(value)
            self._define(var)
        given = value.struct_info
        if isinstance(binding, relax.MatchCast):
            given = binding.struct_info
            self._define_sizes([given])
            self._info(given)
        # What is deduced from checked operands mentions nothing out of scope.
        if var.struct_info is not given:
            self._info(var.struct_info)
            self._compare(var.struct_info, given, f"the value of `{var.name_hint}`")
        elif self._deduce_again:
            self._info(given)

    def _define(self, var: Var) -> None:
        if var in self._ever_bound:
            self._report(f"`{var.name_hint}` is defined twice; each binding needs a new variable")
        if isinstance(var, DataflowVar) and not self._in_dataflow:
            self._report(
                f"the dataflow variable `{var.name_hint}` is defined outside a dataflow block"
            )
        if self._check_struct_info and var.struct_info is UNDEDUCED:
            self._report(f"`{var.name_hint}` has no struct info", help="run the Normalize pass")
        self._ever_bound.add(var)
        self._in_scope[var] = None

    def _define_sizes(self, patterns: Iterable[StructInfo]) -> None:
        self._in_scope.update(dict.fromkeys(definable_tir_vars_in_struct_info(patterns)))

    def _compare(self, declared: StructInfo, actual: StructInfo, what: str) -> None:
        if self._check_struct_info and (reason := find_conflict(declared, actual)):
            self._report(f"{what} is {actual!r}, but is declared as {declared!r}", label=reason)

    # Expressions

    def _value(self, value: Expr) -> None:
        match value:
            case Call():
                self._call(value)
            case relax.TupleGetItem():
                self._operand(value.tuple_value)
            case relax.If():
                if self._in_dataflow:
                    self._report("a dataflow block cannot hold an `if`", help="end the block first")
                self._operand(value.cond)
                self._sequence(value.true_branch)
                self._sequence(value.false_branch)
            case _:
                self._operand(value)

    def _operand(self, operand: Expr) -> None:
        match operand:
            case Var():
                if operand not in self._in_scope:
                    self._report_out_of_scope(operand)
            case relax.Tuple():
                for field in operand.fields:
                    self._operand(field)
            case GlobalVar():
                if self._mod is not None and operand not in self._mod:
                    name = operand.name_hint
                    fix = did_you_mean(name, self._mod)
                    self._report(f"the module has no function `{name}`", operand.span, help=fix)
            case relax.ShapeExpr() | relax.PrimValue():
                self._info(operand.struct_info, operand.span)
            case Call() | relax.TupleGetItem() | relax.If() | SeqExpr() | Function():
                self._report(
                    f"a nested {type(operand).__name__} needs a binding of its own",
                    operand.span,
                    help="run the Normalize pass",
                )

    def _report_out_of_scope(self, var: Var) -> None:
        if var in self._reported:
            return
        self._reported.add(var)
        name = var.name_hint
        notes = (Note(f"`{name}` is defined here", var.span),) if var.span else ()
        if var not in self._ever_bound:
            self._report(f"`{name}` is used, but nothing before defines it")
        elif isinstance(var, DataflowVar):
            message = f"`{name}` is used outside the dataflow block that defines it"
            self._report(message, help=f"add `{name}` to the block's R.output(...)", notes=notes)
        else:
            self._report(f"`{name}` is used outside the scope that defines it", notes=notes)

    def _call(self, call: Call) -> None:
        known_problems = len(self.problems)
        if isinstance(call.op, Expr):
            self._operand(call.op)
        for argument in call.args:
            self._operand(argument)
        for info in call.sinfo_args:
            self._info(info)
        if len(self.problems) > known_problems:
            return
        if (self._in_dataflow or self._must_be_pure) and is_impure_call(call):
            self._report_effect(call)
        if not self._check_struct_info:
            return
        try:
            if self._deduce_again:
                self._compare(call.struct_info, self._deduce(call), "the call's result")
            if isinstance(call.op, (relax.CallTIR, relax.CallTIRInplace)):
                self._kernel_call(call)
        except DiagnosticError as error:
            self.problems += error.located(call.span or self._span).diagnostics

    def _report_effect(self, call: Call) -> None:
        match call.op:
            case relax.Operator():
                what, fix = f"R.{call.op.name}", ""
            case relax.ExternFunc():
                what = f'the external function "{call.op.global_symbol}"'
                fix = "; if it has none, use R.call_pure_packed"
            case callee:
                what, fix = f"`{getattr(callee, 'name_hint', 'the callee')}`", ""
        if self._in_dataflow:
            place, fix = "a dataflow block", "move the call out of the block" + fix
        else:
            place, fix = "a pure function", "declare it with @R.function(pure=False)" + fix
        message = f"{what} is impure (it may have effects), so {place} cannot call it"
        self._report(message, call.span, help=fix)

    def _deduce(self, call: Call) -> StructInfo:
        if isinstance(call.op, relax.Operator):
            return call.op.deduce(call)
        callee = call.op.struct_info
        if isinstance(call.op, GlobalVar) and self._mod is not None:
            callee = self._signature_of(call.op.name_hint)
        if not isinstance(callee, relax.FuncStructInfo):
            raise DiagnosticError(f"only a function can be called, not {callee!r}")
        return derive_call_ret_struct_info(callee, call)

    def _kernel_call(self, call: Call) -> None:
        callee = call.args[0]
        if isinstance(callee, relax.ExternFunc):
            fix = "call an external function with R.call_dps_packed"
            self._report("R.call_tir calls a prim_func of the module", call.span, help=fix)
        elif isinstance(callee, GlobalVar) and self._mod is not None:
            kernel = self._mod[callee]
            if isinstance(kernel, tir.PrimFunc):
                check_call_tir(call, kernel)
            elif isinstance(kernel, Function):
                message = f"`{callee.name_hint}` is a Relax function, not a prim_func"
                self._report(message, call.span, help="call it directly, without R.call_tir")

    # Struct info

    def _info(self, info: StructInfo, span: Span | None = None) -> None:
        match info:
            case relax.TupleStructInfo():
                for field in info.fields:
                    self._info(field, span)
            case relax.FuncStructInfo():
                size = len(self._in_scope)
                self._define_sizes(info.params or ())
                for part in (*(info.params or ()), info.ret):
                    self._info(part, span)
                self._close_scope(size)
            case relax.TensorStructInfo(shape=Expr() as shape) if (
                type(shape) is not relax.ShapeExpr
            ):
                self._operand(shape)
            case _:
                self._sizes(stated_values(info), info.span or span)

    def _sizes(self, values: Sequence[tir.PrimExpr], span: Span | None) -> None:
        for value in values:
            for var in scalar_vars(value):
                if var not in self._in_scope and var not in self._reported:
                    self._reported.add(var)
                    self._report(
                        f"the symbolic size `{var.name}` is not defined here",
                        span,
                        help="a size is defined by being a whole axis of a parameter "
                        "or of an R.match_cast",
                    )
