"""Insert barriers between conflicting accesses of a thread block to shared memory."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from ....analysis.arith import Analyzer
from ....ir import children, structural_key, tir
from ...manager import Pass, pass_factory
from ..rewriting import (
    body_pass,
    guarded,
    is_stable,
    jumps,
    loop_range,
    map_statements,
    variables_in,
    walk_code,
    walk_statements,
)
from .launches import (
    barrier,
    has_barrier,
    is_barrier,
    is_thread_loop,
    launches_in,
    scope_of,
    unsupported,
)


@pass_factory
def ThreadSync(storage_scope: str = "shared") -> Pass:
    """Insert the barriers that the threads of a block need between accesses to shared memory.

    Args:
        storage_scope: The scope of the memory that the threads share.
    """

    def visit(stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.LaunchThread):
            return with_barriers(stmt, storage_scope)
        return map_statements(stmt, visit)

    return body_pass("ThreadSync", lambda func: visit(func.body))


def with_barriers(kernel: tir.Stmt, scope: str = "shared") -> tir.Stmt:
    """Insert the barriers that `kernel` lacks, at places that all threads reach."""
    kernel = _Synchronizer(kernel, scope).visit(kernel, frozenset())[0]
    if jumps(kernel):
        _Synchronizer(kernel, scope).check_jumps(kernel)
    return kernel


class _Touch(NamedTuple):
    memory: tir.Var
    writes: bool
    owner: Hashable | None
    """A key that is equal for accesses that map each element to the same thread, or None."""


_Touches = frozenset[_Touch]


def _conflict(earlier: _Touches, later: _Touches) -> bool:
    return any(
        a.memory is b.memory and (a.writes or b.writes) and (a.owner is None or a.owner != b.owner)
        for a in earlier
        for b in later
    )


class _Synchronizer:
    def __init__(self, kernel: tir.Stmt, scope: str) -> None:
        self._scope = scope
        threads = [each for each in launches_in(kernel) if is_thread_loop(each)]
        self._threads = {each.var for each in threads if not tir.is_const(each.extent, 1)}
        self._varying = set(self._threads)
        """The variables whose values may differ between threads."""
        self._analyzer, self._unknowns = Analyzer(), set(self._threads)
        for each in threads:
            self._analyzer.bind(each.var, tir.Range(0, each.extent))
        for stmt in walk_statements(kernel):
            if isinstance(stmt, tir.Bind):
                self._unknowns.add(stmt.var)
                if self._diverges(stmt.value):
                    self._varying.add(stmt.var)
            elif isinstance(stmt, tir.For):
                self._unknowns.add(stmt.loop_var)
                if is_stable([stmt.min, stmt.extent]):
                    self._analyzer.bind(stmt.loop_var, loop_range(stmt))
        self._known: dict[Any, _Touch] = {}

    def _diverges(self, expr: Any) -> bool:
        return not variables_in(expr).isdisjoint(self._varying) or any(
            isinstance(node, tir.Buffer) and scope_of(node.data) == "local"
            for node in walk_code(expr)
        )

    def _touches(self, root: Any) -> _Touches:
        found = set()
        for node in walk_code(root):
            is_access = isinstance(node, (tir.BufferLoad, tir.BufferStore))
            if is_access and scope_of(node.buffer.data) == self._scope:
                found.add(self._known.get(node) or self._known.setdefault(node, self._touch(node)))
        return frozenset(found)

    def _touch(self, access: tir.BufferLoad | tir.BufferStore) -> _Touch:
        indices, owner = access.indices, None
        if is_stable(indices) and all(index.dtype in ("int32", "int64") for index in indices):
            equations = [(index, tir.Var("element", "int64")) for index in indices]
            if self._threads <= self._analyzer.solve(equations, self._unknowns).keys():
                owner = access.buffer, structural_key(indices)
        return _Touch(access.buffer.data, isinstance(access, tir.BufferStore), owner)

    def visit(self, stmt: tir.Stmt, pending: _Touches) -> tuple[tir.Stmt, _Touches]:
        """Insert barriers in `stmt`. `pending` holds the accesses since the previous barrier.

        Return the new statement, and the accesses that are pending after it.
        """
        if is_barrier(stmt):
            return stmt, frozenset()
        if isinstance(stmt, tir.SeqStmt):
            parts = []
            for part in stmt.seq:
                part, pending = self.visit(part, pending)
                parts.append(part)
            return tir.seq(parts), pending
        touches = self._touches(stmt)
        if not touches and not has_barrier(stmt):
            return stmt, pending
        if _conflict(pending, touches):
            stmt, pending = self.visit(stmt, frozenset())
            return tir.seq([barrier(self._scope), stmt]), pending
        header = [part for part in children(stmt) if isinstance(part, tir.PrimExpr)]
        if not any(isinstance(part, tir.Stmt) for part in children(stmt)):
            return stmt, pending | touches
        before, after = self._touches(header), set(pending)
        if isinstance(stmt, (tir.For, tir.While)):
            before |= self.visit(stmt.body, before)[1]

        def inside(part: tir.Stmt) -> tir.Stmt:
            part, left = self.visit(part, before)
            after.update(left | self._touches(header))
            return part

        stmt = map_statements(stmt, inside)
        if (
            isinstance(stmt, tir.LaunchThread)
            or not self._diverges(header)
            or not has_barrier(stmt)
        ):
            return stmt, frozenset(after)
        return self._with_uniform_barriers(stmt), frozenset(after)

    def check_jumps(
        self,
        stmt: tir.Stmt,
        diverged: bool = False,
        loop_waits: bool = False,
        barrier_follows: bool = False,
    ) -> None:
        """Reject a jump that would let some threads skip a barrier at which others wait."""
        if isinstance(stmt, (tir.Break, tir.Continue, tir.Return)):
            if diverged and (barrier_follows if isinstance(stmt, tir.Return) else loop_waits):
                raise unsupported("only some threads jump here, and they miss a barrier", stmt)
            return
        if isinstance(stmt, (tir.For, tir.While)):
            loop_waits = has_barrier(stmt)
        header = [part for part in children(stmt) if isinstance(part, tir.PrimExpr)]
        diverged = diverged or (not isinstance(stmt, tir.LaunchThread) and self._diverges(header))
        for part in reversed([part for part in children(stmt) if isinstance(part, tir.Stmt)]):
            self.check_jumps(part, diverged, loop_waits, barrier_follows or loop_waits)
            barrier_follows = barrier_follows or has_barrier(part)

    def _with_uniform_barriers(self, stmt: tir.Stmt) -> tir.Stmt:
        """Rewrite a divergent branch so that all threads reach its barriers."""
        if not isinstance(stmt, tir.IfThenElse):
            message = "this loop needs a barrier, but threads may run it different numbers of times"
            raise unsupported(message, stmt)
        taken = tir.Var("taken", "bool")
        parts = [tir.Bind(taken, stmt.condition), _under(taken, stmt.then_case)]
        if stmt.else_case is not None:
            parts += [barrier(self._scope), _under(tir.Not(taken), stmt.else_case)]
        return tir.seq(parts)


def _under(condition: tir.PrimExpr, stmt: tir.Stmt) -> tir.Stmt:
    """Guard everything in `stmt` with `condition`, except for barriers and definitions."""
    if is_barrier(stmt) or isinstance(stmt, (tir.AllocBuffer, tir.Allocate, tir.DeclBuffer)):
        return stmt
    if isinstance(stmt, tir.Bind):
        if is_stable(stmt.value) or stmt.var.dtype == "handle":
            return stmt
        zero = tir.const(0, stmt.var.dtype)
        return stmt.replace(value=tir.if_then_else(condition, stmt.value, zero))
    if isinstance(stmt, tir.SeqStmt) or has_barrier(stmt):
        return map_statements(stmt, lambda part: _under(condition, part))
    return guarded(condition, stmt)
