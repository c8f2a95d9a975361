"""Read Relay's text into a syntax tree."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import lark

from ...ir import Diagnostic, DiagnosticError, Source, Span
from ...ir.dtype import canonical_dtype

_COMMENT = r"//.*|/\*.*?(?:\*/|$)|^(?:(?!/\*).)*?\*/"
"""Matches a comment within one line, which may hold only one end of a block comment."""
MAX_CHARACTERS = 16_000_000
"""The longest program, not counting the metadata section."""

_INFIX = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
    "==": "equal",
    "!=": "not_equal",
}
_UNKNOWN = "?"
_NAMED_VALUES = {"True": True, "False": False, "None": None, "nullptr": None}
_UNSUPPORTED = {
    r"\bmatch\??\s*\(": "algebraic data types and `match`",
    r"\bdef @[\w.]+\[": "functions with type parameters",
    r"\b(?:List|Option|Tree|tensor_\w+_t)\[": "algebraic data types",
}


class RelayError(DiagnosticError):
    """A Relay program cannot be read or translated."""


class TensorType(NamedTuple):
    shape: tuple[int | None, ...]
    """None stands for `?`."""
    dtype: str


class TupleType(NamedTuple):
    fields: tuple[Any, ...]


class FunctionType(NamedTuple):
    params: tuple[Any, ...]
    result: Any


class Local(NamedTuple):
    """`%x`. Whether `%x.0` is a name or a field of `%x` depends on what is in scope."""

    name: str
    span: Span


class Global(NamedTuple):
    name: str
    span: Span


class OperatorName(NamedTuple):
    name: str
    span: Span


class Literal(NamedTuple):
    value: Any
    dtype: str


class Meta(NamedTuple):
    kind: str
    position: int
    type: TensorType | None
    span: Span


class Tuple(NamedTuple):
    fields: tuple[Any, ...]


class Field(NamedTuple):
    value: Any
    position: int
    span: Span


class Attribute(NamedTuple):
    name: str
    value: Any


class Call(NamedTuple):
    callee: Any
    args: tuple[Any, ...]
    attributes: dict[str, Any]
    span: Span


class Binding(NamedTuple):
    """A `let`, a graph binding, or without a value a parameter or a free variable."""

    name: str
    type: Any
    value: Any
    span: Span


class Body(NamedTuple):
    items: tuple[Any, ...]


class Function(NamedTuple):
    params: tuple[Binding, ...]
    result: Any
    body: Body
    span: Span


class If(NamedTuple):
    condition: Any
    branches: tuple[Any, Any]
    span: Span


class Program(NamedTuple):
    functions: dict[str, Function]
    operators: list[OperatorName]
    """Each use of an operator."""
    metadata: str
    """The JSON of the metadata section, if there is one."""
    size: int
    """The length of the program in characters, without the metadata section."""


def descendants(node: Any) -> Iterator[Any]:
    """The parts of a syntax tree, at any depth."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        if isinstance(current, tuple) and not isinstance(current, Span):
            pending += current


def _read_number(text: str) -> Literal:
    digits, kind, bits = re.findall(r"^(-?inf|-?nan|.+?)(?:([fiuh])(\d*))?$", text)[0]
    if kind in ("f", "h") or (not kind and not digits.lstrip("-").isdecimal()):
        return Literal(float(digits), "float16" if kind == "h" else f"float{bits or 32}")
    return Literal(int(digits), f"{'uint' if kind == 'u' else 'int'}{bits or 32}")


def _present(parts: Any) -> tuple[Any, ...]:
    return tuple(part for part in parts if part is not None)


