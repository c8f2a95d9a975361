"""Generate arguments that fit a function's signature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  # gives NumPy the names of bfloat16 and float8
import numpy as np

from ...analysis import definable_tir_vars_in_struct_info, function_struct_info
from ...ir import BaseFunc, Diagnostic, DiagnosticError, dtype_info, relax, tir
from ...runtime.values import ShapeTuple
from ..graph.symbolic_sizes import substitute_sizes

_SIZES = (5, 3, 7, 4, 6)


def random_arguments(
    func: BaseFunc, sizes: Mapping[str, int] | None = None, seed: int = 0
) -> list[Any]:
    """Generate one value for each parameter of a Relax function or a prim_func.

    Symbolic sizes get small, distinct values unless `sizes` gives them. Floats lie between -1 and
    1. Integers are 0 or 1, which are safe as indices and as masks.
    """
    params: Any = getattr(function_struct_info(func), "params", None) or ()
    chosen = {
        var: (sizes or {}).get(var.name, _SIZES[index % len(_SIZES)])
        for index, var in enumerate(definable_tir_vars_in_struct_info(params))
    }
    return random_values(substitute_sizes(params, chosen), seed)


def random_values(infos: Sequence[relax.StructInfo], seed: int = 0) -> list[Any]:
    """One value for each struct info, none of which may hold a symbolic size."""
    rng = np.random.default_rng(seed)
    return [_random_value(info, rng) for info in infos]


def random_array(shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> np.ndarray:
    """Generate floats between -1 and 1, or else zeros and ones, which suit masks and indices."""
    info = dtype_info(dtype)
    shape = (*shape, info.lanes) if info.is_vector else shape
    values = rng.uniform(-1, 1, shape) if info.is_float else rng.integers(0, 2, shape)
    return np.asarray(values).astype(info.scalar)


def _random_value(info: relax.StructInfo, rng: np.random.Generator) -> Any:
    match info:
        case relax.TupleStructInfo():
            return tuple(_random_value(field, rng) for field in info.fields)
        case relax.TensorStructInfo():
            return random_array(_shape(info.dims, info.ndim), info.dtype or "float32", rng)
        case relax.ShapeStructInfo():
            return ShapeTuple(_shape(info.values, info.ndim))
        case relax.PrimStructInfo(value=tir.IntImm() | tir.FloatImm() as known):
            return np.dtype(info.dtype).type(known.value)
        case relax.PrimStructInfo() if info.dtype != "handle":
            return random_array((), info.dtype, rng)[()]
    raise DiagnosticError(Diagnostic(f"cannot make up a value of {info!r}", info.span))


def _shape(dims: tuple[Any, ...] | None, ndim: int) -> tuple[int, ...]:
    if dims is None:
        return (_SIZES[0],) * (1 if ndim < 0 else ndim)
    if not all(isinstance(size, tir.IntImm) and size.value >= 0 for size in dims):
        raise DiagnosticError(f"cannot make up a value of the shape {dims!r}")
    return tuple(size.value for size in dims)
