"""Offload to TensorRT for RTX, whose builder needs no GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...ir import Diagnostic, relax
from ...passes.graph.fusion.fuse_by_pattern import FusionPattern, PatternCheckContext
from ...passes.patterns import is_op
from ...runtime.external import ExternalModule, Graph
from ...runtime.external.graph import evaluate_size, names_in
from ...runtime.external.tensorrt import library, logger, tensor_name
from .epilogues import has_layouts, is_plain_window, is_uniform, sizes_of
from .partition import OffloadError, Partition
from .tensorrt_layers import LAYERS, Network, reshape_code

_GREATEST_RANK = 8


def patterns() -> list[FusionPattern]:
    """One pattern for each operator: TensorRT does its own fusion."""
    return [FusionPattern(f"tensorrt.{name}", is_op(name)(None), {}, _takes) for name in LAYERS]


def _takes(context: PatternCheckContext) -> bool:
    call = context.matched_expr
    infos = [each.struct_info for each in call.args]
    if call.op.name == "concat":
        operands = [relax.Var("field", info) for info in infos[0].fields]
    else:
        operands = [a for a in call.args if isinstance(a.struct_info, relax.TensorStructInfo)]
    if not is_uniform(call, *operands) or call.struct_info.dtype not in ("float16", "float32"):
        return False
    shapes = [sizes_of(each) for each in operands]
    return max(map(len, (*shapes, sizes_of(call)))) <= _GREATEST_RANK and _fits(call, shapes)


def _fits(call: Any, shapes: list[list[Any]]) -> bool:
    """Whether the operator's layer can do what these attributes and shapes ask."""
    match call.op.name:
        case "nn.conv2d":
            is_known = all(isinstance(size, int) for size in (shapes[0][1], *shapes[1]))
            return has_layouts(call, ("NCHW",)) and is_known
        case "nn.max_pool2d" | "nn.avg_pool2d":
            layouts = {call.attrs.layout, call.attrs.out_layout or "NCHW"}
            return layouts == {"NCHW"} and is_plain_window(call)
        case "matmul":
            return min(map(len, shapes)) >= 2
        case "reshape":
            return reshape_code(shapes[0], sizes_of(call)).count(-1) <= 1
        case "concat":
            return call.attrs.axis is not None
        case _:
            return bool(shapes[0]) or len(shapes) > 1


def compile_partition(partition: Partition, options: Mapping[str, Any]) -> ExternalModule:
    """The options are "sm", and "sizes": the least, usual and greatest value of each name."""
    if set(options) - {"sizes", "sm"}:
        raise OffloadError(f'the TensorRT back end takes "sizes" and "sm", not {dict(options)}')
    trt, (graph, arrays) = library(), partition.to_graph()
    logger().take()
    builder = trt.Builder(logger())
    network = Network(builder.create_network(), graph, arrays)
    config = builder.create_builder_config()
    # Otherwise float32 products would be rounded to 10 bits.
    config.clear_flag(trt.BuilderFlag.TF32)
    if "sm" in options:
        _set_architecture(config, options["sm"])
    profile = builder.create_optimization_profile()
    for number in network.inputs:
        profile.set_shape(tensor_name(number), *_range(graph, number, options.get("sizes", {})))
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network.definition, config)
    if plan is None:
        raise OffloadError(f"TensorRT cannot build `{partition.symbol}`: {logger().take()}")
    engine = np.frombuffer(bytes(plan), np.uint8)
    return ExternalModule(
        partition.symbol, "tensorrt", graph._replace(constants=()).to_json(), (engine,)
    )


def _set_architecture(config: Any, sm: Any) -> None:
    members = library().ComputeCapability.__members__
    known = {int(name[2:]): each for name, each in members.items() if name.startswith("SM")}
    if type(sm) is not int or sm not in known:
        raise OffloadError(f'for TensorRT, "sm" is one of {sorted(known)}, not {sm!r}')
    config.num_compute_capabilities = 1
    config.set_compute_capability(known[sm], 0)


def _range(graph: Graph, number: int, sizes: Any) -> list[list[int]]:
    """The least, the usual and the greatest shape of an input."""
    shape, choices = graph.values[number].shape, [{}, {}, {}]
    for name in names_in(shape):
        match sizes.get(name) if isinstance(sizes, Mapping) else None:
            case [int(least), int(usual), int(most)] if 0 <= least <= usual <= most < 1 << 31:
                for choice, value in zip(choices, (least, usual, most), strict=True):
                    choice[name] = value
            case _:
                example = f'RunCodegen({{"tensorrt": {{"sizes": {{"{name}": (1, 8, 64)}}}}}})'
                message = f"TensorRT needs the least, usual and greatest value of `{name}`"
                raise OffloadError(Diagnostic(message, help=f"give them, as in {example}"))
    return [[evaluate_size(size, choice) for size in shape] for choice in choices]
