"""Emit one kernel, with the prim_funcs that it calls, as an LLVM module."""

from __future__ import annotations

from ...analysis.call_graph import CallGraph
from ...ir import dtype_info, tir
from ...passes.loop.buffer_layout import symbolic_sizes
from ...passes.loop.rewriting import escaping_pointers
from ...runtime.cpu import CPU
from ..failures import refusal
from .arithmetic import from_memory, memory_type, register_type
from .calling_convention import from_slot, result_dtype, to_slot
from .frame import Frame, Unit
from .ir_builder import I32, I64, POINTER, Function, Module
from .statements import Statements

_KERNEL_STACK_BYTES = 128 << 10
_CALLEE_STACK_BYTES = 2 << 10
"""Small, since calls may recurse."""


def emit_kernel(func: tir.PrimFunc, symbol: str, graph: CallGraph, cpu: CPU) -> Unit:
    """The unit that defines `symbol`, which knows the failure that each status stands for."""
    callees = {
        callee: f"{symbol}.callee{index}"
        for index, callee in enumerate(graph.reached_from(func.body))
    }
    unit = Unit(Module(cpu), graph, callees)
    _emit_entry(unit.module, func, symbol, f"{symbol}.body")
    _emit_function(unit, func, f"{symbol}.body", _KERNEL_STACK_BYTES)
    for callee, name in callees.items():
        _emit_function(unit, callee, name, _CALLEE_STACK_BYTES)
    if unit.is_light:
        unit.module.functions[f"{symbol}.body"].attributes += " alwaysinline"
    return unit


def _inputs(func: tir.PrimFunc) -> list[tir.Var]:
    params = [param.data if isinstance(param, tir.Buffer) else param for param in func.params]
    return [*params, *symbolic_sizes(func)]


def _emit_function(unit: Unit, func: tir.PrimFunc, name: str, stack_budget: int) -> None:
    frame = Frame(unit, name, stack_budget)
    slot, dtype = frame.code.parameter(POINTER), result_dtype(func)
    frame.owners = {buffer.data: buffer for buffer in func.buffers}
    unit.parameters.update(frame.owners)
    escaping = escaping_pointers(func.body)
    unit.escaping |= escaping
    if func.attrs.get("tir.noalias"):
        # Callers keep outputs apart, except those that only C or Python code writes.
        frame.distinct.update(frame.owners.keys() - escaping)
    for var in _inputs(func):
        if var.dtype == "void":
            raise refusal(f"the parameter `{var.name}` needs a dtype", func)
        frame.values[var] = frame.code.parameter(register_type(var.dtype), var in frame.distinct)
    Statements(frame, None if dtype is None else (slot, dtype)).emit(func.body)
    frame.finish()


def _emit_entry(module: Module, func: tir.PrimFunc, symbol: str, body: str) -> None:
    """The exported function, which unpacks the slots."""
    code = Function(module, symbol, I32, linkage="")
    slots, context = code.parameter(POINTER), code.parameter(POINTER)
    inputs, dtype = _inputs(func), result_dtype(func)
    arguments = []
    for position, var in enumerate(inputs):
        scalar = dtype_info(var.dtype).scalar
        value = from_slot(code.load(I64, code.element(slots, I64, position), 8), scalar)
        arguments.append(value.splat(dtype_info(var.dtype).lanes))
    held = memory_type(dtype or "int32")
    result = code.stack(held, code.constant(held, 0))
    status = code.call(I32, body, [context, code.constant(I32, 0), result, *arguments])
    if dtype is not None:
        returned = from_memory(code.load(held, result), dtype).lane(0)
        code.store(to_slot(returned, dtype), code.element(slots, I64, len(inputs)), 8)
    code.emit(f"ret {status}")
