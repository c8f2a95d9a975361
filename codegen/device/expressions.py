"""Emit TensorIR expressions as C. A value is a list of C expressions, one for each lane.

Each operation gets a variable, and one that was computed before is not computed again, so the
source grows with the number of distinct operations, however often a formula repeats them.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...analysis.arith import Analyzer
from ...ir import dtype_info, tir
from ...ir.tir.dot_products import DOT_PRODUCTS, expanded_dot_product
from ...ir.tir.intrinsics import ELEMENTWISE_INTRINSICS
from ...passes.loop.buffer_layout import flat_index
from ...passes.loop.rewriting import (
    eager_operands,
    fold_expression,
    is_integer_division,
)
from ..failures import CodegenError, Failure, refusal
from .dialects import Dialect
from .scalars import Scalars, c_type

Lanes = list[str]


class Pointer(NamedTuple):
    """A C expression for an address, the type that it points at, and its address space."""

    address: str
    element: str
    space: str


def _operands(expr: tir.PrimExpr) -> Sequence[tir.PrimExpr]:
    is_opaque = isinstance(expr, tir.Call) and expr.op not in (
        *ELEMENTWISE_INTRINSICS,
        "if_then_else",
        "reinterpret",
    )
    return () if is_opaque or isinstance(expr, tir.BufferLoad) else eager_operands(expr)


class Expressions:
    """The lines of one kernel's body, and the values of its variables."""

    def __init__(self, dialect: Dialect, has_barriers: bool) -> None:
        self.dialect = dialect
        self.scalars = Scalars(dialect)
        self.lines: list[str] = []
        self.values: dict[tir.Var, Lanes] = {}
        self.pointers: dict[tir.Var, Pointer] = {}
        self.failures: list[Failure] = []
        self.launched = Analyzer()
        """The facts about the kernel's sizes that hold if any thread runs."""
        self._has_barriers = has_barriers
        self._depth = 1
        self._names = 0
        self._computed: dict[Hashable, Lanes] = {}
        """The values that the variables in scope hold, oldest first."""
        self._memory_state = 0

    def name(self, hint: str) -> str:
        """Make a new identifier. Its numeric suffix keeps it distinct from the language's names."""
        self._names += 1
        plain = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_0123456789")[:40]
        return f"{plain or 'value'}_{self._names}_"

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def braces(self, heading: str) -> Iterator[None]:
        self.line(f"{heading} {{")
        self._depth += 1
        visible = len(self._computed)
        yield
        while len(self._computed) > visible:
            self._computed.popitem()
        self._depth -= 1
        self.line("}")

    def named(self, value: str, dtype: str, hint: str = "value") -> str:
        name = self.name(hint)
        self.line(f"{c_type(dtype)} {name} = {value};")
        return name

    def forget_memory(self) -> None:
        """Invalidate the cached loads, since memory may have changed."""
        self._memory_state += 1

    def _once(self, value: str, dtype: str, state: int | None = None) -> str:
        """Return a variable that holds `value`.

        A load is reused only in the same memory `state`.
        """
        if value.isidentifier():
            return value
        key = value, c_type(dtype), state
        if key not in self._computed:
            self._computed[key] = [self.named(value, dtype, "v")]
        return self._computed[key][0]

    def require(self, condition: str, failure: Failure) -> None:
        """Report `failure` unless `condition` holds.

        A thread must still reach its barriers, so it goes on without touching memory.
        """
        if ("required", condition) in self._computed:
            return
        self._computed["required", condition] = []
        self.failures.append(failure)
        report = f"*status = {len(self.failures)};"
        if self._has_barriers:
            self.line(f"if (!failed && !{condition}) {{ {report} failed = 1; }}")
        else:
            self.line(f"if (!{condition}) {{ {report} return; }}")

    def bind(self, var: tir.Var, value: tir.PrimExpr) -> None:
        if var.dtype != "handle":
            self.values[var] = [self.named(lane, var.dtype, var.name) for lane in self.value(value)]
            return
        address, element, space = self.pointer(value)
        name = self.name(var.name)
        self.line(f"{self.dialect.pointer_spaces[space]}{element} *{name} = {address};")
        self.pointers[var] = Pointer(name, element, space)

    def pointer(self, expr: tir.PrimExpr) -> Pointer:
        match expr:
            case tir.Var() if expr in self.pointers:
                return self.pointers[expr]
            case tir.Call(op="address_of", args=(tir.BufferLoad() as element,)):
                typed = self._typed(element.buffer.data, element.buffer.dtype)
                return typed._replace(address=f"(&{self.elements(element)[0]})")
            case tir.Call(op="tvm_access_ptr", args=(annotation, data, offset, *_)):
                typed = self._typed(data, annotation.dtype)
                step = self.scalar(tir.cast(offset, "int64") * dtype_info(annotation.dtype).lanes)
                return typed._replace(address=f"({typed.address} + {step})")
            case _:
                raise refusal("a device kernel cannot tell what this pointer points at", expr)

    def _typed(self, data: tir.PrimExpr, dtype: str) -> Pointer:
        pointer, wanted = self.pointer(data), c_type(dtype)
        if pointer.element == wanted:
            return pointer
        space, wanted = self.dialect.pointer_spaces[pointer.space], self.scalars.aliasing(wanted)
        return Pointer(f"(({space}{wanted} *){pointer.address})", wanted, pointer.space)

    def elements(self, access: tir.BufferLoad | tir.BufferStore) -> Lanes:
        """The C lvalue of each lane that `access` touches."""
        buffer, width = access.buffer, dtype_info(access.buffer.dtype).lanes
        address = self._typed(buffer.data, buffer.dtype).address
        return [
            f"{address}[{index}]" if width == 1 else f"{address}[{index} * {width} + {lane}]"
            for index in self.value(flat_index(buffer, access.indices))
            for lane in range(width)
        ]

    def conditions(self, access: tir.BufferLoad | tir.BufferStore, lanes: int) -> Lanes:
        """Return each lane's condition for accessing memory, or "" if it has none."""
        masks = [""] if access.predicate is None else self.value(access.predicate)
        alive = "!failed" if self._has_barriers and self.failures else ""
        spread = [masks[lane * len(masks) // lanes] for lane in range(lanes)]
        return [" && ".join(filter(None, (alive, mask))) for mask in spread]

    def scalar(self, expr: tir.PrimExpr) -> str:
        return self.value(expr)[0]

    def value(self, expr: tir.PrimExpr) -> Lanes:
        return fold_expression(expr, self._held, _operands)

    def _held(self, expr: tir.PrimExpr, operands: list[Lanes]) -> Lanes:
        try:
            lanes = self._emit(expr, operands)
        except CodegenError as error:
            raise error.located(expr.span) from None
        if isinstance(expr, (tir.IntImm, tir.FloatImm)):
            return lanes
        state = self._memory_state if isinstance(expr, tir.BufferLoad) else None
        return [self._once(lane, expr.dtype, state) for lane in lanes]

    def _emit(self, expr: tir.PrimExpr, operands: list[Lanes]) -> Lanes:
        scalars, count = self.scalars, dtype_info(expr.dtype).lanes
        match expr:
            case tir.Var() if expr in self.values:
                return self.values[expr]
            case tir.IntImm() | tir.FloatImm():
                return [scalars.constant(expr.value, expr.dtype)]
            case tir.BufferLoad():
                elements, held = self.elements(expr), c_type(expr.dtype)
                return [
                    f"({condition} ? {element} : ({held})0)" if condition else element
                    for element, condition in zip(
                        elements, self.conditions(expr, count), strict=True
                    )
                ]
            case tir.Logical() if len(operands) == 1:
                return self._lazy_choice(operands[0][0], tir.as_choice(expr))
            case tir.BinaryOp():
                return [self._binary(expr, a, b) for a, b in zip(*operands, strict=True)]
            case tir.Cast():
                return [scalars.convert(lane, expr.value.dtype, expr.dtype) for lane in operands[0]]
            case tir.Not():
                return [f"(!{lane})" for lane in operands[0]]
            case tir.Select():
                conditions = operands[0] * (count // len(operands[0]))
                lanes = zip(conditions, *operands[1:], strict=True)
                return [f"({c_type(expr.dtype)})({c} ? {a} : {b})" for c, a, b in lanes]
            case tir.Broadcast():
                return operands[0] * count
            case tir.Ramp():
                return [self.scalar(expr.base + expr.stride * lane) for lane in range(count)]
            case tir.Shuffle():
                pool = [lane for vector in operands[: len(expr.vectors)] for lane in vector]
                chosen = [i.value for i in expr.indices if isinstance(i, tir.IntImm)]
                if len(chosen) == count and all(0 <= index < len(pool) for index in chosen):
                    return [pool[index] for index in chosen]
            case tir.Let():
                if self.values.get(expr.var, operands[0]) != operands[0]:
                    self.forget_memory()  # and with it the choices, which are known by their nodes
                self.values[expr.var] = operands[0]
                return self.value(expr.body)
            case tir.Call():
                return self._call(expr, operands)
        raise refusal(f"a device kernel cannot compute this {type(expr).__name__}", expr)

    def _binary(self, expr: tir.BinaryOp, a: str, b: str) -> str:
        if is_integer_division(expr) and not self._is_known_divisor(expr.b):
            self.require(
                f"({b} != 0)", Failure("integer division by zero", "ZeroDivisionError", expr)
            )
        return self.scalars.binary(type(expr), a, b, expr.a.dtype)

    def _is_known_divisor(self, divisor: tir.PrimExpr) -> bool:
        """Whether `divisor` needs no check, which would make the launcher wait for the kernel."""
        if isinstance(divisor, tir.IntImm):
            return divisor.value != 0
        return self.launched.can_prove(divisor > 0)

    def _call(self, call: tir.Call, operands: list[Lanes]) -> Lanes:
        name, scalars = call.op, self.scalars
        dtype = call.args[0].dtype if call.args else call.dtype
        if name == "if_then_else" and len(operands[0]) == 1:
            return self._lazy_choice(operands[0][0], call)
        if name in DOT_PRODUCTS:
            return self.value(expanded_dot_product(call))
        if name == "likely":
            return operands[0]
        if name == "reinterpret" and dtype_info(dtype).bits == dtype_info(call.dtype).bits:
            return [scalars.reinterpret(lane, dtype, call.dtype) for lane in operands[0]]
        if isinstance(name, str) and name in ELEMENTWISE_INTRINSICS:
            on_floats = ELEMENTWISE_INTRINSICS[name].operands == "float"
            build = scalars.float_function if on_floats else scalars.integer_function
            return [build(name, list(lanes), dtype) for lanes in zip(*operands, strict=True)]
        callee = f"T.{name}" if isinstance(name, str) else f"the prim_func `{name.name_hint}`"
        raise refusal(f"a device kernel cannot call {callee} like this", call)

    def _lazy_choice(self, condition: str, call: tir.Call) -> Lanes:
        key = call, self._memory_state
        if key in self._computed:
            return self._computed[key]
        held = c_type(call.dtype)
        results = [self.name("chosen") for _ in range(dtype_info(call.dtype).lanes)]
        self.line(f"{held} {', '.join(results)};")
        for heading, arm in zip((f"if ({condition})", "else"), call.args[1:], strict=True):
            with self.braces(heading):
                for result, lane in zip(results, self.value(arm), strict=True):
                    self.line(f"{result} = {lane};")
        self._computed[key] = results
        return results
