"""`Node`, the first argument of every ONNX converter. It describes the node and emits calls.

After it, a converter takes the node's inputs in order, and its attributes as keywords.
A tensor is a Relax expression, a sequence is a list of them, and an omitted input is None.
The converter returns its output, or a tuple of several. An output may be a nest of calls, which is
emitted only if the graph uses that output.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

from ... import ops
from ...ir import relax, tir
from ...ir.relax import Expr
from ...ops.elementwise.bases import tensor_info_of
from ...ops.rules import Dims
from ..composite_ops import widened
from .emitter import Emitter
from .errors import ONNXError

Subgraph = Callable[[Sequence[Any]], list[Any]]
"""An attribute that is a graph: given its inputs, it emits its nodes and gives its outputs."""


@dataclass(frozen=True)
class Node:
    """The node that is being converted."""

    emitter: Emitter
    version: int
    """The opset in which the operator last changed, up to the model's."""
    outputs: Sequence[str]
    is_read: bool
    """Whether other nodes take an output, which must then have a fixed rank."""

    def wants(self, position: int) -> bool:
        """Whether the graph names an optional output."""
        return position < len(self.outputs) and bool(self.outputs[position])

    def emit(self, value: Any) -> Any:
        return self.emitter.emit(value)

    def dims(self, tensor: Expr) -> Dims:
        dims = tensor_info_of(self.emit(tensor)).dims
        if dims is None:
            raise ONNXError("the number of an input's axes depends on a branch")
        return dims

    def rank(self, tensor: Expr) -> int:
        return len(self.dims(tensor))

    def dtype(self, tensor: Expr) -> str:
        return tensor_info_of(self.emit(tensor)).dtype

    def axis(self, axis: int, rank: int) -> int:
        """`axis` counted from the front."""
        if not -rank <= axis < rank:
            raise ONNXError(f"there is no axis {axis} among {rank}")
        return axis % rank

    def ints(self, values: Any, what: str) -> list[int]:
        """The integers of an attribute, or of the constant input that later opsets have for it."""
        if isinstance(values, Expr):
            values = self.emitter.constant_value(values, what).ravel()
        return [int(each) for each in values]

    def number(self, value: Expr | None) -> Any:
        """The element of a constant that has one, or else None."""
        leaf = None if value is None else self.emit(value)
        if isinstance(leaf, relax.Constant) and leaf.data.numpy().size == 1:
            return leaf.data.numpy().item()
        return None

    def is_known(self, *tensors: Any) -> bool:
        """Whether all elements are constants or symbolic sizes; what is no tensor is known."""
        leaves = [self.emit(each) for each in tensors if isinstance(each, Expr)]
        return all(self.emitter.known(leaf) is not None for leaf in leaves)

    def sizes(self, values: Any) -> list[tir.PrimExpr]:
        """The elements of an integer tensor or an attribute. Unless known, none may be negative."""
        if isinstance(values, Expr):
            return self.emitter.sizes(values)
        return [tir.cast(each, "int64") for each in values]

    def vector(self, sizes: Any) -> Expr:
        """An int64 vector of numbers or symbolic sizes, unless `sizes` is a tensor already."""
        return sizes.astype("int64") if isinstance(sizes, Expr) else self.emitter.from_sizes(sizes)

    def scalar(self, size: Any, dtype: str = "int64") -> Expr:
        """A size, or the one element of a tensor, as a tensor without axes."""
        if isinstance(size, Expr):
            return self.reshape(size, []).astype(dtype)
        return self.emitter.from_sizes([size], ()).astype(dtype)

    def reshape(self, tensor: Expr, dims: Sequence[Any]) -> Expr:
        """`R.reshape`, where a zero is a size like any other."""
        return ops.reshape(tensor, relax.ShapeExpr(dims))

    def along(self, vector: Expr, axis: int, rank: int) -> Expr:
        """A vector, shaped to broadcast along one axis of a tensor."""
        return ops.expand_dims(vector, range(self.axis(axis, rank) + 1 - rank, 0))


def is_half(value: Any) -> bool:
    """Whether `value` is a tensor of 16-bit floats."""
    return isinstance(value, Expr) and tensor_info_of(value).dtype in ("float16", "bfloat16")


def in_float32(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Make a converter of several steps compute half floats in float32, and round only once.

    Its float32 results get the dtype of the first input.
    """

    @wraps(convert)
    def convert_widened(node: Node, first: Expr, *others: Any, **attributes: Any) -> Any:
        if not is_half(first):
            return convert(node, first, *others, **attributes)
        inputs = [node.emit(widened(x)) if is_half(x) else x for x in (first, *others)]

        def narrowed(x: Expr) -> Expr:
            return x.astype(node.dtype(first)) if node.dtype(x) == "float32" else x

        result = convert(node, *inputs, **attributes)
        return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

    return convert_widened


def refuse_if_given(**uses: Any) -> None:
    """Refuse, by its name, each input that is present and each attribute that is not zero."""
    for name, value in uses.items():
        if value:
            raise ONNXError(f"`{name}` is not supported")
