"""Passes: functions from module to module that run under a `PassContext`.

The decorators here turn a function or a class into one. A built-in pass is a factory:

    @pass_factory
    def Name(option: int = 0) -> Pass:
        return function_pass(lambda func, mod, ctx: ..., opt_level=0, name="Name")

One with options is marked `@pass_factory`, so that the reproducer of a crash can repeat them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ClassVar, ParamSpec, TypeVar

from ..ir import BaseFunc, IRModule, relax, rewrite, tir
from ..runtime.process_state import RARE_COLLECTIONS
from .context import PassContext, PassError, PassInfo, as_tuple

__all__ = [
    "DataflowBlockPass",
    "FunctionPass",
    "ModulePass",
    "Pass",
    "PassContext",
    "PassError",
    "PassInfo",
    "PrimFuncPass",
    "Sequential",
    "dataflowblock_pass",
    "function_pass",
    "module_pass",
    "pass_factory",
    "prim_func_pass",
]

_T = TypeVar("_T")
_P = ParamSpec("_P")


class Pass:
    """A transformation of modules. Calling it never changes its input."""

    info: PassInfo
    runs_others: ClassVar[bool] = False
    """Whether its only work is to run other passes."""

    @property
    def name(self) -> str:
        return self.info.name

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        """Do the work, unseen by instruments."""
        raise NotImplementedError

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise PassError(f"{self.name} takes an IRModule, not {type(mod).__name__}")
        ctx, info = PassContext.current(), self.info
        instruments = ctx.instruments
        if info.name not in ctx.required_pass:
            verdicts = [each.should_run(mod, info) for each in instruments]
            if not all(verdicts):
                return mod
        for each in instruments:
            each.run_before_pass(mod, info)
        try:
            # The clone keeps a pass that assigns `mod[name]` from reaching the caller's module.
            with RARE_COLLECTIONS:
                result = self._expect(self.apply(mod.clone(), ctx), IRModule)
        except Exception as error:
            for each in instruments:
                each.run_after_pass_failed(mod, info, error)
            if not self.runs_others:
                from .reproducer import leave_reproducer

                leave_reproducer(mod, info, error)
            raise
        for each in instruments:
            each.run_after_pass(result, info)
        return result

    def _expect(self, result: Any, kind: type[_T]) -> _T:
        if not isinstance(result, kind):
            given = type(result).__name__
            raise PassError(f"the pass {self.name} returned {given} instead of {kind.__name__}")
        return result

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


class Sequential(Pass):
    """Run, in order, those passes that the context enables, each after the ones it requires."""

    runs_others = True

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[Any] | None = None,
        traceable: bool = False,
    ) -> None:
        self.passes = as_tuple(passes, "passes", "passes")
        self.info = PassInfo(opt_level, name, tuple(required or ()), traceable)
        for each in self.passes:
            if not isinstance(each, Pass):
                hint = "; call it to make one" if callable(each) else ""
                raise PassError(f"{getattr(each, '__name__', each)!r} is not a pass{hint}")

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        for each in self.passes:
            if ctx.enables(each.info):
                for required in each.info.required:
                    mod = _resolve(required)(mod)
                mod = each(mod)
        return mod


def pass_factory(factory: Callable[_P, Pass]) -> Callable[_P, Pass]:
    """Make the passes that `factory` gives remember its arguments."""

    @wraps(factory)
    def make(*args: _P.args, **kwargs: _P.kwargs) -> Pass:
        made = factory(*args, **kwargs)
        given = inspect.signature(factory).bind(*args, **kwargs).arguments
        made.info = made.info._replace(options=tuple(given.items()), has_factory=True)
        return made

    return make


def _resolve(required: Pass | str) -> Pass:
    from .catalog import make_pass

    return required if isinstance(required, Pass) else make_pass(required)


class _Decorated(Pass):
    """A pass whose work is a user's function, or the method `hook` of a user's class."""

    hook: ClassVar[str]

    def __init__(self, transform: Callable[..., Any], info: PassInfo) -> None:
        self.info = info
        setattr(self, self.hook, transform)


class ModulePass(_Decorated):
    """Transforms the module as a whole."""

    hook = "transform_module"
    transform_module: Callable[[IRModule, PassContext], IRModule]

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        return self.transform_module(mod, ctx)


def is_optimized(func: BaseFunc) -> bool:
    """Whether `func` is a Relax function that has not asked to be left alone."""
    return isinstance(func, relax.Function) and not func.attrs.get("SkipOptimization")


class FunctionPass(_Decorated):
    """Transforms each Relax function on its own."""

    hook = "transform_function"
    transform_function: Callable[[relax.Function, IRModule, PassContext], relax.Function]

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        return mod.with_functions(
            {
                name: self._expect(self.transform_function(func, mod, ctx), relax.Function)
                for name, func in mod.items()
                if is_optimized(func)
            }
        )


class DataflowBlockPass(_Decorated):
    """Transforms each dataflow block, which must go on binding the same outputs."""

    hook = "transform_dataflowblock"
    transform_dataflowblock: Callable[
        [relax.DataflowBlock, IRModule, PassContext], relax.DataflowBlock
    ]

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        def visit(node: Any) -> Any:
            if not isinstance(node, relax.DataflowBlock):
                return node
            block = self._expect(self.transform_dataflowblock(node, mod, ctx), relax.DataflowBlock)
            bound = {binding.var for binding in block.bindings}
            for var in (binding.var for binding in node.bindings):
                if var not in bound and not isinstance(var, relax.DataflowVar):
                    message = f"the pass {self.name} dropped the block's output `{var.name_hint}`"
                    raise PassError(message).located(var.span)
            return block

        return mod.with_functions(
            {name: rewrite(func, after=visit) for name, func in mod.items() if is_optimized(func)}
        )


class PrimFuncPass(_Decorated):
    """Transforms each prim_func on its own. A result of None removes the function."""

    hook = "transform_function"
    transform_function: Callable[[tir.PrimFunc, IRModule, PassContext], tir.PrimFunc | None]

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        definitions = {}
        for name, func in mod.items():
            if not isinstance(func, tir.PrimFunc):
                definitions[name] = func
            elif (result := self.transform_function(func, mod, ctx)) is not None:
                definitions[name] = self._expect(result, tir.PrimFunc)
        return mod.replace(definitions=definitions)


def _pass_class(cls: type, kind: type[_Decorated], info: PassInfo) -> type:
    """A class whose instances are passes, made with the arguments that `cls` takes."""
    if not hasattr(cls, kind.hook):
        raise PassError(f"the class {cls.__name__} needs a method `{kind.hook}` to be a pass")

    # The user's object is held, not inherited from, so its names cannot hide those of `Pass`.
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        self._instance = cls(*args, **kwargs)
        kind.__init__(self, getattr(self._instance, kind.hook), info)

    def delegate(self: Any, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_instance"), name)

    kept = {name: getattr(cls, name) for name in ("__doc__", "__module__", "__qualname__")}
    return type(cls.__name__, (kind,), {**kept, "__init__": initialize, "__getattr__": delegate})


def _decorator(kind: type[_Decorated], summary: str) -> Callable[..., Any]:
    def decorator(
        pass_func: Any = None,
        opt_level: int = 0,
        name: str | None = None,
        required: Iterable[Any] | None = None,
        traceable: bool = False,
    ) -> Any:
        if type(opt_level) is not int or isinstance(required, str):
            raise PassError("a pass's `opt_level` is an integer, and its `required` a list")

        def decorate(work: Any) -> Any:
            if not callable(work):
                raise PassError(f"a pass is made of a function or a class, not of {work!r}")
            title = name or getattr(work, "__name__", type(work).__name__)
            info = PassInfo(opt_level, title, tuple(required or ()), traceable)
            return _pass_class(work, kind, info) if isinstance(work, type) else kind(work, info)

        return decorate if pass_func is None else decorate(pass_func)

    decorator.__doc__ = f"Make a pass of {summary}, or of a class with that as `{kind.hook}`."
    return decorator


module_pass = _decorator(ModulePass, "a function of `(mod, ctx)`")
function_pass = _decorator(FunctionPass, "a function of `(relax_function, mod, ctx)`")
dataflowblock_pass = _decorator(DataflowBlockPass, "a function of `(block, mod, ctx)`")
prim_func_pass = _decorator(PrimFuncPass, "a function of `(prim_func, mod, ctx)`")
