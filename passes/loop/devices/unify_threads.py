"""Unify thread bindings, so that each kernel launches each thread axis once, at its top."""

from __future__ import annotations

from collections import Counter
from functools import reduce

from ....analysis.arith import Analyzer
from ....ir import children, dtype_info, find_all, substitute, tir
from ...manager import Pass
from ..buffer_layout import allocated_memory
from ..rewriting import (
    Loop,
    body_pass,
    defined_in,
    guarded,
    is_stable,
    loop_variable,
    map_statements,
    rewrite_statements,
    thread_of,
    variables_in,
    walk_code,
    walk_statements,
)
from .barriers import with_barriers
from .cross_thread_reduction import expand_allreduce
from .launches import (
    IS_KERNEL,
    THREAD_AXES,
    allocated_pointer,
    barrier,
    is_bound,
    is_device_scope,
    is_region,
    is_thread_loop,
    scope_of,
    unsupported,
)
from .storage_scopes import declared_pointer, with_sound_scopes

_LARGEST_PRIVATE_BYTES = 1024
_NEEDS_ALL_THREADS = "a loop that binds a thread axis again must be the same for all its threads"


def UnifyThreadBinding() -> Pass:
    """Turn each nest of thread-bound loops into launches around code that all threads run.

    Shared memory is allocated once for each thread block, and barriers are added where needed.
    """

    def unify(func: tir.PrimFunc) -> tir.Stmt:
        if func.attrs.get(IS_KERNEL):
            return func.body
        return _host(with_sound_scopes(rewrite_statements(func.body, without_virtual_threads)))

    return body_pass("UnifyThreadBinding", unify)


def without_virtual_threads(stmt: tir.Stmt) -> tir.Stmt:
    if not isinstance(stmt, (tir.For, tir.LaunchThread)) or thread_of(stmt) in (None, *THREAD_AXES):
        return stmt
    if not (thread_of(stmt) or "").startswith(("vthread", "cthread")):
        raise unsupported(f"there is no thread axis {thread_of(stmt)!r}", stmt)
    start = stmt.min if isinstance(stmt, tir.For) else 0
    kind = tir.ForKind.UNROLLED
    return tir.For(loop_variable(stmt), start, stmt.extent, kind, stmt.body, span=stmt.span)


def _host(stmt: tir.Stmt) -> tir.Stmt:
    """Move shared and local allocations into their kernel, which by now is their only user."""
    result: list[tir.Stmt] = []
    waiting: list[tuple[tir.Var, tir.Stmt]] = []
    for part in tir.statements(stmt):
        if (pointer := declared_pointer(part)) is not None and scope_of(pointer) != "global":
            waiting.append((pointer, part))
        elif is_region(part):
            used = set(find_all(part, tir.Var))
            result.append(_Kernel(part).build([each for p, each in waiting if p in used]))
        else:
            result.append(map_statements(part, _host))
    return tir.seq(result)


def _global_accesses(root: tir.Stmt) -> Counter[tuple[tir.Var, bool]]:
    return Counter(
        (node.buffer.data, isinstance(node, tir.BufferStore))
        for node in walk_code(root)
        if isinstance(node, (tir.BufferLoad, tir.BufferStore))
        and scope_of(node.buffer.data) == "global"
    )


