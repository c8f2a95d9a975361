"""TVM's ways to import a model that Weft's importers do not share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .. import frontends, ops, runtime
from ..ir import Diagnostic, IRError, IRModule, tir
from ..runtime.extras import import_extra
from .utilities import OpAttributeInvalid


class _Values:
    """What each node of a graph was translated to."""

    def __init__(self, site: Any) -> None:
        self._site = site

    def __getitem__(self, node: Any) -> Any:
        return self._site.value_of(node)


class ExportedProgramImporter:
    """What a converter of `custom_convert_map` gets beside its node."""

    def __init__(self, site: Any) -> None:
        self.block_builder = site.builder
        self.env = _Values(site)

    def retrieve_args(self, node: Any) -> Any:
        """The node's arguments, with Relax's values for the graph's."""
        return import_extra("torch", "torch").fx.node.map_arg(node.args, self.env.__getitem__)

    @staticmethod
    def shape_of(tensor: Any) -> Any:
        return tensor.shape


def from_exported_program(
    exported_program: Any, *, custom_convert_map: Mapping[str, Any] | None = None, **options: Any
) -> IRModule:
    """Import a program. A converter of your own takes a node and an `ExportedProgramImporter`."""
    return _imported(exported_program, custom_convert_map, options, is_traced=False)


def _imported(
    program: Any, custom: Mapping[str, Any] | None, options: Mapping[str, Any], is_traced: bool
) -> IRModule:
    from .torch_forms import DECOMPOSED, TRACED, respelled

    def adapted(converter: Any) -> Any:
        return lambda site, *_: converter(site.node, ExportedProgramImporter(site))

    own = {name.removeprefix("aten."): adapted(each) for name, each in (custom or {}).items()}
    forms = TRACED if is_traced else DECOMPOSED
    converters = {name: each for name, each in forms.items() if name.split(".")[0] not in own} | own
    return respelled(
        frontends.from_exported_program(program, custom_convert_map=converters, **options)
    )


def relax_dynamo(pipeline: Any = None) -> Any:
    """A back end for `torch.compile`."""
    if pipeline is not None:
        raise IRError("the back end for torch.compile runs Weft's default pipeline, and no other")
    from ..frontends.torch_backend import backend

    return backend


def from_fx(
    model: Any,
    input_info: Sequence[tuple[Sequence[Any], str]],
    *,
    unwrap_unit_return_tuple: bool = False,
    **options: Any,
) -> IRModule:
    """Import a traced PyTorch module, given the shape and the dtype of each input."""
    torch = import_extra("torch", "torch")
    if not all(isinstance(size, (int, tir.IntImm)) for shape, _ in input_info for size in shape):
        help = "for symbolic sizes, use torch.export.export and from_exported_program"
        raise IRError(Diagnostic("from_fx takes constant shapes", help=help))
    inputs = tuple(
        torch.zeros([int(size) for size in shape], dtype=getattr(torch, str(dtype).split(".")[-1]))
        for shape, dtype in input_info
    )
    program = torch.export.export(model, inputs)
    unwrap = unwrap_unit_return_tuple or program.call_spec.out_spec.is_leaf()
    options["unwrap_unit_return_tuple"] = unwrap
    return _imported(program, options.pop("custom_convert_map", None), options, is_traced=True)


def dynamo_capture_subgraphs(
    model: Any, *params: Any, keep_params_as_input: bool = False, **keywords: Any
) -> IRModule:
    """Run a model under `torch.compile`, and import each graph that it captures as "subgraph_N"."""
    torch = import_extra("torch", "torch")
    functions = {}

    def capture(graph: Any, inputs: Sequence[Any]) -> Any:
        described = [(each.shape, each.dtype) for each in inputs]
        options = {"keep_params_as_input": keep_params_as_input, "unwrap_unit_return_tuple": True}
        name = f"subgraph_{len(functions)}"
        functions[name] = from_fx(graph, described, **options)["main"].with_attr(
            "global_symbol", name
        )
        return graph.forward

    torch.compiler.reset()
    with torch.no_grad():
        torch.compile(model, backend=capture, dynamic=False)(*params, **keywords)
    return IRModule(functions)


def autopad(
    bb: Any,
    data: Any,
    strides: Sequence[int],
    kernel_shape: Sequence[int],
    dilations: Sequence[int] = (1, 1),
    pad_type: str = "constant",
    deconv: bool = False,
    mode: str = "SAME_UPPER",
    pad_value: float = 0.0,
) -> Any:
    """Pad the axes after the first two, so that a window gives `ceil(size / stride)` results."""
    modes = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}
    if pad_type not in modes:
        raise OpAttributeInvalid(f"`pad_type` is one of {', '.join(modes)}, not {pad_type!r}")
    widths = [0] * 4
    sizes = bb.normalize(data).struct_info.dims[2:]
    for size, stride, kernel, dilation in zip(
        sizes, strides, kernel_shape, dilations, strict=False
    ):
        total = max((kernel - 1) * dilation + 1 - (int(size) % stride or stride), 0)
        total = kernel - 1 - total if deconv else total
        halves = [total // 2, total - total // 2]
        widths += halves[::-1] if "LOWER" in mode else halves
    return bb.normalize(ops.nn.pad(data, widths, modes[pad_type], pad_value))


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[runtime.Tensor]]]:
    """Take out the weights that an importer left in each function's attribute "params"."""
    holders = {name: func for name, func in mod.items() if "params" in func.attrs}
    weights = {
        name: [runtime.tensor(each.numpy()) for each in func.attrs["params"]]
        for name, func in holders.items()
    }
    return mod.with_functions({n: f.without_attr("params") for n, f in holders.items()}), weights
