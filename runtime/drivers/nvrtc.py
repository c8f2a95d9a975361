"""Compile CUDA source with NVRTC, which needs no GPU."""

from __future__ import annotations

from ..extras import import_extra
from .memory import DeviceError


def nvrtc_version() -> tuple[int, int]:
    """The major and the minor version of NVRTC, which this loads."""
    try:
        _, major, minor = import_extra("cuda.bindings.nvrtc", "cuda").nvrtcVersion()
    except (RuntimeError, OSError) as error:
        raise DeviceError(f'cannot load NVRTC ({error}); run: pip install ".[cuda]"') from None
    return major, minor


def compile_cubin(source: str, architecture: str, optimize: bool = True) -> bytes:
    """Machine code for an architecture such as "sm_90"."""
    nvrtc, version = import_extra("cuda.bindings.nvrtc", "cuda"), nvrtc_version()
    known = [f"sm_{number}" for number in nvrtc.nvrtcGetSupportedArchs()[1]]
    if architecture.rstrip("af") not in known:
        name = f"NVRTC {version[0]}.{version[1]}"
        raise DeviceError(f"{name} cannot compile for {architecture}; it knows {', '.join(known)}")
    status, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    if status:
        raise DeviceError(f"NVRTC cannot start: {status.name}")
    try:
        # The generated source asks for each multiply-add that it wants.
        options = [f"--gpu-architecture={architecture}".encode(), b"--fmad=false"]
        if not optimize:
            options.append(b"--Ofast-compile=max")
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            report = log.decode(errors="replace").rstrip("\0\n")
            raise DeviceError(f"NVRTC cannot compile a kernel for {architecture}: {report}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
