"""Check and normalise an operator's attributes by their annotations.

Each value has one canonical form, so `axis=1` and `axis=[1]` give structurally equal calls.
"""

from __future__ import annotations

import types
import typing
from collections.abc import Callable
from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, Literal

from ..ir import IRError, relax, tir
from ..ir.dtype import canonical_dtype
from ..ir.node import layout_of

DType = Annotated[str, "dtype"]
"""An attribute that names a dtype. Where None is allowed, "void" and "" mean None."""

Converter = Callable[[Any], Any]


class _WrongType(Exception):
    """A value is not of the annotated type."""


def python_value(value: Any) -> Any:
    """The Python number or string that a constant of either level stands for."""
    if isinstance(value, relax.PrimValue):
        value = value.value
    if isinstance(value, (tir.IntImm, tir.FloatImm, tir.StringImm)):
        return value.value
    if isinstance(value, (relax.StringImm, relax.DataTypeImm)):
        return value.value
    return value.item() if getattr(value, "shape", None) == () else value


def _plain(accepted: Any, convert: Converter) -> Converter:
    def check(value: Any) -> Any:
        value = python_value(value)
        if not isinstance(value, accepted):
            raise _WrongType
        try:
            return convert(value)
        except OverflowError:
            raise _WrongType from None

    return check


def _int64(value: Any) -> int:
    if not -(1 << 63) <= value < 1 << 63:
        raise _WrongType
    return int(value)


_PLAIN: dict[Any, tuple[str, Converter]] = {
    int: ("an integer", _plain(Integral, _int64)),
    float: ("a number", _plain(Real, float)),
    bool: ("True or False", _plain(Integral, bool)),
    str: ("a string", _plain(str, str)),
    DType: ("a dtype", _plain(str, canonical_dtype)),
}


def _choice(options: tuple[Any, ...]) -> Converter:
    def check(value: Any) -> Any:
        value = python_value(value)
        if not isinstance(value, (str, int)) or value not in options:
            raise _WrongType
        return value

    return check


def _sequence(convert: Converter) -> Converter:
    def check(value: Any) -> Any:
        value = python_value(value)
        several = isinstance(value, (tuple, list, range, relax.Tuple, relax.ShapeExpr))
        return tuple(map(convert, value if several or hasattr(value, "tolist") else (value,)))

    return check


def _union(members: tuple[Any, ...]) -> tuple[str, Converter]:
    optional = type(None) in members
    rules = [_rule(member) for member in members if member is not type(None)]

    def check(value: Any) -> Any:
        absent = value is None or (DType in members and python_value(value) in ("", "void"))
        if optional and absent:
            return None
        for _, convert in rules:
            try:
                return convert(value)
            except _WrongType:
                continue
        raise _WrongType

    return " or ".join([text for text, _ in rules] + ["None"] * optional), check


def _rule(annotation: Any) -> tuple[str, Converter]:
    """Return a description of a type, and the function that converts a value to canonical form."""
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    if origin is Literal:
        return f"one of {', '.join(map(repr, members))}", _choice(members)
    if origin is tuple:
        text, convert = _rule(members[0])
        return f"a list, each item {text}", _sequence(convert)
    if origin in (typing.Union, types.UnionType):
        return _union(members)
    if isinstance(annotation, type) and annotation is not Any:
        return f"a {annotation.__name__}", _plain(annotation, lambda value: value)
    return "anything", lambda value: value


@cache
def _rules(cls: Any) -> list[tuple[str, str, Converter]]:
    names = [name for name in layout_of(cls).names if name != "span"]
    annotations = typing.get_type_hints(cls, include_extras=True) if names else {}
    return [(name, *_rule(annotations[name])) for name in names]


def normalized_attributes(operator: relax.Operator) -> dict[str, Any]:
    """Return each attribute of `operator` in canonical form."""
    values = {}
    for name, expected, convert in _rules(type(operator)):
        given = getattr(operator, name)
        try:
            values[name] = convert(given)
        except _WrongType:
            raise IRError(f"`{name}` of R.{operator.name} is {expected}, not {given!r}") from None
    return values
