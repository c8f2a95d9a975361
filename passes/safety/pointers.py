"""Points-to analysis: find the memory that each pointer of a kernel refers to."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

from ...analysis.call_graph import EXTERN_CALLS, CallGraph
from ...analysis.overlap import declared_views, pointer_of
from ...ir import dtype_info, substitute, tir
from ..loop.buffer_layout import allocated_memory, byte_size, flat_index, flat_size, symbolic_sizes

_ZERO = tir.const(0, "int64")
_FROM_OUTSIDE = (*EXTERN_CALLS, "tvm_call_packed", "tvm_call_cpacked")


class Pointer(NamedTuple):
    """An address `offset` bytes into a memory object of `size` bytes, if the size is known."""

    memory: tir.PrimExpr
    """An identifier that all pointers into the same memory object share."""
    size: tir.PrimExpr | None
    offset: tir.PrimExpr = _ZERO
    is_constant: bool = False

    def moved(self, count: tir.PrimExpr, dtype: str) -> Pointer:
        """Return this pointer advanced by `count` elements of `dtype`."""
        step = tir.cast(count, "int64") * dtype_info(dtype).itemsize
        return self._replace(offset=self.offset + step)


class Pointers:
    """The pointers of one kernel. Call `define` on each statement in order.

    The sizes and offsets of declarations must read no memory, which `without_nested_effects`
    ensures.
    """

    def __init__(self, func: tir.PrimFunc, calls: CallGraph) -> None:
        self._calls = calls
        self._known: dict[tir.Var, Pointer | None] = {}
        self._shapes = {buffer.data: buffer.shape for buffer in func.buffers}
        self._count = 0
        self.fitting: set[tir.Buffer] = set()
        """The buffers that lie wholly inside their memory."""
        for data, views in declared_views(func).items():
            sizes = map(byte_size, views)
            self._known[data] = self._new(reduce(tir.maximum, sizes) if views else None)
            self.fitting.update(views)

    def _new(self, size: tir.PrimExpr | None) -> Pointer:
        self._count += 1
        return Pointer(tir.const(self._count, "int64"), size)

    def define(self, stmt: tir.Stmt) -> None:
        """Take note of the pointer that `stmt` defines, if there is one."""
        match stmt:
            case tir.AllocBuffer() | tir.Allocate():
                data, dtype, count = allocated_memory(stmt)
                self._known[data] = self._new(count * dtype_info(dtype).itemsize)
                if isinstance(stmt, tir.AllocBuffer):
                    # By the time of code generation, an allocation has one axis.
                    self._shapes[data] = (flat_size(stmt.buffer),)
                    if not stmt.buffer.strides and stmt.buffer.elem_offset is None:
                        self.fitting.add(stmt.buffer)
            case tir.AllocateConst():
                size = tir.const(stmt.data.numpy().nbytes, "int64")
                self._known[stmt.buffer_var] = self._new(size)._replace(is_constant=True)
            case tir.Bind(var=tir.Var(dtype="handle")):
                self.bind(stmt.var, stmt.value)

    def bind(self, var: tir.Var, value: tir.PrimExpr) -> None:
        self._known[var] = self.of(value)

    def of(self, value: tir.PrimExpr) -> Pointer | None:
        """Where `value` points; None for memory that C or Python code provides."""
        match value:
            case tir.Var():
                return self._known.get(value)
            case tir.Call(op="address_of", args=(tir.BufferLoad(buffer=buffer) as element,)):
                index = flat_index(buffer, element.indices)
                index = index.base if isinstance(index, tir.Ramp) else index
                return self._moved(buffer.data, index, buffer.dtype)
            case tir.Call(op="tvm_access_ptr", args=(annotation, data, offset, *_)):
                return self._moved(data, offset, annotation.dtype)
            case tir.Call(op="handle_add_byte_offset" | "ptr_byte_offset", args=(data, offset, *_)):
                return self._moved(data, offset, "uint8")
            case (
                tir.Call(op="if_then_else", args=(condition, first, second))
                | tir.Select(condition=condition, true_value=first, false_value=second)
            ):
                return self._chosen(condition, self.of(first), self.of(second))
            case tir.Call() if value.op in _FROM_OUTSIDE and self._calls.callee(value) is None:
                return None
        return self._new(None)

    def _moved(self, data: tir.PrimExpr, count: tir.PrimExpr, dtype: str) -> Pointer | None:
        pointer = self.of(data)
        return pointer and pointer.moved(count, dtype)

    def _chosen(self, condition: tir.PrimExpr, a: Pointer | None, b: Pointer | None) -> Any:
        if a is None or b is None:
            return None if a is b else self._new(None)
        memory = tir.if_then_else(condition, a.memory, b.memory)
        is_known = a.size is not None and b.size is not None
        size = tir.if_then_else(condition, a.size, b.size) if is_known else None
        offset = tir.if_then_else(condition, a.offset, b.offset)
        return Pointer(memory, size, offset, a.is_constant or b.is_constant)

    def sizes_for(self, callee: tir.PrimFunc, call: tir.Call) -> dict[tir.Var, tir.PrimExpr]:
        """The symbolic sizes of `callee` that `call` gives it through the shapes of buffers."""
        return CallGraph.callee_sizes(callee, CallGraph.arguments(call), self._shapes)

    def views_for(self, callee: tir.PrimFunc, call: tir.Call) -> dict[int, list[tir.Buffer]]:
        """For each pointer that `call` passes, the callee's buffers in the caller's terms."""
        pairs = list(zip(callee.params, CallGraph.arguments(call), strict=False))
        views = declared_views(callee)
        values: dict[Any, Any] = dict.fromkeys(symbolic_sizes(callee), 0)
        values |= self.sizes_for(callee, call)
        values |= {p: arg for p, arg in pairs if isinstance(p, tir.Var) and p.dtype != "handle"}
        return {
            at: substitute(views[pointer_of(param)], values)
            for at, (param, argument) in enumerate(pairs)
            if pointer_of(param).dtype == argument.dtype == "handle"
        }
