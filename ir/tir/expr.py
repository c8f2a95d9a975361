"""Scalar and vector expressions.

A class builds exactly the node that it names. Python's operators go through `arithmetic`,
which also promotes dtypes and folds constants.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from .. import lazy
from ..attrs import NO_ATTRS, Attrs, as_attrs
from ..diagnostic import Diagnostic, IRError
from ..dtype import canonical_dtype, dtype_info, integer_range, round_float, with_lanes
from ..node import Node, Role, Variable, as_tuple, field, node, set_field
from ..node_methods import UNCONVERTED
from ..structural import structural_equal

if TYPE_CHECKING:
    from ..relax.expr import GlobalVar


def _binary(name: str, reflected: bool = False) -> Any:
    def apply(self: PrimExpr, other: Any) -> Any:
        if not isinstance(other, PrimExpr) and not is_convertible(other):
            return NotImplemented
        build = getattr(lazy.arithmetic(), name)
        return build(other, self) if reflected else build(self, other)

    return apply


class ExprOperators:
    """Python's operators, for expressions and for things that `convert` turns into one."""

    __slots__ = ()
    # Makes NumPy's scalars defer to the reflected operators.
    __array_ufunc__ = None

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("true_divide"), _binary("true_divide", True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", True)
    __mod__, __rmod__ = _binary("floormod"), _binary("floormod", True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", True)
    __and__, __rand__ = _binary("bitwise_and"), _binary("bitwise_and", True)
    __or__, __ror__ = _binary("bitwise_or"), _binary("bitwise_or", True)
    __xor__, __rxor__ = _binary("bitwise_xor"), _binary("bitwise_xor", True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__: Any = _binary("equal")
    __ne__: Any = _binary("not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> PrimExpr:
        return lazy.arithmetic().negate(self)

    def __pos__(self) -> PrimExpr:
        return convert(self)

    def __invert__(self) -> PrimExpr:
        return lazy.arithmetic().bitwise_not(self)

    def equal(self, other: Any) -> PrimExpr:
        return lazy.arithmetic().equal(self, other)

    def astype(self, dtype: str) -> PrimExpr:
        return lazy.arithmetic().cast(self, dtype)


class PrimExpr(ExprOperators, Node):
    """A value of one dtype. `==` builds a comparison, whose truth value is identity."""

    __slots__ = ()

    if TYPE_CHECKING:
        dtype: str

    def __bool__(self) -> bool:
        raise IRError(
            Diagnostic(
                f"`{self!r}` has no truth value until the program runs",
                self.span,
                help="use T.And, T.Or, T.Not or T.if_then_else",
            )
        )


def is_convertible(value: Any) -> bool:
    """Whether `convert` takes `value` as a number."""
    return (
        isinstance(value, (PrimExpr, int, float))
        or hasattr(value, "as_prim_expr")
        or (hasattr(value, "item") and getattr(value, "shape", None) == ())
    )


def convert(value: Any) -> PrimExpr:
    """Make an expression: an int is int32 if it fits, and a float is float32 if it fits."""
    if isinstance(value, PrimExpr):
        return value
    if isinstance(value, bool):
        return IntImm("bool", value)
    if isinstance(value, int):
        if -(1 << 31) <= value < 1 << 31:
            return IntImm("int32", value)
        return IntImm("int64" if value < 1 << 63 else "uint64", value)
    if isinstance(value, float):
        overflows = math.isfinite(value) and math.isinf(round_float(value, "float32"))
        return FloatImm("float64" if overflows else "float32", value)
    if isinstance(value, str):
        return StringImm(value)
    if hasattr(value, "as_prim_expr"):
        return value.as_prim_expr()
    if is_convertible(value):
        return convert(value.item())
    raise IRError(f"expected a scalar expression, not a value of type {type(value).__name__}")


def convert_all(values: Iterable[Any]) -> tuple[PrimExpr, ...]:
    return tuple([value if isinstance(value, PrimExpr) else convert(value) for value in values])


def convert_optional(value: Any) -> PrimExpr | None:
    return None if value is None else convert(value)


UNCONVERTED.update({convert: PrimExpr, convert_optional: (PrimExpr, type(None))})


@node
class PointerType(Node):
    """What a handle points at: elements of `dtype`, in a storage scope such as "shared"."""

    dtype: str = field(Role.DATA, converter=canonical_dtype)
    storage_scope: str = field(Role.DATA, default="global")


@node
class Var(PrimExpr, Variable):
    """A scalar variable. A size variable is never negative; a handle may have a pointer type."""

    name: str = field(Role.HINT)
    dtype: str = field(Role.DATA, default="int32", converter=canonical_dtype)
    pointer: PointerType | None = None
    is_size_var: bool = field(Role.DATA, default=False)

    def complete(self) -> None:
        if self.pointer is not None and self.dtype != "handle":
            raise IRError(f"only a handle has a pointer type, and `{self.name}` is {self.dtype}")

    @property
    def name_hint(self) -> str:
        return self.name

    def conform(self, value: Any) -> PrimExpr:
        return lazy.arithmetic().cast(value, self.dtype)


@node
class IntImm(PrimExpr):
    """An integer or bool constant."""

    dtype: str = field(Role.DATA, converter=canonical_dtype)
    value: int = field(Role.DATA)

    def complete(self) -> None:
        if type(self.value) is not int:
            if not hasattr(self.value, "__index__"):
                raise IRError(f"an {self.dtype} constant needs an integer, not {self.value!r}")
            set_field(self, "value", int(self.value))
        least, greatest = integer_range(self.dtype)
        if not least <= self.value <= greatest:
            shown = self.value if self.value.bit_length() < 256 else "the constant"
            raise IRError(f"{shown} does not fit in {self.dtype}, from {least} to {greatest}")
        if "x" in self.dtype:
            raise IRError(f"a constant is a scalar; broadcast it to get {self.dtype}")

    def as_attribute(self) -> Any:
        if self.dtype == "bool":
            return bool(self.value)
        return self.value if self.dtype in ("int32", "int64") else self

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0


@node
class FloatImm(PrimExpr):
    """A floating-point constant, rounded to its dtype."""

    dtype: str = field(Role.DATA, converter=canonical_dtype)
    value: float = field(Role.DATA)

    def complete(self) -> None:
        info = dtype_info(self.dtype)
        if not info.is_float or info.is_vector:
            raise IRError(f"{self.dtype} is not a scalar floating-point dtype")
        try:
            given = float(self.value)
        except (TypeError, ValueError, OverflowError):
            raise IRError(f"a {self.dtype} constant needs a number that fits in it") from None
        rounded = round_float(given, self.dtype)
        if math.isfinite(given) and not math.isfinite(rounded):
            raise IRError(f"{given} does not fit in {self.dtype}")
        set_field(self, "value", rounded)

    def __float__(self) -> float:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0


@node
class StringImm(PrimExpr):
    """A string, such as the name of an external function."""

    value: str = field(Role.DATA)
    dtype: str = field(default="handle", init=False)

    def as_attribute(self) -> str:
        return self.value


@node
class Cast(PrimExpr):
    """`value` converted to `dtype`."""

    dtype: str = field(Role.DATA, converter=canonical_dtype)
    value: PrimExpr = field(converter=convert)

    def complete(self) -> None:
        if dtype_info(self.dtype).lanes != dtype_info(self.value.dtype).lanes:
            raise IRError(f"cannot cast {self.value.dtype} to {self.dtype}: the lanes differ")


@cache
def _bool_like(dtype: str) -> str:
    info = dtype_info(dtype)
    return with_lanes("bool", info.lanes, info.scalable)


def _require_bool(value: PrimExpr, what: str) -> None:
    if dtype_info(value.dtype).kind != "bool":
        raise IRError(Diagnostic(f"{what} must be bool, not {value.dtype}", value.span))


@node
class BinaryOp(PrimExpr):
    """An operation on two values of one dtype."""

    a: PrimExpr = field(converter=convert)
    b: PrimExpr = field(converter=convert)
    dtype: str = field(init=False)

    def complete(self) -> None:
        dtype = self.a.dtype
        if dtype != self.b.dtype:
            raise IRError(f"{type(self).__name__} needs one dtype, not {dtype} and {self.b.dtype}")
        if isinstance(self, Comparison):
            dtype = _bool_like(dtype)
        elif isinstance(self, Logical):
            _require_bool(self.a, f"the operands of {type(self).__name__}")
        set_field(self, "dtype", dtype)


class Add(BinaryOp):
    __slots__ = ()


class Sub(BinaryOp):
    __slots__ = ()


class Mul(BinaryOp):
    __slots__ = ()


class Div(BinaryOp):
    """Division; for integers, rounded towards zero."""

    __slots__ = ()


class Mod(BinaryOp):
    """The remainder of `Div`, which has the sign of `a`."""

    __slots__ = ()


class FloorDiv(BinaryOp):
    __slots__ = ()


class FloorMod(BinaryOp):
    """The remainder of `FloorDiv`, which has the sign of `b`."""

    __slots__ = ()


class Min(BinaryOp):
    """The lesser value; NaN if either is NaN."""

    __slots__ = ()


class Max(BinaryOp):
    """The greater value; NaN if either is NaN."""

    __slots__ = ()


class Comparison(BinaryOp):
    __slots__ = ()


class EQ(Comparison):
    __slots__ = ()

    def __bool__(self) -> bool:
        return self.a is self.b


class NE(Comparison):
    __slots__ = ()

    def __bool__(self) -> bool:
        return self.a is not self.b


class LT(Comparison):
    __slots__ = ()


class LE(Comparison):
    __slots__ = ()


class GT(Comparison):
    __slots__ = ()


class GE(Comparison):
    __slots__ = ()


class Logical(BinaryOp):
    """A connective. Of scalars, `b` is evaluated only if `a` does not decide the result."""

    __slots__ = ()


class And(Logical):
    __slots__ = ()


class Or(Logical):
    __slots__ = ()


@node
class Not(PrimExpr):
    """The opposite of a bool."""

    a: PrimExpr = field(converter=convert)
    dtype: str = field(init=False)

    def complete(self) -> None:
        _require_bool(self.a, "the operand of Not")
        set_field(self, "dtype", self.a.dtype)


@node
class Select(PrimExpr):
    """One of two values, both of which may be evaluated."""

    condition: PrimExpr = field(converter=convert)
    true_value: PrimExpr = field(converter=convert)
    false_value: PrimExpr = field(converter=convert)
    dtype: str = field(init=False)

    def complete(self) -> None:
        _require_bool(self.condition, "the condition of Select")
        first, second = self.true_value.dtype, self.false_value.dtype
        if first != second:
            raise IRError(f"the values of Select need one dtype, not {first} and {second}")
        if dtype_info(self.condition.dtype).lanes not in (1, dtype_info(first).lanes):
            raise IRError(f"a {self.condition.dtype} condition cannot select among {first}")
        set_field(self, "dtype", first)


def _vector_of(element: PrimExpr, lanes: int, scalable: bool) -> str:
    if dtype_info(element.dtype).is_vector:
        raise IRError(f"a vector is made of scalars, not of {element.dtype}")
    if type(lanes) is not int or lanes < (1 if scalable else 2):
        raise IRError(f"a vector has a constant number of lanes, at least 2, not {lanes!r}")
    return canonical_dtype(with_lanes(element.dtype, lanes, scalable))


@node
class Ramp(PrimExpr):
    """The vector `base, base + stride, ...`; if scalable, of `lanes * T.vscale()` elements."""

    base: PrimExpr = field(converter=convert)
    stride: PrimExpr = field(converter=convert)
    lanes: int = field(Role.DATA)
    scalable: bool = field(Role.DATA, default=False)
    dtype: str = field(init=False)

    def complete(self) -> None:
        set_field(self, "dtype", _vector_of(self.base, self.lanes, self.scalable))
        set_field(self, "stride", lazy.arithmetic().cast(self.stride, self.base.dtype))


@node
class Broadcast(PrimExpr):
    """A vector with `value` in every lane."""

    value: PrimExpr = field(converter=convert)
    lanes: int = field(Role.DATA)
    scalable: bool = field(Role.DATA, default=False)
    dtype: str = field(init=False)

    def complete(self) -> None:
        set_field(self, "dtype", _vector_of(self.value, self.lanes, self.scalable))


@node
class Shuffle(PrimExpr):
    """The lanes at `indices` of the concatenated `vectors`."""

    vectors: tuple[PrimExpr, ...] = field(converter=convert_all)
    indices: tuple[PrimExpr, ...] = field(converter=convert_all)
    dtype: str = field(init=False)

    def complete(self) -> None:
        scalars = {dtype_info(vector.dtype).scalar for vector in self.vectors}
        if len(scalars) != 1 or not self.indices:
            raise IRError("Shuffle needs vectors of one element type, and at least one index")
        set_field(self, "dtype", with_lanes(scalars.pop(), len(self.indices)))


@node
class Let(PrimExpr):
    """`body`, in which `var` stands for `value`."""

    opens_scope: ClassVar[bool] = True

    var: Var = field(Role.BINDS)
    value: PrimExpr = field(converter=convert)
    body: PrimExpr = field(converter=convert)
    dtype: str = field(init=False)

    def complete(self) -> None:
        if self.var.dtype != self.value.dtype:
            raise IRError(f"`{self.var.name}` is {self.var.dtype}, its value {self.value.dtype}")
        set_field(self, "dtype", self.body.dtype)


@node
class Call(PrimExpr):
    """A call of an intrinsic, named as after `T.` ("exp"), or of another prim_func."""

    dtype: str = field(Role.DATA, converter=canonical_dtype)
    op: str | GlobalVar
    args: tuple[PrimExpr, ...] = field(converter=convert_all)
    attrs: Attrs = field(default=NO_ATTRS, converter=as_attrs)


@node
class Range(Node):
    """The integers from `min` up to, but not including, `min + extent`."""

    min: PrimExpr = field(converter=convert)
    extent: PrimExpr = field(converter=convert)

    def complete(self) -> None:
        if self.min.dtype != self.extent.dtype:
            start, extent = lazy.arithmetic().unify_indices(self.min, self.extent)
            set_field(self, "min", start)
            set_field(self, "extent", extent)

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any) -> Range:
        return Range(min_value, extent)

    @staticmethod
    def from_bounds(start: Any, stop: Any) -> Range:
        """The range `start:stop`. A `stop` written as `start + extent` keeps that extent."""
        start, stop = lazy.arithmetic().unify_indices(start, stop)
        if isinstance(start, IntImm) and (start.value == 0 or isinstance(stop, IntImm)):
            return Range(start, stop - start)
        if isinstance(stop, Add) and structural_equal(stop.a, start):
            return Range(start, stop.b)
        return Range(start, lazy.simplify_value(stop - start))

    @property
    def stop(self) -> PrimExpr:
        return self.min + self.extent


class IterKind(enum.Enum):
    """How a block uses one of its axes. The values are the names after `T.axis.`."""

    SPATIAL = "spatial"
    REDUCE = "reduce"
    SCAN = "scan"
    OPAQUE = "opaque"
    THREAD = "thread"


@node
class IterVar(ExprOperators, Node):
    """An axis of a block or of a reduction: a variable with its domain."""

    dom: Range | None
    var: Var = field(Role.MATCHES)
    kind: IterKind = field(Role.DATA, default=IterKind.SPATIAL)
    thread_tag: str = field(Role.DATA, default="")

    def as_prim_expr(self) -> PrimExpr:
        return self.var


@node
class CommReducer(Node):
    """A commutative way to combine `lhs` and `rhs` into `result`, with its identity."""

    opens_scope: ClassVar[bool] = True

    lhs: tuple[Var, ...] = field(Role.BINDS, converter=as_tuple)
    rhs: tuple[Var, ...] = field(Role.BINDS, converter=as_tuple)
    result: tuple[PrimExpr, ...] = field(converter=convert_all)
    identity_element: tuple[PrimExpr, ...] = field(converter=convert_all)


@node
class Reduce(PrimExpr):
    """One result of reducing `source` over `axis`. Only tensor expressions hold these."""

    opens_scope: ClassVar[bool] = True

    combiner: CommReducer
    source: tuple[PrimExpr, ...] = field(converter=convert_all)
    axis: tuple[IterVar, ...] = field(Role.BINDS, converter=as_tuple)
    condition: PrimExpr | None = field(default=None, converter=convert_optional)
    value_index: int = field(Role.DATA, default=0)
    init: tuple[PrimExpr, ...] = field(default=(), converter=convert_all)
    dtype: str = field(init=False)

    def complete(self) -> None:
        set_field(self, "dtype", self.source[self.value_index].dtype)
