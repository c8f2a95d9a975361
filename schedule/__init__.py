"""Schedules: checked rewrites of loop nests, their traces, and the default rules for each target.

Start with `schedule.py`. Each of its methods calls a function in `primitives/`, which checks
legality and rebuilds the function through `loop_tree.py`. `trace.py` records the calls, and
`rules/` chooses them automatically.
"""

from .block_info import (
    BlockInfo,
    IterInfo,
    get_block_info,
    has_block,
    is_output_block,
    normalize_prim_func,
    try_inline,
    try_inline_contiguous_spatial,
)
from .errors import ScheduleError
from .handles import BlockRV, ExprRV, LoopRV
from .intrinsic_tiling import tile_with_tensor_intrin
from .intrinsics import TensorIntrin
from .schedule import Schedule
from .trace import Instruction, Trace

__all__ = [
    "BlockInfo",
    "BlockRV",
    "ExprRV",
    "Instruction",
    "IterInfo",
    "LoopRV",
    "Schedule",
    "ScheduleError",
    "TensorIntrin",
    "Trace",
    "get_block_info",
    "has_block",
    "is_output_block",
    "normalize_prim_func",
    "tile_with_tensor_intrin",
    "try_inline",
    "try_inline_contiguous_spatial",
]
