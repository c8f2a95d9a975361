"""Narrow index arithmetic to smaller integer types."""

from __future__ import annotations

from typing import Any

from ....analysis.arith import Analyzer, analyzer_for
from ....analysis.narrowing import fits_in, narrowed
from ....ir import children, dtype_info, find_all, map_children, rewrite, substitute, tir
from ...manager import Pass, PassError, Sequential, pass_factory, prim_func_pass
from ...rewriter import same_items
from ..rewriting import variables_in, walk_code
from .scoped_rewriting import map_in_scope, proving_pass


@pass_factory
def NarrowDataType(target_bits: int = 32) -> Pass:
    """Give loop variables, axes and indices fewer bits where all their values provably fit.

    A variable keeps its dtype if any arithmetic on it needs that. No value changes.

    Args:
        target_bits: 8, 16, 32 or 64.

    Raises:
        PassError: If `target_bits` is another number.
    """
    if target_bits not in (8, 16, 32, 64):
        raise PassError(f"`target_bits` is 8, 16, 32 or 64, not {target_bits!r}")
    dtype = f"int{target_bits}"
    return proving_pass("NarrowDataType", lambda f: _Narrower(f, dtype, forces=False).body())


def ForceNarrowIndexToInt32() -> Pass:
    """Make the sizes of buffers int32, and with them the loops and the indices.

    A call then refuses a tensor with a longer axis than int32 can count. Arithmetic that may
    exceed int32, and whose high bits matter, is still done in int64, so no value changes.
    """
    steps = [
        prim_func_pass(lambda func, *_: _with_int32_sizes(func), name="tir.NarrowSizes"),
        proving_pass("NarrowIndices", lambda f: _Narrower(f, "int32", forces=True).body()),
    ]
    return Sequential(steps, name="tir.ForceNarrowIndexToInt32")


def _with_int32_sizes(func: tir.PrimFunc) -> tir.PrimFunc:
    given = {param for param in func.params if isinstance(param, tir.Var)}
    sizes = {s for buffer in func.buffers for s in buffer.shape if isinstance(s, tir.Var)} - given
    narrow = {size: size.replace(dtype="int32") for size in sizes if size.dtype == "int64"}
    analyzer = Analyzer()

    def size_in_int32(size: tir.PrimExpr) -> tir.PrimExpr:
        return narrowed(size, "int32", analyzer) if fits_in(size, "int32", analyzer) else size

    def visit(node: Any) -> Any:
        is_wide = isinstance(node, tir.Buffer) and any(s.dtype == "int64" for s in node.shape)
        return node.replace(shape=map(size_in_int32, node.shape)) if is_wide else node

    return rewrite(substitute(func, narrow), after=visit)


