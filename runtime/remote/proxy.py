"""The interface of `VirtualMachine`, for an executable on a server."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ..vm.bytecode import Parameter
from ..vm.call_arguments import Output, bind_arguments
from ..vm.interface import FunctionTable
from ..vm.profiling import ProfiledCall, Report
from ..vm.timing import BenchmarkResult, TimingPlan
from .arguments import upload_outputs
from .channel import RemoteObject
from .wire import RemoteError


class RemoteVirtualMachine(FunctionTable):
    """Takes local arrays and remote tensors alike. The tensors in its results stay remote."""

    def __init__(self, machine: RemoteObject, functions: Sequence[Any]) -> None:
        super().__init__(
            {name: [Parameter(*each) for each in listed] for name, listed in functions}
        )
        self.session = machine.session
        self._machine = machine

    def _bound(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return self._uploaded(name, args, kwargs)[0]

    def _uploaded(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], list[Output]]:
        parameters = self._parameters(name)
        given = bind_arguments(name, parameters, args, kwargs)
        return upload_outputs(self.session, name, parameters, given)

    def _method(self, method: str, *args: Any, **options: Any) -> Any:
        return self.session.request("method", self._machine, method, args, list(options.items()))

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name if name in self._saved else self._resolve(name))

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        given, outputs = self._uploaded(name, args, kwargs)
        result = self.session.request("call", self._machine, name, given)
        for output in outputs:
            output.array[...] = output.copy.numpy()
        return result

    def save_function(
        self,
        func_name: str,
        saved_name: str,
        *args: Any,
        include_return: bool = True,
        **kwargs: Any,
    ) -> None:
        given = self._bound(func_name, args, kwargs)
        self._method("save_function", func_name, saved_name, *given, include_return=include_return)
        self._saved[saved_name] = partial(self._call, saved_name)

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        self._method("set_input", func_name, *self._bound(func_name, args, kwargs))

    def invoke_stateful(self, func_name: str) -> None:
        self._method("invoke_stateful", func_name)

    def get_outputs(self, func_name: str) -> Any:
        return self._method("get_outputs", func_name)

    def _measure(
        self, name: str, plan: TimingPlan, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> BenchmarkResult:
        given = args if self._is_stateful_call(name) else self._bound(name, args, kwargs)
        return BenchmarkResult(self.session.request("time", self._machine, name, plan, given))

    def profile(self, func_name: str, /, *args: Any, **kwargs: Any) -> Report:
        given = self._bound(func_name, args, kwargs) if args or kwargs else ()
        calls = self.session.request("profile", self._machine, func_name, given)
        return Report(func_name, [ProfiledCall(*each) for each in calls])

    def set_instrument(self, instrument: object) -> None:
        raise RemoteError("an instrument runs in the program's own process; use `profile` instead")
