"""The rule for arguments of a kernel that overlap, and what it needs to know about parameters.

A kernel reads its inputs as they were when it was called. So an input that overlaps an output is
copied first, and outputs that overlap each other are an error. The interpreter, the VM's code
generator and the lowering of calls between kernels all apply `overlap_rule`.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from ..ir import BaseFunc, Node, children, find_all, may_hold, tir
from .call_graph import CallGraph

_POINTER_ARITHMETIC = (
    "address_of",
    "handle_add_byte_offset",
    "if_then_else",
    "ptr_byte_offset",
    "tvm_access_ptr",
)
_ONLY_INSPECTING = ("isnullptr", "prefetch")
_READ_ONLY_ACCESS = 1
_WITH_EFFECTS = (tir.Stmt, tir.Let, tir.Call)


class Use(enum.IntEnum):
    """The strongest kind of access that a kernel makes to a parameter's memory."""

    READ = 0
    EXPOSED = 1
    """Its address is given to C or Python code, which may write it."""
    WRITTEN = 2


class OverlapRule(NamedTuple):
    """The checks and copies before a call of one kernel. Parameters are identified by position."""

    conflicts: list[tuple[int, int]]
    """The pairs that are an error if they overlap."""
    copies: dict[int, list[int]]
    """Each input, with the outputs that make the caller copy it if one of them overlaps it."""


def overlap_rule(params: Sequence[tir.Buffer | tir.Var], uses: Sequence[Use]) -> OverlapRule:
    """The rule for a kernel with these parameters, given their uses."""
    memory = [at for at, param in enumerate(params) if pointer_of(param).dtype == "handle"]
    outputs = [at for at in memory if uses[at] is not Use.READ]
    conflicts = [(a, b) for a, b in combinations(outputs, 2) if Use.WRITTEN in (uses[a], uses[b])]
    inputs = [at for at in memory if uses[at] is Use.READ] if outputs else []
    return OverlapRule(conflicts, dict.fromkeys(inputs, outputs))


def conflict_message(kernel: str, func: tir.PrimFunc, pair: tuple[int, int]) -> str:
    first, second = (func.params[at].name for at in pair)
    return f"`{kernel}` writes both `{first}` and `{second}`, which overlap"


def pointer_of(param: tir.Buffer | tir.Var) -> tir.Var:
    """The variable that stands for a parameter in a kernel's body."""
    return param.data if isinstance(param, tir.Buffer) else param


def declared_views(func: tir.PrimFunc) -> dict[tir.Var, list[tir.Buffer]]:
    """For the pointer of each parameter, the buffers that say how much memory a caller must give.

    A `T.handle` has those of its views whose sizes follow from the parameters.
    """
    views: dict[tir.Var, list[tir.Buffer]] = {
        each: [] for each in func.params if isinstance(each, tir.Var) and each.dtype == "handle"
    }
    given = set(find_all(func.params, tir.Var)) if views else set()
    for stmt in find_all(func.body, tir.DeclBuffer) if views else ():
        buffer = stmt.buffer
        layout = buffer.shape, buffer.strides, buffer.elem_offset
        is_given = given.issuperset(find_all(layout, tir.Var))
        if buffer.data in views and is_given and not find_all(layout, tir.BufferLoad):
            views[buffer.data].append(buffer)
    return views | {buffer.data: [buffer] for buffer in func.buffers}


class ParameterUses:
    """Finds what the kernels of one module do to their parameters, also through their callees."""

    def __init__(self, functions: Mapping[str, BaseFunc]) -> None:
        self.calls = CallGraph(functions)
        self._known: dict[tir.PrimFunc, list[Use]] = {}

    def of(self, func: tir.PrimFunc) -> list[Use]:
        """The use of each parameter of `func`. That of a scalar is `READ`."""
        if func not in self._known:
            group = {
                f: _Effects(f, self.calls) for f in (func, *self.calls.reached_from(func.body))
            }
            uses = {each: [Use.READ] * len(each.params) for each in group}
            # Kernels may be mutually recursive, so iterate to a fixed point.
            while (newer := {f: effects.uses(uses) for f, effects in group.items()}) != uses:
                uses = newer
            self._known |= uses
        return self._known[func]

    def declare(self, func: tir.PrimFunc, uses: list[Use]) -> None:
        """Declare the uses of a kernel that has no body here, and that no other kernel calls."""
        self._known[func] = uses

    def rule(self, func: tir.PrimFunc) -> OverlapRule:
        return overlap_rule(func.params, self.of(func))


class _Effects:
    """The stores and calls of one kernel's body, by the parameters whose memory they reach."""

    def __init__(self, func: tir.PrimFunc, calls: CallGraph) -> None:
        self._calls = calls
        self._origins = {pointer_of(param): {at} for at, param in enumerate(func.params)}
        self._own = [Use.READ] * len(func.params)
        self._passed: list[tuple[int, tir.PrimFunc, int]] = []
        """A parameter, a kernel that is given its memory, and the position that it has there."""
        pending: list[Node] = [func.body]
        while pending:
            node = pending.pop()
            if may_hold(node, _WITH_EFFECTS) and not isinstance(node, (tir.Buffer, tir.Var)):
                self._visit(node)
                pending += reversed(children(node))

    def uses(self, of_callees: Mapping[tir.PrimFunc, Sequence[Use]]) -> list[Use]:
        uses = list(self._own)
        for at, callee, position in self._passed:
            uses[at] = max(uses[at], of_callees[callee][position])
        return uses

    def _visit(self, node: Any) -> None:
        match node:
            case tir.BufferStore():
                self._note(node.buffer.data, Use.WRITTEN)
                self._note(node.value, Use.EXPOSED)
            case tir.Bind() | tir.Let():
                self._origins[node.var] = self._reached(node.value)
            case tir.Block():
                for match in node.match_buffers:
                    self._origins[match.buffer.data] = self._reached(match.source.buffer.data)
            case tir.Call() if (callee := self._calls.callee(node)) is not None:
                arguments = CallGraph.arguments(node)[: len(callee.params)]
                for position, argument in enumerate(arguments):
                    self._passed += [(at, callee, position) for at in self._reached(argument)]
            case tir.Call() if node.op not in (*_POINTER_ARITHMETIC, *_ONLY_INSPECTING):
                for argument in node.args:
                    if not _promises_to_read(argument):
                        self._note(argument, Use.EXPOSED)

    def _note(self, pointer: tir.PrimExpr, use: Use) -> None:
        for at in self._reached(pointer):
            self._own[at] = max(self._own[at], use)

    def _reached(self, value: tir.PrimExpr) -> set[int]:
        """The parameters into whose memory `value` may point."""
        match value:
            case _ if value.dtype != "handle":
                return set()
            case tir.Var():
                return self._origins.get(value, set())
            case tir.Call(op="address_of", args=(tir.BufferLoad() as element,)):
                return self._reached(element.buffer.data)
            case _:
                parts = [each for each in children(value) if isinstance(each, tir.PrimExpr)]
                return set().union(*map(self._reached, parts))


def _promises_to_read(pointer: tir.PrimExpr) -> bool:
    return (
        isinstance(pointer, tir.Call)
        and pointer.op == "tvm_access_ptr"
        and tir.is_const(pointer.args[-1], _READ_ONLY_ACCESS)
    )
