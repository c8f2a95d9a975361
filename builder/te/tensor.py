"""Tensors, and the stages that produce them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...ir import IRError, Role, field, node, tir
from ...ir.tir.expr import ExprOperators


def as_index(value: Any) -> tir.PrimExpr:
    """A size or an index. Constants are int64; other expressions keep their dtype."""
    if type(value) is int:
        return tir.IntImm("int64", value)
    value = tir.convert(value)
    return tir.cast(value, "int64") if isinstance(value, tir.IntImm) else value


def as_shape(sizes: Any) -> tuple[tir.PrimExpr, ...]:
    return tuple(map(as_index, sizes if isinstance(sizes, Iterable) else (sizes,)))


class Check(NamedTuple):
    """A condition that must hold at every point of `axes` when the kernel runs."""

    condition: tir.PrimExpr
    message: str
    axes: tuple[tir.IterVar, ...] = ()


@dataclass(frozen=True, eq=False)
class Stage:
    """The computation that fills `outputs`. This base class is a placeholder for an input."""

    name: str
    outputs: tuple[tir.Buffer, ...]

    def output(self, index: int) -> Tensor:
        return Tensor(self, index)


@dataclass(frozen=True, eq=False)
class ComputeStage(Stage):
    """Each output's element at `axis` is the matching expression of `body`."""

    axis: tuple[tir.IterVar, ...]
    body: tuple[tir.PrimExpr, ...]
    attrs: Mapping[str, Any]
    expand: Callable[..., Any] | None = None
    """If set, readers inline an element by calling this, and the tensor is never stored."""

    @property
    def reduce_axis(self) -> tuple[tir.IterVar, ...]:
        first = self.body[0]
        return first.axis if isinstance(first, tir.Reduce) else ()


@dataclass(frozen=True, eq=False)
class ExternStage(Stage):
    """The outputs are written by a statement."""

    inputs: tuple[Tensor, ...]
    body: tir.Stmt
    attrs: Mapping[str, Any]


class ScanStage(ExternStage):
    """The outputs are those of a recurrence over their first axis."""


def _elementwise(name: str, reflected: bool = False) -> Any:
    def apply(self: Tensor, other: Any) -> Any:
        from .broadcast import broadcast_map

        combine = getattr(ExprOperators, f"__{name}__")
        operands = (other, self) if reflected else (self, other)
        if not self.shape and not isinstance(other, Tensor):
            return combine(*tir.arithmetic.unify(*operands))
        return broadcast_map(lambda *x: combine(*tir.arithmetic.unify(*x)), operands, f"T_{name}")

    return apply


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A symbolic tensor, as `placeholder` and `compute` return it.

    Indexing it gives an expression for one element. Arithmetic on whole tensors broadcasts.

    Args:
        op: The stage that computes it.
        value_index: Which of the stage's results it is.
    """

    op: Stage
    value_index: int = 0
    checks: tuple[Check, ...] = ()
    """The conditions that are checked before this tensor is computed or read."""

    __add__, __radd__ = _elementwise("add"), _elementwise("add", True)
    __sub__, __rsub__ = _elementwise("sub"), _elementwise("sub", True)
    __mul__, __rmul__ = _elementwise("mul"), _elementwise("mul", True)
    __truediv__, __rtruediv__ = _elementwise("truediv"), _elementwise("truediv", True)

    def __neg__(self) -> Any:
        return self * -1

    def astype(self, dtype: str) -> Tensor:
        """Return a tensor whose elements are these, converted to another type.

        Args:
            dtype: The new type.
        """
        from .broadcast import broadcast_map

        return broadcast_map(lambda element: tir.cast(element, dtype), [self], "T_cast")

    @property
    def buffer(self) -> tir.Buffer:
        """The buffer that holds the elements in the generated kernel."""
        return self.op.outputs[self.value_index]

    @property
    def name(self) -> str:
        """The name of the buffer."""
        return self.buffer.name

    @property
    def shape(self) -> tuple[tir.PrimExpr, ...]:
        """The size of each axis."""
        return self.buffer.shape

    @property
    def dtype(self) -> str:
        """The type of the elements."""
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.buffer.shape)

    def __call__(self, *indices: Any) -> tir.PrimExpr:
        where = tuple(map(as_index, indices))
        expand = self.op.expand if isinstance(self.op, ComputeStage) else None
        if expand is not None and not self.checks and len(where) == self.ndim:
            return tir.convert(expand(*where))
        return TensorLoad(self.buffer, where, producer=self)

    def __getitem__(self, key: Any) -> Any:
        indices = tuple(key) if isinstance(key, (tuple, list)) else (key,)
        return _Slice(self, indices) if len(indices) < self.ndim else self(*indices)

    def __iter__(self) -> Any:
        # Without this, Python would iterate by `__getitem__` for ever.
        raise IRError(f"cannot iterate over tensor `{self.name}`")

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.shape}, {self.dtype!r})"


class _Slice:
    """A tensor with its leading indices given, as in `A[i][j]`."""

    def __init__(self, tensor: Tensor, leading: tuple[Any, ...]) -> None:
        self._tensor = tensor
        self._leading = leading

    def __getitem__(self, key: Any) -> Any:
        return self._tensor[self._leading + (key if isinstance(key, tuple) else (key,))]


@node
class TensorLoad(tir.BufferLoad):
    """A load that records its tensor, so that a kernel's stages can be discovered."""

    producer: Tensor = field(Role.HINT, kw_only=True)
