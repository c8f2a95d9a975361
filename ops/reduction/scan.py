"""Cumulative sums, products and extrema, and multinomial sampling from a cumulative sum."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ... import ops
from ...analysis.summation import SUM_BLOCKING, carry
from ...builder import te
from ...builder.te.loops import Local, grid, let, store, when
from ...ir import dtype_info, node, tir
from ...ir.node import set_field
from ...ir.relax import Expr, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr, highest, lowest
from ..attributes import DType, python_value
from ..base import TypedOperator
from ..elementwise.arithmetic import LogAddExp
from ..elementwise.bases import shape_of, tensor_info_of
from ..manipulation.gather import bounds_check, checked_indices, from_front
from ..manipulation.reshape import flattened
from ..parallel.scans import running
from ..precision import long_sum_dtype, narrowed, widen, widen_array, working_dtype
from ..rules import (
    normalize_axis,
    product,
    replaced,
    require,
    require_equal,
    require_float,
    require_integer,
    require_rank,
    tensor_info,
    with_dtype,
)

_STRIP = 512
"""A scan down the columns takes this many side by side, so that it reads along memory."""
_NARROWEST_STRIP = 8
"""Fewer columns go one by one: their running results would pass through memory, under a mask."""


class _Lines(NamedTuple):
    """Up to `width` lines that a scan goes along together."""

    width: int
    number: PrimExpr
    """How many lines there are, which in the last strip may be less than `width`."""
    length: PrimExpr
    """How many terms each line has."""
    term: Callable[[PrimExpr, PrimExpr], PrimExpr]
    """Gives the term of a line at a position."""
    visit: Callable[[PrimExpr, PrimExpr, PrimExpr], Any]
    """Gives the statements for a line, a position and the running result there."""

    def each(self, body: Callable[[PrimExpr], Any]) -> Any:
        return body(tir.const(0, "int64")) if self.width == 1 else grid([self.number], body, "line")

    @staticmethod
    def single(
        length: PrimExpr, term: Callable[..., PrimExpr], visit: Callable[..., Any]
    ) -> _Lines:
        """One line, whose `term` and `visit` take no line's number."""
        return _Lines(1, tir.const(1), length, lambda _, k: term(k), lambda _, *rest: visit(*rest))

    def only(self, line: PrimExpr) -> _Lines:
        return _Lines.single(self.length, partial(self.term, line), partial(self.visit, line))

    def variable(self, name: str, dtype: str, value: Any) -> tuple[tir.Buffer, list[Any]]:
        """A buffer with an element for each line, and the statements that declare it."""
        cells = tir.decl_buffer([self.width], working_dtype(dtype), name, scope="local")
        return cells, [tir.AllocBuffer(cells), self.each(lambda j: store(cells, [j], value))]


