"""The loops, conditions and bindings that enclose a program point, and proofs under them."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from ...analysis.arith import analyzer_for, conjuncts, has_effects
from ...ir import dtype_info, rewrite, structural_key, tir, walk
from ..loop.rewriting import is_stable

_MAX_NODES = 1000


@dataclass(frozen=True, eq=False)
class Loop:
    """`var` takes each of the `extent` values from `start` on."""

    var: tir.Var
    start: tir.PrimExpr
    extent: tir.PrimExpr


@dataclass(frozen=True, eq=False)
class Value:
    var: tir.Var
    value: tir.PrimExpr


class Axis(Value):
    """An axis of a block. Statements inside the block cannot refer to the loops around it."""


class Step(Value):
    """The variable of a loop with a step, in terms of a counter that the kernel does not have."""


@dataclass(frozen=True, eq=False)
class Guard:
    condition: tir.PrimExpr


@dataclass(frozen=True, eq=False)
class Irregular:
    """Marks code that may be skipped or repeated in ways that the other scopes do not describe."""


Scope = Loop | Value | Guard | Irregular


def is_small(node: Any) -> bool:
    """Whether `node` is small enough to substitute. Chained values can grow exponentially."""
    return next(islice(walk(node), _MAX_NODES, None), None) is None


def _may_wrap_unmarked(condition: tir.PrimExpr) -> bool:
    """`mark_wrapping` leaves a condition's arithmetic on values from memory as it is."""
    return any(
        not is_stable(node)
        for node in walk(condition)
        if isinstance(node, (tir.Add, tir.Sub, tir.Mul, tir.Div, tir.FloorDiv))
        or (isinstance(node, tir.Cast) and node.dtype == "int32")
    )


class Scopes:
    """The scopes around the point that a walk over a kernel has reached, outermost first.

    `inputs` are the buffers that do not change while the kernel runs.
    """

    def __init__(self, func: tir.PrimFunc, inputs: Container[tir.Buffer]) -> None:
        self.func, self.inputs = func, inputs
        self.stack: list[Scope] = []
        self._analyzer = analyzer_for(func)
        self._conditions: dict[tir.Var, tir.PrimExpr] = {}
        self._values: dict[tir.Var, tir.PrimExpr] = {}
        self._elements: dict[Hashable, tuple[tir.Var, tir.BufferLoad]] = {}

    @contextmanager
    def entering(self, *scopes: Scope) -> Iterator[None]:
        """Enter `scopes`. They end with the `with` block, as does any scope added inside it."""
        depth = len(self.stack)
        with self._analyzer.constraint_scope():
            for scope in scopes:
                self.add(scope)
            yield
        del self.stack[depth:]

    def add(self, scope: Scope) -> None:
        self.stack.append(scope)
        if isinstance(scope, Value) and is_stable(scope.value):
            self._values[scope.var] = scope.value
        match scope:
            case Loop():
                span = tir.Range(self._abstract(scope.start), self._abstract(scope.extent))
                self._analyzer.enter_loop(scope.var, span)
            case Guard():
                self.assume(scope.condition)
            case Value(var=tir.Var(dtype="bool")):
                self._conditions[scope.var] = self._abstract(scope.value)
            case Value(var=tir.Var(dtype="int32" | "int64")):
                self._analyzer.bind(scope.var, self._abstract(scope.value))

    def assume(self, condition: tir.PrimExpr) -> None:
        """Take a condition that has been checked as true, until the current scope ends."""
        parts = [each for each in conjuncts(condition) if not _may_wrap_unmarked(each)]
        self._analyzer.assume(self._abstract(tir.logical_and(*parts)))

    def proves(self, condition: tir.PrimExpr) -> bool:
        """Whether `condition` can be shown to hold here, in exact arithmetic."""
        return all(self._analyzer.can_prove(self._abstract(each)) for each in conjuncts(condition))

    def widened(self, index: tir.PrimExpr) -> tir.PrimExpr:
        """Widen `index` to int64, including its outermost sums and products, as an address does."""
        budget = iter(range(_MAX_NODES))
        visible = takewhile(lambda each: not isinstance(each, Axis), reversed(self.stack))
        bound = {each.var for each in visible if type(each) is Value} & self._values.keys()

        def wide(expr: Any) -> tir.PrimExpr:
            match expr:
                case _ if expr.dtype != "int32" or next(budget, None) is None:
                    pass
                case tir.Add() | tir.Sub() | tir.Mul():
                    return type(expr)(wide(expr.a), wide(expr.b))
                case tir.Var() if expr in bound:
                    return wide(self._values[expr])
                case tir.Cast() if expr.value.dtype == "int64":
                    return expr.value
                case tir.Select():
                    return tir.Select(expr.condition, wide(expr.true_value), wide(expr.false_value))
                case tir.Call(op="if_then_else", args=(condition, chosen, other)):
                    return tir.if_then_else(condition, wide(chosen), wide(other))
            return tir.cast(expr, "int64")

        return wide(index)

    def _abstract(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        """Replace each load in `expr` with a variable. Equal loads of inputs share a variable."""
        if not self._conditions and is_stable(expr):
            return expr

        def variable(node: Any) -> Any:
            if isinstance(node, tir.BufferLoad) and node.buffer in self.inputs:
                new = tir.Var("element", node.dtype), node
                return self._elements.setdefault(structural_key(node), new)[0]
            is_effect = isinstance(node, tir.Call) and has_effects(node)
            if is_effect or isinstance(node, tir.BufferLoad):
                return tir.Var("unknown", node.dtype)
            return self._conditions.get(node, node) if isinstance(node, tir.Var) else node

        return rewrite(
            expr, before=lambda n: n if isinstance(n, tir.Buffer) else None, after=variable
        )

    def lane_of(self, vector: tir.PrimExpr, lane: tir.PrimExpr) -> tir.PrimExpr:
        """One lane of `vector`, or `vector` itself if it is a scalar. `lane` is an int32."""
        info = dtype_info(vector.dtype)
        match vector:
            case _ if not info.is_vector:
                return vector
            case tir.Ramp():
                return vector.base + vector.stride * tir.cast(lane, info.scalar)
            case tir.Broadcast():
                return vector.value
            case tir.Var() if vector in self._values:
                return self.lane_of(self._values[vector], lane)
            case tir.BinaryOp():
                return type(vector)(self.lane_of(vector.a, lane), self.lane_of(vector.b, lane))
            case tir.Not():
                return tir.Not(self.lane_of(vector.a, lane))
            case tir.Cast():
                return tir.Cast(info.scalar, self.lane_of(vector.value, lane))
            case tir.Select():
                parts = vector.condition, vector.true_value, vector.false_value
                return tir.Select(*[self.lane_of(each, lane) for each in parts])
            case tir.Call(op="get_active_lane_mask", args=(base, limit)):
                return tir.cast(base, "int64") + lane < limit
        whole = tir.Var("vector", vector.dtype)
        chosen = tir.Shuffle([whole], [0])
        for position in range(1, info.lanes):
            chosen = tir.Select(lane == position, tir.Shuffle([whole], [position]), chosen)
        return tir.Let(whole, vector, chosen)
