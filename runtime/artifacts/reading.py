"""Open a saved executable.

The checksums find damage, not forgery: an artifact is machine code, and is trusted as such.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
import zlib
from io import BufferedReader
from mmap import ACCESS_COPY
from mmap import mmap as memory_map
from typing import Any, BinaryIO, cast

import numpy as np

from ..drivers import DeviceProgram
from ..dtypes import numpy_dtype
from ..errors import ArtifactError, Location
from ..executable import Executable
from ..external import ExternalModule
from ..machine_code import MachineCode, check_machine
from ..remarks import Remark
from ..tensors import Tensor, empty
from ..vm import bytecode as bc
from .embedded import ELF_MAGIC, find_embedded
from .layout import HEADER_BYTES, MAGIC, Header


def is_artifact(path: str | os.PathLike[str]) -> bool:
    """Tell whether a file begins like a saved executable or a shared library.

    Args:
        path: The file. If it cannot be read, the result is False.
    """
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return file.read(len(MAGIC)).startswith((MAGIC, ELF_MAGIC))
    except OSError:
        return False


def load_module(
    path: str | os.PathLike[str], *, mmap: bool = False, verify_weights: bool = True
) -> Executable:
    """Load the executable that `save` or `export_library` wrote.

    Args:
        path: The artifact or the library.
        mmap: Whether to map the weights instead of reading them. Processes then share their
            memory, but the file must not be overwritten or truncated while it is loaded.
        verify_weights: Whether to check the weights' checksum. Without that check, mapped
            weights are not read until a kernel needs them.

    Raises:
        ArtifactError: If the file is damaged, or this machine cannot run it.
    """
    executable = read_artifact(path, mmap=mmap, verify_weights=verify_weights)
    try:
        check_machine(executable.machine_code)
    except ArtifactError as error:
        raise ArtifactError(f"cannot load {os.fspath(path)}: {error}") from None
    return executable


def read_artifact(
    path: str | os.PathLike[str], *, mmap: bool = False, verify_weights: bool = True
) -> Executable:
    """Like `load_module`, for an artifact that may be meant for another machine."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ArtifactError("it is not a regular file")
        with open(path, "rb") as file:
            return read_open_artifact(file, mmap=mmap, verify_weights=verify_weights)
    except (OSError, ArtifactError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ArtifactError(f"cannot load {os.fspath(path)}: {reason}") from None


def read_version(path: str | os.PathLike[str]) -> int:
    """The version of the format of an artifact that `read_artifact` accepts."""
    with open(path, "rb") as file:
        return _read_header(file).version


def read_open_artifact(
    file: BinaryIO, *, mmap: bool = False, verify_weights: bool = True
) -> Executable:
    """The executable in a regular file, which may be closed afterwards."""
    header = _read_header(file)
    described = file.read(header.index_bytes + header.code_bytes)
    if hashlib.sha256(described).digest() != header.digest:
        raise ArtifactError("it is damaged: the checksum of its program is wrong")
    weights = (_map_weights if mmap else _read_weights)(file, header.weight_bytes).toreadonly()
    if verify_weights and zlib.crc32(weights) != header.weight_checksum:
        raise ArtifactError("it is damaged: the checksum of its weights is wrong")
    try:
        index = json.loads(described[: header.index_bytes])
        return _executable(index, described[header.index_bytes :], weights)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ArtifactError(f"its index is malformed ({type(error).__name__}: {error})") from None


def _read_header(file: BinaryIO) -> Header:
    """Find the header, also inside a library, and leave `file` just after it."""
    start, size = 0, os.fstat(file.fileno()).st_size
    if file.read(len(ELF_MAGIC)) == ELF_MAGIC:
        start, size = find_embedded(file, size)
    file.seek(start)
    header = Header.unpack(file.read(HEADER_BYTES))
    expected = header.weights_start + header.weight_bytes
    if size != expected:
        raise ArtifactError(f"it is damaged: it has {size:,} bytes instead of {expected:,}")
    return header


def _read_weights(file: BinaryIO, size: int) -> memoryview:
    weights = np.asarray(empty((size,), "uint8")).data
    if cast(BufferedReader, file).readinto(weights) != size:
        raise ArtifactError("it was cut short while it was being read")
    return weights


def _map_weights(file: BinaryIO, size: int) -> memoryview:
    # A private mapping: a kernel that works in place on a constant never changes the file.
    mapped = memory_map(file.fileno(), 0, access=ACCESS_COPY)
    return memoryview(mapped)[file.tell() : file.tell() + size]


def _executable(index: dict[str, Any], code: bytes, weights: memoryview) -> Executable:
    def objects(name: str) -> tuple[bytes, ...]:
        return tuple(code[start : start + size] for start, size in index["objects"][name])

    def array(dtype: str, shape: list[int], offset: int) -> np.ndarray:
        return np.ndarray(shape, numpy_dtype(dtype), weights, offset)

    def constant(entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        if "tensor" in entry:
            return Tensor(array(*entry["tensor"]))
        return bc.ExternalFunction(*_frozen(entry["function"]))

    program = bc.Program(
        tuple(map(_function, index["functions"])),
        tuple(map(constant, index["constants"])),
        tuple(_kernel(*each) for each in index["kernels"]),
        tuple(bc.Site(text, _location(place), note) for text, place, note in index["sites"]),
        tuple(_remark(*each) for each in index.get("remarks", ())),
    )
    machine = MachineCode(
        index["triple"],
        tuple(index["features"]),
        objects("kernels"),
        objects("support")[0],
        objects("program"),
        objects("python_bridge"),
        tuple(DeviceProgram(*each) for each in index.get("device_programs", ())),
    )
    external = [
        ExternalModule(**{**each, "arrays": tuple(array(*entry) for entry in each["arrays"])})
        for each in index["external_modules"]
    ]
    return Executable(program, machine, external)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if type(value) is list else value


def _location(place: list[Any] | None) -> Location | None:
    return None if place is None else Location(*place)


def _kernel(
    name: str, symbol: str, layout: str, writes: list[bool], device: str, checks: list[Any]
) -> bc.Kernel:
    found = (bc.KernelCheck(text, _location(place), flag) for text, place, flag in checks)
    return bc.Kernel(name, symbol, layout, tuple(writes), device, tuple(found))


def _remark(*fields: Any) -> Remark:
    *texts, details, place = fields
    return Remark._make([*map(str, texts), dict(details), _location(place)])


def _function(entry: dict[str, Any]) -> bc.Function:
    function = bc.Function(**entry)
    return function._replace(
        parameters=tuple(bc.Parameter(*_frozen(each)) for each in entry["parameters"]),
        immediates=tuple(function.immediates),
        code=tuple(
            bc.INSTRUCTIONS[name](
                *[tuple(each) if type(each) is list else each for each in operands]
            )
            for name, *operands in entry["code"]
        ),
    )
