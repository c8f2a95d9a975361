"""Disassemble a program to readable text."""

from __future__ import annotations

from typing import Any, get_args

from ..tensors import Tensor
from . import bytecode as bc


def signature(function: bc.Function) -> str:
    parameters = ", ".join(f"{each.name}: {each.description}" for each in function.parameters)
    return f"{function.name}({parameters}) -> {function.result}"


def describe_constant(constant: Any) -> str:
    if isinstance(constant, Tensor):
        return f"{constant.dtype}{list(constant.shape)}"
    return f"@{constant.name}" if isinstance(constant, bc.ExternalFunction) else repr(constant)


def disassemble(program: bc.Program) -> str:
    """Each function's instructions: `%n` is a value, `$n` a scalar, and `cN` a constant tensor."""
    parts = []
    for function in program.functions:
        lines = [f"@{signature(function)}:"]
        for position, instruction in enumerate(function.code):
            lines.append(f"{position:5}  {_instruction(program, function, instruction)}")
        parts.append("\n".join(lines) + "\n")
    return "\n".join(parts)


def _instruction(program: bc.Program, function: bc.Function, instruction: bc.Instruction) -> str:
    def show(role: Any, operand: Any) -> str:
        if isinstance(operand, tuple):
            return f"[{', '.join(show(get_args(role)[0], each) for each in operand)}]"
        if role is bc.Value:
            if operand >= 0:
                return f"%{operand}"
            constant = program.constants[~operand]
            return f"c{~operand}" if isinstance(constant, Tensor) else describe_constant(constant)
        if role is bc.Scalar or bc.Scalar in get_args(role):
            return f"${operand}" if operand >= 0 else str(function.immediates[~operand])
        if role is bc.KernelId or role is bc.FunctionId:
            return (program.kernels if role is bc.KernelId else program.functions)[operand].name
        return bc.Kind(operand).name.lower() if role is bc.Kind else str(operand)

    fields = {
        name: show(role, getattr(instruction, name))
        for name, role in type(instruction).__annotations__.items()
        if name != "site" and getattr(instruction, name) not in (None, "")
    }
    result = f"{fields.pop('out')} = " if "out" in fields else ""
    text = f"{result}{bc.mnemonic(type(instruction))} {', '.join(fields.values())}"
    site = getattr(instruction, "site", None)
    location = None if site is None else program.sites[site].location
    return f"{text:<60}  ; line {location.line}" if location else text
