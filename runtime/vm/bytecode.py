"""The instruction set, which is interpreted in one mode and compiled in the other.

A function has two files of registers. *Values* are tensors, shapes, tuples and other objects.
*Scalars* are 64 bits, as in a kernel's slot: an integer, or the bits of a double. A negative
operand `~i` stands for constant `i` of the program, or for immediate `i` of the function.
Jumps only go forward, and the parameters are the first value registers.

Only the instructions with a `site` can fail; the others rely on the checks before them.
"""

import enum
import re
from functools import cache
from typing import Any, NamedTuple, NewType, get_args

from ..errors import Location
from ..remarks import Remark

Value = NewType("Value", int)
Scalar = NewType("Scalar", int)
SiteId = NewType("SiteId", int)
KernelId = NewType("KernelId", int)
FunctionId = NewType("FunctionId", int)

MAX_CALL_DEPTH = 10_000
ANY_COUNT = -1


class Kind(enum.IntEnum):
    """What a value is. Storage is a tensor of bytes."""

    OBJECT = 0
    INTEGER = 1
    FLOAT = 2
    TENSOR = 3
    SHAPE = 4
    TUPLE = 5
    FUNCTION = 6


class Compute(NamedTuple):
    """Apply one of `arithmetic.OPERATIONS`. Overflow and division by zero fail."""

    out: Scalar
    operation: str
    left: Scalar
    right: Scalar
    site: SiteId


class Select(NamedTuple):
    out: Scalar
    condition: Scalar
    if_true: Scalar
    if_false: Scalar


class CheckType(NamedTuple):
    """Fail unless `value` is of `kind`, with `length` axes or fields, and `dtype` if given."""

    value: Value
    kind: Kind
    length: int
    dtype: str
    site: SiteId


class CheckSize(NamedTuple):
    actual: Scalar
    expected: Scalar
    site: SiteId


class Require(NamedTuple):
    """Fail with the site's message unless `condition` holds."""

    condition: Scalar
    site: SiteId


class Assert(NamedTuple):
    """Fail unless `condition` holds; the site's message is a format for the tuple `shown`."""

    condition: Scalar
    shown: Value
    site: SiteId


class LoadSize(NamedTuple):
    """Read one size of a tensor or of a shape."""

    out: Scalar
    value: Value
    axis: int


class LoadBytes(NamedTuple):
    """Read how many bytes a tensor has."""

    out: Scalar
    tensor: Value


class LoadWritable(NamedTuple):
    """Read whether a tensor's memory may be written."""

    out: Scalar
    tensor: Value


class Overlap(NamedTuple):
    """Read whether two tensors have a byte of memory in common."""

    out: Scalar
    first: Value
    second: Value


class LoadElement(NamedTuple):
    """Read from a tensor of exactly `length` integers or bools; an integer counts as one."""

    out: Scalar
    value: Value
    position: int
    length: int
    site: SiteId


class Unbox(NamedTuple):
    """Read a number, which must fit `dtype`."""

    out: Scalar
    value: Value
    dtype: str
    site: SiteId


class Box(NamedTuple):
    out: Value
    scalar: Scalar
    dtype: str
    site: SiteId


class MakeShape(NamedTuple):
    out: Value
    sizes: tuple[Scalar, ...]
    site: SiteId


class MakeTuple(NamedTuple):
    out: Value
    fields: tuple[Value, ...]
    site: SiteId


class MakeClosure(NamedTuple):
    """Make a function that passes `captured` after the arguments that it is called with."""

    out: Value
    function: FunctionId
    captured: tuple[Value, ...]
    site: SiteId


class GetField(NamedTuple):
    out: Value
    fields: Value
    position: int


class AllocStorage(NamedTuple):
    """Get `size` bytes for intermediates, from memory that is kept between calls."""

    out: Value
    size: Scalar
    device: str
    site: SiteId


class AllocTensor(NamedTuple):
    """Make a tensor with `size` bytes of its own, which may leave the program."""

    out: Value
    sizes: tuple[Scalar, ...]
    dtype: str
    size: Scalar
    device: str
    site: SiteId


class CopyIf(NamedTuple):
    """Give a copy of the tensor `source` if `condition` holds, and else that tensor itself."""

    out: Value
    condition: Scalar
    source: Value
    site: SiteId


