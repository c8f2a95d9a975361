"""Send the arrays that a call writes to a server, so that they overlap there as they do here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..dtypes import dtype_name
from ..tensors import ALIGNMENT, host_array, is_dense, output_array
from ..values import is_array
from ..vm.bytecode import Parameter
from ..vm.call_arguments import Output, naming, refuse_overlap
from .channel import Channel, RemoteTensor


def upload_outputs(
    session: Channel, function: str, parameters: Sequence[Parameter], arguments: Sequence[Any]
) -> tuple[list[Any], list[Output]]:
    """`arguments` with remote tensors for the outputs, and for the arrays that overlap those.

    Also gives each output, with the remote tensor that must be copied back into it.
    """
    if not any(each.is_written for each in parameters):
        return list(arguments), []
    arrays: list[np.ndarray] = []
    outputs: list[Output] = []

    def with_arrays(value: Any, parameter: Parameter) -> Any:
        if type(value) in (tuple, list):
            return [with_arrays(each, parameter) for each in value]
        if not is_array(value) or isinstance(value, np.generic):
            return value
        # A separate view distinguishes this argument from another use of the same array.
        array = (output_array if parameter.is_written else host_array)(value).view()
        if parameter.is_written and not array.flags.writeable:
            return value
        if parameter.is_written:
            outputs.append(Output(parameter.name, array, None if is_dense(array) else array))
        if is_dense(array) and array.size:
            arrays.append(array)
        return array

    def with_tensors(value: Any) -> Any:
        return (
            list(map(with_tensors, value)) if type(value) is list else remote.get(id(value), value)
        )

    local = []
    for parameter, argument in zip(parameters, arguments, strict=True):
        with naming(function, parameter):
            local.append(with_arrays(argument, parameter))
    refuse_overlap(function, outputs)
    written = {id(each.array): each.array for each in outputs}
    remote: dict[int, RemoteTensor] = {}
    for group in _overlapping(arrays):
        if len(group) > 1 and any(id(each) in written for each in group):
            remote.update(zip(map(id, group), _upload_together(session, group), strict=True))
    remote |= {key: session.tensor(array) for key, array in written.items() if key not in remote}
    return with_tensors(local), [each._replace(copy=remote[id(each.array)]) for each in outputs]


def _overlapping(arrays: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Dense arrays in groups, each of which covers one stretch of memory, in order of address."""
    group: list[np.ndarray] = []
    reach = 0
    for array in sorted(arrays, key=byte_bounds):
        start, stop = byte_bounds(array)
        if group and start >= reach:
            yield group
            group = []
        group.append(array)
        reach = max(reach, stop)
    yield group


def _upload_together(session: Channel, group: Sequence[np.ndarray]) -> list[RemoteTensor]:
    bounds = list(map(byte_bounds, group))
    base = bounds[0][0] // ALIGNMENT * ALIGNMENT
    block = np.zeros(max(stop for _, stop in bounds) - base, np.uint8)
    for array, (start, stop) in zip(group, bounds, strict=True):
        block[start - base : stop - base] = array.reshape(-1).view(np.uint8)
    memory = session.tensor(block)
    return [
        session.request("view", memory, array.shape, dtype_name(array.dtype), start - base)
        for array, (start, _) in zip(group, bounds, strict=True)
    ]
