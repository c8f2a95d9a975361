"""Structural comparison of all that programs for TVM compare: containers and tensors too."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ... import analysis, ir, runtime
from ...builder import te
from ...ir import structural, tir


def _with_joined_allocations(node: Any) -> Any:
    """In TVM, `T.decl_buffer` without `data` is short for an allocation and a view of all of it."""
    if not isinstance(node, tir.SeqStmt):
        return node
    joined: list[tir.Stmt] = []
    for stmt in node.seq:
        match joined[-1:], stmt:
            case [tir.Allocate(condition=None) as whole], tir.DeclBuffer(buffer=view) if (
                view.data is whole.buffer_var
                and not whole.annotations
                and ir.structural_equal((view.shape, view.dtype), (whole.extents, whole.dtype))
            ):
                joined[-1] = tir.AllocBuffer(view, span=whole.span)
            case _:
                joined.append(stmt)
    return tir.seq(joined) if len(joined) < len(node.seq) else node


def _comparable(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple(map(_comparable, value))
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: _comparable(each) for key, each in value.items()}
        return _comparable(sorted(value.items(), key=lambda item: repr(item[0])))
    if isinstance(value, runtime.Tensor):
        return ir.ArrayData(value)
    if isinstance(value, ir.Node) and ir.find_all(value, tir.Allocate):
        return ir.rewrite(value, after=_with_joined_allocations)
    return value.buffer if isinstance(value, te.Tensor) else value


def _paired(lhs: Any, rhs: Any) -> tuple[Any, Any]:
    """Both values. Beside a constant, a plain number stands for one: attributes hold those."""
    lhs, rhs = _comparable(lhs), _comparable(rhs)
    if isinstance(lhs, tuple) and isinstance(rhs, tuple) and len(lhs) == len(rhs) > 0:
        return tuple(zip(*map(_paired, lhs, rhs), strict=True))  # pyright: ignore
    if isinstance(lhs, int) != isinstance(rhs, int):
        return tuple(x.as_attribute() if isinstance(x, tir.IntImm) else x for x in (lhs, rhs))  # pyright: ignore
    return lhs, rhs


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two values differ only in names and spans."""
    return ir.structural_equal(*_paired(lhs, rhs), map_free_vars)


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raise an error that shows the first difference, if there is one."""
    __tracebackhide__ = True
    ir.assert_structural_equal(*_paired(lhs, rhs), map_free_vars)


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    """A hash that structurally equal values share."""
    return ir.structural_hash(_comparable(node), map_free_vars)


class AccessPath(tuple[str | int, ...]):
    """The way from a root to a value inside it. Its steps name Weft's own fields."""

    __slots__ = ()

    @staticmethod
    def root() -> AccessPath:
        return AccessPath()

    def attr(self, step: str | int) -> AccessPath:
        return AccessPath((*self, step))

    array_item = map_item = attr


def get_first_structural_mismatch(lhs: Any, rhs: Any, map_free_vars: bool = False) -> Any:
    """The paths to the first difference in each value, or None if they are equal."""
    path = structural.first_difference(*_paired(lhs, rhs), map_free_vars)
    return None if path is None else (AccessPath(path), AccessPath(path))


def expr_deep_equal(lhs: Any, rhs: Any) -> bool:
    return ir.structural_equal(tir.convert(lhs), tir.convert(rhs))


def verify_well_formed(obj: Any, assert_mode: bool = True) -> bool:
    if assert_mode:
        analysis.check_well_formed(obj)
    return assert_mode or analysis.well_formed(obj)