class View(NamedTuple):
    """Make a tensor of the `size` bytes of `source` from `offset` on."""

    out: Value
    source: Value
    offset: Scalar
    sizes: tuple[Scalar, ...]
    dtype: str
    size: Scalar
    site: SiteId


class CallKernel(NamedTuple):
    """Run a kernel, whose `layout` says how `tensors` and `scalars` fill its slots."""

    out: Scalar | None
    kernel: KernelId
    tensors: tuple[Value, ...]
    scalars: tuple[Scalar, ...]
    site: SiteId


class CallFunction(NamedTuple):
    out: Value
    function: FunctionId
    arguments: tuple[Value, ...]
    site: SiteId


class CallValue(NamedTuple):
    """Call a closure, or a function of the host."""

    out: Value
    callee: Value
    arguments: tuple[Value, ...]
    site: SiteId


class Move(NamedTuple):
    out: Value
    source: Value


class Kill(NamedTuple):
    """Empty a register, so that its value can be freed."""

    value: Value


class Jump(NamedTuple):
    target: int


class JumpUnless(NamedTuple):
    condition: Scalar
    target: int


class Return(NamedTuple):
    value: Value


Instruction = (
    Compute
    | Select
    | CheckType
    | CheckSize
    | Require
    | Assert
    | LoadSize
    | LoadBytes
    | LoadWritable
    | Overlap
    | LoadElement
    | Unbox
    | Box
    | MakeShape
    | MakeTuple
    | MakeClosure
    | GetField
    | AllocStorage
    | AllocTensor
    | CopyIf
    | View
    | CallKernel
    | CallFunction
    | CallValue
    | Move
    | Kill
    | Jump
    | JumpUnless
    | Return
)
INSTRUCTIONS: dict[str, Any] = {kind.__name__: kind for kind in get_args(Instruction)}


@cache
def mnemonic(kind: type) -> str:
    """An instruction's name in listings, such as "call_kernel"."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower()


def value_operands(instruction: Instruction) -> list[Value]:
    """The values that `instruction` reads."""
    found: list[Value] = []
    declared = type(instruction).__annotations__.items()
    for (name, role), operand in zip(declared, instruction, strict=True):
        operands: Any = operand
        if role is Value and name != "out":
            found.append(operands)
        elif role == tuple[Value, ...]:
            found += operands
    return found


Hint = str | tuple["Hint", ...]
"""How to read a value from Python: as a "shape", a "scalar", field by field, or "" as it is."""


class Parameter(NamedTuple):
    name: str
    description: str
    """Its struct info, as text."""
    hint: Hint = ""
    is_written: bool = False
    """Whether a kernel may change it in place."""


class Function(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]
    result: str
    """Its result's struct info, as text."""
    is_public: bool
    is_kernel: bool
    """Whether it only checks its arguments and hands them to the kernel of the same name."""
    value_count: int
    scalar_count: int
    immediates: tuple[int, ...]
    code: tuple[Instruction, ...]
    tests_overlap: bool = False
    """Whether `code` applies the rule for overlap. That of a version 1 artifact does not."""


class Site(NamedTuple):
    """What an instruction that can fail is about, and where the user wrote that."""

    message: str
    location: Location | None
    note: str = ""


class KernelCheck(NamedTuple):
    message: str
    location: Location | None
    is_assertion: bool


class Kernel(NamedTuple):
    name: str
    symbol: str
    layout: str
    """For each slot, "t" for the next tensor's address or "s" for the next scalar."""
    writes: tuple[bool, ...]
    """For each tensor, whether the kernel may change it."""
    device: str
    """The kind of device whose memory its tensors must be in."""
    checks: tuple[KernelCheck, ...]
    """The reason for each status from 1 on."""


class ExternalFunction(NamedTuple):
    """A constant: the function of an external module, or of the registry, that has this name."""

    name: str
    result: Hint = ""


class Program(NamedTuple):
    """All that the instructions refer to."""

    functions: tuple[Function, ...]
    constants: tuple[Any, ...]
    """Tensors, strings, None and `ExternalFunction`s."""
    kernels: tuple[Kernel, ...]
    sites: tuple[Site, ...]
    remarks: tuple[Remark, ...] = ()
