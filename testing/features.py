"""Pytest marks for the devices, libraries and programs that a test needs and a machine may lack."""

from __future__ import annotations

import platform
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from importlib import import_module
from importlib.metadata import PackageNotFoundError, distribution
from typing import Any, ClassVar, Literal

from ..ir.diagnostic import did_you_mean
from ..runtime.devices import device
from ..runtime.errors import WeftError

Check = Callable[[], bool | str]
"""Returns True if the feature is available. Otherwise it returns False, or the reason."""

Support = Literal["compile-and-run", "compile-only", "optional"]
_SUPPORTS = ("compile-and-run", "compile-only", "optional")


class Feature:
    """Something that tests require. Use it as a decorator, or put its `marks()` in `pytestmark`.

    A feature requires everything that its parents require, and carries their marks. The
    compile-time check says whether code can be built for it, and the run-time check whether that
    code can run.
    """

    _known: ClassVar[dict[str, Feature]] = {}

    def __init__(
        self,
        name: str,
        long_name: str | None = None,
        *,
        compile_time_check: Check | None = None,
        run_time_check: Check | None = None,
        parent_features: str | Feature | Iterable[str | Feature] | None = None,
    ) -> None:
        if not name.isidentifier() or name.startswith("_"):
            raise WeftError(f"a feature's name is that of its mark, and {name!r} cannot be one")
        if isinstance(parent_features, (str, Feature)):
            parent_features = [parent_features]
        self.name, self.long_name = name, long_name or name
        self.parents = [
            each if isinstance(each, Feature) else Feature.named(each)
            for each in parent_features or ()
        ]
        self._compile_time_check, self._run_time_check = compile_time_check, run_time_check
        Feature._known[name] = self

    @classmethod
    def all(cls) -> dict[str, Feature]:
        """Weft's features, and those that have been made since, by name."""
        return dict(cls._known)

    @classmethod
    def named(cls, name: str) -> Feature:
        known = cls._known
        if name not in known:
            hint = did_you_mean(name, known) or f"there are: {', '.join(sorted(known))}"
            raise WeftError(f"there is no feature `{name}`; {hint}")
        return known[name]

    @classmethod
    def require(cls, name: str, support_required: Support = "compile-and-run") -> Any:
        """A decorator for the tests that need the feature `name`."""
        return cls.named(name)(support_required=support_required)

    def lineage(self) -> Iterator[Feature]:
        """This feature's ancestors, and then itself."""
        for parent in self.parents:
            yield from parent.lineage()
        yield self

    @cached_property
    def _compile_problem(self) -> str | None:
        return _problem(self._compile_time_check, f"cannot compile for {self.long_name}")

    @cached_property
    def _run_problem(self) -> str | None:
        return _problem(self._run_time_check, f"{self.long_name} is not available")

    def problem(self, support_required: Support = "compile-and-run") -> str | None:
        """Why a test with this need cannot run here; None if it can."""
        if support_required not in _SUPPORTS:
            raise WeftError(f"`support_required` is one of {_SUPPORTS}, not {support_required!r}")
        if support_required == "optional":
            return None
        for feature in self.lineage():
            if found := feature._compile_problem:
                return found
            if support_required == "compile-and-run" and (found := feature._run_problem):
                return found
        return None

    def marks(self, support_required: Support = "compile-and-run") -> list[Any]:
        """A mark for this feature and for each ancestor, and a skip if it is lacking."""
        import pytest

        lineage = dict.fromkeys(self.lineage())
        marks = [_named_mark(feature) for feature in lineage]
        if problem := self.problem(support_required):
            lacking = [each.name for each in lineage if each.problem(support_required)]
            marks.append(pytest.mark.skipif(True, reason=skip_reason(lacking, problem)))
        return marks

    def __call__(self, func: Any = None, *, support_required: Support = "compile-and-run") -> Any:
        def decorate(test: Any) -> Any:
            for mark in self.marks(support_required):
                test = mark(test)
            return test

        return decorate if func is None else decorate(func)

    def __repr__(self) -> str:
        return f"Feature({self.name!r})"


def _problem(check: Check | None, default: str) -> str | None:
    verdict = True if check is None else check()
    return verdict if isinstance(verdict, str) else None if verdict else default


def _named_mark(feature: Feature) -> Any:
    import pytest

    # A feature made in a test module comes too late for the plugin to have declared its mark.
    generator: Any = pytest.mark
    if generator._config is not None:
        declare_mark(generator._config, feature)
    return getattr(generator, feature.name)


