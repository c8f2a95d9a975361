"""Give a model's parameters their values, by name, from arrays or safetensors files."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from .. import runtime
from ..ir import Diagnostic, dtype_info
from ..runtime.dtypes import dtype_name
from ..runtime.tensors import host_array
from .tensor import Parameter
from .tree import ModelError

Checkpoint = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_INDEX_SUFFIX = ".safetensors.index.json"


class WeightsError(ModelError, KeyError):
    """Weights cannot be read, or are not those of the model."""


def load_arrays(
    parameters: Mapping[str, Parameter], given: Mapping[str, Any], strict: bool
) -> tuple[list[str], list[str]]:
    """What `Module.load_state_dict` does."""
    arrays = {name: _array(given[name]) for name in parameters if name in given}
    arrays = {name: array for name, array in arrays.items() if array is not None}
    covered = {parameters[name] for name in parameters if name in given}
    missing = [name for name, parameter in parameters.items() if parameter not in covered]
    surplus = [name for name in given if name not in parameters]
    faults = [
        *(f"missing: `{name}`, {_described(parameters[name])}" for name in missing if strict),
        *(f"surplus: `{name}`" for name in surplus if strict),
        *_misfits(parameters, arrays),
    ]
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        hint = _prefix_hint(missing, surplus) if strict else ""
        raise WeightsError(Diagnostic(f"the weights do not fit the model:{listed}", help=hint))
    for name, array in arrays.items():
        parameters[name].data = runtime.empty(array.shape, parameters[name].dtype).copyfrom(array)
    return missing, surplus


def _array(value: Any) -> np.ndarray | None:
    if isinstance(value, Parameter):
        return None if value.data is None else host_array(value.data)
    # PyTorch shares a tensor that requires a gradient only once it is detached.
    return host_array(value.detach() if hasattr(value, "detach") else value)


def _described(value: Any) -> str:
    return f"{value.dtype} of shape {tuple(value.shape)}"


def _misfits(parameters: Mapping[str, Parameter], arrays: Mapping[str, np.ndarray]) -> list[str]:
    faults, first_names = [], {}
    for name, array in arrays.items():
        parameter = parameters[name]
        first = first_names.setdefault(parameter, name)
        contrast = f"`{name}` is {_described(array)}, but the model has {_described(parameter)}"
        if not parameter.fits(array.shape):
            faults.append(f"misshapen: {contrast}")
        elif not _converts(array, parameter.dtype):
            faults.append(f"wrong dtype: {contrast}")
        elif _overflows(array, parameter.dtype):
            faults.append(f"too large: `{name}` has values that {parameter.dtype} cannot hold")
        elif first != name and not np.array_equal(array, arrays[first], equal_nan=True):
            faults.append(f"conflicting: `{first}` and `{name}` differ, but are one parameter")
    return faults


def _converts(array: np.ndarray, dtype: str) -> bool:
    own = dtype_name(array.dtype)
    return own == dtype or ("float" in own and dtype_info(dtype).is_float)


def _overflows(array: np.ndarray, dtype: str) -> bool:
    if dtype_name(array.dtype) == dtype:
        return False
    limit = float(ml_dtypes.finfo(dtype).max)
    if float(ml_dtypes.finfo(array.dtype).max) <= limit:
        return False
    return float(np.abs(array).max(where=np.isfinite(array), initial=0)) > limit


def _prefix_hint(missing: list[str], surplus: list[str]) -> str:
    """Checkpoints are often saved from a module around the model, or from one inside it."""
    if not missing or not surplus:
        return ""
    for short, long, owner in ((missing, surplus, "weights"), (surplus, missing, "model")):
        for name in long:
            if name.endswith(f".{short[0]}"):
                return f"the names in the {owner} have the prefix `{name.removesuffix(short[0])}`"
    return ""


def values_of(parameters: Iterable[tuple[str, Parameter]]) -> list[runtime.Tensor]:
    """Return the value of each parameter, in order.

    Args:
        parameters: `(name, parameter)` pairs, as `export_tvm` returns them.

    Raises:
        WeightsError: If a parameter has no value.
    """
    named = list(parameters)
    if unset := [f"`{name}`" for name, parameter in named if parameter.data is None]:
        hint = "set each parameter's `data`, or call `load_state_dict` or `load_safetensors`"
        message = f"these parameters have no value: {', '.join(unset)}"
        raise WeightsError(Diagnostic(message, help=hint))
    return [parameter.data for _, parameter in named if parameter.data is not None]


def read_safetensors(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """The arrays of a checkpoint, by name.

    Args:
        checkpoint: A file, a list of files, an index of shards (`*.safetensors.index.json`),
            or a folder that holds the files.

    Raises:
        WeightsError: If a file cannot be read, or two files have an array of the same name.
    """
    places = [checkpoint] if isinstance(checkpoint, (str, os.PathLike)) else checkpoint
    arrays: dict[str, np.ndarray] = {}
    origins: dict[str, Path] = {}
    for path in (file for place in places for file in _files(Path(place))):
        for name, array in _read_file(path).items():
            if origins.setdefault(name, path) != path:
                raise WeightsError(f"`{name}` is in both {origins[name]} and {path}")
            arrays[name] = array
    return arrays


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        found = sorted(path.glob(f"[!.]*{_INDEX_SUFFIX}")) or sorted(path.glob("[!.]*.safetensors"))
        if not found:
            raise WeightsError(f"the folder {path} holds no .safetensors file")
        return [file for each in found for file in _files(each)]
    if not path.name.endswith(_INDEX_SUFFIX):
        return [path]
    try:
        index = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise WeightsError(f"cannot read the index {path}: {error}") from None
    shards = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(shards, dict) or not all(map(_is_file_name, shards.values())):
        raise WeightsError(f'the index {path} needs a "weight_map" from names to files beside it')
    return [path.parent / name for name in dict.fromkeys(shards.values())]


def _is_file_name(name: Any) -> bool:
    return isinstance(name, str) and Path(name).name == name


def _read_file(path: Path) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (OSError, SafetensorError, TypeError, AttributeError) as error:
        problem = f"cannot read {path} as safetensors: {error}"
    if path.is_file() and path.stat().st_size < 1024 and b"git-lfs" in path.read_bytes():
        problem = f"{path} is only a Git LFS pointer; fetch the weights with `git lfs pull`"
    raise WeightsError(problem)
