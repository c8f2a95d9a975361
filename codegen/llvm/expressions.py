"""Emit TensorIR expressions."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial

from ...ir import dtype_info, tir
from ...ir.tir.dot_products import DOT_PRODUCTS
from ...ir.tir.intrinsics import ELEMENTWISE_INTRINSICS
from ...passes.loop.buffer_layout import flat_index, is_flat
from ...passes.loop.rewriting import (
    eager_operands,
    fold_expression,
    is_integer_division,
    is_stable,
    signed_terms,
    variables_in,
)
from ..failures import Failure, refusal
from ..fma import as_multiply_add
from . import arithmetic, calls, dot_products, intrinsics, memory
from .arithmetic import register_type
from .frame import Frame, any_lane
from .ir_builder import I1, I32, Value
from .memory import Location

_VALUE_CALLS = frozenset(
    {
        *ELEMENTWISE_INTRINSICS,
        "if_then_else",
        "reinterpret",
        "q_multiply_shift",
        "q_multiply_shift_per_axis",
        "get_active_lane_mask",
        "vectorlow",
        "vectorhigh",
        "vectorcombine",
    }
)
"""The calls whose result follows from their operands' values."""


_INDEX_OPCODES: dict[type, str] = {tir.Add: "add", tir.Sub: "sub", tir.Mul: "mul"}
"""Most of a kernel is this arithmetic, so it takes a short path."""


def _is_tail_mask(expr: tir.PrimExpr) -> bool:
    """Whether `expr` says which of some consecutive indices are below a limit."""
    return (
        isinstance(expr, tir.LT)
        and isinstance(expr.b, tir.Broadcast)
        and isinstance(expr.a, tir.Ramp)
        and expr.a.base.dtype == "int64"
        and tir.is_const(expr.a.stride, 1)
        and is_stable(expr)
    )


def _operands(expr: tir.PrimExpr) -> Sequence[tir.PrimExpr]:
    """The operands that are emitted before `expr`; it emits the others itself."""
    match expr:
        case tir.Var() | tir.IntImm() | tir.BufferLoad():
            return ()
        case tir.Add() | tir.Mul() | tir.Sub():
            return expr.a, expr.b
        case tir.LT(a=tir.Ramp() as ramp, b=tir.Broadcast() as limit) if _is_tail_mask(expr):
            return ramp.base, limit.value
        case tir.Call() if expr.op not in _VALUE_CALLS:
            return ()
        case _:
            return eager_operands(expr)


