"""`PassContext`, the settings under which passes run, and the base class of instruments."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from types import MappingProxyType
from typing import Any, NamedTuple

from ..ir import Diagnostic, DiagnosticError, IRModule
from ..ir.diagnostic import did_you_mean


class PassError(DiagnosticError):
    """A pass, a pipeline or a context was given something that it cannot use."""


class PassInfo(NamedTuple):
    """The description of a pass.

    Attributes:
        opt_level: The least level of the context at which a `Sequential` runs it.
        name: Its name.
        required: The passes, or their names, that a `Sequential` runs before it.
        traceable: Kept for compatibility with TVM. It has no effect.
    """

    opt_level: int
    name: str
    required: tuple[Any, ...] = ()
    traceable: bool = False
    options: tuple[tuple[str, Any], ...] = ()
    """The factory's arguments, if `has_factory`."""
    has_factory: bool = False
    """Whether a factory of this name makes the pass again from `options`."""

    def __str__(self) -> str:
        required = ", ".join(getattr(each, "name", each) for each in self.required)
        return (
            f"The meta data of the pass - pass name: {self.name}, "
            f"opt_level: {self.opt_level}, required passes: [{required}]"
        )


class PassInstrument:
    """The base class of instruments, which observe passes. Override any of its hooks.

    Examples:
        >>> class Names(passes.PassInstrument):
        ...     def run_after_pass(self, mod, info):
        ...         print(info.name)
        >>> with passes.PassContext(instruments=[Names()]):
        ...     mod = passes.LegalizeOps()(Layer)
        LegalizeOps
    """

    def enter_pass_ctx(self) -> None:
        """Called when the context that holds this instrument is entered."""

    def exit_pass_ctx(self) -> None:
        """Called when the context is exited, whether or not a pass raised an error."""

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """Return False to skip a pass, unless the context requires it.

        Args:
            mod: The pass's input.
            info: The pass's name and level.
        """
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called before each pass.

        Args:
            mod: The pass's input.
            info: The pass's name and level.
        """

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called after each pass that succeeds.

        Args:
            mod: The pass's result.
            info: The pass's name and level.
        """

    def run_after_pass_failed(self, mod: IRModule, info: PassInfo, error: Exception) -> None:
        """Called after each pass that raises an error.

        Args:
            mod: The pass's input.
            info: The pass's name and level.
            error: What it raised.
        """


def pass_instrument(pi_cls: Any = None) -> Any:
    """Make a class an instrument, without inheriting from `PassInstrument`.

    Args:
        pi_cls: A class that defines some of the hooks of `PassInstrument`.
    """
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type):
        raise PassError(f"@pass_instrument decorates a class, not {type(pi_cls).__name__}")
    if issubclass(pi_cls, PassInstrument):
        return pi_cls
    kept = {name: getattr(pi_cls, name) for name in ("__doc__", "__module__", "__qualname__")}
    return type(pi_cls.__name__, (pi_cls, PassInstrument), kept)


_CONFIG_TYPES: dict[str, type] = {
    "relax.FuseOps.max_depth": int,
    "relax.add_pass": list,
    "relax.conv2d.winograd": bool,
    "tir.HoistExpression": dict,
    "tir.HoistIfThenElse": dict,
    "tir.LoopPartition": dict,
    "tir.RemoveNoOp": dict,
    "tir.add_lower_pass": list,
    "tir.checked": bool,
    "tir.disable_vectorize": bool,
    "tir.instrument_bound_checkers": bool,
}


def register_config(key: str, kind: type) -> None:
    """Declare an option of your own, so that `PassContext(config=...)` accepts it.

    Args:
        key: The option's name.
        kind: The type of its values.

    Raises:
        PassError: If the option is already declared with another type.
    """
    if _CONFIG_TYPES.setdefault(key, kind) is not kind:
        raise PassError(f"the option {key!r} is already of type {_CONFIG_TYPES[key].__name__}")


def _checked_option(key: str, value: Any) -> Any:
    if key not in _CONFIG_TYPES:
        known = did_you_mean(str(key), _CONFIG_TYPES) or f"there are: {', '.join(_CONFIG_TYPES)}"
        raise PassError(Diagnostic(f"no pass reads the option {key!r}", help=known))
    kind = _CONFIG_TYPES[key]
    if kind is list and isinstance(value, tuple):
        return list(value)
    if kind is bool and value in (0, 1):
        return bool(value)
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise PassError(f"the option {key!r} takes a value of type {kind.__name__}, not {value!r}")
    return value


