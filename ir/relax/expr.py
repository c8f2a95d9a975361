"""Graph-level expressions, bindings and functions.

Every expression has a `struct_info`. Leaves and tuples compute their own; calls, branches,
sequences and globals hold `UNDEDUCED` until a `BlockBuilder` normalises them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from .. import lazy, tir
from ..attrs import NO_ATTRS, ArrayData, Attrs, as_annotations, as_array_data, as_attrs
from ..diagnostic import IRError, ShapeError
from ..dtype import canonical_dtype
from ..function import BaseFunc
from ..node import Node, Role, Variable, as_tuple, field, node, set_field
from ..structural import structural_equal
from .struct_info import (
    UNDEDUCED,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_dims,
    as_prim_value,
)

if TYPE_CHECKING:
    from .operator import Operator

SINFO_BY_ARGUMENTS = "tvm.relax.struct_info.infer_by_sinfo_args"
"""The `derive_func` of external functions: a call's result is what its `sinfo_args` say."""


Axes = int | Sequence[int] | None

TENSOR_MEMBERS = frozenset(
    {"T", "astype", "broadcast_to", "dtype", "expand_dims", "flatten", "ndim", "permute_dims"}
    | {"argmax", "argmin", "max", "mean", "min", "prod", "reshape", "shape", "squeeze", "sum"}
)
"""What an `Expr` offers if its value is a tensor."""


class NotATensor(ShapeError, AttributeError):
    """A value is asked for something that only tensors have."""


def _tensor_info(value: Expr, member: str) -> TensorStructInfo:
    info = lazy.struct_info_of(value)
    if not isinstance(info, TensorStructInfo):
        raise NotATensor(f"only a tensor has `.{member}`, and this is {info!r}")
    return info


def _gathered(values: tuple[Any, ...]) -> Any:
    """The arguments of a method that takes several values, or one sequence of them."""
    is_sequence = len(values) == 1 and isinstance(values[0], (list, tuple, Expr))
    return values[0] if is_sequence else values


