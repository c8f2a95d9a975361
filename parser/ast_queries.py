"""Syntactic queries on Python's AST, which do not depend on what names refer to."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from ..ir import Source, Span

_T = TypeVar("_T")

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
SCRIPT_DECORATOR = re.compile(
    r"@[ \t]*(?:[\w.]*\b(?:ir_module|prim_func)|(?:[\w.]*\.)?(?:R|relax)\.(?:function|macro)"
    r"|(?:[\w.]*\.)?(?:T|tirx?)\.(?:macro|inline))\b"
)
"""Finds the decorators of scripts in text that may not be Python."""
_DECORATOR_NAME = re.compile(r"ir_module|prim_func|function|macro|inline|jit")


class Statement(NamedTuple):
    """A statement, with the source that its positions refer to."""

    node: Any
    source: Source
    members: tuple[Statement, ...] | None = None
    """The body of a class whose members were parsed separately, each from its own source."""

    def body(self) -> tuple[Statement, ...]:
        """The statements of a definition's body."""
        if self.members is not None:
            return self.members
        return tuple(Statement(each, self.source) for each in self.node.body)


def span_of(node: Any, source: Source) -> Span:
    return tuple.__new__(
        Span, (source, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
    )


def heading_of(node: ast.stmt, source: Source) -> Span:
    """The first line of a statement that may have a body."""
    line = source.line(node.lineno)
    if node.end_lineno == node.lineno or line is None:
        return span_of(node, source)
    end = len(line.rstrip().encode(errors="replace"))
    return Span(source, node.lineno, node.col_offset, node.lineno, end)


def first_line(node: Any) -> int:
    """Where a statement begins, its decorators included."""
    decorators = getattr(node, "decorator_list", None)
    return decorators[0].lineno if decorators else node.lineno


def cached_on_node(compute: Callable[[Any], _T]) -> Callable[[Any], _T]:
    """Cache a function's result on its AST argument, so that both are freed together."""
    key = f"_weft_{compute.__name__}"

    @wraps(compute)
    def cached(node: Any) -> _T:
        facts = node.__dict__
        if key not in facts:
            facts[key] = compute(node)
        return facts[key]

    return cached


@cached_on_node
def size_of(tree: ast.AST) -> int:
    """The number of steps that evaluating `tree` once takes."""
    return sum(1 for _ in ast.walk(tree))


@cached_on_node
def mentioned_names(tree: ast.AST) -> frozenset[str]:
    """Every name in `tree`, those after a dot included."""
    names = (getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree))
    return frozenset(filter(None, names))


@cached_on_node
def bound_names(statement: ast.stmt) -> list[str]:
    """The names that a statement would have bound for the statements after it."""
    names: list[str] = []
    pending: list[ast.AST] = [statement]
    while pending:
        match pending.pop():
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.append(name)
            case ast.Name(name, ast.Store() | ast.Del()):
                names.append(name)
            case ast.alias(path, alias):
                names.append(alias or path.partition(".")[0])
            case ast.comprehension() | ast.Lambda():
                pass
            case node:
                if isinstance(node, (ast.ExceptHandler, ast.MatchAs, ast.MatchStar)) and node.name:
                    names.append(node.name)
                pending += ast.iter_child_nodes(node)
    return names


def inner_bodies(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    """Each list of statements directly inside a compound statement."""
    for part in ("body", "orelse", "finalbody"):
        if body := getattr(statement, part, None):
            yield body
    for clause in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield clause.body


def all_statements(tree: ast.AST) -> Iterator[ast.AST]:
    """`tree` and the statements in it at any depth, in no particular order."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        for body in inner_bodies(node):
            pending += body


def is_script(statement: ast.AST) -> bool:
    """Whether a statement has a decorator that is spelled like one of TVMScript's."""
    return any(map(_is_script_decorator, getattr(statement, "decorator_list", ())))


def _is_script_decorator(decorator: ast.expr) -> bool:
    callee = decorator.func if isinstance(decorator, ast.Call) else decorator
    if isinstance(callee, ast.Attribute):
        owner = getattr(callee.value, "id", "")
        return owner in ("I", "R", "T", "Tx") or bool(_DECORATOR_NAME.fullmatch(callee.attr))
    return isinstance(callee, ast.Name) and bool(_DECORATOR_NAME.fullmatch(callee.id))


@cached_on_node
def holds_script(statement: ast.AST) -> bool:
    """Whether a statement is a script, or has one inside it."""
    return any(map(is_script, all_statements(statement)))
