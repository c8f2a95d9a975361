"""Evaluate TensorIR expressions, for one iteration or for many at once.

Each loop that runs at once adds an axis at the front of the values that depend on it.
The last axis always holds a vector's lanes, and has size 1 for a scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..ir import DiagnosticError, dtype_info, tir
from ..ir.tir.dot_products import expanded_dot_product
from . import scalars
from .errors import InterpreterError
from .memory import Mask, Pointer, View, active, as_offset
from .scalars import Value, all_lanes, convert, numpy_dtype


class Evaluator:
    """The values of variables and buffers, and of the expressions over them."""

    def __init__(self, values: dict[Any, Value] | None = None) -> None:
        self.values: dict[Any, Value] = {} if values is None else values
        self.views: dict[tir.Buffer, View] = {}
        self.mask: Mask = None
        """Which of the vectorised iterations have reached this point. None means all of them."""

    def evaluate(self, expr: tir.PrimExpr) -> Value:
        try:
            return _RULES[type(expr)](self, expr)
        except DiagnosticError as error:
            raise error.located(expr.span) from None

    def offsets(self, exprs: Sequence[tir.PrimExpr]) -> list[Any]:
        """The values of sizes or indices."""
        return [as_offset(self.evaluate(each)) for each in exprs]

    def loop_range(self, bounds: Sequence[tir.PrimExpr]) -> tuple[Any, Any, Any]:
        """A loop's start, its number of iterations, and its step.

        The bounds decide, since the extent of `range(a, b)` may have wrapped.
        """
        first, length, stride = map(self.evaluate, bounds)
        if np.any(active(stride == 0, self.mask)):
            raise InterpreterError("a loop's step cannot be zero")
        trips = _trip_count(first, convert(first + length, bounds[1].dtype), stride)
        return as_offset(first), as_offset(trips), as_offset(stride)

    @contextmanager
    def where(self, condition: Value) -> Iterator[bool]:
        """Restrict the mask to the iterations where `condition` holds. Yield whether any remain."""
        outer = self.mask
        if not isinstance(condition, np.ndarray):
            yield bool(condition)
            return
        self.mask = outer if condition.all() else active(condition, outer)
        try:
            yield self.mask is None or bool(self.mask.any())
        finally:
            self.mask = outer

    def view(self, buffer: tir.Buffer) -> View:
        return self.views.get(buffer) or self.make_view(buffer)

    def make_view(self, buffer: tir.Buffer) -> View:
        pointer = self.evaluate(buffer.data)
        if not isinstance(pointer, Pointer):
            raise InterpreterError(f"buffer `{buffer.name}` does not point at any memory")
        offset = 0 if buffer.elem_offset is None else as_offset(self.evaluate(buffer.elem_offset))
        return View(
            buffer, pointer, self.offsets(buffer.shape), self.offsets(buffer.strides), offset
        )

    def match_region(self, match: tir.MatchBufferRegion) -> None:
        """Make a block's buffer a name for its region, and define its symbolic parts."""
        buffer, source = match.buffer, self.view(match.source.buffer)
        corner = self.offsets([each.min for each in match.source.region])
        kept = slice(len(corner) - len(buffer.shape), None)
        shape = self.offsets([each.extent for each in match.source.region])[kept]
        strides = source.strides[kept]
        if buffer.elem_offset is None:
            pointer, offset = source.address_of(corner), 0
        else:
            pointer, offset = source.pointer, source.elem_offset + source.flat_index(corner)
        declared = (*buffer.shape, buffer.elem_offset, *buffer.strides)
        for symbol, value in zip(declared, (*shape, offset, *strides), strict=False):
            if isinstance(symbol, tir.Var):
                self.values[symbol] = convert(value, symbol.dtype)
        self.values[buffer.data] = pointer
        self.views[buffer] = View(buffer, pointer, shape, strides, offset)

    def variable(self, var: tir.Var) -> Value:
        if var not in self.values:
            raise InterpreterError(f"`{var.name}` has no value")
        return self.values[var]

    def constant(self, expr: tir.IntImm | tir.FloatImm) -> Value:
        return numpy_dtype(expr.dtype).type(expr.value)

    def binary(self, expr: tir.BinaryOp) -> Value:
        # A long sum is a chain of left operands.
        chain = [expr]
        while isinstance(chain[-1].a, tir.BinaryOp):
            chain.append(chain[-1].a)
        value = self.evaluate(chain[-1].a)
        for link in reversed(chain):
            if isinstance(link, tir.Logical) and link.dtype == "bool":
                value = self._lazy_choice(value, *tir.as_choice(link).args[1:])
            else:
                value = self.combine(link, value, self.evaluate(link.b))
        return value

    def combine(self, expr: tir.BinaryOp, a: Value, b: Value) -> Value:
        divides = isinstance(expr, scalars.DIVISIONS) and not dtype_info(expr.dtype).is_float
        if divides and active(b == 0, self.mask).any():
            raise InterpreterError("integer division by zero").located(expr.span)
        result = scalars.BINARY[type(expr)](a, b)
        # NumPy widens some operations on bool and on the small types.
        return result if result.dtype is numpy_dtype(expr.dtype) else convert(result, expr.dtype)

    def select(self, expr: tir.Select) -> Value:
        parts = (expr.condition, expr.true_value, expr.false_value)
        condition, first, second = map(self.evaluate, parts)
        if isinstance(condition, np.ndarray):
            return np.where(condition, first, second)
        return first if condition else second

    def ramp(self, expr: tir.Ramp) -> Value:
        lanes = np.arange(expr.lanes).astype(numpy_dtype(expr.dtype))
        return self.evaluate(expr.base) + self.evaluate(expr.stride) * lanes

    def shuffle(self, expr: tir.Shuffle) -> Value:
        vectors = [all_lanes(self.evaluate(each), each.dtype) for each in expr.vectors]
        lanes = [lane for vector in vectors for lane in np.moveaxis(vector, -1, 0)]
        indices = self.offsets(expr.indices)
        if not all(isinstance(index, int) and 0 <= index < len(lanes) for index in indices):
            raise InterpreterError(
                f"the indices of this Shuffle must be constants below {len(lanes)}"
            )
        return scalars.scalar_if_single(
            np.stack(np.broadcast_arrays(*[lanes[i] for i in indices]), -1)
        )

    def let(self, expr: tir.Let) -> Value:
        self.values[expr.var] = self.evaluate(expr.value)
        return self.evaluate(expr.body)

    def access_indices(self, indices: Sequence[tir.PrimExpr]) -> list[Any]:
        """Like `offsets`, with all the lanes of a vector index written out."""
        values = self.offsets(indices)
        if indices and dtype_info(indices[-1].dtype).is_vector:
            values[-1] = all_lanes(values[-1], indices[-1].dtype)
        return values

    def load(self, expr: tir.BufferLoad) -> Value:
        if expr.predicate is None:
            return self.view(expr.buffer).load(self.access_indices(expr.indices), self.mask)
        zero, predicate = convert(0, expr.dtype), self.evaluate(expr.predicate)
        with self.where(predicate) as reached:
            if not reached:
                return zero
            value = self.view(expr.buffer).load(self.access_indices(expr.indices), self.mask)
        return np.where(predicate, value, zero)[()]

    def call(self, expr: tir.Call) -> Value:
        match expr.op, expr.args:
            case "if_then_else", (condition, true_value, false_value):
                return self._lazy_choice(self.evaluate(condition), true_value, false_value)
            case "reinterpret", (value,):
                return scalars.reinterpret(self.evaluate(value), value.dtype, expr.dtype)
            case "dot_product" | "dp4a", _:
                return self.evaluate(expanded_dot_product(expr))
            case "get_active_lane_mask", bounds:
                base, limit = self.offsets(bounds)
                return base + np.arange(dtype_info(expr.dtype).lanes) < limit
            case "isnullptr", (pointer,):
                return np.bool_(self.evaluate(pointer) is None)
            case "address_of", (tir.BufferLoad() as element,):
                return self.view(element.buffer).address_of(self.offsets(element.indices))
            case "tvm_access_ptr", (annotation, data, offset, *_):
                step = dtype_info(annotation.dtype).itemsize
                return self.evaluate(data).moved(as_offset(self.evaluate(offset)) * step)
            case "handle_add_byte_offset" | "ptr_byte_offset", (data, offset, *_):
                return self.evaluate(data).moved(as_offset(self.evaluate(offset)))
            case "vectorlow" | "vectorhigh", (vector,):
                lanes = dtype_info(expr.dtype).lanes
                first = lanes if expr.op == "vectorhigh" else 0
                return self.shuffle(tir.Shuffle([vector], range(first, first + lanes)))
            case "vectorcombine", halves:
                return self.shuffle(tir.Shuffle(halves, range(dtype_info(expr.dtype).lanes)))
            case str(name), operands if scalars.is_function(name):
                return scalars.apply_function(name, list(map(self.evaluate, operands)), expr.dtype)
            case "call_extern" | "call_pure_extern", (tir.StringImm(symbol), *operands) if (
                name := scalars.c_library_function(symbol)
            ):
                return scalars.apply_function(name, list(map(self.evaluate, operands)), expr.dtype)
        return self.call_with_effects(expr)

    def call_with_effects(self, expr: tir.Call) -> Value:
        name = f"T.{expr.op}" if isinstance(expr.op, str) else expr.op.name_hint
        raise InterpreterError(f"the interpreter cannot run `{name}`")

    def _lazy_choice(self, condition: Value, first: tir.PrimExpr, second: tir.PrimExpr) -> Value:
        chosen = []
        for holds, branch in ((condition, first), (~condition, second)):
            with self.where(holds) as reached:
                if reached:
                    chosen.append(self.evaluate(branch))
        return np.where(condition, *chosen) if len(chosen) == 2 else chosen[0]


