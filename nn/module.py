"""`Module`, the base class of models and layers."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

from ..ir import dtype_info
from ..runtime import Device
from .effects import Effect
from .exporter import export
from .jit import CompiledModel
from .spec import ModuleSpec
from .subroutine import SubroutineMixin
from .tensor import Parameter
from .tree import named_parts
from .weights import Checkpoint, load_arrays, read_safetensors


class Module(SubroutineMixin):
    """The base class of models and layers.

    Assign parameters and submodules to attributes, and define `forward`. The methods run only while
    the model is exported, on symbolic tensors.

    Examples:
        >>> shapes(MLP())
        {'up.weight': [8, 4], 'up.bias': [8], 'down.weight': [2, 8]}
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call `forward`."""
        forward = getattr(self, "forward", None)
        if forward is None:
            raise NotImplementedError(f"{type(self).__name__} has no `forward` method")
        return forward(*args, **kwargs)

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        """Yield each parameter with its dotted path, in the order of assignment.

        Args:
            prefix: Text to put before each path.
        """
        return named_parts(self, Parameter, prefix)

    def parameters(self) -> Iterator[Parameter]:
        """Yield each parameter, in the order of assignment."""
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(
        self, *, prefix: str = "", destination: dict[str, Parameter] | None = None
    ) -> dict[str, Parameter]:
        """Return the parameters by their dotted paths.

        Args:
            prefix: Text to put before each path.
            destination: A dictionary to add them to, instead of a new one.
        """
        parameters = OrderedDict() if destination is None else destination
        parameters.update(self.named_parameters(prefix))
        return parameters

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Give the parameters their values, by name.

        Floats are converted to each parameter's dtype. A parameter that has several names needs
        a value under one of them. After an error, no parameter has changed.

        Args:
            state_dict: Arrays, DLPack tensors such as PyTorch's, or other `Parameter`s.
            strict: Whether missing and surplus names are errors.

        Returns:
            The missing names and the surplus names.

        Raises:
            WeightsError: Lists every weight that is missing, surplus or does not fit.

        Examples:
            >>> MLP().load_state_dict({"up.bias": np.zeros(8), "extra": np.ones(1)}, strict=False)
            (['up.weight', 'down.weight'], ['extra'])
        """
        return load_arrays(self.state_dict(), state_dict, strict)

    def load_safetensors(
        self, checkpoint: Checkpoint, strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """`load_state_dict` from safetensors files.

        Args:
            checkpoint: A file, a list of files, an index of shards (`*.safetensors.index.json`),
                or a folder that holds the files.
            strict: Whether missing and surplus names are errors.

        Returns:
            The missing names and the surplus names.

        Raises:
            WeightsError: If a file cannot be read, or its weights do not fit the model.
        """
        return self.load_state_dict(read_safetensors(checkpoint), strict)

    def to(self, dtype: str | None = None) -> None:
        """Convert the float parameters and the effects to another dtype, in all submodules too.

        Args:
            dtype: The new dtype. If the module has an attribute `dtype`, that is set too.

        Examples:
            >>> model = MLP()
            >>> model.to("float16")
            >>> model.up.weight.dtype
            'float16'
        """
        for _, child in self._children():
            is_float = isinstance(child, Parameter) and dtype_info(child.dtype).is_float
            if is_float or isinstance(child, (Module, Effect)):
                child.to(dtype)
        if dtype is not None and isinstance(vars(self).get("dtype"), str):
            self.dtype = dtype

    def export_tvm(
        self, spec: ModuleSpec | Mapping[str, Any], debug: bool = False, allow_extern: bool = False
    ) -> Any:
        """Trace the methods that `spec` names into an `IRModule`.

        Each function takes the method's arguments, then the state of the model's effects, then
        its parameters. With effects it returns `(result, state)`, and `_initialize_effect`
        returns the first state.

        Args:
            spec: The methods and their arguments; see `nn.spec`.
            debug: Whether to add the effect that `op.print_` and `op.debug_func` need.
            allow_extern: Whether to return the modules given to `add_extern` as well.

        Returns:
            The module and the `(name, parameter)` pairs in order; then, with `allow_extern`,
            the extern modules.

        Raises:
            DiagnosticError: If a method fails. It shows the line, and the modules that led there.

        Examples:
            >>> mod, parameters = MLP().export_tvm(methods)
            >>> [param.name_hint for param in mod["forward"].params]
            ['x', 'up_weight', 'up_bias', 'down_weight']
        """
        return export(ModuleSpec.from_raw(spec, self), debug, allow_extern)

    def jit(
        self,
        spec: ModuleSpec | Mapping[str, Any],
        device: str | Device = "cpu",
        pipeline: Any = "prepare_params",
        out_format: str = "torch",
        debug: bool = False,
    ) -> CompiledModel:
        """Export and compile the model, with the values that its parameters hold now.

        Args:
            spec: The methods and their arguments; see `nn.spec`.
            device: Where it runs: "cpu", "cuda" or "opencl".
            pipeline: The pass to compile with, or its name.
            out_format: Whether results are "torch" tensors, "numpy" arrays or "weft" tensors.
            debug: Whether `op.print_` and `op.debug_func` are allowed.

        Returns:
            The compiled methods by name. They take only the arguments of the spec.

        Raises:
            WeightsError: If a parameter has no value.

        Examples:
            >>> model = MLP()
            >>> _ = model.load_state_dict({k: np.ones(v) for k, v in shapes(model).items()})
            >>> model.jit(methods, out_format="numpy")["forward"](np.ones((1, 4), "float32"))
            array([[40., 40.]], dtype=float32)
        """
        return CompiledModel(ModuleSpec.from_raw(spec, self), device, pipeline, out_format, debug)