class _Kernel:
    """Rewrites the outermost thread-bound loop or device scope."""

    def __init__(self, root: tir.Stmt) -> None:
        self._root = root
        self._inner = defined_in(root)
        self._accesses = _global_accesses(root)
        self._scratch: list[tir.Stmt] = []
        loops = [each for each in walk_statements(root) if is_bound(each)]
        self._launches: dict[str, tir.LaunchThread] = {}
        for tag in THREAD_AXES:
            if same := [loop for loop in loops if thread_of(loop) == tag]:
                self._launches[tag] = self._launch(tag, same)

    def _launch(self, tag: str, loops: list[Loop]) -> tir.LaunchThread:
        if tag.startswith("blockIdx") and len(loops) > 1:
            raise unsupported(f"one kernel binds {tag} twice; blocks cannot wait", loops[1])
        extents = [self._greatest_extent(loop) for loop in loops]
        extent = Analyzer().simplify(reduce(tir.maximum, extents))
        if not _always_runs(self._root, loops[0]):
            extent = tir.maximum(extent, 1)
        var = tir.Var(tag.replace(".", "_"), extent.dtype)
        return tir.LaunchThread(var, tag, extent, tir.Evaluate(0), span=loops[0].span)

    def _greatest_extent(self, loop: Loop) -> tir.PrimExpr:
        if self._is_invariant(loop.extent):
            return loop.extent
        greatest = Analyzer().const_int_bound(loop.extent).max_value
        if greatest >= (1 << 31) - 1:
            raise unsupported("a thread's extent must be known before its kernel starts", loop)
        return tir.const(greatest, loop.extent.dtype)

    def _is_invariant(self, expr: tir.PrimExpr) -> bool:
        return is_stable(expr) and variables_in(expr).isdisjoint(self._inner)

    def build(self, declarations: list[tir.Stmt]) -> tir.Stmt:
        threads = [each for each in self._launches.values() if is_thread_loop(each)]
        blocks = [each for each in self._launches.values() if not is_thread_loop(each)]
        body = tir.seq([*declarations, self._visit(self._root, (), repeats=False)])
        body = expand_allreduce(body, threads)
        shared = [s for s in walk_statements(body) if _allocates(s, "shared")]
        body = rewrite_statements(body, lambda s: tir.Evaluate(0) if s in shared else s)
        for launch in reversed(threads):
            body = launch.replace(body=body)
        body = tir.seq([*shared, with_barriers(body) if threads else body])
        if shared and not blocks:
            blocks = [tir.LaunchThread(tir.Var("blockIdx_x"), "blockIdx.x", 1, body)]
        for launch in reversed(blocks):
            body = launch.replace(body=body)
        if is_device_scope(self._root):
            body = self._root.replace(body=body)
        return tir.seq([*self._scratch, body])

    def _visit(self, stmt: tir.Stmt, around: tuple[Loop, ...], repeats: bool) -> tir.Stmt:
        """Rewrite `stmt`, inside the bound loops `around`.

        `repeats` is true inside any other loop.
        """
        if is_bound(stmt):
            return self._bound(stmt, around, repeats)
        if is_device_scope(stmt):
            return self._visit(stmt.body, around, repeats)
        if isinstance(stmt, (tir.AllocBuffer, tir.Allocate)) and not _allocates(stmt, "shared"):
            return self._allocation(stmt, around)
        if isinstance(stmt, tir.BufferStore) and scope_of(stmt.buffer.data) != "local":
            return self._on_first_thread(stmt, around, repeats)
        if isinstance(stmt, tir.IfThenElse):
            tested = variables_in(stmt.condition)
            for loop in around:
                if loop_variable(loop) in tested and (again := _rebindings(stmt, loop)):
                    raise unsupported(_NEEDS_ALL_THREADS, again[0])
        repeats = repeats or isinstance(stmt, (tir.For, tir.While))
        return map_statements(stmt, lambda part: self._visit(part, around, repeats))

    def _on_first_thread(
        self, store: tir.Stmt, around: tuple[Loop, ...], repeats: bool
    ) -> tir.Stmt:
        """Let only the first thread of an axis run a store that is outside that axis's loop."""
        bound = set(map(thread_of, around))
        idle = [launch.var == 0 for tag, launch in self._launches.items() if tag not in bound]
        return (
            self._between_barriers(store, guarded(tir.logical_and(*idle), store), repeats)
            if idle
            else store
        )

    def _bound(self, loop: Loop, around: tuple[Loop, ...], repeats: bool) -> tir.Stmt:
        launch, var = self._launches[thread_of(loop) or ""], loop_variable(loop)
        position = tir.cast(launch.var, var.dtype)
        start = loop.min if isinstance(loop, tir.For) else 0
        inside = Analyzer().simplify(loop.extent >= launch.extent)
        for again in _rebindings(loop.body, loop):
            if var in variables_in(again) or not tir.is_const(inside, 1):
                raise unsupported(_NEEDS_ALL_THREADS, again)
        body = self._visit(_with_own_jumps(loop), (*around, loop), repeats)
        body = substitute(body, {var: start + position})
        if not tir.is_const(inside, 1):
            body = guarded(position < loop.extent, body)
        return self._between_barriers(loop, body, repeats) if is_thread_loop(loop) else body

    def _between_barriers(self, old: tir.Stmt, new: tir.Stmt, repeats: bool) -> tir.Stmt:
        """Put `new` between barriers, if other threads of the block may use its global memory."""
        if not any(map(is_thread_loop, self._launches.values())):
            return new
        own = _global_accesses(old)
        others = self._accesses if repeats else self._accesses - own
        shares = any(
            others[memory, True] or (writes and others[memory, False]) for memory, writes in own
        )
        return tir.seq([barrier("global"), new, barrier("global")]) if shares else new

    def _allocation(
        self, allocation: tir.AllocBuffer | tir.Allocate, around: tuple[Loop, ...]
    ) -> tir.Stmt:
        """Move an allocation to the launcher, unless it fits a thread's private memory."""
        pointer, dtype, size = allocated_memory(allocation)
        is_local = scope_of(pointer) == "local"
        axes = list(self._launches if is_local else dict.fromkeys(map(thread_of, around)))
        most = _LARGEST_PRIVATE_BYTES // dtype_info(dtype).itemsize
        is_private = len(axes) == len(self._launches)
        if is_private and isinstance(size, tir.IntImm) and (is_local or size.value <= most):
            return allocation
        if not self._is_invariant(size):
            message = "the size of this buffer must be known before its kernel starts"
            raise unsupported(message, allocation)
        total, offset = size, tir.const(0, "int64")
        for launch in [self._launches[tag or ""] for tag in axes]:
            offset = offset + tir.cast(launch.var, "int64") * total
            total = total * tir.cast(launch.extent, "int64")
        scratch = tir.decl_buffer([total], dtype, f"{pointer.name}_scratch")
        self._scratch.append(tir.AllocBuffer(scratch, span=allocation.span))
        own = tir.Bind(pointer, tir.Call("handle", "address_of", [scratch[offset]]))
        views = (
            [tir.DeclBuffer(allocation.buffer)] if isinstance(allocation, tir.AllocBuffer) else []
        )
        return tir.seq([own, *views])


