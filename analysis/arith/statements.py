"""Simplify a statement's expressions with what its loops, blocks and branches establish."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from ...ir import map_children, tir
from .analyzer import Analyzer
from .fields import with_fields

_MAX_SHARED_ATOMS = 2000


def analyzer_for(func: tir.PrimFunc) -> Analyzer:
    """An analyzer that knows that the sizes of `func`'s parameters are not negative."""
    shared = _knowing_sizes(buffers := func.buffers)
    if shared.atom_count > _MAX_SHARED_ATOMS:
        forget_analyzers()
        shared = _knowing_sizes(buffers)
    return Analyzer(shared)


def forget_analyzers() -> None:
    """Free what has been proved about the last few functions."""
    _knowing_sizes.cache_clear()


@lru_cache(maxsize=4)
def _knowing_sizes(buffers: tuple[tir.Buffer, ...]) -> Analyzer:
    """Return an analyzer that the versions of a function share, since they ask the same things."""
    analyzer = Analyzer()
    analyzer.assume_sizes(size for buffer in buffers for size in buffer.shape)
    return analyzer


def simplify_stmt(stmt: tir.Stmt, analyzer: Analyzer | None = None) -> tir.Stmt:
    """Simplify every expression, and drop the branches and loops that never run."""
    analyzer = analyzer or Analyzer()
    with analyzer.constraint_scope():
        return _Simplifier(analyzer).visit(stmt)


class _Simplifier:
    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer = analyzer

    def visit(self, node: Any) -> Any:
        match node:
            case tir.Var() | tir.Buffer() | tir.IterVar():
                return node
            case tir.PrimExpr():
                return self._analyzer.simplify(node)
            case tir.For():
                return self._loop(node)
            case tir.IfThenElse():
                return self._branch(node)
            case tir.Block():
                return self._block(node)
            case tir.LaunchThread():
                with self._analyzer.constraint_scope():
                    self._analyzer.bind(node.var, tir.Range(0, node.extent))
                    return map_children(node, self.visit)
            case tir.Bind():
                node = map_children(node, self.visit)
                self._analyzer.bind_bounds_of(node.var, node.value)
                return node
            case tir.AssertStmt():
                node = map_children(node, self.visit)
                self._analyzer.assume(node.condition)
                return tir.Evaluate(0) if tir.is_const(node.condition, 1) else node
            case tir.While() | tir.AttrStmt() | tir.BufferRealize():
                with self._analyzer.constraint_scope():
                    return map_children(node, self.visit)
            case tir.BufferStore():
                indices = tuple(map(self._analyzer.simplify, node.indices))
                value = self._analyzer.simplify(node.value)
                predicate = None if node.predicate is None else self.visit(node.predicate)
                return with_fields(node, indices=indices, value=value, predicate=predicate)
            case _:
                return map_children(node, self.visit)

    def _loop(self, loop: tir.For) -> tir.Stmt:
        analyzer = self._analyzer
        start, extent = analyzer.simplify(loop.min), analyzer.simplify(loop.extent)
        if loop.step is not None and not analyzer.can_prove(loop.step > 0):
            with analyzer.constraint_scope():
                return with_fields(loop, min=start, extent=extent, body=self.visit(loop.body))
        if isinstance(extent, tir.IntImm) and extent.value <= 0:
            return tir.Evaluate(0)
        with analyzer.constraint_scope():
            analyzer.enter_loop(loop.loop_var, tir.Range(start, extent))
            return with_fields(loop, min=start, extent=extent, body=self.visit(loop.body))

    def _under(self, condition: tir.PrimExpr | None, stmt: tir.Stmt | None) -> Any:
        with self._analyzer.constraint_scope(condition):
            return None if stmt is None else self.visit(stmt)

    def _branch(self, branch: tir.IfThenElse) -> tir.Stmt:
        condition = self._analyzer.simplify(branch.condition)
        if isinstance(condition, tir.IntImm):
            taken = branch.then_case if condition.value else branch.else_case
            return tir.Evaluate(0) if taken is None else self.visit(taken)
        then_case = self._under(condition, branch.then_case)
        else_case = self._under(tir.Not(condition), branch.else_case)
        return with_fields(branch, condition=condition, then_case=then_case, else_case=else_case)

    def _block(self, block: tir.Block) -> tir.Stmt:
        analyzer = self._analyzer
        predicate = None if block.predicate is None else analyzer.simplify(block.predicate)
        if tir.is_const(predicate, 0):
            return tir.Evaluate(0)
        values = tuple(map(analyzer.simplify, block.iter_values))
        with analyzer.constraint_scope():
            for axis in block.iter_vars:
                # A unit axis stays, so that the block keeps the form that schedules look for.
                if axis.dom is not None and not tir.is_const(axis.dom.extent, 1):
                    analyzer.bind(axis.var, axis.dom)
            init, body = self._under(None, block.init), self.visit(block.body)
        return with_fields(block, iter_values=values, predicate=predicate, init=init, body=body)
