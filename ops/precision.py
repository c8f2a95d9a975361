"""Helpers that compute narrow floats and bools in a wider dtype than they are stored in.

An operator rounds only its result, both in its kernel and in its NumPy reference.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes  # noqa: F401  # gives NumPy the names of bfloat16 and float8
import numpy as np

from ..analysis.summation import PRODUCT_BLOCKING, SUM_BLOCKING
from ..builder import te
from ..ir import dtype_info, tir
from ..ir.dtype import truncation_bits


def working_dtype(dtype: str) -> str:
    """Return the dtype in which arithmetic on `dtype` is done and sums are accumulated."""
    info = dtype_info(dtype)
    if info.kind == "bool":
        return "int32"
    return "float32" if info.is_float and info.bits < 32 else dtype


def is_float(value: tir.PrimExpr | te.Tensor) -> bool:
    return dtype_info(value.dtype).is_float


def widen(value: tir.PrimExpr) -> tir.PrimExpr:
    return tir.cast(value, working_dtype(value.dtype))


def widen_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(working_dtype(array.dtype.name), copy=False)


def summand(value: tir.PrimExpr) -> tir.PrimExpr:
    """Widen a term of an average. Integers are summed in int64."""
    return widen(value) if is_float(value) else value.astype("int64")


def summand_array(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64 if dtype_info(x.dtype.name).is_float else np.int64)


def narrowed(tensor: te.Tensor, dtype: str) -> te.Tensor:
    """`tensor` converted to `dtype`, by one more stage unless it has that dtype."""
    if tensor.dtype == dtype:
        return tensor
    return te.compute(tensor.shape, lambda *i: tir.cast(tensor(*i), dtype), f"{tensor.name}_cast")


def cast_array(array: np.ndarray, dtype: str) -> np.ndarray:
    """`array` as `dtype`. Unlike NumPy's, a float converts to the same integer on any machine."""
    is_from_float = "float" in array.dtype.name
    if not is_from_float or not dtype_info(dtype).is_integer:
        return array.astype(dtype, copy=False)
    x, bits = widen_array(array), truncation_bits(dtype)
    fits = np.abs(x) < 2.0 ** (bits - 1)
    whole = np.where(fits, x, -(2.0 ** (bits - 1))).astype(f"int{bits}").astype(dtype)
    if dtype != "uint64":
        return whole
    is_large = (x > 0) & (x < 2.0**64)
    return np.where(is_large, np.where(is_large, x, 0).astype(dtype), whole)


def long_sum_dtype(x: np.ndarray, terms: int) -> np.dtype[Any]:
    """Choose a dtype in which `terms` elements of `x` add up accurately in any order."""
    if x.dtype.kind != "f" or terms <= SUM_BLOCKING.short:
        return x.dtype
    return np.dtype(np.longdouble if x.dtype == np.float64 else np.float64)


def sum_array(x: np.ndarray, axis: Any = None, keepdims: bool = False) -> np.ndarray:
    """Like `np.sum`, but accurate along every axis, and not only the last."""
    if x.dtype.kind != "f":
        return np.sum(x, axis, keepdims=keepdims)
    terms = (
        x.size if axis is None else math.prod(x.shape[each] for each in np.ravel(axis).astype(int))
    )
    return np.sum(x, axis, long_sum_dtype(x, terms), keepdims=keepdims).astype(x.dtype)


def matmul_arrays(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Like `np.matmul`, but accurate for a long inner axis with any BLAS library."""
    if a.dtype != np.float32 or a.shape[-1] <= PRODUCT_BLOCKING.short:
        return a @ b
    return (a.astype(np.float64) @ b).astype(a.dtype)