class _Narrower:
    """Finds the variables that can be narrow, and then rewrites the code that uses them."""

    def __init__(self, func: tir.PrimFunc, dtype: str, forces: bool) -> None:
        self._func, self._dtype, self._forces = func, dtype, forces
        self._analyzer = analyzer_for(func)
        self._candidates: set[tir.Var] = set()
        self._too_wide: set[tir.Var] = set()

    def body(self) -> tir.Stmt:
        self._survey(self._func.body)
        chosen = self._candidates - self._too_wide
        narrow = {var: var.replace(dtype=self._dtype) for var in chosen}

        def retyped(node: Any) -> Any:
            if isinstance(node, tir.IterVar) and node.var in narrow:
                return node.replace(var=narrow[node.var], dom=substitute(node.dom, narrow))
            if isinstance(node, tir.Var) and node in narrow:
                return narrow[node].astype(node.dtype)
            return None

        def declared(stmt: Any) -> Any:
            """The casts go where a variable is used, and not where it is defined."""
            field = {tir.For: "loop_var", tir.LaunchThread: "var"}.get(type(stmt))
            if field is None or getattr(stmt, field) not in narrow:
                return retyped(stmt)
            inner = {
                name: rewrite(getattr(stmt, name), before=declared)
                for name in ("min", "extent", "step", "body")
                if hasattr(stmt, name)
            }
            return stmt.replace(**inner, **{field: narrow[getattr(stmt, field)]})

        return self._narrowed(rewrite(self._func.body, before=declared))

    def _is_wide(self, expr: Any) -> bool:
        info = dtype_info(expr.dtype) if isinstance(expr, tir.PrimExpr) else None
        return (
            info is not None
            and (info.kind, info.lanes) == ("int", 1)
            and info.bits > dtype_info(self._dtype).bits
        )

    def _fits(self, *values: tir.PrimExpr | None) -> bool:
        return all(x is None or fits_in(x, self._dtype, self._analyzer) for x in values)

    def _survey(self, stmt: tir.Stmt) -> tir.Stmt:
        defined: dict[tir.Var, list[Any]] = {}
        match stmt:
            case tir.For():
                defined[stmt.loop_var] = [stmt.min, stmt.extent, stmt.min + stmt.extent, stmt.step]
            case tir.LaunchThread():
                defined[stmt.var] = [stmt.extent]
            case tir.Block():
                for axis, value in zip(stmt.iter_vars, stmt.iter_values, strict=True):
                    defined[axis.var] = [
                        value,
                        *([axis.dom.min, axis.dom.stop] if axis.dom else []),
                    ]
        for var, bounds in defined.items():
            if self._is_wide(var) and self._fits(*bounds):
                self._candidates.add(var)
        own = [each for each in children(stmt) if isinstance(each, tir.PrimExpr)]
        for each in () if self._forces else walk_code(own):
            if isinstance(each, tir.BinaryOp) and self._is_wide(each) and not self._fits(each):
                self._too_wide |= variables_in(each)
        return map_in_scope(stmt, self._analyzer, self._survey)

    def _narrowed(self, stmt: tir.Stmt) -> tir.Stmt:
        stmt = map_in_scope(stmt, self._analyzer, self._narrowed)
        if isinstance(stmt, tir.Block):
            return self._block(stmt)
        stmt = map_children(stmt, lambda x: self._value(x) if isinstance(x, tir.PrimExpr) else x)
        return self._access(stmt) if isinstance(stmt, tir.BufferStore) else stmt

    def _block(self, block: tir.Block) -> tir.Block:
        def in_axis_dtype(value: tir.PrimExpr, axis: tir.IterVar) -> tir.PrimExpr:
            return narrowed(self._value(value), axis.var.dtype, self._analyzer)

        axes = [
            axis.replace(dom=map_children(axis.dom, lambda x, a=axis: in_axis_dtype(x, a)))
            if axis.dom is not None and axis.dom.min.dtype != axis.var.dtype
            else axis
            for axis in block.iter_vars
        ]
        values = list(map(in_axis_dtype, block.iter_values, block.iter_vars))
        with self._analyzer.constraint_scope():
            for axis, value in zip(axes, values, strict=True):
                self._analyzer.bind_bounds_of(axis.var, value)
            regions = rewrite((block.reads, block.writes), before=self._region)
        predicate = None if block.predicate is None else self._value(block.predicate)
        return block.replace(
            iter_vars=axes,
            iter_values=values,
            predicate=predicate,
            reads=regions[0],
            writes=regions[1],
        )

    def _region(self, node: Any) -> Any:
        if isinstance(node, tir.Range):
            return map_children(node, self._index)
        return node if isinstance(node, tir.Buffer) else None

    def _index(self, index: tir.PrimExpr) -> tir.PrimExpr:
        # An index that is out of bounds must stay so, and not wrap back into its axis.
        if self._is_wide(index) and self._uses_no_wide_variable(index) and self._fits(index):
            return narrowed(index, self._dtype, self._analyzer)
        return index

    def _uses_no_wide_variable(self, expr: tir.PrimExpr) -> bool:
        return not any(map(self._is_wide, find_all(expr, tir.Var)))

    def _access(self, access: Any) -> Any:
        indices = list(map(self._index, access.indices))
        return access if same_items(indices, access.indices) else access.replace(indices=indices)

    def _value(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        def visit(node: Any) -> Any:
            match node:
                case tir.BufferLoad():
                    return self._access(node)
                case tir.Comparison() if self._is_wide(node.a) and self._fits(node.a, node.b):
                    if self._uses_no_wide_variable(node):
                        return map_children(
                            node, lambda x: narrowed(x, self._dtype, self._analyzer)
                        )
                case tir.Cast() if self._is_wide(node.value) and node.dtype == self._dtype:
                    return narrowed(node.value, self._dtype, self._analyzer)
            return node

        return rewrite(expr, before=lambda n: n if isinstance(n, tir.Buffer) else None, after=visit)
