"""Helpers that `I`, `R` and `T` share: symbolic sizes, annotations and errors for unknown names."""

from __future__ import annotations

import keyword
from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

from ..builder.frames import IRBuilder
from ..builder.frames.function import symbolic_size
from ..builder.frames.graph import as_scalar
from ..builder.frames.types import dtype_name, string
from ..ir import IRError, dtype_info, relax, tir
from ..parser.decorated import is_evaluating_signature
from ..parser.statements import MetaValue
from ..runtime.errors import WeftError

_C = TypeVar("_C", bound=Callable[..., Any])
_V = TypeVar("_V")
_Made = TypeVar("_Made", covariant=True)


class Decorates(Protocol[_Made]):
    """A decorator that was given options. In an `IRBuilder` it also opens a frame, by `with`."""

    def __call__(self, target: Any, /) -> _Made: ...
    def __enter__(self) -> Any: ...
    def __exit__(self, *_: object) -> None: ...


class UnknownName(IRError, AttributeError):
    """A namespace has no such name, or Weft does not support that part of the language."""


def out_of_scope(name: str, feature: str) -> UnknownName:
    return UnknownName(f"`{name}` belongs to {feature}, which Weft does not support")


def meta_var(value: _V) -> _V:
    """Assigning this gives `value` a name for use while parsing, and emits no binding."""
    return cast(_V, MetaValue(value))


def as_size(size: Any) -> Any:
    """Convert a string, a `TypeVar` or a scalar of known value to a size expression."""
    if type(size) is int or isinstance(size, tir.PrimExpr):
        return size
    if isinstance(size, str):
        if size.isidentifier() and not keyword.iskeyword(size):
            return symbolic_size(size)
        from ..parser.text import read_size
        from . import tir as T

        return read_size(size, {"T": T})
    if isinstance(size, TypeVar):
        return symbolic_size(size.__name__, "int64")
    if isinstance(size, relax.Expr):
        return as_scalar(size)
    return size


def constant(value: Any, dtype: Any = None) -> relax.Constant:
    """A constant tensor, from a number, nested lists or an array."""
    if dtype is not None:
        dtype = dtype_name(dtype)
        element = dtype_info(string(dtype, "a dtype"))
        if element.kind in ("handle", "void") or element.is_vector:
            raise IRError(f"a constant tensor cannot have the dtype {dtype!r}")
    return relax.const(value.data if isinstance(value, relax.Constant) else value, dtype)


def annotation(make: _C) -> _C:
    """Decorate a function that is called in annotations.

    Python evaluates a signature before the function's decorator runs. So errors are suppressed
    here. The decorator reads the annotation again, and reports them with their spans and any other
    errors.
    """

    @wraps(make)
    def call(*args: Any, **keywords: Any) -> Any:
        try:
            return make(*args, **keywords)
        except (WeftError, TypeError):
            if IRBuilder.is_in_scope() or not is_evaluating_signature():
                raise
            return None

    return cast(_C, call)


class Subscriptable:
    """A function that the early dialect calls with brackets: `T.Buffer[(4,), "float32"]`."""

    __iter__ = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self.__doc__ = function.__doc__

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*args, **keywords)

    def __getitem__(self, key: Any) -> Any:
        return self.__wrapped__(*key) if isinstance(key, tuple) else self.__wrapped__(key)
