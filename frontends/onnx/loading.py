"""Read a model's file, and the tensors and types inside it."""

from __future__ import annotations

import math
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from ...ir import Diagnostic, IRError, dtype_info
from ...ir.dtype import canonical_dtype
from ...runtime.tensors import empty
from .errors import ONNXError
from .splitting import split_model

MAX_FILE_BYTES = 2**31 - 1
"""Protobuf's own limit. Greater models keep their weights in external files."""
MAX_SPARSE_ELEMENTS = 1 << 28


def text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@cache
def dtype_of(code: int) -> str:
    """The dtype for one of ONNX's element types."""
    try:
        return canonical_dtype(helper.tensor_dtype_to_np_dtype(code).name)
    except (KeyError, IRError):
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code) if known else str(code)
        raise ONNXError(f"tensors of the ONNX type {name} are not supported") from None


def _from_bytes(tensor: TensorProto, raw: np.ndarray) -> np.ndarray:
    """The elements of a tensor whose `raw_data` lie outside it, in their memory if possible."""
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if dtype_info(dtype_of(tensor.data_type)).bits % 8 == 0 and sys.byteorder == "little":
        return raw.view(dtype).reshape(tuple(tensor.dims))
    whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw.tobytes())
    return numpy_helper.to_array(whole)


def _other_format(content: bytes | bytearray) -> str:
    """Why protobuf cannot read a file."""
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the model itself with `git lfs pull`"
    if content[4:8] == b"ORTM":
        return "it has ONNX Runtime's own .ort format; use the .onnx file that it was made from"
    return "it is cut short, or of another format"


class ModelFile:
    """A model, its name for messages, and the folder that may hold its external data."""

    def __init__(self, model: Any) -> None:
        self.name = "model.onnx"
        self._path: Path | None = None
        self._raw_data: dict[bytes, np.ndarray] = {}
        """The bytes of large tensors, by the keys that stand for them in the model."""
        if isinstance(model, (str, os.PathLike)):
            self.name, self._path = os.fspath(model), Path(model).absolute()
            model, self._raw_data = self._read(Path(model))
        if isinstance(model, (bytes, bytearray)):
            try:
                model = onnx.ModelProto.FromString(bytes(model))
            except DecodeError:
                raise self._foreign(_other_format(model)) from None
        if not isinstance(model, onnx.ModelProto):
            raise ONNXError(
                f"an ONNX model is a path, bytes or a ModelProto, not {type(model).__name__}"
            )
        if not model.graph.output:
            raise self._foreign("it has no graph with outputs")
        if not model.opset_import:
            raise self._foreign("it names no opset, and may be cut short")
        self.proto: onnx.ModelProto = model

    def _foreign(self, reason: str) -> ONNXError:
        return ONNXError(f"{self.name} is not an ONNX model: {reason}")

    def _read(self, path: Path) -> tuple[bytes, dict[bytes, np.ndarray]]:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise self._foreign("it is larger than the format's 2 GiB")
            with path.open("rb") as file:
                return split_model(file)
        except (OSError, ValueError) as error:
            raise ONNXError(
                f"cannot read {self.name}: {getattr(error, 'strerror', error)}"
            ) from None

    def array(self, tensor: Any) -> np.ndarray:
        """The elements of a dense or a sparse tensor."""
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._dense(tensor)
            dtype_of(tensor.data_type)
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            if tensor.data_location == TensorProto.EXTERNAL:
                return _from_bytes(tensor, self._external_bytes(tensor))
            raw = self._raw_data.get(tensor.raw_data) if self._raw_data else None
            return numpy_helper.to_array(tensor) if raw is None else _from_bytes(tensor, raw)
        except (ValueError, TypeError, IndexError) as error:
            name = text(getattr(tensor, "name", "") or "constant")
            raise ONNXError(f"the tensor {name!r} of {self.name} is damaged: {error}") from None

    def _dense(self, tensor: onnx.SparseTensorProto) -> np.ndarray:
        if math.prod(tensor.dims) > MAX_SPARSE_ELEMENTS:
            raise ONNXError(f"a sparse tensor may stand for at most {MAX_SPARSE_ELEMENTS} elements")
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense

    def _external_bytes(self, tensor: TensorProto) -> np.ndarray:
        entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        what = f"the tensor {text(tensor.name)!r} keeps its data in {location!r}"
        if self._path is None:
            raise ONNXError(Diagnostic(what, help="give from_onnx the model's path, to find that"))
        folder = self._path.parent.resolve()
        named = Path(os.path.normpath(folder / location))
        path = Path(os.path.realpath(named))
        # A download cache links the model and its data into one other folder.
        homes = (folder, self._path.resolve().parent)
        if not named.is_relative_to(folder) or not any(map(path.is_relative_to, homes)):
            help = "put the file, and not a link to it, beside the model"
            raise ONNXError(Diagnostic(f"{what}, outside the model's folder", help=help))
        if not os.path.isfile(path):
            raise ONNXError(f"{what}, but {path} is not a file")
        size, offset = path.stat().st_size, int(entries.get("offset") or 0)
        length = int(entries.get("length") or size - offset)
        if offset < 0 or length < 0 or offset + length > size:
            raise ONNXError(
                f"{what}, but that has {size} bytes: too few for {length} from {offset}"
            )
        try:
            with path.open("rb") as file:
                file.seek(offset)
                raw = np.asarray(empty((length,), "uint8"))  # Aligned, so it is never copied.
                return raw[: file.readinto(raw.data)]
        except OSError as error:
            raise ONNXError(f"{what}, which cannot be read: {error.strerror}") from None
