"""Specialise a kernel by binding some of its parameters to values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..analysis.arith.analyzer import FOLDING
from ..analysis.struct_info import same_value
from ..ir import IRError, Node, rewrite, tir
from ..ir.tir import Buffer, PrimExpr, PrimFunc

_FOLDING: dict[type, Any] = {**FOLDING, tir.And: tir.logical_and, tir.Or: tir.logical_or}


def specialize(func: PrimFunc, param_map: Mapping[Any, Any]) -> PrimFunc:
    """Fix a kernel's scalar parameters, or the symbolic sizes of its buffers.

    A fixed scalar leaves the signature. A buffer stays, and its symbolic sizes take the sizes of
    the buffer that it is mapped to. Expressions that become constant are folded.

    Args:
        func: The kernel.
        param_map: A value for each scalar parameter to fix, and a buffer for each buffer parameter.

    Returns:
        The specialised kernel.

    Raises:
        IRError: If a key is not a parameter, or the values contradict each other.

    Examples:
        >>> a = te.placeholder((te.var("n", "int64"),))
        >>> func = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i] + 1)])
        >>> fixed = specialize(func, {func.params[0]: tir.decl_buffer((8,), "float32")})
        >>> fixed.params[1].shape[0].value
        8
    """
    params = set(func.params)
    pairs: list[tuple[PrimExpr, PrimExpr]] = []
    for param, given in param_map.items():
        if param not in params:
            name = getattr(param, "name", param)
            raise IRError(f"only a parameter can be specialised, and `{name}` is not one")
        if isinstance(param, Buffer):
            pairs += _size_pairs(param, given)
        elif isinstance(given, Buffer):
            raise IRError(f"`{param.name}` is a scalar, so it cannot be specialised to a buffer")
        else:
            pairs.append((param, tir.cast(given, param.dtype)))
    values: dict[tir.Var, PrimExpr] = {}
    for slot, value in pairs:
        if isinstance(slot, tir.Var):
            values.setdefault(slot, tir.cast(value, slot.dtype))
    for slot, value in pairs:
        known = _replaced(slot, values)
        if not same_value(known, tir.cast(value, known.dtype)):
            raise IRError(f"cannot specialise `{slot!r}` to {value!r}: it is {known!r}")
    kept = [param for param in func.params if param not in values]
    return _replaced(func.replace(params=kept), values)


def _size_pairs(param: Buffer, given: Any) -> Iterator[tuple[PrimExpr, PrimExpr]]:
    if not isinstance(given, Buffer):
        raise IRError(f"`{param.name}` is a buffer, so it is specialised to a buffer")
    if len(param.shape) != len(given.shape) or param.dtype != given.dtype:
        raise IRError(
            f"`{param.name}` has {len(param.shape)} axes of {param.dtype}, "
            f"not {len(given.shape)} of {given.dtype}"
        )
    if given.strides and not param.strides:
        raise IRError(f"`{param.name}` is compact, so it cannot be given strides")
    yield from zip(param.shape, given.shape, strict=True)
    yield from zip(param.strides, given.strides or _row_major_strides(given), strict=False)
    if param.elem_offset is not None or given.elem_offset is not None:
        offsets = (tir.const(0) if b.elem_offset is None else b.elem_offset for b in (param, given))
        yield next(offsets), next(offsets)


def _row_major_strides(buffer: Buffer) -> list[PrimExpr]:
    strides = [tir.const(1)]
    for size in reversed(buffer.shape[1:]):
        strides.insert(0, strides[0] * size)
    return strides


def _replaced(root: Any, values: Mapping[tir.Var, PrimExpr]) -> Any:
    untouched: set[int] = set()

    def before(node: Node) -> Node | None:
        untouched.add(id(node))
        return values.get(node) if isinstance(node, tir.Var) else None

    def after(node: Node) -> Node:
        if id(node) in untouched:
            return node
        if isinstance(node, tir.BinaryOp):
            return _FOLDING[type(node)](node.a, node.b)
        return tir.cast(node.value, node.dtype) if isinstance(node, tir.Cast) else node

    return rewrite(root, before=before, after=after)
