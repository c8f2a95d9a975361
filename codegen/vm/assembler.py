"""Collect one function's instructions, and track what their checks have proved so far."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from ...ir import Diagnostic, Span
from ...runtime.vm import bytecode as bc
from ...runtime.vm.arithmetic import compute
from ..llvm import CodegenError
from .tables import Tables

Arm = TypeVar("Arm")


class Assembler:
    """Allocates registers, each of which is written once. Equal scalars share a register."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.code: list[bc.Instruction] = []
        self.value_count = 0
        self.scalar_count = 0
        self.immediates: list[int] = []
        self.span: Span | None = None
        self.subject = ""
        """A description of what is being computed. With `span`, it is the site of any failure."""
        self.known: ChainMap[Hashable, Any] = ChainMap()
        """Results and checks that hold at this point, by a key of the user's choice."""
        self.unwritten: set[bc.Value] = set()
        """The tensors that no instruction has used since they were allocated."""
        self._immediate_ids: dict[int, bc.Scalar] = {}

    def emit(self, instruction: bc.Instruction) -> None:
        self.code.append(instruction)
        if self.unwritten:
            self.unwritten.difference_update(bc.value_operands(instruction))

    def new_value(self) -> bc.Value:
        self.value_count += 1
        return bc.Value(self.value_count - 1)

    def new_scalar(self) -> bc.Scalar:
        self.scalar_count += 1
        return bc.Scalar(self.scalar_count - 1)

    def make(self, kind: Any, *operands: Any) -> bc.Value:
        """Emit an instruction that gives a value and has a site."""
        out = self.new_value()
        self.emit(kind(out, *operands, self.site()))
        return out

    def site(self, message: str | None = None, note: str = "") -> bc.SiteId:
        return self.tables.site(self.subject if message is None else message, self.span, note)

    def error(self, message: str, help: str = "") -> CodegenError:
        return CodegenError(Diagnostic(message, self.span, help=help))

    def choose(
        self, condition: bc.Scalar, arms: Sequence[Arm], emit: Callable[[Arm], None]
    ) -> None:
        """Emit the first arm if `condition` holds, or else the second, by calling `emit`."""
        jumps = []
        for arm in arms:
            jumps.append(len(self.code))
            self.emit(bc.Jump(-1))
            # What an arm establishes does not hold after it, since it may not have run.
            self.known = self.known.new_child()
            emit(arm)
            self.known = self.known.parents
        skip, leave = jumps
        self.code[skip] = bc.JumpUnless(condition, leave + 1)
        self.code[leave] = bc.Jump(len(self.code))

    def immediate(self, number: int) -> bc.Scalar:
        if number not in self._immediate_ids:
            self._immediate_ids[number] = bc.Scalar(~len(self.immediates))
            self.immediates.append(number)
        return self._immediate_ids[number]

    def number(self, scalar: bc.Scalar) -> int | None:
        """The value of `scalar`, if it is an immediate."""
        return self.immediates[~scalar] if scalar < 0 else None

    def load(self, kind: Any, *operands: Any, site: bc.SiteId | None = None) -> bc.Scalar:
        """The result of an instruction that depends on its operands alone; emitted only once."""
        key = (kind, *operands)
        if key not in self.known:
            self.known[key] = self.new_scalar()
            self.emit(kind(self.known[key], *operands, *(() if site is None else (site,))))
        return self.known[key]

    def compute(self, operation: str, left: bc.Scalar, right: bc.Scalar) -> bc.Scalar:
        a, b = self.number(left), self.number(right)
        if a is not None and b is not None:
            try:
                return self.immediate(compute(operation, a, b))
            except ArithmeticError:
                pass  # It is an error only if this code is reached.
        if (operation, a) in (("add", 0), ("mul", 1)):
            return right
        if (operation, b) in (("add", 0), ("mul", 1), ("sub", 0), ("floordiv", 1)):
            return left
        if left == right and operation in ("eq", "le"):
            return self.immediate(1)
        return self.load(bc.Compute, operation, left, right, site=self.site())

    def require(self, condition: bc.Scalar, message: str) -> None:
        if not self.number(condition) and (bc.Require, condition) not in self.known:
            self.known[bc.Require, condition] = True
            self.emit(bc.Require(condition, self.site(message)))

    def finish(self) -> tuple[bc.Instruction, ...]:
        """Return the code, with each kill moved after the last use of its register."""
        needed: set[bc.Value] = set()
        code = list(self.code)
        for position in reversed(range(len(code))):
            instruction = code[position]
            if not isinstance(instruction, bc.Kill):
                needed.update(bc.value_operands(instruction))
            elif instruction.value in needed:
                code[position] = bc.Jump(position + 1)
        return tuple(code)
