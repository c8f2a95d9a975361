"""Read the text form of patterns, such as `nn.relu(add(matmul(_, const), _))`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from lark import Lark, Token, Tree, UnexpectedInput

from ...analysis.variables import all_bindings
from ...ir import Diagnostic, DiagnosticError, IRModule, Source, Span, relax, tir
from ...ir.diagnostic import did_you_mean
from ...ir.node import layout_of
from ...ops import find_operator
from ..rewriter import relax_functions
from . import language
from .language import DFPattern
from .match import Match

MAX_LENGTH = 4000
MAX_DEPTH = 40
"""Limits on a pattern's characters and nesting."""

_WORDS = {"True": True, "False": False, "None": None}
_LEAVES = {"const": language.ConstantPattern, "var": language.VarPattern}


class PatternError(DiagnosticError):
    """A text is not a pattern."""


class TextPattern(NamedTuple):
    """A pattern, and the parts that its text names with `$name`."""

    pattern: DFPattern
    captures: dict[str, DFPattern]


class Occurrence(NamedTuple):
    """A binding whose value matches a pattern."""

    function: str
    binding: relax.Binding
    match: Match


def find_matches(pattern: DFPattern, mod: IRModule) -> Iterator[Occurrence]:
    """Find every binding of a module whose value matches a pattern.

    Args:
        pattern: The pattern.
        mod: The module to search.

    Returns:
        An iterator over the matches, in order.
    """
    for name, func in relax_functions(mod):
        bindings = [b for b in all_bindings(func) if isinstance(b, relax.VarBinding)]
        values = {binding.var: binding.value for binding in bindings}
        for binding in bindings:
            # A copy would only repeat the match of its source.
            if not isinstance(binding.value, relax.Var):
                match = pattern.extract_matched_expr(binding.var, values)
                if match is not None:
                    yield Occurrence(name, binding, match)


@cache
def _parser() -> Lark:
    grammar = files(str(__package__)).joinpath("text.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", propagate_positions=True, maybe_placeholders=False)


def parse_pattern(text: str) -> TextPattern:
    """Read a pattern in the text form that `weft grep` uses.

    Args:
        text: The pattern.

    Returns:
        The pattern, and its sub-patterns that have `$` names.

    Raises:
        PatternError: If the text is malformed. The message underlines the place.

    Examples:
        >>> count(patterns.parse_pattern("exp(add(_, const))").pattern)
        1
    """
    if len(text) > MAX_LENGTH:
        raise PatternError(f"a pattern has at most {MAX_LENGTH} characters, not {len(text)}")
    reader = _Reader(" ".join(text.splitlines()))
    try:
        tree = _parser().parse(reader.text)
    except UnexpectedInput as error:
        at_end = getattr(getattr(error, "token", None), "type", "") == "$END"
        start = len(reader.text) if at_end else error.pos_in_stream or 0
        message = "the pattern ends too early" if at_end else "cannot read the pattern here"
        example = "a pattern looks like nn.relu(add(matmul(_, const), _))"
        raise PatternError(
            Diagnostic(message, reader.span(start, start + 1), help=example)
        ) from None
    return TextPattern(reader.visit(tree), reader.captures)


class _Attribute(NamedTuple):
    name: Token
    value: Any


