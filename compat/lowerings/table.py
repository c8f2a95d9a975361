"""The table of TVM's lowerings, and the rules through which `LegalizeOps` applies them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from ... import ops
from ...builder import BlockBuilder
from ...ir import relax
from ...ops.base import tensors_in
from ...ops.legalization import call_kernel, inlined_scalars, lower_with_checks
from ...ops.signature import struct_info_of
from ...ops.topi.lowering import lowered_by

_LONGEST_CONSTANT = 4096
"""A longer `arange` stays a kernel, and takes no room in the module."""

Lower = Callable[..., Any]
"""Takes the operator and the operands of its `lower`, and returns the result's tensor."""


class Lowering(NamedTuple):
    lower: Lower
    applies: Callable[[Any], bool]
    """Whether this form is right for a call. If it is not, the call gets Weft's own."""
    reads_first: bool
    """False if the first operand gives only a shape, which the kernel does not take."""


_LOWERINGS: dict[str, Lowering] = {}


def lowers(
    *names: str, when: Callable[[Any], bool] = lambda call: True, reads_first: bool = True
) -> Callable[[Lower], Lower]:
    """Make the decorated function the lowering of the operators `names`."""

    def record(lower: Lower) -> Lower:
        _LOWERINGS.update(dict.fromkeys(names, Lowering(lower, when, reads_first)))
        return lower

    return record


def is_wide_float(call: relax.Call) -> bool:
    """Whether the operands and the result are all float32, or all float64."""
    infos = tensors_in([each.struct_info for each in (call, *call.args)])
    return {each.dtype for each in infos} in ({"float32"}, {"float64"})


def _is_known(info: relax.StructInfo) -> bool:
    match info:
        case relax.TensorStructInfo():
            return info.dims is not None and bool(info.dtype)
        case relax.TupleStructInfo():
            return all(map(_is_known, info.fields))
        case relax.ShapeStructInfo():
            return info.values is not None
    return isinstance(info, relax.PrimStructInfo) and info.value is not None


def _stand_in(call: Any) -> Any:
    """What lowers `call` in TVM's form in the place of its operator, or None."""
    op, lowering = call.op, _LOWERINGS.get(call.op.name)
    is_known = all(_is_known(each.struct_info) for each in (call, *call.args))
    if lowering is None or not (is_known and lowering.applies(call)):
        return None

    def lower(first: Any, *rest: Any) -> Any:
        if not lowering.reads_first:
            return lowering.lower(op, getattr(first, "shape", first), call.struct_info.dtype, *rest)
        op.result(first, *rest)  # This leaves the conditions for the kernel to check.
        return lowering.lower(op, first, *rest)

    return SimpleNamespace(name=op.name, lower=lower)


def _legalize(name: str | None, builder: BlockBuilder, call: Any) -> Any:
    if (stand_in := _stand_in(call)) is None:
        # A copy of the call is legalised in turn, by its operator.
        return call.replace()
    operands = [inlined_scalars(each, call.op) for each in call.args]
    if not _LOWERINGS[call.op.name].reads_first:
        operands[0] = call.struct_info.dims
    return call_kernel(builder, stand_in, operands, name)


def _arange(builder: BlockBuilder, call: Any) -> Any:
    bounds = [getattr(each.struct_info.value, "value", None) for each in call.args]
    if None in bounds or int(call.struct_info.dims[0]) > _LONGEST_CONSTANT:
        return call.replace()
    return relax.const(call.op.run(*bounds))


def _collapse_sum_like(builder: BlockBuilder, call: Any) -> Any:
    data, like = call.args
    dims = like.struct_info.dims
    return call.replace() if dims is None else ops.collapse_sum_to(data, dims)


def legalizations(kernel_names: Mapping[str, str]) -> dict[str, Any]:
    """A `customize_legalize_map` that gives TVM's forms."""
    rules = {name: partial(_legalize, kernel_names.get(name)) for name in _LOWERINGS}
    return rules | {"arange": _arange, "collapse_sum_like": _collapse_sum_like}


def lowered(name: str, *args: Any, **keywords: Any) -> Any:
    """The tensors of `R.name(*args, **keywords)` for tensor expressions, in TVM's form."""

    def lower(call: Any, *operands: Any) -> Any:
        stand_in = _stand_in(call.replace(struct_info=struct_info_of(call)))
        return lower_with_checks(stand_in or call.op, *operands)

    return lowered_by(lower, name, *args, **keywords)
