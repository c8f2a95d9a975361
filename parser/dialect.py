"""Detect which dialect of TVMScript a text is written in."""

from __future__ import annotations

import re
from collections import Counter

from ..builder.frames.core import Dialect
from ..ir import Diagnostic, IRError
from ..ir.diagnostic import did_you_mean

_IMPORT = r"""^[ \t]*(?:\#[ \t]*)?(?:
    from[ \t]+tvm\.script(?:\.parser|\.ir_builder)?[ \t]+import
        (?:[ \t][\w \t,]*?|[ \t]*\([\w\s,]{0,200}?)\b
  | (?:from|import)[ \t]+tvm\.script\.(?:parser\.)?
)tir(x?)\b"""

_SIGNS = r"""
    (?P<classic> \#[ ]with[ ]T\.block\( | \.(?:block|block_attr|allocate|allocate_const|realize
        |LetStmt|preflattened_buffer|buffer_decl|ret)\( | \b(?:out_sinfo|sinfo_args)[ ]*=
        | "tir\.\w )
  | (?P<current> \#[ ]with[ ]T\.sblock\( | \.(?:sblock\w*|alloc_local|alloc_shared|bind
        |local_scalar|alloc_scalar|break_loop|continue_loop)\( | T\.let\b(?!\() | @T\.inline\b
        | \b(?:s_tir|out_ty|ty_args)[ ]*= | "tirx\.\w | \bR\.Any\b )
  | \#[^\n]* | \"\"\"[^"]*\"\"\"
"""


def check_dialect(dialect: str | None) -> Dialect | None:
    if dialect is None or dialect in ("classic", "current"):
        return dialect
    help = did_you_mean(str(dialect), ("classic", "current"))
    raise IRError(Diagnostic(f'the dialect is "classic" or "current", not {dialect!r}', help=help))


def dialect_evidence(text: str) -> Counter[str]:
    """Count the imports and the dialect-specific names that point to each dialect."""
    return _import_signs(text) + _name_signs(text)


def dialect_of_evidence(*scopes: Counter[str]) -> Dialect | None:
    """Choose the dialect that the imports agree on, or else the one with more specific names.

    The first scope with evidence decides: a cell first, and then its whole document.
    """
    for signs in scopes:
        if bool(signs["tir"]) != bool(signs["tirx"]):
            return "current" if signs["tirx"] else "classic"
    for signs in scopes:
        if signs["classic"] or signs["current"]:
            return "current" if signs["current"] > signs["classic"] else "classic"
    return None


def _import_signs(text: str) -> Counter[str]:
    return Counter(f"tir{x}" for x in re.findall(_IMPORT, text, re.MULTILINE | re.VERBOSE))


def _name_signs(text: str) -> Counter[str]:
    return Counter(sign.lastgroup or "" for sign in re.finditer(_SIGNS, text, re.VERBOSE))


def dialect_of_imports(text: str) -> Dialect | None:
    """The dialect of the imports and import comments, if they agree on one."""
    return dialect_of_evidence(_import_signs(text))


def dialect_of_names(text: str) -> Dialect | None:
    """Choose the dialect that more of the text's dialect-specific names belong to."""
    return dialect_of_evidence(_name_signs(text))
