"""The patterns of "example_npu", the imaginary accelerator with which TVM teaches offloading.

Importing this registers them. No compiler is registered, so a program partitions a module and
stops there, or gives `weft.codegen.external.register_codegen` its own.
"""

from __future__ import annotations

from typing import Any

from ..codegen.external import register_patterns
from ..passes.patterns import is_op, wildcard

_OPERATORS = {
    1: "nn.relu nn.gelu nn.softmax nn.max_pool2d nn.avg_pool2d",
    2: "add multiply subtract divide matmul nn.conv1d nn.conv2d",
    3: "quantize dequantize",
    5: "nn.batch_norm",
}
"""By their number of operands."""


def _call(name: str, operands: int) -> Any:
    return is_op(name)(*[wildcard() for _ in range(operands)])


def _is_depthwise(context: Any) -> bool:
    return context.matched_expr.op.groups > 1


register_patterns(
    [
        *(
            (f"example_npu.{name.removeprefix('nn.')}", _call(name, count))
            for count, names in _OPERATORS.items()
            for name in names.split()
        ),
        ("example_npu.depthwise_conv2d", _call("nn.conv2d", 2), {}, _is_depthwise),
        ("example_npu.matmul_relu_fused", is_op("nn.relu")(_call("matmul", 2))),
        ("example_npu.conv2d_relu_fused", is_op("nn.relu")(_call("nn.conv2d", 2))),
    ]
)
