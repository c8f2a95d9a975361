"""Damaged files and unsupported models each get one clear error."""

import random

import numpy as np
import onnx
import pytest

import weft
from support.onnx_models import floats, model_of
from weft.frontends import from_onnx
from weft.frontends.onnx import graph

LINEAR = "g(float[n, 3] x) => (float[n, 2] y) { h = MatMul(x, w) y = Softmax<axis = 1>(h) }"


def test_every_missing_operator_is_listed_with_its_node():
    model = model_of("""g(float[2, 2] x, bool c) => (float y) {
        a = Det(x)
        b = own.Secret(a)
        y = If(c) <
            then_branch = first() => (float p) { p = Det(x) },
            else_branch = second() => (float q) { q = Frobnicate(b) }
        >
    }""")
    with pytest.raises(weft.WeftError) as caught:
        from_onnx(model)
    report = str(caught.value)
    assert "lacks: Det, own.Secret, Frobnicate" in report
    assert "Det is used by the node 'a', 'p'" in report and "b = own.Secret(a)" in report


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "y = Add(x, nowhere)",
            "Add node 'y': nothing earlier in the graph gives the value 'nowhere'",
        ),
        ("y = Add(x)", "cannot have 1 input"),
        ("y = Concat(x, x)", "needs the attribute `axis`"),
        ("y = Relu<alpha = 1.0>(x)", "no such attribute as `alpha`"),
        ("y = Softmax<axis = 1.5>(x)", "no such attribute as `axis`"),
        ("y = MatMul(x, x)", "inner sizes 3 and 2 differ"),
        ("y = DepthToSpace<blocksize = 2>(x)", "do not fit the operator"),
        ("y = Cast<to = 8>(x)", "STRING"),
        ("y = Cast<to = 999>(x)", "type 999"),
        ("y = Gelu(x)", "Gelu is newer than the model's opset, which is 18"),
        ("y = com.microsoft.nchwc.ReorderInput(x)", "ORT_ENABLE_EXTENDED"),
        ("y = com.microsoft.Gelu<alpha = 1.0>(x)", "the attribute `alpha` is not supported"),
        ("y = com.microsoft.BiasGelu(x)", "argument: 'bias'"),
        ("y = com.microsoft.Attention<num_heads = 1, do_rotary = 1>(x, x)", "`do_rotary` is not"),
        ('y = com.microsoft.FusedGemm<activation = "Odd", transB = 1>(x, x)', "activation 'Odd'"),
    ],
)
def test_faulty_node_is_named(body, message):
    with pytest.raises(weft.WeftError, match=message):
        from_onnx(model_of(f"g(float[2, 3] x) => (float[2, 3] y) {{ {body} }}"))


def test_opset_from_the_future_is_refused():
    with pytest.raises(weft.WeftError, match="opset 999"):
        from_onnx(model_of(LINEAR, 999, w=floats(3, 2)))


def test_endless_and_explosive_functions_are_refused():
    def with_functions(bodies):
        header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
        functions = [f"{header} F{n}(a) => (c) {{ {body} }}" for n, body in enumerate(bodies)]
        return model_of("g(float[1] x) => (float[1] y) { y = own.F0(x) }" + "".join(functions))

    with pytest.raises(weft.WeftError, match="nest more than"):
        from_onnx(with_functions(["c = own.F0(a)"]))
    doubling = [f"b = own.F{n + 1}(a) c = own.F{n + 1}(b)" for n in range(30)]
    with pytest.raises(weft.WeftError, match=f"more than {graph.MAX_NODES:,} nodes"):
        from_onnx(with_functions([*doubling, "c = Relu(a)"]))


