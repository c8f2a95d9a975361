"""Deduce the struct info of each call immediately, while a script's helper function runs."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Number
from typing import Any

from .. import analysis
from ..builder import BlockBuilder
from ..ir import Diagnostic, IRError, ShapeError, relax, tir
from ..ir.node import set_field
from ..ir.relax import UNDEDUCED, Call, Expr
from .signature import struct_info_of

_AT_ONCE = ContextVar("weft_deduces_at_once", default=False)
_HELPER_INTERPRETERS = ("parser.helpers", "parser.operators", "parser.sandbox")


@contextmanager
def eager_deduction() -> Iterator[None]:
    """While a script's helper function runs, deduce each operator's call as it is made.

    The helper can then read shapes, and a shape error is raised at its own line.
    """
    token = _AT_ONCE.set(True)
    try:
        yield
    finally:
        _AT_ONCE.reset(token)


def made(call: Expr) -> Expr:
    """Return a newly built call, with its struct info deduced if `eager_deduction` is active."""
    if _AT_ONCE.get():
        token = _AT_ONCE.set(False)
        try:
            _deduce(call)
        finally:
            _AT_ONCE.reset(token)
    return call


def compares_elements(left: Expr, right: object) -> bool:
    """Whether `left == right` means `R.equal`, as it does in a script.

    It does in a helper. Inside `with builder.function(...)` it does only for a number, since code
    there also asks whether two expressions are the same node. Elsewhere `==` is identity.
    """
    if not _user_is_writing_a_graph():
        return False
    if isinstance(right, Expr):
        return _AT_ONCE.get() and _is_tensor(left) and _is_tensor(right)
    return isinstance(right, (Number, tir.PrimExpr)) and _is_tensor(left)


def reject_truth_test(call: Call) -> None:
    """Raise if a user has asked whether a comparison holds. Python would always say yes."""
    if _user_is_writing_a_graph() and getattr(struct_info_of(call), "dtype", None) == "bool":
        help = "use R.where(condition, a, b), or put the `if` in the @R.function or an @R.macro"
        raise IRError(Diagnostic("this has no truth value until the program runs", help=help))


def _user_is_writing_a_graph() -> bool:
    """Whether a user's code applied the operator, in a helper or in a builder's function."""
    if not _AT_ONCE.get() and BlockBuilder.current() is None:
        return False
    # Skip this function, its caller, the wrapper in `ir.lazy` and the node's operator method.
    frame: Any = inspect.currentframe()
    for _ in range(4):
        frame = frame.f_back
    package, _, module = str(frame.f_globals.get("__name__")).partition(".")
    return package != __name__.partition(".")[0] or module in _HELPER_INTERPRETERS


def _is_tensor(expr: Expr) -> bool:
    return isinstance(struct_info_of(expr), relax.TensorStructInfo)


def _deduce(expr: Expr) -> bool:
    """Fill in the struct info of `expr` if it has no effects and all its operands are known."""
    if expr.struct_info is not UNDEDUCED:
        return True
    if isinstance(expr, Call):
        in_place = isinstance(expr.op, (relax.CallTIRInplace, relax.CallInplacePacked))
        if in_place or not all(map(_deduce, expr.args)) or analysis.is_impure_call(expr):
            return False
    elif isinstance(expr, (relax.Tuple, relax.TupleGetItem)):
        parts = expr.fields if isinstance(expr, relax.Tuple) else (expr.tuple_value,)
        if not all(map(_deduce, parts)):
            return False
    try:
        info = struct_info_of(expr)
    except ShapeError as error:
        from ..analysis.calls import operand_notes

        notes = operand_notes(getattr(expr, "args", ()))
        error.diagnostics = tuple(d._replace(notes=d.notes or notes) for d in error.diagnostics)
        raise error.located(expr.span) from None
    if info is not UNDEDUCED:
        set_field(expr, "struct_info", info)
    return info is not UNDEDUCED
