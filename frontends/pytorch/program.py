"""Import the result of `torch.export.export`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from ... import ops
from ...builder import BlockBuilder, te
from ...ir import Diagnostic, IRModule, relax
from ...ir.relax import Expr
from . import internals
from .complex_numbers import Complex, as_constant
from .converter_context import Converter, as_array
from .decomposition import Decomposer
from .errors import TorchImportError
from .graph import Translator, converter_of
from .guards import guard_checks
from .internals import torch


def from_exported_program(
    exported_program: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    run_ep_decomposition: bool = True,
    custom_convert_map: Mapping[str, Converter] | None = None,
) -> IRModule:
    """Import a program as a module whose `main` takes its tensors in order.

    An input that the program changes in place is changed by `main` too. Buffers that it changes
    follow the inputs as parameters, and the attribute "buffers" holds their first values.

    Args:
        exported_program: The result of `torch.export.export` or of `torch.export.load`.
        keep_params_as_input: Make the weights the last parameters, and not constants. The
            attribute "params" holds their values, and "num_input" counts the other parameters.
        unwrap_unit_return_tuple: Return a single output bare.
        no_bind_return_tuple: Bind the outputs one by one, and not as a tuple.
        run_ep_decomposition: False takes the graph as it is, which must then be functional.
        custom_convert_map: More converters, by the name of an operator or of an overload.

    Returns:
        The module. Its `main` returns a tuple of the program's flattened outputs.

    Raises:
        TorchImportError: If the program has operators or dtypes without a translation.
    """
    if not isinstance(exported_program, torch.export.ExportedProgram):
        message = f"expected an ExportedProgram, not {type(exported_program).__name__}"
        raise TorchImportError(Diagnostic(message, help="call torch.export.export(model, inputs)"))
    custom = {name.removeprefix("aten."): each for name, each in (custom_convert_map or {}).items()}
    program = _functional(exported_program, custom) if run_ep_decomposition else exported_program
    signature = _Signature(program)
    names = [name for name, traced in signature.inputs.items() if _varies(traced)]
    attrs: dict[str, Any] = {}
    if signature.buffers:
        attrs["buffers"] = [as_array(each) for each in signature.buffers.values()]
        names += signature.buffers
    if keep_params_as_input:
        attrs["num_input"] = len(names)
        attrs["params"] = [as_array(each) for each in signature.weights.values()]
        names += signature.weights

    translator = Translator(custom, Decomposer())
    builder = translator.builder
    params = dict(
        zip(names, translator.parameters({n: signature.traced[n] for n in names}), strict=True)
    )
    with builder.function("main", list(params.values()), attrs, pure=False):
        values = {
            **signature.traced,
            **{name: as_constant(x) for name, x in signature.weights.items() if name not in params},
            **params,
            **{name: builder.emit_te(_copy, params[name]) for name in signature.still_read},
        }
        results = translator.translate(program.graph_module, list(values.values()))
        outputs = []
        for name, result in zip(signature.written, results, strict=True):
            if name:
                _overwrite(builder, params[name], result)
            else:
                outputs.append(_returned(result))
        if unwrap_unit_return_tuple and len(outputs) == 1:
            output: Any = builder.emit(outputs[0], "output")
        elif no_bind_return_tuple:
            output = [builder.emit(each, "output") for each in outputs]
        else:
            output = builder.emit(outputs, "outputs")
        builder.emit_func_output(output)
    inputs = list(signature.inputs.values())
    return translator.finish(guard_checks(exported_program, program, inputs, translator.symbols))


def _functional(program: Any, custom: Mapping[str, Converter]) -> Any:
    """`program` without operators that work in place, or composite ones that lack a converter."""
    table = {
        operator: rule
        for operator, rule in torch.export.default_decompositions().items()
        if internals.is_composite(operator) and not converter_of(operator, custom)
    }
    with warnings.catch_warnings():
        # PyTorch warns here about its own use of its own deprecated classes.
        warnings.simplefilter("ignore", FutureWarning)
        try:
            return program.run_decompositions(table)
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise TorchImportError(f"PyTorch cannot decompose the program: {reason}") from error


class _Signature:
    """The roles of a program's placeholders and outputs. Placeholders go by their names."""

    def __init__(self, program: Any) -> None:
        specs = program.graph_signature
        nodes = [node for node in program.graph.nodes if node.op == "placeholder"]
        self.traced = {node.name: node.meta.get("val") for node in nodes}
        targets = dict(zip(self.traced, [each.target for each in specs.input_specs], strict=True))
        stored = {**program.state_dict, **program.constants}
        owners = {target: name for name, target in targets.items()}
        self.written = [
            None
            if "MUTATION" not in each.kind.name
            else each.target
            if "USER_INPUT" in each.kind.name
            else owners[each.target]
            for each in specs.output_specs
        ]
        """For each output of the graph, the placeholder whose new value it is, or None."""
        new_values = dict(zip(self.written, list(program.graph.nodes)[-1].args[0], strict=True))
        self.still_read = [
            node.name
            for node in nodes
            if node.name in new_values and list(node.users) != [new_values[node.name]]
        ]
        """The written ones whose old value may be needed, or even returned, after the write."""
        self.inputs = {n: self.traced[n] for n, target in targets.items() if target is None}
        held = {name: stored[target] for name, target in targets.items() if target is not None}
        self.buffers = {name: x for name, x in held.items() if name in self.written}
        self.weights = {name: x for name, x in held.items() if name not in self.written}


def _varies(traced: Any) -> bool:
    """Any other input, such as a flag, was fixed when the program was exported."""
    return isinstance(traced, (torch.Tensor, torch.SymInt))


def _returned(result: Any) -> Any:
    if isinstance(result, Complex):
        help = "return torch.view_as_real of it"
        raise TorchImportError(Diagnostic("an output cannot be complex", help=help))
    return ops.null_value() if result is None else result


def _copy(x: te.Tensor) -> te.Tensor:
    return te.compute(x.shape, lambda *i: x(*i), "copy")


def _overwrite(builder: BlockBuilder, param: relax.Var, value: Expr) -> None:
    kernel, _, *sizes = builder.call_te(_copy, value).args
    call = ops.call_tir_inplace(kernel, (value, param), [1], param.struct_info, *sizes)
    builder.emit(call, f"{param.name_hint}_updated")
