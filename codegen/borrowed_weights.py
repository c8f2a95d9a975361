"""Leave out of a cached executable the weights that its module holds, or gives by a quick copy.

Whoever finds the entry has the same module, since its digest is the key. Packing a weight again
takes no longer than reading it, and a compile that misses the cache has far less to write.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np

from ..ir import ArrayData, IRModule, find_all, load_json, relax, save_json
from ..runtime.executable import Executable
from ..runtime.tensors import Tensor
from .constants import constant_tensor

_LEAST_BYTES = 1 << 14
_Origins = dict[Hashable, tuple[ArrayData, relax.Operator | None]]
"""By its memory, the constant of the module that a weight is, or that an operator makes it from."""


def build_and_strip(
    build: Callable[[], Executable], mod: IRModule
) -> tuple[Executable, Callable[[], Executable]]:
    """The result of `build`, and a function that gives it in the form that `with_weights` takes."""
    from ..passes.graph.simplify.fold_constant import recording_packings

    given = set(_weights_of(mod))
    with recording_packings(given) as packings:
        executable = build()
    origins: _Origins = {_memory(each.numpy()): (each, None) for each in given}
    for source, op, result in packings:
        if op.copies_runs(result.numpy()):
            origins[_memory(result.numpy())] = source, op
    return executable, partial(_stripped, executable, origins)


def _stripped(executable: Executable, origins: _Origins) -> Executable:
    """Replace weights with None, and add a last constant that lists where they come from."""
    constants, table, text_of = list(executable.program.constants), [], cache(save_json)
    for position, value in enumerate(constants):
        if isinstance(value, Tensor) and (origin := origins.get(_memory(np.asarray(value)))):
            source, op = origin
            table.append((position, source.digest.hex(), op and text_of(op)))
            constants[position] = None
    return _with_constants(executable, [*constants, json.dumps(table)])


def with_weights(stored: Executable, mod: IRModule) -> Executable:
    """The whole executable, from its stripped form and a module equal to its own."""
    *constants, table = stored.program.constants
    given, operator_of = {each.digest.hex(): each for each in _weights_of(mod)}, cache(load_json)
    for position, digest, text in json.loads(table):
        data = given[digest]
        if text is not None:
            data = ArrayData(operator_of(text).evaluate(data.numpy()), copy=False)
        constants[position] = constant_tensor(data)
    return _with_constants(stored, constants)


def _weights_of(mod: IRModule) -> list[ArrayData]:
    found = (each.data for each in find_all(mod, relax.Constant))
    return [each for each in found if each.numpy().nbytes >= _LEAST_BYTES]


def _memory(array: np.ndarray) -> Hashable:
    return array.ctypes.data, array.shape, array.dtype


def _with_constants(executable: Executable, constants: list[Any]) -> Executable:
    program = executable.program._replace(constants=tuple(constants))
    return Executable(program, executable.machine_code, executable.external_modules)
