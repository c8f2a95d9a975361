"""Turn launchers into plain host code, which holds its kernels' source and calls the driver.

A launcher is self-contained. The combined programs of `programs.py` only make compiling quicker.
"""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import sha256

from ...ir import dtype_info, substitute, tir
from ...ir.tir.external_kernel import EXTERNAL_KERNEL, ExternalKernel, external_kernel
from ...passes.loop.buffer_layout import allocated_memory
from ...passes.loop.devices.launches import LAUNCHES_ON, THREAD_AXES, launches_in
from ...passes.loop.rewriting import map_statements
from ...runtime.drivers import ALLOCATE, LAUNCH, LAUNCH_EXTERNAL, LAUNCH_WITH_SHARED, RELEASE
from ..failures import refusal
from .kernel import passed_as
from .programs import is_on_device, source_of

_EXTERNAL_DTYPES = {"handle", "bool", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


def with_embedded_kernels(funcs: Mapping[str, tir.PrimFunc]) -> dict[str, tir.PrimFunc]:
    """The host's functions among lowered prim_funcs, with each call of a kernel made a launch."""
    kernels = {name: func for name, func in funcs.items() if is_on_device(func)}
    return {
        name: func.with_body(_on_host(func.body, func.attrs[LAUNCHES_ON], kernels))
        if LAUNCHES_ON in func.attrs
        else func
        for name, func in funcs.items()
        if name not in kernels
    }


def _packed(dtype: str, *arguments: object, at: tir.Stmt) -> tir.Call:
    return tir.Call(dtype, "tvm_call_packed", arguments, span=at.span)


def _on_host(body: tir.Stmt, device: str, kernels: Mapping[str, tir.PrimFunc]) -> tir.Stmt:
    parts: list[tir.Stmt] = []
    releases: list[tir.Stmt] = []
    for stmt in tir.statements(body):
        match stmt:
            case tir.AllocBuffer() | tir.Allocate():
                pointer, dtype, count = allocated_memory(stmt)
                size = count * dtype_info(dtype).itemsize
                parts.append(tir.Bind(pointer, _packed("handle", ALLOCATE, device, size, at=stmt)))
                releases.append(tir.Evaluate(_packed("void", RELEASE, pointer, at=stmt)))
            case tir.Evaluate(value=tir.Call(op=callee, args=arguments)) if (
                not isinstance(callee, str) and callee.name_hint in kernels
            ):
                parts += _launch(stmt, kernels[callee.name_hint], arguments)
            case tir.Evaluate(value=tir.Call(op=str(name)) as call) if name == EXTERNAL_KERNEL:
                parts.append(_launch_external(stmt, external_kernel(call), device))
            case _:
                parts.append(map_statements(stmt, lambda inner: _on_host(inner, device, kernels)))
    return tir.seq([*parts, *releases])


def _address_of(text: str) -> tir.Call:
    """Passed as an address, a kernel's source is read only at the first launch."""
    return tir.Call("handle", "handle_add_byte_offset", [text, 0])


def _launch_external(stmt: tir.Stmt, kernel: ExternalKernel, device: str) -> tir.Stmt:
    if device != "cuda" and (kernel.language == "ptx" or not tir.is_const(kernel.sizes[-1], 0)):
        raise refusal("PTX and dynamic shared memory need the target cuda", stmt)
    dtypes = [each.dtype for each in kernel.arguments]
    if unfit := [each for each in dtypes if each not in _EXTERNAL_DTYPES]:
        raise refusal(f"cannot pass a scalar of {unfit[0]} to an external kernel", stmt)
    digest = sha256(f"{device} {kernel.name} {kernel.code}".encode()).hexdigest()
    description = device, digest, kernel.language, _address_of(kernel.code), kernel.name
    sizes = [tir.cast(each, "int64") for each in kernel.sizes]
    values = [tir.cast(each, passed_as(each.dtype)) for each in kernel.arguments]
    operands = *description, " ".join(dtypes), *sizes, *values
    return tir.Evaluate(_packed("void", LAUNCH_EXTERNAL, *operands, at=stmt), span=stmt.span)


def _launch(
    stmt: tir.Stmt, kernel: tir.PrimFunc, arguments: tuple[tir.PrimExpr, ...]
) -> list[tir.Stmt]:
    source = source_of(kernel)
    extents = {launch.thread_tag: launch.extent for launch in launches_in(kernel.body)}
    given = dict(zip(kernel.params, arguments, strict=True))
    sizes = [tir.cast(substitute(extents.get(tag, 1), given), "int64") for tag in THREAD_AXES]
    text = _address_of(source.text)
    description = kernel.attrs["target"].kind, source.digest, text, " ".join(source.signature)
    values = [tir.cast(*pair) for pair in zip(arguments, source.signature, strict=True)]
    failures = source.failures
    status = tir.Var("status", "int32")
    shared = source.dynamic_shared_bytes
    service = (LAUNCH_WITH_SHARED, shared) if shared else (LAUNCH,)
    call = _packed("int32", *service, *description, bool(failures), *sizes, *values, at=stmt)
    return [
        tir.Bind(status, call, span=stmt.span),
        *[
            tir.AssertStmt(status != number, message, kind, span=node.span or stmt.span)
            for number, (message, kind, node) in enumerate(failures, 1)
        ],
    ]
