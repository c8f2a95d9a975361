"""Reverse-mode differentiation of a Relax function.

The rule of each operator is its own `gradient` method. This pass replays the function,
walks its bindings backwards, and adds up what the rules give.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import indexOf
from typing import Any

from .... import ops
from ....ir import Diagnostic, DiagnosticError, IRModule, dtype_info, relax
from ....ir.diagnostic import did_you_mean
from ....ir.relax import Binding, Call, Expr, StructInfo, TensorStructInfo, TupleStructInfo, Var
from ...manager import Pass, module_pass, pass_factory
from ...rewriter import operator_name
from .tape import GradientError, Tape

Parameter = Var | str

Adjoint = Any
"""A gradient: None for zero, an expression, or for a tuple a list of these."""

_te_gradients: dict[str, Callable[..., Any]] = {}


def register_te_gradient(te_grad_name: str, te_grad_func: Callable[..., Any] | None = None) -> Any:
    """Register the gradient of a kernel, for `R.call_tir_with_grad`.

    Args:
        te_grad_name: The name by which calls refer to the gradient.
        te_grad_func: A function `(output_grad, *inputs, **te_grad_kwargs)` of `te.Tensor`s that
            returns the gradient of each input. Without it, the result is a decorator.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _te_gradients[te_grad_name] = function
        return function

    return register if te_grad_func is None else register(te_grad_func)


@pass_factory
def Gradient(
    func_name: str,
    require_grads: Parameter | Sequence[Parameter] | None = None,
    target_index: int = 0,
) -> Pass:
    """Add `<func_name>_adjoint`, which returns the function's result and a tuple of gradients.

    Args:
        func_name: The function to differentiate.
        require_grads: The parameters, or their names; by default, all that hold floats.
        target_index: Which of several results is the target. It must be a float scalar.

    Raises:
        GradientError: If the target depends on a call that has no gradient.

    Examples:
        >>> mod = passes.Gradient("main")(module("y = R.sum(x * x)"))
        >>> _, (gradient,) = weft.interpret(mod)["main_adjoint"](np.ones((4, 4), "float32"))
        >>> gradient[0]
        array([2., 2., 2., 2.], dtype=float32)
    """

    def differentiate(mod: IRModule, _: Any) -> IRModule:
        func = mod[func_name]
        if not isinstance(func, relax.Function):
            raise GradientError(Diagnostic(f"`{func_name}` is not a Relax function", func.span))
        chosen = _chosen_positions(func, require_grads)
        tape = Tape(mod)
        params = [param.replace() for param in func.params]
        attrs = func.attrs.without("global_symbol")
        with tape.builder.function(f"{func_name}_adjoint", params, attrs, private=func.is_private):
            with tape.builder.dataflow(), tape.builder.located(func.span):
                result = tape.replay(func, params)
                sweep = _BackwardSweep(tape, [params[position] for position in chosen])
                sweep.run(_seed(func, result.struct_info, target_index), result)
                outputs = tape.output(result), [sweep.output(params[each]) for each in chosen]
            tape.builder.emit_func_output(outputs)
        return tape.builder.get()

    return module_pass(differentiate, opt_level=0, name="Gradient")


def _holds_floats(info: StructInfo) -> bool:
    if isinstance(info, TupleStructInfo):
        return any(map(_holds_floats, info.fields))
    return isinstance(info, TensorStructInfo) and (
        not info.dtype or dtype_info(info.dtype).is_float
    )


def _chosen_positions(func: relax.Function, wanted: Any) -> list[int]:
    if wanted is None:
        return [n for n, param in enumerate(func.params) if _holds_floats(param.struct_info)]
    names = [param.name_hint for param in func.params]
    positions = []
    for each in [wanted] if isinstance(wanted, (Var, str)) else wanted:
        among = names if isinstance(each, str) else func.params
        name = getattr(each, "name_hint", str(each))
        if each not in among:
            help = did_you_mean(name, names) or f"the parameters are {', '.join(names)}"
            raise GradientError(Diagnostic(f"`{name}` is not a parameter", func.span, help=help))
        positions.append(indexOf(among, each))
        param = func.params[positions[-1]]
        if not _holds_floats(param.struct_info):
            raise GradientError(
                Diagnostic(f"`{name}` has no gradient: it holds no floats", param.span)
            )
    return positions