@node
class _Scan(TypedOperator):
    ufunc: ClassVar[np.ufunc]
    combine: ClassVar[Any]
    lowers_for_devices = True

    axis: int | None = None
    dtype: DType | None = None
    exclusive: bool | None = False

    def normalize(self) -> None:
        set_field(self, "exclusive", bool(self.exclusive))

    def identity(self, dtype: str) -> Any:
        """The result for no elements."""
        return self.ufunc.identity

    def running_dtype(self, terms: np.ndarray, axis: int) -> Any:
        """The dtype in which NumPy keeps the running result."""
        return terms.dtype

    def run_over(self, lines: _Lines, dtype: str) -> list[Any]:
        """Statements that combine the terms of `lines`, and visit the running result at each."""
        total, start = lines.variable("total", dtype, self.identity(dtype))

        def step(j: PrimExpr, k: PrimExpr) -> list[Any]:
            add = store(total, [j], self.combine(total[j], lines.term(j, k)))
            seen = lines.visit(j, k, total[j])
            return [seen, add] if self.exclusive else [add, seen]

        return [start, grid([lines.length], lambda k: lines.each(lambda j: step(j, k)), "k")]

    def infer(self, data: TensorStructInfo) -> StructInfo:
        dtype = self.dtype or data.dtype
        if self.axis is None:
            return tensor_info(None if data.dims is None else [product(data.dims)], dtype, 1)
        if data.ndim != -1:
            normalize_axis(self, self.axis, data.ndim)
        return with_dtype(data, dtype)

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        dtype = working_dtype(self.dtype or data.dtype.name)
        terms = widen_array(data).astype(dtype)
        terms, axis = (terms.ravel(), 0) if self.axis is None else (terms, self.axis)
        if self.exclusive:
            shifted = np.insert(terms, 0, self.identity(self.dtype or data.dtype.name), axis)
            terms = np.delete(shifted, -1, axis)
        return self.ufunc.accumulate(terms, axis, self.running_dtype(terms, axis))

    def lower(self, data: te.Tensor, on_device: bool = False) -> te.Tensor:
        dtype = self.dtype or data.dtype
        terms = flattened(data) if self.axis is None else data
        axis = (self.axis or 0) % terms.ndim
        if on_device:
            return narrowed(self._in_parallel(terms, axis, dtype), dtype)

        columns = terms.shape[-1]
        most = columns.value if isinstance(columns, tir.IntImm) else _STRIP
        width = 1 if axis == terms.ndim - 1 or most < _NARROWEST_STRIP else min(most, _STRIP)

        def scan_strip(result: tir.Buffer, outer: Sequence[PrimExpr]) -> list[Any]:
            def at(j: PrimExpr, k: PrimExpr) -> list[PrimExpr]:
                line = outer if width == 1 else [*outer[:-1], outer[-1] * width + j]
                return [*line[:axis], k, *line[axis:]]

            lines = _Lines(
                width,
                tir.const(1) if width == 1 else tir.minimum(columns - outer[-1] * width, width),
                terms.shape[axis],
                lambda j, k: terms(*at(j, k)).astype(working_dtype(dtype)),
                lambda j, k, total: store(result, at(j, k), total),
            )
            together = self.run_over(lines, dtype)
            if width == 1 or isinstance(columns, tir.IntImm):
                return together
            apart = lines.each(lambda j: self.run_over(lines.only(j), dtype))
            return [when(columns < _NARROWEST_STRIP, apart, together)]

        def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
            strips = replaced(terms.shape, axis)
            if width > 1:
                strips[-1] = tir.ceildiv(columns, width)
            return grid(strips, lambda *outer: scan_strip(outputs[0], outer))

        return te.extern(terms.shape, [], body, self.name, dtype)

    def _in_parallel(self, terms: te.Tensor, axis: int, dtype: str) -> te.Tensor:
        wide = working_dtype(dtype)

        def term(*i: PrimExpr) -> PrimExpr:
            if not self.exclusive:
                return terms(*i).astype(wide)
            earlier = terms(*replaced(i, axis, i[axis] - 1)).astype(wide)
            return tir.if_then_else(i[axis] > 0, earlier, tir.cast(self.identity(dtype), wide))

        return running(self.combine, terms.shape, axis, term, self.name)

    def sum_of_later(self, values: Expr) -> Expr:
        """For each input element, sum `values` over the results that include it."""
        axis = self.axis or 0
        return ops.flip(ops.cumsum(ops.flip(values, axis), axis, exclusive=self.exclusive), axis)

    def like(self, gradient: Expr, data: Expr) -> tuple[Expr | None]:
        """`gradient` with the shape and the dtype of `data`."""
        if self.axis is None:
            gradient = ops.reshape(gradient, shape_of(data))
        dtype = tensor_info_of(data).dtype
        if not dtype_info(dtype).is_float:
            return (None,)
        return (gradient.astype(dtype) if self.dtype else gradient,)


class CumSum(_Scan):
    """The running sum along `axis` (None: flattened); `exclusive` leaves the element out."""

    name = "cumsum"
    ufunc = np.add
    combine = staticmethod(tir.add)

    def running_dtype(self, terms: np.ndarray, axis: int) -> Any:
        return long_sum_dtype(terms, terms.shape[axis])

    def run_over(self, lines: _Lines, dtype: str) -> list[Any]:
        count, length = lines.length, SUM_BLOCKING.length
        is_short = isinstance(count, tir.IntImm) and count.value <= SUM_BLOCKING.short
        if is_short or not dtype_info(dtype).is_float:
            return super().run_over(lines, dtype)
        total, start_total = lines.variable("total", dtype, 0)
        part, start_part = lines.variable("partial", dtype, 0)

        def step(j: PrimExpr, k: PrimExpr) -> list[Any]:
            add = store(part, [j], part[j] + lines.term(j, k))
            seen = lines.visit(j, k, total[j] + part[j])
            return [seen, add] if self.exclusive else [add, seen]

        def carry_over(j: PrimExpr) -> tir.Stmt:
            rounded, error = carry(total[j], part[j])
            return let("error", error, lambda e: [store(total, [j], rounded), store(part, [j], e)])

        def block(number: PrimExpr) -> list[Any]:
            first = number * length
            steps = [tir.minimum(count - first, length)]
            sums = grid(steps, lambda k: lines.each(lambda j: step(j, first + k)), "k")
            return [sums, lines.each(carry_over)]

        return [start_total, start_part, grid([tir.ceildiv(count, length)], block, "block")]

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr | None]:
        return self.like(self.sum_of_later(upstream), data)


class CumProd(_Scan):
    """The running product, as `R.cumsum` is the running sum."""

    name = "cumprod"
    ufunc = np.multiply
    combine = staticmethod(tir.multiply)

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr | None]:
        scan = self.replace(axis=self.axis or 0)
        x = ops.flatten(data) if self.axis is None else data
        x = x.astype(self.dtype) if self.dtype else x
        # Each product is divided by its own factor, except the first zero, which is left out.
        is_zero = ops.equal(x, 0)
        is_first_zero = ops.logical_and(
            is_zero, ops.equal(ops.cumsum(is_zero, scan.axis, "int64"), 1)
        )
        divided = self.sum_of_later(upstream * scan(x)) / ops.where(is_zero, 1, x)
        left_out = self.sum_of_later(upstream * scan(ops.where(is_first_zero, 1, x)))
        return self.like(ops.where(is_first_zero, left_out, divided), data)


