"""Draw a model of one ONNX node for one version of its schema, and compare Weft with a peer.

The functions of `onnx_cases` and `onnx_contributed_cases` give a `Use` for a `Draw`.
"""

import warnings
import zlib
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from weft.analysis import check_well_formed
from weft.frontends import from_onnx

DTYPES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(int32)": "int32",
    "tensor(int64)": "int64",
    "tensor(uint8)": "uint8",
    "tensor(int8)": "int8",
    "tensor(bool)": "bool",
}

SAME_MEANING = {
    **{(name, 1): 7 for name in ("AveragePool", "LSTM", "Pow", "RNN", "Upsample")},
    ("GRU", 3): 7,
    ("MaxRoiPool", 22): 7,
    ("Scatter", 11): 9,
    ("Upsample", 10): 9,
}
"""For a schema that neither peer runs rightly, an opset whose definition has the same meaning."""


@dataclass
class Fixed:
    """An input that is always an initializer."""

    value: object


@dataclass
class Static:
    """An input whose sizes are never symbolic."""

    value: object


class Use:
    """Inputs by position, and then inputs and attributes by name. None leaves one out.

    A name is an attribute or an input as the schema has it, and is dropped if it has neither.
    """

    def __init__(self, *inputs, outputs=None, **named):
        self.inputs, self.outputs, self.named = list(inputs), outputs, named


class Draw:
    """The random choices for one use of one schema."""

    def __init__(self, schema, seed, half=False):
        self.schema, self.version = schema, schema.since_version
        self.rng = np.random.default_rng([zlib.crc32(schema.name.encode()), self.version, seed])
        allowed = self.allowed_types(0) if schema.inputs else []
        others = [DTYPES[each] for each in allowed if each in DTYPES] or ["float32"]
        is_usual = "tensor(float)" in allowed and (half or self.coin())
        self.dtype = "float32" if is_usual else self.choice(*sorted(others))

    def allowed_types(self, position):
        formal = self.schema.inputs[position]
        if not isinstance(self.schema, onnx.defs.OpSchema):  # It is one of ONNX Runtime's.
            return sorted({*formal.types} & {"tensor(float)", "tensor(float16)"})
        name = formal.type_str
        for constraint in self.schema.type_constraints:
            if constraint.type_param_str == name:
                return constraint.allowed_type_strs
        return [name]

    def has(self, name):
        return name in self.schema.attributes or any(x.name == name for x in self.schema.inputs)

    def coin(self):
        return int(self.rng.integers(2))

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def maybe(self, value):
        return value if self.coin() else None

    def option(self, name, *values):
        """One of `values`, or None: at random, and if the schema lacks `name`."""
        return self.choice(None, *values) if self.has(name) else None

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 5)

    def broadcasting(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.choice(size, size, 1) for size in shape[self.int(0, len(shape)) :]]

    def axis(self, rank, negative_from=11):
        return self.int(-rank * (self.version >= negative_from), rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.int(1, rank)].tolist()
        return [axis - rank * (self.version >= 11 and self.coin()) for axis in chosen]

    def floats(self, shape, low=-3, high=3):
        """Values that float16 holds exactly."""
        return np.asarray(self.rng.uniform(low, high, shape)).astype("float16").astype("float32")

    def data(self, shape, low=-3, high=3):
        """A tensor of the dtype that was drawn for the first input."""
        if self.dtype.startswith("float"):
            return self.floats(shape, low, high).astype(self.dtype)
        if self.dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        low = max(np.ceil(low), 0) if self.dtype.startswith("u") else np.ceil(low)
        return self.indices(shape, low, high, self.dtype)

    def indices(self, shape, low, high, dtype="int64"):
        return np.asarray(self.rng.integers(low, high + 1, shape)).astype(dtype)


def _arranged(schema, use):
    """The inputs in order, and the attributes."""
    inputs, attributes = list(use.inputs), {}
    positions = {each.name: position for position, each in enumerate(schema.inputs)}
    for name, value in use.named.items():
        if value is not None and name in schema.attributes:
            value = getattr(value, "value", value)
            attributes[name] = value.tolist() if isinstance(value, np.ndarray) else value
        elif value is not None and name in positions:
            inputs += [None] * (positions[name] + 1 - len(inputs))
            inputs[positions[name]] = value
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs, attributes


