"""Find mistakes in kernels that are well formed but whose results would be meaningless.

As for accesses out of bounds, a mistake is reported only if it is certain.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..ir import BaseFunc, Diagnostic, IRModule, Note, find_all, relax, substitute, tir
from .arith import Analyzer, analyzer_for
from .dependence import Access, Accesses, as_reduction
from .kernel_calls import KernelCall, KernelCalls
from .struct_info import value_text
from .variables import all_bindings


def find_mistakes(obj: IRModule | BaseFunc) -> list[Diagnostic]:
    """List the certain mistakes in the kernels of a module, and in the calls of them.

    Those are a read of an output or a local buffer before anything has written it, an output of
    `R.call_tir` of which a part is never written, a write to an input of `R.call_tir`, and an axis
    of a reduction that is marked as spatial.

    Args:
        obj: A well-formed module or function.

    Returns:
        One diagnostic for each mistake.
    """
    mod = obj if isinstance(obj, IRModule) else IRModule.from_expr(obj)
    kernels = [func for _, func in mod.items() if isinstance(func, tir.PrimFunc)]
    found = [each for func in kernels for each in mistakes_in_kernel(func)]
    calls = KernelCalls(mod)
    for _, func in mod.items() if kernels else ():
        for binding in all_bindings(func) if isinstance(func, relax.Function) else ():
            found += mistakes_in_call(binding, calls)
    # A kernel that is called many times is reported once.
    return list({(each.message, each.span): each for each in found[::-1]}.values())[::-1]


def mistakes_in_call(binding: relax.Binding, calls: KernelCalls) -> list[Diagnostic]:
    """The mistakes of the kernel that `binding` calls, if any, as that call uses it."""
    if (call := calls.describe(binding.value)) is None:
        return []
    note = Note(f"`{call.name}` is called here", binding.value.span or binding.span)
    return [each._replace(notes=(note,)) for each in _in_call(call)]


def mistakes_in_kernel(func: tir.PrimFunc) -> Iterator[Diagnostic]:
    """The mistakes that a kernel has however it is called."""
    for block in find_all(func.body, tir.Block):
        yield from _spatial_reductions(block)
    if allocations := find_all(func.body, tir.AllocBuffer):
        accesses = Accesses(func)
        for allocation in allocations:
            yield from _early_read(accesses, allocation.buffer, "the buffer")


def _in_call(call: KernelCall) -> Iterator[Diagnostic]:
    func, accesses = call.kernel.func, call.kernel.accesses
    for param in (func.params[at] for at in call.changed_inputs):
        writes = accesses.writes(param.data) if isinstance(param, tir.Buffer) else []
        message = f"`{call.name}` writes its input `{param.name}`"
        span = writes[0].path[-1].span if writes else func.span
        yield Diagnostic(message, span, help="call it with R.call_tir_inplace")
    for output in (func.params[at] for at in call.outputs.values()):
        if isinstance(output, tir.Buffer):
            yield from _early_read(accesses, output, "the output")
            if not call.kernel.writes_all(output):
                yield from _unwritten_element(accesses, output, call.name)


def _spatial_reductions(block: tir.Block) -> Iterator[Diagnostic]:
    """Report spatial axes that do not index the written element, and so are really reduced."""
    if not block.iter_vars or (reduction := as_reduction(block.body)) is None:
        return
    written = set(find_all(reduction.store.indices, tir.Var))
    for axis in block.iter_vars:
        is_single = axis.dom is not None and tir.is_const(axis.dom.extent, 1)
        if axis.kind is tir.IterKind.SPATIAL and axis.var not in written and not is_single:
            name = axis.var.name
            effect = ", so T.init runs again at each step" if block.init is not None else ""
            yield Diagnostic(
                f"block `{block.name_hint}` reduces over its spatial axis `{name}`{effect}",
                axis.span or axis.var.span or block.span,
                help='mark it with "R" in T.axis.remap, or with T.axis.reduce',
            )


def _early_read(accesses: Accesses, buffer: tir.Buffer, role: str) -> Iterator[Diagnostic]:
    """Report reads before any write, by checking the first iteration of each read."""
    for read in accesses.reads(buffer.data):
        if any(call.op == "tvm_thread_allreduce" for call in find_all(read.path[-1], tir.Call)):
            return  # It spells the elements that it writes as loads.
        earlier = [each for each in accesses.writes(buffer.data) if each.order < read.order]
        follows_jump = any(each.is_jump for each in accesses.all[: read.order])
        if read.buffer is not buffer or not _is_load(read) or follows_jump:
            continue
        analyzer = _for_large_sizes(accesses.func)
        element = _first_element(read, analyzer)
        if element is not None and all(
            _misses(each, element, buffer, analyzer) for each in earlier
        ):
            yield Diagnostic(
                f"{role} `{buffer.name}` is read before it is written",
                read.path[-1].span,
                f"nothing has written {_element_text(buffer, element, analyzer)}",
                "give it a first value, in a block with `with T.init():`",
            )
            return


def _unwritten_element(accesses: Accesses, buffer: tir.Buffer, name: str) -> Iterator[Diagnostic]:
    analyzer, writes = _for_large_sizes(accesses.func), accesses.writes(buffer.data)
    first = [tir.const(0, "int64")] * len(buffer.shape)
    last = [tir.cast(size, "int64") - 1 for size in buffer.shape]
    candidates = [first, last]
    for axis in range(len(first)):
        candidates += [[*first[:axis], at, *first[axis + 1 :]] for at in (last[axis], first[0] + 1)]
    for element in candidates:
        exists = [tir.logical_and(i >= 0, i <= end) for i, end in zip(element, last, strict=True)]
        if analyzer.can_prove(tir.logical_and(*exists)) and all(
            _misses(each, element, buffer, analyzer) for each in writes
        ):
            yield Diagnostic(
                f"`{name}` leaves a part of its output `{buffer.name}` unwritten",
                writes[0].path[-1].span if writes else buffer.span or accesses.func.span,
                f"nothing writes {_element_text(buffer, element, analyzer)}",
                "write every element, or pass a tensor to R.call_tir_inplace",
            )
            return


def _for_large_sizes(func: tir.PrimFunc) -> Analyzer:
    """Assume that all symbolic sizes are at least 2. A mistake under that is certain enough."""
    analyzer = analyzer_for(func)
    for size in (size for buffer in func.buffers for size in buffer.shape):
        analyzer.assume(size >= 2 if find_all(size, tir.Var) else True)
    return analyzer


def _is_load(read: Access) -> bool:
    """Whether an access is a load that is made whenever its statement runs."""
    stmt = read.path[-1]
    is_lazy = find_all(stmt, tir.Logical) or any(
        each.predicate is not None for each in find_all(stmt, tir.BufferLoad)
    )
    return isinstance(stmt, (tir.BufferStore, tir.Bind)) and not (is_lazy or read.is_beside_pointer)


def _first_element(read: Access, analyzer: Analyzer) -> list[tir.PrimExpr] | None:
    """The indices of `read` in the first iteration of its loops, if it certainly runs then."""
    start: dict[tir.Var, tir.PrimExpr] = {}
    needed: list[Any] = list(read.place.conditions)
    for var, span in read.place.loops:
        start[var] = substitute(span.min, start)
        needed.append(span.extent > 0)
    element = list(substitute(read.indices, start))
    runs = all(analyzer.can_prove(each) for each in substitute(needed, start))
    return element if runs and all(map(analyzer.is_index_arithmetic, element)) else None


def _misses(
    write: Access, element: Sequence[tir.PrimExpr], buffer: tir.Buffer, analyzer: Analyzer
) -> bool:
    """Whether no iteration of `write` stores to `element` of `buffer`."""
    if write.buffer is not buffer or write.opaque:
        return False
    place = write.place
    targets, solved = place.solve(write.indices, 0)
    iteration = substitute(list(solved.values()), dict(zip(targets, element, strict=True)))
    demands: list[Any] = [*place.conditions]
    demands += [index == at for index, at in zip(write.indices, element, strict=True)]
    # An `init` runs even where a loop is empty.
    loops = [each for each in place.loops if not write.in_init or each.var in solved]
    demands += [tir.logical_and(var >= span.min, var < span.stop) for var, span in loops]
    values = dict(zip(solved, iteration, strict=True))
    with analyzer.constraint_scope():
        for var, span in loops:
            if var not in solved:
                analyzer.enter_loop(var, substitute(span, values))
        return any(analyzer.can_prove(tir.Not(each)) for each in substitute(demands, values))


def _element_text(buffer: tir.Buffer, element: Sequence[tir.PrimExpr], analyzer: Analyzer) -> str:
    indices = ", ".join(value_text(analyzer.simplify(index)) for index in element)
    return f"{buffer.name}[{indices or '()'}]"
