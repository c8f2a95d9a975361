"""Weights come from a model's file as protobuf reads them, and large ones are read once."""

import tracemalloc

import ml_dtypes
import onnx
import pytest
from onnx import helper, numpy_helper

from support.onnx_models import floats, model_of
from weft.frontends import from_onnx
from weft.frontends.onnx import ONNXError
from weft.ir import assert_structural_equal, find_all, relax
from weft.runtime.tensors import ALIGNMENT


def with_weights(*weights):
    named = {f"w{position}": each for position, each in enumerate(weights)}
    outputs = ", ".join(f"y{name}" for name in named)
    nodes = " ".join(f"y{name} = Identity({name})" for name in named)
    return model_of(f"g() => ({outputs}) {{ {nodes} }}", 21, **named)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", ml_dtypes.bfloat16, ml_dtypes.int4])
def test_file_gives_what_its_message_gives(tmp_path, dtype, external):
    model = with_weights(floats(3), (floats(1001, 301) * 2).astype(dtype), floats(7), floats(2001))
    expected = from_onnx(model)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external)
    assert_structural_equal(from_onnx(tmp_path / "m.onnx"), expected)


@pytest.mark.parametrize("external", [False, True])
def test_large_weight_is_held_once_and_aligned(tmp_path, external):
    weight = floats(1000, 1000)
    from_onnx(with_weights(floats(3)))  # Loads the importer's modules.
    onnx.save(with_weights(weight), tmp_path / "m.onnx", save_as_external_data=external)
    tracemalloc.start()
    try:
        (constant,) = find_all(from_onnx(tmp_path / "m.onnx"), relax.Constant)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * weight.nbytes
    assert constant.data.numpy().ctypes.data % ALIGNMENT == 0


def test_weights_of_constant_nodes_come_from_a_file(tmp_path):
    model = model_of("g() => (y, z) { y = Constant() z = Constant() }")
    for node, weight in zip(model.graph.node, floats(2, 2000), strict=True):
        node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(weight)))
    onnx.save(model, tmp_path / "m.onnx")
    assert_structural_equal(from_onnx(tmp_path / "m.onnx"), from_onnx(model))


def test_file_that_is_cut_short_or_has_too_few_elements_is_refused(tmp_path):
    model, path = with_weights(floats(5000)), tmp_path / "m.onnx"
    path.write_bytes(model.SerializeToString()[:10_000])
    with pytest.raises(ONNXError, match="cut short"):
        from_onnx(path)
    model.graph.initializer[0].dims[0] += 1
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ONNXError, match=r"'w0' of .* is damaged"):
        from_onnx(path)
