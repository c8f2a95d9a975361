"""Helpers that build and edit loop nests for several primitives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ..analysis.arith import Analyzer, conjuncts, simplify
from ..analysis.narrowing import fits_in
from ..analysis.narrowing import narrowed as in_narrower_dtype
from ..analysis.regions import with_inferred_regions
from ..ir import find_all, map_children, rewrite, substitute, tir
from .binding_forms import as_digits, with_constants_apart
from .loop_tree import Site

_T = TypeVar("_T")


def mentions(value: Any, variables: Any) -> bool:
    """Whether `value` uses any of `variables`, a set or a dictionary."""
    return any(var in variables for var in find_all(value, tir.Var))


def nest(loops: Iterable[tuple[tir.Var, Any]], body: tir.Stmt) -> tir.Stmt:
    """`body` inside serial loops, given outermost first as variables with extents."""
    for var, extent in reversed(list(loops)):
        body = tir.For(var, 0, extent, tir.ForKind.SERIAL, body, span=body.span)
    return body


def renamed(var: tir.Var, suffix: str = "") -> tir.Var:
    return tir.Var(var.name + suffix, var.dtype)


def spatial_axis(name: str, extent: Any) -> tir.IterVar:
    extent = tir.convert(extent)
    return tir.IterVar(tir.Range(0, extent), tir.Var(name, extent.dtype))


def domain(axis: tir.IterVar) -> tir.Range:
    assert axis.dom is not None, "the axes of a block have domains"
    return axis.dom


def with_fresh_axes(block: tir.Block) -> tir.Block:
    """A copy of `block` that can stand in the same function."""
    return substitute(block, {axis.var: renamed(axis.var) for axis in block.iter_vars})


BlockChange = Callable[[tir.Block, Analyzer], tir.Block]


def _simple_value(value: tir.PrimExpr, axis: tir.Var, analyzer: Analyzer) -> tir.PrimExpr:
    return as_digits(in_narrower_dtype(analyzer.simplify(value), axis.dtype, analyzer))


def with_simple_bindings(block: tir.Block, analyzer: Analyzer) -> tir.Block:
    """`block` with its bindings and its predicate simplified."""
    values = [_simple_value(value, var, analyzer) for var, value in block.bindings.items()]
    predicate = None if block.predicate is None else analyzer.simplify(block.predicate)
    return block.replace(iter_values=values, predicate=predicate)


def bound_in_context(
    stmt: tir.Stmt, analyzer: Analyzer, change: BlockChange = with_simple_bindings
) -> tir.Stmt:
    """Simplify the loop bounds of `stmt`, and apply `change` to its outermost blocks."""
    match stmt:
        case tir.For():
            start, extent = analyzer.simplify(stmt.min), analyzer.simplify(stmt.extent)
            with analyzer.constraint_scope():
                analyzer.enter_loop(stmt.loop_var, tir.Range(start, extent))
                body = bound_in_context(stmt.body, analyzer, change)
            return stmt.replace(min=start, extent=extent, body=body)
        case tir.SeqStmt():
            return map_children(stmt, lambda part: bound_in_context(part, analyzer, change))
        case tir.Block():
            return change(stmt, analyzer)
        case _:
            return stmt


def predicated(stmt: tir.Stmt, condition: tir.PrimExpr) -> tir.Stmt:
    """Guard `stmt` with `condition`, as the predicate of its blocks if that is possible."""
    if tir.is_const(condition, 1) or isinstance(stmt, tir.AllocBuffer):
        return stmt
    is_pure = Analyzer().is_index_arithmetic
    match stmt:
        case tir.For() if is_pure(stmt.min) and is_pure(stmt.extent):
            return stmt.replace(body=predicated(stmt.body, condition))
        case tir.Block() if all(map(is_pure, (*conjuncts(stmt.predicate), *stmt.iter_values))):
            return stmt.replace(predicate=tir.logical_and(*conjuncts(stmt.predicate), condition))
        case tir.SeqStmt() if all(
            isinstance(p, (tir.For, tir.Block, tir.AllocBuffer)) for p in stmt.seq
        ):
            return map_children(stmt, lambda part: predicated(part, condition))
        case _:
            return tir.IfThenElse(condition, stmt, span=stmt.span)


def over_box(
    block: tir.Block,
    box: Sequence[tir.Range],
    analyzer: Analyzer,
    keep_unit_loops: bool = False,
    conditions: Iterable[tir.PrimExpr] = (),
) -> tir.Stmt:
    """Build loops that run `block` on the intersection of its domain with `box`.

    `box` has a range for each axis. `conditions`, in terms of the axes, restrict it further.
    """
    loops: list[tuple[tir.Var, tir.PrimExpr]] = []
    values: list[tir.PrimExpr] = []
    inside: list[tir.PrimExpr] = []
    for axis, span in zip(block.iter_vars, box, strict=True):
        value = _simple_value(span.min, axis.var, analyzer)
        if keep_unit_loops or not tir.is_const(span.extent, 1):
            loops.append((tir.Var(f"ax{len(loops)}", axis.var.dtype), span.extent))
            value += loops[-1][0]
        values.append(value)
        inside += [value >= domain(axis).min, value < domain(axis).stop]
    point = dict(zip([axis.var for axis in block.iter_vars], values, strict=True))
    predicate = tir.logical_and(*inside, *substitute(list(conditions), point))

    def guarded(placed: tir.Block, inner: Analyzer) -> tir.Block:
        needed = in_narrow_terms(inner.simplify(predicate), inner)
        return placed.replace(predicate=with_constants_apart(needed))

    return bound_in_context(nest(loops, block.replace(iter_values=values)), analyzer, guarded)


def copy_block(name: str, source: tir.Buffer, target: tir.Buffer, span: Any) -> tir.Block:
    """A block, with its axes not yet bound, that copies an element between buffers of one shape."""
    axes = [spatial_axis(f"v{index}", size) for index, size in enumerate(source.shape)]
    point = [axis.var for axis in axes]
    store = tir.BufferStore(target, source[point], point, span=span)
    return with_inferred_regions(tir.Block(name, axes, [0] * len(axes), store, span=span))


def scoped_name(buffer: tir.Buffer, scope: str) -> str:
    return f"{buffer.name}_{scope.replace('.', '_')}"


def buffer_like(buffer: tir.Buffer, name: str, scope: str, shape: Any = None) -> tir.Buffer:
    return tir.decl_buffer(
        buffer.shape if shape is None else shape, buffer.dtype, name, scope=scope
    )


def moved_to(root: _T, buffer: tir.Buffer, target: tir.Buffer) -> _T:
    """Replace `buffer` with `target`, of the same layout. Its views and pointers follow it."""
    values: dict[Any, Any] = {buffer: target, buffer.data: target.data}
    moved = {buffer.data}
    for match in find_all(root, tir.MatchBufferRegion):
        if match.source.buffer.data in moved and (data := match.buffer.data) not in moved:
            moved.add(data)
            values[data] = data.replace(pointer=tir.PointerType(match.buffer.dtype, target.scope()))
    return substitute(root, values)


def with_accesses_changed(
    root: _T,
    buffer: tir.Buffer,
    change: Callable[[Sequence[tir.PrimExpr]], tuple[tir.Buffer, Sequence[Any]]],
) -> _T:
    """Redirect each access to `buffer` to `change(indices)`, and update the blocks' regions."""

    def visit(node: Any) -> Any:
        if isinstance(node, (tir.BufferLoad, tir.BufferStore)) and node.buffer is buffer:
            target, indices = change(node.indices)
            return node.replace(buffer=target, indices=indices)
        return with_regions_updated(node, buffer)

    return rewrite(root, after=visit, toward=[buffer])


