"""Graphs compiled for a device by the default rules."""

import numpy as np
import pytest

import weft
from support.devices import check_on, every_device, for_cuda
from support.kernels import floats
from support.operator_table import assert_same
from weft.ir import assert_structural_equal, find_all, tir
from weft.passes import get_pipeline
from weft.runtime import opencl, tensor
from weft.runtime.drivers import services
from weft.testing import requires_opencl


def graph(body, **shapes):
    params = ", ".join(f'{name}: R.Tensor({shape}, "float32")' for name, shape in shapes.items())
    return weft.parse(f"""
@I.ir_module
class Module:
    @R.function
    def main({params}):
        return {body}
""")


RULES = {
    "matmul": (graph("R.nn.relu(R.matmul(x, w))", x=("n", 37), w=(37, 70)), True),
    "convolution": (
        graph("R.nn.conv2d(x, w, strides=[2, 2])", x=("n", 6, 11, 11), w=(20, 6, 3, 3)),
        True,
    ),
    "softmax": (graph("R.nn.softmax(x)", x=("n", "m")), True),
    "norm": (graph("R.nn.layer_norm(x, g, g, axes=[-1])", x=("n", 200), g=(200,)), True),
    "reduction": (graph("R.max(x, axis=1)", x=("n", 300)), True),
    "elementwise": (graph("R.exp(x) + x", x=("n", 3)), False),
}


@every_device
@pytest.mark.parametrize("name", RULES)
def test_default_rule(name, device):
    mod, cooperates = RULES[name]
    lowered = get_pipeline("default_build", target=device.kind)(mod)
    scopes = {each.buffer.scope() for each in find_all(lowered, tir.AllocBuffer)}
    assert ("shared" in scopes) == cooperates
    kernels = [f for _, f in lowered.items() if f.attrs.get("tir.is_global_func")]
    assert all(find_all(each, tir.LaunchThread) for each in kernels)
    assert len(kernels) == 1 or name == "convolution"
    executable = weft.compile(lowered, device.kind)
    shapes = [param.struct_info.shape.values for param in mod["main"].params]
    inputs = [
        floats(*[int(s) if isinstance(s, tir.IntImm) else 35 for s in each]) for each in shapes
    ]
    if device.runs:
        assert_same(executable(*inputs), weft.interpret(mod)["main"](*inputs))


@every_device
def test_a_reduction_of_one_term_is_not_spread_over_threads(device):
    script = """
@T.prim_func
def main(a: T.handle, b: T.handle):
    n = T.int32()
    A, B = T.match_buffer(a, (n,), "float32"), T.match_buffer(b, (n,), "float32")
    for i, j in T.grid(n, T.int64(1)):
        with T.block("least"):
            v, k = T.axis.remap("SR", [i, j])
            with T.init():
                B[v] = T.float32(0.5)
            B[v] = T.min(B[v], A[(v + T.Cast("int32", k)) % n])
"""
    check_on(device, script, (floats(5), np.zeros(5, "float32")))


@pytest.mark.parametrize("name", ["matmul", "softmax"])
def test_both_targets_are_lowered_alike(name):
    ours, theirs = (
        get_pipeline("default_build", target=target)(RULES[name][0])
        for target in ("opencl", "cuda -opt-level=0")
    )
    assert_structural_equal(for_cuda(ours), theirs)


@requires_opencl
@pytest.mark.parametrize("programs", ["whole", "refused", "absent"])
def test_kernels_are_built_together_or_else_each_alone(programs, monkeypatch, tmp_path):
    mod = graph("(R.sin(x), R.sum(x, axis=0))", x=(2, 3))
    executable = weft.compile(mod, "opencl -opt-level=0")
    code = executable.machine_code
    [program] = code.device_programs
    chosen = {"whole": [program], "refused": [program._replace(source="!")], "absent": []}
    executable.machine_code = code._replace(device_programs=chosen[programs])
    executable.save(tmp_path / "model.weft")
    driver, built = opencl().driver, []
    load = driver.load_program
    monkeypatch.setattr(services, "_kernels", {})
    monkeypatch.setattr(services, "_offers", {})
    monkeypatch.setattr(driver, "load_program", lambda p: built.append(len(p.names)) or load(p))
    results = weft.runtime.load_module(tmp_path / "model.weft")(floats(2, 3))
    assert_same(results, weft.interpret(mod)["main"](floats(2, 3)))
    assert built == {"whole": [2], "refused": [2, 1, 1], "absent": [1, 1]}[programs]


def test_a_wrong_level_of_optimisation_is_refused():
    with pytest.raises(weft.WeftError, match="opt-level is 0, 1, 2 or 3"):
        weft.compile(RULES["elementwise"][0], "opencl -opt-level=fast")


@requires_opencl
def test_tensors_stay_on_the_device_and_the_artifact_holds_its_kernels(tmp_path):
    weft.compile(RULES["elementwise"][0], "opencl").save(tmp_path / "model.weft")
    vm = weft.VirtualMachine(weft.runtime.load_module(tmp_path / "model.weft"), opencl())
    x = floats(4, 3) / 4
    twice = vm["main"](vm["main"](tensor(x, opencl())))
    assert twice.device == opencl()
    np.testing.assert_allclose(twice.numpy(), np.exp(np.exp(x) + x) + np.exp(x) + x, 1e-5)
    np.testing.assert_array_equal(twice.view((3,), byte_offset=36).numpy(), twice.numpy()[3])
    with pytest.raises(weft.WeftError, match="cannot view"):
        twice.view((4,), byte_offset=36)


@requires_opencl
def test_to_vdevice_moves_a_tensor_to_the_host():
    mod = weft.parse("""
@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("opencl"), I.vdevice("llvm")]})

    @R.function
    def main(x: R.Tensor((4,), "float32", "opencl")):
        y = R.add(x, x)
        return (y, R.to_vdevice(y, "llvm"))
""")
    on_device, on_host = weft.compile(mod, "opencl")(tensor(floats(4), opencl()))
    assert (on_device.device.kind, on_host.device.kind) == ("opencl", "cpu")
    np.testing.assert_array_equal(on_host, floats(4) * 2)


@requires_opencl
def test_too_much_memory_is_an_error():
    with pytest.raises(weft.WeftError, match="cannot allocate"):
        weft.runtime.empty((1 << 50,), "uint8", opencl())
