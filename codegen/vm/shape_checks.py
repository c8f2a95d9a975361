"""Check values against struct info, and read symbolic sizes off them.

Struct info is never trusted, since an annotation or a host function can be wrong. A check is
left out only when the instructions before it establish the same fact.
"""

from __future__ import annotations

from collections.abc import Callable, MutableMapping, Sequence
from typing import NamedTuple

from ...analysis.arith import Analyzer
from ...analysis.symbolic_vars import scalar_vars
from ...ir import Span, relax, substitute, tir
from ...ir.relax import StructInfo
from ...runtime.vm import bytecode as bc
from ...runtime.vm.arithmetic import is_float
from ...runtime.vm.bytecode import ANY_COUNT, Kind
from .assembler import Assembler
from .overlap import Region
from .scalars import check_fits, evaluate, rounded

_INSTRUCTION_KINDS = {Kind.TENSOR: "tensor", Kind.SHAPE: "shape", Kind.TUPLE: "tuple"}


class Facts(NamedTuple):
    """The facts that are already checked about a value. `length` is its rank or field count."""

    kind: Kind = Kind.OBJECT
    length: int = ANY_COUNT
    dtype: str = ""


def facts_of(asm: Assembler, value: bc.Value) -> Facts:
    return asm.known.get((Facts, value), Facts())


def record(
    asm: Assembler, value: bc.Value, kind: Kind, sizes: Sequence[bc.Scalar], dtype: str = ""
) -> bc.Value:
    """Note that `value` is a tensor or a shape of these sizes."""
    asm.known[Facts, value] = Facts(kind, len(sizes), dtype)
    for axis, size in enumerate(sizes):
        asm.known[bc.LoadSize, value, axis] = size
    return value


def make_tuple(asm: Assembler, fields: tuple[bc.Value, ...]) -> bc.Value:
    out = asm.make(bc.MakeTuple, fields)
    asm.known[Facts, out] = Facts(Kind.TUPLE, len(fields))
    return out


def copy_of(asm: Assembler, source: bc.Value) -> bc.Value:
    """A new register with the value of `source`, and with what is known about it."""
    out, facts = asm.new_value(), facts_of(asm, source)
    asm.emit(bc.Move(out, source))
    asm.known[Facts, out] = facts
    share_memory(asm, source, out)
    for axis in range(facts.length):
        if (bc.LoadSize, source, axis) in asm.known:
            asm.known[bc.LoadSize, out, axis] = asm.known[bc.LoadSize, source, axis]
    return out


def share_memory(asm: Assembler, source: bc.Value, alias: bc.Value) -> None:
    """Note that `alias` lies inside the memory of `source`."""
    for fact in (bc.LoadWritable, Region):
        if (fact, source) in asm.known:
            asm.known[fact, alias] = asm.known[fact, source]


def _wanted(facts: Facts) -> str:
    kind, count, dtype = facts
    if kind is Kind.FUNCTION:
        return "a function"
    text = f"a {_INSTRUCTION_KINDS[kind]}{f' of {dtype}' if dtype else ''}"
    if count == ANY_COUNT:
        return text
    return f"{text} with rank {count}" if kind is Kind.TENSOR else f"{text} of {count}"


def check_type(asm: Assembler, value: bc.Value, wanted: Facts, subject: str) -> None:
    known = facts_of(asm, value)
    if known.kind is wanted.kind:
        count = known.length if wanted.length == ANY_COUNT else wanted.length
        wanted = Facts(known.kind, count, wanted.dtype or known.dtype)
    if wanted != known:
        asm.emit(bc.CheckType(value, *wanted, asm.site(f"{subject} must be {_wanted(wanted)}")))
        asm.known[Facts, value] = wanted


def sizes_of(asm: Assembler, value: bc.Value, wanted: Facts, subject: str) -> tuple[bc.Scalar, ...]:
    """The sizes of a tensor or a shape, after a check that it is one."""
    check_type(asm, value, wanted, subject)
    return tuple(asm.load(bc.LoadSize, value, axis) for axis in range(wanted.length))


def unbox(asm: Assembler, value: bc.Value, dtype: str, subject: str) -> bc.Scalar:
    site = asm.site(f"{subject} must be a scalar of {dtype}")
    return asm.load(bc.Unbox, value, dtype, site=site)


class _Equation(NamedTuple):
    actual: bc.Scalar
    expected: tir.PrimExpr
    subject: str
    span: Span | None
    wraps: bool


