"""Parse textual pipelines, such as `FoldConstant, FuseOps{fuse_opt_level=2}`."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from lark import Lark, Token, Tree, UnexpectedInput

from ..ir import Diagnostic, DiagnosticError, Source, Span
from ..ir.target import TargetLike
from .catalog import Factories, find_factory, takes_target
from .context import PassError
from .manager import Pass, Sequential, make_pass
from .pipelines import PIPELINES, get_pipeline

MAX_LENGTH = 100_000
MAX_NESTING = 20
_WORDS = {"true": True, "True": True, "false": False, "False": False, "None": None, "null": None}


@cache
def _parser() -> Lark:
    return Lark.open("pipeline.lark", rel_to=__file__, parser="lalr", maybe_placeholders=False)


def parse_pipeline(
    text: str, target: TargetLike | None = None, others: Factories | None = None
) -> Pass:
    """Make a pass from a textual pipeline, as `weft opt -p` does.

    Args:
        text: Names of passes and of pipelines, separated by commas. Options follow a name in
            braces.
        target: The target for the passes that take one.
        others: The factories of more passes, by name.

    Raises:
        PassError: If the text is malformed, or names an unknown pass or option.

    Examples:
        >>> steps = passes.parse_pipeline('LegalizeOps{skip_ops=["matmul"]}, FoldConstant')
        >>> sorted(steps(Layer))
        ['main', 'permute_dims', 'relu']
    """
    if len(text) > MAX_LENGTH:
        raise PassError(f"a pipeline's text is limited to {MAX_LENGTH:,} characters")
    source = Source("<pipeline>", text)
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        at_end = getattr(getattr(error, "token", None), "type", "") == "$END"
        start = len(text.rstrip()) if at_end else error.pos_in_stream or 0
        message = "the pipeline ends too early" if at_end else "cannot read the pipeline"
        hint = "write passes as in: FoldConstant, FuseOps{fuse_opt_level=2}, FuseTIR"
        raise PassError(Diagnostic(message, _span(source, start, start + 1), help=hint)) from None
    steps: list[Any] = tree.children
    return Sequential([_step(step, source, target, others or {}) for step in steps])


def _span(source: Source, start: int, stop: int) -> Span:
    before = source.text[:start]
    line = before.count("\n") + 1
    column = len(before.rpartition("\n")[2].encode(errors="replace"))
    return Span(source, line, column, line, column + stop - start)


def _token_span(source: Source, token: Token) -> Span:
    return _span(source, token.start_pos or 0, token.end_pos or 0)


def _step(tree: Tree[Any], source: Source, target: TargetLike | None, others: Factories) -> Pass:
    place: Any
    place, *listed = tree.children
    name_token, name = place, str(place)
    try:
        factory = PIPELINES.get(name) or find_factory(name, others)
        options: dict[str, Any] = {}
        for option in listed:
            place, value = option.children
            if place in options:
                raise PassError(f"the option `{place}` is given twice")
            options[str(place)] = _checked(factory, str(place), _value(value, 0))
        place = name_token
        if target is not None and takes_target(factory):
            options.setdefault("target", target)
        if name in PIPELINES:
            return get_pipeline(name, **options)
        return make_pass(name, others, **options)
    except DiagnosticError as error:
        raise error.located(_token_span(source, place)) from None


def _value(tree: Any, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise PassError(f"an option's value is nested more than {MAX_NESTING} deep")
    if tree.data == "list":
        return [_value(each, depth + 1) for each in tree.children]
    if tree.data == "dict":
        entries = (entry.children for entry in tree.children)
        return {_text(key): _value(value, depth + 1) for key, value in entries}
    (token,) = tree.children
    if tree.data != "number":
        return _WORDS.get(token, _text(token))
    if not token.lstrip("+-").isdecimal():
        return float(token)
    if len(token) > 20:
        raise PassError("an integer option must fit in 64 bits")
    return int(token)


def _text(token: Token) -> str:
    if token.startswith('"'):
        try:
            return json.loads(token)
        except ValueError:
            raise PassError(f"the string {token} is not valid JSON") from None
    return token[1:-1] if token.startswith("'") else str(token)


def _checked(factory: Callable[..., Pass], key: str, value: Any) -> Any:
    """Return `value` if the parameter's annotation allows its type, or else raise an error."""
    try:
        expected = get_type_hints(factory).get(key, Any)
    except NameError:  # It names what is imported only for type checkers.
        return value
    if not _fits(value, expected):
        annotation = inspect.signature(factory).parameters[key].annotation
        raise PassError(f"the option `{key}` is of type {annotation}, not {value!r}")
    return value


def _fits(value: Any, expected: Any) -> bool:
    kind, parts = get_origin(expected) or expected, get_args(expected)
    if kind in (Union, UnionType):
        return any(_fits(value, each) for each in parts)
    if kind in (Mapping, dict):
        return type(value) is dict and all(_fits(v, t) for v in value.values() for t in parts[1:])
    if kind in (Iterable, Sequence, list):
        return type(value) is list and all(_fits(v, t) for v in value for t in parts)
    return kind is Any or type(value) is kind or (kind is float and type(value) is int)
