"""Convert command-line words to the arguments of the function that is run."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..analysis.arith import simplify
from ..ir import Diagnostic, DiagnosticError, find_all, relax, substitute, tir
from ..ir.diagnostic import did_you_mean
from ..passes.checking.arguments import random_array
from ..runtime.errors import WeftError
from ..runtime.vm.bytecode import Hint
from .array_files import SUFFIXES, read_arrays, suffix_of


def read_inputs(words: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
    """The values that `words` give to the parameters `names`.

    A word is `VALUE` or `NAME=VALUE`. Those without a name fill the remaining parameters in order.
    An archive of arrays names them itself; those that are no parameters are ignored.
    """
    named: dict[str, Any] = {}
    from_archives: dict[str, Any] = {}
    unnamed: list[Any] = []
    for word in words:
        name, text = _split(word, names)
        value = _read_value(text)
        if name is not None:
            if name in named:
                raise WeftError(f"`{name}` is given twice")
            named[name] = _only(value, name, text) if isinstance(value, dict) else value
        elif isinstance(value, dict):
            from_archives |= _by_parameter(value, names, text)
        else:
            unnamed.append(value)
    given = from_archives | named
    remaining = [name for name in names if name not in given]
    if len(unnamed) > len(remaining):
        raise WeftError(f"too many inputs: the parameters are {_listed(names)}")
    return given | dict(zip(remaining, unnamed, strict=False))


def _listed(names: Sequence[str]) -> str:
    return (", ".join(names[:12]) + ", ..." * (len(names) > 12)) or "none"


def _split(word: str, names: Sequence[str]) -> tuple[str | None, str]:
    name, equals, text = word.partition("=")
    if equals and name in names:
        return name, text
    if equals and name.isidentifier():
        hint = did_you_mean(name, names) or f"the parameters are {_listed(names)}"
        raise DiagnosticError(Diagnostic(f"there is no parameter `{name}`", help=hint))
    return None, word


def _read_value(text: str) -> Any:
    if suffix_of(text) in SUFFIXES:
        return read_arrays(text)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, (int, float)):
        return value
    if isinstance(value, list) and all(type(each) is int for each in value):
        return tuple(value)
    files = ", ".join(SUFFIXES)
    raise WeftError(f"the input {text!r} is not a file ({files}), a number, or a shape like [2,3]")


def _only(arrays: Mapping[str, Any], name: str, path: str) -> Any:
    if name not in arrays and len(arrays) != 1:
        raise WeftError(f"{path} has no array `{name}`; it has {_listed([*arrays])}")
    return arrays[name] if name in arrays else next(iter(arrays.values()))


def _by_parameter(arrays: Mapping[str, Any], names: Sequence[str], path: str) -> dict[str, Any]:
    # `np.savez(path, a, b)` calls its arrays arr_0 and arr_1.
    by_position = {
        name: arrays[key] for i, name in enumerate(names) if (key := f"arr_{i}") in arrays
    }
    found = by_position | {name: arrays[name] for name in names if name in arrays}
    if not found:
        raise WeftError(f"{path} has {_listed([*arrays])}, but the parameters are {_listed(names)}")
    return found


def as_hinted(value: Any, hint: Hint) -> Any:
    """Convert an array from a file to a scalar or a shape, if the parameter expects one."""
    if isinstance(value, np.ndarray) and hint == "scalar" and value.ndim == 0:
        return value[()]
    is_sizes = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iu"
    return tuple(value.tolist()) if is_sizes and hint == "shape" else value


def require_all(given: Mapping[str, Any], names: Sequence[str], function: str, fix: str) -> None:
    if missing := [name for name in names if name not in given]:
        message = f"`{function}` has no input for {_listed(missing)}"
        raise DiagnosticError(Diagnostic(message, help=fix))


class InputMaker:
    """Makes the arguments that were not given, at sizes that agree with those that were."""

    def __init__(self, sizes: Mapping[str, int], seed: int | None) -> None:
        """`sizes` are by name. Without a seed, tensors are zero."""
        self._named_sizes = sizes
        self._sizes: dict[tir.Var, int] = {}
        self._random = None if seed is None else np.random.default_rng(seed)

    def complete(
        self, parameters: Mapping[str, relax.StructInfo], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """`given`, and a value for each other parameter."""
        known = {var.name for var in find_all([*parameters.values()], tir.Var)}
        for name in self._named_sizes.keys() - known:
            raise WeftError(
                f"there is no symbolic size `{name}`; there are: {_listed(sorted(known))}"
            )
        for name, value in given.items():
            self._learn(parameters[name], value)
        return {
            name: given[name] if name in given else self._make(name, info)
            for name, info in parameters.items()
        }

    def _learn(self, info: relax.StructInfo, value: Any) -> None:
        match info:
            case relax.TensorStructInfo():
                pairs = zip(info.dims or (), np.shape(value), strict=False)
            case relax.ShapeStructInfo() if isinstance(value, tuple):
                pairs = zip(info.values or (), value, strict=False)
            case relax.PrimStructInfo() if isinstance(value, (int, np.integer)):
                pairs = [(info.value, int(value))]
            case _:
                return
        for size, actual in pairs:
            if isinstance(size, tir.Var):
                self._sizes.setdefault(size, actual)

    def _evaluate(self, size: tir.PrimExpr, parameter: str) -> int:
        for var in find_all(size, tir.Var):
            if var not in self._sizes and var.name not in self._named_sizes:
                message = f"the size `{var.name}` of `{parameter}` is not known"
                raise DiagnosticError(Diagnostic(message, help=f"add --size {var.name}=8"))
            self._sizes.setdefault(var, self._named_sizes.get(var.name, 0))
        value = simplify(substitute(size, self._sizes))
        if not isinstance(value, tir.IntImm) or value.value < 0:
            raise WeftError(f"the size `{size!r}` of `{parameter}` comes to {value!r}")
        return value.value

    def _make(self, name: str, info: relax.StructInfo) -> Any:
        match info:
            case relax.TensorStructInfo(dims=tuple() as dims) if info.dtype:
                return self._tensor(tuple(self._evaluate(each, name) for each in dims), info.dtype)
            case relax.ShapeStructInfo(values=tuple() as values):
                return tuple(self._evaluate(each, name) for each in values)
            case relax.TupleStructInfo():
                return tuple(self._make(name, each) for each in info.fields)
            case relax.PrimStructInfo(value=tir.PrimExpr() as value):
                return self._evaluate(value, name)
            case relax.PrimStructInfo() if self._random is not None:
                return self._tensor((), info.dtype).item()
        raise WeftError(f"cannot make up a value for `{name}`, which is {info!r}; give one")

    def _tensor(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        try:
            if self._random is None:
                return np.zeros(shape, dtype)
            return random_array(shape, dtype, self._random)
        except (TypeError, ValueError, MemoryError) as error:
            raise WeftError(f"cannot make a {dtype} tensor of shape {shape}: {error}") from None
