"""The run-time side of the KV caches of `weft.nn`, under TVM's `vm.builtin.*` names.

`growing` is the simple cache of `nn.KVCache`. For the paged cache, start with `layout`, which
says what the compiled code reads; `paged` keeps the sequences and writes each step's plan.
"""

from collections.abc import Callable
from typing import Any

from . import growing, paged
from .paged import PagedState, state_of

__all__ = ["FUNCTIONS", "PagedState", "state_of"]

FUNCTIONS: dict[str, Callable[..., Any]] = {**growing.FUNCTIONS, **paged.FUNCTIONS}