def _seed(func: relax.Function, info: StructInfo, target_index: int) -> Adjoint:
    """The gradient of the function's result: one for the target, and zero for the rest."""
    fields = info.fields if isinstance(info, TupleStructInfo) else (info,)
    if not 0 <= target_index < len(fields):
        message = f"`target_index` is {target_index}, but the function has {len(fields)} result(s)"
        raise GradientError(Diagnostic(message, func.span))
    target = fields[target_index]
    if not (
        isinstance(target, TensorStructInfo)
        and target.ndim == 0
        and target.dtype
        and _holds_floats(target)
    ):
        message = f"the target of a gradient is a float tensor without axes, not {target!r}"
        raise GradientError(Diagnostic(message, func.span, help="reduce it, as with R.sum"))
    one = ops.ones((), target.dtype)
    if not isinstance(info, TupleStructInfo):
        return one
    return [one if position == target_index else None for position in range(len(fields))]


class _BackwardSweep:
    """The backward sweep, from the target to the parameters."""

    def __init__(self, tape: Tape, params: Sequence[Var]) -> None:
        self._tape = tape
        self._adjoints: dict[Var, Adjoint] = {}
        self._faults: list[Diagnostic] = []
        self._active = set(params)
        """The variables that hold floats which depend on the chosen parameters."""
        for binding in tape.bindings:
            if _holds_floats(binding.var.struct_info) and tape.reads_any(binding, self._active):
                self._active.add(binding.var)

    def run(self, seed: Adjoint, result: Expr) -> None:
        self._accumulate(result, seed)
        for binding in reversed(self._tape.bindings):
            adjoint = self._adjoints.pop(binding.var, None)
            if adjoint is not None:
                with self._tape.builder.located(binding.value.span or binding.span):
                    self._propagate(binding, adjoint)
        if self._faults:
            raise GradientError(*reversed(self._faults))

    def output(self, param: Var) -> Expr:
        """The gradient of a parameter, for use after the dataflow block."""
        gradient = _with_explicit_zeros(self._adjoints.get(param), param)
        return self._tape.output(self._tape.emit(gradient, f"{param.name_hint}_adjoint"))

    def _propagate(self, binding: Binding, adjoint: Adjoint) -> None:
        match binding.value:
            case relax.TupleGetItem(tuple_value=source, index=index):
                self._accumulate_field(source, index, adjoint)
            case Var() | relax.Tuple() as leaf:
                self._accumulate(leaf, adjoint)
            case Call(op=relax.Operator(), args=operands) as call:
                gradients = self._by_rule(call, _with_explicit_zeros(adjoint, binding.var))
                pairs = list(zip(operands, gradients, strict=False))
                for operand, gradient in pairs:
                    if isinstance(gradient, Call) and operand in self._active:
                        self._tape.emit(relax.Tuple(gradient.args))
                for operand, gradient in pairs:
                    self._accumulate(operand, gradient)
            case other:
                what = "a branch" if isinstance(other, relax.If) else "a call of this function"
                help = "choose between computed values with R.where" * isinstance(other, relax.If)
                self._faults.append(Diagnostic(f"{what} has no gradient", other.span, help=help))

    def _by_rule(self, call: Call, upstream: Expr) -> Sequence[Adjoint]:
        op: Any = call.op
        operands = [self._tape.recall(arg) for arg in call.args]
        try:
            if isinstance(op, relax.CallTIRWithGrad):
                return None, self._by_te_gradient(op, upstream, operands[1])
            return op.gradient(upstream, *operands)
        except NotImplementedError:
            help = "stop the gradient before it with R.grad.no_grad"
            if operator_name(call) == "call_tir":
                help = "name the kernel's gradient with R.call_tir_with_grad"
            self._faults.append(Diagnostic(f"R.{op.name} has no gradient", call.span, help=help))
        except DiagnosticError as error:
            self._faults += error.located(call.span).diagnostics
        # Continue with zeros, so that the same run also reports the other errors.
        return [
            _with_explicit_zeros(None, arg) if _holds_floats(arg.struct_info) else None
            for arg in call.args
        ]

    def _by_te_gradient(self, op: relax.CallTIRWithGrad, upstream: Expr, inputs: Expr) -> Adjoint:
        if op.te_grad_name not in _te_gradients:
            help = did_you_mean(op.te_grad_name, _te_gradients) or "see register_te_gradient"
            raise GradientError(Diagnostic(f"no gradient is called `{op.te_grad_name}`", help=help))
        call = self._tape.builder.call_te(
            _te_gradients[op.te_grad_name],
            self._tape.emit(upstream),
            *inputs,
            **op.te_grad_kwargs,
            primfunc_name_hint=op.te_grad_name,
        )
        results = self._tape.emit(call)
        gradients = list(results) if isinstance(results.struct_info, TupleStructInfo) else [results]
        if len(gradients) != len(list(inputs)):
            raise GradientError(f"`{op.te_grad_name}` must give one gradient for each input")
        return gradients

    def _accumulate(self, operand: Expr, gradient: Adjoint) -> None:
        if gradient is None:
            return
        if isinstance(operand, relax.Tuple):
            for field, part in zip(operand.fields, self._fields(gradient), strict=True):
                self._accumulate(field, part)
        elif isinstance(operand, Var) and operand in self._active:
            so_far, name = self._adjoints.get(operand), f"{operand.name_hint}_adjoint"
            total = self._sum(so_far, gradient, operand.struct_info, name)
            # A gradient that is passed on unchanged is copied, so that each has its own name.
            is_passed_on = total is gradient and isinstance(total, Var)
            self._adjoints[operand] = (
                self._tape.builder.emit(total, name) if is_passed_on else total
            )

    def _accumulate_field(self, source: Any, index: int, gradient: Adjoint) -> None:
        """Add to the gradient of one field only, since a model's weights may be one large tuple."""
        if isinstance(source, relax.Tuple):
            self._accumulate(source.fields[index], gradient)
        elif source in self._active:
            infos, name = source.struct_info.fields, f"{source.name_hint}_adjoint"
            sums = self._adjoints.get(source) or [None] * len(infos)
            sums[index] = self._sum(sums[index], gradient, infos[index], name)
            if sums[index] is not None:
                self._adjoints[source] = sums

    def _fields(self, gradient: Adjoint) -> list[Adjoint]:
        is_listed = isinstance(gradient, (list, tuple, relax.Tuple))
        return list(gradient if is_listed else self._tape.emit(gradient))

    def _sum(self, so_far: Adjoint, gradient: Adjoint, info: StructInfo, name: str) -> Adjoint:
        if gradient is None or not _holds_floats(info):
            return so_far
        if isinstance(info, TupleStructInfo):
            parts = zip(
                so_far or [None] * len(info.fields),
                self._fields(gradient),
                info.fields,
                strict=True,
            )
            sums = [self._sum(*each, name) for each in parts]
            return sums if any(each is not None for each in sums) else None
        return self._tape.emit(gradient if so_far is None else ops.add(so_far, gradient), name)


def _with_explicit_zeros(adjoint: Adjoint, like: Expr) -> Expr:
    """Convert an adjoint to one expression, with explicit tensors for its zeros."""
    info = like.struct_info
    if isinstance(info, TupleStructInfo):
        return relax.Tuple(map(_with_explicit_zeros, adjoint or [None] * len(info.fields), like))
    if adjoint is not None:
        return adjoint
    if not isinstance(info, TensorStructInfo):
        return relax.Tuple(())
    return (
        ops.zeros(info.dims, info.dtype)
        if info.dims is not None and info.dtype
        else ops.zeros_like(like)
    )
