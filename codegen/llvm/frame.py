"""The state of the LLVM function that is being emitted: its variables, allocations and checks."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping

from ...analysis.call_graph import CallGraph
from ...ir import Node, tir
from ..failures import Failure
from .ir_builder import I32, I64, LIGHT_OPTIMIZATION, POINTER, VOID, Function, Module, Type, Value
from .loop_survey import LoopSurvey
from .prefetch import Prefetcher

_LARGEST_ON_STACK = 64 << 10
_LARGEST_IN_REGISTERS, _RESERVE_FOR_TILES = 2 << 10, 16 << 10
"""Larger buffers leave some of the stack to tiles, which cannot go from the heap to registers."""
_LARGEST_ALLOCATION = 1 << 56


class Service(enum.IntEnum):
    """The functions that a context points at, in its order."""

    PARALLEL_FOR = 0
    ALLOCATE = 1
    RELEASE = 2
    CALL_PACKED = 3


class Unit:
    """What the functions of one kernel's object file share."""

    def __init__(
        self, module: Module, graph: CallGraph, symbols: Mapping[tir.PrimFunc, str]
    ) -> None:
        self.module = module
        self.graph = graph
        self.symbols = symbols
        """The LLVM function of each prim_func that the kernel may call."""
        self.failures: list[Failure] = []
        self.parameters: set[tir.Var] = set()
        """The pointers that callers give."""
        self.constants: set[tir.Var] = set()
        """The pointers to memory that cannot be written."""
        self.escaping: set[tir.Var] = set()
        """The pointers that are used as values, so that others may reach their memory."""
        self.surveys: list[LoopSurvey] = []
        self.routines: dict[str, Callable[[], str]] = {}
        """The routines that it calls and other kernels may too, each with what writes its IR."""
        self.is_routine = False
        """Whether it is one of those, which call no others."""
        self._numbers: dict[tuple[str, int], int] = {}

    def text(self) -> str:
        """The module's IR, with a first line that says so if it needs few of LLVM's passes."""
        return f"{LIGHT_OPTIMIZATION}\n{self.module}" if self.is_light else str(self.module)

    @property
    def is_light(self) -> bool:
        """Beside a product's tile, the time that irregular loops take does not count."""
        surveys = self.surveys
        gains_from_passes = any(each.needs_passes for each in surveys) or (
            any(each.has_irregular_loop for each in surveys)
            and not any(each.has_product_tile for each in surveys)
        )
        is_measured = self.module.cpu.architecture == "x86_64" and not self.symbols
        return is_measured and not gains_from_passes

    def number(self, failure: Failure) -> int:
        """The status that stands for `failure`."""
        key = failure.message, id(failure.node)
        if key not in self._numbers:
            self.failures.append(failure)
            self._numbers[key] = len(self.failures)
        return self._numbers[key]


class Frame:
    """A function `i32 (context, depth, ...)` that returns 0, or the number of a failure."""

    def __init__(self, unit: Unit, name: str, stack_budget: int, linkage: str = "internal") -> None:
        self.unit = unit
        self.code = code = Function(unit.module, name, I32, linkage)
        self.context = code.parameter(POINTER)
        self.depth = code.parameter(I32)
        """How many calls of prim_funcs are in progress."""
        self.values: dict[tir.Var, Value] = {}
        self.owners: dict[tir.Var, tir.Buffer] = {}
        """The parameter or the allocation that each pointer belongs to."""
        self.distinct: set[tir.Var] = set()
        """Pointers to memory that no other one reaches, unless it is derived from them."""
        self.derived: set[tir.Var] = set()
        """Pointers that the function has computed."""
        self.stack_bytes: dict[tir.Var, int] = {}
        """The sizes of the allocations in this function's own frame."""
        self.copied: set[tir.Var] = set()
        """Those of them that the current loop keeps in registers."""
        self.stack_budget = stack_budget
        self.prefetcher = Prefetcher(code)
        self.survey = LoopSurvey(code)
        unit.surveys.append(self.survey)
        self._status = code.stack(I32, code.constant(I32, 0))
        self._exit = code.label("exit")
        self._scratch: list[Value] = []

    def service(self, which: Service, result: Type, *arguments: Value) -> Value:
        code = self.code
        function = code.load(POINTER, code.element(self.context, POINTER, which.value), 4)
        return code.call(result, function, arguments)

    def leave(self) -> None:
        self.code.leave(self._exit)

    def propagate(self, status: Value) -> None:
        """Fail with `status`, unless it is zero."""
        self._fail_if(status.compare("ne", 0), status)

    def require(self, condition: Value, failure: Failure) -> None:
        """Fail unless `condition` holds in every lane."""
        if self.code.is_new_check(condition):
            number = self.code.constant(I32, self.unit.number(failure))
            self._fail_if(any_lane(~condition), number)

    def _fail_if(self, condition: Value, status: Value) -> None:
        code = self.code
        with code.when(condition, unlikely=True):
            code.store(status, self._status, 4)
            self.leave()

    def allocate(self, pointer: tir.Var, count: Value, itemsize: int, node: Node) -> None:
        """Define `pointer` as memory for `count` elements."""
        self.distinct.add(pointer)
        size = -1 if count.known is None else count.known * itemsize
        room = self.stack_budget - _RESERVE_FOR_TILES * (size > _LARGEST_IN_REGISTERS)
        if 0 <= size <= min(room, _LARGEST_ON_STACK):
            self.stack_budget -= size
            self.stack_bytes[pointer] = size
            align = min(1 << max(size, 1).bit_length() - 1, 64)
            self.values[pointer] = self.code.stack(f"[{size} x i8]", align=align)
        else:
            self.values[pointer] = self._allocate_scratch(count, itemsize, node)

    def _allocate_scratch(self, count: Value, itemsize: int, node: Node) -> Value:
        """Heap memory that is kept until the function ends, so that a loop allocates it once."""
        code = self.code
        failure = Failure("cannot allocate memory for a kernel's buffer", "MemoryError", node)
        held = code.stack(POINTER, code.constant(POINTER, 0))
        capacity = code.stack(I64, code.constant(I64, -1))
        self._scratch.append(held)
        self.require(count.compare("ule", _LARGEST_ALLOCATION // max(itemsize, 1)), failure)
        with code.when(count > code.load(I64, capacity, 8)):
            self.service(Service.RELEASE, VOID, code.load(POINTER, held, 8))
            allocate = code.load(POINTER, code.element(self.context, POINTER, Service.ALLOCATE), 4)
            memory = code.assign(POINTER, f"call noalias ptr {allocate.name}({count * itemsize})")
            code.store(memory, held, 8)
            code.store(count, capacity, 8)
            self.require(memory.compare("ne", 0), failure)
        return code.load(POINTER, held, 8)

    def finish(self) -> None:
        code = self.code
        code.jump(self._exit)
        code.begin(self._exit)
        for held in self._scratch:
            self.service(Service.RELEASE, VOID, code.load(POINTER, held, 8))
        code.emit(f"ret {code.load(I32, self._status, 4)}")


def any_lane(mask: Value) -> Value:
    if mask.type.lanes == 1:
        return mask
    return mask.code.pure_call(Type("i1"), f"llvm.vector.reduce.or.{mask.type.suffix}", [mask])
