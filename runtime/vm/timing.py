"""Measure the time of whole calls of a function, for `time_evaluator`."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from ..errors import WeftError


class BenchmarkResult(NamedTuple):
    """The result of a time evaluator, in seconds for each call. Printing it shows a summary.

    Attributes:
        results: For each measurement, the mean duration of a call.
    """

    results: tuple[float, ...]

    @property
    def mean(self) -> float:
        """The mean of the measurements."""
        return statistics.fmean(self.results)

    @property
    def median(self) -> float:
        """Their median."""
        return statistics.median(self.results)

    @property
    def std(self) -> float:
        """Their standard deviation."""
        return statistics.pstdev(self.results)

    @property
    def min(self) -> float:
        """The shortest measurement."""
        return min(self.results)

    @property
    def max(self) -> float:
        """The longest measurement."""
        return max(self.results)

    def __str__(self) -> str:
        names = ("mean", "median", "max", "min", "std")
        heading = "".join(f"{f'{name} (ms)':>13}" for name in names)
        figures = "".join(f"{getattr(self, name) * 1e3:13.4f}" for name in names)
        return f"Execution time summary:\n{heading}\n{figures}"


class TimingPlan(NamedTuple):
    """`repeat` measurements of at least `number` calls and `min_repeat_ms` each."""

    number: int = 10
    repeat: int = 1
    min_repeat_ms: float = 0
    cooldown_interval_ms: float = 0
    repeats_to_cooldown: int = 1

    def check(self) -> TimingPlan:
        for name, value in self._asdict().items():
            is_count = not name.endswith("_ms")
            kinds = int if is_count else (int, float)
            if not isinstance(value, kinds) or not is_count <= value < math.inf:
                wanted = "a positive integer" if is_count else "a time that is not negative"
                raise WeftError(f"`{name}` must be {wanted}, not {value!r}")
        return self

    def measure(self, call: Callable[[], object], wait: Callable[[], None]) -> BenchmarkResult:
        """Time `call`, after one call to warm up. `wait` returns when the device is idle."""
        call()
        wait()
        number, results = self.number, []
        while len(results) < self.repeat:
            start = time.perf_counter()
            for _ in range(number):
                call()
            wait()
            elapsed = max(time.perf_counter() - start, 1e-9)
            if elapsed * 1e3 < self.min_repeat_ms:
                number = math.ceil(number * max(1.2 * self.min_repeat_ms / (elapsed * 1e3), 1.5))
                continue
            results.append(elapsed / number)
            if self.cooldown_interval_ms and len(results) % self.repeats_to_cooldown == 0:
                time.sleep(self.cooldown_interval_ms / 1e3)
        return BenchmarkResult(tuple(results))
