"""Node constructors such as `T.Add`. Each builds exactly one node, without constant folding."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ...builder.frames.statements import as_domain, loop_range
from ...builder.frames.types import ScalarType, dtype_name, string
from ...ir import IRError, tir
from ...ir.tir.arithmetic import unify

_ITER_KINDS = {
    "DataPar": tir.IterKind.SPATIAL,
    "ThreadIndex": tir.IterKind.THREAD,
    "CommReduce": tir.IterKind.REDUCE,
    "Ordered": tir.IterKind.SCAN,
    "DimInfo": tir.IterKind.OPAQUE,
    "Opaque": tir.IterKind.OPAQUE,
}


def _binary(kind: type[tir.BinaryOp]) -> Callable[[Any, Any], tir.PrimExpr]:
    def build(a: Any, b: Any) -> tir.PrimExpr:
        return kind(*unify(a, b))

    build.__doc__ = f"The node `{kind.__name__}` of two values, which is never folded."
    return build


Add, Sub, Mul = _binary(tir.Add), _binary(tir.Sub), _binary(tir.Mul)
Div, Mod = _binary(tir.Div), _binary(tir.Mod)
FloorDiv, FloorMod = _binary(tir.FloorDiv), _binary(tir.FloorMod)
Min, Max = _binary(tir.Min), _binary(tir.Max)
EQ, NE, LT = _binary(tir.EQ), _binary(tir.NE), _binary(tir.LT)
LE, GT, GE = _binary(tir.LE), _binary(tir.GT), _binary(tir.GE)
And, Or = _binary(tir.And), _binary(tir.Or)


def Not(a: Any) -> tir.PrimExpr:
    """The opposite of a bool."""
    return tir.Not(a)


def Select(condition: Any, true_value: Any, false_value: Any) -> tir.PrimExpr:
    """One of two values, both of which may be evaluated. `T.if_then_else` is the lazy form."""
    return tir.select(condition, true_value, false_value)


def Cast(dtype: Any, value: Any) -> tir.PrimExpr:
    """`value` converted to `dtype`."""
    return tir.Cast(dtype_name(dtype), value)


def IntImm(dtype: Any, value: int) -> tir.PrimExpr:
    """An integer constant."""
    return tir.IntImm(dtype_name(dtype), value)


def FloatImm(dtype: Any, value: float | str) -> tir.PrimExpr:
    """A floating-point constant."""
    return tir.FloatImm(dtype_name(dtype), ScalarType("float64")(value).value)


def StringImm(value: str) -> tir.PrimExpr:
    """A string as an expression."""
    return tir.StringImm(string(value, "the argument of T.StringImm"))


def _lanes(lanes: Any) -> tuple[int, bool]:
    """A number of lanes, and whether it is multiplied by `T.vscale()`."""
    match lanes:
        case tir.Call(op="vscale"):
            return 1, True
        case tir.Mul(a=tir.Call(op="vscale"), b=tir.IntImm(value=count)):
            return count, True
        case tir.Mul(a=tir.IntImm(value=count), b=tir.Call(op="vscale")):
            return count, True
        case _:
            return (lanes.value if isinstance(lanes, tir.IntImm) else lanes), False


def Ramp(base: Any, stride: Any, lanes: Any) -> tir.PrimExpr:
    """The vector `base, base + stride, ...`, of a constant or `T.vscale() * k` lanes."""
    return tir.Ramp(base, stride, *_lanes(lanes))


def Broadcast(value: Any, lanes: Any) -> tir.PrimExpr:
    """A vector with `value` in every lane."""
    return tir.Broadcast(value, *_lanes(lanes))


ramp = Ramp
broadcast = Broadcast


def Shuffle(vectors: Sequence[Any], indices: Sequence[Any]) -> tir.PrimExpr:
    """The lanes at `indices` of the concatenated `vectors`."""
    return tir.Shuffle(vectors, indices)


def BufferLoad(buffer: tir.Buffer, indices: Sequence[Any], predicate: Any = None) -> tir.PrimExpr:
    """`buffer[indices]`."""
    return tir.BufferLoad(buffer, indices, predicate)


def Let(expr: Any, where: Any, body: Any = None) -> tir.PrimExpr:
    """`T.Let(x + 1, where={x: value})`: an expression in which declared variables have values."""
    if body is not None:
        expr, where = body, {expr: where}
    for var, value in reversed(list(where.items())):
        if not isinstance(var, tir.Var):
            raise IRError("the keys of `where` are declared variables")
        expr = tir.Let(var, tir.cast(value, var.dtype), expr)
    return tir.convert(expr)


def Range(begin: Any, end: Any = None) -> tir.Range:
    """The integers from `begin` up to `end`."""
    return loop_range(begin, end)


def iter_var(v: Any, dom: Any, iter_type: str = "DataPar", thread_tag: str = "") -> tir.IterVar:
    """A variable with its domain and kind, as attributes and reductions name it."""
    if iter_type not in _ITER_KINDS:
        raise IRError(f"the kind of an axis is one of {', '.join(_ITER_KINDS)}, not {iter_type!r}")
    dom = as_domain(dom)
    if isinstance(v, str):
        v = tir.Var(v, "int32" if dom is None else dom.extent.dtype)
    if not isinstance(v, tir.Var):
        raise IRError(f"T.iter_var takes a variable, not {type(v).__name__}")
    return tir.IterVar(dom, v, _ITER_KINDS[iter_type], string(thread_tag, "a thread"))


def IterVar(dom: Any, var: Any, iter_type: int, thread_tag: str = "") -> tir.IterVar:
    """`T.iter_var`, with the kind as a number."""
    return iter_var(var, dom, list(_ITER_KINDS)[iter_type], thread_tag)


def comm_reducer(combiner: Callable[..., Any], identity: Sequence[Any]) -> tir.CommReducer:
    """A commutative reduction: `T.comm_reducer(lambda x, y: x + y, [T.float32(0)])`."""
    identities = [tir.convert(each) for each in identity]
    names = list(inspect.signature(combiner).parameters)
    if len(names) != 2 * len(identities):
        raise IRError(f"with {len(identities)} identity value(s), the combiner takes twice as many")
    variables = [tir.Var(n, each.dtype) for n, each in zip(names, identities * 2, strict=True)]
    result = combiner(*variables)
    results = result if isinstance(result, (tuple, list)) else [result]
    half = len(identities)
    return tir.CommReducer(variables[:half], variables[half:], results, identities)


def _declared(variables: Sequence[Any]) -> Sequence[tir.Var]:
    if not all(isinstance(each, tir.Var) for each in variables):
        raise IRError("expected a list of declared variables")
    return variables


def CommReducer(
    lhs: Sequence[Any], rhs: Sequence[Any], result: Sequence[Any], identity_element: Sequence[Any]
) -> tir.CommReducer:
    """`T.comm_reducer`, of variables that are declared already."""
    return tir.CommReducer(_declared(lhs), _declared(rhs), result, identity_element)


def IndexMap(
    initial_indices: Sequence[Any], final_indices: Sequence[Any], inverse_index_map: Any = None
) -> tir.IndexMap:
    """`T.index_map`, of variables that are declared already."""
    if not isinstance(inverse_index_map, tir.IndexMap | None):
        raise IRError("the inverse of an index map is another")
    return tir.IndexMap(_declared(initial_indices), final_indices, inverse_index_map)


def index_map(
    mapping: Callable[..., Any],
    *,
    inverse_index_map: Callable[..., Any] | None = None,
    index_dtype: str = "int64",
) -> tir.IndexMap:
    """A change of layout: `T.index_map(lambda i, j: (i // 4, j, i % 4))`."""
    return tir.IndexMap.from_func(mapping, None, inverse_index_map, index_dtype=index_dtype)
