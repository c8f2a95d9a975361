"""Struct info: what is known about a Relax value before it is computed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from .. import lazy
from ..diagnostic import ShapeError
from ..dtype import canonical_dtype, dtype_info
from ..node import Node, Role, as_optional_tuple, as_tuple, field, node, set_field
from ..target import VDevice
from ..tir import FloatImm, IntImm, PrimExpr, cast, convert

if TYPE_CHECKING:
    from .expr import Expr


class StructInfo(Node):
    """The kind of a value, with as much of its shape and dtype as is known."""

    __slots__ = ()

    def is_base_of(self, derived: StructInfo) -> bool:
        """Whether every value that `derived` describes is one that this describes."""
        return lazy.is_base_of(self, derived)


def as_dims(sizes: Iterable[Any]) -> tuple[PrimExpr, ...]:
    """Sizes as int64 expressions."""
    return tuple([s if isinstance(s, PrimExpr) and s.dtype == "int64" else _dim(s) for s in sizes])


def _dim(size: Any) -> PrimExpr:
    if type(size) is int:
        return IntImm("int64", size)
    size = convert(size)
    if not dtype_info(size.dtype).is_integer:
        raise ShapeError(f"a size is an integer, not {size.dtype}")
    return cast(size, "int64")


def as_prim_value(value: Any) -> PrimExpr:
    """A scalar of the graph level, where Python's ints are int64 and its floats float64."""
    if type(value) is int:
        return IntImm("int64", value)
    return FloatImm("float64", value) if isinstance(value, float) else convert(value)


def _optional_dims(sizes: Iterable[Any] | None) -> tuple[PrimExpr, ...] | None:
    return None if sizes is None else as_dims(sizes)


def _settle_rank(info: ShapeStructInfo | TensorStructInfo, rank: int) -> None:
    if type(info.ndim) is not int or info.ndim < -1:
        raise ShapeError(f"ndim is a number of axes, or -1 if unknown, not {info.ndim!r}")
    if rank != -1:
        if info.ndim not in (-1, rank):
            raise ShapeError(f"ndim is {info.ndim}, but the shape has {rank} axes")
        set_field(info, "ndim", rank)


@node
class ObjectStructInfo(StructInfo):
    """Any value at all."""


UNDEDUCED = ObjectStructInfo()
"""The struct info of an expression that no `BlockBuilder` has normalised; test it with `is`."""


@node
class PrimStructInfo(StructInfo):
    """A scalar, perhaps of a known symbolic value."""

    dtype: str = field(Role.DATA, default="")
    """If it is left out, that of `value`, where a Python integer is int64."""
    value: PrimExpr | None = None

    def complete(self) -> None:
        if self.dtype == "" and self.value is None:
            raise ShapeError("a scalar's struct info needs a dtype or a value")
        dtype = as_prim_value(self.value).dtype if self.dtype == "" else self.dtype
        set_field(self, "dtype", canonical_dtype(dtype))
        if self.value is not None:
            set_field(self, "value", cast(self.value, self.dtype))


@node
class ShapeStructInfo(StructInfo):
    """A tuple of sizes. `ndim` is -1 if even their number is unknown."""

    values: tuple[PrimExpr, ...] | None = field(default=None, converter=_optional_dims)
    ndim: int = field(Role.DATA, default=-1)

    def complete(self) -> None:
        _settle_rank(self, -1 if self.values is None else len(self.values))


def _shape_expr(shape: Any) -> Expr | None:
    expr = lazy.relax_expr()
    return shape if shape is None or isinstance(shape, expr.Expr) else expr.ShapeExpr(shape)


def _tensor_dtype(dtype: str | None) -> str:
    return "" if dtype is None or dtype in ("", "void") else canonical_dtype(dtype)


@node
class TensorStructInfo(StructInfo):
    """A tensor. Its shape is a `ShapeExpr`, a variable or None; an unknown dtype is ""."""

    shape: Expr | None = field(default=None, converter=_shape_expr)
    dtype: str = field(Role.DATA, default="float32", converter=_tensor_dtype)
    vdevice: VDevice | None = None
    ndim: int = field(Role.DATA, default=-1)

    def complete(self) -> None:
        described = None if self.shape is None else self.shape.struct_info
        if described is not None and not isinstance(described, ShapeStructInfo):
            raise ShapeError(f"a tensor's shape must be an R.Shape, not {described!r}")
        _settle_rank(self, -1 if described is None else described.ndim)

    @property
    def dims(self) -> tuple[PrimExpr, ...] | None:
        """The size of each axis, if they are known."""
        described = None if self.shape is None else self.shape.struct_info
        return described.values if isinstance(described, ShapeStructInfo) else None


@node
class TupleStructInfo(StructInfo):
    """A fixed number of values."""

    fields: tuple[StructInfo, ...] = field(converter=as_tuple)


@node
class FuncStructInfo(StructInfo):
    """A function. Without `params` it is opaque: it takes anything.

    A `derive_func` names a rule that gives a call's result from the call itself.
    """

    opens_scope: ClassVar[bool] = True

    params: tuple[StructInfo, ...] | None = field(Role.MATCHES, converter=as_optional_tuple)
    ret: StructInfo
    purity: bool = field(Role.DATA, default=True)
    derive_func: str | None = field(Role.DATA, default=None)
