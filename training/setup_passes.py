"""Passes that add a loss, its gradient and an optimiser to a model."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ..analysis.struct_info import find_conflict
from ..analysis.symbolic_vars import match_symbolic_vars
from ..builder import BlockBuilder
from ..ir import Diagnostic, IRModule, find_all, relax, substitute, tir
from ..ir.relax import Expr, StructInfo, Var
from ..passes import DecomposeOpsForInference, Gradient, LegalizeOps
from ..passes.graph.interprocedural.signatures import graph_function
from ..passes.manager import Pass, module_pass
from .errors import TrainingError
from .loss import Loss
from .optimizers import Optimizer

BACKBONE = "backbone"
LOSS = "backbone_loss"
ADJOINT = "backbone_loss_adjoint"
OPTIMIZER = "optimizer"


def AppendLoss(
    func_name: str,
    loss_function: relax.Function,
    num_backbone_outputs: int = 1,
    new_func_name: str | None = None,
) -> Pass:
    """Add a function that runs a model and then its loss, in one dataflow block.

    It takes the model's parameters and then the targets, and returns the loss, followed by the
    model's states if it has any.

    Args:
        func_name: The model, a pure function that returns its predictions and then its states.
        loss_function: A function of the predictions and the targets that returns a scalar.
        num_backbone_outputs: How many of the model's results are predictions.
        new_func_name: The name of the new function; `<func_name>_loss` by default.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        model = graph_function(mod, func_name)
        results = _results(model)
        _check(model, loss_function, num_backbone_outputs)
        builder, values = BlockBuilder(mod), _fresh_sizes(model)
        params = _fresh_params(model.params, values)
        predictions, states = results[:num_backbone_outputs], results[num_backbone_outputs:]
        taken = loss_function.params[:num_backbone_outputs]
        given = [substitute(each.struct_info, values) for each in predictions]
        loss_values = _fresh_sizes(loss_function) | _matched_sizes(taken, given)
        params += _fresh_params(loss_function.params[num_backbone_outputs:], loss_values)
        with builder.function(new_func_name or f"{func_name}_loss", params):
            with builder.dataflow():
                _replay(builder, model, values, states)
                loss_values |= dict(zip(taken, substitute(predictions, values), strict=True))
                _replay(builder, loss_function, loss_values, _results(loss_function))
            loss = substitute(loss_function.body.body, loss_values)
            builder.emit_func_output((loss, *substitute(states, values)) if states else loss)
        return builder.get()

    return module_pass(transform, 0, "AppendLoss")


def _results(func: relax.Function) -> tuple[Expr, ...]:
    result = func.body.body
    return tuple(result) if isinstance(result.struct_info, relax.TupleStructInfo) else (result,)


def _check(model: relax.Function, loss: relax.Function, predictions: int) -> None:
    for func in (model, loss):
        if not func.is_pure:
            raise TrainingError(Diagnostic("a model and its loss must be pure", func.span))
    info = loss.body.body.struct_info
    if not (isinstance(info, relax.TensorStructInfo) and info.ndim == 0):
        help = 'use the reduction "mean" or "sum"'
        raise TrainingError(Diagnostic(f"a loss is a scalar, not {info!r}", loss.span, help=help))
    if not 1 <= predictions <= min(len(_results(model)), len(loss.params)):
        counts = f"{len(_results(model))} result(s) and the loss {len(loss.params)} parameter(s)"
        message = f"there cannot be {predictions} prediction(s): the model has {counts}"
        raise TrainingError(Diagnostic(message, model.span))


def _matched_sizes(params: Sequence[Var], given: Sequence[StructInfo]) -> dict[Any, Any]:
    sizes = match_symbolic_vars([param.struct_info for param in params], given)
    for param, info in zip(params, given, strict=True):
        if reason := find_conflict(substitute(param.struct_info, sizes), info):
            message = f"the loss takes {param.struct_info!r}, but the model gives {info!r}"
            raise TrainingError(Diagnostic(message, param.span, reason))
    return sizes


def _fresh_sizes(func: relax.Function) -> dict[Any, Any]:
    return {size: size.replace() for size in find_all(func, tir.Var)}


def _fresh_params(params: Sequence[Var], values: dict[Any, Any]) -> list[Var]:
    for param in params:
        values[param] = param.replace(struct_info=substitute(param.struct_info, values))
    return [values[param] for param in params]


def _replay(
    builder: BlockBuilder, func: relax.Function, values: dict[Any, Any], kept: Collection[Expr]
) -> None:
    """Emit the bindings of `func`. Those that `kept` mentions outlive the dataflow block."""
    outputs = set(find_all(tuple(kept), Var))
    for binding in func.body.bindings:
        name, is_output = binding.var.name_hint, binding.var in outputs
        with builder.located(binding.span):
            value = builder.normalize(substitute(binding.value, values))
            if isinstance(binding, relax.MatchCast):
                pattern = substitute(binding.struct_info, values)
                values[binding.var] = builder.match_cast(value, pattern, name, is_output=is_output)
            else:
                values[binding.var] = builder.bind(value, name, is_output=is_output)


def split_parameters(mod: IRModule) -> tuple[Sequence[Var], Sequence[Var], Sequence[Var]]:
    """The inputs, the trained parameters and the states of the module's backbone."""
    params = graph_function(mod, BACKBONE).params
    trained, states = mod.attrs.get("param_num"), mod.attrs.get("state_num")
    if not (type(trained) is int is type(states) and 0 <= states <= len(params) - trained):
        message = f"the module must say how many of the parameters of `{BACKBONE}` are trained"
        help = 'give it I.module_attrs({"param_num": ..., "state_num": ...})'
        raise TrainingError(Diagnostic(message, mod.span, help=help))
    first_state = len(params) - states
    first_trained = first_state - trained
    return params[:first_trained], params[first_trained:first_state], params[first_state:]


def SetupTrainer(
    loss: Loss, optimizer: Optimizer, loss_args: Sequence[Var | StructInfo], legalize: bool = True
) -> Pass:
    """Add all that a `Trainer` calls: the loss, its gradient and the optimiser's update.

    The module has a function `backbone(inputs..., params..., states...)`, which returns the
    predictions and then the new states. Its attributes "param_num" and "state_num" give the counts.
    Afterwards `backbone` is for inference, and its batch norms use their moving statistics.

    Args:
        loss: The loss.
        optimizer: The optimiser. Its first state becomes the module's attribute "optim_state".
        loss_args: The struct info of the predictions and of the targets.
        legalize: Whether to lower the operators to kernels.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        inputs, trained, states = split_parameters(mod)
        count = len(_results(mod[BACKBONE]))
        if count != loss.num_backbone_outputs + len(states):
            wanted = f"{loss.num_backbone_outputs} prediction(s) and {len(states)} state(s)"
            message = f"`{BACKBONE}` must return {wanted}, not {count} value(s)"
            raise TrainingError(Diagnostic(message, mod[BACKBONE].span))
        mod = AppendLoss(BACKBONE, loss(*loss_args), loss.num_backbone_outputs)(mod)
        mod = Gradient(LOSS, mod[LOSS].params[len(inputs) :][: len(trained)])(mod)
        mod = DecomposeOpsForInference(BACKBONE)(mod)
        update = optimizer.init(trained).get_function().with_attr("global_symbol", OPTIMIZER)
        mod = mod.with_functions({OPTIMIZER: update})
        mod = mod.with_attrs({"input_num": len(inputs), "optim_state": optimizer.state})
        return LegalizeOps()(mod) if legalize else mod

    return module_pass(transform, 0, "SetupTrainer")