class CumMax(_Scan):
    """The running maximum, as `R.cumsum` is the running sum. It is NaN from the first NaN on."""

    name = "cummax"
    ufunc = np.maximum
    combine = staticmethod(tir.maximum)

    def identity(self, dtype: str) -> Any:
        return python_value(lowest(dtype))


class CumMin(_Scan):
    """The running minimum, as `R.cumsum` is the running sum. It is NaN from the first NaN on."""

    name = "cummin"
    ufunc = np.minimum
    combine = staticmethod(tir.minimum)

    def identity(self, dtype: str) -> Any:
        return python_value(highest(dtype))


class LogCumSumExp(_Scan):
    """`log(cumsum(exp(data)))`, without overflow."""

    name = "log_cumsum_exp"
    ufunc = np.logaddexp
    combine = staticmethod(LogAddExp().element)

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require_float(self, with_dtype(data, self.dtype or data.dtype))
        return super().infer(data)


@node
class MultinomialFromUniform(TypedOperator):
    """For each sample, the first column where the running sum of a row of `prob` exceeds it.

    `uniform_sample` and `sample_indices`, which names the rows, are columns of one length.
    """

    name = "multinomial_from_uniform"
    lowers_for_devices = True

    dtype: DType = "int64"

    def infer(
        self,
        prob: TensorStructInfo,
        uniform_sample: TensorStructInfo,
        sample_indices: TensorStructInfo,
    ) -> StructInfo:
        require_float(self, prob)
        require_float(self, uniform_sample, "its samples")
        require_integer(self, sample_indices)
        for each in (prob, uniform_sample, sample_indices):
            require_rank(self, each, 2, "its operands")
        if prob.dims:
            require(self, prob.dims[1] != 0, "needs at least one outcome")
        if uniform_sample.dims is None or sample_indices.dims is None:
            return tensor_info(None, self.dtype, 2)
        count = uniform_sample.dims[0]
        problem = "needs its samples and their indices to be columns of one length, not {} and {}"
        for size, wanted in zip(
            (*uniform_sample.dims, *sample_indices.dims), (count, 1) * 2, strict=True
        ):
            require_equal(self, size, wanted, problem, uniform_sample, sample_indices)
        return tensor_info((count, 1), self.dtype)

    def evaluate(self, prob: np.ndarray, samples: np.ndarray, rows: np.ndarray) -> np.ndarray:
        totals = CumSum(1).run(widen_array(prob)[checked_indices(self, rows[:, 0], len(prob))])
        return np.sum(totals[:, :-1] <= widen_array(samples), 1, keepdims=True)

    def lower(
        self, prob: te.Tensor, samples: te.Tensor, rows: te.Tensor, on_device: bool = False
    ) -> te.Tensor:
        def weight(i: PrimExpr, column: PrimExpr) -> PrimExpr:
            return widen(prob(from_front(rows(i, 0), prob.shape[0]), column))

        # The last column is drawn if no other is.
        weights = te.inlined((samples.shape[0], prob.shape[1] - 1), weight)
        result = (self._draw_in_parallel if on_device else self._draw)(weights, samples)
        return te.checked(result, bounds_check(self, rows.shape, rows, prob.shape[0]))

    def _draw(self, weights: te.Tensor, samples: te.Tensor) -> te.Tensor:
        def draw(result: tir.Buffer, i: PrimExpr) -> list[Any]:
            passed = Local("passed")

            def count(_: PrimExpr, total: PrimExpr) -> tir.Stmt:
                return when(total <= widen(samples(i, 0)), passed.set(passed.value + 1))

            line = _Lines.single(weights.shape[1], partial(weights, i), count)
            scan = CumSum().run_over(line, weights.dtype)
            return [passed.declare(0), scan, store(result, (i, 0), passed.value)]

        def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
            return grid(samples.shape[:1], lambda i: draw(outputs[0], i))

        return te.extern((samples.shape[0], 1), [], body, "sampled", self.dtype)

    def _draw_in_parallel(self, weights: te.Tensor, samples: te.Tensor) -> te.Tensor:
        draws, columns = weights.shape
        totals = running(tir.add, weights.shape, 1, weights, "totals")
        k = te.reduce_axis((0, columns), "k")

        def count(i: PrimExpr) -> PrimExpr:
            return te.sum((totals(i, k) <= widen(samples(i, 0))).astype("int64"), k)

        def first_possible(i: PrimExpr) -> PrimExpr:
            """Chunks are rounded apart, so a total may rise at a column of no weight."""
            is_possible = (weights(i, k) != 0) | (widen(samples(i, 0)) < 0)
            return te.min(tir.select((k >= passed(i)) & is_possible, k, columns), k)

        passed = te.compute([draws], count, "passed")
        drawn = te.compute([draws], first_possible, "drawn")
        return te.compute(
            (draws, 1), lambda i, _: tir.minimum(drawn(i), columns).astype(self.dtype), "sampled"
        )
