"""The limit on nesting that lets every well-formed function be written as a Python script.

Python reads 100 levels of indentation and 200 of brackets. Scalar expressions have no limit,
since the printer writes a deep one in parts.
"""

from __future__ import annotations

from collections.abc import Sequence

from . import relax, tir
from .diagnostic import Diagnostic
from .function import BaseFunc
from .node import Node

MAX_NESTING = 90
"""The deepest combined nesting of statements, branches, local functions and tuples."""
_ELIFS_PER_LEVEL = 5
"""An `elif` is not indented, but Python's syntax tree nests it all the same."""


def nesting_fault(func: BaseFunc) -> Diagnostic | None:
    """The first place in `func` that lies deeper than the limit, if there is one."""
    limit = MAX_NESTING * _ELIFS_PER_LEVEL
    deepest: dict[int, int] = {}
    pending: list[tuple[Node, int]] = [(func, -_ELIFS_PER_LEVEL)]
    while pending:
        node, depth = pending.pop()
        if depth > limit:
            message = f"this is nested past the limit of {MAX_NESTING} levels"
            return Diagnostic(message, node.span or func.span, help="move a part into a function")
        otherwise = node.else_case if type(node) is tir.IfThenElse else None
        for part in _nested_parts(node):
            is_elif = part is otherwise and type(part) is tir.IfThenElse
            inner = depth + (1 if is_elif else _ELIFS_PER_LEVEL)
            if deepest.get(id(part), -1) < inner:
                deepest[id(part)] = inner
                pending.append((part, inner))
    return None


_COMPOUND = frozenset(
    {relax.If, relax.Function, relax.Tuple, relax.TupleStructInfo, relax.FuncStructInfo}
)


def _nested_parts(node: Node) -> Sequence[Node]:
    """The parts that a script writes one level further in, and that may have such parts."""
    parts: list[Node] = []
    match node:
        case tir.PrimFunc() | tir.Stmt():
            for name in ("body", "init", "then_case", "else_case"):
                if (body := getattr(node, name, None)) is not None:
                    parts += tir.statements(body)
            return parts
        case relax.Function():
            parts = [*(each.struct_info for each in node.params), node.ret_struct_info]
            parts += _written_in(node.body)
        case relax.If():
            parts = [*_written_in(node.true_branch), *_written_in(node.false_branch)]
        case relax.Tuple() | relax.TupleStructInfo():
            parts += node.fields
        case relax.FuncStructInfo():
            parts = [*(node.params or ()), node.ret]
    return [part for part in parts if type(part) in _COMPOUND]


def _written_in(sequence: relax.SeqExpr) -> list[Node]:
    parts: list[Node] = [sequence.body]
    for binding in sequence.bindings:
        value = binding.value
        parts += binding.var.struct_info, value
        if type(value) is relax.Call:
            parts += value.args + value.sinfo_args
        elif type(binding) is relax.MatchCast:
            parts.append(binding.struct_info)
    return parts