class Sample:
    """One drawn node. Each input is an initializer, or has constant or symbolic sizes."""

    def __init__(self, make, draw):
        self.schema, use = draw.schema, make(draw)
        count = use.outputs or draw.int(max(self.schema.min_output, 1), len(self.schema.outputs))
        wanted = [True] * count if isinstance(count, int) else count
        self.use, self.outputs = use, [f"y{n}" if each else "" for n, each in enumerate(wanted)]
        inputs, _ = _arranged(self.schema, use)
        self.arrays, self.shapes, self.halved = {}, {}, set()
        is_symbolic = draw.coin()
        for position, given in enumerate(inputs):
            if given is None:
                continue
            name = f"x{position}"
            array = self.arrays[name] = np.asarray(getattr(given, "value", given))
            formal = min(position, len(self.schema.inputs) - 1)
            if array.dtype == "float32" and "tensor(float16)" in draw.allowed_types(formal):
                self.halved.add(name)
            if not isinstance(given, Fixed) and (position == 0 or draw.coin()):
                named = is_symbolic and isinstance(given, np.ndarray)
                self.shapes[name] = [f"n{size}" if named else size for size in array.shape]

    def model(self, half=False, opset=None):
        """The model and its inputs."""
        schema = onnx.defs.get_schema(self.schema.name, opset) if opset else self.schema
        inputs, attributes = _arranged(schema, self.use)
        names = ["" if each is None else f"x{n}" for n, each in enumerate(inputs)]
        node = helper.make_node(
            schema.name, names, self.outputs, domain=schema.domain, **attributes
        )
        arrays = {
            name: array.astype("float16") if half and name in self.halved else array
            for name, array in self.arrays.items()
        }
        feeds = {name: arrays.pop(name) for name in self.shapes}
        graph = helper.make_graph(
            [node],
            "drawn",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), self.shapes[name]
                )
                for name, array in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs if name],
            [numpy_helper.from_array(array, name) for name, array in arrays.items()],
        )
        opsets = {
            "": opset or max(schema.since_version, 7 - isinstance(schema, onnx.defs.OpSchema))
        }
        opsets |= {schema.domain: 1} if schema.domain else {}
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds

    def expected(self):
        """ONNX Runtime's outputs, or those of ONNX's reference where that has no kernel."""
        onnxruntime = pytest.importorskip("onnxruntime")
        model, feeds = self.model(
            opset=SAME_MEANING.get((self.schema.name, self.schema.since_version))
        )
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        except Exception as error:
            lacks = ("NOT_IMPLEMENTED", "under development", "deprecated", "official support")
            if self.schema.domain or not any(each in str(error) for each in lacks):
                raise
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ReferenceEvaluator(model).run(None, feeds)
        return session.run(None, feeds)

    def check(self, build, expected, half=False):
        """Half floats may differ from the float32 result only by one rounding."""
        model, feeds = self.model(half)
        mod = from_onnx(model)
        check_well_formed(mod)
        results = build(mod)["main"](*feeds.values())
        results = map(np.asarray, results if len(expected) > 1 else [results])
        for actual, wanted in zip(results, map(np.asarray, expected), strict=True):
            assert actual.shape == wanted.shape, onnx.printer.to_text(model)
            is_half = half and actual.dtype == "float16"
            assert is_half or actual.dtype == wanted.dtype
            if wanted.dtype.kind != "f":
                np.testing.assert_array_equal(actual, wanted, onnx.printer.to_text(model))
                continue
            if is_half:
                wanted = np.where(abs(wanted) > 65519, np.copysign(np.inf, wanted), wanted)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.1)
            np.testing.assert_allclose(
                actual.astype(wanted.dtype),
                wanted,
                rtol=2**-11 if is_half else 0,
                atol=2e-5 * scale,
                err_msg=onnx.printer.to_text(model),
            )
