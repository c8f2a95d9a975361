"""Validate the nodes of a JSON file against the declarations of their classes."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Mapping
from functools import cache
from types import SimpleNamespace, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from . import lazy, relax, tir
from .diagnostic import IRError
from .function import BaseFunc
from .module import IRModule
from .node import Node, layout_of
from .target import DummyGlobalInfo, Target, VDevice

ENUMS = {
    f"{kind.__name__}.{member.name}": member
    for kind in (tir.ForKind, tir.IterKind, relax.Fusion)
    for member in kind
}

_ABSTRACT = (
    *(tir.PrimExpr, tir.BinaryOp, tir.Comparison, tir.Logical, tir.Stmt),
    *(relax.Expr, relax.Binding, relax.StructInfo, relax.Operator, relax.DestinationPassing),
)
# Names that modules of the IR import only for the type checker.
_FORWARD_NAMES = {"Expr": relax.Expr, "Operator": relax.Operator, "GlobalVar": relax.GlobalVar}

Check = Callable[[Any], bool]


@cache
def _core_classes() -> dict[str, type[Node]]:
    exported = [getattr(level, name) for level in (tir, relax) for name in level.__all__]
    return {
        layout_of(each).tag: each
        for each in (*exported, IRModule, Target, VDevice, DummyGlobalInfo)
        if isinstance(each, type) and issubclass(each, Node) and each not in _ABSTRACT
    }


def node_class(tag: str) -> type[Node]:
    """The class that `layout_of` gives this tag."""
    if tag not in _core_classes() and tag.startswith("op."):
        return lazy.find_operator(tag.removeprefix("op."))
    return _core_classes()[tag]


def check_fields(cls: type[Node], fields: Mapping[str, Any]) -> None:
    """Refuse a field that `cls` lacks, or whose value is not of the declared type."""
    checks = _field_checks(cls)
    for name, value in fields.items():
        if name not in checks:
            raise IRError(f"a {layout_of(cls).tag} has no field {name!r}")
        if not checks[name](value):
            kind = type(value).__name__
            raise IRError(f"the `{name}` of a {layout_of(cls).tag} cannot be this {kind}")
    if not all(isinstance(each, BaseFunc) for each in fields.get("definitions", {}).values()):
        raise IRError("a module's definitions must be functions")


@cache
def _field_checks(cls: type[Node]) -> dict[str, Check]:
    fields = [each for each in dataclasses.fields(cls) if each.init and each.name != "span"]
    return {each.name: _check_for(_declared_type(cls, each.name, each.type)) for each in fields}


def _declared_type(cls: type[Node], name: str, annotation: Any) -> Any:
    owner = next(base for base in cls.__mro__ if name in getattr(base, "__annotations__", ()))
    names = {**_FORWARD_NAMES, **vars(sys.modules[owner.__module__])}
    try:
        return get_type_hints(SimpleNamespace(__annotations__={name: annotation}), names)[name]
    except NameError:
        # A user's operator may name a type that exists only for the type checker.
        return Any


def _check_for(hint: Any) -> Check:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        choices = [_check_for(each) for each in arguments]
        return lambda value: any(check(value) for check in choices)
    if origin is Literal:
        return lambda value: value in arguments
    if origin is tuple and arguments[-1:] == (...,):
        check = _check_for(arguments[0])
        return lambda value: isinstance(value, tuple) and all(map(check, value))
    kind = (int, float) if hint is float else origin or hint
    if hint is Any or not isinstance(kind, (type, tuple)):
        return lambda _: True
    return lambda value: isinstance(value, kind)