class SizeEvaluator(Evaluator):
    """Evaluates the sizes of a graph's tensors, which may not overflow."""

    def combine(self, expr: tir.BinaryOp, a: Value, b: Value) -> Value:
        result = super().combine(expr, a, b)
        grows = isinstance(expr, (tir.Add, tir.Sub, tir.Mul)) and expr.dtype in ("int32", "int64")
        if grows and int(result) != scalars.BINARY[type(expr)](int(a), int(b)):
            raise InterpreterError(f"the size `{expr!r}` overflows {expr.dtype}")
        return result


def _refuse_reduce(evaluator: Evaluator, expr: tir.Reduce) -> Value:
    raise InterpreterError("a reduction belongs in a tensor expression, not in a kernel")


_RULES: Mapping[type, Callable[[Evaluator, Any], Value]] = {
    **dict.fromkeys(scalars.BINARY, Evaluator.binary),
    tir.Var: lambda self, var: self.variable(var),
    tir.IntImm: Evaluator.constant,
    tir.FloatImm: Evaluator.constant,
    tir.StringImm: lambda self, expr: expr.value,
    tir.Cast: lambda self, expr: convert(self.evaluate(expr.value), expr.dtype),
    tir.Not: lambda self, expr: ~self.evaluate(expr.a),
    tir.Select: Evaluator.select,
    tir.Ramp: Evaluator.ramp,
    tir.Broadcast: lambda self, expr: self.evaluate(expr.value),
    tir.Shuffle: Evaluator.shuffle,
    tir.Let: Evaluator.let,
    tir.BufferLoad: lambda self, expr: self.load(expr),
    tir.Call: Evaluator.call,
    tir.Reduce: _refuse_reduce,
}


def along_axis(values: np.ndarray, depth: int) -> np.ndarray:
    """`values` along a new first axis, inside `depth` loops that have an axis already."""
    return values.reshape(-1, *[1] * (depth + 1))


def _count_steps(start: Any, stop: Any, step: Any) -> int:
    steps = -((int(start) - int(stop)) // int(step)) if step else 0
    return min(max(steps, 0), 1 << 62)


_trip_count = np.frompyfunc(_count_steps, 3, 1)
