"""The state of a schedule: its functions, the targets of its handles, and its trace."""

from __future__ import annotations

import copy
import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, overload

from typing_extensions import Self

from ..analysis.arith import mark_wrapping
from ..ir import Diagnostic, GlobalVar, IRError, IRModule, tir
from ..ir.attrs import IS_SCHEDULED
from ..ir.diagnostic import did_you_mean
from .arguments import check_kinds
from .errors import ScheduleError, refusal
from .handles import BlockRV, ExprRV, LoopRV
from .loop_tree import Outline, Site, with_distinct_block_names
from .trace import Recorder, Trace

_P = ParamSpec("_P")
_R = TypeVar("_R")
_S = TypeVar("_S", bound="ScheduleState")

ROOT = "root"
"""The name that stands for a whole function, as if a block were around its body."""


class _Target(NamedTuple):
    function: str
    key: str | tir.Var


def instruction(method: Callable[Concatenate[_S, _P], _R]) -> Callable[Concatenate[_S, _P], _R]:
    """Make a method a step of the trace, whose errors name it."""

    @wraps(method)
    def traced(self: _S, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        arguments = _signature(method).bind(self, *args, **kwargs).arguments
        del arguments["self"]
        self._recorded_instead = {}
        try:
            check_kinds(arguments)
            result = method(self, *args, **kwargs)
        except (ScheduleError, IRError) as error:
            first, *others = error.diagnostics
            named = first._replace(message=f"{method.__name__}: {first.message}")
            raise ScheduleError(named, *others) from None
        self._recorder.record(method.__name__, arguments | self._recorded_instead, result)
        return result

    setattr(traced, "is_instruction", True)  # noqa: B010
    return traced


_signature = cache(inspect.signature)


class ScheduleState:
    """The part of `Schedule` that holds its state, without the primitives."""

    def __init__(
        self,
        mod: IRModule | tir.PrimFunc,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
    ) -> None:
        if not isinstance(mod, (IRModule, tir.PrimFunc)):
            raise refusal(f"a schedule takes a module or a prim_func, not {type(mod).__name__}")
        self._module = IRModule({"main": mod}) if isinstance(mod, tir.PrimFunc) else mod.clone()
        kernels = [name for name, func in self._module.items() if isinstance(func, tir.PrimFunc)]
        self._working = kernels[0] if len(kernels) == 1 else "main" if "main" in kernels else None
        self._checks = debug_mask not in ("none", 0)
        self._outlines: dict[str, Outline] = {}
        self._ambiguous: set[tuple[str, str]] = set()
        self._targets: dict[BlockRV | LoopRV, _Target] = {}
        self._seed = random.SystemRandom().getrandbits(64) if seed is None else seed
        self._recorder = Recorder()
        self._recorded_instead: dict[str, Any] = {}

    @cached_property
    def _random(self) -> random.Random:
        """Made on first use: the default rules draw nothing, and copy their schedule often."""
        return random.Random(self._seed)

    @property
    def mod(self) -> IRModule:
        """The module, with all the steps so far applied."""
        return self._module.with_functions({name: o.func for name, o in self._outlines.items()})

    @property
    def func(self) -> tir.PrimFunc:
        """The function being worked on, with all the steps so far applied."""
        return self._outline(self._function(None)).func

    @property
    def func_working_on(self) -> GlobalVar | None:
        """The function in which blocks are looked up by name, or None if none is chosen."""
        return None if self._working is None else GlobalVar(self._working)

    @property
    def trace(self) -> Trace:
        """The record of the calls so far, which can be saved and replayed."""
        return Trace(self._recorder.instructions)

    def seed(self, seed: int) -> None:
        """Restart the random numbers of the `sample_*` instructions.

        Args:
            seed: The new seed.
        """
        self._random.seed(seed)

    def fork_seed(self) -> int:
        """Draw a seed for another schedule from this one's random state."""
        return self._random.randrange(1, 2**31)

    def remove_rv(self, rand_var: BlockRV | LoopRV | ExprRV) -> None:
        """Forget a handle. Using it afterwards is an error.

        Args:
            rand_var: The handle.
        """
        if not isinstance(rand_var, ExprRV):
            self._targets.pop(rand_var, None)

    def show(self, style: str | None = None, **options: Any) -> None:
        """Print the module as highlighted TVMScript.

        Args:
            style: The colour scheme: "light", "dark" or "ansi".
            **options: The options of the printer.
        """
        self.mod.show(style, **options)

    def copy(self) -> Self:
        """Make an independent schedule, in which this one's handles are valid too."""
        copied = copy.copy(self)
        copied._outlines, copied._targets = dict(self._outlines), dict(self._targets)
        copied._ambiguous, copied._recorder = set(self._ambiguous), self._recorder.copy()
        if "_random" in vars(self):
            copied._random = copy.copy(self._random)
        return copied

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undo all the steps inside a `with` block if an exception leaves it.

        Examples:
            >>> from contextlib import suppress
            >>> sch = Schedule(matmul)
            >>> i, j, k = sch.get_loops("C")
            >>> with suppress(ScheduleError), sch.all_or_nothing():
            ...     sch.reorder(j, i)
            ...     sch.parallel(k)  # refused, because k is a reduction loop
            >>> extents(sch, "C")
            [64, 48, 32]
        """
        saved = self.copy()
        try:
            yield
        except BaseException:
            self.__dict__ = saved.__dict__
            raise

    def call(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """Run an instruction by name, as replaying a trace does.

        Args:
            name: The name of a primitive, or of a method that finds or samples.
            arguments: Its arguments by keyword. The key "loops" holds those of `*loops`.

        Returns:
            What the instruction returns.

        Raises:
            ScheduleError: If there is no such instruction, or it refuses the arguments.
        """
        method = getattr(type(self), name, None)
        if method is None or not getattr(method, "is_instruction", False):
            raise refusal(f"a schedule has no instruction {name!r}")
        keywords = dict(arguments)
        try:
            return method(self, *keywords.pop("loops", ()), **keywords)
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            raise refusal(f"{name}: the arguments do not fit: {error}") from None

    @overload
    def get(self, handle: BlockRV) -> tir.Block: ...
    @overload
    def get(self, handle: LoopRV) -> tir.For: ...
    @overload
    def get(self, handle: ExprRV) -> int: ...
    def get(self, handle: BlockRV | LoopRV | ExprRV) -> tir.Block | tir.For | int:
        """Look up what a handle stands for in the current function.

        Args:
            handle: A handle of a block, a loop or a sampled integer.

        Returns:
            The `tir.Block`, the `tir.For` or the integer.

        Raises:
            ScheduleError: If the block or the loop no longer exists.
        """
        if isinstance(handle, ExprRV):
            return int(handle)
        return self.site(handle).stmt

    def site(self, handle: BlockRV | LoopRV | str) -> Site[Any]:
        """Locate a block or a loop in the current function.

        Args:
            handle: A loop, or a block as a handle or by name.

        Returns:
            An object with the statement as `stmt`, and the enclosing block or loop as `parent`.
        """
        return self._loop(handle) if isinstance(handle, LoopRV) else self._block(handle)

    get_sref = site

    def _function(self, name: str | None) -> str:
        name = name or self._working
        if name is None:
            raise refusal("say which prim_func is meant", help="call sch.work_on(name) first")
        if not isinstance(self._module[name], tir.PrimFunc):
            raise refusal(f"`{name}` is not a prim_func")
        return name

    def _outline(self, function: str) -> Outline:
        if function not in self._outlines:
            func, repeated = with_distinct_block_names(mark_wrapping(self._module[function]))
            self._ambiguous |= {(function, name) for name in repeated}
            self._outlines[function] = Outline(func)
        return self._outlines[function]

    def _target(self, handle: Any, kind: type) -> _Target:
        if kind is BlockRV and isinstance(handle, str):
            return self._named_block(handle, self._function(None))
        if not isinstance(handle, kind) or handle not in self._targets:
            wanted = "block" if kind is BlockRV else "loop"
            raise refusal(f"expected a {wanted} of this schedule, not {type(handle).__name__}")
        return self._targets[handle]

    def _named_block(self, name: str, function: str) -> _Target:
        blocks = self._outline(function).blocks
        if (function, name) in self._ambiguous:
            raise refusal(f"several blocks are called `{name}`", help="use get_child_blocks")
        if name != ROOT and name not in blocks:
            known = did_you_mean(name, blocks) or f"it has: {', '.join(blocks) or 'no blocks'}"
            raise ScheduleError(Diagnostic(f"`{function}` has no block `{name}`", help=known))
        return _Target(function, name)

    def _block(self, handle: BlockRV | str) -> Site[tir.Block]:
        function, name = self._target(handle, BlockRV)
        outline = self._outline(function)
        if name == ROOT and ROOT not in outline.blocks:
            return _rooted(outline)
        if not isinstance(name, str) or name not in outline.blocks:
            raise refusal(f"block `{name}` is no longer in the function")
        return outline.blocks[name]

    def _loop(self, handle: LoopRV) -> Site[tir.For]:
        function, var = self._target(handle, LoopRV)
        loops = self._outline(function).loops
        if not isinstance(var, tir.Var) or var not in loops:
            raise refusal(f"loop `{var!r}` is no longer in the function")
        return loops[var]

    def _owner(self, *handles: BlockRV | LoopRV | str) -> str:
        """The function that all of `handles` belong to."""
        kinds = [LoopRV if isinstance(each, LoopRV) else BlockRV for each in handles]
        owners = {self._target(*each).function for each in zip(handles, kinds, strict=True)}
        if len(owners) != 1:
            raise refusal("give one or more loops or blocks, all of one function")
        return owners.pop()

    def _commit(self, function: str, outline: Outline) -> None:
        if self._checks:
            from ..analysis import check_well_formed

            check_well_formed(outline.func)
        func = outline.func
        if func is not self._outline(function).func and (
            func.remarks or not func.attrs.get(IS_SCHEDULED)
        ):
            outline = Outline(func.with_attr(IS_SCHEDULED, True).replace(remarks=()))
        self._outlines[function] = outline

    def _block_handle(self, function: str, name: str) -> BlockRV:
        handle = BlockRV()
        self._targets[handle] = _Target(function, name)
        return handle

    def _loop_handle(self, function: str, var: tir.Var) -> LoopRV:
        handle = LoopRV()
        self._targets[handle] = _Target(function, var)
        return handle

    def _forward(self, function: str, old: str, new: str) -> None:
        """Let the handles of a block follow it to its new name."""
        for handle, target in self._targets.items():
            if isinstance(handle, BlockRV) and target == (function, old):
                self._targets[handle] = _Target(function, new)


def _rooted(outline: Outline) -> Site[tir.Block]:
    """Wrap the function in a root block, which is kept only if a primitive adds to it."""
    root = tir.Block(ROOT, (), (), outline.func.body)
    return Site(outline, (root,))
