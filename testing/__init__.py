"""Tools for testing programs and passes: comparisons, marks, verification and reduction.

Start with `compare.py` for assertions, and `before_after.py` for tests of passes. `plugin.py` is
the pytest plugin. `verify.py` finds a miscompiling pass, `reduction.py` shrinks a failing module,
and `fuzz/` generates random programs.
"""

from typing import TYPE_CHECKING

from ..runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from ..passes.checking.arguments import random_arguments
    from ..passes.checking.results import as_numpy, find_difference
    from .before_after import CompareBeforeAfter
    from .compare import assert_allclose, assert_prim_expr_equal, check_numerical_grads
    from .features import (
        Feature,
        requires_c_compiler,
        requires_cublas,
        requires_cuda,
        requires_cudnn,
        requires_cutlass,
        requires_dnnl,
        requires_gpu,
        requires_hexagon,
        requires_llvm,
        requires_nvcc,
        requires_nvrtc,
        requires_opencl,
        requires_package,
        requires_qemu_aarch64,
        requires_rpc,
        requires_tensorrt,
        requires_x86,
        uses_gpu,
    )
    from .marks import (
        device_enabled,
        enabled_targets,
        exclude_targets,
        fixture,
        known_failing_targets,
        main,
        parameter,
        parameters,
        parametrize_targets,
    )
    from .reduction import reduce_module
    from .verify import VerificationError, VerifyInstrument

__all__ = [
    "CompareBeforeAfter",
    "Feature",
    "VerificationError",
    "VerifyInstrument",
    "as_numpy",
    "assert_allclose",
    "assert_prim_expr_equal",
    "check_numerical_grads",
    "device_enabled",
    "enabled_targets",
    "exclude_targets",
    "find_difference",
    "fixture",
    "known_failing_targets",
    "main",
    "parameter",
    "parameters",
    "parametrize_targets",
    "random_arguments",
    "reduce_module",
    "requires_c_compiler",
    "requires_cublas",
    "requires_cuda",
    "requires_cudnn",
    "requires_cutlass",
    "requires_dnnl",
    "requires_gpu",
    "requires_hexagon",
    "requires_llvm",
    "requires_nvcc",
    "requires_nvrtc",
    "requires_opencl",
    "requires_package",
    "requires_qemu_aarch64",
    "requires_rpc",
    "requires_tensorrt",
    "requires_x86",
    "uses_gpu",
]

_EXPORTS = {
    "..passes.checking.arguments": "random_arguments",
    "..passes.checking.results": "as_numpy find_difference",
    ".before_after": "CompareBeforeAfter",
    ".compare": "assert_allclose assert_prim_expr_equal check_numerical_grads",
    ".features": """Feature requires_c_compiler requires_cublas requires_cuda requires_cudnn
        requires_cutlass requires_dnnl requires_gpu requires_hexagon requires_llvm requires_nvcc
        requires_nvrtc requires_opencl requires_package requires_qemu_aarch64 requires_rpc
        requires_tensorrt requires_x86 uses_gpu""",
    ".marks": """device_enabled enabled_targets exclude_targets fixture known_failing_targets main
        parameter parameters parametrize_targets""",
    ".reduction": "reduce_module",
    ".verify": "VerificationError VerifyInstrument",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
