"""The values that a model's methods work on. Each wraps a Relax expression."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from numbers import Number
from typing import Any, NoReturn

import numpy as np

from .. import ops, runtime
from ..builder import BlockBuilder
from ..ir import Diagnostic, relax, tir
from ..ir.dtype import canonical_dtype
from ..runtime.tensors import as_tensor, host_array
from .tracing import current_trace, emitting, named_size, numbered, user_span
from .tree import ModelError

IntExpr = int | tir.PrimExpr

_NARROWER = {"float64": "float32", "int64": "int32"}
_defaults = {"dtype": "float32"}


def get_default_dtype() -> str:
    """The dtype of parameters that are given none: "float32", unless it has been set."""
    return _defaults["dtype"]


def set_default_dtype(dtype: str) -> None:
    """Set the dtype of the parameters that are made from now on without one.

    Args:
        dtype: The new default.
    """
    _defaults["dtype"] = canonical_dtype(dtype)


def tensor_info(
    shape: Iterable[IntExpr | str], dtype: str, size_named: Callable[[str], tir.Var] = named_size
) -> relax.TensorStructInfo:
    """The struct info for a shape in which a string names a symbolic size."""
    sizes = [size_named(size) if isinstance(size, str) else size for size in shape]
    if any(isinstance(size, int) and size < 0 for size in sizes):
        hint = 'name a size that varies with a string, such as "n"'
        raise ModelError(
            Diagnostic(f"a tensor cannot have the shape {sizes}", user_span(), help=hint)
        )
    return relax.TensorStructInfo(sizes, dtype)


def _binary(operator: str, name: str, reflected: bool = False) -> Any:
    def apply(self: Tensor, other: Any) -> Tensor:
        if isinstance(other, tir.PrimExpr):
            other = ops.full((), other, self.dtype)
        operands = (other, self) if reflected else (self, other)
        return wrap_nested(getattr(ops, operator)(*unwrap(operands)), name)

    return apply


def _equality(operator: str) -> Any:
    elementwise = _binary(operator, operator)

    def apply(self: Tensor, other: Any) -> Any:
        is_operand = isinstance(other, (Tensor, Number, tir.PrimExpr))
        is_exporting = BlockBuilder.current() is not None
        return elementwise(self, other) if is_operand and is_exporting else NotImplemented

    return apply


class Tensor:
    """A symbolic tensor. It has a shape and a dtype, and operating on it emits a binding.

    Python's arithmetic and comparisons broadcast, and take numbers and sizes too. As in PyTorch,
    `==` in a model's methods compares elements, and `is` compares identity.

    Examples:
        >>> run(lambda x: x[:, -1] * 2 + 1, [[1, 2], [3, 4]])
        [5.0, 9.0]
    """

    # Makes NumPy's arrays and scalars defer to the reflected operators.
    __array_ufunc__ = None

    def __init__(self, *, _expr: relax.Expr) -> None:
        info = _expr.struct_info
        if not isinstance(info, relax.TensorStructInfo) or info.dims is None:
            message = f"an nn.Tensor has a known shape, but this value is {info!r}"
            hint = "name the sizes with the builder's `match_cast`"
            raise ModelError(Diagnostic(message, user_span(), help=hint))
        self._value = _expr
        self._info = info

    @property
    def _expr(self) -> relax.Expr:
        return self._value

    @staticmethod
    def from_const(data: Any, dtype: str | None = None) -> Tensor:
        """Make a constant tensor.

        Args:
            data: An array with the elements.
            dtype: The tensor's dtype. By default it is the array's, except that float64 and int64
                become float32 and int32.
        """
        array = host_array(data)
        dtype = dtype or _NARROWER.get(array.dtype.name)
        # Unlike an array, a list of integers that do not fit is an error.
        return Tensor(_expr=relax.const(array.tolist() if dtype == "int32" else array, dtype))

    @staticmethod
    def from_scalar(data: int | float, dtype: str) -> Tensor:
        """Make a constant tensor that has no axes.

        Args:
            data: Its element.
            dtype: Its dtype.
        """
        return Tensor(_expr=relax.const(data, dtype))

    @staticmethod
    def from_struct_info(struct_info: relax.TensorStructInfo, name: str = "tensor") -> Tensor:
        """Make a placeholder from struct info.

        Args:
            struct_info: Its shape and dtype.
            name: The name of its variable.
        """
        return Tensor(_expr=relax.Var(name, struct_info))

    from_ty = from_struct_info

    @staticmethod
    def placeholder(shape: Sequence[IntExpr | str], dtype: str, name: str = "tensor") -> Tensor:
        """A tensor without a value, which describes an output of a kernel or an extern function.

        Args:
            shape: Its sizes. A string names a symbolic size.
            dtype: Its dtype.
            name: The name of its variable.
        """
        return Tensor.from_struct_info(tensor_info(shape, dtype), name)

    @property
    def shape(self) -> list[Any]:
        """The sizes: an `int` for each constant one, and an expression for each symbolic one."""
        dims = self._info.dims or ()
        return [size.value if isinstance(size, tir.IntImm) else size for size in dims]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._info.ndim

    @property
    def dtype(self) -> str:
        """The type of the elements."""
        return self._info.dtype

    def __repr__(self) -> str:
        return f'Tensor([{", ".join(map(str, self.shape))}], "{self.dtype}")'

    def __bool__(self) -> bool:
        message = "a symbolic tensor has no truth value while the model is exported"
        hint = "choose elements with `op.where`, or test `is not None`"
        raise ModelError(Diagnostic(message, user_span(), help=hint))

    __add__ = __radd__ = _binary("add", "add")
    __mul__ = __rmul__ = _binary("multiply", "mul")
    __sub__, __rsub__ = _binary("subtract", "subtract"), _binary("subtract", "subtract", True)
    __truediv__, __rtruediv__ = _binary("divide", "divide"), _binary("divide", "divide", True)
    __pow__, __matmul__ = _binary("power", "power"), _binary("matmul", "matmul")
    __lt__, __le__ = _binary("less", "less"), _binary("less_equal", "less_equal")
    __gt__, __ge__ = _binary("greater", "greater"), _binary("greater_equal", "greater_equal")
    __eq__: Any = _equality("equal")
    __ne__: Any = _equality("not_equal")
    __hash__ = object.__hash__
    maximum, minimum = _binary("maximum", "maximum"), _binary("minimum", "minimum")

    def __neg__(self) -> Tensor:
        return wrap_nested(ops.negative(self._expr), "neg")

    def __getitem__(self, index: Any) -> Tensor:
        """NumPy's indexing, with integers, sizes, slices, `None`, `...` and integer tensors."""
        key = tuple(unwrap(index)) if isinstance(index, tuple) else unwrap(index)
        return wrap_nested(self._expr[key], "index")

    def __iter__(self) -> NoReturn:
        hint = "cut it with `op.split`, or index it"
        raise ModelError(
            Diagnostic(f"cannot unpack {self!r}: it is one tensor", user_span(), help=hint)
        )

    def astype(self, dtype: str) -> Tensor:
        """Convert the elements to another type.

        Args:
            dtype: The new type. If the tensor has it already, the tensor itself is returned.
        """
        if canonical_dtype(dtype) == self.dtype:
            return self
        return wrap_nested(ops.astype(self._expr, dtype), "astype")

    def reshape(self, *shape: Any) -> Tensor:
        """Give the same elements another shape.

        Args:
            *shape: The new sizes, of which one may be -1.
        """
        return wrap_nested(ops.reshape(self._expr, _listed(shape)), "reshape")

    def permute_dims(self, *axes: Any) -> Tensor:
        """Reorder the axes.

        Args:
            *axes: The present position of each axis, in the new order. By default they are
                reversed.
        """
        return wrap_nested(ops.permute_dims(self._expr, _listed(axes) or None), "permute_dims")

    def repeat(self, repeats: int, axis: int | None = None) -> Tensor:
        """Repeat each element along an axis.

        Args:
            repeats: How many times each element appears.
            axis: The axis. With None, the tensor is flattened first.
        """
        return wrap_nested(ops.repeat(self._expr, repeats, axis), "repeat")


