"""A Pygments lexer for TVMScript, registered as "tvmscript".

Beyond Python's tokens it tells apart operators, struct info, symbolic sizes and buffers.
Its token types refine the standard ones, so every Pygments style can colour them.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator
from typing import Any

from pygments.lexer import Lexer
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

OPERATOR = Name.Function.Operator
"""The token type of operators, such as `R.nn.relu` and `T.exp`."""
STRUCT_INFO = Keyword.Type
"""The token type of annotations, such as `R.Tensor`, `T.Buffer` and `T.float32`."""
STRUCTURE = Name.Builtin
"""The token type of structural names, such as `R.dataflow`, `T.grid` and `T.axis.remap`."""
SYMBOLIC_SIZE = Name.Constant.Size
BUFFER = Name.Variable.Buffer

_TOKEN = re.compile(
    r"""
      (?P<space>\s+)
    | (?P<string>[rbfuRBFU]{0,2}(?:
          \"\"\"[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:\"\"\")?
        | '''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:''')?
        | "[^"\\\n]*(?:\\.[^"\\\n]*)*"?
        | '[^'\\\n]*(?:\\.[^'\\\n]*)*'?))
    | (?P<name>[^\W\d]\w*(?:\.[^\W\d]\w*)*)
    | (?P<punctuation>[][(){},:;])
    | (?P<number>\.?\d(?:[eE][-+]|[\w.])*)
    | (?P<comment>\#[^\n]*)
    | (?P<decorator>@[\w.]+)
    | (?P<operator>[-+*/%<>=!&|^~@.]+)
    | (?P<other>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_PLAIN_TOKENS = {
    "space": Text.Whitespace,
    "punctuation": Punctuation,
    "number": Number,
    "comment": Comment.Single,
    "decorator": Name.Decorator,
    "operator": Operator,
    "other": Text,
}
_NAMESPACES = frozenset(("I", "R", "T"))
_TYPE = re.compile(
    r"Tensor|Shape|Tuple|Callable|Prim|Object|Any|Buffer|handle|let|bool|void|(u?int|b?float)\d\w*"
)
_STRUCTURE = re.compile(
    r"dataflow|output|match_cast|grid|serial|parallel|vectorized|unroll|thread_binding|axis\..*"
    r"|s?block|init|reads|writes|\w*attrs?|module_\w+|\w*_buffer|allocate\w*|realize|\w+_thread"
)
_DECLARES_BUFFER = re.compile(r"\s*[:=]\s*T\.(?:Buffer|\w+_buffer|alloc_\w+)\b")
_DECLARES_SIZE = re.compile(
    r"(?:\s*,\s*\w+){0,16}\s*=\s*(?:T\.u?int\d+\(\s*(?:\)|is_size_var)|T\.var\(|TypeVar\()"
)
_SHAPED = frozenset(("R.Tensor", "R.Shape", "T.Buffer"))
_WORD_OPERATORS = frozenset(("and", "or", "not", "in", "is"))


class TVMScriptLexer(Lexer):
    """Highlights every dialect of TVMScript."""

    name = "TVMScript"
    aliases = ["tvmscript", "weft"]  # noqa: RUF012
    mimetypes = ["text/x-tvmscript"]  # noqa: RUF012

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        declared: dict[str, Any] = {}
        # The name before each open bracket.
        openers: list[str] = []
        previous = ""
        for match in _TOKEN.finditer(text):
            kind, value, start = match.lastgroup or "other", match.group(), match.start()
            if kind == "name":
                yield from _name_tokens(match, previous, declared)
            elif kind == "string":
                in_shape = len(openers) > 1 and openers[-2] in _SHAPED and openers[-1] == "("
                yield start, SYMBOLIC_SIZE if in_shape else String, value
            else:
                yield start, _PLAIN_TOKENS[kind], value
                if value in "([{":
                    openers.append(previous)
                elif value in ")]}" and openers:
                    openers.pop()
                elif kind == "decorator":
                    # Buffers end with their kernel; sizes may be declared for a whole module.
                    declared = {k: v for k, v in declared.items() if v is SYMBOLIC_SIZE}
            if kind != "space":
                previous = value


def _name_tokens(
    match: re.Match[str], previous: str, declared: dict[str, Any]
) -> Iterator[tuple[int, Any, str]]:
    start, name = match.start(), match.group()
    first, dot, rest = name.partition(".")
    if dot and first in _NAMESPACES:
        yield start, _vocabulary_token(name, rest), name
        return
    if _DECLARES_BUFFER.match(match.string, match.end()):
        declared[name] = BUFFER
    elif _DECLARES_SIZE.match(match.string, match.end()):
        declared[name] = SYMBOLIC_SIZE
    yield start, declared.get(first) or _python_token(first, previous), first
    if dot:
        yield start + len(first), Operator, dot
        yield start + len(first) + 1, Name.Function if first == "cls" else Name, rest


def _vocabulary_token(name: str, member: str) -> Any:
    if _TYPE.fullmatch(member):
        return STRUCT_INFO
    return STRUCTURE if name == "T.where" or _STRUCTURE.fullmatch(member) else OPERATOR


def _python_token(name: str, previous: str) -> Any:
    if previous in ("def", "class"):
        return Name.Function if previous == "def" else Name.Class
    if name in _WORD_OPERATORS:
        return Operator.Word
    if keyword.iskeyword(name):
        return Keyword.Constant if name[0].isupper() else Keyword
    return STRUCTURE if name == "range" else Name
