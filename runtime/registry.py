"""Python functions that programs call by name, as `R.call_packed` does."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, overload

from .errors import WeftError

PackedFunc = Callable[..., Any]

_functions: dict[str, PackedFunc] = {}


class RegistryError(WeftError, ValueError):
    """A function's name is unknown, or is already taken."""


def register_func(
    func_name: str | PackedFunc, f: PackedFunc | None = None, override: bool = False
) -> Any:
    """Register a Python function, so that programs can call it by name.

    Programs call it through `R.call_packed`, `R.call_pure_packed` or `R.call_dps_packed`. It gets
    tensors as `Tensor`s, which it may write through `np.asarray`.

    Args:
        func_name: The name. Used as a bare decorator, this is the function, and gives its own name.
        f: The function. Without it, the result is a decorator.
        override: Whether to replace a function that has this name already.

    Returns:
        The function, or a decorator that registers one.

    Raises:
        RegistryError: If the name is taken and `override` is false.

    Examples:
        >>> @weft.register_func("example.add")
        ... def add(a, b):
        ...     return a + b
        >>> runtime.get_global_func("example.add")(1, 2)
        3
        >>> runtime.remove_global_func("example.add")
    """
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if not isinstance(func_name, str):
        raise RegistryError(f"a function's name is a string, not {type(func_name).__name__}")

    def register(function: PackedFunc) -> PackedFunc:
        if not callable(function):
            raise RegistryError(f"`{func_name}` must be callable, not {type(function).__name__}")
        if func_name in _functions and not override:
            raise RegistryError(f"`{func_name}` is already registered; pass override=True")
        _functions[func_name] = function
        return function

    return register if f is None else register(f)


@overload
def get_global_func(name: str, allow_missing: Literal[False] = False) -> PackedFunc: ...
@overload
def get_global_func(name: str, allow_missing: bool) -> PackedFunc | None: ...
def get_global_func(name: str, allow_missing: bool = False) -> PackedFunc | None:
    """Look up a registered or a built-in function.

    Args:
        name: The function's name. A registered function hides a built-in one.
        allow_missing: Whether to return None for an unknown name.

    Raises:
        RegistryError: If the name is unknown and `allow_missing` is false.
    """
    if name in _functions:
        return _functions[name]
    if name in _built_in() or allow_missing:
        return _built_in().get(name)
    from difflib import get_close_matches

    nearest = get_close_matches(name, list_global_func_names(), n=1)
    hint = f"did you mean `{nearest[0]}`?" if nearest else "see weft.runtime.register_func"
    raise RegistryError(f"no function is registered as `{name}`; {hint}")


def remove_global_func(name: str) -> None:
    """Unregister a function.

    Args:
        name: The name under which it was registered. An unknown name is ignored.
    """
    _functions.pop(name, None)


def list_global_func_names() -> list[str]:
    """The names of the registered and the built-in functions."""
    return sorted({*_functions, *_built_in()})


@cache
def _built_in() -> dict[str, PackedFunc]:
    from .builtins import BUILTINS

    return {**BUILTINS, "vm.builtin.invoke_debug_func": _invoke_debug_func}


def _invoke_debug_func(effect: Any, name: str, *values: Any) -> Any:
    """Call the function `name`. The effect passes through, which keeps such calls in order."""
    get_global_func(name)(*values)
    return effect
