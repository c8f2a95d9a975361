"""Remember what operators deduce, while a model is imported or compiled.

A model repeats its layers, and each call is deduced by the importer, the checker and some passes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from ..ir import relax, structural_key, tir
from ..ir.relax import Operator, StructInfo
from .rules import is_collecting_conditions

_OWN_MODULES = f"{__package__}."
_Deduced = dict[Hashable, tuple[StructInfo, object]]
_DEDUCED: ContextVar[_Deduced | None] = ContextVar("weft_deduced", default=None)


@contextmanager
def remembering_deductions() -> Iterator[None]:
    """Inside, equal calls of Weft's own operators are deduced once, and share their struct info."""
    token = _DEDUCED.set({})
    try:
        yield
    finally:
        _DEDUCED.reset(token)


def recall_deduction(
    op: Operator,
    operands: Sequence[StructInfo],
    deduce: Callable[[Sequence[StructInfo]], StructInfo],
) -> StructInfo:
    """`deduce(operands)`, or its earlier result for an equal operator and equal operands."""
    deduced, is_own = _DEDUCED.get(), type(op).__module__.startswith(_OWN_MODULES)
    if deduced is None or not is_own or is_collecting_conditions():
        return deduce(operands)
    key = structural_key(op), *map(_key, operands)
    if (found := deduced.get(key)) is None:
        # Keeping the nodes alive stops their `id`s from being reused.
        found = deduced[key] = deduce(operands), (op, operands)
    return found[0]


def _key(info: StructInfo) -> Hashable:
    """Symbolic sizes count by identity, which is enough, since results share them."""
    if type(info) is relax.TupleStructInfo:
        return tuple(map(_key, info.fields))
    if type(info) is relax.ShapeStructInfo and info.values is not None:
        dtype, sizes = None, info.values
    elif type(info) is relax.TensorStructInfo and type(info.shape) is relax.ShapeExpr:
        dtype, sizes = (info.dtype, info.vdevice and id(info.vdevice)), info.shape.values
    else:
        return id(info)
    return dtype, *[size.value if type(size) is tir.IntImm else (id(size),) for size in sizes]
