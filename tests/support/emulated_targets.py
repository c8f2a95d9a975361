"""Run the code for a processor with dot-product instructions on a host that lacks them.

The schedules and the LLVM IR are the target's. Each intrinsic is then defined in plain IR, as its
maker's manual describes it, and LLVM compiles the whole for the host.
"""

import os
import re
from unittest import mock

import weft
from weft.codegen import kernel_jobs
from weft.codegen.llvm import library, target_machine
from weft.runtime.cpu import host_cpu
from weft.runtime.executable import Executable

X86 = "llvm -mtriple=x86_64-unknown-linux-gnu"
TARGETS = {
    "AVX2": f"{X86} -mcpu=haswell",
    "AVX-VNNI": f"{X86} -mcpu=alderlake",
    "AVX-512": f"{X86} -mcpu=skylake-avx512",
    "AVX-512 VNNI BF16": f"{X86} -mcpu=znver4",
    "NEON dot": "llvm -mtriple=aarch64-unknown-linux-gnu -mattr=+dotprod",
}

# By a part of the intrinsic's name: the lanes' type, how each factor widens, and the depth.
_MEANINGS = {
    "vpdpbusd": ("i8", "zext", "sext", 4),
    "vpdpwssd": ("i16", "sext", "sext", 2),
    "dpbf16ps": ("bfloat", "fpext", "fpext", 2),
    "pmadd.wd": ("i16", "sext", "sext", 2),
    "pmaddw.d": ("i16", "sext", "sext", 2),
    "pmadd.ub.sw": ("i8", "zext", "sext", 2),
    "pmaddubs.w": ("i8", "zext", "sext", 2),
    "neon.sdot": ("i8", "sext", "sext", 4),
    "neon.udot": ("i8", "zext", "zext", 4),
}
_DECLARATION = re.compile(r'declare <(\d+) x (\w+)> @"(llvm\.(?:x86|aarch64)\.[\w.]+)"\((.*)\)')


def _flushed(result, value, lanes):
    """Lines that give `result` the floats of `value`, with zero for the subnormal ones."""
    kind, test = f"<{lanes} x float>", f"@llvm.is.fpclass.v{lanes}f32"
    return [
        f"{result}_tiny = call <{lanes} x i1> {test}({kind} {value}, i32 144)",
        f"{result} = select <{lanes} x i1> {result}_tiny, {kind} zeroinitializer, {kind} {value}",
    ]


def _definition(found):
    lanes, result, name = int(found[1]), found[2], found[3]
    narrow, *widenings, depth = next(x for part, x in _MEANINGS.items() if part in name)
    types, count = found[4].split(", "), lanes * depth
    wide, prefix = ("float", "f") if narrow == "bfloat" else ("i32", "")
    terms, sums = f"<{count} x {wide}>", f"<{lanes} x {wide}>"
    parameters = list(zip(types, ["%total", "%a", "%b"][-len(types) :], strict=True))
    lines = []
    for (given, factor), widening in zip(parameters[-2:], widenings, strict=True):
        if narrow == "bfloat":
            lines += [
                f"{factor}1 = bitcast {given} {factor} to <{count} x i16>",
                f"{factor}3 = zext <{count} x i16> {factor}1 to <{count} x i32>",
                f"{factor}4 = shl <{count} x i32> {factor}3, splat (i32 16)",
                f"{factor}5 = bitcast <{count} x i32> {factor}4 to {terms}",
                *_flushed(f"{factor}2", f"{factor}5", count),
            ]
        else:
            lines.append(f"{factor}1 = bitcast {given} {factor} to <{count} x {narrow}>")
            lines.append(f"{factor}2 = {widening} <{count} x {narrow}> {factor}1 to {terms}")
    lines.append(f"%terms = {prefix}mul {terms} %a2, %b2")
    total = "%total" if len(types) == 3 else "zeroinitializer"
    for step in range(depth):
        picks = ", ".join(f"i32 {at}" for at in range(step, count, depth))
        shuffle = f"shufflevector {terms} %terms, {terms} poison, <{lanes} x i32> <{picks}>"
        lines += [f"%t{step} = {shuffle}", f"%s{step} = {prefix}add {sums} {total}, %t{step}"]
        total = f"%s{step}"
    if narrow == "bfloat":
        lines, total = [*lines, *_flushed("%normal", total, lanes)], "%normal"
    if result == "i16":
        for bound, limit in (("smin", 32767), ("smax", -32768)):
            operands = f"{sums} {total}, {sums} splat (i32 {limit})"
            lines.append(f"%{bound} = call {sums} @llvm.{bound}.v{lanes}i32({operands})")
            total = f"%{bound}"
        lines.append(f"%saturated = trunc {sums} {total} to <{lanes} x i16>")
        total = "%saturated"
    heading = f'@"{name}"({", ".join(map(" ".join, parameters))})'
    body = "\n".join([*lines, f"ret <{lanes} x {result}> {total}"])
    return f"define internal <{lanes} x {result}> {heading} noinline {{\n{body}\n}}"


def compile_emulated(mod, target, **options):
    """An executable that runs here, and the names of the intrinsics that it stands in for."""
    real, host, used = target_machine.object_code, host_cpu(), set()

    def object_code(text, cpu, optimize=True):
        used.update(found[3] for found in _DECLARATION.finditer(text))
        text = re.sub(
            r'@"llvm\.(x86|aarch64)', r'@"emulated.\1', _DECLARATION.sub(_definition, text)
        )
        return real(re.sub(r",~\{(xmm|q)\d+\}", "", text), host, optimize)

    support = library.kernel_support(host)
    with (
        mock.patch.dict(os.environ, WEFT_CACHE_DIR=""),
        mock.patch.object(target_machine, "object_code", object_code),
        mock.patch.object(library, "kernel_support", lambda _: support),
        mock.patch.object(library, "num_threads", lambda: 1),
        mock.patch.object(kernel_jobs, "num_threads", lambda: 1),
    ):
        built = weft.compile(mod, target, exec_mode="bytecode", **options)
    code = built.machine_code._replace(triple=host.triple, features=())
    return Executable(built.program, code), used
