"""`tvm.testing`'s marks for what Weft never has, and those that only TVM spells."""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable
from typing import Any

import pytest

from ...runtime.cpu import host_cpu
from ...testing import Feature
from ..target import llvm_version_major

_NEVER = (
    "aarch64_sme aarch64_sve adreno_clml adreno_opencl adreno_opencl_real adreno_opencl_vulkan "
    "adreno_vulkan arm_dot arm_fp16 aprofile_aem_fvp cudagraph flashinfer hipblas libtorch "
    "matrixcore metal mrvl multi_gpu nccl nnapi nvptx nvshmem openclml rocm tensorcore vulkan "
    "webgpu"
)
_PROCESSOR_FEATURES = {"x86_amx": "amx-int8", "x86_avx512": "avx512bw", "x86_vnni": "avx512vnni"}


def _feature(name: str) -> Feature:
    def check() -> bool | str:
        if name in _PROCESSOR_FEATURES:
            return has_cpu_feature(_PROCESSOR_FEATURES[name])
        if name in ("aarch64", "arm"):
            return platform.machine() in ("aarch64", "arm64")
        return f"Weft has no {name}"

    return Feature.all().get(name) or Feature(name, compile_time_check=check)


_NAMES = (*_NEVER.split(), *_PROCESSOR_FEATURES, "aarch64", "arm")


def _has(name: str) -> Callable[..., bool]:
    return lambda *_, **__: name in Feature.all() and Feature.named(name).problem() is None


def __getattr__(name: str) -> Any:
    """`requires_NAME` is a mark, and `has_NAME()` tells whether tests with it run."""
    if name == "slow":
        return pytest.mark.slow
    kind, _, feature = name.partition("_")
    if kind == "requires" and feature in _NAMES:
        return _feature(feature)
    if kind == "has" and feature in (*_NAMES, *Feature.all()):
        return _has(_feature(feature).name)
    raise AttributeError(name)


def __dir__() -> list[str]:
    return [*__all__, *(f"requires_{name}" for name in _NAMES)]


def has_cpu_feature(features: str | list[str]) -> bool:
    return set([features] if isinstance(features, str) else features) <= host_cpu().features


def has_llvm_min_version(major: int) -> bool:
    return llvm_version_major() >= major


def requires_llvm_minimum_version(major_version: int) -> Any:
    reason = f"needs LLVM {major_version}"
    return pytest.mark.skipif(not has_llvm_min_version(major_version), reason=reason)


def requires_cuda_compute_version(*version: Any, **options: Any) -> Any:
    """Needs a CUDA device. Its version is not checked."""
    return Feature.named("cuda")()


requires_nvcc_version = requires_cuda_compute_version


def is_ampere_or_newer() -> bool:
    """Whether there is an NVIDIA GPU of compute capability 8.0 or later."""
    if not _has("cuda")():
        return False
    from ...runtime.drivers.cuda import compute_capability

    return compute_capability() >= (8, 0)


has_cuda_compute = has_nvcc_version = _has("cuda")


def skip_if_32bit(reason: str) -> Any:
    return pytest.mark.skipif(sys.maxsize < 1 << 32, reason=reason)


def skip_if_wheel_test(test: Any) -> Any:
    """Leave the test as it is: Weft's wheel lacks nothing."""
    return test


__all__ = [
    "has_cpu_feature",
    "has_cuda_compute",
    "has_llvm_min_version",
    "has_nvcc_version",
    "is_ampere_or_newer",
    "requires_cuda_compute_version",
    "requires_llvm_minimum_version",
    "requires_nvcc_version",
    "skip_if_32bit",
    "skip_if_wheel_test",
]
