"""The base class of the local and the remote virtual machine: calling and timing functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import ExecutionError, WeftError
from .bytecode import Parameter

if TYPE_CHECKING:
    from ..devices import Device
    from .timing import BenchmarkResult, TimingPlan


class UnknownFunction(WeftError, AttributeError, LookupError):
    """An executable has no public function of the given name."""


class FunctionTable:
    """The public functions of an executable, and those that `save_function` adds."""

    def __init__(self, public: Mapping[str, Sequence[Parameter]]) -> None:
        self._public = public
        self._saved: dict[str, Callable[[], Any]] = {}

    def _resolve(self, name: str) -> str:
        """The function meant by `name`: "main" also stands for the only public one."""
        if name in self._public:
            return name
        if name == "main" and len(self._public) == 1:
            return next(iter(self._public))
        known = ", ".join([*self._public, *self._saved]) or "no public functions"
        raise UnknownFunction(f"the executable has no function `{name}`; it has: {known}")

    def _parameters(self, name: str) -> Sequence[Parameter]:
        return () if name in self._saved else self._public[self._resolve(name)]

    def __contains__(self, name: str) -> bool:
        return name in self._public or name in self._saved

    def get_function_arity(self, func_name: str) -> int:
        """Return the number of a function's parameters.

        Args:
            func_name: The name of a public function.
        """
        return len(self._parameters(func_name))

    def get_function_param_name(self, func_name: str, index: int) -> str:
        """Return the name of one of a function's parameters.

        Args:
            func_name: The name of a public function.
            index: The parameter's position.

        Raises:
            ExecutionError: If the function has no parameter at that position.
        """
        parameters = self._parameters(func_name)
        if index not in range(len(parameters)):
            raise ExecutionError(
                f"`{func_name}` has no parameter {index!r}: it has {len(parameters)}"
            )
        return parameters[index].name

    def invoke_closure(self, closure: Callable[..., Any], *args: Any) -> Any:
        """Call a function that a program returned. This is the same as `closure(*args)`.

        Args:
            closure: The function.
            *args: Its arguments.
        """
        if not callable(closure):
            raise ExecutionError(f"only a function can be invoked, not a {type(closure).__name__}")
        return closure(*args)

    def time_evaluator(
        self,
        func_name: str,
        dev: Device | None = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
    ) -> Callable[..., BenchmarkResult]:
        """Make a function that measures how long a call takes.

        Args:
            func_name: The function to time. "invoke_stateful" can be timed too, with a function's
                name as its argument.
            dev: Accepted for compatibility with TVM. The VM waits for all the devices that it uses.
            number: The least number of calls in one measurement.
            repeat: The number of measurements.
            min_repeat_ms: The least duration of one measurement. `number` grows until that is
                reached.
            cooldown_interval_ms: How long to pause between measurements.
            repeats_to_cooldown: The number of measurements between two pauses.

        Returns:
            A function that takes the call's arguments and returns a `BenchmarkResult`.

        Examples:
            >>> timer = weft.VirtualMachine(exe).time_evaluator("main", number=5, repeat=3)
            >>> len(timer(x).results)
            3
        """
        from .timing import TimingPlan

        if isinstance(dev, int):
            raise WeftError(f"the second argument is a device; write number={dev}")
        plan = TimingPlan(number, repeat, min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown)
        plan.check()
        if not self._is_stateful_call(func_name):
            self._parameters(func_name)
        return lambda *args, **kwargs: self._measure(func_name, plan, args, kwargs)

    def _is_stateful_call(self, name: str) -> bool:
        return name == "invoke_stateful" and name not in self

    def _measure(
        self, name: str, plan: TimingPlan, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> BenchmarkResult:
        raise NotImplementedError
