"""The `onnx.backend` interface: pass this module to `onnx.backend.test.BackendTest`.

A model is compiled on its first run, for its declared symbolic sizes. An input whose value
decides axes or a rank, such as the `axes` of a reduction, is compiled in as a constant,
once for each value that it takes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import codegen
from ..ir import relax, structural_key
from ..runtime import VirtualMachine
from .onnx import ONNXError
from .onnx.emitter import constant
from .onnx.errors import NotConstant
from .onnx.importer import Importer

# The import of `.onnx` has named the extra to install, if this is missing.
import onnx.backend.base  # isort: skip

__all__ = ["WeftBackend", "WeftRep", "prepare", "run_model", "run_node", "supports_device"]


def _as_input(value: Any, declared: onnx.TypeProto) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    is_sequence = isinstance(value, list) and not declared.HasField("tensor_type")
    return value if value is None or is_sequence else np.asarray(value)


def _as_output(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_as_output, value))
    return None if value is None else np.asarray(value)


def _info_of(value: Any) -> relax.StructInfo:
    if isinstance(value, list):
        return relax.TupleStructInfo(map(_info_of, value))
    array = np.asarray(value)
    if array.dtype.kind in "OSUc":
        raise ONNXError("tensors of strings and of complex numbers are not supported")
    return relax.TensorStructInfo(array.shape, array.dtype.name)


class WeftRep(onnx.backend.base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: Any, **compile_options: Any) -> None:
        self._importer = Importer(model)
        self._options = compile_options
        self._declared = {
            name: self._importer.declared_info(name)
            for name, declared in self._importer.inputs.items()
            if declared.tensor_type.HasField("shape") and name in self._importer.required
        }
        self._fixed: set[str] = set()
        self._machines: dict[Any, VirtualMachine] = {}

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """The outputs for `inputs`: one array, a list in the graph's order, or a dictionary.

        An input that has an initializer may be left out.
        """
        values = self._by_name(inputs)
        machine = self._machine(values)
        given = [v for name, v in values.items() if name not in self._fixed and v is not None]
        result = machine["main"](*[tuple(v) if isinstance(v, list) else v for v in given])
        names = [each.name for each in self._importer.graph.output]
        outputs = map(_as_output, result if len(names) > 1 else [result])
        return onnx.backend.base.namedtupledict("Outputs", names)(*outputs)

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        declared, required = self._importer.inputs, self._importer.required
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            names = declared if len(listed) == len(declared) else required
            inputs = dict(zip(names, listed, strict=True)) if len(listed) == len(names) else listed
        if not isinstance(inputs, Mapping) or not set(required) <= set(inputs) <= set(declared):
            raise ONNXError(f"the model takes the {len(required)} input(s) {', '.join(required)}")
        return {
            name: _as_input(inputs[name], declared[name]) for name in declared if name in inputs
        }

    def _described(self, name: str, value: Any) -> Any:
        if value is None:
            return None
        if name in self._fixed:
            return constant(value.copy())
        return self._declared[name] if name in self._declared else _info_of(value)

    def _machine(self, values: dict[str, Any]) -> VirtualMachine:
        while True:
            inputs = {name: self._described(name, value) for name, value in values.items()}
            key = structural_key(inputs)
            if key in self._machines:
                return self._machines[key]
            try:
                mod = self._importer.module(inputs)
            except NotConstant as error:
                deciding = [n for n in error.inputs if np.asarray(values[n]).dtype.kind in "iu"]
                if not deciding or deciding != error.inputs:
                    raise
                self._fixed.update(deciding)
                continue
            self._machines[key] = VirtualMachine(codegen.compile(mod, **self._options))


class WeftBackend(onnx.backend.base.Backend):
    """Runs models on the CPU. Further keywords are those of `weft.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> WeftRep:
        if not cls.supports_device(device):
            raise ONNXError(f"the ONNX backend runs on the CPU, not on {device}")
        # The test runner passes on its own tolerances.
        return WeftRep(model, **{k: v for k, v in kwargs.items() if k not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        helper = onnx.helper
        values = dict(zip(filter(None, node.input), inputs, strict=True))
        graph = helper.make_graph(
            [node],
            "node",
            list(map(helper.make_empty_tensor_value_info, values)),
            list(map(helper.make_empty_tensor_value_info, filter(None, node.output))),
        )
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", version)])
        return cls.prepare(model, device, **kwargs).run(values)


prepare = WeftBackend.prepare
run_model = WeftBackend.run_model
run_node = WeftBackend.run_node
supports_device = WeftBackend.supports_device
is_compatible = WeftBackend.is_compatible
