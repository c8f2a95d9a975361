"""Save an executable."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from typing import Any

import numpy as np

from ..compiled_module import CompiledModule
from ..dtypes import dtype_name
from ..files import replacing
from ..tensors import ALIGNMENT, Tensor
from ..vm import bytecode as bc
from .layout import HEADER_BYTES, Header
from .redaction import without_folders


class Section:
    """Pieces of memory that are laid end to end, each at a multiple of the alignment."""

    def __init__(self) -> None:
        self.pieces: list[bytes | memoryview] = []
        self.size = 0

    def add(self, piece: bytes | memoryview) -> int:
        """Append `piece`, without copying it, and give its offset."""
        start = self.size + -self.size % ALIGNMENT
        self.pieces += [bytes(start - self.size), piece]
        self.size = start + len(piece)
        return start

    def add_array(self, array: np.ndarray) -> int:
        return self.add(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _index(
    executable: CompiledModule, program: bc.Program, code: Section, weights: Section
) -> dict[str, Any]:
    machine = executable.machine_code

    def objects(*parts: bytes) -> list[tuple[int, int]]:
        return [(code.add(part), len(part)) for part in parts]

    def array(data: np.ndarray) -> tuple[Any, ...]:
        return dtype_name(data.dtype), data.shape, weights.add_array(data)

    def constant(value: Any) -> Any:
        if isinstance(value, Tensor):
            return {"tensor": array(np.asarray(value))}
        return {"function": value} if isinstance(value, bc.ExternalFunction) else value

    return {
        "triple": machine.triple,
        "features": machine.features,
        "objects": {
            "kernels": objects(*machine.kernels),
            "support": objects(machine.support),
            "program": objects(*machine.program),
            "python_bridge": objects(*machine.python_bridge),
        },
        "device_programs": machine.device_programs,
        "functions": [
            {**each._asdict(), "code": [(type(op).__name__, *op) for op in each.code]}
            for each in program.functions
        ],
        "constants": list(map(constant, program.constants)),
        "kernels": program.kernels,
        "sites": program.sites,
        "remarks": program.remarks,
        "external_modules": [
            {**each._asdict(), "arrays": list(map(array, each.arrays))}
            for each in executable.external_modules
        ],
    }


class Artifact:
    """The bytes of an executable's file, in `pieces` that share the weights' memory.

    The folders of its source files are left out, unless `keep_folders` is set.
    """

    def __init__(self, executable: CompiledModule, *, keep_folders: bool = False) -> None:
        code, weights = Section(), Section()
        self.program = executable.program if keep_folders else without_folders(executable.program)
        self._index = _index(executable, self.program, code, weights)
        index = json.dumps(self._index, separators=(",", ":")).encode()
        padding = bytes(-(HEADER_BYTES + len(index) + code.size) % ALIGNMENT)
        described = b"".join([index, *code.pieces, padding])
        checksum = 0
        for piece in weights.pieces:
            checksum = zlib.crc32(piece, checksum)
        digest = hashlib.sha256(described).digest()
        self._header = Header(
            len(index), len(described) - len(index), weights.size, digest, checksum
        )
        self.pieces = [self._header.pack(), described, *weights.pieces]
        self.size = self._header.weights_start + weights.size

    def offset_of(self, constant: int) -> int:
        """Where in the file the elements of a constant tensor are."""
        return self._header.weights_start + self._index["constants"][constant]["tensor"][-1]

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as file:
            file.writelines(self.pieces)
