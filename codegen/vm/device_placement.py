"""Allocate each tensor on the device of the first kernel that uses it."""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime.vm import bytecode as bc


def place_allocations(function: bc.Function, kernels: Sequence[bc.Kernel]) -> bc.Function:
    """Choose each allocation's device. This only saves copies, which are made where needed."""
    wanted: dict[bc.Value, str] = {}
    code = list(function.code)
    for position, op in reversed(list(enumerate(code))):
        if isinstance(op, bc.CallKernel):
            wanted.update(dict.fromkeys(op.tensors, kernels[op.kernel].device))
        elif isinstance(op, bc.CallValue):
            wanted.update(dict.fromkeys(op.arguments, "cpu"))
        elif isinstance(op, (bc.View, bc.Move, bc.CopyIf)) and op.out in wanted:
            wanted[op.source] = wanted[op.out]
        elif isinstance(op, (bc.AllocStorage, bc.AllocTensor)):
            code[position] = op._replace(device=wanted.get(op.out, "cpu"))
    return function._replace(code=tuple(code))