class Matcher:
    """Matches several values at once, since one may define a size that an earlier one uses."""

    def __init__(self, asm: Assembler, sizes: MutableMapping[tir.Var, bc.Scalar]) -> None:
        self._asm = asm
        self._sizes = sizes
        self._equations: list[_Equation] = []
        self._origins: dict[tir.Var, str] = {}

    def match(
        self,
        value: bc.Value,
        info: StructInfo,
        subject: str,
        register_of: Callable[[relax.Expr], bc.Value],
    ) -> bc.Value:
        """Gives `value`, with each number in it converted to its declared dtype.

        `register_of` finds a variable that is a tensor's shape.
        """
        asm = self._asm
        match info:
            case relax.TensorStructInfo(shape=relax.Var() as shape) if info.dims is None:
                self._match_shape_variable(value, info, subject, register_of(shape))
            case relax.TensorStructInfo():
                self.match_sizes(
                    value, Facts(Kind.TENSOR, info.ndim, info.dtype), info.dims, subject
                )
            case relax.ShapeStructInfo():
                self.match_sizes(value, Facts(Kind.SHAPE, info.ndim), info.values, subject)
            case relax.PrimStructInfo():
                scalar = rounded(asm, unbox(asm, value, info.dtype, subject), info.dtype)
                if info.value is not None:
                    self.equate(scalar, info.value, subject, wraps=True)
                if is_float(info.dtype) or info.dtype == "bool":
                    return asm.make(bc.Box, scalar, info.dtype)
            case relax.TupleStructInfo():
                return self._match_tuple(value, info, subject, register_of)
            case relax.FuncStructInfo():
                check_type(asm, value, Facts(Kind.FUNCTION), subject)
        return value

    def _match_tuple(
        self,
        value: bc.Value,
        info: relax.TupleStructInfo,
        subject: str,
        register_of: Callable[[relax.Expr], bc.Value],
    ) -> bc.Value:
        asm = self._asm
        check_type(asm, value, Facts(Kind.TUPLE, len(info.fields)), subject)
        fields = [asm.new_value() for _ in info.fields]
        matched = []
        for index, (field, part) in enumerate(zip(fields, info.fields, strict=True)):
            asm.emit(bc.GetField(field, value, index))
            matched.append(self.match(field, part, f"field {index} of {subject}", register_of))
        if matched != fields:
            value = make_tuple(asm, tuple(matched))
        for field in dict.fromkeys((*fields, *matched)):
            asm.emit(bc.Kill(field))
        return value

    def match_sizes(
        self, value: bc.Value, wanted: Facts, dims: Sequence[tir.PrimExpr] | None, subject: str
    ) -> None:
        check_type(self._asm, value, wanted, subject)
        for axis, size in enumerate(dims or ()):
            self.equate(self._asm.load(bc.LoadSize, value, axis), size, f"axis {axis} of {subject}")

    def _match_shape_variable(
        self, value: bc.Value, info: relax.TensorStructInfo, subject: str, shape: bc.Value
    ) -> None:
        asm = self._asm
        actual = sizes_of(asm, value, Facts(Kind.TENSOR, info.ndim, info.dtype), subject)
        expected = sizes_of(asm, shape, Facts(Kind.SHAPE, info.ndim), f"the shape of {subject}")
        for axis, pair in enumerate(zip(actual, expected, strict=True)):
            self._check(*pair, f"axis {axis} of {subject}")
        if info.ndim == ANY_COUNT:
            check = asm.tables.constant(bc.ExternalFunction("vm.builtin.check_shape"))
            asm.make(bc.CallValue, check, (value, shape))

    def equate(
        self, actual: bc.Scalar, expected: tir.PrimExpr, subject: str, wraps: bool = False
    ) -> None:
        """Define `expected` if it is a new variable; otherwise `finish` compares the two."""
        if isinstance(expected, tir.Var) and expected not in self._sizes:
            self._define(expected, actual, subject)
        elif not isinstance(expected, tir.IntImm) or self._asm.number(actual) != expected.value:
            self._equations.append(_Equation(actual, expected, subject, self._asm.span, wraps))

    def _define(self, var: tir.Var, scalar: bc.Scalar, subject: str) -> None:
        asm = self._asm
        check_fits(asm, scalar, var.dtype, subject)
        if var.is_size_var:
            asm.require(
                asm.compute("le", asm.immediate(0), scalar), f"{subject} cannot be negative"
            )
        self._sizes[var], self._origins[var] = scalar, subject

    def finish(self) -> None:
        """Solve for the variables that appear only inside expressions, and check the rest."""
        asm, span = self._asm, self._asm.span
        while any(map(self._solve, self._equations)):
            pass
        for actual, expected, subject, place, wraps in self._equations:
            asm.span = place
            wanted = evaluate(asm, expected, self._sizes, wraps)
            if is_float(expected.dtype):
                asm.require(asm.compute("eq", actual, wanted), f"{subject} must be {expected!r}")
            elif actual != wanted:
                self._check(actual, wanted, subject, self._explain(expected))
        asm.span = span

    def _check(self, actual: bc.Scalar, expected: bc.Scalar, subject: str, note: str = "") -> None:
        asm, key = self._asm, (bc.CheckSize, frozenset({actual, expected}))
        if actual != expected and key not in asm.known:
            asm.known[key] = True
            asm.emit(bc.CheckSize(actual, expected, asm.site(subject, note)))

    def _explain(self, size: tir.PrimExpr) -> str:
        if isinstance(size, tir.IntImm):
            return ""
        origins = (
            f"`{v.name}` is from {self._origins[v]}"
            for v in scalar_vars(size)
            if v in self._origins
        )
        return "; ".join([f"it is declared as `{size!r}`", *origins])

    def _solve(self, equation: _Equation) -> bool:
        """Define the one unknown of a size such as `2 * n + 1`, if there is just one."""
        unknown = [var for var in scalar_vars(equation.expected) if var not in self._sizes]
        if len(unknown) != 1:
            return False
        asm, (var,) = self._asm, unknown
        step = Analyzer().stride(equation.expected, var)
        if not isinstance(step, tir.IntImm) or step.value == 0:
            return False
        rest = evaluate(asm, substitute(equation.expected, {var: 0}), self._sizes)
        solution = asm.compute(
            "floordiv", asm.compute("sub", equation.actual, rest), asm.immediate(step.value)
        )
        self._define(var, asm.compute("max", solution, asm.immediate(0)), equation.subject)
        return True