def test_deeply_nested_loops_are_refused():
    body = "y = Relu(x)"
    for _ in range(12):
        body = f"y = Loop(n, , x) <body = b(i, c, x) => (c, y) {{ {body} }}>"
    with pytest.raises(weft.WeftError, match="more than"):
        from_onnx(model_of(f"g(float[1] x, int64 n) => (float[1] y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "no graph"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x14\0\0\0ORTM" + bytes(24), "own .ort format"),
        (b"PK\x03\x04" * 9, "another format"),
    ],
)
def test_foreign_file_is_named(tmp_path, content, reason):
    (tmp_path / "other.onnx").write_bytes(content)
    with pytest.raises(weft.WeftError, match=rf"other\.onnx is not an ONNX model: .*{reason}"):
        from_onnx(tmp_path / "other.onnx")


def test_absent_file_and_folder_are_named(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(weft.WeftError, match="cannot read"):
            from_onnx(path)


def test_each_truncation_is_refused_and_no_mutation_crashes():
    whole = model_of(LINEAR, w=floats(3, 2))
    del whole.opset_import[1:]
    whole = whole.SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(weft.WeftError):
            from_onnx(whole[:length])
    generator, refused = random.Random(0), 0
    for _ in range(1500):
        mutated = bytearray(whole)
        mutated[generator.randrange(len(whole))] = generator.choice([0, 1, 8, 127, 128, 255])
        try:
            from_onnx(mutated)
        except weft.WeftError:
            refused += 1
    assert 0 < refused < 1500


@pytest.fixture
def with_external_data(tmp_path):
    """Saves a model whose weight is in a file, and then points it at a given location."""
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    model = model_of(LINEAR, w=floats(3, 2))
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    (tmp_path / "secret.bin").write_bytes(bytes(24))

    def pointing_at(location, **entries):
        model = onnx.load(path, load_external_data=False)
        for entry in model.graph.initializer[0].external_data:
            entry.value = {"location": str(location), **entries}.get(entry.key, entry.value)
        path.write_bytes(model.SerializeToString())
        return path

    return pointing_at


def test_external_data_is_read_from_beside_the_model(with_external_data):
    path = with_external_data("w.bin")
    (weight,) = weft.ir.find_all(from_onnx(path), weft.ir.relax.Constant)
    np.testing.assert_array_equal(weight.data, floats(3, 2))
    with pytest.raises(weft.WeftError, match="the model's path"):
        from_onnx(path.read_bytes())


def test_model_and_data_may_be_links_into_one_folder(with_external_data, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(with_external_data("w.bin"))
    (snapshot / "w.bin").symlink_to(tmp_path / "folder" / "w.bin")
    (weight,) = weft.ir.find_all(from_onnx(snapshot / "model.onnx"), weft.ir.relax.Constant)
    np.testing.assert_array_equal(weight.data, floats(3, 2))


def test_external_data_stays_inside_the_folder(with_external_data, tmp_path):
    (tmp_path / "folder" / "link.bin").symlink_to(tmp_path / "secret.bin")
    for location in ("../secret.bin", tmp_path / "secret.bin", "link.bin"):
        with pytest.raises(weft.WeftError, match="outside the model's folder"):
            from_onnx(with_external_data(location))


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("absent.bin", {}, "is not a file"),
        ("w.bin", {"offset": "8"}, "too few"),
        ("w.bin", {"length": "20"}, "damaged"),
        ("w.bin", {"length": "many"}, "damaged"),
    ],
)
def test_damaged_external_data_is_named(with_external_data, location, entries, message):
    with pytest.raises(weft.WeftError, match=message):
        from_onnx(with_external_data(location, **entries))


def test_nested_loops_that_carry_sequences_count_together():
    body = "y = SequenceConstruct(x)"
    for _ in range(2):
        body = f"y = Loop(n, , s) <body = b(i, c, s) => (c, y) {{ {body} }}>"
    text = f"g(float[1] x) => (y) {{ s = SequenceConstruct(x) {body} }}"
    with pytest.raises(weft.WeftError, match="the loops around it"):
        from_onnx(model_of(text, n=np.int64(9000)))
