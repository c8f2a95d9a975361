"""The tensors that a random graph has so far, each with a bound on its rounding error.

A compiler may reorder sums, fuse multiply-add and approximate `exp`. So each tensor carries a bound
on its magnitude and on its error. Steps that round take only bounded operands, discontinuous steps
(comparisons, `floor`) take only exact ones, and results are compared within the bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...analysis.arith import simplify
from ...builder import BlockBuilder
from ...ir import dtype_info, find_all, relax, structural_equal, substitute, tir
from .data import TAME_BOUND, any_array

MAX_SYMBOLIC_SIZE = 19
MAX_ELEMENTS = 3000
_MAX_BOUND = 1e4
_MAX_ERROR = 0.02

Dims = tuple[tir.PrimExpr, ...]


class Accuracy(NamedTuple):
    """Every element's magnitude is at most `bound`, and its error at most `error`."""

    bound: float = math.inf
    error: float = 0.0

    def join(self, other: Accuracy) -> Accuracy:
        """Return the accuracy of a tensor whose elements come from either."""
        return Accuracy(max(self.bound, other.bound), max(self.error, other.error))

    def rounded(self, dtype: str, times: float = 1) -> Accuracy:
        """After `times` roundings, by this compiler and by the reference."""
        return Accuracy(
            self.bound, self.error + 2 * times * self.bound * float(np.finfo(dtype).eps)
        )


class Tensor(NamedTuple):
    """A tensor whose dtype and sizes are known."""

    expr: relax.Expr
    accuracy: Accuracy = Accuracy()

    @property
    def info(self) -> Any:
        return self.expr.struct_info

    @property
    def dims(self) -> Dims:
        return self.info.dims

    @property
    def dtype(self) -> str:
        return self.info.dtype

    @property
    def is_float(self) -> bool:
        return dtype_info(self.dtype).is_float

    @property
    def defines_its_sizes(self) -> bool:
        """Whether a parameter of this shape would need nothing from outside."""
        return all(isinstance(size, (tir.IntImm, tir.Var)) for size in self.dims)

    @property
    def is_exact(self) -> bool:
        return self.accuracy.error == 0

    @property
    def is_tame(self) -> bool:
        """Whether it is bounded enough for steps that round."""
        bound, error = self.accuracy
        return self.dtype in ("float32", "float64") and bound <= _MAX_BOUND and error <= _MAX_ERROR


def greatest(size: tir.PrimExpr) -> int:
    """Return the maximum of `size`, a polynomial without negative terms."""
    sizes = dict.fromkeys(find_all(size, tir.Var), MAX_SYMBOLIC_SIZE)
    value: Any = simplify(substitute(size, sizes))
    return value.value


def element_count(dims: Sequence[tir.PrimExpr]) -> int:
    return math.prod(map(greatest, dims))


def broadcasts(first: Dims, second: Dims) -> bool:
    return all(
        tir.is_const(a, 1) or tir.is_const(b, 1) or structural_equal(a, b)
        for a, b in zip(first[::-1], second[::-1], strict=False)
    )


class NoOperand(Exception):
    """The pool has nothing that a step could work on."""


class Pool:
    """The tensors and scalars in scope, and the builder that takes the bindings."""

    def __init__(
        self,
        random: Random,
        builder: BlockBuilder,
        tensors: Sequence[Tensor],
        scalars: Sequence[relax.Var] = (),
    ) -> None:
        self.random = random
        self.builder = builder
        self.tensors = list(tensors)
        self.scalars = list(scalars)

    def inner(self, *tensors: Tensor) -> Pool:
        """A pool for a scope inside this one, which also has `tensors`."""
        return Pool(self.random, self.builder, [*self.tensors, *tensors], self.scalars)

    @property
    def sizes(self) -> list[tir.Var]:
        """The symbolic sizes that are an axis of a tensor, or the value of a scalar."""
        infos: list[Any] = [each.struct_info for each in self.scalars]
        values = [size for each in self.tensors for size in each.dims]
        values += [info.value for info in infos]
        return list(dict.fromkeys(each for each in values if isinstance(each, tir.Var)))

    def pick(self, wanted: Callable[[Tensor], Any] = lambda _: True) -> Tensor:
        """One of the tensors that are `wanted`; recent ones more often, so that chains grow."""
        fitting = [each for each in self.tensors if wanted(each)]
        if not fitting:
            raise NoOperand
        return self.random.choices(fitting, [(i + 1) ** 2 for i in range(len(fitting))])[0]

    def constant(self, shape: Sequence[int], dtype: str, edges: float = 0.0) -> Tensor:
        array = any_array(self.random, shape, dtype, edges)
        return Tensor(relax.Constant(array), Accuracy(math.inf if edges else TAME_BOUND))

    def partner(self, other: Tensor, wanted: Callable[[Tensor], Any], edges: float = 0.0) -> Tensor:
        """A second operand: a tensor or a constant of `other`'s dtype that broadcasts with it."""

        def fits(each: Tensor) -> bool:
            alike = each.dtype == other.dtype and wanted(each) and broadcasts(each.dims, other.dims)
            return alike and element_count(each.dims) <= element_count(other.dims)

        if self.random.random() < 0.7 and any(map(fits, self.tensors)):
            return self.pick(fits)
        dims = other.dims[self.random.randint(0, len(other.dims)) :]
        shape = [each.value if isinstance(each, tir.IntImm) else 1 for each in dims]
        return self.constant(shape, other.dtype, edges)

    def call(self, name: str, *operands: Any, **attributes: Any) -> relax.Var:
        """Bind a call of an operator, without offering its result to later steps."""
        arguments = [_expression(each) for each in operands]
        return self.builder.emit(ops.operator_function(name)(*arguments, **attributes))

    def add(self, expr: relax.Expr, accuracy: Accuracy) -> Tensor:
        """Offer a result to later steps, unless it has grown too large."""
        tensor = Tensor(expr, accuracy)
        if element_count(tensor.dims) <= MAX_ELEMENTS:
            self.tensors.append(tensor)
        return tensor


def _expression(operand: Any) -> Any:
    if isinstance(operand, Tensor):
        return operand.expr
    return [_expression(each) for each in operand] if isinstance(operand, list) else operand
