"""`from_onnx`, which builds a module whose `main` computes a model's graph."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from ... import ops
from ...ir import Diagnostic, IRModule, relax, tir
from ...ir.diagnostic import did_you_mean
from ...ir.relax import Expr, TensorStructInfo
from ...ops.remembering import remembering_deductions
from ...passes.context import PassContext
from ...passes.graph.simplify.dataflow_blocks import ConvertToDataflow
from ...passes.graph.simplify.dead_code import without_dead_bindings
from ...runtime.process_state import RARE_COLLECTIONS
from ..match_decomposed import recognize_idioms
from .emitter import Emitter, constant
from .errors import ONNXError
from .graph import GraphWalker, identifier
from .loading import ModelFile, dtype_of, text
from .operators import opsets_of

_UNNAMED = re.compile(r"|\?|\*|-\d+|none|null|unk|unknown|dynamic|any", re.IGNORECASE)
"""The names that exporters give to unknown sizes. Two sizes with such a name may differ."""


@RARE_COLLECTIONS
def from_onnx(
    model: Any,
    shape_dict: Mapping[str, Sequence[int | str]] | None = None,
    dtype_dict: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
) -> IRModule:
    """Import an ONNX model.

    Args:
        model: A path, the bytes of a file, or an `onnx.ModelProto`.
        shape_dict: Shapes that replace those of inputs, with a string for a symbolic size. An
            input that has an initializer is a constant, unless it is named here.
        dtype_dict: The dtype of inputs that declare none: one for all, or one for each name.
        opset: A version of the default opset that replaces the model's.
        keep_params_in_input: Whether weights become further parameters. Their values are then
            in `main`'s attribute "params".
        sanitize_input_names: Whether parameters get names that are Python identifiers.

    Returns:
        A module whose `main` takes the graph's inputs in order, and gives its one output or a
        tuple of them.

    Raises:
        ONNXError: If the model is damaged, or uses something that Weft lacks.
    """
    importer, shapes = Importer(model, opset), shape_dict or {}
    for name in shapes:
        if name not in importer.inputs:
            help = did_you_mean(name, importer.inputs) or f"it has: {', '.join(importer.required)}"
            raise ONNXError(Diagnostic(f"the model has no input {name!r}", help=help))
    infos = {
        name: importer.declared_info(
            name,
            shapes.get(name),
            dtype_dict if isinstance(dtype_dict, str) else dtype_dict.get(name, "float32"),
        )
        for name in importer.inputs
        if name in importer.required or name in shapes
    }
    weights = importer.weights() if keep_params_in_input else {}
    weights = {name: value for name, value in weights.items() if name not in infos}
    parameters = infos | {name: value.struct_info for name, value in weights.items()}
    mod = importer.module(parameters, sanitize_input_names)
    if not keep_params_in_input:
        return mod
    attrs = {"num_input": len(infos), "params": [each.data for each in weights.values()]}
    return mod.with_functions({"main": mod["main"].with_attrs(attrs)})


class Importer:
    """A model whose operators Weft all supports. It can be imported for several input types."""

    def __init__(self, model: Any, opset: int | None = None) -> None:
        self._file = ModelFile(model)
        self._opsets = opsets_of(self._file.proto) | ({"": opset} if opset else {})
        newest = onnx.defs.onnx_opset_version()
        if self._opsets.get("", 0) > newest:
            message = f"the model has opset {self._opsets['']}, but this `onnx` knows only {newest}"
            raise ONNXError(Diagnostic(message, help="upgrade it: pip install -U onnx"))
        GraphWalker(self._file, self._opsets).check_operators()
        self.graph = self._file.proto.graph
        initialized = {each.name for each in self.graph.initializer}
        initialized |= {each.values.name for each in self.graph.sparse_initializer}
        self.inputs = {text(x.name): x.type for x in self.graph.input}
        """The type of each input."""
        self.required = [text(x.name) for x in self.graph.input if x.name not in initialized]
        """The inputs that have no initializer for their default value."""
        self._sizes: dict[str, tir.Var] = {}

    def weights(self) -> dict[str, relax.Constant]:
        """The initializers, except integer vectors and scalars, which may decide shapes."""
        found = {
            text(each.name): constant(self._file.array(each)) for each in self.graph.initializer
        }
        return {
            name: value
            for name, value in found.items()
            if len(value.data.shape) > (0 if "float" in value.data.dtype else 1)
        }

    def declared_info(
        self, name: str, shape: Sequence[int | str] | None = None, dtype: str = "float32"
    ) -> TensorStructInfo:
        """An input's struct info. Sizes with one name are one variable in all the inputs."""
        kind = self.inputs[name].WhichOneof("value")
        if kind not in ("tensor_type", None):
            raise ONNXError(f"the input {name!r} has a {kind}, but only tensors can be inputs")
        declared = self.inputs[name].tensor_type
        if shape is None and not declared.HasField("shape"):
            help = f"give it with shape_dict={{{name!r}: [...]}}"
            raise ONNXError(Diagnostic(f"the input {name!r} has no shape", help=help))
        if shape is None:
            shape = [
                d.dim_value if d.HasField("dim_value") else d.dim_param for d in declared.shape.dim
            ]
        dims = [self._size(size, f"{identifier(name)}_{axis}") for axis, size in enumerate(shape)]
        return TensorStructInfo(dims, dtype_of(declared.elem_type) if declared.elem_type else dtype)

    def _size(self, size: Any, fallback: str) -> Any:
        if isinstance(size, (str, bytes)) and not _UNNAMED.fullmatch(text(size).strip()):
            return self._sizes.setdefault(text(size), tir.Var(identifier(text(size)), "int64"))
        unnamed = isinstance(size, (str, bytes, type(None))) or (isinstance(size, int) and size < 0)
        return tir.Var(fallback, "int64") if unnamed else size

    @remembering_deductions()
    def module(self, inputs: Mapping[str, Any], sanitize_names: bool = True) -> IRModule:
        """The module for inputs of given struct info, or of given values, which take no parameter.

        A tuple's struct info stands for a sequence, and None for an optional that is empty.
        """
        params = {
            relax.Var(identifier(name) if sanitize_names else name, info): name
            for name, info in inputs.items()
            if isinstance(info, relax.StructInfo)
        }
        emitter = Emitter(params)
        builder = emitter.builder
        with builder.function("main", list(params), pure=False):
            values = dict(inputs)
            for param, name in params.items():
                is_sequence = isinstance(param.struct_info, relax.TupleStructInfo)
                values[name] = list(map(builder.emit, param)) if is_sequence else param
            outputs = GraphWalker(self._file, self._opsets).walk(emitter, values)
            results = [_result(emitter, each) for each in outputs]
            builder.emit_func_output(results[0] if len(results) == 1 else relax.Tuple(results))
        builder.update_func("main", emitter.with_purity(builder.lookup_func("main")))
        mod = without_dead_bindings(recognize_idioms(builder.get()))
        return ConvertToDataflow(min_size=1).apply(mod, PassContext())


def _result(emitter: Emitter, value: Any) -> Expr:
    if value is None:
        return emitter.builder.emit(ops.null_value())
    return emitter.materialized(relax.as_expr(value))
