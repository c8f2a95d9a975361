"""Describe a program point of a kernel, and a memory access there, in terms of loop variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from ...ir import find_all, substitute, tir
from ..arith import Analyzer, analyzer_for

_T = TypeVar("_T")


class Loop(NamedTuple):
    """A variable that runs over a range: a loop's, a thread's, a vector's lanes or a region's."""

    var: tir.Var
    range: tir.Range


@dataclass(eq=False)
class Place:
    """A program point: the loops around a statement, and the conditions under which it runs."""

    func: tir.PrimFunc
    loops: tuple[Loop, ...] = ()
    conditions: tuple[tir.PrimExpr, ...] = ()
    values: Mapping[tir.Var, tir.PrimExpr] = field(default_factory=dict)
    """The values of block axes and bound variables."""

    def resolve(self, value: _T) -> _T:
        """Express `value` in terms of loop variables."""
        return substitute(value, self.values) if self.values else value

    def looping(self, var: tir.Var, span: tir.Range) -> Place:
        loops = (*self.loops, Loop(var, self.resolve(span)))
        return Place(self.func, loops, self.conditions, self.values)

    def under(self, condition: tir.PrimExpr | None) -> Place:
        if condition is None:
            return self
        return Place(
            self.func, self.loops, (*self.conditions, self.resolve(condition)), self.values
        )

    def binding(self, values: Mapping[tir.Var, tir.PrimExpr]) -> Place:
        resolved = {var: self.resolve(value) for var, value in values.items()}
        return Place(self.func, self.loops, self.conditions, {**self.values, **resolved})

    @cached_property
    def depths(self) -> dict[tir.Var, int]:
        """For each loop's variable, the number of loops outside it."""
        return {loop.var: depth for depth, loop in enumerate(self.loops)}

    def shared_depth(self, other: Place) -> int:
        """The number of loops that are around both places."""
        return sum(loop.var in other.depths for loop in self.loops)

    def ranges_from(self, depth: int) -> dict[tir.Var, tir.Range]:
        return {loop.var: loop.range for loop in self.loops[depth:]}

    def analyzer(self, depth: int | None = None) -> Analyzer:
        """Return an analyzer for this point. With `depth`, it knows only that many outer loops."""
        analyzer = analyzer_for(self.func)
        for var, span in self.loops[:depth]:
            analyzer.enter_loop(var, span)
        for condition in self.conditions if depth is None else ():
            analyzer.assume(condition)
        return analyzer

    def solve(
        self, exprs: Sequence[tir.PrimExpr], depth: int
    ) -> tuple[list[tir.Var], dict[tir.Var, tir.PrimExpr]]:
        """Solve `exprs` for the loops from `depth` on, with new variables for their values."""
        return self.analyzer().invert(exprs, self.ranges_from(depth))

    def determined(self, exprs: Sequence[tir.PrimExpr], depth: int) -> frozenset[tir.Var]:
        """The loops that `solve` finds, if their values are not needed."""
        return self.analyzer().determined(exprs, self.ranges_from(depth))

    def reaches(
        self, exprs: Sequence[tir.PrimExpr], wanted: Sequence[Any], depth: int, analyzer: Analyzer
    ) -> bool:
        """Whether some iteration of the loops from `depth` on runs with `exprs == wanted`.

        `analyzer` knows about the variables in `wanted`, and about the outer loops.
        """
        needed: list[tir.PrimExpr] = [*exprs, *self.conditions]
        needed += [
            bound for loop in self.loops[depth:] for bound in (loop.range.min, loop.range.extent)
        ]
        if not all(map(analyzer.is_index_arithmetic, needed)):
            return False
        targets, solved = self.solve(exprs, depth)
        given = dict(zip(targets, wanted, strict=True))
        # The iteration is only a candidate, and every claim about it is then proved.
        iteration: dict[tir.Var, tir.PrimExpr] = {}
        for var, span in self.loops[depth:]:
            span = substitute(span, iteration)
            value = analyzer.simplify(substitute(solved[var], given)) if var in solved else span.min
            if not analyzer.can_prove(tir.logical_and(value >= span.min, value < span.stop)):
                return False
            iteration[var] = value
        return all(
            analyzer.can_prove_equal(substitute(expr, iteration), value)
            for expr, value in zip(exprs, wanted, strict=True)
        ) and all(analyzer.can_prove(substitute(each, iteration)) for each in self.conditions)

    def fills(self, exprs: Sequence[tir.PrimExpr], box: Iterable[tir.Range], depth: int) -> bool:
        """Whether `exprs` take every value in `box` while the loops from `depth` on run."""
        analyzer = self.analyzer(depth)
        point = []
        for span in box:
            # An int64 would have to be narrowed for int32 loops, which hides it from the proofs.
            point.append(tir.Var("point", "int32" if span.extent.dtype == "int32" else "int64"))
            analyzer.enter_loop(point[-1], span)
        return self.reaches(exprs, point, depth, analyzer)


@dataclass(eq=False)
class Access:
    """One read or write. An opaque one may touch any of its elements, or none."""

    buffer: tir.Buffer
    given_indices: tuple[tir.PrimExpr, ...]
    """The indices as written, or for a matched buffer, translated to its source."""
    writes: bool
    place: Place
    path: tuple[tir.Stmt, ...]
    """The statements from the function's body down to the one that makes the access."""
    order: int
    """Its position among the function's accesses, in program order."""
    starts: tir.Block | None = None
    """The block whose `init` it is in, if any."""
    opaque: bool = False

    @cached_property
    def indices(self) -> tuple[tir.PrimExpr, ...]:
        """The indices in terms of loop variables."""
        return self.place.resolve(self.given_indices)

    @property
    def block(self) -> tir.Block | None:
        """The innermost block around it."""
        return next((stmt for stmt in reversed(self.path) if isinstance(stmt, tir.Block)), None)

    @property
    def in_init(self) -> bool:
        return self.starts is not None

    @property
    def is_jump(self) -> bool:
        """Whether it stands for a `break`, a `continue` or a `return`."""
        return isinstance(self.path[-1], (tir.Break, tir.Continue, tir.Return))

    @property
    def is_beside_pointer(self) -> bool:
        """Whether its statement passes a pointer, whose accesses only a block describes."""
        calls = find_all(self.path[-1], tir.Call)
        return any(argument.dtype == "handle" for call in calls for argument in call.args)

    def is_inside(self, stmt: tir.Stmt) -> bool:
        return stmt in self.path

    def __str__(self) -> str:
        indices = ", ".join(map(repr, self.given_indices))
        where = "" if self.block is None else f" in block `{self.block.name_hint}`"
        return f"the {'write' if self.writes else 'read'} of {self.buffer.name}[{indices}]{where}"