def _listed(items: tuple[Any, ...]) -> list[Any]:
    """The items of `f(a, b)` or of `f([a, b])`."""
    return list(items[0] if len(items) == 1 and isinstance(items[0], (list, tuple)) else items)


class Parameter(Tensor):
    """A weight. It becomes a parameter of the exported functions, and may hold its value.

    Args:
        shape: Its sizes. A string names a symbolic size, which all parameters share.
        dtype: Its dtype, by default `get_default_dtype()`.

    Attributes:
        attrs: A dictionary for your own notes on this parameter.
    """

    def __init__(self, shape: Sequence[IntExpr | str], dtype: str | None = None) -> None:
        super().__init__(_expr=relax.Var("param", tensor_info(shape, dtype or get_default_dtype())))
        self._data: runtime.Tensor | None = None
        self.attrs: dict[str, Any] = {}

    @property
    def _expr(self) -> relax.Expr:
        trace = current_trace()
        if trace is None:
            return self._value
        if self not in trace.parameters:
            message = f"the function that is being exported is not given this parameter, {self!r}"
            hint = (
                "make it in `__init__` and keep it in an attribute, a ModuleList or a "
                'ParameterList, not a plain list; the "param_mode" must not be "none"'
            )
            raise ModelError(Diagnostic(message, user_span(), help=hint))
        return trace.parameters[self]

    @property
    def data(self) -> runtime.Tensor | None:
        """The value, or None. It can be set to any array of the same shape and dtype."""
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        value = None if data is None else as_tensor(data)
        if value is not None and not (self.fits(value.shape) and value.dtype == self.dtype):
            message = (
                f"{self!r} cannot hold an array of shape {value.shape} and dtype {value.dtype}"
            )
            raise ModelError(Diagnostic(message, user_span()))
        self._data = value

    def fits(self, shape: Sequence[int]) -> bool:
        """Tell whether an array of some shape has this parameter's rank and constant sizes.

        Args:
            shape: The array's shape.
        """
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == self.ndim and all(type(own) is not int or own == n for own, n in pairs)

    def to(self, dtype: str | None = None) -> None:
        """Change the parameter's dtype, and convert its value if it has one.

        Args:
            dtype: The new dtype. None changes nothing.
        """
        if dtype is None or canonical_dtype(dtype) == self.dtype:
            return
        self._info = self._info.replace(dtype=dtype)
        self._value = relax.Var("param", self._info)
        if self._data is not None:
            self._data = runtime.empty(self._data.shape, self.dtype).copyfrom(self._data)


