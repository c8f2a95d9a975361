"""Run the functions that `SetupTrainer` added, and keep the weights between steps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..ir import Diagnostic, IRModule
from ..ir.diagnostic import did_you_mean
from ..ir.relax import Var
from ..runtime import Device, Tensor, VirtualMachine, tensor
from .errors import TrainingError
from .optimizers import zeros_like
from .setup_passes import ADJOINT, BACKBONE, OPTIMIZER, split_parameters

Values = Sequence[Any] | Mapping[str, Any]


class _Tensors:
    """The values of some of the backbone's parameters."""

    def __init__(self, kind: str, variables: Sequence[Var], device: Device | str) -> None:
        self._kind, self._device = kind, device
        self.variables = variables
        self._names = [var.name_hint for var in variables]
        self.values: list[Tensor | None] = [None] * len(variables)

    def load(self, given: Values) -> None:
        if isinstance(given, Mapping):
            for name in given.keys() - set(self._names):
                help = did_you_mean(name, self._names) or f"there are: {', '.join(self._names)}"
                raise TrainingError(Diagnostic(f"there is no {self._kind} `{name}`", help=help))
            by_position = {self._names.index(name): value for name, value in given.items()}
        elif len(given) != len(self.values):
            raise TrainingError(f"there are {len(self.values)} {self._kind}s, not {len(given)}")
        else:
            by_position = dict(enumerate(given))
        for position, value in by_position.items():
            self.values[position] = tensor(value, self._device)

    def fill_with_zeros(self) -> None:
        self.load([zeros_like(var) for var in self.variables])

    def complete(self) -> list[Tensor]:
        for name, value in zip(self._names, self.values, strict=True):
            if value is None:
                raise TrainingError(
                    f"the {self._kind} `{name}` has no value; load or initialise it"
                )
        return [value for value in self.values if value is not None]

    def by_name(self) -> dict[str, Tensor]:
        return dict(zip(self._names, self.complete(), strict=True))


class Trainer:
    """Trains a model, and holds its parameters, its states and the optimiser's state.

    Args:
        train_mod: A result of `SetupTrainer`.
        vm: A virtual machine for that module.
        device: Where the parameters and the states live.
        zero_init_param_state: Whether parameters and states start at zero, or else have no value.
    """

    def __init__(
        self,
        train_mod: IRModule,
        vm: VirtualMachine,
        device: Device | str = "cpu",
        zero_init_param_state: bool = True,
    ) -> None:
        if "optim_state" not in train_mod.attrs:
            raise TrainingError("a Trainer takes a module that SetupTrainer has transformed")
        self.mod, self.vm, self.device = train_mod, vm, device
        self._inputs, params, states = split_parameters(train_mod)
        self._params = _Tensors("parameter", params, device)
        self._states = _Tensors("state", states, device)
        self._optimizer_state = [tensor(each, device) for each in train_mod.attrs["optim_state"]]
        if zero_init_param_state:
            self.zero_init_params()
            self.zero_init_states()

    def zero_init_params(self) -> None:
        """Set every parameter to zero."""
        self._params.fill_with_zeros()

    def zero_init_states(self) -> None:
        """Set every state to zero."""
        self._states.fill_with_zeros()

    def xavier_uniform_init_params(self, seed: int | None = None) -> None:
        """Draw the parameters as Glorot and Bengio do. Those of fewer than two axes are zero.

        Args:
            seed: The seed. By default NumPy's global generator is used.
        """
        generator = np.random if seed is None else np.random.default_rng(seed)
        arrays = [zeros_like(var) for var in self._params.variables]
        for array in (each for each in arrays if each.ndim > 1 and each.size):
            bound = math.sqrt(6 / (sum(array.shape[:2]) * math.prod(array.shape[2:])))
            array[...] = generator.uniform(-bound, bound, array.shape)
        self._params.load(arrays)

    def load_params(self, params: Values) -> None:
        """Set parameters to copies of the given values.

        Args:
            params: A list of all the parameters, or a dictionary of some of them by name.
        """
        self._params.load(params)

    def load_states(self, states: Values) -> None:
        """Set states to copies of the given values.

        Args:
            states: A list of all the states, or a dictionary of some of them by name.
        """
        self._states.load(states)

    def export_params(self) -> dict[str, Tensor]:
        """The parameters by name."""
        return self._params.by_name()

    def export_states(self) -> dict[str, Tensor]:
        """The states by name."""
        return self._states.by_name()

    def _arguments(self, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(self._inputs):
            raise TrainingError(f"the model takes {len(self._inputs)} input(s), not {len(inputs)}")
        return [*inputs, *self._params.complete(), *self._states.complete()]

    def predict(self, *input_instances: Any) -> Any:
        """Run the model without changing its states.

        Args:
            *input_instances: The model's inputs.

        Returns:
            The prediction, or a tuple if the model makes several.
        """
        result = self.vm[BACKBONE](*self._arguments(input_instances))
        if not self._states.values:
            return result
        predictions = result[: -len(self._states.values)]
        return predictions[0] if len(predictions) == 1 else predictions

    def update(self, input_instances: Any, targets: Any) -> Tensor:
        """Take one step of training.

        Args:
            input_instances: The model's input, or a list of its inputs.
            targets: The loss's arguments after the predictions: one, or a list.

        Returns:
            The loss before the step.
        """
        arguments = *self._arguments(_listed(input_instances)), *_listed(targets)
        result, gradients = self.vm[ADJOINT](*arguments)
        loss, *states = result if self._states.values else (result,)
        params, self._optimizer_state = self.vm[OPTIMIZER](
            self._params.complete(), gradients, self._optimizer_state
        )
        self._params.values, self._states.values = list(params), list(states)
        return loss


def _listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, (list, tuple)) else [values]
