"""The functions that every program can call by name, without registering them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import kv_cache, sampling
from .dtypes import numpy_dtype
from .errors import WeftError
from .random import RANDOM_KEY, RandomKeys
from .tensor_fields import tensor_field
from .tensors import Tensor, empty, tensor
from .values import ShapeTuple


def render(value: Any) -> str:
    """A value as `R.print` shows it."""
    if type(value) is tuple:
        return f"({', '.join(map(render, value))}{',' if len(value) == 1 else ''})"
    return str(value)


def format_values(template: str, values: tuple[Any, ...], separator: str = " ") -> str:
    """Put `values` into the `{}` fields of `template`; without one, just list them.

    Fields cannot name attributes or items, so that a script reaches nothing through them.
    """
    from string import Formatter

    shown = [render(value) for value in values]
    if not template:
        return separator.join(shown)
    try:
        for _, name, layout, _ in Formatter().parse(template):
            if (name and not name.isdecimal()) or len(layout or "") > 5 or "{" in (layout or ""):
                raise ValueError("a field holds only a position and a short layout")
        return template.format(*shown)
    except (IndexError, ValueError) as error:
        raise WeftError(
            f"cannot format {len(values)} value(s) with {template!r}: {error}"
        ) from None


def print_values(template: str, *values: Any) -> tuple[()]:
    print(format_values(template, values))
    return ()


def debug_print(place: str, source: Tensor) -> None:
    print(f"{place}: shape = {source.shape}, dtype = {source.dtype}, data =\n{source}")


def reshape(source: Tensor, shape: tuple[int, ...]) -> Tensor:
    try:
        # NumPy takes any negative size for the open one.
        if min(shape, default=0) < -1:
            raise ValueError
        return source.view(np.broadcast_to(False, source.shape).reshape(shape).shape)
    except ValueError:
        raise WeftError(f"cannot reshape {source.shape} to {tuple(shape)}") from None


def view(source: Tensor, shape: Any, dtype: Any, offset: Any) -> Tensor:
    """An operand that is left out is an empty tuple."""
    own_shape, own_dtype = type(shape) is tuple, dtype in ((), "void")
    return source.view(
        source.shape if own_shape else shape, None if own_dtype else dtype, offset or 0
    )


def clear(target: Tensor) -> Tensor:
    return target.copyfrom(np.broadcast_to(np.zeros((), numpy_dtype(target.dtype)), target.shape))


def check_shape(source: Tensor, shape: tuple[int, ...]) -> None:
    if source.shape != shape:
        raise WeftError(f"the tensor must have the shape {tuple(shape)}, but it has {source.shape}")


def tuple_getitem(fields: Any, index: int) -> Any:
    if not isinstance(fields, tuple) or not 0 <= index < len(fields):
        raise WeftError(f"the value is not a tuple with a field {index}")
    return fields[index]


BUILTINS: dict[str, Callable[..., Any]] = {
    "relax.run.print": print_values,
    "relax.run.shape_to_tensor": lambda shape: Tensor(np.array(shape, np.int64)),
    "vm.builtin.alloc_tensor": lambda shape, dtype: clear(empty(shape, dtype)),
    "vm.builtin.check_shape": check_shape,
    "vm.builtin.clear": clear,
    "vm.builtin.copy": lambda value: value,
    "vm.builtin.debug_print": debug_print,
    "vm.builtin.make_tuple": lambda *fields: fields,
    "vm.builtin.null_value": lambda: None,
    RANDOM_KEY: RandomKeys(),
    "vm.builtin.reshape": reshape,
    "vm.builtin.shape_of": lambda source: ShapeTuple(source.shape),
    "vm.builtin.tensor_field": tensor_field,
    "vm.builtin.tensor_to_shape": lambda source: ShapeTuple(np.asarray(source).reshape(-1)),
    "vm.builtin.to_device": tensor,
    "vm.builtin.tuple_getitem": tuple_getitem,
    "vm.builtin.view": view,
    **kv_cache.FUNCTIONS,
    **sampling.FUNCTIONS,
}
