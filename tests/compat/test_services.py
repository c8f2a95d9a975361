"""Tuning records, sessions, targets and references under TVM's names."""

import numpy as np
import pytest

import weft
from weft.dsl import T


@T.prim_func
def main(A: T.Buffer((16,), "float32")):
    for i in range(16):
        with T.block("A"):
            vi = T.axis.spatial(16, i)
            A[vi] = A[vi] * T.float32(2)


def split_by(tvm, factor):
    sch = tvm.tir.Schedule(main)
    sch.split(sch.get_loops("A")[0], [None, factor])
    return sch


@pytest.mark.parametrize("kind", ["json", "memory"])
def test_the_fastest_committed_trace_is_applied(tvm, kind, tmp_path):
    ms, target = tvm.meta_schedule, tvm.target.Target("llvm")
    database = ms.Database.create(kind, **({"work_dir": tmp_path} if kind == "json" else {}))
    assert database.query_schedule(main, target, "main") is None
    workload = database.commit_workload(main)
    for factor, seconds in ((2, 3.0), (4, 1.0), (8, 2.0)):
        record = ms.database.TuningRecord(split_by(tvm, factor).trace, workload, [seconds], target)
        database.commit_tuning_record(record)
    if kind == "json":
        database = ms.database.JSONDatabase(work_dir=tmp_path)
    assert [each.run_secs for each in database.get_top_k(workload, 2)] == [[1.0], [2.0]]
    expected = split_by(tvm, 4).mod
    tvm.ir.assert_structural_equal(database.query(main, target, kind="ir_module"), expected)
    with database, target:
        applied = tvm.relax.transform.MetaScheduleApplyDatabase()(tvm.IRModule({"main": main}))
    tvm.ir.assert_structural_equal(applied["main"].body, expected["main"].body, True)


def test_a_session_names_what_is_wrong(tvm, tmp_path):
    session = tvm.rpc.LocalSession()
    session.upload(bytearray(b"notes"), "../notes.txt")
    assert session.download("notes.txt") == b"notes"
    with pytest.raises(tvm.error.RPCError, match="nothing was uploaded as 'model"):
        session.load_module("model.so")
    with pytest.raises(tvm.error.RPCError, match="cannot read"):
        session.upload(tmp_path / "model.so")
    with pytest.raises(weft.runtime.ArtifactError):
        session.load_module("notes.txt")


@weft.testing.requires_rpc
def test_the_key_is_the_token_of_a_server(tvm):
    with weft.runtime.remote.Server(port=0, token="right") as server:
        host, port = server.address.split(":")
        with pytest.raises(tvm.error.RPCError, match="token is wrong"):
            tvm.rpc.connect(host, int(port), key="wrong")
        place = tvm.rpc.connect(host, int(port), key="right").cpu()
        remote = tvm.runtime.tensor(np.arange(3), place)
        assert isinstance(remote, tvm.runtime.Tensor) and remote.numpy().tolist() == [0, 1, 2]


def test_a_target_is_a_scope_with_options(tvm):
    with tvm.target.Target("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512") as target:
        assert tvm.target.Target.current().mcpu == "skylake-avx512" and target.kind.name == "llvm"
        assert tvm.target.codegen.llvm_get_vector_width() == 512
        assert tvm.target.codegen.target_has_features(["avx2", "avx512f"])
    assert tvm.target.Target.current() is None and not tvm.vulkan().exist
    tvm.ir.assert_structural_equal(tvm.target.Target(str(target)), target)


def test_references_agree_with_numpy(tvm):
    from tvm.topi import testing

    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 2, 5, 4))
    weights = np.exp(q @ k.swapaxes(2, 3) / 2) * np.tri(5)
    expected = weights / weights.sum(-1, keepdims=True) @ v
    actual = testing.attention_python(q, k, v, None, "none", "TopLeft", layout="BNSH")
    np.testing.assert_allclose(actual, expected)
    sliced = testing.strided_slice_python(q, [1, 1], [2, -1], None, "size", axes=[2, 3])
    np.testing.assert_equal(sliced, q[:, :, 1:3, 1:])
    x = tvm.te.var("x")
    tvm.testing.check_bool_expr_is_true(x * x > x, {x: tvm.ir.Range(-3, 4)}, x > 1)
    with pytest.raises(AssertionError, match="does not hold"):
        tvm.testing.check_bool_expr_is_true(x * x > x, {x: tvm.ir.Range(-3, 4)})


def test_an_instrument_finds_the_kernel_that_differs(tvm):
    from tvm.relax.testing.lib_comparator import LibCompareVMInstrument

    def compiled(factor):
        return tvm.compile(tvm.script.from_source(MODULE.replace("FACTOR", factor)))

    def check(other):
        vm = tvm.relax.VirtualMachine(compiled("2"), tvm.cpu())
        vm.set_instrument(instrument := LibCompareVMInstrument(other, tvm.cpu(), verbose=False))
        vm["main"](np.ones(2, "float32"))
        return instrument.counter

    assert check(compiled("2")) == 1
    with pytest.raises(AssertionError):
        check(compiled("3"))
    private = MODULE.replace("FACTOR", "2").replace("prim_func", "prim_func(private=True)")
    vm = tvm.relax.VirtualMachine(tvm.compile(tvm.script.from_source(private)), tvm.cpu())
    vm.set_instrument(LibCompareVMInstrument(vm.module.imports[0], tvm.cpu()))
    with pytest.warns(UserWarning, match="is not compared"):
        vm["main"](np.ones(2, "float32"))