class Expressions:
    """Emits expressions into one frame."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.code = frame.code
        self._active: Value | None = None
        """The lanes that an `if_then_else` on a vector has chosen; None for all."""
        self._inputs: dict[tir.BufferLoad, list[tir.Var] | None] = {}
        self._loaded: dict[Hashable, Value] = {}

    def value(self, expr: tir.PrimExpr) -> Value:
        # An unrolled tile has thousands of terms that are a variable times a stride.
        if type(expr) is tir.Mul and type(expr.a) is tir.Var and type(expr.b) is tir.IntImm:
            factor = self.frame.values.get(expr.a)
            if factor is not None and expr.dtype == "int64":
                return factor.apply("mul", expr.b.value)
        return fold_expression(expr, self._emit, _operands)

    def value_as(self, expr: tir.PrimExpr, dtype: str) -> Value:
        return arithmetic.convert(self.value(expr), expr.dtype, dtype)

    def element_count(self, count: tir.PrimExpr) -> Value:
        """An int64 product of sizes. It is -1 if one is negative, or if the product would wrap."""
        if not isinstance(count, tir.Mul):
            return self.value(count)
        a, b = self.element_count(count.a), self.element_count(count.b)
        if a.known is not None and b.known is not None:
            return (
                a * b if min(a.known, b.known) >= 0 and a.known * b.known < 1 << 63 else a.like(-1)
            )
        spare = [each.intrinsic("ctlz", self.code.constant(I1, 0)) for each in (a, b)]
        return (a.equals(0) | b.equals(0) | (spare[0] + spare[1] > 64)).select(a * b, -1)

    def location(self, access: tir.BufferLoad | tir.BufferStore) -> Location:
        buffer = access.buffer
        if buffer.data not in self.frame.values:
            raise refusal(f"buffer `{buffer.name}` does not point at any memory", access)
        index = access.indices[0] if is_flat(buffer) else flat_index(buffer, access.indices)
        match index:
            case tir.Ramp(stride=tir.IntImm() as stride):
                first = self._offset(index.base)
                return Location(buffer, first, register_type(index.dtype).lanes, stride.value)
            case tir.Broadcast():
                return Location(buffer, self._offset(index.value), index.lanes, 0)
            case _:
                return Location(buffer, self._offset(index))

    def _offset(self, index: tir.PrimExpr) -> Value:
        if index.dtype != "int64":
            return self.value_as(index, "int64")
        return self.code.offset([(self.value(term), sign) for term, sign in signed_terms(index)])

    def store(self, store: tir.BufferStore) -> None:
        if store.buffer.data in self.frame.unit.constants:
            raise refusal(f"cannot write `{store.buffer.name}`: its memory is constant", store)
        if (terms := as_multiply_add(store)) is None:
            value = self.value(store.value)
        else:
            a, b, so_far = map(self.value, terms)
            value = a.intrinsic("fmuladd", b, so_far)
            self.frame.survey.note_multiply_add()
        mask = None if store.predicate is None else self.value(store.predicate)
        memory.store(self.frame, self.location(store), value, mask)

    def _emit(self, expr: tir.PrimExpr, operands: list[Value]) -> Value:
        code = self.code
        match expr:
            case tir.Var():
                if expr not in self.frame.values:
                    raise refusal(f"`{expr.name}` has no value here", expr)
                return self.frame.values[expr]
            case tir.IntImm():
                return code.constant(register_type(expr.dtype), expr.value)
            case tir.Add() | tir.Mul() | tir.Sub() if expr.dtype == "int64":
                return operands[0].apply(_INDEX_OPCODES[type(expr)], operands[1])
            case tir.Logical() if len(operands) == 1:
                return self._lazy_choice(operands[0], tir.as_choice(expr))
            case tir.BinaryOp():
                return self._binary(expr, *operands)
            case tir.BufferLoad():
                if (key := self._load_key(expr)) is None:
                    return self._load(expr)
                if key not in self._loaded:
                    self._loaded[key] = self._load(expr)
                return self._loaded[key]
            case tir.FloatImm():
                return arithmetic.float_constant(code, expr.value, expr.dtype)
            case tir.StringImm():
                return code.string(expr.value)
            case tir.Cast() if "void" not in (expr.dtype, expr.value.dtype):
                return arithmetic.convert(operands[0], expr.value.dtype, expr.dtype)
            case tir.Not():
                return ~operands[0]
            case tir.Select() if expr.dtype != "void":
                return operands[0].select(*operands[1:])
            case tir.Broadcast():
                return operands[0].splat(register_type(expr.dtype).lanes)
            case tir.Ramp():
                return self._ramp(expr, *operands)
            case tir.Shuffle():
                return self._shuffle(expr, operands[: len(expr.vectors)])
            case tir.Let():
                self.bind(expr.var, operands[0])
                return self.value(expr.body)
            case tir.Call():
                if expr.op in _VALUE_CALLS:
                    return self._pure_call(expr, operands)
                if expr.op in DOT_PRODUCTS:
                    return dot_products.dot_product(expr, self.value, code.module.cpu.dot_products)
                return calls.emit_call(self, expr)
            case _:
                raise refusal(f"cannot compile this {type(expr).__name__} of {expr.dtype}", expr)

    def _load(self, load: tir.BufferLoad) -> Value:
        mask = None if load.predicate is None else self.value(load.predicate)
        if (active := self._active_lanes(load)) is not None:
            mask = active if mask is None else active & mask.splat(active.type.lanes)
        return memory.load(self.frame, self.location(load), mask)

    def _load_key(self, load: tir.BufferLoad) -> Hashable:
        """What decides the value of a load that an unrolled tile may repeat; None for others."""
        frame, pointer = self.frame, load.buffer.data
        if self._active is not None or not frame.survey.leaves_unchanged(pointer):
            return None
        if pointer not in frame.distinct or pointer in frame.unit.escaping:
            return None
        if load not in self._inputs:
            parts = load.indices, load.predicate
            self._inputs[load] = list(variables_in(parts)) if is_stable(parts) else None
        if (inputs := self._inputs[load]) is None:
            return None
        return load, self.code.block, *map(frame.values.get, inputs)

    def _active_lanes(self, expr: tir.PrimExpr) -> Value | None:
        """The lanes of `expr` that may be evaluated; None for all."""
        active, lanes = self._active, dtype_info(expr.dtype).lanes
        if active is None or active.type.lanes == lanes:
            return active
        return any_lane(active).splat(lanes)

    def bind(self, var: tir.Var, value: Value) -> None:
        self.frame.values[var] = value
        if var.dtype == "handle":
            self.frame.derived.add(var)

    def _binary(self, expr: tir.BinaryOp, a: Value, b: Value) -> Value:
        info = dtype_info(expr.a.dtype)
        if _is_tail_mask(expr):
            return self._lanes_below(a, b, info.lanes)
        if info.kind == "void" or (info.kind == "handle" and not isinstance(expr, tir.Comparison)):
            raise refusal(f"there is no arithmetic on values of dtype {info.name}", expr)
        if is_integer_division(expr) and not b.known and not b.is_positive:
            if (active := self._active_lanes(expr)) is not None:
                b = active.select(b, 1)
            failure = Failure("integer division by zero", "ZeroDivisionError", expr)
            self.frame.require(b.compare("ne", 0), failure)
        return arithmetic.combine(type(expr), a, b, info)

    def _lanes_below(self, first: Value, end: Value, lanes: int) -> Value:
        """A mask of the indices from `first` that are below `end`; 32 bits compare more quickly."""
        count = end.intrinsic("ssub.sat", first)
        limit = count.intrinsic("smin", lanes).intrinsic("smax", 0).resize("i32")
        return self.code.vector(I32, range(lanes)) < limit.splat(lanes)

    def _ramp(self, ramp: tir.Ramp, base: Value, stride: Value) -> Value:
        info, lanes = dtype_info(ramp.dtype), register_type(ramp.dtype).lanes
        if info.is_integer:
            steps = self.code.vector(base.type, range(lanes))
        else:
            steps = arithmetic.convert(self.code.vector(I32, range(lanes)), "int32", ramp.dtype)
        offsets = arithmetic.combine(tir.Mul, steps, stride.splat(ramp.lanes), info)
        return arithmetic.combine(tir.Add, base.splat(ramp.lanes), offsets, info)

    def _shuffle(self, shuffle: tir.Shuffle, vectors: list[Value]) -> Value:
        sources = [(vector, lane) for vector in vectors for lane in range(vector.type.lanes)]
        indices = [
            index.value if isinstance(index, tir.IntImm) else -1 for index in shuffle.indices
        ]
        if not all(0 <= index < len(sources) for index in indices):
            message = f"the indices of this Shuffle must be constants below {len(sources)}"
            raise refusal(message, shuffle)
        if len(vectors) <= 2 and vectors[0].type == vectors[-1].type:
            return vectors[0].shuffle(indices, *vectors[1:])
        return self.code.gather([sources[index][0].lane(sources[index][1]) for index in indices])

    def _pure_call(self, call: tir.Call, operands: list[Value]) -> Value:
        lanes, dtypes = dtype_info(call.dtype).lanes, [arg.dtype for arg in call.args]
        match call.op, operands:
            case "if_then_else", [condition] if dtypes[1:] == [call.dtype] * 2:
                return self._lazy_choice(arithmetic.convert(condition, dtypes[0], "bool"), call)
            case "reinterpret", [value] if _size(dtypes[0]) == _size(call.dtype) > 0:
                return arithmetic.reinterpret(value, dtypes[0], call.dtype)
            case ("q_multiply_shift", [_, _, _, _]) | (
                "q_multiply_shift_per_axis",
                [_, _, _, _, _, _, _],
            ):
                return intrinsics.fixed_point_multiply(call, operands)
            case "get_active_lane_mask", [_, _]:
                base, limit = map(arithmetic.convert, operands, dtypes, ["int64"] * 2)
                return self._lanes_below(base, limit, lanes)
            case "vectorlow" | "vectorhigh", [vector] if vector.type.lanes == 2 * lanes:
                first = lanes if call.op == "vectorhigh" else 0
                return vector.shuffle(range(first, first + lanes))
            case "vectorcombine", [low, high] if low.type.lanes + high.type.lanes == lanes:
                return self._shuffle(tir.Shuffle(call.args, range(lanes)), operands)
            case str(name), _ if name in ELEMENTWISE_INTRINSICS and _fits_signature(name, call):
                return intrinsics.elementwise(call, operands)
        raise refusal(f"T.{call.op} cannot give {call.dtype} from ({', '.join(dtypes)})", call)

    def _lazy_choice(self, condition: Value, call: tir.Call) -> Value:
        if condition.type.lanes > 1:
            outer, values = self._active, []
            for lanes, arm in zip((condition, ~condition), call.args[1:], strict=True):
                self._active = lanes if outer is None or outer.type != lanes.type else outer & lanes
                values.append(self.value(arm))
            self._active = outer
            return condition.select(*values)
        self.frame.survey.note_branch()
        taken, other = (partial(self.value, arm) for arm in call.args[1:])
        return self.code.choose(condition, taken, other)


def _size(dtype: str) -> int:
    return dtype_info(dtype).itemsize


def _fits_signature(name: str, call: tir.Call) -> bool:
    signature = ELEMENTWISE_INTRINSICS[name]
    if len(call.args) != signature.arity or len({arg.dtype for arg in call.args}) != 1:
        return False
    info = dtype_info(call.args[0].dtype)
    kinds = {"float": ("float",), "integer": ("int", "uint", "bool")}.get(signature.operands)
    result = info if signature.result == "same" else info._replace(scalar="bool")
    return (kinds is None or info.kind in kinds) and call.dtype == result.name
