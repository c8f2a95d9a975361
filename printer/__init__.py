"""Print IR as TVMScript that parses back to an equal value, as plain or highlighted text.

Printing has two stages. `top_level.py` and the files for each kind of node, such as `statements.py`
and `graph_values.py`, build a document tree (`doc.py`). `line_breaking.py` then turns the tree into
lines. Start with `text.py`, which runs both. `display.py` adds colour.
"""

from typing import TYPE_CHECKING

from ..runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from .display import highlight, show, to_html
    from .lexer import TVMScriptLexer
    from .options import Options, PrintError
    from .text import describe, describe_difference, script
    from .tree_dump import dump_ast

__all__ = [
    "Options",
    "PrintError",
    "TVMScriptLexer",
    "describe",
    "describe_difference",
    "dump_ast",
    "highlight",
    "script",
    "show",
    "to_html",
]

_EXPORTS = {
    ".display": "highlight show to_html",
    ".lexer": "TVMScriptLexer",
    ".options": "Options PrintError",
    ".text": "describe describe_difference script",
    ".tree_dump": "dump_ast",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
