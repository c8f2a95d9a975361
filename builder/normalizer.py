"""Put graph expressions in normal form, and deduce their struct info.

In normal form every operand is a leaf (a variable, a constant, or a tuple of leaves), so each
computed value has a binding. This is the half of `BlockBuilder` that knows no module.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from operator import is_
from typing import Any

from ..analysis.calls import derive_call_ret_struct_info, operand_notes
from ..analysis.erasure import erase_vars
from ..analysis.purity import is_impure_call
from ..analysis.struct_info import find_conflict, struct_info_lca
from ..analysis.symbolic_vars import match_symbolic_vars
from ..ir import (
    Diagnostic,
    DiagnosticError,
    IRError,
    ShapeError,
    Span,
    relax,
    rewrite,
    structural_equal,
    tir,
)
from ..ir.diagnostic import Fix
from ..ir.relax import (
    UNDEDUCED,
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    Expr,
    Function,
    GlobalVar,
    If,
    MatchCast,
    SeqExpr,
    StructInfo,
    Var,
    VarBinding,
    as_expr,
)
from .scopes import BindingScopes

_COMPUTED = (Call, relax.TupleGetItem, If, SeqExpr, Function)
"""The expressions that need a binding before they can be an operand."""


class Normalizer(BindingScopes):
    """Normalises expressions into the open block, and makes the nodes that close a scope."""

    def __init__(self) -> None:
        super().__init__()
        self._deduced_vars: dict[Var, Var] = {}

    def signature_of(self, name: str) -> StructInfo | None:
        """The struct info of the module's function `name`, if there is one."""
        return None

    # Bindings

    def emit(self, expr: Any, name_hint: str = "", *, struct_info: StructInfo | None = None) -> Var:
        """Bind an expression to a new variable in the open block.

        Args:
            expr: The expression. Calls nested in it get bindings of their own first.
            name_hint: The name of the new variable. By default one is generated.
            struct_info: An annotation. It is checked against the deduced struct info, and replaces
                it.

        Returns:
            The new variable. Inside a dataflow block, it is local to that block.

        Raises:
            ShapeError: If an operator does not accept its operands, or the annotation contradicts
                the value.
        """
        return self.bind(self.normalize(expr), name_hint, struct_info=struct_info)

    def emit_output(
        self, output: Any, name_hint: str = "", *, struct_info: StructInfo | None = None
    ) -> Var:
        """Bind an expression to a new variable that outlives the open dataflow block.

        Args:
            output: The expression.
            name_hint: The name of the new variable. By default one is generated.
            struct_info: An annotation. It is checked against the deduced struct info, and replaces
                it.

        Returns:
            The new variable.
        """
        return self.bind(self.normalize(output), name_hint, struct_info=struct_info, is_output=True)

    def bind(
        self,
        value: Expr,
        name_hint: str = "",
        *,
        struct_info: StructInfo | None = None,
        is_output: bool = False,
        span: Span | None = None,
    ) -> Var:
        """Bind an expression that is already normalised, without deducing it again.

        Args:
            value: A result of `normalize`.
            name_hint: The name of the new variable. By default one is generated.
            struct_info: An annotation. It is checked against the deduced struct info, and replaces
                it.
            is_output: Whether the variable outlives the open dataflow block.
            span: The position in the source that errors show for it.

        Returns:
            The new variable.
        """
        if struct_info is None:
            struct_info = value.struct_info
        else:
            check_annotation(struct_info, value)
        place = self._span if isinstance(value, Var) else value.span or self._span
        var = self._new_var(name_hint, struct_info, is_output, span or place)
        self.emit_normalized(VarBinding(var, value, span=place or span))
        return var

    def match_cast(
        self,
        value: Any,
        struct_info: StructInfo,
        name_hint: str = "",
        *,
        is_output: bool = False,
        span: Span | None = None,
    ) -> Var:
        """Emit a run-time check that a value has the given struct info.

        Args:
            value: The value to check.
            struct_info: What it must match. A symbolic size that appears here for the first time is
                defined by the cast.
            name_hint: The name of the new variable. By default one is generated.
            is_output: Whether the variable outlives the open dataflow block.
            span: The position in the source that errors show for it.

        Returns:
            A new variable that has `struct_info`.

        Raises:
            ShapeError: If the cast can never succeed.

        Examples:
            >>> builder, n = BlockBuilder(), tir.Var("n", "int64")
            >>> with builder.function("main", [x]):
            ...     y = builder.match_cast(ops.unique(x), relax.TensorStructInfo([n], "float32"))
            ...     main = builder.emit_func_output(y)
            >>> y.struct_info
            R.Tensor((n,), dtype="float32")
        """
        if not isinstance(struct_info, StructInfo):
            raise IRError(f"a value is cast to struct info, not to {type(struct_info).__name__}")
        value = self.normalize_argument(value)
        span = span or self._span
        self._check_cast(value, struct_info, span)
        var = self._new_var(name_hint, struct_info, is_output, span)
        self.emit_normalized(MatchCast(var, value, struct_info, span=span))
        return var

    def _check_cast(self, value: Expr, pattern: StructInfo, span: Span | None) -> None:
        found = match_symbolic_vars([pattern], [value.struct_info])
        expected = erase_vars(pattern, lambda v: v if v in self._sizes else found.get(v, v))
        if reason := find_conflict(expected, value.struct_info):
            message = f"a value of {value.struct_info!r} can never be cast to {pattern!r}"
            raise ShapeError(Diagnostic(message, span, reason, notes=operand_notes([value])))

    # Expressions

    def normalize_argument(self, expr: Any) -> Expr:
        """Normalise an expression, and bind it to a variable unless it is a leaf.

        Args:
            expr: The expression.

        Returns:
            A leaf, which can be the operand of a call.
        """
        value = self.normalize(expr)
        return self.bind(value) if isinstance(value, _COMPUTED) else value

    def normalize(self, expr: Any) -> Any:
        """Deduce an expression's struct info afresh, after emitting the calls nested in it.

        Args:
            expr: An expression, or a whole function.

        Returns:
            The expression in normal form. It is not itself emitted.

        Raises:
            ShapeError: If an operator does not accept its operands.

        Examples:
            >>> BlockBuilder().normalize(ops.permute_dims(x)).struct_info
            R.Tensor((4, 2), dtype="float32")
        """
        # Each entry is an expression, its operands, and the operands that are normalised so far.
        pending: list[tuple[Expr, Sequence[Expr], list[Expr]]] = []
        current = as_expr(expr)
        operands, leaves = _operands(current), []
        while True:
            while len(leaves) < len(operands):
                operand = operands[len(leaves)]
                if isinstance(operand, Var) and operand.struct_info is not UNDEDUCED:
                    leaves.append(operand)
                elif self._blocks and operand in self._blocks[-1].operands:
                    leaves.append(self._blocks[-1].operands[operand])
                else:
                    pending.append((current, operands, leaves))
                    current, operands, leaves = operand, _operands(operand), []
            result = self._rebuild(current, leaves, all(map(is_, leaves, operands)))
            if not pending:
                return result
            if isinstance(result, _COMPUTED):
                has_effects = is_impure_call(result)
                result = self.bind(result)
                if not has_effects:
                    self._blocks[-1].operands[current] = result
            current, operands, leaves = pending.pop()
            leaves.append(result)

    def _rebuild(self, expr: Expr, leaves: list[Expr], unchanged: bool) -> Expr:
        match expr:
            case Call():
                return self._deduce_call(expr, leaves, unchanged)
            case Var():
                return self._deduced_var(expr)
            case GlobalVar():
                return self._deduced_global(expr)
            case relax.Tuple():
                return expr if unchanged else expr.replace(fields=leaves)
            case relax.TupleGetItem():
                return expr if unchanged else expr.replace(tuple_value=leaves[0])
            case If():
                branches = self._sequence(expr.true_branch), self._sequence(expr.false_branch)
                return self.make_if(leaves[0], *branches, span=expr.span)
            case SeqExpr():
                return self._sequence(expr)
            case Function():
                return self._function(expr)
            case _:
                return expr

    def _deduced_var(self, var: Var) -> Var:
        if var.struct_info is not UNDEDUCED:
            return var
        if var not in self._deduced_vars:
            message = f"`{var.name_hint}` has no struct info, and no binding gives it one"
            raise IRError(Diagnostic(message, var.span or self._span))
        return self._deduced_vars[var]

    def _deduced_global(self, function: GlobalVar) -> GlobalVar:
        signature = self.signature_of(function.name_hint)
        if signature is None or signature is function.struct_info:
            return function
        return GlobalVar(function.name_hint, signature, span=function.span)

    def _deduce_call(self, call: Call, leaves: list[Expr], unchanged: bool) -> Call:
        op, args = (leaves[0], leaves[1:]) if isinstance(call.op, Expr) else (call.op, leaves)
        span = call.span or self._span
        if not unchanged:
            call = Call(op, args, call.sinfo_args, call.annotations, span=span)
        try:
            info = _call_result(call)
        except DiagnosticError as error:
            if isinstance(error, ShapeError) and isinstance(op, relax.Operator):
                notes = operand_notes(args)
                error.diagnostics = tuple(
                    d._replace(notes=d.notes or notes) for d in error.diagnostics
                )
            raise error.located(span) from None
        known = call.struct_info
        if known is not UNDEDUCED and (known is info or structural_equal(known, info)):
            return call
        return Call(op, call.args, call.sinfo_args, call.annotations, info, span=span)

    def _sequence(self, sequence: SeqExpr) -> SeqExpr:
        with self.scope():
            return self._sequence_in_scope(sequence)

    def _sequence_in_scope(self, sequence: SeqExpr) -> SeqExpr:
        blocks = []
        for block in sequence.blocks:
            self.begin_block(is_dataflow=isinstance(block, DataflowBlock))
            for binding in block.bindings:
                with self.located(binding.span):
                    self.emit_normalized(self._binding(binding))
            blocks.append(self.end_block())
        self.begin_binding_block()
        result = self.normalize_argument(sequence.body)
        return self.make_sequence([*blocks, self.end_block()], result, span=sequence.span)

    def _binding(self, binding: Binding) -> Binding:
        var = binding.var
        if isinstance(binding, MatchCast):
            value, info = self.normalize_argument(binding.value), binding.struct_info
        else:
            value = self.normalize(binding.value)
            info = value.struct_info
        if var.struct_info is UNDEDUCED:
            var = self._deduced_vars[binding.var] = var.replace(struct_info=info)
        unchanged = var is binding.var and value is binding.value
        return binding if unchanged else binding.replace(var=var, value=value)

    def _function(self, function: Function) -> Function:
        for param in function.params:
            if param.struct_info is UNDEDUCED:
                self._deduced_vars[param] = param.replace(struct_info=relax.ObjectStructInfo())
        params = [self._deduced_var(param) for param in function.params]
        with self.scope(params):
            body = self._sequence_in_scope(function.body)
            return self.make_function(
                params,
                body,
                function.ret_struct_info,
                function.is_pure,
                function.attrs,
                span=function.span,
            )

    # Nodes that close a scope, made from parts that are normalised already

    def make_sequence(
        self, blocks: Iterable[BindingBlock], result: Expr, *, span: Span | None = None
    ) -> SeqExpr:
        """Make the body of the current scope. Call this before the scope is ended.

        Args:
            blocks: The finished blocks, in order.
            result: The body's value, which must be a leaf.
            span: The position in the source that errors show for it.
        """
        info = self._outside_scope(result.struct_info)
        return SeqExpr([part for block in blocks for part in _flat(block)], result, info, span=span)

    def make_function(
        self,
        params: Sequence[Var],
        body: SeqExpr,
        ret_struct_info: StructInfo | None = None,
        is_pure: bool = True,
        attrs: Mapping[str, Any] | None = None,
        *,
        span: Span | None = None,
        checks_result: bool = True,
    ) -> Function:
        """Make the function of the current scope. Call this before the scope is ended.

        Args:
            params: Its parameters.
            body: A result of `make_sequence`.
            ret_struct_info: The annotation of its result. By default that is deduced.
            is_pure: Whether it has no side effects.
            attrs: Its attributes.
            span: The position in the source that errors show for it.
            checks_result: Whether to check `ret_struct_info` against the body.
        """
        if ret_struct_info is None or ret_struct_info is UNDEDUCED:
            result = body.struct_info
        else:
            if checks_result:
                help = "correct the annotation, or leave it out to have it deduced"
                check_annotation(ret_struct_info, body.body, "the result", span, help)
            result = self._outside_scope(ret_struct_info)
        return Function(params, body, result, is_pure, attrs, span=span)

    def make_if(
        self, cond: Expr, true_branch: SeqExpr, false_branch: SeqExpr, *, span: Span | None = None
    ) -> If:
        """Make a conditional of two finished branches.

        Args:
            cond: The condition, which must be a leaf with a single value.
            true_branch: A result of `make_sequence`.
            false_branch: Another.
            span: The position in the source that errors show for it.

        Raises:
            ShapeError: If the condition is not a single value.
        """
        span = span or self._span
        if not _can_decide(cond.struct_info):
            message = f"a condition is a single value, not {cond.struct_info!r}"
            raise ShapeError(Diagnostic(message, span, notes=operand_notes([cond])))
        info = struct_info_lca(true_branch.struct_info, false_branch.struct_info)
        return If(cond, true_branch, false_branch, info, span=span)


