"""TVM's interfaces for the fields of nodes: dtypes, attributes, containers and spans."""

from __future__ import annotations

import enum
from collections.abc import ItemsView, Iterable, Mapping
from functools import cache
from typing import Any

from ... import ir, runtime
from ...builder import te
from ...ir import Attrs, relax, tir
from ...ir.attrs import canonical_key
from ...ir.dtype import with_lanes
from ..facade import facade
from ..members import extends


class DataTypeCode(enum.IntEnum):
    """DLPack's numbers for the kinds of dtype."""

    INT = 0
    UINT = 1
    FLOAT = 2
    HANDLE = 3
    BFLOAT = 4
    BOOL = 6
    Float8E3M4 = 7
    Float8E4M3 = 8
    Float8E4M3B11FNUZ = 9
    Float8E4M3FN = 10
    Float8E4M3FNUZ = 11
    Float8E5M2 = 12
    Float8E5M2FNUZ = 13
    Float8E8M0FNU = 14
    Float6E2M3FN = 15
    Float6E3M2FN = 16
    Float4E2M1FN = 17


_CODES = {code.name.lower(): code for code in DataTypeCode} | {"void": DataTypeCode.HANDLE}


class DataType(str):
    """A dtype string that knows its `type_code`, `bits` and `lanes`."""

    __slots__ = ()

    def __new__(cls, dtype: Any) -> DataType:
        name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
        ir.dtype_info(name)
        return super().__new__(cls, name)

    @property
    def dtype(self) -> DataType:
        """Itself. From 0.26 a tensor's dtype is a `PrimType`, which has this."""
        return self

    @property
    def type_code(self) -> DataTypeCode:
        scalar = ir.dtype_info(self).scalar
        return _CODES[scalar.replace("_", "") if "_" in scalar else scalar.rstrip("0123456789")]

    @property
    def bits(self) -> int:
        return ir.dtype_info(self).bits

    @property
    def lanes(self) -> int:
        """The number of lanes; its negative for a scalable vector."""
        info = ir.dtype_info(self)
        return -info.lanes if info.scalable else info.lanes

    @property
    def itemsize(self) -> int:
        return -(-self.bits * abs(self.lanes) // 8)

    def with_lanes(self, lanes: int) -> DataType:
        return DataType(with_lanes(ir.dtype_info(self).scalar, lanes))


_data_type = cache(DataType)


@extends(tir.PrimExpr, tir.Buffer, tir.Allocate, ir.ArrayData)
@extends(relax.TensorStructInfo, relax.PrimStructInfo, te.Tensor, runtime.Tensor)
class _Typed:
    @property
    def dtype(self: Any) -> DataType:
        return _data_type(self.dtype)


class Integer(int):
    """An integer attribute, which TVM may hold as an `IntImm`."""

    __slots__ = ()

    @property
    def value(self) -> int:
        return int(self)


class Real(float):
    """A floating-point attribute, which TVM may hold as a `FloatImm`."""

    __slots__ = ()

    @property
    def value(self) -> float:
        return float(self)


class _Items(tuple[Any, ...]):
    """A list among attributes. It equals both a tuple and a list of the same items."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (list, tuple)) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def attribute(value: Any) -> Any:
    """The value of an attribute, as programs for TVM expect it."""
    if isinstance(value, tuple):
        return _Items(map(attribute, value))
    if isinstance(value, Attrs):
        return DictAttrs(value)
    if isinstance(value, ir.ArrayData):
        return runtime.Tensor(value.numpy())
    return {int: Integer, float: Real}.get(type(value), lambda same: same)(value)


class DictAttrs(Attrs):
    """Attributes whose numbers have a `value`, and whose names may begin with "tirx."."""

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        return attribute(self._entries[key if key in self._entries else canonical_key(key)])

    def __getattr__(self, key: str) -> Any:
        return attribute(super().__getattr__(key))

    def __contains__(self, key: object) -> bool:
        return key in self._entries or canonical_key(str(key)) in self._entries

    get = Mapping.get  # pyright: ignore[reportAssignmentType]

    def items(self) -> ItemsView[str, Any]:
        return ItemsView(self)

    get_int = get_str = get_int_tuple = __getitem__


@extends(ir.BaseFunc, ir.IRModule)
class _WithAttrs:
    @property
    def attrs(self: Any) -> DictAttrs:
        return DictAttrs(self.attrs)


@extends(tir.For, tir.Block, tir.Allocate, tir.AllocateConst, tir.AllocBuffer)
class _WithAnnotations:
    @property
    def annotations(self: Any) -> DictAttrs:
        return DictAttrs(self.annotations)


@facade(tuple, lambda value: isinstance(value, (tuple, list)) and not _is_shape(value))
def Array(items: Iterable[Any] = ()) -> Any:
    """A sequence. In Weft that is a tuple or a list."""
    return _Items(map(convert, items))


def _is_shape(value: Any) -> bool:
    return isinstance(value, runtime.ShapeTuple)


@facade(dict, lambda value: isinstance(value, Mapping))
def Map(entries: Mapping[Any, Any]) -> Any:
    """A mapping. In Weft that is a dictionary."""
    return {key: convert(value) for key, value in entries.items()}


def convert(value: Any, span: Any = None) -> Any:
    """`value` with its lists as `Array`s. Numbers, strings and functions stay as they are."""
    if isinstance(value, (tuple, list)) and not _is_shape(value):
        return Array(value)
    return Map(value) if isinstance(value, dict) else attribute(value)


@facade(object, lambda value: isinstance(value, (ir.Node, runtime.Tensor, tuple, Mapping)))
def Object() -> Any:
    """The base of TVM's objects: here nodes, tensors and containers."""
    return object()


def make_node(type_key: str, **fields: Any) -> Any:
    """A node by the name of its class, such as "ir.IntImm"; for any "...Attrs", attributes."""
    name = type_key.rpartition(".")[2]
    if name.endswith("Attrs"):
        return DictAttrs(fields)
    level = relax if type_key.startswith("relax.") else tir
    if name not in level.__all__:
        raise ir.IRError(f"there is no node `{type_key}`")
    return getattr(level, name)(**fields)


class SourceName(ir.Source):
    """The name of a file, for a `Span`."""


@facade(ir.Span)
def Span(source_name: Any, line: int, end_line: int, column: int, end_column: int) -> Any:
    """A stretch of source."""
    return ir.Span(source_name, line, column, end_line, end_column)


@extends(ir.Span)
class _Span:
    source_name = property(lambda span: span.source)


String = str