def declare_mark(config: Any, feature: Feature) -> None:
    line = f"{feature.name}: needs {feature.long_name}"
    if line not in config.getini("markers"):
        config.addinivalue_line("markers", line)


def skip_reason(names: Iterable[str], problem: str) -> str:
    """A skip's reason, from which the plugin can read back the lacking features."""
    return f"needs [{', '.join(names)}]: {problem}"


def _imports(module: str) -> Check:
    def check() -> bool | str:
        try:
            import_module(module)
        except ImportError as error:
            return f"cannot import {module} ({error})"
        return True

    return check


def _installed(*packages: str) -> Check:
    """Passes if one of `packages` is installed."""

    def is_installed(package: str) -> bool:
        try:
            return distribution(package) is not None
        except PackageNotFoundError:
            return False

    return lambda: any(map(is_installed, packages)) or f"{' or '.join(packages)} is not installed"


def _on_path(*programs: str) -> Check:
    """Passes if one of `programs` can be run."""
    return lambda: any(map(shutil.which, programs)) or f"{' or '.join(programs)} is not on the PATH"


def _has_device(kind: str) -> Check:
    return lambda: device(kind).problem or True


requires_llvm = Feature("llvm", "LLVM", compile_time_check=_imports("llvmlite"))
requires_x86 = Feature(
    "x86", "an x86-64 processor", run_time_check=lambda: platform.machine() in ("x86_64", "AMD64")
)
requires_c_compiler = Feature("c_compiler", "C", compile_time_check=_on_path("cc", "gcc", "clang"))
requires_rpc = Feature("rpc", "remote runs", compile_time_check=_imports("grpc"))
requires_qemu_aarch64 = Feature(
    "qemu_aarch64",
    "an emulated aarch64",
    run_time_check=_on_path("qemu-aarch64", "qemu-aarch64-static"),
    parent_features=requires_llvm,
)
requires_hexagon = Feature(
    "hexagon",
    "Hexagon",
    run_time_check=_on_path("qemu-hexagon", "qemu-hexagon-static"),
    parent_features=requires_llvm,
)
requires_dnnl = Feature(
    "dnnl", "oneDNN", compile_time_check=_installed("onednn-cpu-gomp", "onednn-cpu-iomp", "onednn")
)
# OpenCL also runs on CPUs, so it is not a child of "gpu".
requires_opencl = Feature(
    "opencl",
    "OpenCL",
    compile_time_check=_imports("pyopencl"),
    run_time_check=_has_device("opencl"),
)

requires_gpu = Feature("gpu", "a GPU", run_time_check=_has_device("cuda"))
uses_gpu = requires_gpu(support_required="optional")
requires_nvrtc = Feature("nvrtc", "NVRTC", compile_time_check=_imports("cuda.bindings.nvrtc"))
requires_nvcc = Feature("nvcc", "nvcc", compile_time_check=_on_path("nvcc"))
requires_cuda = Feature("cuda", "CUDA", parent_features=[requires_nvrtc, requires_gpu])
requires_cublas = Feature(
    "cublas",
    "cuBLAS",
    run_time_check=_installed("nvidia-cublas", "nvidia-cublas-cu12"),
    parent_features=requires_cuda,
)
# These three need no GPU, so a machine without one can still require them.
_cudnn_library = Feature(
    "cudnn_library",
    "cuDNN's library",
    compile_time_check=_installed("nvidia-cudnn-cu13", "nvidia-cudnn-cu12"),
)
_cutlass_headers = Feature(
    "cutlass_headers", "CUTLASS's headers", compile_time_check=_installed("nvidia-cutlass")
)
_tensorrt_builder = Feature(
    "tensorrt_builder", "TensorRT's builder", compile_time_check=_imports("tensorrt_rtx_bindings")
)
requires_cudnn = Feature("cudnn", "cuDNN", parent_features=[requires_cuda, _cudnn_library])
requires_cutlass = Feature(
    "cutlass", "CUTLASS", parent_features=[requires_cuda, requires_nvcc, _cutlass_headers]
)
requires_tensorrt = Feature(
    "tensorrt", "TensorRT", parent_features=[requires_cuda, _tensorrt_builder]
)


def requires_package(*packages: str) -> Any:
    """A decorator for tests that import `packages`. Each is a feature of its own name."""

    def decorate(test: Any) -> Any:
        for package in packages:
            name = package.replace(".", "_")
            feature = Feature.all().get(name) or Feature(name, compile_time_check=_imports(package))
            test = feature(test)
        return test

    return decorate