class _Builder:
    """Makes the node of each of the grammar's rules, as the rule is reduced."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.operators: list[OperatorName] = []

    def span(self, token: Any) -> Span:
        line = self.source.line(token.line) or ""
        start, stop = token.column - 1, token.column - 1 + len(token.value.partition(" ")[0])
        if not line.isascii():
            start, stop = (len(line[:each].encode(errors="replace")) for each in (start, stop))
        return Span(self.source, token.line, start, token.line, stop)

    def definitions(self, *definitions: tuple[Any, Function]) -> dict[str, Function]:
        functions: dict[str, Function] = {}
        for token, function in definitions:
            if functions.setdefault(token[1:], function) is not function:
                raise RelayError(Diagnostic(f"{token} is defined twice", function.span))
        return functions

    def expression(self, body: Body) -> dict[str, Function]:
        """A lone expression is `main`, with its free variables as parameters."""
        if not body.items:
            raise RelayError(f"{self.source.name} holds no Relay program")
        if len(body.items) == 1 and isinstance(body.items[0], Function):
            return {"main": body.items[0]}
        free = [each for each in body.items if isinstance(each, Binding) and each.value is None]
        rest = [
            each for each in body.items if not isinstance(each, Binding) or each.value is not None
        ]
        start = Span(self.source, 1, 0, 1, 1)
        return {"main": Function(tuple(free), None, Body(tuple(rest)), start)}

    def definition(self, name: Any, signature: Any, body: Body) -> tuple[Any, Function]:
        return name, self.function(name, signature, body)

    def function(self, keyword: Any, signature: Any, body: Body) -> Function:
        return Function(signature[0], signature[1], body, self.span(keyword))

    def signature(self, *parts: Any) -> tuple[Any, Any]:
        return tuple(each for each in parts[:-1] if isinstance(each, Binding)), parts[-1]

    def parameter(self, name: Any, type: Any = None) -> Any:
        return None if isinstance(name, Attribute) else self.let(name, type, None)

    free_var = parameter

    def let(self, name: Any, type: Any, value: Any) -> Binding:
        return Binding(name[1:], type, value, self.span(name))

    def alias(self, name: Any, value: Any) -> Binding:
        return self.let(name, None, value)

    def body(self, *items: Any) -> Body:
        return Body(items)

    def infix(self, value: Any, *rest: Any) -> Any:
        for sign, operand in zip(rest[::2], rest[1::2], strict=True):
            operator = OperatorName(_INFIX[sign], self.span(sign))
            value = Call(operator, (value, operand), {}, operator.span)
        return value

    def field(self, value: Any, token: Any) -> Field:
        return Field(value, int(token[1:]), self.span(token))

    def arguments(self, *parts: Any) -> tuple[Any, ...]:
        return _present(parts)

    def call(self, callee: Any, arguments: tuple[Any, ...]) -> Call:
        bracket, *parts = arguments
        operands = tuple(each for each in parts if not isinstance(each, Attribute))
        attributes = dict(each for each in parts if isinstance(each, Attribute))
        is_named = isinstance(callee, (OperatorName, Global, Local))
        return Call(callee, operands, attributes, callee.span if is_named else self.span(bracket))

    def local(self, token: Any) -> Local:
        return Local(token[1:], self.span(token))

    def global_name(self, token: Any) -> Global:
        return Global(token[1:], self.span(token))

    def name(self, token: Any) -> Any:
        if token in ("True", "False"):
            return Literal(token == "True", "bool")
        self.operators.append(OperatorName(str(token), self.span(token)))
        return self.operators[-1]

    def number(self, token: Any) -> Literal:
        return _read_number(token)

    def meta(self, token: Any) -> Meta:
        kind, position, *_ = re.findall(r"\[([\w.]+)\]", token)
        typed = re.search(r"ty=Tensor\[\(([\w, ]*)\), (\w+)", token)
        sizes = (
            [_read_number(each).value for each in typed[1].replace(",", " ").split()]
            if typed
            else []
        )
        described = TensorType(tuple(sizes), canonical_dtype(typed[2])) if typed else None
        return Meta(kind, int(position), described, self.span(token))

    def tuple_value(self, *fields: Any) -> Tuple:
        return Tuple(_present(fields))

    def choice(self, keyword: Any, condition: Any, first: Any, second: Any) -> If:
        return If(condition, (first, second), self.span(keyword))

    def attribute(self, name: Any, value: Any) -> Attribute:
        return Attribute(str(name), value)

    def number_value(self, token: Any) -> Any:
        return _read_number(token).value

    def string_value(self, token: Any) -> str:
        return re.sub(r"\\(.)", r"\1", token[1:-1])

    def name_value(self, token: Any) -> Any:
        return _NAMED_VALUES.get(token, str(token))

    def list_value(self, *values: Any) -> list[Any]:
        return list(_present(values))

    def opaque_value(self, *_: Any) -> None:
        return None

    def unknown_size(self, *_: Any) -> str:
        return _UNKNOWN

    def tensor_type(self, *parts: Any) -> TensorType:
        *sizes, dtype = parts
        for size in sizes:
            if size != _UNKNOWN and size is not None and (type(size) is not int or size < 0):
                raise RelayError(Diagnostic(f"{size} is not a size", self.span(dtype)))
        shape = [None if size == _UNKNOWN else size for size in _present(sizes)]
        return TensorType((*shape,), self.scalar_type(dtype).dtype)

    def scalar_type(self, dtype: Any) -> TensorType:
        try:
            return TensorType((), canonical_dtype(str(dtype)))
        except DiagnosticError as error:
            raise RelayError(*error.located(self.span(dtype)).diagnostics) from None

    def tuple_type(self, *fields: Any) -> TupleType:
        return TupleType(_present(fields))

    def function_type(self, keyword: Any, *types: Any) -> FunctionType:
        return FunctionType(_present(types[:-1]), types[-1])


@cache
def _parser() -> lark.Lark:
    grammar = files(__package__ or "").joinpath("relay.lark").read_text("utf-8")
    return lark.Lark(grammar, parser="lalr", maybe_placeholders=True)


def _build(tree: lark.Tree, builder: _Builder) -> Any:
    """Reduce a parse tree from its leaves up, without recursion."""
    built: dict[int, Any] = {}
    for node in tree.iter_subtrees():
        parts = [
            built.pop(id(each)) if isinstance(each, lark.Tree) else each for each in node.children
        ]
        built[id(node)] = getattr(builder, node.data)(*parts)
    return built[id(tree)]


def read_program(text: str, name: str) -> Program:
    """Parse a Relay module, function or expression."""
    code, _, metadata = text.partition("#[metadata]")
    if len(code) > MAX_CHARACTERS:
        raise RelayError(f"{name} is past the limit of {MAX_CHARACTERS:,} characters")
    code = re.sub(r"\r\n?", "\n", code)
    builder = _Builder(Source(name, code, comment=_COMMENT))
    try:
        functions = _build(_parser().parse(code), builder)
    except lark.UnexpectedInput as error:
        raise RelayError(_syntax_fault(error, builder.source)) from None
    except ValueError as error:
        raise RelayError(f"{name} has a malformed number: {str(error)[:100]}") from None
    return Program(functions, builder.operators, metadata.strip(), len(code))


def _syntax_fault(error: Any, source: Source) -> Diagnostic:
    token = getattr(error, "token", None)
    number, column = max(error.line or 1, 1), max(error.column or 1, 1) - 1
    line = source.line(number) or ""
    start = len(line[:column].encode(errors="replace"))
    span = Span(source, number, start, number, start + 1)
    for pattern, feature in _UNSUPPORTED.items():
        if re.search(pattern, line):
            return Diagnostic(f"Weft does not translate Relay's {feature}", span)
    if token is not None and token.type == "$END":
        return Diagnostic("the Relay text ends too early", span, help="is the file cut short?")
    return Diagnostic(
        f"this is not Relay: unexpected {str(token or line[column:][:1])[:40]!r}", span
    )
