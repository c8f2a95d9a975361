"""Zero-fill the memory that a kernel may read or return without having written it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

from ... import ops
from ...analysis.initialization import Initialization
from ...analysis.kernel_calls import KernelCall, KernelCalls
from ...ir import IRModule, dtype_info, find_all, relax, tir
from ...ir.relax import Call, Expr
from ...ir.relax.core_calls import output_tensors
from ...ops.system.allocation import dtype_of
from ...schedule.nest_builders import nest
from ..loop.buffer_layout import allocated_memory
from ..loop.devices.launches import allocated_pointer, is_bound, is_thread_loop, scope_of
from ..loop.devices.storage_scopes import declared_pointer
from ..loop.rewriting import body_pass, rewrite_statements, walk_statements
from ..loop.schedule_status import needs_schedule
from ..manager import Pass, module_pass
from ..rewriter import BindingRewriter, operator_name
from .normalize_statements import for_proofs

ZEROED = "zeroed"
"""The annotation of an allocation that `ClearAllocations` is to fill."""

_Allocation = tir.AllocBuffer | tir.Allocate
_DTYPE_OPERANDS = {"builtin.alloc_tensor": 1, "vm.alloc_storage": 2}


def with_zeroed_memory(mod: IRModule) -> IRModule:
    """Rewrite `mod` so that the interpreter reads unwritten memory as zero, like compiled code."""
    return ClearAllocations()(InitializeAllocations()(InitializeOutputs()(mod)))


def InitializeAllocations() -> Pass:
    """Zero-fill each buffer that a kernel allocates, unless it is written before it is read.

    In a scheduled kernel the buffer is only annotated here, and is filled after it is compacted.
    """

    def initialize(func: tir.PrimFunc) -> tir.Stmt:
        found = map(allocated_pointer, walk_statements(func.body))
        if not (pointers := [each for each in found if each is not None]):
            return func.body
        analysis = Initialization(for_proofs(func))
        doubtful = {data for data in pointers if not analysis.reads_only_written(data)}

        def annotated(stmt: Any) -> tir.Stmt:
            if allocated_pointer(stmt) not in doubtful:
                return stmt
            return stmt.replace(annotations=stmt.annotations | {ZEROED: True})

        body = rewrite_statements(func.body, annotated)
        return rewrite_statements(body, _cleared) if needs_schedule(func) else body

    return body_pass("InitializeAllocations", initialize)


def ClearAllocations() -> Pass:
    """Follow each allocation that is annotated "zeroed" with the loops that fill it."""
    return body_pass("ClearAllocations", lambda func: rewrite_statements(func.body, _cleared))


def _cleared(stmt: tir.Stmt) -> tir.Stmt:
    if not isinstance(stmt, tir.SeqStmt) or not any(map(_is_to_be_zeroed, stmt.seq)):
        return stmt
    rest: list[tir.Stmt] = []
    for part in reversed(stmt.seq):
        if _is_to_be_zeroed(part):
            rest = _after_filling(part, rest)
            part = part.replace(annotations=part.annotations.without(ZEROED))
        rest.insert(0, part)
    return tir.seq(rest)


def _is_to_be_zeroed(stmt: tir.Stmt) -> TypeGuard[_Allocation]:
    return isinstance(stmt, _Allocation) and bool(stmt.annotations.get(ZEROED))


def _after_filling(allocation: _Allocation, parts: Sequence[tir.Stmt]) -> list[tir.Stmt]:
    """Each block of a launch fills its own shared memory, and each thread its own local memory."""
    data = allocated_memory(allocation)[0]
    users = (p for p in parts if declared_pointer(p) is None and data in set(find_all(p, tir.Var)))
    match list(users) if scope_of(data) != "global" else None:
        case [loop] if is_bound(loop) and (scope_of(data) == "local" or not is_thread_loop(loop)):
            body = tir.seq(_after_filling(allocation, tir.statements(loop.body)))
            return [loop.replace(body=body) if each is loop else each for each in parts]
    return [_fill(allocation), *parts]


def _fill(stmt: _Allocation) -> tir.Stmt:
    parts: list[tir.Stmt] = []
    data, dtype, count = allocated_memory(stmt)
    buffer, element = getattr(stmt, "buffer", None), dtype_info(dtype)
    if element.is_vector or element.kind == "handle":
        buffer, dtype, count = None, "uint8", count * element.itemsize
    if buffer is None or buffer.strides or buffer.elem_offset is not None:
        buffer = tir.decl_buffer([count], dtype, f"{data.name}_flat", data)
        parts.append(tir.DeclBuffer(buffer))
    indices = [tir.Var("i", size.dtype) for size in buffer.shape]
    store = tir.BufferStore(buffer, tir.const(0, dtype), indices, span=stmt.span)
    return tir.seq([*parts, nest(zip(indices, buffer.shape, strict=True), store)])


def InitializeOutputs() -> Pass:
    """Make each `call_tir` safe where its kernel breaks destination-passing conventions.

    An output that the kernel may read first or leave unwritten starts as zeros, and so does memory
    that a graph allocates by hand. An input that the kernel writes is declared as in place.
    """
    return module_pass(lambda mod, _: _Outputs(mod).rewrite_module(), name="InitializeOutputs")


class _Outputs(BindingRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        kernels = {n: for_proofs(f) for n, f in mod.items() if isinstance(f, tir.PrimFunc)}
        self._calls = KernelCalls(mod.with_functions(kernels))

    def skips(self, func: relax.Function) -> bool:
        return "Codegen" in func.attrs

    def concerns(self, binding: relax.Binding) -> bool:
        op = getattr(binding.value, "op", None)
        return isinstance(op, relax.DestinationPassing) or ".alloc_" in operator_name(binding.value)

    def rewrite_binding(self, binding: relax.Binding) -> None:
        call, value = binding.value, binding.value
        if isinstance(call, Call):
            kernel = self._calls.describe(call)
            value = _zeros_for(call) if kernel is None else self._declared(call, kernel)
        self.keep(binding if value is call else binding.replace(value=self.normalize(value)))

    def _declared(self, call: Call, described: KernelCall) -> Expr:
        analysis, results = described.kernel, output_tensors(call)

        def is_defined(at: int) -> bool:
            output = analysis.func.params[at]
            return (
                isinstance(output, tir.Buffer)
                and analysis.writes_all(output)
                and analysis.reads_only_written(output.data)
            )

        doubtful = [result for result, at in described.outputs.items() if not is_defined(at)]
        if not doubtful and not described.changed_inputs:
            return call
        inputs = list(call.args[1])
        in_place = list(getattr(call.op, "inplace_indices", [-1] * len(results)))
        # New outputs must follow all inputs, so every output before a zeroed one becomes an input
        # too.
        for result in (each for each in described.outputs if each <= max(doubtful, default=-1)):
            in_place[result] = len(inputs)
            inputs.append(self.emit(ops.zeros(results[result].shape, results[result].dtype)))
        inputs = [self.builder.normalize_argument(each) for each in inputs]
        changed = [inputs[at].struct_info for at in described.changed_inputs]
        op = relax.CallTIRInplace((*in_place, *described.changed_inputs))
        arguments = relax.GlobalVar(described.name), relax.Tuple(inputs), *call.args[2:]
        if not changed:
            return Call(op, arguments, call.sinfo_args)
        # An in-place call must list every tensor that it writes among its results.
        whole = self.emit(Call(op, arguments, [relax.TupleStructInfo([*results, *changed])]))
        is_tuple = isinstance(call.struct_info, relax.TupleStructInfo)
        return relax.Tuple([*whole][: len(results)]) if is_tuple else whole[0]


def _zeros_for(call: Call) -> Expr:
    """Zeros in place of an allocation. Storage is a tensor of bytes."""
    name = operator_name(call)
    if name == "memory.alloc_storage":
        return ops.zeros(call.args[0], "uint8")
    if name in _DTYPE_OPERANDS and (dtype := dtype_of(call.args[_DTYPE_OPERANDS[name]])):
        is_ranked = getattr(call.args[0].struct_info, "ndim", -1) != -1
        return ops.zeros(call.args[0], dtype) if is_ranked else call
    return call