def check_annotation(
    annotation: StructInfo,
    value: Expr,
    what: str = "the value",
    span: Span | None = None,
    help: str = "",
) -> None:
    """Raise `ShapeError` if `value` can never be what a user's annotation says."""
    if reason := find_conflict(annotation, value.struct_info):
        if annotation.span is not None:
            deduced = _as_annotation(value.struct_info)
            help = Fix(help or f"write {deduced}, or leave it out", deduced, span=annotation.span)
        raise ShapeError(
            Diagnostic(
                f"{what} is {value.struct_info!r}, but is annotated as {annotation!r}",
                annotation.span or span or value.span,
                reason,
                help,
                notes=operand_notes(value.args if isinstance(value, Call) else [value]),
            )
        )


def _as_annotation(info: StructInfo) -> str:
    """Print `info` with its symbolic sizes as strings, so that the text is valid anywhere."""

    def quoted(node: Any) -> Any:
        is_symbolic = isinstance(node, tir.PrimExpr) and not isinstance(node, tir.IntImm)
        if is_symbolic:
            sizes.append(repr(node))
            return tir.Var(f"SIZE{len(sizes) - 1}_", node.dtype)
        return node if isinstance(node, Var) else None

    sizes: list[str] = []
    text = repr(rewrite(info, before=quoted))
    return re.sub(r"\bSIZE(\d+)_\b", lambda found: json.dumps(sizes[int(found[1])]), text)


