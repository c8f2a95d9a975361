"""Look up passes outside `weft.passes`: those of later layers, and those that users define."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from importlib import import_module
from inspect import signature
from typing import Any

from ..ir import Diagnostic, IRModule
from ..passes.manager import Pass, PassContext, PassError, module_pass
from .user_imports import named_value

_PACKAGES = {
    "MetaScheduleApplyDatabase": "tune",
    "MetaScheduleTuneIRMod": "tune",
    "MetaScheduleTuneTIR": "tune",
    "RunCodegen": "codegen.external",
}


class _UsersPass(Pass):
    """A user's pass under the name that the command line gave it, which a reproducer repeats."""

    def __init__(self, inner: Any, reference: str) -> None:
        if not isinstance(inner, Pass):
            help = "decorate it with @weft.passes.module_pass, function_pass or prim_func_pass"
            raise PassError(Diagnostic(f"{reference} is not a pass", help=help))
        self._inner = inner
        self.info = inner.info._replace(name=reference)

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        return self._inner.apply(mod, ctx)


def _users_factory(reference: str) -> Callable[..., Pass]:
    """The factory for a pass, a class or function that makes one, or a function of a module."""
    value = named_value(reference, "a pass of your own is named MODULE:NAME")
    if isinstance(value, Pass) or not callable(value):
        return lambda: _UsersPass(value, reference)
    if next(iter(signature(value).parameters), "") in ("mod", "module"):
        return lambda: _UsersPass(module_pass(lambda mod, ctx: value(mod)), reference)

    @wraps(value, updated=())
    def make(**options: Any) -> Pass:
        return _UsersPass(value(**options), reference)

    return make


class _LaterPasses(Mapping[str, Callable[..., Pass]]):
    """Loads a pass only when it is asked for. `MODULE:NAME` is a user's own."""

    def __getitem__(self, name: str) -> Callable[..., Pass]:
        if ":" in name:
            return _users_factory(name)
        return getattr(import_module(f"...{_PACKAGES[name]}", __name__), name)

    def __iter__(self) -> Iterator[str]:
        return iter(_PACKAGES)

    def __len__(self) -> int:
        return len(_PACKAGES)


LATER_PASSES = _LaterPasses()