def _continues(body: tir.Stmt) -> bool:
    """Whether `body` has a `continue` that belongs to the loop around it."""
    inside = () if isinstance(body, (tir.For, tir.While)) else children(body)
    return isinstance(body, tir.Continue) or any(
        _continues(part) for part in inside if isinstance(part, tir.Stmt)
    )


def _with_own_jumps(loop: Loop) -> tir.Stmt:
    """Rewrite a bound loop's body so that `continue` still works once the loop is removed."""
    if isinstance(loop, tir.For) and _continues(loop.body):
        return tir.For(tir.Var("once", "int32"), 0, 1, tir.ForKind.SERIAL, loop.body)
    return loop.body


def _rebindings(root: tir.Stmt, loop: Loop) -> list[tir.Stmt]:
    """Find the loops in `root` that are bound to the same thread axis as `loop`."""
    return [s for s in walk_statements(root) if is_bound(s) and thread_of(s) == thread_of(loop)]


def _allocates(stmt: tir.Stmt, scope: str) -> bool:
    pointer = allocated_pointer(stmt)
    return pointer is not None and scope_of(pointer) == scope


def _always_runs(root: tir.Stmt, loop: Loop) -> bool:
    """Whether `loop` is the only work of `root`, so that nothing is lost if it is empty."""
    while root is not loop and (is_bound(root) or is_device_scope(root)):
        root = root.body
    return root is loop
