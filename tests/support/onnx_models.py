"""Write small ONNX models as text, and compare Weft's results with ONNX Runtime's."""

import numpy as np
import onnx
import pytest

import weft
from weft.analysis import check_well_formed
from weft.frontends import from_onnx
from weft.ir import assert_structural_equal, find_all, relax


def model_of(text, opset=18, **initializers):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1, "com.microsoft": 1]> {text}'
    )
    for name, value in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def operators(mod):
    calls = find_all(mod, relax.Call)
    return [call.op.name for call in calls if isinstance(call.op, relax.Operator)]


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def compiled(mod):
    return weft.VirtualMachine(weft.compile(mod))


def check_against_runtime(model, *input_sets, tolerance=1e-4, build=compiled):
    """Build `model` once, and compare relative to each output's scale. Gives the module."""
    onnxruntime = pytest.importorskip("onnxruntime")
    mod = from_onnx(model)
    check_well_formed(mod)
    main = build(mod)["main"]
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level = 3
    is_proto = isinstance(model, onnx.ModelProto)
    session = onnxruntime.InferenceSession(model.SerializeToString() if is_proto else model, quiet)
    names = [each.name for each in session.get_inputs()]
    for inputs in input_sets:
        inputs = list(map(np.asarray, inputs))
        expected = session.run(None, dict(zip(names, inputs, strict=True)))
        results = main(*inputs) if len(expected) > 1 else [main(*inputs)]
        for actual, wanted in zip(map(np.asarray, results), expected, strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
            limit = tolerance * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=limit)
    return mod


def check_round_trip(mod):
    assert_structural_equal(weft.parse(mod.script()), mod)
