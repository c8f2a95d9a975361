"""Take a loop nest out of its kernel, in a form that other kernels' nests are likely to equal.

Whatever the nest does not change becomes a parameter: the extents of its loops, the addresses of
its operands, and the offsets of their rows. So the nests of two products differ only if their
tiles or their types do, and one compiled routine can serve both.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import reduce
from typing import Any, NamedTuple

from ...ir import dtype_info, find_all, rewrite, structural_key, substitute, tir, walk
from ...passes.loop.buffer_layout import is_flat
from ...passes.loop.rewriting import (
    constant_extent,
    defined_in,
    is_stable,
    may_fail,
    signed_terms,
    variables_in,
    walk_statements,
)
from ...schedule.primitives.annotate import PREFETCH_AHEAD
from .promote_accumulators import LARGEST_TILE_BYTES

_ROLLED_OR_UNROLLED = (tir.ForKind.SERIAL, tir.ForKind.UNROLLED)
_MAX_LOCAL_ELEMENTS = 256


class Address(NamedTuple):
    """An argument that points `offset` elements into a buffer."""

    buffer: tir.Buffer
    offset: tir.PrimExpr


class Table(NamedTuple):
    """An argument that points at the values of `offset`, one for each iteration of `loop`."""

    loop: tir.For
    offset: tir.PrimExpr


class Outlined(NamedTuple):
    """A nest in terms of parameters, and the arguments with which it does what the original did."""

    body: tir.For
    arguments: dict[tir.Var, Address | Table | tir.PrimExpr]
    tiles: dict[tir.Var, int]
    """The kernel's allocations that the nest writes, with their sizes in bytes."""


def outline(nest: tir.For, on_stack: Mapping[tir.Var, int]) -> Outlined | None:
    """Outline `nest`, unless it may fail, or writes anything but tiles on the stack.

    Args:
        nest: A lowered loop.
        on_stack: The size in bytes of each stack allocation that only its own pointer reaches.
    """
    statements = list(walk_statements(nest))
    stores = [each for each in statements if isinstance(each, tir.BufferStore)]
    inner = defined_in(nest) | {each.var for each in find_all(nest, tir.Let)}
    written = {store.buffer.data for store in stores}
    tiles = {each: on_stack.get(each, 0) for each in written - inner}
    are_small = all(0 < size <= LARGEST_TILE_BYTES for size in tiles.values())
    if not are_small or may_fail(nest) or not all(map(_is_plain, statements)):
        return None
    buffers = [each.buffer for each in (*stores, *find_all(nest, tir.BufferLoad))]
    if not all(map(is_flat, buffers)):
        return None
    tile_axes = variables_in([store.indices for store in stores])
    loops = [each for each in statements if isinstance(each, tir.For)]
    tile_loops = [x for x in loops if x.kind is tir.ForKind.UNROLLED and x.loop_var in tile_axes]
    outliner = _Outliner(inner, written, on_stack, tile_loops)
    body = outliner.rewritten(nest)
    return Outlined(body, outliner.arguments, tiles) if outliner.is_complete else None


def _is_plain(stmt: tir.Stmt) -> bool:
    """Whether `stmt` runs on one thread, to its end, and needs no memory from the heap."""
    match stmt:
        case tir.For():
            return stmt.kind in _ROLLED_OR_UNROLLED and stmt.step is None
        case tir.AllocBuffer(buffer=tir.Buffer(shape=(tir.IntImm() as size,))):
            return 0 <= size.value <= _MAX_LOCAL_ELEMENTS
        case tir.Evaluate():
            return isinstance(stmt.value, tir.IntImm)
        case _:
            return isinstance(stmt, (tir.IfThenElse, tir.SeqStmt, tir.BufferStore, tir.Bind))


def _total(terms: list[tir.PrimExpr]) -> tir.PrimExpr:
    return reduce(tir.Add, terms) if terms else tir.IntImm("int64", 0)


def _counter_of(term: tir.PrimExpr) -> Any:
    """`term` without a constant stride."""
    return term.a if isinstance(term, tir.Mul) and isinstance(term.b, tir.IntImm) else term


