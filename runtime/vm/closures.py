"""A program's functions as Python callables."""

from __future__ import annotations

from typing import Any

from .call_arguments import Engine, call_with_python_values


class Closure:
    """A function of a running program, with the values that it captured.

    The VM makes these. Call one like any Python function.

    Args:
        engine: The part of the VM that runs it.
        function: Its position among the program's functions.
        captured: The values that it captured.
    """

    __slots__ = ("_arity", "captured", "engine", "function")

    def __init__(self, engine: Engine, function: int, captured: tuple[Any, ...] = ()) -> None:
        self.engine = engine
        self.function = function
        self.captured = captured
        parameters = engine.program.functions[function].parameters
        is_plain = not captured and not any(each.hint or each.is_written for each in parameters)
        self._arity = len(parameters) if is_plain else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == self._arity and not kwargs:
            return self.engine.run(self.function, args)
        return call_with_python_values(self.engine, self.function, args, kwargs, self.captured)

    def __repr__(self) -> str:
        function = self.engine.program.functions[self.function]
        free = function.parameters[: len(function.parameters) - len(self.captured)]
        return f"<weft function {function.name}({', '.join(each.name for each in free)})>"
