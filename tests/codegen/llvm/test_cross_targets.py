"""Kernels for other architectures, run under qemu."""

import re
import subprocess
from shutil import which

import numpy as np
import pytest

from support.kernels import as_module, assert_same, floats, interpreted
from support.tiled_matmul import pack, tiled_matmul
from weft import WeftError
from weft.codegen.llvm import compile_ir, compile_kernels
from weft.codegen.llvm.ir_builder import quoted
from weft.passes.loop import lower
from weft.runtime.native.elf import read_object
from weft.runtime.native.linker import Image
from weft.testing import Feature, requires_hexagon, requires_qemu_aarch64

requires_cross_gcc = Feature(
    "cross_gcc", compile_time_check=lambda: bool(which("aarch64-linux-gnu-gcc"))
)
requires_lld = Feature("lld", compile_time_check=lambda: bool(which("ld.lld")))

ROWS = """
@T.prim_func
def main(a: T.handle, b: T.handle, c: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, 19), "float32")
    B = T.match_buffer(b, (n, 19), "float16")
    C = T.match_buffer(c, (n, 19), "int8")
    Peak = T.alloc_buffer((n,), "float32")
    for i in T.parallel(n):
        Peak[i] = A[i, 0]
        for j in T.vectorized(19):
            Peak[i] = T.max(Peak[i], A[i, j])
    for i in T.parallel(n):
        for j in T.vectorized(19):
            B[i, j] = T.Cast("float16", T.exp(A[i, j] - Peak[i]))
            C[i, j] = T.Cast("int8", A[i, j] * 20) // T.int8(4)
"""
CASES = {
    "matmul": (tiled_matmul(20, 9), [floats(8, 9), pack(floats(9, 20)), floats(20), floats(8, 20)]),
    "rows": (ROWS, [floats(8, 19), np.zeros((8, 19), "float16"), np.zeros((8, 19), "int8")]),
}
every_case = pytest.mark.parametrize(("script", "arrays"), CASES.values(), ids=CASES)


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=60).stdout


def library_for(script, target):
    return compile_kernels(dict(lower(as_module(script), target=target).items()), target)


def assert_memory_holds_the_results(memory, script, arrays):
    """`memory` is the arrays, one after the other."""
    parts = np.split(np.frombuffer(memory, "uint8"), np.cumsum([a.nbytes for a in arrays])[:-1])
    actual = [p.view(a.dtype).reshape(a.shape) for p, a in zip(parts, arrays, strict=True)]
    assert_same(actual, interpreted(as_module(script), arrays), 1e-3)


def offsets(arrays):
    return [sum(each.nbytes for each in arrays[:count]) for count in range(len(arrays))]


