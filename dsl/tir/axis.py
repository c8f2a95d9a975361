"""`T.axis`: the axes of a block, each with a domain and the value that it takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...builder.frames.core import enclosing
from ...builder.frames.kernel import BlockFrame
from ...builder.frames.statements import as_domain
from ...ir import IRError, dtype_info, tir

__all__ = ["R", "S", "bind", "opaque", "reduce", "remap", "scan", "spatial"]

_KINDS = {"S": tir.IterKind.SPATIAL, "R": tir.IterKind.REDUCE}


def _axis(kind: tir.IterKind, dom: Any, binding: Any, dtype: str | None) -> tir.Var:
    block = enclosing(BlockFrame, f"T.axis.{kind.value}")
    dom, value = as_domain(dom), tir.convert(binding)
    if not dtype_info(value.dtype).is_integer:
        raise IRError(f"the value of an axis is an integer, not {value.dtype}")
    if dtype is None and dom is not None and dom.extent.dtype != value.dtype:
        # A constant takes the dtype of the other side, so that neither needs a cast.
        is_fixed = isinstance(dom.min, tir.IntImm) and isinstance(dom.extent, tir.IntImm)
        keeps_value = is_fixed and not isinstance(value, tir.IntImm)
        common = value.dtype if keeps_value else tir.add(dom.extent, value).dtype
        dom = tir.Range(tir.cast(dom.min, common), tir.cast(dom.extent, common))
        value = tir.cast(value, common)
    return block.add_axis(kind, dom, value, dtype or value.dtype)


def spatial(dom: Any, binding: Any, dtype: str | None = None) -> tir.Var:
    """An axis whose points are independent. `dom` is its extent, or `(start, stop)`."""
    return _axis(tir.IterKind.SPATIAL, dom, binding, dtype)


def reduce(dom: Any, binding: Any, dtype: str | None = None) -> tir.Var:
    """An axis that the block reduces over."""
    return _axis(tir.IterKind.REDUCE, dom, binding, dtype)


def scan(dom: Any, binding: Any, dtype: str | None = None) -> tir.Var:
    """An axis whose points must run in order."""
    return _axis(tir.IterKind.SCAN, dom, binding, dtype)


def opaque(dom: Any, binding: Any, dtype: str | None = None) -> tir.Var:
    """An axis of which nothing is promised."""
    return _axis(tir.IterKind.OPAQUE, dom, binding, dtype)


def bind(axis: tir.IterVar, binding: Any) -> None:
    """Make a `T.iter_var` an axis just as it is, with a variable that is declared already."""
    if not isinstance(axis, tir.IterVar):
        raise IRError(f"T.axis.bind takes a T.iter_var, not {type(axis).__name__}")
    block = enclosing(BlockFrame, "T.axis.bind")
    block.axes.append(axis)
    block.values.append(tir.convert(binding))


def remap(kinds: str, bindings: Sequence[Any], dtype: str | None = None) -> Any:
    """One axis for each loop variable, over that loop's range: "S" is spatial, "R" a reduction."""
    block = enclosing(BlockFrame, "T.axis.remap")
    if not isinstance(kinds, str) or not _KINDS.keys() >= set(kinds):
        raise IRError(f'the kinds of T.axis.remap are a string of "S" and "R", not {kinds!r}')
    bindings = bindings if isinstance(bindings, (list, tuple)) else [bindings]
    if len(kinds) != len(bindings):
        raise IRError(f'"{kinds}" names {len(kinds)} axes, but {len(bindings)} loop(s) are given')
    axes = [
        block.add_axis(_KINDS[kind], block.domain_of(loop), loop, loop.dtype)
        for kind, loop in zip(kinds, bindings, strict=True)
    ]
    return axes[0] if len(axes) == 1 else axes


S = spatial
R = reduce
