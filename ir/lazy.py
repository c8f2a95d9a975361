"""Late imports for the methods of nodes that need code which itself imports those nodes.

Examples are `.script()` and `x + y`. These are the only references from a layer to a later one.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any


@cache
def _later(package: str) -> Any:
    return import_module(f"..{package}", __package__)


@cache
def arithmetic() -> Any:
    """The module `tir.arithmetic`, which does the work of the operators of scalar expressions."""
    return _later("ir.tir.arithmetic")


def relax_expr() -> Any:
    """The module `relax.expr`. A tensor's struct info holds its shape as an expression."""
    return _later("ir.relax.expr")


def script(node: Any, **options: Any) -> str:
    return _later("printer").script(node, **options)


def show(node: Any, style: str | None, **options: Any) -> None:
    _later("printer").show(node, style=style, **options)


def to_html(node: Any) -> str:
    return _later("printer").to_html(node)


def describe(node: Any) -> str:
    """A node's text for `repr` and messages: no header, and large constants left out."""
    return _later("printer").describe(node)


def describe_difference(left: Any, right: Any, left_path: Any, right_path: Any) -> str:
    """Both values as text, with the place that each path names underlined."""
    return _later("printer").describe_difference(left, right, left_path, right_path)


def simplify(expr: Any) -> Any:
    return _later("analysis.arith").simplify(expr)


def simplify_value(expr: Any) -> Any:
    return _later("analysis.arith").simplify_value(expr)


def specialize(func: Any, values: Any) -> Any:
    return _later("builder").specialize(func, values)


def find_operator(name: str) -> Any:
    """The `Operator` subclass called `name`."""
    return _later("ops").find_operator(name)


def call_operator(name: str, *operands: Any, **attributes: Any) -> Any:
    return _later("ops").operator_function(name)(*operands, **attributes)


def struct_info_of(expr: Any) -> Any:
    return _later("ops.signature").struct_info_of(expr)


def compares_elements(left: Any, right: Any) -> bool:
    return _later("ops.deduction").compares_elements(left, right)


def reject_truth_test(call: Any) -> None:
    _later("ops.deduction").reject_truth_test(call)


def subscript(value: Any, key: Any) -> Any:
    return _later("dsl.relax.indexing").subscript(value, key)


def pattern_rewriter(mod: Any) -> Any:
    return _later("passes.patterns").PatternMatchingRewriter.from_module(mod)


def is_base_of(base: Any, derived: Any) -> bool:
    return _later("analysis").is_base_of(base, derived)


def inline_functions(func: Any, functions: Any) -> Any:
    return _later("passes.graph.interprocedural.inline_functions").inline_functions(func, functions)


def bind_params(func: Any, values: Any) -> Any:
    return _later("passes.graph.interprocedural.bind_params").bind_params(func, values)


def bind_symbolic_vars(func: Any, values: Any) -> Any:
    return _later("passes.graph.interprocedural.bind_params").bind_symbolic_vars(func, values)
