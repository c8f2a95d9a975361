"""Merge the kernels that differ only in constants, which become their parameters."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeGuard

from ....analysis.call_graph import referenced_functions
from ....analysis.variables import walk_graph
from ....ir import IRModule, find_all, map_children, relax, rewrite, substitute, tir
from ....ir.structural import structural_digest
from ...loop.rewriting import may_fail
from ...loop.schedule_status import needs_schedule
from ...manager import Pass, module_pass
from ...rewriter import BindingRewriter, nested_bindings, relax_functions

_PLAIN_ARITHMETIC = (tir.Add, tir.Sub, tir.Mul, tir.Comparison)
"""These are as quick with a variable as with a constant, unlike a quotient or a maximum."""
_LARGEST_LIFTED = 1e30
"""Rules and passes look for greater constants, which stand for infinity in masks."""


def MergeSimilarKernels() -> Pass:
    """Replace kernels that differ only in some float constants with one that takes those.

    A model whose layers each have their own scale or slope then compiles one kernel for all. The
    constants are operands of sums, products and comparisons, where a variable costs no more. The
    pass changes private kernels that have no schedule, and only if two or more can be merged.
    A kernel that may fail stays, so that its errors show its own lines.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        input_counts = _input_counts(mod)
        calls: dict[str, _Call] = {}
        kernels: dict[str, tir.PrimFunc] = {}
        for group in _similar_groups(mod, input_counts):
            first = next(iter(group))
            kernels[first], constants = _merged(list(group.values()), input_counts[first])
            calls |= {name: _Call(first, x) for name, x in zip(group, constants, strict=True)}
        if not calls:
            return mod
        merged = _Redirector(mod.with_functions(kernels), calls).rewrite_module()
        return merged.without_functions(*(calls.keys() - kernels.keys()))

    return module_pass(transform, 0, "MergeSimilarKernels")


class _Template(NamedTuple):
    """A kernel with variables in place of `constants`."""

    func: tir.PrimFunc
    constants: dict[tir.Var, tir.FloatImm]


class _Call(NamedTuple):
    kernel: str
    constants: list[tir.FloatImm]


def _plain_call(node: Any) -> tuple[str, relax.Tuple] | None:
    """The kernel and the inputs of a `call_tir`."""
    match node:
        case relax.Call(args=(relax.GlobalVar(name_hint=name), relax.Tuple() as inputs, *_)):
            return (name, inputs) if type(node.op) is relax.CallTIR else None
    return None


def _input_counts(mod: IRModule) -> dict[str, int]:
    """How many inputs each kernel takes, of those that may change and are used only by calls."""
    other_uses = Counter[str]()
    counts: defaultdict[str, set[int]] = defaultdict(set)
    for _, func in mod.items():
        if not isinstance(func, relax.Function):
            other_uses.update(referenced_functions(func))
    for _, func in relax_functions(mod):
        other_uses.update(x.name_hint for x in walk_graph(func) if isinstance(x, relax.GlobalVar))
        for binding in () if BindingRewriter().skips(func) else nested_bindings(func.body):
            if isinstance(binding, relax.VarBinding) and (call := _plain_call(binding.value)):
                other_uses[call[0]] -= 1
                counts[call[0]].add(len(call[1]))
    return {
        name: min(found)
        for name, found in counts.items()
        if len(found) == 1 and not other_uses[name]
        if mod[name].is_private and needs_schedule(mod[name]) and _cannot_fail(mod[name])
    }


def _cannot_fail(func: tir.PrimFunc) -> bool:
    return not find_all(func.body, tir.AssertStmt) and not may_fail(func.body)


def _similar_groups(mod: IRModule, input_counts: dict[str, int]) -> Iterable[dict[str, _Template]]:
    """The sets of two or more kernels whose templates are equal."""
    by_signature: defaultdict[Hashable, list[str]] = defaultdict(list)
    for name, count in input_counts.items():
        by_signature[count, structural_digest(mod[name].params, map_free_vars=True)].append(name)
    for names in by_signature.values():
        groups: defaultdict[bytes, dict[str, _Template]] = defaultdict(dict)
        for name in names if len(names) > 1 else ():
            if (template := _template(mod[name])).constants:
                parts = tuple(template.constants), template.func
                groups[structural_digest(parts, map_free_vars=True)][name] = template
        yield from (group for group in groups.values() if len(group) > 1)


def _is_ordinary(node: Any) -> TypeGuard[tir.FloatImm]:
    """Whether `node` is a constant that no later pass treats better than a variable."""
    if not isinstance(node, tir.FloatImm) or node.dtype not in ("float32", "float64"):
        return False
    return abs(node.value) not in (0, 1) and abs(node.value) < _LARGEST_LIFTED


def _if_load(node: Any) -> Any:
    return node if isinstance(node, tir.BufferLoad) else None


def _template(func: tir.PrimFunc) -> _Template:
    constants: dict[tir.Var, tir.FloatImm] = {}

    def lifted(operand: Any) -> Any:
        if not _is_ordinary(operand):
            return operand
        constants[var := tir.Var("constant", operand.dtype)] = operand
        return var

    def visit(node: Any) -> Any:
        return map_children(node, lifted) if isinstance(node, _PLAIN_ARITHMETIC) else node

    def in_stored_value(node: Any) -> Any:
        # Indices and bounds keep their constants, which analyses need.
        if not isinstance(node, tir.BufferStore):
            return None
        value = rewrite(node.value, before=_if_load, after=visit, toward=[tir.FloatImm])
        return node.replace(value=value)

    body = rewrite(func.body, before=in_stored_value, toward=[tir.FloatImm])
    return _Template(func.with_body(body), constants)


def _merged(
    templates: list[_Template], input_count: int
) -> tuple[tir.PrimFunc, list[list[tir.FloatImm]]]:
    """One kernel for all of `templates`, and the constants that each passes after its inputs."""
    func, constants = templates[0]
    columns = zip(*(each.constants.values() for each in templates), strict=True)
    differing = {
        var: column
        for var, column in zip(constants, columns, strict=True)
        if len({each.value for each in column}) > 1
    }
    kept = {var: value for var, value in constants.items() if var not in differing}
    params = [*func.params[:input_count], *differing, *func.params[input_count:]]
    passed = [[column[row] for column in differing.values()] for row in range(len(templates))]
    return func.replace(params=params, body=substitute(func.body, kept)), passed


class _Redirector(BindingRewriter):
    def __init__(self, mod: IRModule, calls: dict[str, _Call]) -> None:
        super().__init__(mod)
        self._calls = calls

    def rewrite_value(self, value: Any, var: relax.Var) -> relax.Expr:
        if (call := _plain_call(value)) is None or call[0] not in self._calls:
            return value
        kernel, constants = self._calls[call[0]]
        inputs = relax.Tuple([*call[1], *map(relax.PrimValue, constants)])
        return value.replace(args=(self.mod.get_global_var(kernel), inputs, *value.args[2:]))