MODULE = """
@I.ir_module
class Module:
    @T.prim_func
    def scale(X: T.Buffer((2,), "float32"), Y: T.Buffer((2,), "float32")):
        for i in range(2):
            Y[i] = X[i] * T.float32(FACTOR)

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return R.call_tir(Module.scale, (x,), R.Tensor((2,), "float32"))
"""


def test_a_script_sees_what_its_program_sees(tvm):
    target = tvm.target.Target("cuda")

    @T.prim_func
    def kernel(A: T.Buffer((1,), "int16")):
        A[0] = target.thread_warp_size + A.dtype.bits

    array = tvm.runtime.tensor(np.zeros(1, kernel.params[0].dtype))
    tvm.build(kernel, "llvm")(array)
    assert array.numpy().astype(array.dtype).tolist() == [48]


def test_arguments_that_change_nothing_are_only_tvms(tvm):
    sch = tvm.tir.Schedule(main, debug_mask="all", error_render_level="fast", enable_check=False)
    assert len(sch.get_loops("A")) == 1
    dpl, x = tvm.relax.dpl, tvm.relax.Var("x")
    pattern = dpl.is_op("relax.nn.relu")(dpl.wildcard(), add_constraint=False)
    assert pattern.match(tvm.relax.op.nn.relu(x))
    assert not pattern.match(tvm.relax.op.exp(x))
    weft.compat.uninstall()
    with pytest.raises(TypeError, match="error_render_level"):
        weft.schedule.Schedule(main, error_render_level="fast")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (lambda ms: {}, ("evolutionary", False)),
        (lambda ms: {"strategy": "replay-trace"}, ("random", False)),
        (lambda ms: {"cost_model": ms.cost_model.RandomModel()}, ("unguided", False)),
        (lambda ms: {"task_scheduler": "round-robin"}, ("evolutionary", True)),
    ],
)
def test_tvms_search_arguments_choose_wefts(tvm, given, expected, monkeypatch):
    ms = tvm.meta_schedule
    monkeypatch.setattr("weft.tune.tune_tir", lambda *_, **o: (o["strategy"], o["round_robin"]))
    assert ms.tune_tir(main, "llvm", None, 1, database="memory", **given(ms)) == expected
    with pytest.raises(tvm.TVMError, match="`cost_model` is one of"):
        ms.tune_tir(main, "llvm", None, 1, cost_model=object())


def test_parameters_are_saved_and_loaded(tvm, tmp_path):
    given = {"w": np.arange(6, dtype="float16").reshape(2, 3), "b": tvm.runtime.tensor(np.int8(3))}
    tvm.runtime.save_param_dict_to_file(given, tmp_path / "model.params")
    loaded = tvm.runtime.load_param_dict_from_file(tmp_path / "model.params")
    np.testing.assert_array_equal(loaded["w"].numpy(), given["w"], strict=True)
    assert (loaded["b"].shape, loaded["b"].numpy()) == ((), 3)
    with pytest.raises(tvm.TVMError, match="cannot read the parameters"):
        tvm.runtime.load_param_dict(tvm.runtime.save_param_dict(given)[:-1])


@pytest.mark.parametrize(
    ("name", "left"), [("dot_16x4_vnni", "uint8"), ("dot_4x4_i8i8s32_sdot", "int8")]
)
def test_the_dot_product_intrinsics_run_on_any_processor(tvm, name, left):
    from tvm import te
    from tvm.tir.tensor_intrin.x86 import dot_product_16x4_u8i8i32_desc  # noqa: F401

    x, w = te.placeholder((2, 8), left), te.placeholder((32, 8), "int8")
    k = te.reduce_axis((0, 8))
    product = lambda i, j: te.sum(x[i, k].astype("int32") * w[j, k].astype("int32"), axis=k)  # noqa: E731
    sch = tvm.tir.Schedule(te.create_prim_func([x, w, te.compute((2, 32), product, "product")]))
    _, j, k = sch.get_loops("product")
    _, lanes = sch.split(j, [None, 16 if "16" in name else 4])
    steps, depth = sch.split(k, [None, 4])
    sch.reorder(steps, lanes, depth)
    sch.decompose_reduction("product", steps)
    sch.tensorize(lanes, name)
    assert "T.dot_product" in sch.mod.script()
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (2, 8)).astype(left), rng.integers(-128, 128, (32, 8), "int8")
    tvm.compile(sch.mod, "llvm")(a, b, result := np.zeros((2, 32), "int32"))
    np.testing.assert_array_equal(result, a.astype("int32") @ b.T)


def test_limits_of_a_device_are_verified(tvm):
    x = tvm.te.placeholder((64,))
    sch = tvm.tir.Schedule(tvm.te.create_prim_func([x, tvm.te.compute((64,), x.__call__, "copy")]))
    sch.bind(*sch.get_loops("copy"), "threadIdx.x")
    verify = tvm.tir.analysis.verify_gpu_code
    assert verify(sch.mod["main"], {"max_threads_per_block": 64})
    assert not verify(sch.mod["main"], {"max_threads_per_block": 63})
    with pytest.raises(tvm.TVMError, match="but not max_vthread"):
        verify(sch.mod["main"], {"max_vthread": 1})
