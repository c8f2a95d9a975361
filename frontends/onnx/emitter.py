"""Emit Relax calls, and evaluate at once those whose operands are constants or symbolic sizes.

Every tensor that the emitter returns has a known shape, whose sizes are constant or symbolic.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ... import ops
from ...analysis.arith import Analyzer
from ...analysis.arith.fields import with_fields
from ...analysis.graph_checker import FORCE_PURE
from ...builder import BlockBuilder
from ...builder.te.broadcast import broadcast_shape, same_shape, same_size
from ...ir import ArrayData, Diagnostic, find_all, relax, structural_key, tir
from ...ir.relax import Call, Constant, Expr, StructInfo, TensorStructInfo, Var
from ...ops.base import TypedOperator, tensors_in
from ...ops.elementwise.bases import Elementwise, tensor_info_of
from ...ops.legalization import sizes_from_tensor
from ...ops.rules import as_int, product
from ...passes.graph.simplify.fold_constant import expands_weights
from ...runtime.random import RANDOM_KEY
from . import symbolic
from .errors import NotConstant, ONNXError
from .simplify_calls import simpler

_UNKNOWN = object()
_MAX_GROWTH = 4096
"""A folded constant has at most this many elements, or else no more than its operands."""


def constant(array: Any) -> Constant:
    return Constant(ArrayData(array, copy=False))


def _with_operands(call: Call, operands: Iterable[Expr]) -> Call:
    return with_fields(call, args=tuple(operands))


def _count(value: Any) -> int:
    return sum(map(_count, value)) if isinstance(value, tuple) else getattr(value, "size", 0)


def unclamped(size: tir.PrimExpr) -> tir.PrimExpr:
    """`size` without the `min(_, limit)` that a slice of a table, such as positions, leaves."""
    if isinstance(size, tir.Min):
        for kept, limit in ((size.a, size.b), (size.b, size.a)):
            if isinstance(limit, tir.IntImm) and limit.value > 1:
                return kept
    return size


class Emitter:
    """Builds the bindings of one function."""

    def __init__(self, inputs: dict[Var, str]) -> None:
        self.builder = BlockBuilder()
        self.repeats = 1
        """How often the loops that are being unrolled repeat what is emitted now."""
        self.draws = 0
        """How often random numbers have been drawn, which makes the function impure."""
        self._has_assertions = False
        self._input_names = inputs
        self._analyzer = Analyzer()
        self._symbolic: dict[Expr, np.ndarray] = {}
        """The elements of variables that are bound only where a kernel needs them."""
        self._origins: dict[Any, Expr] = {}
        """The value behind each result of a `match_cast`, and behind each size that it names."""
        self._emitted: ChainMap[Call, Expr] = ChainMap()
        self._small_tensors: dict[Hashable, Expr] = {}
        """One leaf for each small tensor whose elements are known."""
        for param in inputs:
            self._assume_sizes(param.struct_info)

    def _assume_sizes(self, info: StructInfo) -> None:
        self._analyzer.assume_sizes(find_all(info, tir.Var))

    @contextmanager
    def own_calls(self) -> Iterator[None]:
        """Open a scope in which repeated calls are emitted once, and forget them on leaving."""
        outer = self._emitted
        self._emitted = outer.new_child()
        try:
            yield
        finally:
            self._emitted = outer

    @contextmanager
    def unrolling(self, count: int) -> Iterator[None]:
        outer = self.repeats
        self.repeats = outer * count
        try:
            yield
        finally:
            self.repeats = outer

    def emit(self, value: Any) -> Any:
        """The leaf for an expression that may nest calls."""
        if isinstance(value, Call):
            if value not in self._emitted:
                self._emitted[value] = self._call(_with_operands(value, map(self.emit, value.args)))
            return self._emitted[value]
        if isinstance(value, relax.TupleGetItem):
            return self.emit(value.tuple_value)[value.index]
        if isinstance(value, relax.Tuple):
            return relax.Tuple(map(self.emit, value.fields))
        return value

    def require(self, condition: Expr, problem: str) -> None:
        """Report `problem` unless a bool scalar holds: now if it is known, or else at run time."""
        leaf = self.emit(condition)
        if not isinstance(leaf, Constant):
            self._has_assertions = True
            self.builder.emit(ops.assert_op(self.materialized(leaf), format=problem))
        elif not leaf.data.numpy():
            raise ONNXError(problem)

    def random_key(self, has_own_seed: bool) -> Expr:
        """Emit a uint64 scalar that differs at each call. See `weft.runtime.random`."""
        self.draws += 1
        key = tir.Var("key", "int64")
        operands = [relax.PrimValue(int(has_own_seed))]
        drawn = Call(relax.ExternFunc(RANDOM_KEY), operands, [relax.PrimStructInfo("int64")])
        self.builder.match_cast(drawn, relax.PrimStructInfo("int64", key))
        return self.builder.emit(ops.full((), key, "int64").astype("uint64"))

    def with_purity(self, function: relax.Function) -> relax.Function:
        """Set the purity of a function that was built as impure. Assertions alone leave it pure."""
        if self.draws:
            return function
        function = function.replace(is_pure=True)
        return function.with_attr(FORCE_PURE, True) if self._has_assertions else function

    def from_sizes(self, sizes: Sequence[Any], shape: Sequence[int] | None = None) -> Expr:
        """The int64 tensor that holds `sizes`: a vector, unless it is given a shape."""
        values = [tir.cast(size, "int64") for size in sizes]
        return self._from_elements(symbolic.elements(values, shape), "int64")

    def _from_elements(self, array: Any, dtype: str) -> Expr:
        if isinstance(array, tuple):
            return relax.Tuple([self._from_elements(each, dtype) for each in array])
        values = [self._analyzer.simplify(each) for each in array.flat]
        numbers = [each.value for each in values if isinstance(each, tir.IntImm)]
        if len(numbers) == len(values):
            return self.constant(np.array(numbers).astype(dtype).reshape(array.shape))
        key = dtype, array.shape, *map(structural_key, values)
        if key not in self._small_tensors:
            stand_in = self._small_tensors[key] = Var("sizes", TensorStructInfo(array.shape, dtype))
            self._symbolic[stand_in] = symbolic.elements(values, array.shape)
        return self._small_tensors[key]

    def constant(self, array: np.ndarray) -> Expr:
        """The leaf that holds `array`. Small tensors of equal integers have the same one."""
        if array.size > symbolic.MAX_ELEMENTS or array.dtype.kind not in "ib":
            return constant(array)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._small_tensors:
            self._small_tensors[key] = constant(array)
        return self._small_tensors[key]

    def known(self, leaf: Expr) -> np.ndarray | None:
        """The elements of a tensor, as numbers or as expressions, if they are known now."""
        return leaf.data.numpy() if isinstance(leaf, Constant) else self._symbolic.get(leaf)

    def constant_value(self, value: Any, what: str) -> np.ndarray:
        """The elements of a tensor that decides `what`, and so must be a constant."""
        leaf = self.emit(value)
        if not isinstance(leaf, Constant):
            inputs = self._inputs_behind(leaf)
            label = f"it depends on {', '.join(map(repr, inputs)) or 'symbolic sizes'}"
            help = "make it an initializer of the model, or fix the sizes with shape_dict"
            raise NotConstant(Diagnostic(f"{what} must be a constant", None, label, help), inputs)
        return leaf.data.numpy()

    def _inputs_behind(self, leaf: Expr) -> list[str]:
        seen: set[Any] = set()
        pending: list[Any] = [leaf]
        while pending:
            current = pending.pop()
            if current in seen:
                continue
            seen.add(current)
            source = self._origins.get(current)
            if source is None and isinstance(current, Var):
                source = self.builder.lookup_binding(current)
            roots = list(self._symbolic[current].flat) if current in self._symbolic else source
            pending += [*find_all(roots, Var), *find_all(roots, tir.Var)] if roots else []
        return [name for param, name in self._input_names.items() if param in seen]

    def sizes(self, value: Any) -> list[tir.PrimExpr]:
        """Return an integer tensor's elements, as new symbolic sizes if they are not known yet."""
        leaf = self.emit(value)
        if (array := self.known(leaf)) is not None:
            return [tir.cast(each, "int64") for each in symbolic.lifted(array).flat]
        vector = self.emit(ops.flatten(leaf).astype("int64"))
        count = product(tensor_info_of(vector).dims or ())
        if not isinstance(count, tir.IntImm):
            raise ONNXError(f"a shape must have a constant number of axes, not {count!r}")
        named = sizes_from_tensor(self.builder, vector, count.value)
        self._analyzer.assume_sizes(named)
        for size in named:
            self._origins[size] = vector
        return list(named)

    def materialized(self, leaf: Expr) -> Expr:
        """`leaf`, with its symbolic tensors computed by the program."""
        if isinstance(leaf, relax.Tuple):
            return relax.Tuple(map(self.materialized, leaf.fields))
        if leaf not in self._symbolic:
            return leaf
        array, dtype = self._symbolic[leaf], tensor_info_of(leaf).dtype
        scalars = [ops.full((), tir.cast(each, "int64"), dtype) for each in array.flat]
        joined = ops.stack(scalars) if array.ndim else scalars[0]
        return self.builder.emit(ops.reshape(joined, array.shape) if array.ndim > 1 else joined)

    def _operand_value(self, leaf: Expr | tir.PrimExpr) -> Any:
        """A leaf as `evaluate` takes it, with expressions for what is symbolic."""
        if isinstance(leaf, (relax.Tuple, relax.ShapeExpr)):
            values = tuple(self._operand_value(each) for each in leaf)
            return _UNKNOWN if any(each is _UNKNOWN for each in values) else values
        if isinstance(leaf, relax.PrimValue):
            leaf = leaf.value
        if isinstance(leaf, tir.PrimExpr):
            return leaf.value if isinstance(leaf, (tir.IntImm, tir.FloatImm)) else leaf
        array = self.known(leaf)
        return _UNKNOWN if array is None else array

    def _folded(self, op: TypedOperator, operands: Sequence[Expr], info: StructInfo) -> Expr | None:
        values = tuple(map(self._operand_value, operands))
        if any(each is _UNKNOWN for each in values):
            return None
        results = tensors_in([info])
        if symbolic.is_symbolic(values):
            if not all(map(symbolic.can_hold, results)):
                return None
            array = symbolic.evaluate(op, values, results[0].dtype)
            return None if array is None else self._from_elements(array, results[0].dtype)
        limit = max(_MAX_GROWTH, _count(values))
        if any(
            np.prod(list(map(as_int, each.dims or ())), dtype=float) > limit for each in results
        ):
            return None
        result = op.run(*values)
        if isinstance(result, tuple):
            return relax.Tuple(map(self.constant, result))
        return self.constant(result)

    def _call(self, call: Call) -> Expr:
        op = call.op
        assert isinstance(op, TypedOperator)
        broadcasts = isinstance(op, Elementwise) or op.name == "where"
        info = op.deduce(call)
        if broadcasts and isinstance(info, TensorStructInfo) and info.dims is None:
            call = call.replace(args=self._with_equal_sizes_joined(call.args))
            info = op.deduce(call)
        if isinstance(info, TensorStructInfo) and (other := simpler(call, info)):
            return self.emit(other)
        folded = None if expands_weights(call, info) else self._folded(op, call.args, info)
        if folded is not None:
            return folded
        result = self.builder.emit(_with_operands(call, map(self.materialized, call.args)))
        if broadcasts and isinstance(info, TensorStructInfo) and info.dims is None:
            shapes = [each.dims or () for each in tensors_in([x.struct_info for x in call.args])]
            return self.with_sizes(result, broadcast_shape(shapes)[0])
        return self.with_sizes(result)

    def _with_equal_sizes_joined(self, operands: Sequence[Expr]) -> list[Expr]:
        """`n` and `min(n, limit)` are 1 only together, so to broadcast they must be equal."""
        infos = tensors_in([each.struct_info for each in operands])
        joined = list(operands)
        for position, info in enumerate(infos if len(infos) == len(operands) else ()):
            dims = list(info.dims or ())
            for axis in range(-len(dims), 0):
                plain = unclamped(dims[axis])
                others = [each.dims[axis] for each in infos if each.dims and each.ndim >= -axis]
                if plain is not dims[axis] and any(same_size(plain, each) for each in others):
                    dims[axis] = plain
            if any(new is not old for new, old in zip(dims, info.dims or (), strict=True)):
                joined[position] = self._cast(operands[position], info.replace(shape=dims))
        return joined

    def _cast(self, value: Expr, info: TensorStructInfo) -> Var:
        result = self.builder.match_cast(value, info)
        self._origins[result] = value
        return result

    def with_sizes(self, value: Expr, known: Sequence[tir.PrimExpr | None] = ()) -> Expr:
        """Bind a new symbolic size for each size that neither `value` nor `known` gives simply."""
        info = value.struct_info
        if isinstance(info, relax.TupleStructInfo):
            return relax.Tuple([self.with_sizes(self.builder.emit(each)) for each in value])
        if not isinstance(info, TensorStructInfo) or info.dims is not None or info.ndim == -1:
            return value
        dims = list(known) or [None] * info.ndim
        for axis, size in enumerate(dims):
            if size is None or isinstance(size, tir.Select):
                dims[axis] = tir.Var("size", "int64")
                self._origins[dims[axis]] = value
        self._assume_sizes(named := info.replace(shape=dims))
        return self._cast(value, named)

    def with_shape(self, value: Any, dims: Sequence[Any]) -> Expr:
        """`value`, checked when the program runs to have the sizes `dims`."""
        leaf = self.emit(value)
        info = tensor_info_of(leaf)
        wanted = info.replace(shape=dims)
        if same_shape(info.dims, wanted.dims):
            return leaf
        return self._cast(self.materialized(leaf), wanted)
