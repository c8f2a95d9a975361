"""An operator's signature: the parameters of its `infer`, then its attributes."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from .. import analysis
from ..ir import Diagnostic, IRError, ShapeError, dtype_info, relax, tir
from ..ir.diagnostic import did_you_mean
from ..ir.relax import (
    UNDEDUCED,
    Expr,
    FuncStructInfo,
    ObjectStructInfo,
    Operator,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from ..ir.tir.arithmetic import unify

_KIND_NAMES: dict[type, str] = {
    TensorStructInfo: "a tensor",
    ShapeStructInfo: "a shape",
    PrimStructInfo: "a scalar",
    TupleStructInfo: "a tuple",
    FuncStructInfo: "a function",
    ObjectStructInfo: "an object",
}


class Operand(NamedTuple):
    """One operand: its name, and the kinds of struct info that it may have."""

    name: str
    kinds: tuple[type, ...]
    optional: bool = False
    variadic: bool = False


class Signature:
    """How the arguments of `R.name(...)` become an operator and its operands."""

    def __init__(self, cls: type[Operator]) -> None:
        self._cls = cls
        hints = typing.get_type_hints(cls.infer)
        self.operands = tuple(
            Operand(
                each.name,
                _kinds(hints.get(each.name)),
                optional=each.default is not each.empty,
                variadic=each.kind is each.VAR_POSITIONAL,
            )
            for each in list(inspect.signature(cls.infer).parameters.values())[1:]
            if each.kind is not each.VAR_KEYWORD
        )
        self.attributes: dict[str, Any] = {
            each.name: each.default
            for each in dataclasses.fields(cls)
            if each.init and each.name != "span"
        }
        """Each attribute with its default, which is `dataclasses.MISSING` if it has none."""
        self._variadic = any(each.variadic for each in self.operands)
        self._fixed = [each.name for each in self.operands if not each.variadic]
        self._names = [*self._fixed, *self.attributes]
        self._least = sum(not (each.optional or each.variadic) for each in self.operands)
        self._plain: Operator | None = None

    def operand(self, position: int) -> Operand:
        return self.operands[min(position, len(self.operands) - 1)]

    def as_python(self) -> inspect.Signature:
        parameter = inspect.Parameter
        later = parameter.KEYWORD_ONLY if self._variadic else parameter.POSITIONAL_OR_KEYWORD
        parameters = [
            parameter(
                each.name,
                parameter.VAR_POSITIONAL if each.variadic else parameter.POSITIONAL_OR_KEYWORD,
                default=None if each.optional else parameter.empty,
            )
            for each in self.operands
        ]
        for name, default in self.attributes.items():
            if default is dataclasses.MISSING:
                default = parameter.empty
                if self.operands and self.operands[-1].optional:
                    later = parameter.KEYWORD_ONLY
            parameters.append(parameter(name, later, default=default))
        return inspect.Signature(parameters)

    def bind(self, args: Sequence[Any], keywords: dict[str, Any]) -> relax.Call:
        """The call that `R.name(*args, **keywords)` stands for."""
        if not keywords and len(args) == len(self._fixed) and self._plain is not None:
            return relax.Call(self._plain, self.convert(args))
        rest = args[len(self._fixed) :] if self._variadic else ()
        given = dict(zip(self._names, args[: len(args) - len(rest)], strict=False))
        if len(args) > len(self._names) and not self._variadic:
            self._refuse(f"takes at most {len(self._names)} argument(s), not {len(args)}")
        for key in keywords:
            if key in given:
                self._refuse(f"is given `{key}` twice")
            if key not in self._names:
                self._refuse(f"has no argument `{key}`", self._help_with(key))
        given.update(keywords)
        required = [key for key, value in self.attributes.items() if value is dataclasses.MISSING]
        for key in (*self._fixed[: self._least], *required):
            if key not in given:
                self._refuse(f"needs the argument `{key}`")
        operands = [given.pop(key, None) for key in self._fixed]
        operator = self._cls(**given)
        if not given:
            self._plain = operator
        return relax.Call(operator, self.convert([*operands, *rest]))

    def _help_with(self, unknown: str) -> str:
        is_node = "__dataclass_fields__" in vars(self._cls)
        if not is_node and unknown in inspect.get_annotations(self._cls):
            return f"to make `{unknown}` an attribute, decorate {self._cls.__name__} with @node"
        return did_you_mean(unknown, self._names)

    def _refuse(self, problem: str, help: str = "") -> typing.NoReturn:
        usage = f"it is R.{self._cls.name}{self.as_python()}"
        raise IRError(Diagnostic(f"R.{self._cls.name} {problem}", help=help or usage))

    def convert(self, operands: Sequence[Any]) -> list[Expr]:
        """Convert Python values to Relax expressions, by the declared kind of each operand."""
        operands = list(operands)
        while len(operands) > self._least and operands[-1] is None:
            operands.pop()
        return [
            value if isinstance(value, Expr) else self._convert(self.operand(i), value, operands)
            for i, value in enumerate(operands)
        ]

    def _convert(self, operand: Operand, value: Any, siblings: Sequence[Any]) -> Expr:
        if value is None:
            self._refuse(f"needs the argument `{operand.name}`")
        if operand.kinds[0] is ShapeStructInfo:
            sizes = value if isinstance(value, (tuple, list)) else (value,)
            return relax.ShapeExpr(
                [s.value if isinstance(s, relax.PrimValue) else s for s in sizes]
            )
        if operand.kinds[0] is TensorStructInfo and isinstance(value, (int, float)):
            return _constant_beside(value, siblings, PrimStructInfo in operand.kinds)
        if operand.kinds == (TupleStructInfo,) and not isinstance(value, (tuple, list)):
            return relax.Tuple((value,))
        return relax.as_expr(value)

    def check(self, operands: Sequence[StructInfo]) -> None:
        """Raise unless `operands` have the number and the kinds that `infer` declares."""
        count = len(operands)
        if count < self._least or (count > len(self._fixed) and not self._variadic):
            raise ShapeError(f"R.{self._cls.name} takes {self._least} operand(s), not {count}")
        for position, info in enumerate(operands):
            operand = self.operand(position)
            if not isinstance(info, operand.kinds):
                expected = " or ".join(_KIND_NAMES[kind] for kind in operand.kinds)
                raise ShapeError(
                    f"`{operand.name}` of R.{self._cls.name} must be {expected}, not {info!r}"
                )


@cache
def signature_of(cls: type[Operator]) -> Signature:
    return Signature(cls)


def _kinds(annotation: Any) -> tuple[type, ...]:
    members = typing.get_args(annotation) or (annotation,)
    return tuple(each for each in members if each in _KIND_NAMES) or (StructInfo,)


def struct_info_of(expr: Expr) -> StructInfo:
    """The struct info of an expression, deduced now if it is made of undeduced calls."""
    if expr.struct_info is not UNDEDUCED:
        return expr.struct_info
    if isinstance(expr, relax.Tuple):
        return TupleStructInfo(map(struct_info_of, expr.fields))
    if isinstance(expr, relax.TupleGetItem):
        return expr.replace(tuple_value=_described(expr.tuple_value)).struct_info
    if isinstance(expr, relax.Call):
        call = expr.replace(args=map(_described, expr.args))
        if isinstance(call.op, Operator):
            return call.op.deduce(call)
        if isinstance(call.op.struct_info, FuncStructInfo):
            return analysis.derive_call_ret_struct_info(call.op.struct_info, call)
    return UNDEDUCED


def _described(expr: Expr) -> Expr:
    if isinstance(expr, relax.Tuple) and expr.struct_info is UNDEDUCED:
        return relax.Tuple(map(_described, expr.fields))
    return relax.Var("value", struct_info_of(expr)) if expr.struct_info is UNDEDUCED else expr


def _constant_beside(value: float, siblings: Sequence[Any], may_be_scalar: bool) -> Expr:
    """Convert a Python number to a constant of its neighbouring operand's dtype, if it fits."""
    tensors = [each for each in reversed(siblings) if isinstance(each, Expr)]
    # A variable already knows its dtype, which saves deducing a nested call.
    for sibling in sorted(tensors, key=lambda each: each.struct_info is UNDEDUCED):
        info = struct_info_of(sibling)
        if may_be_scalar and isinstance(info, PrimStructInfo) and len(tensors) == 1:
            return relax.PrimValue(unify(tir.const(0, info.dtype), value)[1])
        if not isinstance(info, TensorStructInfo) or not info.dtype:
            continue
        kind = dtype_info(info.dtype)
        if kind.is_float or (kind.is_integer and isinstance(value, int)):
            return relax.const(value if kind.is_float else tir.const(value, info.dtype), info.dtype)
    return relax.const(value)
