"""Find the float sums that loops accumulate, and say how a long one is kept accurate.

Added one at a time, terms lose more and more of their digits to the growing total. So a long sum
is added up in blocks. After each block, `carry` moves the partial sum into a separate total and
leaves the rounding error behind, where the next block starts from it. The error of the whole is
then that of one block, however many there are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from ..ir import Node, children, dtype_info, find_all, substitute, tir, walk
from .arith import conjuncts
from .dependence import as_reduction

_LARGEST_VALUE = 256


class Blocking(NamedTuple):
    """A sum of more than `short` terms is added up in blocks of `length`."""

    short: int
    length: int


SUM_BLOCKING = Blocking(short=64, length=32)
PRODUCT_BLOCKING = Blocking(short=4096, length=512)
"""For a matrix product, where a term costs one instruction and a carry costs ten."""


class Sum(NamedTuple):
    """`store` adds `term` to an element that is the same in each iteration of `loops[0]`.

    That loop does nothing to the buffer but add to it, or run a block's `init`. The other fields
    are in terms of loop variables, and describe the way from that loop down to the store.
    """

    store: tir.BufferStore
    term: tir.PrimExpr
    indices: tuple[tir.PrimExpr, ...]
    loops: tuple[tir.For, ...]
    guards: tuple[tir.PrimExpr, ...]

    @property
    def steps(self) -> list[tir.For]:
        """The loops that run over the terms of one element."""
        indexing = set(find_all(self.indices, tir.Var))
        return [loop for loop in self.loops if loop.loop_var not in indexing]

    @property
    def blocking(self) -> Blocking:
        """Choose the blocking. A sum whose elements share an operand counts as a matrix product."""
        indexing = set(find_all(self.indices, tir.Var))
        stepping = {loop.loop_var for loop in self.steps}
        loads = find_all(self.term, tir.BufferLoad)
        uses = [set(find_all(load.indices, tir.Var)) for load in loads]
        shares = len(loads) > 1 and any(used & stepping and indexing - used for used in uses)
        return PRODUCT_BLOCKING if shares else SUM_BLOCKING


def carry(total: tir.PrimExpr, partial: tir.PrimExpr) -> tuple[tir.PrimExpr, tir.PrimExpr]:
    """Return `total + partial` and its rounding error (Knuth's two-sum), or 0 at an infinity."""
    rounded = total + partial
    taken = rounded - total
    error = (total - (rounded - taken)) + (partial - taken)
    return rounded, tir.select(tir.intrinsic("isnan", error), 0, error)


def sums_over(loop: tir.For, carries: Container[Node] = ()) -> list[Sum]:
    """The float sums to which each iteration of `loop` adds terms, `carries` aside."""
    additions = list(_sums(loop, (), (), {}))
    found = [each for each in additions if each.steps[:1] == [loop]]
    if not found:
        return []
    uses: Counter[Node] = Counter()
    pending: list[Node] = [loop]
    while pending:
        match node := pending.pop():
            case tir.Stmt() if node in carries:
                pass
            case tir.Break() | tir.Continue() | tir.Return():
                return []
            case tir.Buffer():
                uses[node.data] += 1
            case tir.Var():
                uses[node] += 1
            case tir.Block():
                pending += *node.match_buffers, *node.iter_values, node.body
                pending += find_all((node.predicate, node.init), tir.BufferLoad)
            case _:
                pending += children(node)
    uses.subtract(2 * [each.store.buffer.data for each in additions])
    return [each for each in found if not uses[each.store.buffer.data]]


def _sums(
    stmt: tir.Stmt,
    loops: tuple[tir.For, ...],
    guards: tuple[tir.PrimExpr, ...],
    values: Mapping[tir.Var, tir.PrimExpr],
) -> Iterator[Sum]:
    match stmt:
        case tir.For():
            yield from _sums(stmt.body, (*loops, stmt), guards, values)
        case tir.AttrStmt():
            yield from _sums(stmt.body, loops, guards, values)
        case tir.SeqStmt():
            values = dict(values)
            for part in stmt.seq:
                if isinstance(part, tir.Bind):
                    values[part.var] = _resolved(part.value, values)
                yield from _sums(part, loops, guards, values)
        case tir.IfThenElse():
            condition = substitute(stmt.condition, values)
            yield from _sums(stmt.then_case, loops, (*guards, *conjuncts(condition)), values)
            if stmt.else_case is not None:
                yield from _sums(stmt.else_case, loops, (*guards, tir.Not(condition)), values)
        case tir.Block():
            tests = conjuncts(substitute(stmt.predicate, values))
            axes = {var: _resolved(value, values) for var, value in stmt.bindings.items()}
            reduced = [axes[a.var] for a in stmt.iter_vars if a.kind is tir.IterKind.REDUCE]
            # Any other loop runs the `init` again, which starts a new sum.
            if stmt.init is None or any(v is loops[0].loop_var for v in find_all(reduced, tir.Var)):
                yield from _sums(stmt.body, loops, (*guards, *tests), {**values, **axes})
        case tir.BufferStore(value=tir.Add()) if dtype_info(stmt.value.dtype).is_float:
            reduction, indices = as_reduction(stmt), substitute(stmt.indices, values)
            if reduction and not find_all(indices, tir.BufferLoad):
                yield Sum(stmt, substitute(reduction.operand, values), indices, loops, guards)


def _resolved(value: tir.PrimExpr, values: Mapping[tir.Var, tir.PrimExpr]) -> tir.PrimExpr:
    """Substitute `values`, which can grow exponentially. One that is too large counts as a load."""
    value = substitute(value, values)
    is_large = any(count > _LARGEST_VALUE for count, _ in enumerate(walk(value)))
    return tir.BufferLoad(tir.decl_buffer((), value.dtype), ()) if is_large else value
