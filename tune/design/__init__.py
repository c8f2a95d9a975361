"""Search spaces that are composed of rules, as those of TVM's meta-schedule are.

Start with `space.py`, which applies the rules of `rules.py` and `tiling.py` to each block.
`postprocessors.py` finishes a schedule once its draws are known, and `mutators.py` changes a draw.
"""

from .mutators import (
    MutateComputeLocation,
    MutateParallel,
    MutateThreadBinding,
    MutateTileSize,
    MutateUnroll,
    Mutator,
)
from .postprocessors import (
    DisallowDynamicLoop,
    Postproc,
    RewriteCooperativeFetch,
    RewriteParallelVectorizeUnroll,
    RewriteReductionBlock,
    RewriteTensorize,
    RewriteUnboundBlock,
    VerifyGPUCode,
)
from .rules import (
    AddRFactor,
    ApplyCustomRule,
    AutoBind,
    AutoInline,
    CrossThreadReduction,
    InlineConstantScalars,
    ParallelizeVectorizeUnroll,
    RandomComputeLocation,
    ScheduleRule,
)
from .space import DesignSpace, default_mutators, default_postprocs, default_rules
from .tiling import (
    MultiLevelTiling,
    MultiLevelTilingWideVector,
    MultiLevelTilingWithIntrin,
    ReuseType,
)

__all__ = [
    "AddRFactor",
    "ApplyCustomRule",
    "AutoBind",
    "AutoInline",
    "CrossThreadReduction",
    "DesignSpace",
    "DisallowDynamicLoop",
    "InlineConstantScalars",
    "MultiLevelTiling",
    "MultiLevelTilingWideVector",
    "MultiLevelTilingWithIntrin",
    "MutateComputeLocation",
    "MutateParallel",
    "MutateThreadBinding",
    "MutateTileSize",
    "MutateUnroll",
    "Mutator",
    "ParallelizeVectorizeUnroll",
    "Postproc",
    "RandomComputeLocation",
    "ReuseType",
    "RewriteCooperativeFetch",
    "RewriteParallelVectorizeUnroll",
    "RewriteReductionBlock",
    "RewriteTensorize",
    "RewriteUnboundBlock",
    "ScheduleRule",
    "VerifyGPUCode",
    "default_mutators",
    "default_postprocs",
    "default_rules",
]
