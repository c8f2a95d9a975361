"""Offload matrix products and convolutions to CUTLASS kernels, which nvcc compiles."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from functools import lru_cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...ir import Diagnostic
from ...passes.graph.fusion.fuse_by_pattern import FusionPattern
from ...runtime.external import ExternalModule, Graph
from ...runtime.external.epilogue import Fused, as_fused
from .epilogues import epilogue_patterns, has_even_padding, has_layouts
from .partition import OffloadError, Partition

_ELEMENTS = {"float16": "cutlass::half_t", "float32": "float"}
_ACTIVATIONS = {"nn.relu": "ReLu", "nn.gelu": "GELU", "nn.silu": "SiLu", "sigmoid": "Sigmoid"}
_TENSOR_CORE_ALIGNMENT = 8
_FIRST_TENSOR_CORE_SM = 80
"""The first architecture that has the instructions of the kernels for tensor cores."""


def patterns() -> list[FusionPattern]:
    return [
        *epilogue_patterns("cutlass", "matmul", _takes_matmul, list(_ACTIVATIONS)),
        *epilogue_patterns("cutlass", "nn.conv2d", _takes_conv2d, list(_ACTIVATIONS)),
    ]


def _takes_matmul(call: Any) -> bool:
    data, weight = (each.struct_info for each in call.args)
    return data.dtype in _ELEMENTS and data.ndim >= 2 and weight.ndim == 2


def _takes_conv2d(call: Any) -> bool:
    is_plain = call.attrs.groups == 1 and has_layouts(call, ("NHWC",)) and has_even_padding(call)
    return is_plain and call.struct_info.dtype in _ELEMENTS


class _Kernel(NamedTuple):
    """The arguments of the macro WEFT_KERNEL. Sizes are not among them."""

    op: str
    element: str
    cores: str
    activation: str

    @property
    def name(self) -> str:
        return "_".join(("weft", *(word.rpartition("::")[2] for word in self))).lower()


def _kernel_for(node: Fused, graph: Graph, sm: int) -> _Kernel:
    data, result = graph.values[node.operands[0]], graph.values[node.output]
    is_known = node.op in ("matmul", "nn.conv2d") and node.activation in (None, *_ACTIVATIONS)
    if not is_known or node.residual is not None or data.dtype not in _ELEMENTS:
        raise OffloadError(f"the CUTLASS back end has no kernel for this `{node.op}`")
    rows = data.shape[-1], result.shape[-1]
    is_aligned = all(isinstance(size, int) and size % _TENSOR_CORE_ALIGNMENT == 0 for size in rows)
    has_tensor_cores = is_aligned and data.dtype == "float16" and sm >= _FIRST_TENSOR_CORE_SM
    return _Kernel(
        node.op.removeprefix("nn."),
        _ELEMENTS[data.dtype],
        "TensorOp" if has_tensor_cores else "Simt",
        _ACTIVATIONS[node.activation] if node.activation else "Identity",
    )


def generate_source(graph: Graph, sm: int) -> tuple[Graph, str]:
    """The graph with each composite's kernel named, and the CUDA source of those kernels."""
    kernels = [_kernel_for(as_fused(node, graph), graph, sm) for node in graph.nodes]
    nodes = [
        node._replace(attrs={**node.attrs, "kernel": kernel.name})
        for node, kernel in zip(graph.nodes, kernels, strict=True)
    ]
    header = files(str(__package__)).joinpath("cutlass_kernels.h").read_text("utf-8")
    lines = [f"WEFT_KERNEL({each.name}, {', '.join(each)})\n" for each in sorted(set(kernels))]
    return graph._replace(nodes=nodes), "".join([header, "\n", *lines])


def compile_partition(partition: Partition, options: Mapping[str, Any]) -> ExternalModule:
    """The one option is "sm", the GPU's architecture as a number; it is 80 by default."""
    sm = options.get("sm", _FIRST_TENSOR_CORE_SM)
    if type(sm) is not int or set(options) - {"sm"}:
        raise OffloadError(f'the CUTLASS back end takes only {{"sm": NUMBER}}, not {dict(options)}')
    graph, arrays = partition.to_graph()
    graph, source = generate_source(graph, sm)
    library = np.frombuffer(_compile(source, sm), np.uint8)
    return ExternalModule(partition.symbol, "cutlass", graph.to_json(), (*arrays, library))


def find_headers() -> Path | None:
    """CUTLASS's include folder: under `$CUTLASS_PATH`, or else in NVIDIA's Python package."""
    if root := os.environ.get("CUTLASS_PATH"):
        folders = [Path(root, "include")]
    else:
        spec = find_spec("cutlass_library")
        packages = (spec and spec.submodule_search_locations) or ()
        folders = [Path(package, "source", "include") for package in packages]
    return next((each for each in folders if (each / "cutlass" / "cutlass.h").is_file()), None)


@lru_cache(maxsize=16)
def _compile(source: str, sm: int) -> bytes:
    nvcc, headers = shutil.which("nvcc"), find_headers()
    if nvcc is None:
        raise OffloadError("the CUTLASS back end needs nvcc, from the CUDA toolkit, on the PATH")
    if headers is None:
        fix = 'set CUTLASS_PATH, or in Weft\'s checkout run: pip install ".[cutlass]"'
        raise OffloadError(Diagnostic("cannot find CUTLASS's headers", help=fix))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(source)
        flags = ["-std=c++17", "-O2", "-DNDEBUG", "--expt-relaxed-constexpr", f"-arch=sm_{sm}"]
        output = ["-shared", "-Xcompiler=-fPIC", "-o", "kernels.so"]
        command = [nvcc, *flags, f"-I{headers.resolve()}", *output, "kernels.cu"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise OffloadError(f"nvcc cannot compile the CUTLASS kernels:\n{done.stderr[-4000:]}")
        return Path(folder, "kernels.so").read_bytes()
