"""Subtyping of struct info, and the least common ancestor of two struct infos."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..ir import structural_equal, substitute, tir
from ..ir.relax import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from .arith import can_prove_equal, provably_different
from .erasure import erase_vars
from .symbolic_vars import definable_tir_vars_in_struct_info, match_symbolic_vars

Sizes = Sequence[tir.PrimExpr]

_KINDS: dict[type, str] = {
    PrimStructInfo: "a scalar",
    ShapeStructInfo: "a shape",
    TensorStructInfo: "a tensor",
    TupleStructInfo: "a tuple",
    FuncStructInfo: "a function",
}


class BaseCheckResult(enum.IntEnum):
    """Whether a value that one struct info describes also fits another."""

    FAIL_L0 = 0
    """The value never fits."""
    FAIL_L1 = 1
    """The value may fit, but its kind, dtype, rank or device is not known."""
    FAIL_L2 = 2
    """The value may fit, and only its sizes are uncertain."""
    PASS = 3
    """The value always fits."""


class _Doubt(NamedTuple):
    level: BaseCheckResult
    reason: str = ""


_UNKNOWN_TYPE = _Doubt(BaseCheckResult.FAIL_L1)
_UNKNOWN_SIZE = _Doubt(BaseCheckResult.FAIL_L2)


def struct_info_base_check(base: StructInfo, derived: StructInfo) -> BaseCheckResult:
    """Decide whether the values of `derived` fit `base` always, never, or only sometimes."""
    return min((doubt.level for doubt in _doubts(base, derived)), default=BaseCheckResult.PASS)


def is_base_of(base: StructInfo, derived: StructInfo) -> bool:
    """Whether every value that `derived` describes fits `base`."""
    return base is derived or next(_doubts(base, derived), None) is None


def find_conflict(expected: StructInfo, actual: StructInfo) -> str | None:
    """Why no value of `actual` can fit `expected`, in words; None if one can."""
    return next((doubt.reason for doubt in _doubts(expected, actual) if doubt.reason), None)


def _conflict(reason: str) -> _Doubt:
    return _Doubt(BaseCheckResult.FAIL_L0, reason)


def _doubts(base: StructInfo, derived: StructInfo) -> Iterator[_Doubt]:
    if base is derived or isinstance(base, ObjectStructInfo):
        return
    match base, derived:
        case TensorStructInfo(), TensorStructInfo():
            yield from _tensor_doubts(base, derived)
        case ShapeStructInfo(), ShapeStructInfo():
            yield from _shape_doubts(base.ndim, base.values, derived.ndim, derived.values)
        case PrimStructInfo(), PrimStructInfo():
            yield from _scalar_doubts(base, derived)
        case TupleStructInfo(), TupleStructInfo():
            yield from _each_doubts("field", base.fields, derived.fields)
        case FuncStructInfo(), FuncStructInfo():
            yield from _function_doubts(base, derived)
        case _, ObjectStructInfo():
            yield _UNKNOWN_TYPE
        case _:
            yield _conflict(f"it is {_KINDS[type(derived)]}, not {_KINDS[type(base)]}")


def _tensor_doubts(base: TensorStructInfo, derived: TensorStructInfo) -> Iterator[_Doubt]:
    if base.dtype and base.dtype != derived.dtype:
        reason = f"its dtype is {derived.dtype}, not {base.dtype}"
        yield _conflict(reason) if derived.dtype else _UNKNOWN_TYPE
    if base.vdevice is not None and not structural_equal(base.vdevice, derived.vdevice):
        yield _UNKNOWN_TYPE if derived.vdevice is None else _conflict("it is on another device")
    if base.shape is None or base.shape is not derived.shape:
        yield from _shape_doubts(base.ndim, base.dims, derived.ndim, derived.dims)
        if base.shape is not None and base.dims is None:
            yield _UNKNOWN_SIZE


def _shape_doubts(
    base_rank: int, base_sizes: Sizes | None, rank: int, sizes: Sizes | None
) -> Iterator[_Doubt]:
    if base_rank not in (-1, rank):
        yield _UNKNOWN_TYPE if rank == -1 else _conflict(f"its rank is {rank}, not {base_rank}")
    elif base_sizes and sizes is None:
        yield _UNKNOWN_SIZE
    elif base_sizes is not None and sizes is not None:
        for axis, (expected, actual) in enumerate(zip(base_sizes, sizes, strict=True)):
            if not same_value(expected, actual):
                yield _value_doubt(f"axis {axis}", expected, actual)


def _scalar_doubts(base: PrimStructInfo, derived: PrimStructInfo) -> Iterator[_Doubt]:
    if base.dtype != derived.dtype:
        yield _conflict(f"its dtype is {derived.dtype}, not {base.dtype}")
    elif base.value is not None:
        if derived.value is None:
            yield _UNKNOWN_SIZE
        elif not same_value(base.value, derived.value):
            yield _value_doubt("its value", base.value, derived.value)


def _value_doubt(what: str, expected: tir.PrimExpr, actual: tir.PrimExpr) -> _Doubt:
    if not provably_different(expected, actual):
        return _UNKNOWN_SIZE
    return _conflict(f"{what} is {value_text(actual)}, not {value_text(expected)}")


def value_text(value: tir.PrimExpr) -> str:
    """A size for a message: a constant as a bare number."""
    return str(value.value) if isinstance(value, (tir.IntImm, tir.FloatImm)) else repr(value)


def _each_doubts(
    noun: str, bases: Sequence[StructInfo], deriveds: Sequence[StructInfo]
) -> Iterator[_Doubt]:
    if len(bases) != len(deriveds):
        yield _conflict(f"its number of {noun}s is {len(deriveds)}, not {len(bases)}")
        return
    for index, (base, derived) in enumerate(zip(bases, deriveds, strict=True)):
        yield from _within(f"{noun} {index}", _doubts(base, derived))


def _within(part: str, doubts: Iterable[_Doubt]) -> Iterator[_Doubt]:
    return (_conflict(f"in {part}, {each.reason}") if each.reason else each for each in doubts)


def _function_doubts(base: FuncStructInfo, derived: FuncStructInfo) -> Iterator[_Doubt]:
    if base.purity and not derived.purity:
        yield _conflict("it is impure")
    if base.derive_func is not None and base.derive_func != derived.derive_func:
        yield _UNKNOWN_SIZE
    if base.params is not None and derived.params is None:
        yield _UNKNOWN_SIZE
    elif base.params is not None and derived.params is not None:
        if len(base.params) != len(derived.params):
            yield from _each_doubts("parameter", base.params, derived.params)
            return
        derived = _in_terms_of(derived, base.params)
        # Parameters are contravariant: the function must accept whatever a caller of `base` may
        # pass.
        yield from _each_doubts("parameter", derived.params or (), base.params)
    yield from _within("its result", _doubts(base.ret, derived.ret))


def _in_terms_of(function: FuncStructInfo, params: Sequence[StructInfo]) -> FuncStructInfo:
    """`function` with its symbolic sizes replaced by the sizes that `params` have there."""
    return substitute(function, match_symbolic_vars(function.params or (), params))


def same_value(lhs: tir.PrimExpr, rhs: tir.PrimExpr) -> bool:
    """Whether two sizes or scalars are always equal."""
    if lhs is rhs:
        return True
    if isinstance(lhs, tir.IntImm) and isinstance(rhs, tir.IntImm):
        return lhs.value == rhs.value
    return structural_equal(lhs, rhs) or can_prove_equal(lhs, rhs)


def _same_sizes(lhs: Sizes | None, rhs: Sizes | None) -> bool:
    if lhs is None or rhs is None:
        return False
    return len(lhs) == len(rhs) and all(map(same_value, lhs, rhs))


def struct_info_lca(lhs: StructInfo, rhs: StructInfo) -> StructInfo:
    """The least common ancestor: the most exact struct info that describes the values of both."""
    if lhs is rhs:
        return lhs
    match lhs, rhs:
        case TensorStructInfo(), TensorStructInfo():
            same_shape = lhs.shape is rhs.shape or _same_sizes(lhs.dims, rhs.dims)
            return TensorStructInfo(
                lhs.shape if same_shape else None,
                lhs.dtype if lhs.dtype == rhs.dtype else "",
                lhs.vdevice if structural_equal(lhs.vdevice, rhs.vdevice) else None,
                lhs.ndim if lhs.ndim == rhs.ndim else -1,
            )
        case ShapeStructInfo(), ShapeStructInfo():
            if _same_sizes(lhs.values, rhs.values):
                return lhs
            return ShapeStructInfo(ndim=lhs.ndim if lhs.ndim == rhs.ndim else -1)
        case PrimStructInfo(), PrimStructInfo() if lhs.dtype == rhs.dtype:
            return lhs if is_base_of(lhs, rhs) else PrimStructInfo(lhs.dtype)
        case TupleStructInfo(), TupleStructInfo() if len(lhs.fields) == len(rhs.fields):
            return TupleStructInfo(map(struct_info_lca, lhs.fields, rhs.fields))
        case FuncStructInfo(), FuncStructInfo():
            return _function_lca(lhs, rhs)
        case _:
            return ObjectStructInfo()


def _function_lca(lhs: FuncStructInfo, rhs: FuncStructInfo) -> FuncStructInfo:
    purity = lhs.purity and rhs.purity
    if lhs.params is not None and rhs.params is not None:
        for first, second in ((lhs, rhs), (rhs, lhs)):
            params = first.params or ()
            second = _in_terms_of(second, params)
            if is_base_of(TupleStructInfo(second.params or ()), TupleStructInfo(params)):
                return FuncStructInfo(params, struct_info_lca(first.ret, second.ret), purity)
    result = struct_info_lca(_result_for_any_call(lhs), _result_for_any_call(rhs))
    shared_rule = lhs.derive_func if lhs.derive_func == rhs.derive_func else None
    return FuncStructInfo(None, result, purity, shared_rule)


def _result_for_any_call(function: FuncStructInfo) -> StructInfo:
    own = set(definable_tir_vars_in_struct_info(function.params or ()))
    return erase_vars(function.ret, lambda var: None if var in own else var)
