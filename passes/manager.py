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
from .catalog import Factories, check_options, find_factory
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
    "make_pass",
    "module_pass",
    "pass_factory",
    "prim_func_pass",
]

_T = TypeVar("_T")
_P = ParamSpec("_P")


class Pass:
    """A transformation of modules. `my_pass(mod)` returns a new module and never changes `mod`.

    A call runs under the current `PassContext`, whose instruments see it. To define a pass, use
    `module_pass`, `function_pass`, `dataflowblock_pass` or `prim_func_pass`.

    Attributes:
        info: The pass's name, level and prerequisites.
    """

    info: PassInfo
    runs_others: ClassVar[bool] = False
    """Whether the pass only runs other passes, as a `Sequential` does."""

    @property
    def name(self) -> str:
        """The name by which contexts and instruments know the pass."""
        return self.info.name

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        """Transform a module without notifying the instruments. Subclasses override this.

        Args:
            mod: The module to transform.
            ctx: The current context.
        """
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
    """A pass that runs other passes in order.

    It skips those that the context does not enable, and runs each pass's prerequisites first.

    Args:
        passes: The passes.
        opt_level: The least level of the context at which this sequence runs inside another.
        name: Its name, for contexts and instruments.
        required: Passes, or their names, that run before this sequence inside another.
        traceable: Accepted for compatibility with TVM. It has no effect.

    Raises:
        PassError: If an item of `passes` is not a pass.

    Examples:
        >>> sorted(passes.Sequential([passes.LegalizeOps(), passes.FoldConstant()])(Layer))
        ['main', 'matmul', 'permute_dims', 'relu']
    """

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
                    mod = (required if isinstance(required, Pass) else make_pass(required))(mod)
                mod = each(mod)
        return mod


def pass_factory(factory: Callable[_P, Pass]) -> Callable[_P, Pass]:
    """Decorate a factory so that its passes record their options, for crash reproducers."""

    @wraps(factory)
    def make(*args: _P.args, **kwargs: _P.kwargs) -> Pass:
        made = factory(*args, **kwargs)
        given = inspect.signature(factory).bind(*args, **kwargs).arguments
        made.info = made.info._replace(options=tuple(given.items()), has_factory=True)
        return made

    return make


def make_pass(name: str, others: Factories | None = None, /, **options: Any) -> Pass:
    """Make the pass called `name`, which is built in or one of `others`, with given options."""
    factory = find_factory(name, others)
    check_options(name, factory, options)
    return pass_factory(factory)(**options)


class _Decorated(Pass):
    """A pass whose work is a user's function, or the method `hook` of a user's class."""

    hook: ClassVar[str]

    def __init__(self, transform: Callable[..., Any], info: PassInfo) -> None:
        self.info = info
        setattr(self, self.hook, transform)


class ModulePass(_Decorated):
    """A pass that transforms the module as a whole. `module_pass` makes one.

    Args:
        transform: A function `(mod, ctx)` that returns the new module.
        info: The pass's name and level.
    """

    hook = "transform_module"
    transform_module: Callable[[IRModule, PassContext], IRModule]

    def apply(self, mod: IRModule, ctx: PassContext) -> IRModule:
        return self.transform_module(mod, ctx)


def is_optimized(func: BaseFunc) -> bool:
    """Whether `func` is a Relax function without the attribute "SkipOptimization"."""
    return isinstance(func, relax.Function) and not func.attrs.get("SkipOptimization")


