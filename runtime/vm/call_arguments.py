"""Turn a call from Python into a call of a program: names, layouts and shared memory.

Kinds, dtypes, sizes and overlap are not checked here, but by the function's own instructions.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..devices import HOST
from ..errors import MismatchError, WeftError
from ..tensors import Tensor, as_tensor, host_array, output_array, share_memory, tensor
from ..values import ShapeTuple, as_value, is_array
from .bytecode import Function, Hint, Parameter, Program


class Engine(Protocol):
    """One of the two ways to run a program."""

    program: Program

    def run(self, function: int, arguments: tuple[Any, ...]) -> Any:
        """Call a function on as many arguments as it has parameters."""
        ...


def bind_arguments(
    name: str, parameters: Sequence[Parameter], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """The arguments in the order of the parameters."""
    if len(args) == len(parameters) and not kwargs:
        return list(args)
    names = [each.name for each in parameters]
    signature = f"`{name}({', '.join(names)})`"
    if len(args) > len(names):
        raise MismatchError(f"{signature} takes {len(names)} argument(s), but is given {len(args)}")
    for key in kwargs:
        if key not in names[len(args) :]:
            problem = "is given two values for" if key in names else "has no parameter"
            raise MismatchError(f"{signature} {problem} `{key}`")
    if missing := [f"`{key}`" for key in names[len(args) :] if key not in kwargs]:
        raise MismatchError(f"{signature} is given no argument for {', '.join(missing)}")
    return [*args, *(kwargs[key] for key in names[len(args) :])]


def follow_hint(value: Any, hint: Hint) -> Any:
    """`value` as the shape or the scalar that the program expects, if it can be one."""
    if isinstance(hint, tuple):
        fits = isinstance(value, (tuple, list)) and len(value) == len(hint)
        return tuple(map(follow_hint, value, hint)) if fits else value
    if not hint:
        return value
    if isinstance(value, (np.generic, np.ndarray, Tensor)):
        if value.ndim != (hint == "shape"):
            return value
        value = np.asarray(value).tolist()
    if hint == "shape" and isinstance(value, (tuple, list)):
        try:
            return ShapeTuple(value)
        except WeftError:
            return value
    return value


def explain_bad_argument(
    name: str, parameters: Sequence[Parameter], arguments: Sequence[Any]
) -> None:
    """Raise the error of the first argument that no program can hold, naming its parameter."""
    for parameter, argument in zip(parameters, arguments, strict=True):
        with naming(name, parameter):
            as_value(argument)


def call_with_python_values(
    engine: Engine,
    function_id: int,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    captured: tuple[Any, ...],
) -> Any:
    """Call a function with keywords, with shapes and scalars, or with tensors that it writes."""
    function = engine.program.functions[function_id]
    parameters = function.parameters[: len(function.parameters) - len(captured)]
    given = bind_arguments(function.name, parameters, args, kwargs)
    outputs: list[Output] = []
    for index, parameter in enumerate(parameters):
        if parameter.hint:
            given[index] = follow_hint(given[index], parameter.hint)
        if parameter.is_written:
            with naming(function.name, parameter):
                given[index] = _writable(given[index], parameter.name, function.is_kernel, outputs)
    refuse_overlap(function.name, outputs)
    if function.is_kernel and not function.tests_overlap:
        given = _separated(function, given, outputs)
    result = engine.run(function_id, (*given, *captured))
    for output in outputs:
        if output.copy is not None:
            output.array[...] = np.asarray(output.copy)
    return result


class Output(NamedTuple):
    """An array that a call may write, and the copy that it writes instead, if it needs one."""

    parameter: str
    array: np.ndarray
    copy: Any = None


def refuse_overlap(function: str, outputs: Sequence[Output]) -> None:
    """Reject outputs that overlap a copied one, which the program itself cannot detect."""
    for copied in (each for each in outputs if each.copy is not None):
        for other in outputs:
            if other is not copied and share_memory(copied.array, other.array):
                first, second = (
                    each.parameter for each in outputs if each is copied or each is other
                )
                raise MismatchError(
                    f"`{function}` writes both `{first}` and `{second}`, which overlap"
                )


@contextmanager
def naming(function: str, parameter: Parameter) -> Iterator[None]:
    """Report an error inside the block as that of the argument for `parameter`."""
    try:
        yield
    except (WeftError, RecursionError) as error:
        raise MismatchError(f"the parameter `{parameter.name}` of `{function}`: {error}") from None


def _writable(value: Any, name: str, is_kernel: bool, outputs: list[Output]) -> Any:
    """`value` in memory that a kernel can write. Its arrays are added to `outputs`."""
    if type(value) in (tuple, list):
        return tuple([_writable(each, name, is_kernel, outputs) for each in value])
    if not is_array(value) or (isinstance(value, Tensor) and value.device.kind != "cpu"):
        return value
    array = output_array(value)
    if not array.flags.writeable or isinstance(value, np.generic):
        if is_kernel:
            raise WeftError("the kernel writes it, but it is read-only")
        return tensor(array)
    plain = as_tensor(array)
    outputs.append(Output(name, array, None if np.asarray(plain) is array else plain))
    return plain


def _separated(function: Function, arguments: list[Any], outputs: list[Output]) -> list[Any]:
    """Apply the rule for overlap, for a kernel from a version 1 artifact."""
    refuse_overlap(function.name, [each._replace(copy=each.array) for each in outputs])

    def overlaps(value: Any) -> bool:
        is_on_host = is_array(value) and not (isinstance(value, Tensor) and value.device != HOST)
        return is_on_host and any(share_memory(host_array(value), each.array) for each in outputs)

    return [
        tensor(value) if not parameter.is_written and overlaps(value) else value
        for parameter, value in zip(function.parameters, arguments, strict=False)
    ]
