"""Describe a script's value: in full for a hover, and briefly for an inlay hint."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..ir import DiagnosticError, relax, tir
from ..ops.rules import show
from ..ops.signature import struct_info_of

_LONGEST_VALUE = 200
_AXIS_KINDS = {tir.IterKind.REDUCE: "reduction"}


def _range(start: tir.PrimExpr, extent: tir.PrimExpr) -> str:
    from ..analysis.arith import simplify

    return f"[{show(start)}, {show(simplify(start + extent))})"


def _axis(axis: tir.IterVar) -> str:
    kind = _AXIS_KINDS.get(axis.kind, axis.kind.value)
    return kind if axis.dom is None else f"{kind} {_range(axis.dom.min, axis.dom.extent)}"


def regions(regions: Any) -> str:
    """A block's reads or writes."""
    return ", ".join(map(repr, regions)) or "nothing"


def in_full(name: str | None, value: Any) -> str | None:
    """TVMScript that describes `value`, which `name` stands for if it is given."""
    subject = f"{name}: " if name else ""
    match value:
        case tir.Block():
            axes = [f"# {each.var.name}: {_axis(each)}" for each in value.iter_vars]
            parts = (("reads", value.reads), ("writes", value.writes))
            accesses = [f"T.{part}({', '.join(map(repr, listed))})" for part, listed in parts]
            return "\n".join([*axes, *accesses])
        case tir.IterVar():
            return f"{subject}T.{value.var.dtype}  # block axis, {_axis(value)}"
        case tir.For():
            extent = _range(value.min, value.extent)
            return f"{subject}T.{value.loop_var.dtype}  # {value.kind.value} loop, {extent}"
        case tir.Buffer():
            return (
                f'{subject}T.Buffer({show(value.shape)}, "{value.dtype}", scope="{value.scope()}")'
            )
        case tir.IntImm() | tir.FloatImm() | tir.Var() | tir.BufferLoad():
            return f"{subject}T.{value.dtype}"
        case tir.PrimExpr():
            return f"{subject}T.{value.dtype}" + (f" = {_clipped(value)}" if name else "")
        case relax.Expr():
            with suppress(DiagnosticError):
                return f"{subject}{struct_info_of(value)!r}"
            return None
        case _:
            return f"{name} = {_clipped(value)}" if name else None


def _clipped(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."


def in_brief(value: Any) -> str | None:
    """A few characters for a variable, a buffer or an axis, such as "float32[n, 4]"."""
    match value:
        case tir.IterVar():
            return _axis(value)
        case tir.Buffer():
            return f"{value.dtype}[{_sizes(value.shape)}] in {value.scope()}"
        case relax.Var():
            return _struct_info(value.struct_info)
        case _:
            return None


def _sizes(sizes: Any) -> str:
    return ", ".join(map(show, sizes))


def _struct_info(info: relax.StructInfo) -> str:
    match info:
        case relax.TensorStructInfo():
            unknown = "..." if info.ndim == -1 else ", ".join("?" * info.ndim)
            sizes = unknown if info.dims is None else _sizes(info.dims)
            return f"{info.dtype or 'Tensor'}[{sizes}]"
        case relax.TupleStructInfo():
            return f"({', '.join(map(_struct_info, info.fields))})"
        case _:
            return repr(info)