def _reduction(name: str):  # noqa: ANN202  # Type checkers infer the method's signature.
    def method(self: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
        return lazy.call_operator(name, self, axis, keepdims)

    method.__name__, method.__doc__ = name, f"`R.{name}` of this tensor."
    return method


def _binary(name: str, reflected: bool = False) -> Callable[[Expr, Any], Call]:
    def apply(self: Expr, other: Any) -> Call:
        return lazy.call_operator(name, *((other, self) if reflected else (self, other)))

    return apply


def _equality(name: str, by_identity: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(self: Expr, other: Any) -> Any:
        if lazy.compares_elements(self, other):
            return lazy.call_operator(name, self, other)
        return by_identity(self, other)

    return apply


class Expr(Node):
    """A graph-level value. Python's operators build the calls of the same meaning."""

    __slots__ = ()
    # Makes NumPy's arrays defer to the reflected operators.
    __array_ufunc__ = None
    # Builders fill in struct info that they learn later.
    keeps_summary: ClassVar[bool] = False

    if TYPE_CHECKING:
        struct_info: StructInfo

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", True)
    __pow__, __rpow__ = _binary("power"), _binary("power", True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__: Any = _equality("equal", object.__eq__)
    __ne__: Any = _equality("not_equal", object.__ne__)
    __hash__ = object.__hash__

    def __neg__(self) -> Call:
        return lazy.call_operator("negative", self)

    def __abs__(self) -> Call:
        return lazy.call_operator("abs", self)

    @property
    def shape(self) -> Any:
        """A tensor's shape: its sizes if they are known, or else a call of `R.shape_of`."""
        known = _tensor_info(self, "shape").shape
        return lazy.call_operator("shape_of", self) if known is None else known

    @property
    def dtype(self) -> str:
        """A tensor's dtype, or "" if that is not known."""
        return _tensor_info(self, "dtype").dtype

    @property
    def ndim(self) -> int:
        """A tensor's number of axes, or -1 if that is not known."""
        return _tensor_info(self, "ndim").ndim

    @property
    def T(self) -> Call:
        """The tensor with its axes in reverse order."""
        return lazy.call_operator("permute_dims", self)

    def astype(self, dtype: str) -> Call:
        """`R.astype` of this tensor."""
        return lazy.call_operator("astype", self, dtype)

    def reshape(self, *shape: Any) -> Call:
        """`R.reshape` of this tensor, to sizes that are given one by one or as a sequence."""
        return lazy.call_operator("reshape", self, _gathered(shape))

    def broadcast_to(self, *shape: Any) -> Call:
        """`R.broadcast_to` of this tensor, to sizes that are given one by one or as a sequence."""
        return lazy.call_operator("broadcast_to", self, _gathered(shape))

    def permute_dims(self, *order: Any, axes: Any = None) -> Call:
        """`R.permute_dims` of this tensor, by axes that are given one by one or as a sequence."""
        return lazy.call_operator("permute_dims", self, _gathered(order) if order else axes)

    def flatten(self) -> Call:
        """`R.flatten` of this tensor."""
        return lazy.call_operator("flatten", self)

    def squeeze(self, axis: Axes = None) -> Call:
        """`R.squeeze` of this tensor."""
        return lazy.call_operator("squeeze", self, axis)

    def expand_dims(self, axis: int | Sequence[int]) -> Call:
        """`R.expand_dims` of this tensor."""
        return lazy.call_operator("expand_dims", self, axis)

    sum, mean, prod = _reduction("sum"), _reduction("mean"), _reduction("prod")
    max, min = _reduction("max"), _reduction("min")
    argmax, argmin = _reduction("argmax"), _reduction("argmin")

    def __call__(self, *args: Any) -> Call:
        return Call(self, args)

    def __getitem__(self, index: Any) -> Any:
        info = self.struct_info
        if type(index) is int and index >= 0 and type(info) is TupleStructInfo:
            return TupleGetItem(self, index)
        return lazy.subscript(self, index)

    def __iter__(self) -> Iterator[Any]:
        info = lazy.struct_info_of(self)
        if isinstance(info, ShapeStructInfo) and info.values is not None:
            return iter(info.values)
        if not isinstance(info, TupleStructInfo):
            raise ShapeError(f"only a tuple can be unpacked, not {info!r}")
        return (TupleGetItem(self, index) for index in range(len(info.fields)))


def as_expr(value: Any) -> Expr:
    """Make an expression: sequences become tuples, scalars `PrimValue`s, arrays constants."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, (tuple, list)):
        return Tuple(value)
    if isinstance(value, str):
        return StringImm(value)
    if isinstance(value, tir.StringImm):
        return StringImm(value.value)
    if isinstance(value, (tir.PrimExpr, int, float)):
        return PrimValue(value)
    if isinstance(value, ArrayData) or hasattr(value, "__array__"):
        return Constant(value)
    raise IRError(f"expected a Relax expression, not a value of type {type(value).__name__}")


def as_exprs(values: Iterable[Any]) -> tuple[Expr, ...]:
    return tuple([value if isinstance(value, Expr) else as_expr(value) for value in values])


@node
class Var(Expr, Variable):
    """A parameter, or the result of a binding."""

    name_hint: str = field(Role.HINT)  # pyright: ignore[reportIncompatibleMethodOverride]
    struct_info: StructInfo = UNDEDUCED

    def conform(self, value: Any) -> Expr:
        return as_expr(value)


class DataflowVar(Var):
    """A variable that is visible only inside its dataflow block."""

    __slots__ = ()


@node
class GlobalVar(Expr):
    """A function of the module. It is its name: `struct_info` is a copy of the signature."""

    name_hint: str = field(Role.DATA)
    struct_info: StructInfo = field(Role.DERIVED, default=UNDEDUCED)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar) and other.name_hint == self.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)


@node
class Constant(Expr):
    """A tensor whose elements are known; `data.numpy()` gives them."""

    data: ArrayData = field(Role.DATA, converter=as_array_data)
    struct_info: StructInfo = field(init=False)

    def complete(self) -> None:
        set_field(self, "struct_info", TensorStructInfo(self.data.shape, self.data.dtype))


def const(value: Any, dtype: str | None = None) -> Constant:
    """A constant tensor. Without a dtype, Python's ints are int32 and its floats float32."""
    import ml_dtypes  # noqa: F401  # gives NumPy the names of bfloat16 and float8
    import numpy as np

    if isinstance(value, (tir.IntImm, tir.FloatImm)):
        value, dtype = value.value, dtype or value.dtype
    try:
        if dtype is None and not hasattr(value, "dtype"):
            dtype = {"i": "int32", "f": "float32"}.get(np.asarray(value).dtype.kind)
        with np.errstate(over="ignore"):
            array = np.array(value, dtype=dtype and canonical_dtype(dtype))
    except (TypeError, ValueError, OverflowError) as error:
        raise IRError(f"cannot make a constant tensor: {error}") from None
    return Constant(ArrayData(array, copy=False))


@node
class PrimValue(Expr):
    """A scalar. Python's ints are int64 and its floats float64."""

    value: tir.PrimExpr = field(converter=as_prim_value)
    struct_info: StructInfo = field(init=False)

    def complete(self) -> None:
        set_field(self, "struct_info", PrimStructInfo(self.value.dtype, self.value))


@node
class StringImm(Expr):
    """A string."""

    value: str = field(Role.DATA)
    struct_info: StructInfo = field(default=ObjectStructInfo(), init=False)


@node
class DataTypeImm(Expr):
    """A dtype as a value."""

    value: str = field(Role.DATA, converter=canonical_dtype)
    struct_info: StructInfo = field(default=ObjectStructInfo(), init=False)


@node
class ShapeExpr(Expr):
    """A tuple of int64 sizes."""

    values: tuple[tir.PrimExpr, ...] = field(converter=as_dims)
    struct_info: StructInfo = field(init=False)

    def complete(self) -> None:
        set_field(self, "struct_info", ShapeStructInfo(self.values))

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[tir.PrimExpr]:
        return iter(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def __bool__(self) -> bool:
        return True


@node
class Tuple(Expr):
    """Several values as one."""

    fields: tuple[Expr, ...] = field(converter=as_exprs)
    struct_info: StructInfo = field(init=False)

    def complete(self) -> None:
        infos = [each.struct_info for each in self.fields]
        deduced = all(info is not UNDEDUCED for info in infos)
        set_field(self, "struct_info", TupleStructInfo(infos) if deduced else UNDEDUCED)

    def __getitem__(self, index: Any) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __bool__(self) -> bool:
        return True


@node
class TupleGetItem(Expr):
    """One field of a tuple."""

    tuple_value: Expr = field(converter=as_expr)
    index: int = field(Role.DATA)
    struct_info: StructInfo = field(init=False)

    def complete(self) -> None:
        if not hasattr(self.index, "__index__"):
            raise ShapeError(f"a tuple's index is a constant integer, not {self.index!r}")
        set_field(self, "index", int(self.index))
        info = self.tuple_value.struct_info
        if isinstance(info, TupleStructInfo):
            if not 0 <= self.index < len(info.fields):
                raise ShapeError(f"a tuple of {len(info.fields)} has no field {self.index}")
            info = info.fields[self.index]
        elif not isinstance(info, ObjectStructInfo):
            raise ShapeError(f"only a tuple can be indexed, not {info!r}")
        set_field(self, "struct_info", info)


@node
class Call(Expr):
    """Apply an operator, which holds its own attributes, or a function."""

    op: Operator | Expr
    args: tuple[Expr, ...] = field(converter=as_exprs)
    sinfo_args: tuple[StructInfo, ...] = field(default=(), converter=as_tuple)
    annotations: Attrs = field(default=NO_ATTRS, converter=as_attrs)
    """The extra keywords of a call of an external function."""
    struct_info: StructInfo = field(Role.DERIVED, default=UNDEDUCED)

    def __bool__(self) -> bool:
        lazy.reject_truth_test(self)
        return True

    @property
    def attrs(self) -> Any:
        """The attributes by name, as in `call.attrs.axis`."""
        return self.annotations if isinstance(self.op, Expr) else self.op


class Binding(Node):
    """Give `var` the result of `value`, for the rest of the enclosing sequence."""

    __slots__ = ()

    if TYPE_CHECKING:
        var: Var
        value: Expr


@node
class VarBinding(Binding):
    """A plain binding. A function bound this way may call itself through `var`."""

    var: Var = field(Role.BINDS)
    value: Expr


@node
class MatchCast(Binding):
    """Check at run time that `value` fits `struct_info`, and define its new symbolic sizes."""

    var: Var = field(Role.BINDS)
    value: Expr
    struct_info: StructInfo = field(Role.MATCHES)


@node
class BindingBlock(Node):
    """Bindings that run in order."""

    bindings: tuple[Binding, ...] = field(converter=as_tuple)


class DataflowBlock(BindingBlock):
    """Bindings without effects or branches, which passes may reorder and fuse."""

    __slots__ = ()


def _joined_blocks(blocks: Iterable[BindingBlock]) -> tuple[BindingBlock, ...]:
    """Drop empty blocks and join neighbouring plain ones, which a script cannot tell apart."""
    runs: list[list[BindingBlock]] = []
    for block in blocks:
        if not block.bindings:
            continue
        if runs and type(block) is type(runs[-1][0]) is BindingBlock:
            runs[-1].append(block)
        else:
            runs.append([block])
    return tuple(
        run[0] if len(run) == 1 else BindingBlock([each for part in run for each in part.bindings])
        for run in runs
    )


@node
class SeqExpr(Expr):
    """Blocks of bindings, and then the result."""

    opens_scope: ClassVar[bool] = True

    blocks: tuple[BindingBlock, ...] = field(converter=_joined_blocks)
    body: Expr = field(converter=as_expr)
    struct_info: StructInfo = field(Role.DERIVED, default=UNDEDUCED)

    @property
    def bindings(self) -> list[Binding]:
        """The bindings of all the blocks, in order."""
        return [binding for block in self.blocks for binding in block.bindings]


def as_seq_expr(body: Any) -> SeqExpr:
    if isinstance(body, SeqExpr):
        return body
    body = as_expr(body)
    return SeqExpr((), body, body.struct_info, span=body.span)


@node
class If(Expr):
    """The result of one of two branches."""

    cond: Expr = field(converter=as_expr)
    true_branch: SeqExpr = field(converter=as_seq_expr)
    false_branch: SeqExpr = field(converter=as_seq_expr)
    struct_info: StructInfo = field(Role.DERIVED, default=UNDEDUCED)


def _result_info(info: StructInfo | None) -> StructInfo:
    return UNDEDUCED if info is None else info


@node
class Function(Expr, BaseFunc):
    """A graph function. Its parameters' struct info defines its symbolic sizes."""

    opens_scope: ClassVar[bool] = True

    params: tuple[Var, ...] = field(Role.BINDS, converter=as_tuple)
    body: SeqExpr = field(converter=as_seq_expr)
    ret_struct_info: StructInfo = field(default=UNDEDUCED, converter=_result_info)
    is_pure: bool = field(Role.DATA, default=True)
    attrs: Attrs = field(default=NO_ATTRS, converter=as_annotations)
    struct_info: StructInfo = field(init=False)

    def complete(self) -> None:
        params = [param.struct_info for param in self.params]
        set_field(self, "struct_info", FuncStructInfo(params, self.ret_struct_info, self.is_pure))

    def bind_params(self, binding_map: Mapping[Any, Any]) -> Function:
        """This function with parameters, given by name or as variables, replaced by values."""
        return lazy.bind_params(self, binding_map)

    def inline_functions(self, function_map: Mapping[Any, Function]) -> Function:
        """This function with its calls of some others, given by name, replaced by their bodies."""
        return lazy.inline_functions(self, function_map)

    def bind_symbolic_vars(self, binding_map: Mapping[Any, Any]) -> Function:
        """This function with symbolic sizes, given by name or as variables, replaced."""
        return lazy.bind_symbolic_vars(self, binding_map)


_EXTERNAL = FuncStructInfo(None, ObjectStructInfo(), False, SINFO_BY_ARGUMENTS)


@node
class ExternFunc(Expr, BaseFunc):
    """A function that is found by name when the program runs.

    Unless `struct_info` gives its signature, it takes anything, and calling it is impure.
    """

    global_symbol: str = field(Role.DATA)
    attrs: Attrs = field(default=NO_ATTRS, converter=as_attrs)
    struct_info: StructInfo = _EXTERNAL

    def complete(self) -> None:
        if not isinstance(self.struct_info, FuncStructInfo):
            raise ShapeError(f"an external function is an R.Callable, not {self.struct_info!r}")

    @property
    def has_signature(self) -> bool:
        return not structural_equal(self.struct_info, _EXTERNAL)
