"""Completion and signature help. Both work on tokens, since the line is still being typed."""

from __future__ import annotations

import ast
import re
from inspect import Parameter
from typing import Any, NamedTuple

from lsprotocol import types
from pygments.token import Comment, Name, Text

from ..ir import relax
from ..ir.dtype import scalar_dtypes
from ..ir.relax.expr import TENSOR_MEMBERS
from ..parser.ast_queries import Statement
from ..parser.scope import MISSING
from ..printer.lexer import TVMScriptLexer
from . import vocabulary
from .document import Analysis, Cursor
from .symbols import names_for_module

_Kind = types.CompletionItemKind
_MEMBER = re.compile(r"(?<![\w.)\]])([^\W\d][\w.]*)\.\w*$")


class _OpenCall(NamedTuple):
    """The innermost call whose brackets the cursor is in."""

    callee: str
    position: int
    keyword: str | None
    is_directly_inside: bool


class _Context(NamedTuple):
    call: _OpenCall | None
    is_in_string: bool
    is_in_comment: bool


def _context(cursor: Cursor) -> _Context:
    text = cursor.text_before()
    # Each open bracket has the name before it, the number of commas, and the present keyword.
    brackets: list[list[Any]] = []
    previous, token, word = "", Text, ""
    for _, token, word in TVMScriptLexer().get_tokens_unprocessed(text):
        if word.isspace() or token in Comment:
            continue
        if word in ("(", "[", "{"):
            is_call = word == "(" and re.fullmatch(r"@?[\w.]+", previous)
            brackets.append([previous.lstrip("@") if is_call else None, 0, None])
        elif word in (")", "]", "}"):
            brackets = brackets[:-1]
        elif brackets and word == ",":
            brackets[-1][1:] = brackets[-1][1] + 1, None
        elif brackets and word.startswith("=") and not word.startswith("=="):
            brackets[-1][2] = previous
        is_dotted = previous.endswith(".") or (word == "." and previous[-1:].isalnum())
        previous = previous + word if is_dotted and (token in Name or word == ".") else word
    calls = [
        _OpenCall(each[0], each[1], each[2], each is brackets[-1]) for each in brackets if each[0]
    ]
    is_open_string = word[:1] in "\"'" and word != "" and (len(word) == 1 or word[-1] != word[0])
    return _Context(calls[-1] if calls else None, is_open_string, token in Comment)


def completions(analysis: Analysis, cursor: Cursor) -> list[types.CompletionItem]:
    """The members of a namespace, a module or a tensor; dtypes; and a call's keywords."""
    call, is_in_string, is_in_comment = _context(cursor)
    if is_in_comment:
        return []
    if not is_in_string and (found := _MEMBER.search(cursor.text_before().rpartition("\n")[2])):
        return _members(analysis, cursor, found[1])
    if call is None or not call.is_directly_inside:
        return []
    listed = _callee(analysis, cursor, call.callee)[0] or []
    if is_in_string:
        index = _active(listed, call)
        name = call.keyword or ("" if index is None else listed[index].name)
        names = scalar_dtypes() if listed and "dtype" in name else ()
        return [types.CompletionItem(each, kind=_Kind.EnumMember) for each in names]
    later = listed[call.position :] if call.keyword is None else []
    named = (each for each in later if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
    return [types.CompletionItem(f"{each.name}=", kind=_Kind.Property) for each in named]


def _members(analysis: Analysis, cursor: Cursor, owner: str) -> list[types.CompletionItem]:
    if functions := _module_functions(analysis, cursor, owner):
        return [
            types.CompletionItem(name, kind=_Kind.Method, detail=_written_heading(name, node))
            for name, node in functions.items()
        ]
    if _is_tensor(analysis, cursor, owner):
        members = {name: getattr(relax.Expr, name) for name in sorted(TENSOR_MEMBERS)}
    elif vocabulary.is_namespace(namespace := vocabulary.resolve(analysis, owner)):
        members = vocabulary.members(namespace)
    else:
        return []
    return [
        types.CompletionItem(name, kind=_Kind.Module)
        if vocabulary.is_namespace(value)
        else types.CompletionItem(
            name,
            kind=_Kind.Function if callable(value) else _Kind.Property,
            detail=vocabulary.heading(f"{owner}.{name}", value).replace("(self, ", "("),
            documentation=_markdown(vocabulary.documentation(value)),
        )
        for name, value in members.items()
    ]


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


def _module_functions(analysis: Analysis, cursor: Cursor, owner: str) -> dict[str, ast.FunctionDef]:
    """The functions of the module around the cursor, if `owner` is a name for that module."""
    script = analysis.script_at(cursor)
    module: Statement | None = script and script.module
    if script is None or module is None or owner not in {"cls", *names_for_module(script)}:
        return {}
    nodes = (each.node for each in module.body())
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}


def _written_heading(name: str, function: ast.FunctionDef) -> str:
    return f"{name}({', '.join(map(ast.unparse, function.args.args))})"


def _is_tensor(analysis: Analysis, cursor: Cursor, name: str) -> bool:
    earlier = (
        value
        for span, value in reversed(analysis.reading.index)
        if span.source is cursor.source and span.line < cursor.line and isinstance(value, relax.Var)
    )
    var = next((each for each in earlier if each.name_hint == name), None)
    return var is not None and isinstance(var.struct_info, relax.TensorStructInfo)


def _callee(
    analysis: Analysis, cursor: Cursor, name: str
) -> tuple[list[Parameter] | None, list[str], str]:
    """The parameters of a function that a script calls, their labels, and its documentation."""
    owner, _, last = name.rpartition(".")
    if (function := _module_functions(analysis, cursor, owner).get(last)) is not None:
        written = function.args.args
        listed = [Parameter(each.arg, Parameter.POSITIONAL_ONLY) for each in written]
        return listed, [*map(ast.unparse, written)], ast.get_docstring(function) or ""
    value, skipped = vocabulary.resolve(analysis, name), 0
    if value is MISSING and last in TENSOR_MEMBERS and _is_tensor(analysis, cursor, owner):
        value, skipped = getattr(relax.Expr, last), 1
    listed = None if value is MISSING else vocabulary.parameters(value)
    listed = listed and listed[skipped:]
    return listed, [*map(str, listed or ())], vocabulary.documentation(value)


def _active(listed: list[Parameter], call: _OpenCall) -> int | None:
    """The index of the parameter that is being typed."""
    for index, each in enumerate(listed):
        if call.keyword is not None:
            if each.name == call.keyword:
                return index
        elif each.kind is each.VAR_POSITIONAL or index == call.position:
            return index
    return None


def signature_help(analysis: Analysis, cursor: Cursor) -> types.SignatureHelp | None:
    """The parameters of the call that the cursor is in, with the present one marked."""
    call = _context(cursor).call
    if call is None:
        return None
    listed, labels, documentation = _callee(analysis, cursor, call.callee)
    if listed is None:
        return None
    text, parameters = f"{call.callee}(", []
    for label in labels:
        text += ", " if parameters else ""
        place = analysis.width(text), analysis.width(text + label)
        parameters.append(types.ParameterInformation(place))
        text += label
    signature = types.SignatureInformation(text + ")", _markdown(documentation), parameters)
    active = _active(listed, call)
    return types.SignatureHelp([signature], 0, len(listed) if active is None else active)
