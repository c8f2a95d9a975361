"""`Site`, the first argument of every ATen converter, and the helpers that converters share.

After it, a converter takes the operator's arguments in the order of its schema, with the defaults
filled in. Tensors are Relax variables, and symbolic numbers are scalar expressions.
The converter returns an expression, which may be a nest of calls, or a list of expressions. Only
the results that the graph uses are emitted, and each is cast to the dtype that PyTorch traced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn

import numpy as np

from ... import ops
from ...builder import BlockBuilder
from ...ir import IRError, dtype_info, relax, tir
from ...ir.dtype import canonical_dtype
from ...ir.relax import Expr
from ...ops.elementwise.bases import tensor_info_of
from ...ops.precision import working_dtype
from ...ops.rules import analyzer_of_sizes
from ...runtime.dtypes import numpy_dtype
from .errors import TorchImportError
from .internals import parameters_of, real_tensors, torch
from .symbols import Symbols

Converter = Callable[..., Any]


class Converters(dict[str, Converter]):
    """Converters by operator, such as "add", or by overload, such as "max.dim"."""

    def of(self, *names: str) -> Callable[[Converter], Converter]:
        def record(converter: Converter) -> Converter:
            self.update(dict.fromkeys(names, converter))
            return converter

        return record


@cache
def dtype_name(dtype: Any) -> str:
    try:
        return canonical_dtype(str(dtype).removeprefix("torch."))
    except IRError:
        raise TorchImportError(f"there are no tensors of dtype {dtype}") from None


class _Memory:
    """Shows NumPy the bytes of a contiguous tensor, and keeps the tensor alive."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "shape": (tensor.nbytes,),
            "typestr": "|u1",
        }


def as_array(tensor: Any) -> np.ndarray:
    """The elements of a PyTorch tensor, which are shared if they are contiguous on the CPU.

    Unlike `Tensor.numpy`, this takes every dtype, and leaves the tensor's storage resizable.
    """
    dtype = numpy_dtype(dtype_name(tensor.dtype))
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    if not (tensor.is_cpu and tensor.is_contiguous() and tensor.data_ptr()) or tensor.is_neg():
        with real_tensors():
            copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            tensor = copy.copy_(tensor.detach())
    return np.ndarray(tensor.shape, dtype, np.asarray(_Memory(tensor)))


def arguments_of(node: Any) -> list[Any]:
    """The arguments of a node in the order of its operator's schema, with defaults filled in."""
    later = parameters_of(node.target)[len(node.args) :]
    return [*node.args, *[node.kwargs.get(name, default) for name, default in later]]


def dims_of(tensor: Expr) -> list[tir.PrimExpr]:
    dims = tensor_info_of(tensor).dims
    if dims is None:
        raise TorchImportError("the sizes of operands cannot be shown to agree")
    return list(dims)


def rank_of(tensor: Expr) -> int:
    return tensor_info_of(tensor).ndim


def dtype_of(tensor: Expr) -> str:
    return tensor_info_of(tensor).dtype


def permuted(tensor: Expr, order: Sequence[int]) -> Expr:
    return tensor if list(order) == sorted(order) else ops.permute_dims(tensor, order)


def unpermuted(tensor: Expr, order: Sequence[int]) -> Expr:
    """The inverse of `permuted`."""
    return permuted(tensor, np.argsort(order).tolist())


def positions_along(tensor: Expr, axis: int) -> Expr:
    """The indices of an axis, in a shape that broadcasts along that axis of `tensor`."""
    size = dims_of(tensor)[axis]
    return ops.reshape(ops.arange(size), [size] + [1] * (~axis % rank_of(tensor)))


def with_an_axis(tensor: Expr) -> Expr:
    """PyTorch lets a tensor without axes have an axis 0, of size 1."""
    return tensor if rank_of(tensor) else ops.reshape(tensor, [1])


@dataclass(frozen=True)
class Site:
    """One node of the graph, with what PyTorch knows about its result."""

    node: Any
    builder: BlockBuilder
    symbols: Symbols
    value_of: Callable[[Any], Any]
    """Gives what an earlier node of the graph was translated to."""

    def _result(self, position: int) -> Any:
        result = self.node.meta["val"]
        return result[position] if isinstance(result, (tuple, list)) else result

    @property
    def dtype(self) -> str:
        """That of the result, or of the first of several; for a complex one, that of its parts."""
        return dtype_name(self._result(0).dtype.to_real())

    @property
    def dims(self) -> list[tir.PrimExpr]:
        return self.dims_at(0)

    def dims_at(self, position: int) -> list[tir.PrimExpr]:
        return self.symbols.dims(self._result(position))

    def traced(self, position: int) -> Any:
        """The argument at `position` as PyTorch traced it."""
        return torch.fx.node.map_arg(arguments_of(self.node)[position], lambda x: x.meta["val"])

    def common_dtype(self) -> str:
        """The dtype to which PyTorch promotes the first two arguments, tensors or numbers."""
        # A symbolic number promotes as a plain one of its kind does.
        plain = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        operands = [plain.get(type(each), each) for each in map(self.traced, (0, 1))]
        return dtype_name(torch.result_type(*operands))

    def tensor(self, value: Any, dtype: str | None = None) -> Expr:
        """A tensor or a number as a tensor of `dtype`; by default, of that of the result."""
        dtype = dtype or self.dtype
        if isinstance(value, Expr):
            return value if dtype_of(value) == dtype else value.astype(dtype)
        if isinstance(value, tir.PrimExpr):
            return ops.full((), value, dtype)
        with np.errstate(all="ignore"):
            return relax.const(np.asarray(value).astype(numpy_dtype(dtype)))

    def wide(self, value: Any) -> Expr:
        """`self.tensor(value)`, but in float32 if the result is a narrower float.

        A converter that takes several steps computes with these, so that it rounds only once.
        """
        is_float = dtype_info(self.dtype).is_float
        return self.tensor(value, working_dtype(self.dtype) if is_float else None)

    def from_front(self, indices: Expr, size: Any) -> Expr:
        """For an operator that refuses negative indices: `indices`, with those out of bounds.

        Weft's operators would count them from the end.
        """
        indices = self.tensor(indices, "int64")
        return ops.where(indices < 0, self.tensor(size, "int64"), indices)

    def require(self, condition: Any, message: str) -> None:
        """Stop the program unless `condition` holds: a scalar, or every element of a tensor."""
        if isinstance(condition, Expr):
            condition = self.tensor(condition, "bool")
            condition = ops.min(condition) if rank_of(condition) else condition
        else:
            condition = tir.cast(condition, "bool")
            if analyzer_of_sizes(condition).can_prove(condition):
                return
            condition = relax.PrimValue(condition)
        text = message.replace("{", "{{").replace("}", "}}")
        self.builder.emit(ops.assert_op(condition, format=text), "_")

    def full(self, dims: Sequence[Any], value: Any, dtype: str | None = None) -> Expr:
        return ops.full(dims, self.tensor(value, dtype), dtype or self.dtype)

    def constant(self, value: Any, what: str) -> Any:
        """A number, or a list of them, that must be known now."""
        items = value if isinstance(value, (tuple, list)) else [value]
        if any(isinstance(each, tir.PrimExpr) for each in items):
            self.refuse(f"needs a constant {what}")
        return value

    def refuse(self, problem: str) -> NoReturn:
        raise TorchImportError(f"{self.node.target} {problem}")
