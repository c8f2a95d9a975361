"""A rewrite that is written as a pair of TVMScript functions, `pattern` and `replacement`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...analysis import bound_vars, detect_recursion, get_var2val, is_base_of
from ...analysis.struct_info import find_conflict
from ...analysis.symbolic_vars import match_symbolic_vars, used_symbolic_vars
from ...builder import BlockBuilder
from ...ir import Diagnostic, IRError, IRModule, Node, relax, rewrite, structural_equal, substitute
from ...ir.relax import Expr, Function, GlobalVar, TupleStructInfo, Var
from ..graph.symbolic_sizes import substitute_sizes
from .graph import PatternContext
from .language import (
    CallPattern,
    DFPattern,
    ExprPattern,
    OpPattern,
    TupleGetItemPattern,
    TuplePattern,
    WildcardPattern,
)
from .match import Match


class ScriptRule:
    """Matches the structure of `pattern`, binds its sizes, and then compares the other parts."""

    def __init__(self, source: IRModule) -> None:
        self._source = source
        self._before, self._after = _checked_pair(source)
        self._values = get_var2val(self._before)
        self._params = {param: WildcardPattern() for param in self._before.params}
        self._patterns: dict[Expr, DFPattern] = {}
        self._templates: dict[DFPattern, Expr] = {}
        """The calls and the symbolic leaves of the pattern, which may mention its sizes."""
        result = self._before.body.body
        while isinstance(result, Var) and result in self._values:
            result = self._values[result]
        self.context: PatternContext | None = None
        """For a pattern with several results: the graph in which they are separate bindings."""
        if isinstance(result, relax.Tuple):
            with PatternContext() as self.context:
                self._results = [self._as_pattern(field) for field in result.fields]
            self.pattern: DFPattern = TuplePattern(self._results)
        else:
            self.pattern = self._as_pattern(result)
        for param in self._params.keys() - self._patterns.keys():
            message = f"the pattern does not use its parameter `{param.name_hint}`"
            raise IRError(Diagnostic(message, param.span))

    def _as_pattern(self, expr: Expr) -> DFPattern:
        if expr not in self._patterns:
            self._patterns[expr] = self._new_pattern(expr)
        return self._patterns[expr]

    def _new_pattern(self, expr: Expr) -> DFPattern:
        match expr:
            case Var() if expr in self._params:
                return self._params[expr]
            case Var() if expr in self._values:
                return self._as_pattern(self._values[expr])
            case relax.Tuple():
                return TuplePattern([self._as_pattern(field) for field in expr.fields])
            case relax.TupleGetItem():
                return TupleGetItemPattern(self._as_pattern(expr.tuple_value), expr.index)
            case relax.Call(op=op):
                callee = self._as_pattern(op) if isinstance(op, Expr) else OpPattern(op.name)
                pattern: DFPattern = CallPattern(callee, list(map(self._as_pattern, expr.args)))
            case relax.ShapeExpr() | relax.PrimValue():
                pattern = WildcardPattern()
            case Var() | relax.If() | Function():
                message = "a pattern is made of calls and tuples: no cast, `if` or local function"
                raise IRError(Diagnostic(message, expr.span))
            case _:
                return ExprPattern(expr)
        self._templates[pattern] = expr
        return pattern

    def replace_value(self, match: Match, module: BlockBuilder | None) -> Expr | None:
        """The replacement for a match of `pattern`; None if sizes or attributes do not fit."""
        arguments = [match.operand(pattern) for pattern in self._params.values()]
        given = [argument.struct_info for argument in arguments]
        expected = [param.struct_info for param in self._params]
        sizes = match_symbolic_vars(expected, given)
        fits = is_base_of(substitute(TupleStructInfo(expected), sizes), TupleStructInfo(given))
        if not fits or not all(
            _agrees(template, match[pattern], sizes)
            for pattern, template in self._templates.items()
        ):
            return None
        params = self._after.params
        sizes = match_symbolic_vars([param.struct_info for param in params], given)
        body = self._after.body
        # Sizes that the replacement's casts define get fresh variables at each match.
        own = {size: size.replace() for size in used_symbolic_vars(body) if size not in sizes}
        values: dict[Any, Any] = dict(zip(params, arguments, strict=True))
        for var in bound_vars(body):
            info = substitute_sizes(var.struct_info, own | sizes)
            values[var] = var.replace(struct_info=substitute(info, values))

        def instantiated(node: Any) -> Node | None:
            if isinstance(node, GlobalVar):
                return self._add_function(node, module)
            if isinstance(node, (relax.StructInfo, relax.ShapeExpr, relax.PrimValue)):
                return substitute(substitute_sizes(node, own | sizes), values)
            return values.get(node) if isinstance(node, Var) else None

        # The new bindings inherit the span of the binding that they replace.
        return rewrite(body, before=instantiated, after=_without_span)

    def replace_bindings(self, match: Match, module: BlockBuilder | None) -> dict[Var, Expr]:
        """The replacements for a match of `context`."""
        variables = [match.operand(pattern) for pattern in self._results]
        results = self.replace_value(match, module)
        if results is None:
            return {}
        return {
            var: relax.TupleGetItem(results, index)
            for index, var in enumerate(variables)
            if isinstance(var, Var) and var in match.bindings
        }

    def _add_function(self, function: GlobalVar, module: BlockBuilder | None) -> GlobalVar:
        name = function.name_hint
        if module is None:
            raise IRError(f"the replacement needs the function `{name}`, so rewrite a whole module")
        if name in ("pattern", "replacement") or any(
            name in (each.name_hint for each in group) for group in detect_recursion(self._source)
        ):
            raise IRError(f"the replacement cannot call `{name}`, which would be recursive")

        def added(node: Node) -> Node | None:
            return self._add_function(node, module) if isinstance(node, GlobalVar) else None

        definition = rewrite(self._source[name].without_attr("global_symbol"), before=added)
        return module.add_func(definition, name)


def _without_span(node: Node) -> Node:
    return node.replace(span=None) if isinstance(node, (relax.Call, relax.Binding)) else node


def _agrees(template: Expr, actual: Any, sizes: Mapping[Any, Any]) -> bool:
    if isinstance(template, relax.Call):
        operator = template.op if isinstance(template.op, relax.Operator) else actual.op
        declared = TupleStructInfo(substitute(template.sinfo_args, sizes))
        return structural_equal(
            (operator, template.annotations), (actual.op, actual.annotations)
        ) and is_base_of(declared, TupleStructInfo(actual.sinfo_args))
    return is_base_of(substitute(template.struct_info, sizes), actual.struct_info)


def _checked_pair(source: IRModule) -> tuple[Function, Function]:
    before, after = source["pattern"], source["replacement"]
    if not (isinstance(before, Function) and isinstance(after, Function)):
        raise IRError("`pattern` and `replacement` are Relax functions")
    given = [[param.struct_info for param in func.params] for func in (before, after)]
    sizes = match_symbolic_vars(given[1], given[0])
    if not is_base_of(substitute(TupleStructInfo(given[1]), sizes), TupleStructInfo(given[0])):
        message = "`replacement` must take the same parameters as `pattern`"
        raise IRError(Diagnostic(message, after.span))
    if reason := find_conflict(before.ret_struct_info, substitute(after.ret_struct_info, sizes)):
        raise IRError(Diagnostic("`replacement` must give what `pattern` does", after.span, reason))
    return before, after
