"""Compensated summation, which keeps a kernel's long float sums accurate."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..analysis.dependence import as_reduction
from ..analysis.summation import Sum, sums_over
from ..ir import tir
from .expressions import Evaluator
from .memory import View


class _Running(NamedTuple):
    """A loop that is running serially, and the rounding errors of its sums."""

    length: int
    sums: dict[tir.BufferStore, Sum]
    errors: list[tir.BufferStore]


class LongSums:
    """The sums that are under way in one call of a kernel."""

    def __init__(self, state: Evaluator) -> None:
        self._state = state
        self._sums: dict[tir.For, dict[tir.BufferStore, Sum]] = {}
        self._running: list[_Running] = []
        self._errors: dict[tir.BufferStore, View | None] = {}
        """For the store of each long sum, the accumulated rounding error of each element."""

    @contextmanager
    def during(self, loop: tir.For | tir.LaunchThread, count: int) -> Iterator[None]:
        """Record that `loop` runs `count` iterations serially, during the `with` block."""
        if count < 2 or not isinstance(loop, tir.For):
            yield
            return
        if loop not in self._sums:
            self._sums[loop] = {each.store: each for each in sums_over(loop)}
        self._running.append(_Running(count, self._sums[loop], []))
        for store, found in self._sums[loop].items():
            steps = [each for each in self._running if store in each.sums]
            terms = math.prod(each.length for each in steps)
            if store not in self._errors and terms > found.blocking.short:
                self._errors[store] = None
                steps[0].errors.append(store)
        try:
            yield
        finally:
            for store in self._running.pop().errors:
                del self._errors[store]

    def add(self, store: tir.BufferStore) -> bool:
        """Run `store` if it adds to a long sum, and return whether it does."""
        if store not in self._errors or (reduction := as_reduction(store)) is None:
            return False
        state, view = self._state, self._state.view(store.buffer)
        if (errors := self._errors[store]) is None:
            pointer = replace(view.pointer, memory=np.zeros(view.pointer.memory.size, np.uint8))
            errors = View(view.buffer, pointer, view.shape, view.strides, view.elem_offset)
            self._errors[store] = errors
        indices, mask = state.access_indices(store.indices), state.mask
        total = view.load(indices, mask)
        term = state.evaluate(reduction.operand) + errors.load(indices, mask)
        rounded = total + term
        taken = rounded - total
        error = (total - (rounded - taken)) + (term - taken)
        view.store(indices, rounded, mask)
        errors.store(indices, np.where(np.isnan(error), np.zeros_like(error), error)[()], mask)
        return True
