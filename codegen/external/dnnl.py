"""Offload float32 convolutions, matrix products and max pooling to oneDNN."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...passes.graph.fusion.fuse_by_pattern import FusionPattern, PatternCheckContext
from ...passes.patterns import is_op, wildcard
from ...runtime.external import ExternalModule
from ...runtime.external.dnnl_api import ACTIVATIONS
from ...runtime.external.epilogue import output_layout
from .epilogues import epilogue_patterns, is_plain_window, is_uniform
from .partition import Partition


def patterns() -> list[FusionPattern]:
    activations = list(ACTIVATIONS)
    # Pooling is here so that a network's trunk stays one partition, in oneDNN's own layout.
    pooling = FusionPattern("dnnl.max_pool2d", is_op("nn.max_pool2d")(wildcard()), {}, _takes_pool)
    return [
        *epilogue_patterns("dnnl", "nn.conv2d", _takes_conv2d, activations, residual=True),
        *epilogue_patterns("dnnl", "matmul", _takes_matmul, activations, residual=True),
        pooling,
    ]


def _is_plain_image(call: Any, layout: str) -> bool:
    layouts = layout, output_layout(call.op.attributes())
    is_plain = all(sorted(each) == sorted("NCHW") for each in layouts)
    return is_plain and call.struct_info.dtype == "float32"


def _takes_conv2d(call: Any) -> bool:
    is_plain_kernel = sorted(call.attrs.kernel_layout) == sorted("OIHW")
    return is_plain_kernel and _is_plain_image(call, call.attrs.data_layout)


def _takes_matmul(call: Any) -> bool:
    ranks = [each.struct_info.ndim for each in call.args]
    return call.struct_info.dtype == "float32" and min(ranks) >= 2 and max(ranks) <= 6


def _takes_pool(context: PatternCheckContext) -> bool:
    call = context.matched_expr
    is_plain = is_uniform(call, *call.args) and _is_plain_image(call, call.attrs.layout)
    return is_plain and is_plain_window(call)


def compile_partition(partition: Partition, options: Mapping[str, Any]) -> ExternalModule:
    """Primitives are made when the program runs, for its machine and its shapes."""
    return partition.as_graph_module("dnnl")
