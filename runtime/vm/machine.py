"""`VirtualMachine`, through which users run an executable."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import devices
from ..compiled_module import CompiledModule
from ..devices import Device
from ..errors import ExecutionError, WeftError
from ..values import as_value
from . import compiled
from .call_arguments import Engine, bind_arguments, explain_bad_argument, follow_hint
from .closures import Closure
from .interface import FunctionTable
from .interpreter import CallEvent, Hook, Interpreter

if TYPE_CHECKING:
    from .profiling import Report
    from .timing import BenchmarkResult, TimingPlan


class _State(threading.local):
    """What the stateful interface remembers; each thread has its own."""

    def __init__(self) -> None:
        self.inputs: dict[str, tuple[Any, ...]] = {}
        self.outputs: dict[str, Any] = {}


class VirtualMachine(FunctionTable):
    """Runs the functions of an executable. Several threads may use one at the same time.

    `vm[name]` is a callable for a public function. It takes NumPy arrays, `Tensor`s or any DLPack
    tensors, by position or by name, and returns `Tensor`s. It raises `MismatchError` for an
    argument of the wrong dtype or shape, and `ExecutionError` if the program fails.

    Args:
        rt_mod: The result of `weft.compile` or of `load_module`.
        device: The device to run on, or a list of devices.

    Raises:
        WeftError: If `rt_mod` is not an executable.

    Examples:
        >>> vm = weft.VirtualMachine(exe)
        >>> vm["main"](x).numpy()
        array([0., 2.], dtype=float32)
    """

    def __init__(self, rt_mod: CompiledModule, device: Any = devices.HOST) -> None:
        if not isinstance(rt_mod, CompiledModule):
            given = type(rt_mod).__name__
            raise WeftError(f"a VirtualMachine runs what weft.compile gives, not a {given}")
        functions = rt_mod.program.functions
        super().__init__({each.name: each.parameters for each in functions if each.is_public})
        self.executable = rt_mod
        chosen = device if type(device) in (list, tuple) else [device]
        self.devices = [devices.device(each) for each in chosen]
        used = (Device(kernel.device) for kernel in rt_mod.program.kernels)
        self._accelerators = {each for each in (*self.devices, *used) if each.kind != "cpu"}
        self._indices = {each.name: index for index, each in enumerate(functions) if each.is_public}
        self._state = _State()
        self._select_engine(None)

    def _select_engine(self, hook: Hook | None) -> None:
        linked = self.executable.linked
        if hook is None and self.executable.exec_mode == "compiled" and compiled.is_supported():
            self._engine: Engine = compiled.CompiledEngine(linked)
        else:
            self._engine = Interpreter(linked, hook)
        self._callables: dict[str, Callable[..., Any]] = dict(self._saved)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """A function of the module, or one that `save_function` made."""
        if name not in self._callables:
            self._callables[name] = Closure(self._engine, self._indices[self._resolve(name)])
        return self._callables[name]

    def _arguments(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, ...]:
        """Arguments in order, converted once for many calls."""
        parameters = self._parameters(name)
        given = bind_arguments(name, parameters, args, kwargs)
        explain_bad_argument(name, parameters, given)
        return tuple(
            value if parameter.is_written else as_value(follow_hint(value, parameter.hint))
            for parameter, value in zip(parameters, given, strict=True)
        )

    def save_function(
        self,
        func_name: str,
        saved_name: str,
        *args: Any,
        include_return: bool = True,
        **kwargs: Any,
    ) -> None:
        """Save a call with fixed arguments, so that `vm[saved_name]()` makes it.

        Args:
            func_name: The name of a public function.
            saved_name: The name for the saved call.
            *args: The call's arguments, by position.
            include_return: Whether the saved call returns the result. With False it returns None.
            **kwargs: The call's arguments, by name.

        Raises:
            ExecutionError: If `saved_name` is the name of a function of the executable.

        Examples:
            >>> vm = weft.VirtualMachine(exe)
            >>> vm.save_function("main", "saved", x)
            >>> vm["saved"]().numpy()
            array([0., 2.], dtype=float32)
        """
        if saved_name in self._public:
            raise ExecutionError(f"`{saved_name}` is already a function of the executable")
        call = partial(self[func_name], *self._arguments(func_name, args, kwargs))

        def discarding() -> None:
            call()

        self._saved[saved_name] = self._callables[saved_name] = (
            call if include_return else discarding
        )

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Set the arguments of this thread's next `invoke_stateful`.

        Args:
            func_name: The name of a public function.
            *args: The arguments, by position.
            **kwargs: The arguments, by name.

        Examples:
            >>> vm = weft.VirtualMachine(exe)
            >>> vm.set_input("main", x=x)
            >>> vm.invoke_stateful("main")
            >>> vm.get_outputs("main").numpy()
            array([0., 2.], dtype=float32)
        """
        self._state.inputs[func_name] = self._arguments(func_name, args, kwargs)
        self._state.outputs.pop(func_name, None)

    def invoke_stateful(self, func_name: str) -> None:
        """Call a function on the arguments from `set_input`, and keep its result.

        Args:
            func_name: The name of a public function.

        Raises:
            ExecutionError: If this thread has not called `set_input` for the function.
        """
        if self._parameters(func_name) and func_name not in self._state.inputs:
            raise ExecutionError(f"`{func_name}` has no inputs; call set_input first")
        self._state.outputs.pop(func_name, None)
        self._state.outputs[func_name] = self[func_name](*self._state.inputs.get(func_name, ()))

    def get_outputs(self, func_name: str) -> Any:
        """Return the result of this thread's last `invoke_stateful`.

        Args:
            func_name: The name of a public function.

        Raises:
            ExecutionError: If this thread has not invoked the function since it set the inputs.
        """
        self._parameters(func_name)
        if func_name not in self._state.outputs:
            raise ExecutionError(f"`{func_name}` has no outputs; call invoke_stateful first")
        return self._state.outputs[func_name]

    def _wait(self) -> None:
        for each in self._accelerators:
            each.sync()

    def _measure(
        self, name: str, plan: TimingPlan, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> BenchmarkResult:
        if self._is_stateful_call(name):
            return plan.measure(partial(self.invoke_stateful, *args), self._wait)
        return plan.measure(partial(self[name], *self._arguments(name, args, kwargs)), self._wait)

    def set_instrument(self, instrument: Callable[..., Any] | None) -> None:
        """Install a function that is called before and after each call inside a program.

        Functions that are looked up from now on run as bytecode, until the instrument is removed.

        Args:
            instrument: A function `(func, name, before_run, result, *args)`, or None to remove it.
                Before a call, it may return `VMInstrumentReturnKind.SKIP_RUN` to skip that call.

        Examples:
            >>> vm, seen = weft.VirtualMachine(exe), set()
            >>> vm.set_instrument(lambda func, name, before_run, result, *args: seen.add(name))
            >>> result = vm["main"](x)
            >>> "relu" in seen
            True
        """
        if instrument is not None and not callable(instrument):
            raise WeftError(f"an instrument is a function, not a {type(instrument).__name__}")

        def hook(event: CallEvent, before_run: bool, result: Any) -> Any:
            assert instrument is not None
            return instrument(event.callee, event.name, before_run, result, *event.arguments)

        self._select_engine(None if instrument is None else hook)

    def profile(self, func_name: str, /, *args: Any, **kwargs: Any) -> Report:
        """Call a function twice, and report the time of each kernel in the second call.

        Args:
            func_name: The name of a public function.
            *args: The arguments, by position. With no arguments, those from `set_input` are used.
            **kwargs: The arguments, by name.

        Returns:
            The profile. Printing it shows a table.

        Examples:
            >>> [row.name for row in weft.VirtualMachine(exe).profile("main", x).rows]
            ['relu']
        """
        from .profiling import Recorder, Report

        if func_name in self._saved:
            raise ExecutionError(f"`{func_name}` is a saved call; profile the function it calls")
        arguments = None if args or kwargs else self._state.inputs.get(func_name)
        if arguments is None:
            arguments = self._arguments(func_name, args, kwargs)
        interpreter = Interpreter(self.executable.linked)
        function = Closure(interpreter, self._indices[self._resolve(func_name)])
        function(*arguments)
        recorder = interpreter.hook = Recorder(self._wait, self.executable.remarks)
        function(*arguments)
        return Report(func_name, recorder.calls)
