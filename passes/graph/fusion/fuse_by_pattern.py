"""Group the operators that match given patterns into "Composite" functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ....analysis import UseDef, get_var2val
from ....analysis.variables import used_vars
from ....ir import IRModule, relax
from ....ir.relax import Binding, BindingBlock, DataflowBlock, DataflowVar, Expr, Function, Var
from ...context import PassError
from ...manager import Pass, module_pass, pass_factory
from ...patterns.language import DFPattern
from ...patterns.match import Match
from ...rewriter import BindingRewriter, operator_name
from ..alias_analysis import Aliases
from ..outline import Outliner, outline
from .composites import (
    LONGEST_NAME,
    CodegenFunctions,
    backend_of,
    bindings_of_call,
    group_outputs,
    is_grouped,
    with_local_composites,
)


class PatternCheckContext(NamedTuple):
    """What the `check` function of a `FusionPattern` is told about a match.

    Attributes:
        matched_expr: The expression that the whole pattern matched.
        matched_bindings: The bindings that take part in the match.
        value_to_bound_var: For each value of the block, the variable that it is bound to.
    """

    matched_expr: Any
    annotated_expr: dict[str, Any]
    """The expression that each annotation pattern matched, if it took part in the match."""
    matched_bindings: dict[Var, Expr]
    var_usages: Mapping[Var, list[Var]]
    """For each variable of the block, the variables whose bindings use it."""
    value_to_bound_var: dict[Expr, Var]

    def has_leaking_intermediates(self) -> bool:
        """Whether a value inside the match, besides its result, is also needed outside it."""
        *inner, _ = self.matched_bindings
        return any(
            not isinstance(var, DataflowVar)
            or any(user not in self.matched_bindings for user in self.var_usages[var])
            for var in inner
        )


class FusionPattern(NamedTuple):
    """A pattern for `FuseOpsByPattern`.

    Attributes:
        name: The composite function's name. It begins with that of its back end, as in
            "dnnl.conv2d".
        pattern: The pattern to match.
        check: A function of a `PatternCheckContext` that returns False to decline a match.
    """

    name: str
    pattern: DFPattern
    annotation_patterns: Mapping[str, DFPattern] | None = None
    """Names for parts of the pattern, by which `check` and `attrs_getter` find them."""
    check: Callable[[PatternCheckContext], bool] | None = None
    attrs_getter: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    """Returns extra attributes for the composite function."""


def as_fusion_pattern(entry: Sequence[Any]) -> FusionPattern:
    """A `FusionPattern` from a tuple of its fields."""
    is_tuple = isinstance(entry, (tuple, list)) and 2 <= len(entry) <= len(FusionPattern._fields)
    if not (is_tuple and isinstance(entry[0], str) and isinstance(entry[1], DFPattern)):
        raise PassError("a fusion pattern is (name, pattern[, annotations[, check[, attrs]]])")
    return FusionPattern(*entry)


@pass_factory
def FuseOpsByPattern(
    patterns: Iterable[Sequence[Any]],
    bind_constants: bool = True,
    annotate_codegen: bool = False,
    entry_functions: Iterable[str] | None = None,
) -> Pass:
    """Move each match of a pattern in a dataflow block into a function marked "Composite".

    Args:
        patterns: `FusionPattern`s, or tuples of their fields. Earlier patterns have priority.
        bind_constants: Whether constants stay inside the function, instead of becoming arguments.
        annotate_codegen: Whether to wrap each function in a "Codegen" function, for `RunCodegen`.
        entry_functions: The names of the functions to search. By default all are searched.

    Examples:
        >>> from weft.passes.patterns import is_op, wildcard
        >>> relu = is_op("nn.relu")(wildcard())
        >>> "Composite" in passes.FuseOpsByPattern([("demo.relu", relu)])(Layer).script()
        True
    """
    table = [as_fusion_pattern(entry) for entry in patterns]
    entries = None if entry_functions is None else list(entry_functions)

    def transform(mod: IRModule, _: object) -> IRModule:
        return _Grouper(mod, table, bind_constants, annotate_codegen, entries).rewrite_module()

    return module_pass(transform, 0, "FuseOpsByPattern")


class _Group(NamedTuple):
    bindings: list[Binding]
    attrs: dict[str, Any]


class _Grouper(BindingRewriter):
    def __init__(
        self,
        mod: IRModule,
        patterns: Sequence[FusionPattern],
        bind_constants: bool,
        annotate_codegen: bool,
        entries: Sequence[str] | None,
    ) -> None:
        super().__init__(mod)
        self._patterns = patterns
        self._bind_constants = bind_constants
        self._outline = Outliner(bind_constants=bind_constants)
        self._codegen = CodegenFunctions(self.builder) if annotate_codegen else None
        self._entries = None if entries is None else {mod[name] for name in entries}
        self._aliases = Aliases(mod)

    def skips(self, func: Function) -> bool:
        is_chosen = self._entries is None or func in self._entries
        return super().skips(func) or is_grouped(func) or not is_chosen

    def rewrite_function(self, func: Function) -> Function:
        return func if is_grouped(func) else super().rewrite_function(func)

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        block = super().rewrite_block(block)
        if not isinstance(block, DataflowBlock):
            return block
        search = _Search(block, self._aliases)
        changes: dict[Var, list[Binding]] = {}
        groups = [group for pattern in self._patterns for group in search.claim_matches(pattern)]
        for group in sorted(groups, key=lambda each: search.positions[each.bindings[-1].var]):
            changes.update({binding.var: [] for binding in group.bindings})
            changes[group.bindings[-1].var] = self._call_of(group, search.chains)
        bindings = [new for old in block.bindings for new in changes.get(old.var, (old,))]
        return block.replace(bindings=bindings) if changes else block

    def _call_of(self, group: _Group, chains: UseDef) -> list[Binding]:
        outputs = group_outputs(group.bindings, chains)
        function, arguments = self._outline(group.bindings, group.attrs, outputs)
        operators = filter(None, (operator_name(binding.value) for binding in group.bindings))
        name = "_".join(["fused", *(f"relax_{each}" for each in operators)]).replace(".", "_")
        if self._codegen is None:
            callee = self.add_function(function, name[:LONGEST_NAME])
        else:
            inner = relax.GlobalVar(name, function.struct_info)
            calls = bindings_of_call(inner, arguments, outputs, group.bindings[0])
            wrapper, arguments = outline(calls[:1], {}, bind_constants=self._bind_constants)
            wrapper = with_local_composites(wrapper, IRModule({name: function}))
            callee = self._codegen.add(wrapper, backend_of(group.attrs["Composite"]), name)
        return bindings_of_call(callee, arguments, outputs, group.bindings[0])


class _Search:
    """Finds matches in one block. A binding that one match has claimed is hidden from the rest."""

    def __init__(self, block: BindingBlock, aliases: Aliases) -> None:
        self.chains = UseDef(block)
        self.positions = {binding.var: index for index, binding in enumerate(block.bindings)}
        self._free = {var: v for var, v in get_var2val(block).items() if var in self.positions}
        self._aliases = aliases

    def claim_matches(self, entry: FusionPattern) -> Iterator[_Group]:
        # Going backwards finds the largest match of a pattern with optional parts first.
        for root in reversed(self.positions):
            if isinstance(self._free.get(root), (relax.Call, relax.TupleGetItem, relax.Tuple)):
                matches = entry.pattern.solve(root, Match(self._free))
                accepted = (self._group(entry, root, match) for match in matches)
                if group := next(filter(None, accepted), None):
                    for binding in group.bindings:
                        del self._free[binding.var]
                    yield group

    def _group(self, entry: FusionPattern, root: Var, match: Match) -> _Group | None:
        members: set[Expr] = {root}
        for pattern in match:
            if pattern.looks_inside and not isinstance(match[pattern], relax.Constant):
                members.update(match.aliases(match.operand(pattern)))
        bound = (each for each in members if isinstance(each, Var) and each in self._free)
        ordered = sorted(bound, key=self.positions.__getitem__)
        bindings = [self.chains.definitions[var] for var in ordered]
        if not self._can_run_at(root, bindings):
            return None
        annotations = entry.annotation_patterns or {}
        annotated = {name: match[part] for name, part in annotations.items() if part in match}
        values = {binding.var: binding.value for binding in bindings}
        variables = {value: var for var, value in values.items()}
        context = PatternCheckContext(values[root], annotated, values, self.chains.users, variables)
        if entry.check is not None and not entry.check(context):
            return None
        extra = {} if entry.attrs_getter is None else entry.attrs_getter(annotated)
        return _Group(bindings, {"Composite": entry.name, "Primitive": True, **extra})

    def _can_run_at(self, root: Var, bindings: Sequence[Binding]) -> bool:
        """Whether every binding of a group can be delayed until the group's last binding."""
        own = {binding.var for binding in bindings}
        return not any(
            self._aliases.may_be_written(*used_vars(binding))
            or any(
                user not in own and self.positions.get(user, -1) < self.positions[root]
                for user in self.chains.users[binding.var]
            )
            for binding in bindings[:-1]
        )
