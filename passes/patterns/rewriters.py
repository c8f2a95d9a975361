"""Rewrites as objects that can be combined, and applied to functions and modules."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import overload

from ...builder import BlockBuilder
from ...ir import IRModule
from ...ir.relax import Function
from ..rewriter import relax_functions
from .language import DFPattern
from .rewriting import CallRule, apply_call_rules, apply_graph_rule
from .script_rules import ScriptRule

_Rule = tuple[DFPattern, CallRule] | ScriptRule


class PatternMatchingRewriter:
    """A rewrite that you call on a function or a module.

    Make one with `@R.rewriter`, `from_pattern` or `from_module`. `a | b` is a rewrite that tries
    `a` and then `b` at each place.

    Args:
        rules: The rules, in the order in which they are tried.
    """

    def __init__(self, rules: Sequence[_Rule]) -> None:
        self._rules = tuple(rules)

    @staticmethod
    def from_pattern(pattern: DFPattern, func: CallRule) -> PatternMatchingRewriter:
        """Make a rewrite from the arguments of `rewrite_call`.

        Args:
            pattern: The pattern.
            func: A function `(value, matches)` that returns the replacement.
        """
        return PatternMatchingRewriter([(pattern, func)])

    @staticmethod
    def from_module(mod: IRModule) -> PatternMatchingRewriter:
        """Make a rewrite from two Relax functions.

        Args:
            mod: A module with the functions "pattern" and "replacement", whose parameters match any
                values that fit them. Other functions that the replacement calls are added to the
                rewritten module.
        """
        return PatternMatchingRewriter([ScriptRule(mod)])

    def __or__(self, other: PatternMatchingRewriter) -> PatternMatchingRewriter:
        return PatternMatchingRewriter((*self._rules, *other._rules))

    @overload
    def __call__(self, obj: IRModule) -> IRModule: ...
    @overload
    def __call__(self, obj: Function) -> Function: ...
    def __call__(self, obj: IRModule | Function) -> IRModule | Function:
        if not isinstance(obj, IRModule):
            return self._rewrite(obj, None)
        builder = BlockBuilder(obj)
        for name, func in relax_functions(obj):
            builder.update_func(name, self._rewrite(func, builder))
        return builder.get()

    def _rewrite(self, func: Function, module: BlockBuilder | None) -> Function:
        func = apply_call_rules([_call_rule(rule, module) for rule in self._rules], func)
        for rule in self._rules:
            if isinstance(rule, ScriptRule) and rule.context is not None:
                replace = partial(rule.replace_bindings, module=module)
                func = apply_graph_rule(rule.context, replace, func)
        return func


def _call_rule(rule: _Rule, module: BlockBuilder | None) -> tuple[DFPattern, CallRule]:
    if isinstance(rule, ScriptRule):
        return rule.pattern, lambda _, match: rule.replace_value(match, module)
    return rule
