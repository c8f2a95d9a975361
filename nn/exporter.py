"""Trace the methods of a model into the functions of an IR module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from ..analysis import check_well_formed
from ..builder import BlockBuilder
from ..ir import Diagnostic, DiagnosticError, relax, tir
from ..passes.graph.parameters.lift_params import with_own_variables
from . import spec
from .effects import Effect, IOEffect
from .tensor import Object, Parameter, Tensor, tensor_info
from .tracing import Trace, add_module_path, emitting, tracing, user_span, variable_name
from .tree import Branch, ModelError, distinct_parts, named_parts

INITIALIZER = "_initialize_effect"
"""The name of the function that returns the first state of all effects."""


def export(module_spec: spec.ModuleSpec, debug: bool, allow_extern: bool) -> Any:
    """What `Module.export_tvm` returns."""
    model = module_spec.module
    paths = {id(part): path for path, part in distinct_parts(model, Branch)}
    parameters = list(named_parts(model, Parameter))
    io_effect = IOEffect()
    effects = [*([("_io", io_effect)] if debug else []), *distinct_parts(model, Effect)]
    shared, builder = Trace({**paths, id(model): ""}), BlockBuilder()
    if effects:
        with builder.function(INITIALIZER, []):
            with builder.dataflow():
                states = [
                    var for path, e in effects for var in e.emit_init(variable_name(path), builder)
                ]
                result = builder.emit_output(builder.emit(states))
            builder.emit_func_output(result)
    for name, method in zip(module_spec.method_names, module_spec.method_specs, strict=True):
        has_io = debug and method.effect_mode != "none"
        trace = shared.for_function(io_effect if has_io else None)
        try:
            with tracing(trace):
                _export_method(builder, trace, name, method, parameters, effects)
        except DiagnosticError as error:
            add_module_path(error, trace.paths)
            raise
    mod = builder.finalize()
    graphs = {name: func for name, func in mod.items() if isinstance(func, relax.Function)}
    mod = mod.with_functions({name: with_own_variables(func) for name, func in graphs.items()})
    check_well_formed(mod)
    for factory in {each: None for _, part in named_parts(model, Branch) for each in part._passes}:
        mod = factory()(mod)
    if allow_extern:
        return mod, parameters, shared.extern_modules
    if shared.extern_modules:
        raise ModelError("the model uses extern modules, so export it with `allow_extern=True`")
    return mod, parameters


def _export_method(
    builder: BlockBuilder,
    trace: Trace,
    name: str,
    method: spec.MethodSpec,
    parameters: Sequence[tuple[str, Parameter]],
    effects: Sequence[tuple[str, Effect]],
) -> None:
    def size_named(name: str) -> tir.Var:
        return trace.sizes.setdefault(name, tir.Var(name, "int64"))

    specs = dict(zip(method.arg_names, method.arg_specs, strict=True))
    inputs = [relax.Var(key, _struct_info(each, key, size_named)) for key, each in specs.items()]
    effects = () if method.effect_mode == "none" else effects
    parameters = () if method.param_mode == "none" else parameters
    states = [effect.create(variable_name(path)) for path, effect in effects]
    state = _Group([var for each in states for var in each], method.effect_mode, "packed_effects")
    weights = _Group(weight_variables(parameters), method.param_mode, "packed_params")
    attrs = {"num_input": len(inputs) + len(state.params)}
    with builder.function(name, [*inputs, *state.params, *weights.params], attrs):
        with builder.dataflow():
            arguments = {
                key: _argument(each, var)
                for (key, each), var in zip(specs.items(), inputs, strict=True)
            }
            unpacked = iter(state.unpack())
            for (_, effect), own in zip(effects, states, strict=True):
                effect.set_state(list(islice(unpacked, len(own))))
            trace.parameters.update(zip((p for _, p in parameters), weights.unpack(), strict=True))
            result = result_expr(method.method(**arguments), f"`{name}`")
            final = [var for _, effect in effects for var in effect.finalize()]
            output = builder.emit_output([result, final] if effects else result)
        builder.emit_func_output(output)


def weight_variables(parameters: Sequence[tuple[str, Parameter]]) -> list[relax.Var]:
    return [relax.Var(variable_name(path), parameter._info) for path, parameter in parameters]


class _Group:
    """Hidden arguments, which a function takes one by one or as a tuple."""

    def __init__(self, variables: list[relax.Var], mode: str, name: str) -> None:
        self._variables = variables
        self.params = variables
        if mode == "packed":
            self.params = [relax.Var(name, relax.Tuple(variables).struct_info)]

    def unpack(self) -> list[relax.Var]:
        if self.params is self._variables:
            return self.params
        fields = zip(self.params[0], self._variables, strict=True)
        with emitting() as builder:
            return [builder.emit(field, var.name_hint) for field, var in fields]


def _struct_info(
    argument: spec.ArgSpec, name: str, size_named: Callable[[str], tir.Var]
) -> relax.StructInfo:
    match argument:
        case spec.Int():
            return relax.ShapeStructInfo([size_named(name)])
        case spec.Tensor():
            return tensor_info(argument.shape, argument.dtype, size_named)
        case spec.Object():
            return relax.ObjectStructInfo()
        case spec.Tuple():
            fields = enumerate(argument.elements)
            return relax.TupleStructInfo(
                [_struct_info(each, f"{name}_{index}", size_named) for index, each in fields]
            )


def _argument(argument: spec.ArgSpec, var: relax.Var) -> Any:
    """What the method gets for the parameter `var`."""
    match argument:
        case spec.Int():
            assert isinstance(var.struct_info, relax.ShapeStructInfo) and var.struct_info.values
            return var.struct_info.values[0]
        case spec.Tensor():
            return Tensor(_expr=var)
        case spec.Object():
            return object_of_type(argument.object_type, var)
        case spec.Tuple():
            with emitting() as builder:
                items = [
                    _argument(each, builder.emit(var[index], f"{var.name_hint}_{index}"))
                    for index, each in enumerate(argument.elements)
                ]
            return tuple(items) if isinstance(argument.elements, tuple) else items


def object_of_type(kind: type[Object], var: relax.Var) -> Object:
    """An object of `kind` that exists already, even if the constructor of `kind` makes new ones."""
    instance = kind.__new__(kind)
    Object.__init__(instance, _expr=var, _name=var.name_hint)
    return instance


def result_expr(result: Any, subject: str) -> relax.Expr:
    if isinstance(result, (Tensor, Object)):
        return result._expr
    if isinstance(result, (tuple, list)):
        return relax.Tuple([result_expr(each, subject) for each in result])
    message = f"{subject} returns {result!r}, which is no tensor, object or tuple of those"
    hint = "does it lack a `return`?" if result is None else ""
    raise ModelError(Diagnostic(message, user_span(), help=hint))
