"""`tvm.runtime.save_param_dict` and its kin. The bytes are safetensors, not TVM's own format."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import runtime


def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    """Named tensors or arrays, as bytes."""
    from safetensors.numpy import save

    return bytearray(save({name: runtime.tensor(each).numpy() for name, each in params.items()}))


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, runtime.Tensor]:
    """The tensors that `save_param_dict` was given."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    try:
        arrays = load(bytes(param_bytes))
    except (SafetensorError, KeyError) as error:
        raise runtime.WeftError(f"cannot read the parameters as safetensors: {error}") from None
    return {name: runtime.tensor(array) for name, array in arrays.items()}


def save_param_dict_to_file(params: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    Path(path).write_bytes(save_param_dict(params))


def load_param_dict_from_file(path: str | os.PathLike[str]) -> dict[str, runtime.Tensor]:
    return load_param_dict(Path(path).read_bytes())
