"""Optimisers. Each writes its update as a pure Relax function, to compile with the model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from .. import ops
from ..builder import BlockBuilder
from ..ir import dtype_info, relax, tir
from ..ir.relax import Expr, TensorStructInfo, TupleStructInfo, Var
from ..ops.elementwise.bases import tensor_info_of
from ..ops.rules import as_int
from .errors import TrainingError


class Optimizer:
    """The base class of optimisers.

    After `init(params)`, `get_function()` returns the update as a Relax function, and `state` is
    its initial state. The state is the number of steps taken, then the `scalars`, and then each of
    the `slots` for every parameter. A subclass defines `update`, and `advance` if it has scalars.

    Args:
        lr: The learning rate.
        weight_decay: The multiple of the parameter that is added to its gradient.
    """

    scalars: ClassVar[tuple[str, ...]] = ()
    """The names of float64 values that start at 1."""
    slots: ClassVar[tuple[str, ...]] = ()
    """The names of tensors like each parameter, which start at 0."""

    def __init__(self, lr: float, weight_decay: float = 0) -> None:
        self.lr = float(lr)
        self.weight_decay = float(weight_decay)
        self.param_list: list[Var] = []
        self.state: tuple[np.ndarray, ...] = ()

    def init(self, params: Var | Sequence[Var]) -> Self:
        """Make the initial state for some parameters, and return this optimiser.

        Args:
            params: The parameters, of which only the shapes and dtypes matter.
        """
        self.param_list = [params] if isinstance(params, Var) else list(params)
        if len(set(self.param_list)) < len(self.param_list):
            raise TrainingError("a parameter is listed twice, and would get two different updates")
        for param in self.param_list:
            _check_trainable(param)
        slots = [zeros_like(param) for _ in self.slots for param in self.param_list]
        self.state = (
            np.zeros((), "int64"),
            *[np.ones((), "float64") for _ in self.scalars],
            *slots,
        )
        return self

    def advance(self, *scalars: Expr) -> Sequence[Expr]:
        """Return the scalars for this step.

        Args:
            *scalars: The scalars of the previous step.
        """
        return scalars

    def update(self, param: Expr, gradient: Expr, steps: Expr, *state: Expr) -> Sequence[Expr]:
        """Return the new value of one parameter, followed by its new slots.

        Args:
            param: The parameter.
            gradient: Its gradient.
            steps: The number of steps.
            *state: The new scalars, and then the parameter's old slots.
        """
        raise NotImplementedError

    def get_function(self) -> relax.Function:
        """`(params, gradients, optim_states) -> (params, optim_states)`, each of them a tuple."""
        if not self.param_list:
            raise TrainingError("give the optimiser its parameters first, with `init`")
        like_params = TupleStructInfo([param.struct_info for param in self.param_list])
        like_state = TupleStructInfo([TensorStructInfo(x.shape, str(x.dtype)) for x in self.state])
        inputs = (
            Var("params", like_params),
            Var("gradients", like_params),
            Var("optim_states", like_state),
        )
        builder, name = BlockBuilder(), type(self).__name__
        with builder.function(name, inputs, private=True):
            with builder.dataflow():
                params, state = self._step(builder, *inputs)
                outputs = (
                    builder.emit_output(params, "params_new"),
                    builder.emit_output(state, "optim_states_new"),
                )
            builder.emit_func_output(outputs)
        return builder.get()[name]

    def _step(
        self, builder: BlockBuilder, params: Var, gradients: Var, state: Var
    ) -> tuple[list[Expr], list[Expr]]:
        count, first_slot = len(self.param_list), 1 + len(self.scalars)
        steps = builder.emit(state[0] + 1, "num_steps")
        advanced = self.advance(*[state[index] for index in range(1, first_slot)])
        scalars = list(map(builder.emit, advanced, self.scalars))
        columns = []
        for index, name in enumerate(param.name_hint for param in self.param_list):
            param = builder.emit(params[index], name)
            gradient = builder.emit(gradients[index], f"{name}_grad")
            slots = [
                builder.emit(state[first_slot + position * count + index], f"{name}_{slot}")
                for position, slot in enumerate(self.slots)
            ]
            if self.weight_decay:
                gradient = builder.emit(self.weight_decay * param + gradient, f"{name}_grad")
            updated = self.update(param, gradient, steps, *scalars, *slots)
            columns.append([builder.normalize_argument(each) for each in updated])
        new_params, *new_slots = zip(*columns, strict=True)
        return list(new_params), [steps, *scalars, *[each for slot in new_slots for each in slot]]


def _check_trainable(param: Var) -> None:
    info = param.struct_info
    if not (isinstance(info, TensorStructInfo) and info.dtype and dtype_info(info.dtype).is_float):
        raise TrainingError(f"`{param.name_hint}` must be a float tensor, not {info!r}")


def zeros_like(var: Var) -> np.ndarray:
    """Zeros of the shape and the dtype of `var`, which must be constant."""
    info = var.struct_info
    if not (
        isinstance(info, TensorStructInfo)
        and info.dtype
        and info.dims is not None
        and all(isinstance(size, tir.IntImm) for size in info.dims)
    ):
        raise TrainingError(f"`{var.name_hint}` must be a tensor of constant shape, not {info!r}")
    return np.zeros([as_int(size) for size in info.dims], info.dtype)


class SGD(Optimizer):
    """Stochastic gradient descent: `param -= lr * (gradient + weight_decay * param)`.

    Args:
        lr: The learning rate.
        weight_decay: The multiple of the parameter that is added to its gradient.
    """

    def update(self, param: Expr, gradient: Expr, steps: Expr, *state: Expr) -> Sequence[Expr]:
        return (param - self.lr * gradient,)


class MomentumSGD(Optimizer):
    """Gradient descent with momentum. The velocity starts at zero.

    Args:
        lr: The learning rate.
        momentum: The factor by which the velocity decays at each step.
        dampening: The share of the gradient that is not added to the velocity.
        weight_decay: The multiple of the parameter that is added to its gradient.
        nesterov: Whether to use Nesterov's form of the update.
    """

    slots = ("velocity",)

    def __init__(
        self,
        lr: float,
        momentum: float,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(lr, weight_decay)
        self.momentum, self.dampening, self.nesterov = float(momentum), float(dampening), nesterov

    def update(self, param: Expr, gradient: Expr, steps: Expr, *state: Expr) -> Sequence[Expr]:
        damped = (1 - self.dampening) * gradient if self.dampening else gradient
        velocity = self.momentum * state[0] + damped
        direction = gradient + self.momentum * velocity if self.nesterov else velocity
        return param - self.lr * direction, velocity


class Adam(Optimizer):
    """Kingma and Ba's Adam optimiser, with weight decay as in PyTorch's `Adam`.

    Args:
        lr: The learning rate.
        betas: The decay rates of the first and the second moment.
        eps: What is added to the denominator.
        weight_decay: The multiple of the parameter that is added to its gradient.
    """

    scalars = ("beta1_prod", "beta2_prod")
    slots = ("first_moment", "second_moment")

    def __init__(
        self,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(lr, weight_decay)
        self.beta1, self.beta2 = map(float, betas)
        self.eps = float(eps)

    def advance(self, *scalars: Expr) -> Sequence[Expr]:
        return scalars[0] * self.beta1, scalars[1] * self.beta2

    def update(self, param: Expr, gradient: Expr, steps: Expr, *state: Expr) -> Sequence[Expr]:
        beta1_prod, beta2_prod, first, second = state
        dtype = tensor_info_of(param).dtype
        first = first * self.beta1 + gradient * (1 - self.beta1)
        second = second * self.beta2 + gradient * gradient * (1 - self.beta2)
        mean = first / (1 - beta1_prod).astype(dtype)
        spread = ops.sqrt(second / (1 - beta2_prod).astype(dtype)) + self.eps
        return param - mean / spread * self.lr, first, second