def with_regions_updated(node: Any, stale: tir.Buffer) -> Any:
    """Infer the regions of a block again if they mention the buffer `stale`."""
    if isinstance(node, tir.Block) and any(r.buffer is stale for r in (*node.reads, *node.writes)):
        return with_inferred_regions(node, [r.buffer for r in (*node.reads, *node.writes)])
    return node


def in_scope_terms(
    site: Site[Any], values: Sequence[tir.PrimExpr]
) -> Sequence[tir.PrimExpr] | None:
    """Express `values`, given in loop variables, with the variables in scope at `site`.

    Return None if that is impossible. Inside a block, the loops around that block are visible only
    through its axes.
    """
    if not site.scope_depth:
        return values
    scope = site.ancestor(site.scope_depth - 1)
    place = scope.inner_place
    if not scope.stmt.iter_vars or not mentions(values, place.depths):
        return values
    axes = [axis.var for axis in scope.stmt.iter_vars]
    targets, solution = place.solve(place.resolve(axes), 0)
    named = [simplify(each) for each in substitute(values, at_point(solution, targets, axes))]
    return None if mentions(named, place.depths) else named


def narrowed(
    whole: tir.Range, ends: Sequence[tir.PrimExpr] | None, site: Site[Any], analyzer: Analyzer
) -> tir.Range:
    """The range between inclusive `ends`, to be written at `site`; `whole` if that is no larger."""
    if ends is None or analyzer.can_prove(
        tir.logical_and(ends[0] <= whole.min, ends[1] + 1 >= whole.stop)
    ):
        return whole
    named = in_scope_terms(site, [ends[0], analyzer.simplify(ends[1] - ends[0] + 1)])
    return whole if named is None else tir.Range(*named)


def at_point(
    solution: Mapping[tir.Var, tir.PrimExpr],
    targets: Sequence[tir.Var],
    point: Sequence[Any],
    analyzer: Analyzer | None = None,
) -> dict[tir.Var, tir.PrimExpr]:
    """A solution in terms of `targets`, for the values `point`."""
    values = dict(zip(targets, point, strict=True))
    return {
        var: in_dtype(substitute(value, values), var.dtype, analyzer)
        for var, value in solution.items()
    }


def in_dtype(index: tir.PrimExpr, dtype: str, analyzer: Analyzer | None = None) -> tir.PrimExpr:
    """`index`, simplified, and in `dtype` unless that would hide it behind a narrowing cast."""
    analyzer = analyzer or Analyzer()
    index = analyzer.simplify(index)
    converted = analyzer.simplify(in_narrower_dtype(index, dtype, analyzer))
    hidden = any(each.dtype == "int32" for each in find_all(converted, tir.Cast))
    return index if hidden else converted


def in_narrow_terms(root: _T, analyzer: Analyzer) -> _T:
    """Remove from `root` the round trips through int64 that solving for int32 variables leaves."""

    def visit(node: Any) -> Any:
        match node:
            case tir.Cast(dtype="int32", value=tir.PrimExpr(dtype="int64")):
                return in_narrower_dtype(node.value, "int32", analyzer)
            case tir.Comparison(a=tir.PrimExpr(dtype="int64")) if _only_widens(node):
                if all(fits_in(side, "int32", analyzer) for side in (node.a, node.b)):
                    return map_children(node, lambda e: in_narrower_dtype(e, "int32", analyzer))
        return node

    return rewrite(root, after=visit, toward=[tir.Cast, tir.Comparison])


def _only_widens(expr: tir.PrimExpr) -> bool:
    return {var.dtype for var in find_all(expr, tir.Var)} == {"int32"}