class _Outliner:
    def __init__(
        self,
        inner: set[Any],
        written: set[tir.Var],
        on_stack: Mapping[tir.Var, int],
        tile_loops: list[tir.For],
    ) -> None:
        self.arguments: dict[tir.Var, Address | Table | tir.PrimExpr] = {}
        self.is_complete = True
        """False if the nest uses a pointer or a vector from outside, which cannot be passed."""
        self._inner, self._written, self._on_stack = inner, written, on_stack
        self._tile_loops = {
            loop.loop_var: loop
            for loop in tile_loops
            if tir.is_const(loop.min, 0) and constant_extent(loop)
        }
        self._views: dict[Hashable, tir.Buffer] = {}
        self._starts: dict[tir.Var, tir.PrimExpr] = {}
        """The loops that now count from zero, with their former starts, which go into addresses."""

    def rewritten(self, root: Any) -> Any:
        return rewrite(root, before=self._replacement)

    def _replacement(self, node: Any) -> Any:
        match node:
            case tir.IntImm() | tir.FloatImm() | tir.Buffer():
                return node
            case tir.Var() if node in self._starts:
                return tir.Add(node, self._scalar(self._starts[node]))
            case tir.For(kind=tir.ForKind.SERIAL):
                return self._rolled_loop(node)
            case tir.BufferLoad() | tir.BufferStore() if node.buffer.data not in self._inner:
                return self._access(node)
            case tir.PrimExpr() if self._is_invariant(node):
                if dtype_info(node.dtype).lanes == 1 and node.dtype != "handle":
                    return self._scalar(node)
                self.is_complete &= not isinstance(node, tir.Var)
        return None

    def _is_invariant(self, expr: tir.PrimExpr) -> bool:
        """Whether `expr` can be evaluated before the nest."""
        used = walk(expr, toward=self._inner)
        return is_stable(expr) and not any(each in self._inner for each in used)

    def _scalar(self, value: tir.PrimExpr) -> tir.Var:
        self.arguments[parameter := tir.Var("scalar", value.dtype)] = value
        return parameter

    def _rolled_loop(self, loop: tir.For) -> tir.For:
        extent = loop.extent
        # The caller passes the distance, and no other annotation matters any more.
        annotations = {PREFETCH_AHEAD: 1} if PREFETCH_AHEAD in loop.annotations else {}
        start = loop.min
        if start.dtype == "int64" and not tir.is_const(start, 0) and self._is_invariant(start):
            self._starts[loop.loop_var], start = start, _total([])
        return loop.replace(
            min=self.rewritten(start),
            extent=self._scalar(extent)
            if isinstance(extent, tir.IntImm)
            else self.rewritten(extent),
            body=self.rewritten(loop.body),
            annotations=annotations,
        )

    def _access(self, access: tir.BufferLoad | tir.BufferStore) -> Any:
        buffer, (index,) = access.buffer, access.indices
        first = index.base if isinstance(index, tir.Ramp) else index
        if buffer.data in self._written or first.dtype != "int64":
            view, index = self._view(Address(buffer, _total([]))), self.rewritten(index)
        else:
            view, first = self._split_index(buffer, first)
            is_ramp = isinstance(index, tir.Ramp)
            index = (
                index.replace(base=first, stride=self.rewritten(index.stride)) if is_ramp else first
            )
        changes = {
            "buffer": view,
            "indices": (index,),
            "predicate": self.rewritten(access.predicate),
        }
        if isinstance(access, tir.BufferStore):
            changes["value"] = self.rewritten(access.value)
        return access.replace(**changes)

    def _split_index(self, buffer: tir.Buffer, index: tir.PrimExpr) -> tuple[tir.Buffer, Any]:
        """A view that takes up the invariant terms of `index`, and the index in that view."""
        invariant, others = [], []
        of_tile: dict[tir.Var, list[tir.PrimExpr]] = {}
        for term, sign in signed_terms(index):
            term = term if sign > 0 else tir.negate(term)
            used = variables_in(term) & self._inner
            if not used and is_stable(term):
                invariant.append(term)
            elif len(used) == 1 and self._can_tabulate(term, axis := used.pop()):
                of_tile.setdefault(axis, []).append(term)
            elif (counter := _counter_of(term)) in self._starts:
                invariant.append(substitute(term, {counter: self._starts[counter]}))
                others.append(term)
            else:
                others.append(self.rewritten(term))
        tables = [
            self._view(Table(self._tile_loops[axis], _total(terms)))[axis]
            for axis, terms in of_tile.items()
        ]
        return self._view(Address(buffer, _total(invariant))), _total([*tables, *others])

    def _can_tabulate(self, term: tir.PrimExpr, axis: tir.Var) -> bool:
        """Whether `term` can be evaluated before the nest, for every value of a tile's axis."""
        if axis not in self._tile_loops:
            return False
        count = constant_extent(self._tile_loops[axis]) or 0
        return all(
            load.indices[0] is axis
            and load.buffer.data not in self._written
            and self._on_stack.get(load.buffer.data, 0) >= count * dtype_info(load.dtype).itemsize
            for load in find_all(term, tir.BufferLoad)
        )

    def _view(self, argument: Address | Table) -> tir.Buffer:
        """The buffer that a pointer parameter gives. Equal arguments share one parameter."""
        is_table = isinstance(argument, Table)
        source = argument.loop.loop_var if is_table else argument.buffer.data
        dtype = "int64" if is_table else argument.buffer.dtype
        key = id(source), structural_key(argument.offset)
        if (view := self._views.get(key)) is None:
            view = self._views[key] = tir.decl_buffer((1,), dtype)
            self.arguments[view.data] = argument
        self.is_complete &= view.dtype == dtype
        return view
