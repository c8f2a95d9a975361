"""Find the parameters and constants whose memory a program may change in place."""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime.vm import bytecode as bc


def written_values(
    functions: Sequence[bc.Function], kernels: Sequence[bc.Kernel]
) -> list[set[bc.Value]]:
    """For each function, the operands that may be written."""
    written: list[set[bc.Value]] = [set() for _ in functions]
    closures = {op.function for f in functions for op in f.code if isinstance(op, bc.MakeClosure)}

    def parameters(function: int) -> list[bool]:
        return [index in written[function] for index in range(len(functions[function].parameters))]

    def newly_written(op: bc.Instruction, later: set[bc.Value]) -> Sequence[bc.Value]:
        if isinstance(op, bc.CallKernel):
            return [
                value
                for value, flag in zip(op.tensors, kernels[op.kernel].writes, strict=True)
                if flag
            ]
        if isinstance(op, _SHARING) and op.out in later:
            return bc.value_operands(op)
        if isinstance(op, bc.CallFunction):
            flags = parameters(op.function)
            return [value for value, flag in zip(op.arguments, flags, strict=True) if flag]
        if isinstance(op, (bc.CallValue, bc.MakeClosure)) and closures_write:
            return bc.value_operands(op)
        return ()

    before = None
    while before != (current := list(map(parameters, range(len(functions))))):
        before = current
        closures_write = any(any(current[each]) for each in closures)
        # Callees mostly come after their callers, so this order needs the fewest rounds.
        for function, found in zip(reversed(functions), reversed(written), strict=True):
            for instruction in reversed(function.code):
                found.update(newly_written(instruction, found))
    return written


_SHARING = (
    bc.View,
    bc.Move,
    bc.GetField,
    bc.MakeTuple,
    bc.MakeClosure,
    bc.CallFunction,
    bc.CallValue,
)
"""The instructions whose result may share memory with their operands."""
