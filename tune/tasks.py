"""Find the kernels of a module that are worth tuning, and how often each runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..analysis import definable_tir_vars_in_struct_info, prim_func_struct_info
from ..analysis.symbolic_vars import match_symbolic_vars, used_symbolic_vars
from ..analysis.variables import get_var2val, walk_graph
from ..ir import BaseFunc, Diagnostic, IRModule, relax, tir
from ..ir.diagnostic import did_you_mean
from ..ir.relax.core_calls import output_tensors
from ..ir.structural import stored_digest
from ..passes.apply_default_schedule import schedule_kernels
from ..passes.context import PassContext
from ..passes.graph.symbolic_sizes import substitute_sizes
from ..passes.loop.schedule_status import needs_schedule
from ..passes.pipelines import get_pipeline
from ..passes.rewriter import relax_functions
from ..schedule import Schedule
from .errors import TuningError

DEFAULT_SIZE = 32
"""The value at which a symbolic size is measured, unless the user gives one."""


def workload_key(func: tir.PrimFunc, constants: Collection[int]) -> str:
    """Identifies what a kernel computes and which of its operands are known, whatever its names."""
    return stored_digest((func.replace(attrs=None), tuple(sorted(constants))))


@dataclass
class Task:
    """A kernel to tune.

    Attributes:
        name: The kernel's name.
        func: The kernel.
        weight: The number of calls of it in the module.
    """

    name: str
    func: tir.PrimFunc
    constants: frozenset[int]
    """The positions of the operands that are constants, and may be packed beforehand."""
    sizes: list[int]
    """The values at which its symbolic sizes are measured."""
    weight: int = 1
    space: Callable[[Schedule], Any] | None = None
    """A function that schedules with sampling instructions, in the place of the rules."""

    def __post_init__(self) -> None:
        self.workload = workload_key(self.func, self.constants)

    def argument_infos(self) -> Sequence[relax.StructInfo]:
        """The struct info of the arguments with which the kernel is measured."""
        infos = _parameter_infos(self.func)
        sizes = definable_tir_vars_in_struct_info(infos)
        return substitute_sizes(infos, dict(zip(sizes, self.sizes, strict=True)))


def _parameter_infos(func: tir.PrimFunc) -> tuple[relax.StructInfo, ...]:
    return prim_func_struct_info(func).params or ()


def as_kernels(program: IRModule | BaseFunc) -> IRModule:
    """Legalise and fuse `program` with the "fuse" pipeline, unless it already has only kernels."""
    mod = program if isinstance(program, IRModule) else IRModule.from_expr(program)
    operators = (
        node for _, func in relax_functions(mod) for node in _calls(func) if _has_lowering(node.op)
    )
    if next(operators, None) is None:
        return mod
    with PassContext.current().replace(instruments=()):
        return get_pipeline("fuse")(mod)


def _calls(func: relax.Function) -> Iterator[relax.Call]:
    return (node for node in walk_graph(func) if isinstance(node, relax.Call))


def _has_lowering(op: Any) -> bool:
    is_operator = isinstance(op, relax.Operator)
    return is_operator and op.name != "reshape" and type(op).lower is not relax.Operator.lower


class Sizes:
    """The values that the user gave to symbolic sizes, by name."""

    def __init__(self, given: Mapping[str, int] | None) -> None:
        self._given = dict(given or {})
        for name, value in self._given.items():
            if type(value) is not int or not 0 < value < 1 << 31:
                raise TuningError(f"the size `{name}` must be a positive integer, not {value!r}")

    def check_names(self, mod: IRModule) -> None:
        known = symbolic_names(mod)
        for name in self._given.keys() - known:
            hint = did_you_mean(str(name), known) or f"there are: {', '.join(known) or 'none'}"
            raise TuningError(Diagnostic(f"there is no symbolic size `{name}`", help=hint))

    def fixed(self, value: Any) -> Any:
        """`value`, a node or a sequence of them, with a number for each symbolic size."""
        sizes = used_symbolic_vars(value)
        return substitute_sizes(value, {v: self._given.get(v.name, DEFAULT_SIZE) for v in sizes})


def symbolic_names(mod: IRModule) -> list[str]:
    """The names of the symbolic sizes in the graph functions, or else in the kernels."""
    roots: list[Any] = [func for _, func in relax_functions(mod)]
    roots = roots or [_parameter_infos(func) for _, func in mod.items() if needs_schedule(func)]
    return sorted({var.name for var in used_symbolic_vars(roots)})


def extract_tasks(mod: IRModule | BaseFunc, sizes: Mapping[str, int] | None = None) -> list[Task]:
    """List the distinct kernels of a module that have no schedule.

    Args:
        mod: A module or a function.
        sizes: The value at which to measure each symbolic size, by name.

    Returns:
        One task for each kernel. Equal kernels share a task, and their weights add up.
    """
    mod, known = as_kernels(mod), Sizes(sizes)
    known.check_names(mod)
    # Using the scheduler's own driver ensures that both agree on which operands are constant.
    variants: dict[int, list[frozenset[int]]] = {}
    schedule_kernels(
        mod, lambda func, constants: variants.setdefault(id(func), []).append(constants)
    )
    tasks: dict[str, Task] = {}
    called = set()
    for name, constants, infos in _call_sites(mod):
        called.add(name)
        usable = [each for each in variants.get(id(mod[name]), ()) if each <= constants]
        if usable:
            _add(tasks, name, mod[name], max(usable, key=len), known.fixed(infos))
    for name, func in mod.items():
        if name not in called and needs_schedule(func):
            _add(tasks, name, func, frozenset(), known.fixed(_parameter_infos(func)))
    return list(tasks.values())


def _call_sites(mod: IRModule) -> Iterator[tuple[str, set[int], list[relax.StructInfo]]]:
    """For each `call_tir`: the kernel, the positions of its constants, and its arguments."""
    for _, func in relax_functions(mod):
        values: dict[Any, relax.Expr] = dict(get_var2val(func))
        for call in _calls(func):
            match call.op, call.args:
                case relax.CallTIR(), (relax.GlobalVar() as kernel, relax.Tuple() as inputs, *rest):
                    found = (values.get(each, each) for each in inputs)
                    constants = {i for i, x in enumerate(found) if isinstance(x, relax.Constant)}
                    shapes = (each for each in rest if isinstance(each, relax.ShapeExpr))
                    scalars = [relax.PrimValue(size) for shape in shapes for size in shape]
                    infos = [each.struct_info for each in (*inputs, *scalars)]
                    infos[len(inputs) : len(inputs)] = output_tensors(call)
                    yield kernel.name_hint, constants, infos


def _add(
    tasks: dict[str, Task],
    name: str,
    func: tir.PrimFunc,
    constants: frozenset[int],
    arguments: Sequence[relax.StructInfo],
) -> None:
    params = _parameter_infos(func)
    found = match_symbolic_vars(params, arguments)
    values = (found.get(size) for size in definable_tir_vars_in_struct_info(params))
    sizes = [each.value if isinstance(each, tir.IntImm) else DEFAULT_SIZE for each in values]
    task = Task(name, func, constants, sizes)
    if tasks.setdefault(task.workload, task) is not task:
        tasks[task.workload].weight += 1
