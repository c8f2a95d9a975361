"""Track the open scopes and blocks while a graph is built, and the variables defined in them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..analysis.erasure import erase_vars
from ..analysis.purity import is_impure_call
from ..analysis.symbolic_vars import definable_tir_vars_in_struct_info
from ..ir import Diagnostic, IRError, Span, relax
from ..ir.relax import (
    Binding,
    BindingBlock,
    DataflowBlock,
    DataflowVar,
    Expr,
    MatchCast,
    StructInfo,
    Var,
)


@dataclass(slots=True)
class _OpenBlock:
    is_dataflow: bool
    bindings: list[Binding] = field(default_factory=list)
    operands: dict[Expr, Var] = field(default_factory=dict)
    """The variable of each nested expression, so that one used twice is computed once."""


@dataclass(slots=True)
class _Scope:
    block_depth: int
    sizes: list[Any] = field(default_factory=list)
    """The symbolic sizes that go out of scope with this scope."""
    cast_sizes: set[Any] = field(default_factory=set)
    """The subset of `sizes` that casts define, which the scope's result cannot mention."""
    bindings: list[Binding] = field(default_factory=list)


class BindingScopes:
    """Collects bindings that are in normal form. It deduces nothing."""

    def __init__(self) -> None:
        self._blocks: list[_OpenBlock] = []
        self._scopes = [_Scope(0)]
        self._sizes: set[Any] = set()
        self._values: dict[Var, Expr] = {}
        self._unindexed: list[Binding] = []
        """The bindings not yet in `_values`, which is filled lazily since few passes read it."""
        self._name_counts = {"lv": 0, "gv": 0}
        self._span: Span | None = None

    def begin_scope(self, params: Iterable[Var] | None = None) -> None:
        """Enter the scope of a function or of a branch.

        Args:
            params: The function's parameters, which define its symbolic sizes. A branch has none.
        """
        if len(self._scopes) == 1:
            self._name_counts = {"lv": 0, "gv": 0}
        self._scopes.append(_Scope(len(self._blocks)))
        self._define_sizes([param.struct_info for param in params or ()])

    def end_scope(self) -> None:
        """Leave the innermost scope, and drop any blocks that an error left open in it."""
        if len(self._scopes) == 1:
            raise IRError("there is no scope to end")
        scope = self._scopes.pop()
        self._sizes.difference_update(scope.sizes)
        del self._blocks[scope.block_depth :]

    @contextmanager
    def scope(self, params: Iterable[Var] | None = None) -> Iterator[None]:
        """Call `begin_scope` and `end_scope` around a `with` block, even if it raises.

        Args:
            params: As for `begin_scope`.
        """
        self.begin_scope(params)
        try:
            yield
        finally:
            self.end_scope()

    @contextmanager
    def located(self, span: Span | None) -> Iterator[None]:
        """Give a source position to the calls and bindings that a `with` block makes.

        Args:
            span: The position. Nodes that have one already keep it.
        """
        outer, self._span = self._span, span or self._span
        try:
            yield
        finally:
            self._span = outer

    def _define_sizes(self, patterns: Sequence[StructInfo]) -> list[Any]:
        new = [var for var in definable_tir_vars_in_struct_info(patterns) if var not in self._sizes]
        self._sizes.update(new)
        self._scopes[-1].sizes += new
        return new

    def _keep_in_scope(self, params: Sequence[Var]) -> None:
        sizes = definable_tir_vars_in_struct_info([param.struct_info for param in params])
        self._scopes[-1].cast_sizes.difference_update(sizes)

    def begin_block(self, is_dataflow: bool) -> None:
        """Open a block, into which bindings go until `end_block`.

        Args:
            is_dataflow: Whether it is a dataflow block.
        """
        self._blocks.append(_OpenBlock(is_dataflow))

    def begin_binding_block(self) -> None:
        """Open an ordinary block."""
        self.begin_block(is_dataflow=False)

    def begin_dataflow_block(self) -> None:
        """Open a dataflow block."""
        self.begin_block(is_dataflow=True)

    def end_block(self) -> BindingBlock:
        """Close the innermost block and return it."""
        block = self._open_block()
        self._blocks.pop()
        return (DataflowBlock if block.is_dataflow else BindingBlock)(block.bindings)

    def current_block_is_dataflow(self) -> bool:
        """Tell whether the innermost open block is a dataflow block."""
        return bool(self._blocks) and self._blocks[-1].is_dataflow

    def _open_block(self) -> _OpenBlock:
        if not self._blocks:
            hint = "emit inside `with builder.function(...)`"
            raise IRError(Diagnostic("no block is open to hold a binding", self._span, help=hint))
        return self._blocks[-1]

    def emit_normalized(self, binding: Binding) -> None:
        """Add a binding to the open block as it is.

        Args:
            binding: A binding whose value is in normal form, and whose variable has its struct
                info.
        """
        block = self._open_block()
        block.bindings.append(binding)
        if block.operands and _may_write(binding.value):
            block.operands.clear()
        scope = self._scopes[-1]
        scope.bindings.append(binding)
        if isinstance(binding, MatchCast):
            scope.cast_sizes.update(self._define_sizes([binding.struct_info]))
        else:
            self._unindexed.append(binding)

    def lookup_binding(self, var: Var) -> Expr | None:
        """Return the value that a variable is bound to.

        Args:
            var: The variable.

        Returns:
            The value, or None for a parameter or the result of a cast.
        """
        if self._unindexed:
            self._values.update([(each.var, each.value) for each in self._unindexed])
            self._unindexed.clear()
        return self._values.get(var)

    def _new_var(self, name: str, info: StructInfo, is_output: bool, span: Span | None) -> Var:
        is_local = self._open_block().is_dataflow and not is_output
        if not name:
            prefix = "lv" if is_local else "gv"
            count = self._name_counts[prefix]
            self._name_counts[prefix] = count + 1
            name = f"{prefix}{count}" if count else prefix
        return (DataflowVar if is_local else Var)(name, info, span=span)

    def _outside_scope(self, info: StructInfo) -> StructInfo:
        scope = self._scopes[-1]
        bound = scope.cast_sizes.union(each.var for each in scope.bindings)
        return erase_vars(info, lambda var: None if var in bound else var)


def _may_write(value: Expr) -> bool:
    """Whether `value` may write memory, so that earlier values cannot be reused after it."""
    if isinstance(value, relax.Call):
        in_place = isinstance(value.op, (relax.CallTIRInplace, relax.CallInplacePacked))
        return in_place or is_impure_call(value)
    return isinstance(value, (relax.If, relax.SeqExpr))
