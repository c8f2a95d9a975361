"""Name, show and save what a function returned."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..runtime.errors import WeftError
from ..runtime.values import ShapeTuple
from .array_files import write_arrays

_SHOWN_ELEMENTS = 64


def named_results(value: Any, name: str = "output") -> dict[str, Any]:
    """Each part of `value` by name; the fields of a tuple are `output_0`, `output_1` and so on."""
    if isinstance(value, tuple) and not isinstance(value, ShapeTuple):
        parts = (named_results(each, f"{name}_{index}") for index, each in enumerate(value))
        return {key: each for part in parts for key, each in part.items()}
    if isinstance(value, ShapeTuple):
        return {name: np.array(value, "int64")}
    return {name: value.numpy() if hasattr(value, "numpy") else value}


def save_results(path: str, results: Mapping[str, Any]) -> None:
    for name, value in results.items():
        if not isinstance(value, (np.ndarray, np.generic, int, float)):
            raise WeftError(f"`{name}` is a {type(value).__name__}, which is no array")
    write_arrays(path, {name: np.asarray(value) for name, value in results.items()})


def result_text(name: str, value: Any, with_elements: bool) -> str:
    if not isinstance(value, np.ndarray):
        return f"{name}: {value}"
    heading = f"{name}: {value.dtype} {value.shape}"
    if not with_elements:
        return heading
    return f"{heading}\n{np.array2string(value, threshold=_SHOWN_ELEMENTS, max_line_width=100)}"


def result_record(name: str, value: Any, with_elements: bool) -> dict[str, Any]:
    """A result as data for `--json`, in which floats that are not finite are strings."""
    if not isinstance(value, np.ndarray):
        return {"name": name, "value": plain(value)}
    record = {"name": name, "dtype": str(value.dtype), "shape": value.shape}
    return record | {"value": plain(value.tolist())} if with_elements else record


def plain(value: Any) -> Any:
    """`value` as JSON can hold it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    return value if value is None or isinstance(value, (int, float, str)) else repr(value)
