"""Build IR from Python: graphs with `BlockBuilder`, and kernels with tensor expressions.

Start with `block_builder.py`, which emits graph bindings and has `normalizer.py` deduce their
struct info. `te/` has tensor expressions. `frames/` has the `IRBuilder`, which the parser drives.
"""

from typing import TYPE_CHECKING

from ..runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from . import te
    from .block_builder import BlockBuilder
    from .frames import IRBuilder
    from .layout import Layout, bijective_layout
    from .specialization import specialize

__all__ = ["BlockBuilder", "IRBuilder", "Layout", "bijective_layout", "specialize", "te"]

_EXPORTS = {
    ".": "te",
    ".block_builder": "BlockBuilder",
    ".frames": "IRBuilder",
    ".layout": "Layout bijective_layout",
    ".specialization": "specialize",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
