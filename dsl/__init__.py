"""TVMScript: the namespaces `I`, `R` and `T`, their decorators, and `parse`.

`ir.py` is `I`, `relax/` is `R`, and `tir/` is `T`. Their functions build IR through the frames of
`weft.builder`, and `weft.parser` calls them as it reads a script. Start with `relax/functions.py`
or `tir/functions.py`, which have the decorators.
"""

from typing import TYPE_CHECKING

from ..runtime.lazy_imports import lazy_imports
from . import ir as I
from . import relax as R
from . import tir as T
from .ir import ir_module
from .relax import function
from .tir import prim_func

if TYPE_CHECKING:
    from ..builder.frames import IRBuilder
    from ..parser import ParseError
    from ..parser.text import Definition, Reading
    from .text import parse, parse_definitions, read

__all__ = [
    "Definition",
    "I",
    "IRBuilder",
    "ParseError",
    "R",
    "Reading",
    "T",
    "function",
    "ir_module",
    "parse",
    "parse_definitions",
    "prim_func",
    "read",
]

_EXPORTS = {
    "..builder.frames": "IRBuilder",
    "..parser": "ParseError",
    "..parser.text": "Definition Reading",
    ".text": "parse parse_definitions read",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
