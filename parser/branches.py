"""Read a Relax `if`. Its value is the variable that both branches assign last."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from ..builder.frames.graph import ArmFrame, ChoiceFrame
from ..ir import Diagnostic, relax, structural_equal, tir
from .bindings import BindingReader
from .operators import as_graph_value
from .scope import Scope
from .session import AlreadyReported, ParseError, fault

_LEAVES = (
    relax.Var,
    relax.Tuple,
    relax.Constant,
    relax.ShapeExpr,
    relax.PrimValue,
    relax.StringImm,
    relax.DataTypeImm,
    relax.GlobalVar,
    relax.ExternFunc,
)
"""A branch that ends by assigning one of these returns it directly, without a binding."""


def read_choice(reader: BindingReader, node: ast.If, scope: Scope) -> None:
    try:
        condition = reader.evaluate(node.test, scope)
        if not isinstance(condition, (relax.Expr, tir.PrimExpr)):
            reader.read_body(node.body if condition else node.orelse, scope)
            return
    except Exception as error:
        if reader.session.is_unknown(error):
            raise  # The branch that Python would leave out may make no sense.
        reader.session.report(error, reader.span(node.test))
        condition = True
    name = _result_name(reader, node)
    failures = reader.session.failures
    with ChoiceFrame(condition) as choice:
        annotations = [
            _read_arm(reader, position, body, name, Scope(scope))
            for position, body in enumerate((node.body, node.orelse))
        ]
        if reader.session.failures > failures:
            raise AlreadyReported
        choice.name = name or "_"
        if annotations[0] is not None and structural_equal(annotations[0], annotations[1]):
            choice.annotation = annotations[0]
    if _returns(node.body):
        reader.sequence.set_result(choice.var)
        reader.has_returned = not isinstance(reader.sequence, ArmFrame)
    elif name is not None:
        scope.names[name] = choice.var


def _result_name(reader: BindingReader, node: ast.If) -> str | None:
    """The name that both branches end by assigning; None if they only have effects."""
    first, second = _last_name(node.body), _last_name(node.orelse)
    if first == second and _returns(node.body) == _returns(node.orelse):
        return first
    if not node.orelse:
        help = f"add `else:` with another value for `{first}`" if first else ""
        raise ParseError(Diagnostic("this `if` gives a value, so it needs an `else`", help=help))
    message = "both branches of an `if` must end by assigning the same name"
    label = f"the first branch assigns `{first}`" if first else ""
    raise fault(message, node.orelse[-1], reader.source, label)


def _read_arm(
    reader: BindingReader, position: int, body: Sequence[ast.stmt], name: str | None, scope: Scope
) -> relax.StructInfo | None:
    """Read one branch, and give the annotation that it has for the result of the `if`."""
    frame, annotation, failures = ArmFrame(position), None, reader.session.failures
    frame.__enter__()
    try:
        last = body[-1] if body else None
        is_special = isinstance(last, (ast.Return, ast.AnnAssign, ast.Assign))
        reader.read_body(body[:-1] if is_special else body, scope)
        if last is not None and is_special:
            reader.builder.span = reader.span(last)
            annotation = _read_last(reader, last, frame, scope)
        if frame.result is None:
            result = () if name is None else reader.evaluate(_load(name, last), scope)
            frame.set_result(result)
    except Exception as error:
        reader.session.report(error, reader.span(body[-1]))
    finally:
        frame.__exit__(None if reader.session.failures == failures else AlreadyReported)
    return annotation


def _read_last(
    reader: BindingReader, last: Any, frame: ArmFrame, scope: Scope
) -> relax.StructInfo | None:
    if isinstance(last, ast.Return):
        frame.set_result(() if last.value is None else reader.evaluate(last.value, scope))
        return None
    if isinstance(last, ast.AnnAssign):
        (value, annotation), target = reader.annotated_value(last, scope), last.target
    else:
        value, annotation, target = reader.evaluate(last.value, scope), None, last.targets[-1]
    value = as_graph_value(value, annotation)
    if isinstance(value, _LEAVES):
        frame.set_result(value)
        return annotation
    reader.assign(target, value, annotation, scope)
    return None


def _last_name(body: Sequence[ast.stmt]) -> str | None:
    last = body[-1] if body else None
    while isinstance(last, ast.If):
        last = last.body[-1]
    match last:
        case ast.Assign(targets=[*_, ast.Name(name)]) | ast.FunctionDef(name=name):
            return name
        case ast.AnnAssign(target=ast.Name(name)) | ast.AugAssign(target=ast.Name(name)):
            return name
        case ast.With(body=[*_, ast.Expr(ast.Call(args=[ast.Name(name)]))]):
            return name
        case _:
            return None


def _returns(body: Sequence[ast.stmt]) -> bool:
    last = body[-1] if body else None
    while isinstance(last, ast.If):
        last = last.body[-1]
    return isinstance(last, ast.Return)


def _load(name: str, place: Any) -> ast.Name:
    return ast.copy_location(ast.Name(name, ast.Load()), place)