# Without arguments it prints the C library's addresses; with them it maps an image and calls it.
AARCH64_HOST = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
extern char DECLARATIONS;
static void *const library[] = {ADDRESSES};
static unsigned char memory[] __attribute__((aligned(64))) = {MEMORY};
int main(int count, char **words) {
  if (count == 1) return !fwrite(library, sizeof library, 1, stdout);
  char *image = mmap((void *)BASE, 1 << 20, 7, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!fread(image, 1, 1 << 20, fopen(words[1], "rb"))) return 2;
  void *(*context)(void) = (void *)(image + atol(words[2]));
  int (*kernel)(int64_t *, void *) = (void *)(image + atol(words[3]));
  int64_t slots[] = {SLOTS};
  return kernel(slots, context()) || !fwrite(memory, sizeof memory, 1, stdout);
}
"""


@requires_qemu_aarch64
@requires_cross_gcc
@every_case
def test_aarch64_code_runs_as_wefts_own_linker_lays_it_out(script, arrays, tmp_path, monkeypatch):
    library, base = library_for(script, "llvm -mtriple=aarch64-linux-gnu"), 1 << 36
    objects = [*library.objects, library.support]
    image = Image(objects, "aarch64")
    names = {s.name for each in map(read_object, objects) for s in each.symbols if s.is_global}
    names = sorted(names - image.exports.keys())
    parts = {
        "DECLARATIONS": ", ".join(f'c_{name}[] __asm__("{name}")' for name in names),
        "ADDRESSES": ", ".join(f"c_{name}" for name in names),
        "MEMORY": ",".join(str(byte) for each in arrays for byte in each.tobytes()),
        "SLOTS": "".join(f"(int64_t)(memory + {at}), " for at in offsets(arrays)) + "8",
        "BASE": str(base),
    }
    source, host = tmp_path / "host.c", tmp_path / "host"
    source.write_text(re.sub("|".join(parts), lambda found: parts[found[0]], AARCH64_HOST))
    run("aarch64-linux-gnu-gcc", "-static", "-w", source, "-o", host, "-lpthread", "-lm")
    addresses = dict(
        zip(names, np.frombuffer(run("qemu-aarch64", host), "int64").tolist(), strict=True)
    )
    (tmp_path / "image").write_bytes(image.link(base, addresses.__getitem__))
    entries = [
        str(image.exports[each]) for each in ("weft_context", library.kernels["main"].symbol)
    ]
    monkeypatch.setenv("WEFT_NUM_THREADS", "3")
    memory = run("qemu-aarch64", host, tmp_path / "image", *entries)
    assert_memory_holds_the_results(memory, script, arrays)


# A program without a C library. `system_call` is: r6 = r3; trap0(#1); jumpr r31.
HEXAGON_HOST = """
@memory = global [SIZE x i8] c"MEMORY", align 64
@heap = global [65536 x i8] zeroinitializer, align 64
@used = global i32 0
@system_call = constant [3 x i32] [i32 u0x7063c006, i32 u0x5400c004, i32 u0x529fc000],
  section ".text", align 16
declare i32 @KERNEL(ptr, ptr)
declare ptr @weft_context()
define ptr @malloc(i32 %size) {
  %start = atomicrmw add ptr @used, i32 %size monotonic
  %block = getelementptr i8, ptr @heap, i32 %start
  ret ptr %block
}
define void @free(ptr %block) {
  ret void
}
define void @_start() {
  %slots = alloca [8 x i64]
  store [COUNT x i64] [SLOTS], ptr %slots
  %context = call ptr @weft_context()
  %status = call i32 @KERNEL(ptr %slots, ptr %context)
  call void @system_call(i32 1, ptr @memory, i32 SIZE, i32 64)
  call void @system_call(i32 %status, ptr null, i32 0, i32 93)
  unreachable
}
"""


@requires_hexagon
@requires_lld
@every_case
def test_hexagon_code_gives_the_same_results(script, arrays, tmp_path):
    library = library_for(script, "llvm -mtriple=hexagon-unknown-linux-musl")
    memory = b"".join(each.tobytes() for each in arrays)
    slots = [
        f"i64 ptrtoint (ptr getelementptr (i8, ptr @memory, i32 {at}) to i64)"
        for at in offsets(arrays)
    ]
    parts = {
        "SIZE": str(len(memory)),
        "MEMORY": quoted(memory),
        "KERNEL": library.kernels["main"].symbol,
        "COUNT": str(len(slots) + 1),
        "SLOTS": ", ".join([*slots, "i64 8"]),
    }
    host = re.sub("|".join(parts), lambda found: parts[found[0]], HEXAGON_HOST)
    objects = [compile_ir(host, library.cpu), *library.objects, library.support]
    paths = [tmp_path / f"{number}.o" for number in range(len(objects))]
    for path, content in zip(paths, objects, strict=True):
        path.write_bytes(content)
    run("ld.lld", "-static", *paths, "-o", tmp_path / "program")
    assert_memory_holds_the_results(run("qemu-hexagon", tmp_path / "program"), script, arrays)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("llvm -mtriple=riscv64-linux-gnu", "cannot compile for riscv64"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=pentium9", "unknown x86-64 processor"),
        ('llvm -mtriple=aarch64-linux-gnu -mcpu=a\\"b', "plain names"),
        ("llvm -mtriple=aarch64-apple-darwin", "Linux"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+avx9", "avx9"),
        ("llvm -mcpu=3", "are strings"),
        ("metal", "no target `metal`"),
    ],
)
def test_a_target_that_cannot_be_served_is_refused(target, words):
    with pytest.raises(WeftError, match=words):
        library_for(ROWS, target)
