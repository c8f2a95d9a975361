"""Measure how far quantisation moved a program's outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir import IRModule, find_all, relax
from .results import comparable


class OutputChange(NamedTuple):
    """How one output moved."""

    name: str
    relative_error: float
    """The norm of the change over the norm of the original."""
    greatest_error: float
    """The greatest change of an element."""
    same_argmax: float
    """The share of its rows, along the last axis, whose greatest element is where it was."""


class QuantizationReport(NamedTuple):
    """What quantisation saved and what it cost. It prints as a few lines of text."""

    bytes_before: int
    """The size of the weights."""
    bytes_after: int
    outputs: tuple[OutputChange, ...]

    @staticmethod
    def of(sizes: tuple[int, int], before: Any, after: Any) -> QuantizationReport:
        """The report for weights of these sizes, and for what a function returned with each."""
        return QuantizationReport(*sizes, tuple(_changes("output", before, after)))

    def __str__(self) -> str:
        lines = [f"weights: {self.bytes_before:,} bytes, now {self.bytes_after:,}"]
        lines += [
            f"{each.name}: relative error {each.relative_error:.2%}, greatest change "
            f"{each.greatest_error:.3g}, same argmax in {each.same_argmax:.1%} of rows"
            for each in self.outputs
        ]
        return "\n".join(lines)


def quantization_report(
    before: IRModule, after: IRModule, inputs: Sequence[Any] | None = None, function: str = "main"
) -> QuantizationReport:
    """Compare a module with its quantised form, on the interpreter.

    Args:
        before: The original.
        after: What `QuantizeWeights` made of it.
        inputs: The arguments to run both on. Without them, only the constants' sizes are reported.
        function: The function to run.

    Raises:
        WeftError: If the function fails on these arguments.
    """
    from ...interpreter import interpret

    results = [
        () if inputs is None else interpret(mod)[function](*map(_fresh, inputs))
        for mod in (before, after)
    ]
    return QuantizationReport.of((_constant_bytes(before), _constant_bytes(after)), *results)


def _fresh(value: Any) -> Any:
    """A function may write its arguments."""
    return value.copy() if isinstance(value, np.ndarray) else value


def _constant_bytes(mod: IRModule) -> int:
    arrays = {id(each.data): each.data for each in find_all(mod, relax.Constant)}
    return sum(each.numpy().nbytes for each in arrays.values())


def _changes(name: str, before: Any, after: Any) -> Iterator[OutputChange]:
    if isinstance(before, (tuple, list)):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _changes(f"{name}_{index}", *pair)
        return
    if not hasattr(before, "shape"):
        return
    old, new = (np.atleast_1d(comparable(each)).astype("float64") for each in (before, after))
    if old.shape != new.shape:
        yield OutputChange(name, np.inf, np.inf, 0.0)
    elif old.size:
        with np.errstate(all="ignore"):
            is_same = (old == new) | (np.isnan(old) & np.isnan(new))
            change = np.where(is_same, 0, np.abs(new - old))
            norm = np.linalg.norm(change)
            relative = norm and norm / np.linalg.norm(old[np.isfinite(old)])
        agreement = np.mean(old.argmax(-1) == new.argmax(-1))
        yield OutputChange(name, float(relative), float(change.max()), float(agreement))
