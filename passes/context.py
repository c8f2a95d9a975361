"""The settings under which passes run, and the hooks that watch them."""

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
    """A pass's name, the least level at which it runs, and the passes that run before it."""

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
    """Watches passes. Override any of the hooks."""

    def enter_pass_ctx(self) -> None:
        """The context that holds this instrument begins."""

    def exit_pass_ctx(self) -> None:
        """The context ends, whether or not a pass raised."""

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """False skips the pass, unless the context requires it."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        """The pass is about to run on `mod`."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        """The pass gave `mod`."""

    def run_after_pass_failed(self, mod: IRModule, info: PassInfo, error: Exception) -> None:
        """The pass raised `error` on `mod`."""


def pass_instrument(pi_cls: Any = None) -> Any:
    """Make a class with some of `PassInstrument`'s hooks an instrument."""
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
    """Let contexts hold a value of type `kind` under `key`, for a pass of your own."""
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
    """The items of the argument `what`, for which one item alone is the usual mistake."""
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
    """Settings for the passes that run inside a `with` block, on this thread."""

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
        """Whether a sequence runs the pass that `info` describes."""
        if info.name in self.disabled_pass:
            return False
        return info.name in self.required_pass or info.opt_level <= self.opt_level

    def replace(self, **changes: Any) -> PassContext:
        """A context, not yet entered, with some of the constructor's arguments changed."""
        names = ("opt_level", "required_pass", "disabled_pass", "instruments", "config")
        return PassContext(**{**{name: getattr(self, name) for name in names}, **changes})

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        """Leave this context's instruments, and enter others in their place."""
        replacements = _instruments(instruments)
        if self._exits:
            self._exits[-1].close()
        self.instruments = replacements
        if self._exits or self is PassContext.current():
            self._exits[-1:] = [self._enter_instruments()]

    def _enter_instruments(self) -> ExitStack:
        """Enter each in order. Those that were entered are left in that order, come what may."""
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