class FunctionPass(_Decorated):
    """A pass that transforms each Relax function separately. `function_pass` makes one.

    Functions with the attribute "SkipOptimization" are left alone.

    Args:
        transform: A function `(func, mod, ctx)` that returns the new function.
        info: The pass's name and level.
    """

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
    """A pass that transforms each dataflow block. `dataflowblock_pass` makes one.

    Args:
        transform: A function `(block, mod, ctx)` that returns a block with the same outputs.
        info: The pass's name and level.
    """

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
    """A pass that transforms each prim_func separately. `prim_func_pass` makes one.

    Args:
        transform: A function `(func, mod, ctx)` that returns the new function, or None to remove
            it.
        info: The pass's name and level.
    """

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

    # The user's object is wrapped and not subclassed, so its attributes cannot hide those of
    # `Pass`.
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        self._instance = cls(*args, **kwargs)
        kind.__init__(self, getattr(self._instance, kind.hook), info)

    def delegate(self: Any, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_instance"), name)

    kept = {name: getattr(cls, name) for name in ("__doc__", "__module__", "__qualname__")}
    return type(cls.__name__, (kind,), {**kept, "__init__": initialize, "__getattr__": delegate})


def _decorate(
    kind: type[_Decorated],
    pass_func: Any,
    opt_level: int,
    name: str | None,
    required: Iterable[Any] | None,
    traceable: bool,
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


def module_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[Any] | None = None,
    traceable: bool = False,
) -> Any:
    """Make a pass that transforms a whole module.

    Args:
        pass_func: A function `(mod, ctx)` that returns the new module, or a class that has one as
            its method `transform_module`.
        opt_level: The least level of the context at which a `Sequential` runs the pass.
        name: The pass's name, by default that of `pass_func`.
        required: Passes, or their names, that a `Sequential` runs first.
        traceable: Accepted for compatibility with TVM. It has no effect.

    Returns:
        A `ModulePass`, or for a class, a class whose instances are such passes. Without
        `pass_func`, a decorator.

    Examples:
        >>> @passes.module_pass(opt_level=0)
        ... def Stamp(mod, ctx):
        ...     return mod.with_attr("stamp", 1)
        >>> Stamp(Layer).get_attr("stamp")
        1
    """
    return _decorate(ModulePass, pass_func, opt_level, name, required, traceable)


def function_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[Any] | None = None,
    traceable: bool = False,
) -> Any:
    """Make a pass that transforms each Relax function.

    Args:
        pass_func: A function `(func, mod, ctx)` that returns the new function, or a class that has
            one as its method `transform_function`.
        opt_level: The least level of the context at which a `Sequential` runs the pass.
        name: The pass's name, by default that of `pass_func`.
        required: Passes, or their names, that a `Sequential` runs first.
        traceable: Accepted for compatibility with TVM. It has no effect.

    Returns:
        A `FunctionPass`, or for a class, a class whose instances are such passes. Without
        `pass_func`, a decorator.

    Examples:
        >>> @passes.function_pass(opt_level=0)
        ... def Stamp(func, mod, ctx):
        ...     return func.with_attr("stamp", 1)
        >>> Stamp(Layer)["main"].attrs["stamp"]
        1
    """
    return _decorate(FunctionPass, pass_func, opt_level, name, required, traceable)


def dataflowblock_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[Any] | None = None,
    traceable: bool = False,
) -> Any:
    """Make a pass that transforms each dataflow block.

    Args:
        pass_func: A function `(block, mod, ctx)` that returns a block with the same outputs, or a
            class that has one as its method `transform_dataflowblock`.
        opt_level: The least level of the context at which a `Sequential` runs the pass.
        name: The pass's name, by default that of `pass_func`.
        required: Passes, or their names, that a `Sequential` runs first.
        traceable: Accepted for compatibility with TVM. It has no effect.

    Returns:
        A `DataflowBlockPass`, or for a class, a class whose instances are such passes. Without
        `pass_func`, a decorator.
    """
    return _decorate(DataflowBlockPass, pass_func, opt_level, name, required, traceable)


def prim_func_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[Any] | None = None,
    traceable: bool = False,
) -> Any:
    """Make a pass that transforms each prim_func.

    Args:
        pass_func: A function `(func, mod, ctx)` that returns the new function or None to remove it,
            or a class that has one as its method `transform_function`.
        opt_level: The least level of the context at which a `Sequential` runs the pass.
        name: The pass's name, by default that of `pass_func`.
        required: Passes, or their names, that a `Sequential` runs first.
        traceable: Accepted for compatibility with TVM. It has no effect.

    Returns:
        A `PrimFuncPass`, or for a class, a class whose instances are such passes. Without
        `pass_func`, a decorator.
    """
    return _decorate(PrimFuncPass, pass_func, opt_level, name, required, traceable)