def _operands(expr: Expr) -> Sequence[Expr]:
    match expr:
        case Call():
            return (expr.op, *expr.args) if isinstance(expr.op, Expr) else expr.args
        case relax.Tuple():
            return expr.fields
        case relax.TupleGetItem():
            return (expr.tuple_value,)
        case If():
            return (expr.cond,)
        case _:
            return ()


def _call_result(call: Call) -> StructInfo:
    if isinstance(call.op, relax.Operator):
        return call.op.deduce(call)
    callee = call.op.struct_info
    if isinstance(callee, relax.FuncStructInfo):
        return derive_call_ret_struct_info(callee, call)
    if isinstance(call.op, GlobalVar):
        raise IRError(f"the module has no function `{call.op.name_hint}`")
    raise ShapeError(f"only a function can be called, not {callee!r}")


def _can_decide(info: StructInfo) -> bool:
    if isinstance(info, relax.TensorStructInfo):
        return not any(isinstance(size, tir.IntImm) and size.value != 1 for size in info.dims or ())
    return isinstance(info, (relax.PrimStructInfo, relax.ObjectStructInfo))


def _flat(block: BindingBlock) -> list[BindingBlock]:
    """Flatten the nested sequences in `block`, such as a macro's, into its own bindings."""
    if not any(isinstance(binding.value, SeqExpr) for binding in block.bindings):
        return [block]
    parts: list[BindingBlock] = []
    for binding in block.bindings:
        if isinstance(binding.value, SeqExpr):
            parts += binding.value.blocks
            binding = binding.replace(value=binding.value.body)
        parts.append(BindingBlock((binding,)))
    if isinstance(block, DataflowBlock):
        return [DataflowBlock([binding for part in parts for binding in part.bindings])]
    return parts