def as_tuple(items: Iterable[Any] | None, what: str, kind: str) -> tuple[Any, ...]:
    """Convert the argument named `what` to a tuple, and reject a single item given by mistake."""
    if items is not None and (isinstance(items, str) or not isinstance(items, Iterable)):
        raise PassError(f"`{what}` is a list of {kind}, not {items!r}")
    return tuple(items or ())


def _names(names: Iterable[str] | None, what: str) -> tuple[str, ...]:
    listed = as_tuple(names, what, "names of passes")
    if not all(isinstance(name, str) for name in listed):
        raise PassError(f"`{what}` is a list of names of passes, not {names!r}")
    return listed


def _instruments(instruments: Iterable[Any] | None) -> tuple[PassInstrument, ...]:
    listed = as_tuple(instruments, "instruments", "instruments")
    for each in listed:
        if not isinstance(each, PassInstrument):
            raise PassError(
                Diagnostic(
                    f"{each!r} is not an instrument",
                    help="decorate its class with @pass_instrument, and give an instance",
                )
            )
    return listed


class _Entered(threading.local):
    def __init__(self) -> None:
        self.contexts: list[PassContext] = [PassContext()]


class PassContext:
    """Settings for the passes that run inside a `with` block, on this thread.

    Args:
        opt_level: A `Sequential` skips the passes of a higher level.
        required_pass: The names of passes that run whatever their level.
        disabled_pass: The names of passes to skip.
        instruments: `PassInstrument`s that observe each pass.
        config: Options for the passes, by key. `list_configs` gives the keys.

    Raises:
        PassError: If a key of `config` is unknown, or an argument has the wrong type.

    Examples:
        >>> with passes.PassContext(disabled_pass=["FuseOps"]):
        ...     sorted(passes.get_pipeline("zero")(Layer))
        ['main', 'matmul', 'permute_dims', 'relu']
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if type(opt_level) is not int or opt_level < 0:
            raise PassError(f"`opt_level` is an integer from 0 up, not {opt_level!r}")
        if config is not None and not isinstance(config, Mapping):
            raise PassError(f"`config` maps the keys of options to values, and is not {config!r}")
        self.opt_level = opt_level
        self.required_pass = _names(required_pass, "required_pass")
        self.disabled_pass = _names(disabled_pass, "disabled_pass")
        self.instruments = _instruments(instruments)
        self.config: Mapping[str, Any] = MappingProxyType(
            {key: _checked_option(key, value) for key, value in (config or {}).items()}
        )
        self._exits: list[ExitStack] = []

    @staticmethod
    def current() -> PassContext:
        """The innermost context that this thread has entered, or the default one."""
        return _ENTERED.contexts[-1]

    @staticmethod
    def list_configs() -> dict[str, dict[str, str]]:
        """The keys that `config` may hold, with their types."""
        return {key: {"type": kind.__name__} for key, kind in _CONFIG_TYPES.items()}

    def enables(self, info: PassInfo) -> bool:
        """Tell whether a `Sequential` runs a pass under this context.

        Args:
            info: The pass's name and level.
        """
        if info.name in self.disabled_pass:
            return False
        return info.name in self.required_pass or info.opt_level <= self.opt_level

    def replace(self, **changes: Any) -> PassContext:
        """Return a new context, not yet entered, that differs in some settings.

        Args:
            **changes: Arguments of the constructor.
        """
        names = ("opt_level", "required_pass", "disabled_pass", "instruments", "config")
        return PassContext(**{**{name: getattr(self, name) for name in names}, **changes})

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        """Exit this context's instruments, and enter others instead.

        Args:
            instruments: The new instruments.
        """
        replacements = _instruments(instruments)
        if self._exits:
            self._exits[-1].close()
        self.instruments = replacements
        if self._exits or self is PassContext.current():
            self._exits[-1:] = [self._enter_instruments()]

    def _enter_instruments(self) -> ExitStack:
        """Enter each instrument in order. Those entered are exited in that order, even on error."""
        exits = ExitStack()
        entered: list[PassInstrument] = []
        exits.callback(_leave, entered)
        with exits:
            for instrument in self.instruments:
                instrument.enter_pass_ctx()
                entered.append(instrument)
            return exits.pop_all()

    def __enter__(self) -> PassContext:
        self._exits.append(self._enter_instruments())
        _ENTERED.contexts.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _ENTERED.contexts.pop()
        self._exits.pop().close()

    def __repr__(self) -> str:
        return (
            f"PassContext(opt_level={self.opt_level}, required_pass={list(self.required_pass)}, "
            f"disabled_pass={list(self.disabled_pass)}, config={dict(self.config)})"
        )


def _leave(instruments: list[PassInstrument]) -> None:
    with ExitStack() as exits:
        for instrument in reversed(instruments):
            exits.callback(instrument.exit_pass_ctx)


_ENTERED = _Entered()
