"""Liveness analysis: the live range of each allocated tensor, and whether it escapes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.variables import free_vars
from ...ir import IRModule, relax, tir
from ...ir.relax import Call, Expr, SeqExpr, Var
from ..rewriter import branches, operator_name

_VIEWS = frozenset({"reshape", "memory.view", "memory.ensure_zero_offset"})
_ONLY_READ = frozenset({"print", "assert_op", "shape_of", "tensor_to_shape"})
KILLS = frozenset({"memory.kill_tensor", "memory.kill_storage", "vm.kill_object"})

_Held = frozenset[Var] | tuple["_Held", ...]
"""The allocations that a value may refer to: field by field, where it is a known tuple."""
_NONE: _Held = frozenset()


class Lifetime(NamedTuple):
    """The positions, among a sequence's bindings, of an allocation and of its last use."""

    start: int
    stop: int


def _allocations(held: _Held) -> Iterator[Var]:
    pending = [held]
    while pending:
        current = pending.pop()
        if isinstance(current, tuple):
            pending += current
        else:
            yield from current


def local_lifetimes(seq: SeqExpr, mod: IRModule) -> dict[Var, Lifetime]:
    """Find the live ranges of the `builtin.alloc_tensor`s directly in `seq` that do not escape.

    A tensor escapes if it is returned, captured, or passed to any function other than a kernel.
    """
    tracker = _Tracker(mod)
    for position, binding in enumerate(seq.bindings):
        tracker.position = position
        if operator_name(binding.value) == "builtin.alloc_tensor":
            tracker.lifetimes[binding.var] = Lifetime(position, position)
            tracker.held[binding.var] = frozenset({binding.var})
        else:
            tracker.held[binding.var] = tracker.visit(binding.value)
    tracker.escape(seq.body)
    return tracker.lifetimes


class _Tracker:
    def __init__(self, mod: IRModule) -> None:
        self._mod = mod
        self.position = 0
        self.lifetimes: dict[Var, Lifetime] = {}
        self.held: dict[Var, _Held] = {}

    def visit(self, value: Expr) -> _Held:
        """Record the uses in `value`, and return the allocations that its result may refer to."""
        match value:
            case Var():
                return self.held.get(value, _NONE)
            case relax.Tuple():
                return tuple(map(self.visit, value.fields))
            case relax.TupleGetItem():
                whole = self.visit(value.tuple_value)
                if isinstance(whole, tuple) and value.index < len(whole):
                    return whole[value.index]
                return whole
            case relax.If():
                self._use(value.cond)
                return frozenset(_allocations(tuple(map(self.visit, branches(value)))))
            case SeqExpr():
                for binding in value.bindings:
                    self.held[binding.var] = self.visit(binding.value)
                return self.visit(value.body)
            case relax.Function():
                self.escape(*free_vars(value))
            case Call():
                return self._call(value)
        return _NONE

    def _call(self, call: Call) -> _Held:
        name = operator_name(call)
        if name in _VIEWS:
            self._use(call.args[0])
            return self.visit(call.args[0])
        if name in _ONLY_READ or name in KILLS or self._is_kernel(call.op):
            self._use(*call.args)
        else:
            self.escape(*call.args)
        return _NONE

    def _is_kernel(self, callee: object) -> bool:
        return isinstance(callee, relax.GlobalVar) and isinstance(self._mod[callee], tir.PrimFunc)

    def _use(self, *leaves: Expr) -> None:
        for var in _allocations(tuple(map(self.visit, leaves))):
            if var in self.lifetimes:
                self.lifetimes[var] = Lifetime(self.lifetimes[var].start, self.position)

    def escape(self, *leaves: Expr) -> None:
        for var in _allocations(tuple(map(self.visit, leaves))):
            self.lifetimes.pop(var, None)
