"""Random operators have their distributions, give new values on each call, and can be seeded."""

import ctypes
import multiprocessing

import numpy as np
import pytest

import weft
from support.onnx_models import check_round_trip, compiled, floats, model_of
from weft.frontends import from_onnx, onnx_backend
from weft.runtime import set_seed

X = np.zeros(1000, "float32")


@pytest.fixture(autouse=True)
def repeatable():
    set_seed(0)
    yield
    set_seed(None)


def module_of(node, opset=18):
    return from_onnx(model_of(f"g(float[n] x) => (y) {{ y = {node} }}", opset))


def two_calls(machine):
    return np.stack([np.asarray(machine["main"](X)) for _ in range(2)])


def test_distributions_are_right_and_independent():
    text = """g(float[n] x, float[2, 3] logits) => (a, b, c, d, e, f) {
        a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
        b = RandomUniformLike<low = -1.0>(x)
        c = RandomUniform<low = -1.0, shape = [20000], dtype = 11>()
        d = RandomNormal<shape = [100, 200], dtype = 10, seed = 1.5>()
        e = Bernoulli<dtype = 7>(x)
        f = Multinomial<sample_size = 20000>(logits)
    }"""
    shares = np.float32([[0.1, 0.2, 0.7], [0.5, 0, 0.5]])
    with np.errstate(divide="ignore"):
        inputs = np.full(20000, 0.2, "float32"), np.log(shares) + 1000
    a, b, c, d, e, f = map(np.asarray, compiled(from_onnx(model_of(text)))["main"](*inputs))
    assert [each.dtype.name for each in (c, d, e, f)] == ["float64", "float16", "int64", "int32"]
    assert abs(a.mean() - 3) < 0.05 and abs(a.std() - 2) < 0.05
    assert abs((abs(d) < 1).mean() - 0.6827) < 0.01
    assert b.min() >= -1 and b.max() < 1 and abs(b.std() - 3**-0.5) < 0.01
    assert abs(np.corrcoef([a[1:], b[1:], c[1:], b[:-1]]) - np.eye(4)).max() < 0.03
    assert set(e) == {0, 1} and abs(e.mean() - 0.2) < 0.01
    np.testing.assert_allclose([np.bincount(row) / 20000 for row in f], shares, atol=0.012)


def test_every_way_of_running_gives_new_values_and_the_same_after_a_seed(tmp_path):
    mod = module_of("RandomUniformLike(x)")
    check_round_trip(mod)
    weft.compile(mod).save(tmp_path / "model.weft")
    machines = [
        weft.interpret(mod),
        compiled(mod),
        weft.VirtualMachine(weft.compile(mod, exec_mode="bytecode")),
        weft.VirtualMachine(weft.runtime.load_module(tmp_path / "model.weft")),
    ]
    set_seed(7)
    expected = two_calls(machines[0])
    assert (expected[0] != expected[1]).all()
    for machine in machines:
        for seed, is_same in ((7, True), (8, False), (None, False)):
            set_seed(seed)
            assert (two_calls(machine) == expected).any() == is_same
        assert (two_calls(machine) != two_calls(machine)).mean() > 0.99


@pytest.mark.parametrize("build", [weft.interpret, compiled])
def test_seed_attribute_gives_each_machine_the_same_sequence(build):
    set_seed(None)
    first, again, other = (
        two_calls(build(module_of(f"RandomUniformLike<seed = {seed}>(x)")))
        for seed in (1.0, 1.0, 2.0)
    )
    assert (first == again).all() and (first[0] != first[1]).all() and (first != other).all()


@pytest.mark.parametrize("count", [3, 9])
def test_each_iteration_of_a_loop_draws_again(count):
    text = """g(float[n] x) => (y) {
        y = Loop(count, "") <body = step(i, c) => (c, drawn) { drawn = RandomNormalLike(x) }>
    }"""
    mod = from_onnx(model_of(text, count=np.int64(count)))
    weft.analysis.check_well_formed(mod)
    rows = compiled(mod)["main"](X).numpy()
    assert abs(np.corrcoef(rows) - np.eye(count)).max() < 0.15


def test_dropout_drops_only_in_training():
    text = "g(float[n] x, bool training) => (y, mask) { y, mask = Dropout(x, ratio, training) }"
    main, x = compiled(from_onnx(model_of(text, ratio=np.float32(0.25))))["main"], floats(20000)
    y, mask = map(np.asarray, main(x, np.array(True)))
    assert abs(mask.mean() - 0.75) < 0.01
    np.testing.assert_allclose(y, x * mask / 0.75, rtol=1e-6)
    y, mask = map(np.asarray, main(x, np.array(False)))
    assert mask.all() and (y == x).all()
    assert module_of("Dropout(x)")["main"].is_pure
    assert module_of("Dropout<is_test = 1>(x)", 6)["main"].is_pure
    assert abs(weft.interpret(module_of("Dropout(x)", 6))["main"](X + 1).std() - 1) < 0.01


def test_backend_and_verifier_take_random_models():
    model = model_of("g(float[n] x) => (y) { y = RandomNormalLike(x) }")
    prepared = onnx_backend.prepare(model)
    assert (prepared.run([X])[0] != prepared.run([X])[0]).all()
    verifier = weft.testing.VerifyInstrument()
    weft.compile(from_onnx(model), instruments=[verifier])
    assert verifier.verified


def test_forked_processes_draw_different_values():
    set_seed(None)
    machine, context = (
        compiled(module_of("RandomUniformLike(x)")),
        multiprocessing.get_context("fork"),
    )
    two_calls(machine)
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(two_calls(machine)))
    child.start()
    assert (results.get() != two_calls(machine)).mean() > 0.99
    child.join()


@weft.testing.requires_c_compiler
def test_library_for_c_gives_what_python_gives(tmp_path):
    model = model_of("g() => (y) { y = RandomUniform<shape = [8]>() }")
    executable = weft.compile(from_onnx(model))
    executable.export_library(tmp_path / "libnoise.so")
    library = ctypes.CDLL(str(tmp_path / "libnoise.so"))
    library.noise_call_main.restype = ctypes.c_void_p
    library.noise_data.restype = ctypes.POINTER(ctypes.c_float)

    def draw():
        return library.noise_data(ctypes.c_void_p(library.noise_call_main()))[:8]

    assert draw() != draw()
    library.noise_set_seed(ctypes.c_uint64(5))
    set_seed(5)
    assert [draw(), draw()] == [executable().numpy().tolist() for _ in range(2)]
