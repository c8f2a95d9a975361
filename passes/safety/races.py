"""Serialise parallel and vectorized loops whose iterations are not proved independent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...analysis.arith import can_prove_equal
from ...analysis.dependence import Access, Accesses, decided_loops, dependence_among
from ...analysis.dependence.collect import OUTSIDE_WORLD
from ...analysis.overlap import ParameterUses, Use
from ...ir import Diagnostic, IRModule, as_target, find_all, rewrite, tir
from ...ir.attrs import INDEPENDENT
from ...ir.diagnostic import warn
from ...ir.target import TargetLike
from ..loop.devices.launches import (
    DEVICE_KINDS,
    IS_KERNEL,
    is_bound,
    is_thread_loop,
    scope_of,
    unsupported,
)
from ..loop.private_allocations import private_allocations
from ..loop.rewriting import (
    Loop,
    is_stable,
    loop_variable,
    rewrite_statements,
    thread_of,
    variables_in,
    walk_statements,
)
from ..manager import Pass, module_pass, pass_factory
from .normalize_statements import for_proofs

_SYNCHRONIZING = ("tvm_storage_sync", "tvm_thread_allreduce")


@pass_factory
def SerializeDependentLoops(target: TargetLike = "llvm") -> Pass:
    """Make each concurrent loop serial, with a warning, if its iterations may conflict.

    Args:
        target: What the kernels will run on. On a CPU the concurrent loops are the parallel and the
            vectorised ones, and on a device the thread-bound ones.
    """
    on_device = as_target(target).kind in DEVICE_KINDS

    def serialize(mod: IRModule, _: object) -> IRModule:
        kernels = {name: func for name, func in mod.items() if isinstance(func, tir.PrimFunc)}
        uses = ParameterUses(kernels)
        return mod.with_functions({n: _serialized(f, uses, on_device) for n, f in kernels.items()})

    return module_pass(serialize, name="tir.SerializeDependentLoops")


def _is_concurrent(stmt: tir.Stmt, on_device: bool) -> bool:
    if isinstance(stmt, tir.For) and stmt.annotations.get(INDEPENDENT):
        return False
    kinds = tir.ForKind.PARALLEL, tir.ForKind.VECTORIZED
    return is_bound(stmt) if on_device else isinstance(stmt, tir.For) and stmt.kind in kinds


def _serialized(func: tir.PrimFunc, uses: ParameterUses, on_device: bool) -> tir.PrimFunc:
    has_loops = any(_is_concurrent(each, on_device) for each in walk_statements(func.body))
    if func.attrs.get(IS_KERNEL) or not has_loops:
        return func
    races, dependent = _Races(func, uses), set()
    loops: list[Any] = [s for s in walk_statements(races.func.body) if _is_concurrent(s, on_device)]
    for loop in loops:
        if (accesses := next(races.across(loop), None)) is not None:
            dependent.add(var := loop_variable(loop))
            fix = f'if they never do, give the loop annotations={{"{INDEPENDENT}": True}}'
            message = f"the loop over `{var.name}` runs serially: {dependence_among(accesses)}"
            warn(Diagnostic(message, loop.span, help=fix))

    def serial(stmt: Any) -> tir.Stmt:
        if not _is_concurrent(stmt, on_device) or loop_variable(stmt) not in dependent:
            return stmt
        if isinstance(stmt, tir.For):
            return stmt.replace(kind=tir.ForKind.SERIAL, thread_binding=None)
        return tir.For(stmt.var, 0, stmt.extent, tir.ForKind.SERIAL, stmt.body, span=stmt.span)

    return func.with_body(rewrite_statements(func.body, serial)) if dependent else func


class _Races:
    def __init__(self, func: tir.PrimFunc, uses: ParameterUses) -> None:
        self.func = for_proofs(func)
        self._accesses = Accesses(self.func)
        pairs = zip(func.params, uses.of(func), strict=True)
        self._inputs = {p.data for p, use in pairs if use is Use.READ and isinstance(p, tir.Buffer)}
        bare = rewrite(self.func, after=_without_regions)
        self._movable = {each.buffer.data for each in private_allocations(bare)}
        """The allocations that lowering can move into a loop."""

    def across(self, loop: Loop) -> Iterator[Sequence[Access]]:
        """Yield, for each memory object, the accesses that may carry a dependence across `loop`."""
        var, is_threads = loop_variable(loop), is_thread_loop(loop)
        grouped: dict[tir.Var, list[Access]] = {}
        for access in self._accesses.inside(loop):
            if var in access.place.depths and access.buffer is not OUTSIDE_WORLD:
                grouped.setdefault(access.buffer.data, []).append(access)
        for data, accesses in grouped.items():
            writes = [each for each in accesses if each.writes]
            if not writes or data in self._inputs or (is_threads and _is_combined(writes, var)):
                continue
            is_shared = scope_of(data) == "shared"
            if is_bound(loop) and scope_of(data) != "global" and not (is_threads and is_shared):
                continue  # Each block has its own shared memory, and each thread its own local.
            if is_threads and (is_shared or _cooperates(loop)):
                if is_shared or not self._accesses.is_allocated_inside(data, loop):
                    _refuse_updates_by_all(accesses, loop)
                continue
            if self._accesses.is_allocated_inside(data, loop) or self._is_harmless(loop, accesses):
                continue
            depth = writes[0].place.depths[var]
            if var not in decided_loops(accesses, depth, depth + 1):
                yield accesses

    def _is_harmless(self, loop: Loop, accesses: Sequence[Access]) -> bool:
        data, var = accesses[0].buffer.data, loop_variable(loop)
        if isinstance(loop, tir.For) and loop.kind is tir.ForKind.VECTORIZED:
            # Stores to one element become a reduction over the lanes, or keep the loop scalar.
            written = [each.indices for each in accesses if each.writes]
            return is_stable(written) and var not in variables_in(written)
        if len(accesses) == 1 and _stores_one_value(accesses[0], var):
            return True
        in_while = any(isinstance(stmt, tir.While) for stmt in accesses[0].path)
        is_movable = data in self._movable and not in_while
        return is_movable and isinstance(loop, tir.For) and self._accesses.is_private(data, loop)


def _stores_one_value(write: Access, var: tir.Var) -> bool:
    """Whether `write` stores the same in all iterations of the loop over `var`, as to a flag."""
    if not isinstance(store := write.path[-1], tir.BufferStore) or write.opaque:
        return False
    outside = [each.var for each in write.place.loops[: write.place.depths[var]]]
    known = set(find_all([write.place.func.params, outside], tir.Var))
    value = write.place.resolve(store.value)
    return set(find_all(value, tir.Var)) <= known and is_stable(value)


def _without_regions(node: Any) -> Any:
    return node.replace(reads=(), writes=()) if isinstance(node, tir.Block) else node


def _cooperates(loop: Loop) -> bool:
    """Whether the threads of `loop` synchronise with each other, or divide an inner loop."""
    inner = [each for each in walk_statements(loop.body) if is_bound(each)]
    return any(thread_of(each) == thread_of(loop) for each in inner) or any(
        call.op in _SYNCHRONIZING for call in find_all(loop.body, tir.Call)
    )


def _is_combined(writes: Sequence[Access], var: tir.Var) -> bool:
    """Whether all of `writes` belong to reductions over the threads of `var`."""

    def reduces(write: Access) -> bool:
        axes = write.block.iter_vars if write.block else ()
        reduced = [axis.var for axis in axes if axis.kind is tir.IterKind.REDUCE]
        return var in variables_in(write.place.resolve(reduced))

    return all(map(reduces, writes))


def _refuse_updates_by_all(accesses: Sequence[Access], loop: Loop) -> None:
    """Reject a statement in which every thread updates one element. No barrier can fix that."""
    var = loop_variable(loop)
    for write in (each for each in accesses if each.writes and not each.opaque):
        store, inside = write.path[-1], write.path[write.path.index(loop) + 1 :]
        deciding = [write.indices, write.place.conditions, [e.range for e in write.place.loops]]
        is_rebound = any(is_bound(each) and thread_of(each) == thread_of(loop) for each in inside)
        if is_rebound or not is_stable(deciding) or var in variables_in(deciding):
            continue
        reads = [each for each in accesses if not each.writes and each.path[-1] is store]
        if any(all(map(can_prove_equal, read.indices, write.indices)) for read in reads):
            message = f"all the threads of `{var.name}` update one element of `{write.buffer.name}`"
            fix = "reduce in a block with a T.axis.reduce, or give each thread its own element"
            raise unsupported(message, store, fix)
