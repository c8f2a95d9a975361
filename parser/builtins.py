"""Python's built-in functions, as scripts see them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

from ..builder import scalar_functions
from ..ir import tir
from .limits import WorkMeter
from .operators import binary
from .session import needs_python


def _extremum(plain: Callable[..., Any], symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def choose(*args: Any, **keywords: Any) -> Any:
        values = list(args[0] if len(args) == 1 else args)
        if any(isinstance(value, tir.PrimExpr) for value in values):
            return reduce(symbolic, values)
        return plain(values, **keywords)

    return choose


SYMBOLIC_BUILTINS: dict[str, Any] = {
    "abs": lambda value: (
        scalar_functions.abs(value) if isinstance(value, tir.PrimExpr) else abs(value)
    ),
    "min": _extremum(min, tir.minimum),
    "max": _extremum(max, tir.maximum),
}
"""The built-ins that also accept IR expressions, on which Python's would need a truth value."""


class MeteredRange:
    """`range` for script text. It returns a list, and charges the work meter for its length."""

    def __init__(self, meter: WorkMeter) -> None:
        self._meter = meter

    def __call__(self, *bounds: Any) -> list[int]:
        numbers = range(*bounds)
        self._meter.spend(max(0, (numbers.stop - numbers.start) // numbers.step))
        return list(numbers)


def is_range(value: Any) -> bool:
    return value is range or type(value) is MeteredRange


def _read_float(value: Any = 0.0) -> float:
    if isinstance(value, str):
        from ..printer.literals import read_float

        return read_float(value)
    return float(value)


def _sum(values: Any, start: Any = 0) -> Any:
    if isinstance(start, (list, tuple)):
        raise needs_python("in a text, `sum` adds only numbers and expressions")
    return sum(values, start)


def product(values: Any, *, start: Any = 1) -> Any:
    """`math.prod` for text."""
    for value in values:
        if isinstance(value, (list, tuple, str)) or isinstance(start, (list, tuple, str)):
            raise needs_python("in a text, `math.prod` multiplies only numbers and expressions")
        start = binary(ast.Mult, start, value, WorkMeter(0))
    return start


def _text_of(value: Any) -> str:
    if not isinstance(value, (int, float, str)):
        raise needs_python("in a text, `str` takes only a number or a string")
    return str(value)


def text_builtins(meter: WorkMeter) -> dict[str, Any]:
    """Return the built-ins of script text. Each costs no more than making its arguments did."""
    return {
        **SYMBOLIC_BUILTINS,
        **{each.__name__: each for each in (all, any, bool, dict, int, len, list, slice, tuple)},
        "divmod": lambda a, b: (binary(ast.FloorDiv, a, b, meter), binary(ast.Mod, a, b, meter)),
        "pow": lambda base, exponent: binary(ast.Pow, base, exponent, meter),
        "print": lambda *values, **options: None,
        "sorted": sorted,
        "round": lambda number: round(number),
        "str": _text_of,
        "float": _read_float,
        "sum": _sum,
        "range": MeteredRange(meter),
        "zip": lambda *sequences: list(zip(*sequences, strict=False)),
        "enumerate": lambda sequence, start=0: list(enumerate(sequence, start)),
        "reversed": lambda sequence: list(sequence)[::-1],
    }
