"""The built-in functions that choose a language model's next token on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .errors import WeftError
from .tensors import Tensor

_GREEDY_BELOW = 1e-6
"""A lower temperature counts as zero, which always chooses the likeliest token."""


def _one_row(scores: Tensor) -> np.ndarray:
    values = scores.numpy().astype("float64")
    if not values.size or values.size != values.shape[-1] or np.isnan(values).any():
        raise WeftError(f"expected one row of scores without NaN, not the shape {scores.shape}")
    return values.reshape(-1)


def _softmax(logits: np.ndarray, temperature: float) -> np.ndarray:
    if temperature < _GREEDY_BELOW:
        return (np.arange(logits.size) == logits.argmax()).astype("float64")
    weights = np.exp((logits - logits.max()) / temperature)
    return weights / weights.sum()


def _draw(weights: np.ndarray, uniform: float) -> int:
    """The position at which the running share of `weights` passes `uniform`."""
    totals = np.cumsum(weights, dtype="float64")
    if not (totals[-1] > 0 and 0 <= uniform <= 1):
        raise WeftError("sampling needs a positive probability, and a sample from 0 to 1")
    last = np.flatnonzero(weights)[-1]
    return int(min(np.searchsorted(totals, uniform * totals[-1], side="right"), last))


def _top_p(probabilities: np.ndarray, top_p: float, uniform: float) -> int:
    order = np.argsort(-probabilities, kind="stable")
    count = np.searchsorted(np.cumsum(probabilities[order]), top_p) + 1
    return int(order[_draw(probabilities[order[:count]], uniform)])


def sample_top_p_from_prob(prob: Tensor, top_p: float, uniform_sample: float) -> int:
    """Draw one of the fewest likeliest tokens whose probabilities add up to `top_p`."""
    return _top_p(_one_row(prob), top_p, uniform_sample)


def sample_top_p_from_logits(
    logits: Tensor, temperature: float, top_p: float, uniform_sample: float
) -> int:
    """Like `sample_top_p_from_prob`, after a softmax at `temperature`."""
    return _top_p(_softmax(_one_row(logits), temperature), top_p, uniform_sample)


def multinomial_from_uniform(prob: Tensor, uniform_sample: Tensor) -> Tensor:
    """Draw a token from each row of `prob`, with that row's sample."""
    rows, samples = prob.numpy(), uniform_sample.numpy().reshape(-1)
    if rows.ndim != 2 or len(rows) != len(samples) or not rows.shape[1]:
        raise WeftError(f"cannot draw {len(samples)} token(s) from the shape {prob.shape}")
    return Tensor(np.array([*map(_draw, rows, samples)], "int64").reshape(-1, 1))


def apply_softmax_with_temperature(logits: Tensor, temperature: float) -> None:
    """Replace `logits` with their probabilities."""
    logits.copyfrom(_softmax(_one_row(logits), temperature).reshape(logits.shape))


def apply_repetition_penalty(logits: Tensor, token_ids: Tensor, penalty: float) -> None:
    """Divide the positive logits of `token_ids` by `penalty`, and multiply their negative ones."""
    values, tokens = _one_row(logits), token_ids.numpy().reshape(-1)
    if tokens.dtype.kind not in "iu" or ((tokens < 0) | (tokens >= values.size)).any():
        raise WeftError(f"a token is an integer from 0 to {values.size - 1}")
    seen = values[tokens]
    values[tokens] = np.where(seen > 0, seen / penalty, seen * penalty)
    logits.copyfrom(values.reshape(logits.shape))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    f"vm.builtin.{function.__name__}": function
    for function in (
        sample_top_p_from_prob,
        sample_top_p_from_logits,
        multinomial_from_uniform,
        apply_softmax_with_temperature,
        apply_repetition_penalty,
    )
}
