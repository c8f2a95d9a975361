"""Sorting, and drawing tokens from rows of probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import ops
from ..tensor import Tensor, wrap_nested
from . import arithmetic, shapes
from .emission import emit


def sort(x: Tensor, axis: int = -1, descending: bool = False, name: str = "sort") -> Tensor:
    """Sort a tensor along an axis.

    Args:
        x: The tensor.
        axis: The axis to sort along.
        descending: Whether the greatest element comes first.
        name: The name of the result.

    Examples:
        >>> run(op.sort, [3, 1, 2])
        [1.0, 2.0, 3.0]
    """
    return emit(name, ops.sort, x, axis, descending)


def argsort(
    data: Tensor,
    axis: int = -1,
    descending: bool = False,
    dtype: str = "int32",
    name: str = "argsort",
) -> Tensor:
    """Return the indices that would sort a tensor.

    Args:
        data: The tensor.
        axis: The axis to sort along.
        descending: Whether the greatest element comes first.
        dtype: The dtype of the indices.
        name: The name of the result.

    Examples:
        >>> run(op.argsort, [3, 1, 2])
        [1, 2, 0]
    """
    return emit(name, ops.argsort, data, axis, descending, dtype)


def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
    name: str = "topk",
) -> Any:
    """The largest or the smallest elements along an axis, in order.

    Args:
        data: The tensor.
        k: How many to take; all if it is less than 1.
        axis: The axis.
        ret_type: Whether to return the "values", their "indices", or "both".
        largest: Whether to take the largest.
        dtype: The dtype of the indices.
        name: The name of the result.

    Examples:
        >>> run(lambda x: op.topk(x, 2, ret_type="values"), [1, 5, 3])
        [5.0, 3.0]
    """
    return emit(name, ops.topk, data, k, axis, ret_type, largest, dtype)


def _own_rows(count: Any) -> Tensor:
    """The `sample_indices` by which each sample draws from the row at its own position."""
    if isinstance(count, int):
        return Tensor.from_const(np.arange(count).reshape(count, 1))
    return shapes.unsqueeze(shapes.arange(count, dtype="int64"), 1)


def multinomial_from_uniform(
    prob: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
    dtype: str = "int64",
    name: str = "multinomial_from_uniform",
) -> Tensor:
    """Draw columns with the probabilities in the rows of a matrix.

    Args:
        prob: Probabilities, of (batch, vocabulary). Each row sums to 1.
        uniform_sample: Random numbers from 0 to 1, of (samples, 1).
        sample_indices: The row for each sample, of (samples, 1). By default each has its own.
        dtype: The dtype of the result.
        name: The name of the result.

    Returns:
        The column for each sample, of (samples, 1).
    """
    rows = _own_rows(prob.shape[0]) if sample_indices is None else sample_indices
    return emit(name, ops.multinomial_from_uniform, prob, uniform_sample, rows, dtype)


def _last_kept(sums: Tensor, top_p: Tensor, top_k: Tensor) -> Tensor:
    """For each row of running sums, the last column that top-p and top-k keep, as (batch, 1)."""
    below = arithmetic.sum((sums < top_p).astype("int64"), 1, keepdims=True)
    last_column = shapes.full((), sums.shape[1] - 1, "int64")
    return below.minimum(top_k.astype("int64") - 1).minimum(last_column).maximum(0)


def _at_columns(matrix: Tensor, columns: Tensor) -> Tensor:
    return wrap_nested(ops.gather_elements(matrix._expr, columns._expr, 1), "gather")


def sample_top_p_top_k_from_sorted_prob(
    sorted_prob: Tensor,
    sorted_index: Tensor,
    top_p: Tensor,
    top_k: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
) -> Tensor:
    """Draw tokens from the likeliest of each row.

    Args:
        sorted_prob: Probabilities, of (batch, vocabulary), each row in descending order.
        sorted_index: The token that each of them belongs to.
        top_p: A row keeps its first tokens until they sum to this much; of (batch, 1).
        top_k: It keeps at most this many, and at least one; of (batch, 1).
        uniform_sample: Random numbers from 0 to 1, of (samples, 1).
        sample_indices: The row for each sample, of (samples, 1). By default each has its own.

    Returns:
        The token for each sample, of (samples, 1).
    """
    sums = arithmetic.cumsum(sorted_prob, axis=1)
    last = _last_kept(sums, top_p, top_k)
    if sample_indices is not None:
        rows = sample_indices.reshape(-1)
        sums, last, sorted_index = (shapes.take(x, rows, 0) for x in (sums, last, sorted_index))
    passed = sums <= uniform_sample * _at_columns(sums, last)
    chosen = arithmetic.sum(passed.astype("int64"), 1, keepdims=True).minimum(last)
    return _at_columns(sorted_index, chosen)


def renormalize_top_p_top_k_prob(
    prob: Tensor, sorted_prob: Tensor, top_p: Tensor, top_k: Tensor
) -> Tensor:
    """Keep the likeliest tokens of each row, and scale their probabilities to sum to 1.

    Args:
        prob: Probabilities, of (batch, vocabulary).
        sorted_prob: The same, with each row in descending order.
        top_p: A row keeps its likeliest tokens until they sum to this much; of (batch, 1).
        top_k: It keeps at most this many, and those that tie with the last; of (batch, 1).
    """
    last = _last_kept(arithmetic.cumsum(sorted_prob, axis=1), top_p, top_k)
    kept = arithmetic.where(prob >= _at_columns(sorted_prob, last), prob, 0)
    return kept / arithmetic.sum(kept, 1, keepdims=True)
