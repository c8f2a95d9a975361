"""Simplify the signatures of private functions, together with all their calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ....analysis.symbolic_vars import match_symbolic_vars, used_symbolic_vars
from ....analysis.variables import UseDef, free_vars
from ....ir import IRModule, relax, tir
from ....ir.relax import (
    Binding,
    BindingBlock,
    Call,
    Expr,
    Function,
    GlobalVar,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
)
from ...manager import Pass, is_optimized, module_pass
from ...rewriter import BindingRewriter, nested_bindings, relax_functions
from ..simplify.canonicalize import canonicalize_changed
from ..symbolic_sizes import sizes_defined_by
from .signatures import only_called


class _Change(NamedTuple):
    """A function's new form, and how a call's arguments and the fields of its result change."""

    func: Function
    arguments: Callable[[Sequence[Expr]], Sequence[Expr]] = lambda given: given
    kept_fields: Sequence[int] | None = None


class _CallSite(NamedTuple):
    binding: Binding
    call: Call
    uses: UseDef


Plan = Callable[[Function, Sequence[_CallSite]], _Change | None]


def RemoveUnusedParameters() -> Pass:
    """Remove the parameters that a private function does not use, and the arguments for them.

    Where such a parameter only defined symbolic sizes, those are passed as scalars instead.
    """
    return _signature_pass(_without_unused_parameters, "RemoveUnusedParameters")


def RemoveUnusedOutputs() -> Pass:
    """Remove the fields of a private function's result that no caller reads.

    If one field remains, the function returns it without a tuple.
    """
    return _signature_pass(_without_unused_outputs, "RemoveUnusedOutputs")


def ExpandTupleArguments() -> Pass:
    """Replace each tuple parameter of a private function with its fields, at any depth."""
    return _signature_pass(_with_expanded_tuples, "ExpandTupleArguments")


def _signature_pass(plan: Plan, name: str) -> Pass:
    def transform(mod: IRModule, _: object) -> IRModule:
        planned = ((callee, plan(mod[callee], sites)) for callee, sites in _call_sites(mod).items())
        changes = {callee: change for callee, change in planned if change is not None}
        if not changes:
            return mod
        changed = mod.with_functions({callee: each.func for callee, each in changes.items()})
        return canonicalize_changed(mod, _Calls(changed, changes).rewrite_module())

    return module_pass(transform, 0, name)


def _call_sites(mod: IRModule) -> dict[str, list[_CallSite]]:
    """The calls of each private function that is only ever called by its name."""
    sites: dict[str, list[_CallSite]] = defaultdict(list)
    internal = {name for name in only_called(mod) if _is_internal(mod[name])}
    for _, func in relax_functions(mod) if internal else ():
        uses = UseDef(func)
        for binding in nested_bindings(func.body):
            match binding.value:
                case Call(op=GlobalVar(name_hint=name)) as call if name in internal:
                    sites[name].append(_CallSite(binding, call, uses))
    return sites


def _is_internal(func: Function) -> bool:
    """Whether the signature may change. A back end relies on that of a composite function."""
    is_fixed = "Codegen" in func.attrs or "Composite" in func.attrs
    return is_optimized(func) and func.is_private and not is_fixed


def _with_params(func: Function, groups: Sequence[Sequence[Var]], *extra: Var) -> Function:
    """`func` with each of its parameters replaced by a group of others."""
    if (count := func.attrs.get("num_input")) is not None:
        func = func.with_attr("num_input", sum(map(len, groups[:count])))
    return func.replace(params=[*(param for group in groups for param in group), *extra])


def _without_unused_parameters(func: Function, sites: Sequence[_CallSite]) -> _Change | None:
    used = {var for part in _parts(func) for var in free_vars(part)}
    infos = [param.struct_info for param in func.params]
    known = [match_symbolic_vars(infos, _infos(site.call.args)) for site in sites]
    needed = set(used_symbolic_vars([func.body, func.ret_struct_info]))
    for param in func.params:
        # A scalar is already the cheapest way to define a size, and some sizes are known only to
        # the callee.
        is_scalar = isinstance(param.struct_info, relax.PrimStructInfo)
        sizes = needed.intersection(sizes_defined_by([param]))
        if sizes and (is_scalar or not all(sizes <= values.keys() for values in known)):
            used.add(param)
    kept = [param for param in func.params if param in used]
    if len(kept) == len(func.params):
        return None
    needed.update(used_symbolic_vars(kept))
    needed.difference_update(sizes_defined_by(kept))
    lost = [size for size in reversed(sizes_defined_by(func.params)) if size in needed]
    if not all(size in values for size in lost for values in known):
        return None

    def arguments(given: Sequence[Expr]) -> list[Expr]:
        values: Mapping[tir.Var, tir.PrimExpr] = match_symbolic_vars(infos, _infos(given))
        passed = [arg for param, arg in zip(func.params, given, strict=True) if param in used]
        return [*passed, *(relax.PrimValue(values[size]) for size in lost)]

    scalars = [Var(f"param_{size.name}", relax.PrimStructInfo(size.dtype, size)) for size in lost]
    groups = [[param] if param in used else [] for param in func.params]
    return _Change(_with_params(func, groups, *scalars), arguments)


def _parts(func: Function) -> list[Expr | relax.StructInfo]:
    return [func.body, func.ret_struct_info, *_infos(func.params)]


def _infos(values: Sequence[Expr]) -> list[relax.StructInfo]:
    return [each.struct_info for each in values]


def _without_unused_outputs(func: Function, sites: Sequence[_CallSite]) -> _Change | None:
    info = func.ret_struct_info
    if not isinstance(info, TupleStructInfo):
        return None
    read: set[int] = set()
    for binding, _, uses in sites:
        users = [uses.definitions[user].value for user in uses.users[binding.var]]
        if binding.var in uses.outputs or not isinstance(binding, VarBinding):
            return None
        if not all(isinstance(user, TupleGetItem) for user in users):
            return None
        read.update(user.index for user in users if isinstance(user, TupleGetItem))
    kept = sorted(read)
    if len(kept) == len(info.fields):
        return None
    return _Change(_Project(func, kept).rewritten(), kept_fields=kept)


class _Project(BindingRewriter):
    """Makes a function return some of the fields of its result."""

    def __init__(self, func: Function, kept: Sequence[int]) -> None:
        super().__init__()
        self._func, self._kept = func, kept

    def rewritten(self) -> Function:
        declared = self._func.ret_struct_info
        assert isinstance(declared, TupleStructInfo)
        fields = [declared.fields[index] for index in self._kept]
        info = fields[0] if len(fields) == 1 else TupleStructInfo(fields)
        func = self.rewrite_function(self._func)
        return func.replace(body=func.body.replace(struct_info=info), ret_struct_info=info)

    def rewrite_result(self, result: Expr, seq: relax.SeqExpr) -> Expr:
        if seq is not self._func.body:
            return result
        if not isinstance(result.struct_info, TupleStructInfo):
            result = self.builder.match_cast(result, self._func.ret_struct_info, span=self.span)
        fields = [self.leaf(result[index]) for index in self._kept]
        return fields[0] if len(fields) == 1 else relax.Tuple(fields)


def _with_expanded_tuples(func: Function, sites: Sequence[_CallSite]) -> _Change | None:
    infos = _infos(func.params)
    if not any(isinstance(info, TupleStructInfo) for info in infos):
        return None
    if not all(all(map(_has_fields, infos, _infos(site.call.args))) for site in sites):
        return None
    groups: list[list[Var]] = [[] for _ in func.params]

    def expanded(name: str, info: relax.StructInfo, group: list[Var]) -> Expr:
        if isinstance(info, TupleStructInfo):
            fields = enumerate(info.fields)
            return relax.Tuple([expanded(f"{name}_{at}", each, group) for at, each in fields])
        group.append(Var(name, info, span=func.span))
        return group[-1]

    rebuilt = []
    for param, group in zip(func.params, groups, strict=True):
        if isinstance(param.struct_info, TupleStructInfo):
            whole = expanded(param.name_hint, param.struct_info, group)
            rebuilt.append(VarBinding(param, whole, span=param.span or func.span))
        else:
            group.append(param)
    body = func.body.replace(blocks=[BindingBlock(rebuilt), *func.body.blocks])

    def arguments(given: Sequence[Expr]) -> list[Expr]:
        return [leaf for pair in zip(given, infos, strict=True) for leaf in _leaves(*pair)]

    return _Change(_with_params(func.replace(body=body), groups), arguments)


def _has_fields(wanted: relax.StructInfo, given: relax.StructInfo) -> bool:
    """Whether `given` is known to be a tuple wherever `wanted` is one."""
    if not isinstance(wanted, TupleStructInfo):
        return True
    return isinstance(given, TupleStructInfo) and all(map(_has_fields, wanted.fields, given.fields))


def _leaves(value: Expr, info: relax.StructInfo) -> Iterator[Expr]:
    if not isinstance(info, TupleStructInfo):
        yield value
        return
    for index, field in enumerate(info.fields):
        yield from _leaves(value[index], field)


class _Calls(BindingRewriter):
    """Adapts the calls of the changed functions."""

    def __init__(self, mod: IRModule, changes: Mapping[str, _Change]) -> None:
        super().__init__(mod)
        self._changes = changes
        self._fields: dict[Expr, dict[int, Expr]] = {}

    def skips(self, func: Function) -> bool:
        return False

    def rewrite_binding(self, binding: Binding) -> None:
        value = binding.value
        if isinstance(value, TupleGetItem) and value.tuple_value in self._fields:
            return self.keep(binding.replace(value=self._fields[value.tuple_value][value.index]))
        if not isinstance(value, Call) or not isinstance(value.op, GlobalVar):
            return self.keep(binding)
        if (change := self._changes.get(value.op.name_hint)) is None:
            return self.keep(binding)
        call = Call(GlobalVar(value.op.name_hint), change.arguments(value.args), span=value.span)
        if change.kept_fields is None:
            return self.keep(binding.replace(value=self.normalize(call)))
        # Its users may be in later blocks, so these variables must be outputs of this block.
        result = self.emit(call, binding.var.name_hint, is_output=True)
        fields = [result] if len(change.kept_fields) == 1 else list(result)
        leaves = [each if each is result else self.emit(each, is_output=True) for each in fields]
        self._fields[binding.var] = dict(zip(change.kept_fields, leaves, strict=True))