class Object:
    """A value that is not a tensor, such as a KV cache. Subclass it to give it methods."""

    def __init__(self, *, _expr: relax.Expr, _name: str) -> None:
        if not isinstance(_expr, relax.Var):
            with emitting() as builder:
                _expr = builder.emit(_expr, _name)
        self._expr = _expr


def unwrap(value: Any) -> Any:
    """`value` with each tensor or object, also in lists and tuples, as its Relax expression."""
    if isinstance(value, (Tensor, Object)):
        return value._expr
    if isinstance(value, (tuple, list)):
        return [unwrap(each) for each in value]
    return value.item() if isinstance(value, np.generic) else value


def wrap_nested(expr: relax.Expr, name: str) -> Any:
    """Bind a Relax expression in the function that is being exported.

    Args:
        expr: A tensor, or a tuple of tensors and further tuples.
        name: The name of the new variable.

    Returns:
        A `Tensor`, or a tuple with the same nesting as `expr`.

    Examples:
        >>> run(lambda x: op.wrap_nested(weft.ops.abs(x._expr), "abs"), [-1, 2])
        [1.0, 2.0]
    """
    with emitting() as builder:
        var = expr if isinstance(expr, relax.DataflowVar) else builder.emit(expr, numbered(name))
    if isinstance(var.struct_info, relax.TupleStructInfo):
        return tuple(wrap_nested(field, f"{name}_{index}") for index, field in enumerate(var))
    return Tensor(_expr=var)
