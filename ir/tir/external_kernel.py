"""The launch of a device kernel that is not written in TensorIR."""

from __future__ import annotations

from typing import NamedTuple

from ..diagnostic import Diagnostic, IRError
from ..node import Node
from ..traverse import find_all
from .expr import Call, PrimExpr, StringImm

EXTERNAL_KERNEL = "call_external_kernel"
_SIZES = 7


class ExternalKernel(NamedTuple):
    """The operands of `T.call_external_kernel`, which `T.call_kernel` builds."""

    language: str
    """"source" for the target's own language, or "ptx"."""
    code: str
    name: str
    sizes: tuple[PrimExpr, ...]
    """Three counts of blocks, three of threads, and the bytes of dynamic shared memory."""
    arguments: tuple[PrimExpr, ...]

    def as_call(self) -> Call:
        operands = (self.language, self.code, self.name, *self.sizes, *self.arguments)
        return Call("void", EXTERNAL_KERNEL, operands)


def external_kernel(call: Call) -> ExternalKernel:
    """The operands of a call of `EXTERNAL_KERNEL`."""
    texts, rest = [a.value for a in call.args[:3] if isinstance(a, StringImm)], call.args[3:]
    if len(texts) < 3 or len(rest) < _SIZES or texts[0] not in ("source", "ptx"):
        message = f"T.{EXTERNAL_KERNEL} takes a language, code, a name and {_SIZES} sizes"
        raise IRError(Diagnostic(message, call.span, help="use T.call_kernel"))
    return ExternalKernel(texts[0], texts[1], texts[2], rest[:_SIZES], rest[_SIZES:])


def external_kernel_calls(root: Node) -> list[Call]:
    return [call for call in find_all(root, Call) if call.op == EXTERNAL_KERNEL]