class _Reader:
    """Builds a pattern from the parse tree. Each method is named after a rule of the grammar."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.captures: dict[str, DFPattern] = {}
        self._source = Source("<pattern>", text)
        self._sizes: dict[str, tir.Var] = {}
        self._depth = 0

    def span(self, start: int, stop: int) -> Span:
        first, last = (len(self.text[:end].encode(errors="replace")) for end in (start, stop))
        return Span(self._source, 1, first, 1, last)

    def visit(self, tree: Tree[Token]) -> Any:
        self._depth += 1
        try:
            if self._depth > MAX_DEPTH or len(tree.children) > MAX_DEPTH:
                raise PatternError(
                    f"a pattern has at most {MAX_DEPTH} levels, and operands in a call"
                )
            parts = [self.visit(each) if isinstance(each, Tree) else each for each in tree.children]
            return getattr(self, f"_{tree.data}")(*parts)
        except DiagnosticError as error:
            place = None if tree.meta.empty else self.span(tree.meta.start_pos, tree.meta.end_pos)
            raise PatternError(*error.located(place).diagnostics) from None
        finally:
            self._depth -= 1

    _either = staticmethod(language.OrPattern)
    _both = staticmethod(language.AndPattern)
    _deny = staticmethod(language.NotPattern)
    _wildcard = staticmethod(language.WildcardPattern)

    def _definition(self, name: Token, pattern: DFPattern) -> DFPattern:
        if name[1:] in self.captures:
            raise PatternError(f"`{name}` is defined at its first appearance, or not at all")
        self.captures[name[1:]] = pattern
        return pattern

    def _capture(self, name: Token) -> DFPattern:
        return self.captures.setdefault(name[1:], language.WildcardPattern())

    def _item(self, pattern: DFPattern, index: Token) -> DFPattern:
        return language.TupleGetItemPattern(pattern, int(index))

    def _dtype(self, pattern: DFPattern, name: Token) -> DFPattern:
        return pattern.has_dtype(str(name))

    def _shape(self, pattern: DFPattern, *sizes: Any) -> DFPattern:
        return pattern.has_shape(sizes)

    def _number(self, number: Token) -> DFPattern:
        return language.ConstantPattern(self._number_value(number))

    def _tuple(self, *fields: DFPattern) -> DFPattern:
        return language.TuplePattern(fields)

    def _name(self, name: Token) -> DFPattern:
        return _LEAVES[name]() if name in _LEAVES else language.OpPattern(name.removeprefix("R."))

    def _global_function(self, name: Token) -> DFPattern:
        return language.GlobalVarPattern(name[1:])

    def _external_function(self, name: Token) -> DFPattern:
        return language.ExternFuncPattern(name[1:-1])

    def _any_call(self, callee: DFPattern) -> DFPattern:
        return callee(None) if isinstance(callee, language.OpPattern) else callee

    def _call(self, callee: DFPattern, *arguments: Any) -> DFPattern:
        attributes = [each for each in arguments if isinstance(each, _Attribute)]
        operands = [each for each in arguments if not isinstance(each, _Attribute)]
        has_more = bool(operands) and operands[-1] is ...
        operands = operands[:-1] if has_more else operands
        if any(each is ... for each in operands):
            raise PatternError("`...` stands for the remaining operands, so it comes last")
        call = language.CallPattern(
            callee, operands, has_more or (bool(attributes) and not operands)
        )
        if isinstance(callee, language.OpPattern):
            known = [name for name in layout_of(find_operator(callee.name)).names if name != "span"]
            for name in (each.name for each in attributes if each.name not in known):
                fix = did_you_mean(name, known) or f"it has: {', '.join(known) or 'none'}"
                message = f"`{callee.name}` has no attribute `{name}`"
                place = self.span(name.start_pos or 0, name.end_pos or 0)
                raise PatternError(Diagnostic(message, place, help=fix))
        return call.has_attr({str(k): v for k, v in attributes}) if attributes else call

    def _rest(self) -> Any:
        return ...

    _attribute = staticmethod(_Attribute)

    def _number_value(self, number: Token) -> float:
        return int(number) if number.lstrip("-").isdigit() else float(number)

    def _string_value(self, text: Token) -> str:
        return text[1:-1]

    def _word_value(self, word: Token) -> Any:
        return _WORDS.get(word, str(word))

    def _list_value(self, *items: Any) -> tuple[Any, ...]:
        return items

    def _any_size(self) -> None:
        return None

    def _fixed_size(self, size: Token) -> int:
        return int(size)

    def _named_size(self, name: Token) -> tir.Var:
        return self._sizes.setdefault(name, tir.Var(str(name), "int64"))
