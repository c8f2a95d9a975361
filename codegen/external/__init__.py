"""Hand parts of a graph to other libraries and compilers.

Start with `offload.py`, which partitions a module. `registry.py` lists the back ends, and `dnnl.py`
is a short example of one.
"""

from typing import TYPE_CHECKING

from ...runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from .epilogues import epilogue_patterns
    from .offload import RunCodegen, partition_for
    from .partition import OffloadError, Partition
    from .registry import (
        get_pattern,
        get_patterns_with_prefix,
        register_codegen,
        register_patterns,
        remove_patterns,
    )

__all__ = [
    "OffloadError",
    "Partition",
    "RunCodegen",
    "epilogue_patterns",
    "get_pattern",
    "get_patterns_with_prefix",
    "partition_for",
    "register_codegen",
    "register_patterns",
    "remove_patterns",
]

_EXPORTS = {
    ".epilogues": "epilogue_patterns",
    ".offload": "RunCodegen partition_for",
    ".partition": "OffloadError Partition",
    ".registry": """get_pattern get_patterns_with_prefix register_codegen register_patterns
        remove_patterns""",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
