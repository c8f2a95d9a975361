"""Read the kind of a definition, and its options, from its decorator."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from ..builder.frames.core import Dialect
from ..builder.frames.types import string
from ..ir import Source
from .ast_queries import Statement
from .evaluator import Evaluator
from .scope import Scope
from .session import fault

Kind = Literal["module", "prim_func", "function", "kernel_macro", "graph_macro"]


class DecoratorOptions(NamedTuple):
    """Which of the script's decorators a definition has, and with what options."""

    kind: Kind
    private: bool = False
    pure: bool = True
    check_well_formed: bool = True
    hygienic: bool = True
    name: str | None = None
    """The function's name in its module, where that is no Python identifier."""
    struct_info: Any = None
    """Of a local function's variable."""
    dialect: Dialect | None = None
    attrs: Mapping[str, Any] | None = None
    implicit_names: Mapping[str, Any] | None = None
    """What the definition can use without importing it."""
    finish: Callable[[Any], Any] | None = None
    """Converts the parsed definition to the value that the decorator returns."""

    @property
    def is_macro(self) -> bool:
        return self.kind in ("kernel_macro", "graph_macro")


class Decorated(NamedTuple):
    """A `def` or a `class`, with all that is needed to read it."""

    node: Any
    decorator: DecoratorOptions
    scope: Scope
    source: Source
    annotations: Any = None
    """The annotations as Python evaluated them, if it did."""
    members: tuple[Statement, ...] | None = None
    """As in `Statement`."""

    @property
    def name(self) -> str:
        name = self.decorator.name
        return self.node.name if name is None else string(name, "a name")


def as_decorator(value: Any) -> DecoratorOptions | None:
    if isinstance(value, DecoratorOptions):
        return value
    return value() if getattr(value, "__dict__", {}).get("is_script_decorator") else None


def read_definition(
    node: ast.FunctionDef | ast.ClassDef, scope: Scope, evaluator: Evaluator
) -> Decorated | None:
    """`node` with its decorator evaluated, or None if it has none of the script's."""
    for expression in node.decorator_list:
        if isinstance(expression, ast.Name) and expression.id == "staticmethod":
            continue
        decorator = as_decorator(evaluator.evaluate(expression, scope))
        if decorator is None:
            continue
        if (decorator.kind == "module") != isinstance(node, ast.ClassDef):
            wanted = "a class" if decorator.kind == "module" else "a function"
            raise fault(f"this decorates {wanted}", expression, evaluator.source)
        return Decorated(node, decorator, scope, evaluator.source)
    return None
