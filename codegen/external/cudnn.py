"""Offload convolutions, with a bias and a ReLU, to cuDNN."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...passes.graph.fusion.fuse_by_pattern import FusionPattern
from ...runtime.external import ExternalModule
from ...runtime.external.epilogue import as_fused
from .epilogues import epilogue_patterns, has_even_padding, has_layouts
from .partition import OffloadError, Partition


def patterns() -> list[FusionPattern]:
    return epilogue_patterns("cudnn", "nn.conv2d", _takes_conv2d, ["nn.relu"])


def _takes_conv2d(call: Any) -> bool:
    is_float = call.struct_info.dtype in ("float16", "float32")
    return is_float and has_layouts(call, ("NCHW", "NHWC")) and has_even_padding(call)


def compile_partition(partition: Partition, options: Mapping[str, Any]) -> ExternalModule:
    """Descriptors are made when the program runs, so compiling needs neither cuDNN nor a GPU."""
    graph, _ = partition.to_graph()
    for node in graph.nodes:
        fused = as_fused(node, graph)
        if (fused.op, fused.residual, fused.activation or "nn.relu") != (
            "nn.conv2d",
            None,
            "nn.relu",
        ):
            raise OffloadError(f"the cuDNN back end cannot run `{node.name}`")
    return partition.as_graph_module("cudnn")
