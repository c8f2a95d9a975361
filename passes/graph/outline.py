"""Outline a group of bindings into a function, so that one call can replace them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from ...analysis.symbolic_vars import definable_tir_vars_in_struct_info
from ...ir import Node, relax, rewrite, structural_key, tir
from ...ir.attrs import as_attrs
from ...ir.relax import Binding, Expr, Function, Var
from ..hash_keys import info_key, value_key
from ..rewriter import inner_sequences


class Outlined(NamedTuple):
    """A function without free variables, and the arguments with which it replaces the bindings."""

    function: Function
    arguments: list[Expr]


def outline(
    bindings: Sequence[Binding],
    attrs: Mapping[str, Any],
    *,
    outputs: Sequence[Var] | None = None,
    bind_constants: bool = False,
) -> Outlined:
    """The function that runs pure `bindings` and returns `outputs`, by default the last result.

    Several outputs are returned as a tuple. Outer variables become parameters, and so do
    constants unless `bind_constants`. Symbolic sizes that no parameter's shape defines
    come in a last parameter, a shape.
    """
    outputs = outputs or [bindings[-1].var]
    is_output = set(outputs).__contains__
    copies: dict[Any, Any] = {}
    arguments: list[Expr] = []
    params: list[Var] = []
    sizes: dict[tir.Var, tir.Var] = {}
    own = {binding.var for binding in bindings}

    def copied(old: Node) -> Node | None:
        if isinstance(old, tir.Var):
            return sizes.setdefault(old, old.replace())
        if isinstance(old, (relax.GlobalVar, relax.Operator, tir.IntImm)):
            return old
        if not isinstance(old, Var if bind_constants else (Var, relax.Constant)):
            return None
        if old not in copies:
            kind = relax.DataflowVar if old in own and not is_output(old) else Var
            name = old.name_hint if isinstance(old, Var) else "param"
            copies[old] = kind(name, rewrite(old.struct_info, before=copied), span=old.span)
            if old not in own:
                arguments.append(old)
                params.append(copies[old])
        return copies[old]

    body = rewrite(tuple(bindings), before=copied)
    defined = set(definable_tir_vars_in_struct_info([param.struct_info for param in params]))
    if missing := [outer for outer, inner in sizes.items() if inner not in defined]:
        arguments.append(relax.ShapeExpr(missing))
        params.append(Var("tir_vars", relax.ShapeStructInfo([sizes[each] for each in missing])))
    results = [copies[output] for output in outputs]
    result = results[0] if len(results) == 1 else relax.Tuple(results)
    seq = relax.SeqExpr([relax.DataflowBlock(body)], result, result.struct_info)
    return Outlined(
        Function(params, seq, result.struct_info, attrs=attrs, span=bindings[-1].span), arguments
    )


class Outliner:
    """Like `outline`, but reuses one function for equal groups, which are common in models."""

    def __init__(self, *, bind_constants: bool = False) -> None:
        self._bind_constants = bind_constants
        self._first: dict[Hashable, tuple[Outlined, list[Expr]]] = {}

    def __call__(
        self,
        bindings: Sequence[Binding],
        attrs: Mapping[str, Any],
        outputs: Sequence[Var] | None = None,
    ) -> Outlined:
        form, operands = self._form(bindings, outputs or ())
        key = form, structural_key(as_attrs(attrs))
        if key not in self._first:
            made = outline(bindings, attrs, outputs=outputs, bind_constants=self._bind_constants)
            self._first[key] = made, operands
        (function, arguments), first_operands = self._first[key]
        own = dict(zip(first_operands, operands, strict=True))
        return Outlined(function, [own.get(argument, argument) for argument in arguments])

    def _form(
        self, group: Sequence[Binding], outputs: Sequence[Var]
    ) -> tuple[Hashable, list[Expr]]:
        """Return a key shared by groups that differ only in their operands, and those operands."""
        numbers: dict[Expr, int] = {}
        operands: list[Expr] = []

        def operand_key(leaf: Expr) -> Hashable:
            if leaf in numbers:
                return numbers[leaf]
            numbers[leaf] = len(numbers)
            operands.append(leaf)
            # Struct info may mention a shape, and its key does so by identity.
            is_shape = isinstance(leaf.struct_info, relax.ShapeStructInfo)
            is_bound = self._bind_constants and isinstance(leaf, relax.Constant)
            return leaf if is_shape or is_bound else info_key(leaf.struct_info)

        keys: list[Hashable] = []
        for binding in group:
            is_plain = isinstance(binding, relax.VarBinding) and not inner_sequences(binding.value)
            keys.append(value_key(binding.value, operand_key) if is_plain else binding)
            keys.append(info_key(binding.var.struct_info))
            numbers[binding.var] = len(numbers)
        return (*keys, *(numbers[output] for output in outputs)), operands
