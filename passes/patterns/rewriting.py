"""Replace the expressions that patterns match."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...analysis import contains_impure_call, find_impure_call, used_vars
from ...analysis.struct_info import find_conflict
from ...analysis.variables import all_bindings
from ...builder import BlockBuilder
from ...ir import (
    Diagnostic,
    IRError,
    IRModule,
    Node,
    ShapeError,
    relax,
    rewrite,
    structural_equal,
    substitute,
)
from ...ir.relax import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    SeqExpr,
    Var,
    VarBinding,
    as_expr,
)
from ..graph.alias_analysis import IN_PLACE, Aliases, shared_with_result
from ..graph.simplify.canonicalize import canonicalize
from ..rewriter import BindingRewriter
from .graph import GraphSearch, PatternContext, matched_calls, matched_operands
from .language import DFPattern, check_patterns
from .match import Match
from .ordering import in_dependency_order

CallRule = Callable[[Any, Match], Any]
"""Takes a matched value and its match. Returns a replacement, or the value or None to decline."""

BindingsRule = Callable[[Match], Mapping[Var, Any] | None]
"""Takes a match of a graph; gives new values for some of its variables, or nothing to decline."""

_EXTRA_STEPS = 100
"""A rule may fire this often at one place, and once more for each binding of the function."""


class MatchingRewriter(BindingRewriter):
    """A `BindingRewriter` that tracks the earlier values that a pattern may look through.

    These are the pure values that could be recomputed at the current binding: their operands are in
    scope, and nothing may have written to memory since.
    """

    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self.aliases = Aliases(mod)
        self.visible: dict[Var, Expr] = {}

    def rewrite_function(self, func: Function) -> Function:
        outer, self.visible = self.visible, {}
        result = super().rewrite_function(func)
        self.visible = outer
        return result

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        result = super().rewrite_block(block)
        for binding in result.bindings if isinstance(block, DataflowBlock) else ():
            is_output = not isinstance(binding.var, DataflowVar)
            if is_output and any(isinstance(var, DataflowVar) for var in used_vars(binding)):
                self.visible.pop(binding.var, None)
        return result

    def keep(self, binding: Binding) -> None:
        super().keep(binding)
        value = binding.value
        if self._may_write(value):
            self.visible.clear()
        elif isinstance(binding, VarBinding) and not _has_effects(value):
            self.visible[binding.var] = value

    def _may_write(self, value: Expr) -> bool:
        if isinstance(value, Call) and isinstance(value.op, relax.Operator):
            is_writer = isinstance(value.op, IN_PLACE) or not value.op.pure
        else:
            is_writer = isinstance(value, (Call, relax.If))
        return is_writer and self.aliases.may_be_written(*used_vars(value))


def _has_effects(value: Expr) -> bool:
    if isinstance(value, Call) and isinstance(value.op, relax.Operator):
        return not value.op.pure
    return not isinstance(value, Function) and contains_impure_call(value)


def _with_variables(replacement: Any, variables: Mapping[Expr, Expr]) -> Expr:
    """Replace each matched value in `replacement` with its variable, so it is computed once."""

    def visit(node: Node) -> Node | None:
        if isinstance(node, Expr) and node in variables:
            return variables[node]
        return None if isinstance(node, (Call, relax.Tuple, relax.TupleGetItem)) else node

    return rewrite(as_expr(replacement), before=visit)


def _bindings_for(
    builder: BlockBuilder, replacements: Sequence[tuple[Binding, Expr]], in_dataflow: bool
) -> list[list[Binding]]:
    """For each binding, the normalised bindings that give its variable the new value."""
    fresh: list[list[Binding]] = []
    # All replacements are emitted in one block, so that their common parts are computed once.
    builder.begin_block(in_dataflow)
    for old, replacement in replacements:
        with builder.located(old.value.span or old.span):
            value = builder.normalize(replacement)
        if reason := find_conflict(old.var.struct_info, value.struct_info):
            message = f"a rewrite of `{old.var.name_hint}` gives {value.struct_info!r}"
            raise ShapeError(Diagnostic(message, old.value.span or old.span, reason))
        if in_dataflow and (impure := find_impure_call(SeqExpr((), value))):
            message = f"a rewrite of `{old.var.name_hint}` puts an impure call in a dataflow block"
            raise IRError(Diagnostic(message, impure.span))
        builder.emit_normalized(old.replace(value=value))
    emitted: list[Binding] = []
    olds = {old.var for old, _ in replacements}
    for binding in builder.end_block().bindings:
        emitted += _spliced(binding, in_dataflow)
        if binding.var in olds:
            fresh.append(emitted)
            emitted = []
    return fresh


def _spliced(binding: Binding, in_dataflow: bool) -> list[Binding]:
    """The bindings of a nested sequence, with new variables of the kind that fits around it."""
    sequence = binding.value
    if not isinstance(sequence, SeqExpr):
        return [binding]
    kind = DataflowVar if in_dataflow else Var
    renewed: dict[Var, Var] = {}
    for var in (each.var for each in sequence.bindings):
        renewed[var] = kind(var.name_hint, substitute(var.struct_info, renewed), span=var.span)
    inner, result = substitute((sequence.bindings, sequence.body), renewed)
    return [*inner, binding.replace(value=result)]


class _CallRewriter(MatchingRewriter):
    def __init__(self, mod: IRModule, rules: Sequence[tuple[DFPattern, CallRule]]) -> None:
        super().__init__(mod)
        self._rules = rules
        self._step_limit = _EXTRA_STEPS + len(all_bindings(mod["main"]))

    def rewrite_binding(self, binding: Binding) -> None:
        # A rule's result is matched again, until no rule changes anything.
        pending = [binding]
        former_values: dict[Var, list[Expr]] = {}
        steps = 0
        while pending:
            current = pending.pop()
            former = former_values.setdefault(current.var, [])
            former[:] = [*former[-_EXTRA_STEPS:], current.value]
            fresh = self._apply_rules(current, former) if isinstance(current, VarBinding) else None
            if fresh is None:
                self.keep(current)
                continue
            if (steps := steps + 1) > self._step_limit:
                raise _nontermination_error(binding)
            pending += reversed(fresh)

    def _apply_rules(self, binding: Binding, former: Sequence[Expr]) -> list[Binding] | None:
        value = binding.value
        if isinstance(value, Var):
            return None
        for pattern, rule in self._rules:
            match = pattern.extract_matched_expr(value, self.visible)
            replacement = None if match is None else rule(value, match)
            if match is None or replacement is None or replacement is value:
                continue
            variables = {match[each]: match.operand(each) for each in match}
            replacement = _with_variables(replacement, variables)
            [fresh] = _bindings_for(self.builder, [(binding, replacement)], self.in_dataflow)
            is_repeat = len(fresh) == 1 and any(structural_equal(fresh[0].value, v) for v in former)
            if not is_repeat and not self._joins_written_memory(binding, fresh):
                return fresh
        return None

    def _joins_written_memory(self, old: Binding, fresh: Sequence[Binding]) -> bool:
        """Whether a new value shares memory with an older one, where one of them is written."""
        if _has_effects(old.value):
            return False
        shared = {old.var}
        for binding in reversed(fresh):
            if binding.var in shared:
                shared.update(v for e in shared_with_result(binding.value) for v in used_vars(e))
        older = shared - {binding.var for binding in fresh}
        return bool(older) and self.aliases.may_be_written(old.var, *older)


def _nontermination_error(binding: Binding) -> IRError:
    return IRError(
        Diagnostic(
            f"the rewrite of `{binding.var.name_hint}` does not come to an end",
            binding.value.span or binding.span,
            help="its result matches the pattern again; decline by returning what was matched",
        )
    )


class _GraphRewriter(BindingRewriter):
    def __init__(self, mod: IRModule, context: PatternContext, rule: BindingsRule) -> None:
        super().__init__(mod)
        self._graph = context.graph
        self._rule = rule
        self._aliases = Aliases(mod)

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        block = super().rewrite_block(block)
        if not isinstance(block, DataflowBlock) or self._has_writes(block):
            return block
        rounds_left = _EXTRA_STEPS + len(block.bindings)
        while changes := self._one_round(block):
            if (rounds_left := rounds_left - 1) < 0:
                raise _nontermination_error(next(b for b in block.bindings if b.var in changes))
            bindings = [new for old in block.bindings for new in changes.get(old.var, (old,))]
            block = block.replace(bindings=_without_unused(in_dependency_order(bindings)))
        return block

    def _has_writes(self, block: BindingBlock) -> bool:
        """Whether the block may write memory, in which case its bindings must not be reordered."""
        values = (binding.value for binding in block.bindings)
        callers = (v for v in values if isinstance(v, Call) and _is_call_or_in_place(v))
        return any(self._aliases.may_be_written(*used_vars(call)) for call in callers)

    def _one_round(self, block: BindingBlock) -> dict[Var, list[Binding]]:
        """Rewrite as many matches as do not overlap."""
        search = GraphSearch(self._graph, block)
        by_var = {binding.var: binding for binding in block.bindings}
        variables: dict[Expr, Expr] = {
            v: k for k, v in search.values.items() if isinstance(v, Call)
        }
        changes: dict[Var, list[Binding]] = {}
        for match in search.matches():
            replacements = []
            for var, value in (self._rule(match) or {}).items():
                if var not in search.values:
                    name = getattr(var, "name_hint", var)
                    raise IRError(
                        f"a rewrite can replace only a binding of the block, not `{name}`"
                    )
                if value is not var and not structural_equal(value, search.values[var]):
                    replacements.append((by_var[var], _with_variables(value, variables)))
            if replacements and changes.keys().isdisjoint(old.var for old, _ in replacements):
                fresh = _bindings_for(self.builder, replacements, in_dataflow=True)
                changes.update({bindings[-1].var: bindings for bindings in fresh})
                search.claimed.update(matched_calls(match), (old.var for old, _ in replacements))
        return changes


def _is_call_or_in_place(call: Call) -> bool:
    return isinstance(call.op, (Expr, *IN_PLACE))


def _without_unused(bindings: Sequence[Binding]) -> Iterable[Binding]:
    live: set[Var] = set()
    kept = []
    for binding in reversed(bindings):
        is_local = isinstance(binding, VarBinding) and isinstance(binding.var, DataflowVar)
        if binding.var in live or not is_local:
            live.update(used_vars(binding))
            kept.append(binding)
    return reversed(kept)


def _rewritten(func: Function, make_rewriter: Callable[[IRModule], BindingRewriter]) -> Function:
    if not isinstance(func, Function):
        raise IRError(f"expected a Relax function to rewrite, not {type(func).__name__}")
    result = make_rewriter(IRModule({"main": func})).rewrite_function(func)
    return func if result is func else canonicalize(IRModule({"main": result}))["main"]


def apply_call_rules(rules: Sequence[tuple[DFPattern, CallRule]], func: Function) -> Function:
    """Rewrite each value of `func` by the first of `rules` that takes it, until none does."""
    check_patterns([pattern for pattern, _ in rules])
    return _rewritten(func, lambda mod: _CallRewriter(mod, rules))


def apply_graph_rule(context: PatternContext, rule: BindingsRule, func: Function) -> Function:
    """Rewrite the matches of `context` in the dataflow blocks of `func`, until `rule` declines."""
    return _rewritten(func, lambda mod: _GraphRewriter(mod, context, rule))


def rewrite_call(pattern: DFPattern, rewriter: CallRule, func: Function) -> Function:
    """Replace every value of a function that matches a pattern.

    Results are matched again until nothing changes. If anything changed, copies and unused bindings
    are then removed.

    Args:
        pattern: The pattern.
        rewriter: A function `(value, matches)` that returns the replacement. `matches` maps each
            sub-pattern to what it matched. To decline, it returns `value` or None.
        func: The function to rewrite.

    Returns:
        The new function.

    Raises:
        WeftError: If the rewriting never stops, or a replacement has contradictory struct info.

    Examples:
        >>> operand = wildcard()
        >>> to_tanh = lambda value, matches: ops.tanh(matches[operand])
        >>> "R.tanh" in patterns.rewrite_call(is_op("exp")(operand), to_tanh, func).script()
        True
    """
    return apply_call_rules([(pattern, rewriter)], func)


def rewrite_bindings(
    ctx: PatternContext,
    rewriter: Callable[[dict[DFPattern, Any], Mapping[Var, Any]], Mapping[Var, Any] | None],
    func: Function,
) -> Function:
    """Replace several bindings at once, wherever a graph pattern matches in a dataflow block.

    Args:
        ctx: The graph pattern.
        rewriter: A function of two dictionaries: the variable that each pattern matched, and the
            value of each variable of the block. It returns new values for some variables.
        func: The function to rewrite.

    Returns:
        The new function. Its blocks are reordered so that each value precedes its uses.
    """
    return apply_graph_rule(ctx, lambda m: rewriter(matched_operands(m), m.bindings), func)
