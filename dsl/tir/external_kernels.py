"""`T.call_kernel`: launch a device kernel that is written in CUDA C++, OpenCL C or Triton."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...ir import Diagnostic, IRError, dtype_info, tir
from ...ir.tir.external_kernel import ExternalKernel

_TRITON_DTYPES = {"float": "fp", "bfloat": "bf", "int": "i", "uint": "u"}
_TRITON_EXCEPTIONS = {"bool": "i1", "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"}
_WARP = 32


def call_kernel(kernel: Any, launch_args: Sequence[Any], *args: Any, **options: Any) -> tir.Call:
    """Launch a kernel that is written in the target's own language, or in Triton.

    The kernel's code becomes part of the prim_func, which can be printed, parsed and saved.

    Args:
        kernel: The source as a string or a `pathlib.Path`, or a function under `triton.jit`.
        launch_args: For source, `(blocks, threads)`, each of up to three sizes, and optionally the
            bytes of dynamic shared memory. For Triton, the sizes of the grid.
        args: The kernel's arguments: buffers, pointers and scalars.
        options: For source, `kernel_name`. For Triton, further arguments by name, `arch` such as
            "sm_90", and the options of its compiler such as `num_warps`.

    Raises:
        IRError: If the launch or an option is not understood.
    """
    if isinstance(kernel, os.PathLike):
        kernel = Path(kernel).read_text(encoding="utf-8")
    if not isinstance(launch_args, (list, tuple)):
        raise IRError("the launch of T.call_kernel is a tuple")
    if isinstance(kernel, str):
        return _from_source(kernel, launch_args, args, options).as_call()
    if type(kernel).__module__.partition(".")[0] != "triton" or not hasattr(kernel, "params"):
        raise IRError(f"a kernel is source or a triton.jit function, not {type(kernel).__name__}")
    return _from_triton(kernel, launch_args, args, options).as_call()


def _three(sizes: Any) -> tuple[tir.PrimExpr, ...]:
    given = list(sizes) if isinstance(sizes, (list, tuple)) else [sizes]
    if not 1 <= len(given) <= 3:
        raise IRError(f"a launch has from one to three sizes, not {len(given)}")
    return tuple(map(tir.convert, [*given, 1, 1][:3]))


def _argument(value: Any) -> tir.PrimExpr:
    if isinstance(value, tir.Buffer) and value.elem_offset is not None:
        return tir.Call("handle", "address_of", [value[[0] * len(value.shape)]])
    return value.data if isinstance(value, tir.Buffer) else tir.convert(value)


def _from_source(
    source: str, launch: Sequence[Any], args: Sequence[Any], options: dict[str, Any]
) -> ExternalKernel:
    if set(options) != {"kernel_name"} or not isinstance(name := options["kernel_name"], str):
        raise IRError('T.call_kernel takes one option with source: kernel_name="..."')
    if name not in source:
        help = "give the name of a file as a pathlib.Path"
        raise IRError(Diagnostic(f"the source does not define `{name}`", help=help))
    if len(launch) not in (2, 3):
        raise IRError("the launch is (blocks, threads), or (blocks, threads, shared bytes)")
    blocks, threads, shared = (*launch, 0)[:3]
    sizes = (*_three(blocks), *_three(threads), tir.convert(shared))
    return ExternalKernel("source", source, name, sizes, tuple(map(_argument, args)))


def _triton_type(value: Any) -> str:
    if isinstance(value, tir.Buffer):
        return "*" + _triton_dtype(value.dtype)
    if isinstance(value, tir.Var) and value.pointer is not None:
        return "*" + _triton_dtype(value.pointer.dtype)
    return _triton_dtype(tir.convert(value).dtype)


def _triton_dtype(dtype: str) -> str:
    kind = dtype.rstrip("0123456789")
    if dtype not in _TRITON_EXCEPTIONS and kind not in _TRITON_DTYPES:
        raise IRError(Diagnostic(f"Triton has no type for {dtype}", help="pass the buffer itself"))
    return _TRITON_EXCEPTIONS.get(dtype) or f"{_TRITON_DTYPES[kind]}{dtype_info(dtype).bits}"


def _from_triton(
    kernel: Any, grid: Sequence[Any], args: Sequence[Any], options: dict[str, Any]
) -> ExternalKernel:
    """Compile to PTX now, which needs no GPU, and which a driver compiles for any later one."""
    from importlib import import_module

    compiler, backends = map(import_module, ("triton.compiler", "triton.backends.compiler"))
    by_name = {name: options.pop(name) for name in kernel.arg_names if name in options}
    try:
        bound = kernel.signature.bind(*args, **by_name)
    except TypeError as error:
        raise IRError(f"cannot call the Triton kernel `{kernel.__name__}`: {error}") from None
    bound.apply_defaults()
    given = bound.arguments
    fixed = {p.name: given[p.name] for p in kernel.params if p.is_constexpr}
    fixed = {
        k: v.value if isinstance(v, (tir.IntImm, tir.FloatImm)) else v for k, v in fixed.items()
    }
    types = {k: "constexpr" if k in fixed else _triton_type(v) for k, v in given.items()}
    capability = int(options.pop("arch", "sm_80").removeprefix("sm_").rstrip("af"))
    target = backends.GPUTarget("cuda", capability, _WARP)
    compiled = compiler.compile(compiler.ASTSource(kernel, types, fixed), target, options)
    ptx, facts = compiled.asm["ptx"], compiled.metadata
    if getattr(facts, "global_scratch_size", 0) or getattr(facts, "profile_scratch_size", 0):
        raise IRError(f"the Triton kernel `{facts.name}` needs scratch memory, which it cannot get")
    passed = [_argument(value) for name, value in given.items() if name not in fixed]
    # Triton appends parameters for its scratch memory.
    declared = ptx.partition(f".entry {facts.name}(")[2].partition(")")[0].count(".param")
    passed += [tir.const(0, "int64")] * (declared - len(passed))
    sizes = (*_three(grid), *_three(facts.num_warps * _WARP), tir.convert(facts.shared))
    return ExternalKernel("ptx", ptx, facts.name, sizes, tuple(passed))
