import ctypes
import random
import subprocess
import sys

import pytest

from weft import WeftError
from weft.codegen.llvm import compile_ir
from weft.runtime.cpu import describe_cpu, host_cpu, missing_features
from weft.runtime.native.linker import Image
from weft.runtime.native.loader import LoadedImage

COUNTER = """
@count = global i32 0
@step = constant i32 -7
"""
USER = """
@count = external global i32
@step = external constant i32
@functions = global [1 x ptr] [ptr @abs]
declare i32 @abs(i32)
define i32 @advance() {
  %function = load ptr, ptr @functions
  %step = load i32, ptr @step
  %size = call i32 %function(i32 %step)
  %old = atomicrmw add ptr @count, i32 %size monotonic
  ret i32 %old
}
"""


def objects(cpu):
    return [compile_ir(text, cpu) for text in (USER, COUNTER)]


def test_objects_reach_each_other_and_the_c_library_and_each_image_has_its_own_data():
    images = [LoadedImage(objects(host_cpu())) for _ in range(2)]
    first, second = (ctypes.CFUNCTYPE(ctypes.c_int)(each.address("advance")) for each in images)
    assert [first(), first(), second(), first()] == [0, 7, 0, 14]


def test_code_for_another_architecture_is_refused():
    with pytest.raises(WeftError, match="is for aarch64, not x86_64"):
        Image(objects(describe_cpu("aarch64-linux-gnu")), "x86_64")


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_a_damaged_object_links_or_is_refused(architecture):
    whole, other = objects(describe_cpu(f"{architecture}-linux-gnu"))
    rng, refused = random.Random(0), 0
    for _ in range(1500):
        damaged = bytearray(whole[: rng.randrange(len(whole))] if rng.random() < 0.1 else whole)
        for _ in range(3 * bool(damaged)):
            damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 128, 255])
        try:
            image = Image([damaged, other], architecture)
            assert image.size > 1 << 20 or len(image.link(1 << 32, lambda _: 1 << 46)) == image.size
        except WeftError:
            refused += 1
    assert 150 < refused < 1500


def test_the_hosts_features_are_those_that_llvm_sees():
    import llvmlite.binding as llvm

    seen = llvm.get_host_cpu_features()
    assert all(seen[feature] for feature in host_cpu().features)
    assert missing_features(["avx512vl", "neon"]) == [
        f for f in ("avx512vl", "neon") if not seen.get(f)
    ]


def test_removing_a_feature_removes_those_that_need_it():
    cpu = describe_cpu("x86_64-linux-gnu", "znver4", ["-avx512f"])
    assert (cpu.vector_bytes, cpu.vector_registers) == (32, 16)
    assert not any(feature.startswith("avx512") for feature in cpu.features)


def test_loading_code_needs_no_llvm(tmp_path):
    for number, content in enumerate(objects(host_cpu())):
        (tmp_path / str(number)).write_bytes(content)
    script = (
        "import sys, pathlib; from weft.runtime.native.loader import LoadedImage;"
        "LoadedImage([each.read_bytes() for each in pathlib.Path(sys.argv[1]).iterdir()]);"
        "sys.exit('llvmlite' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0
