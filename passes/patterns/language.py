"""Patterns over graph expressions. Each kind says how it matches; the search backtracks.

A pattern object that appears twice must match one value both times.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...analysis import get_var2val, is_base_of
from ...analysis.symbolic_vars import match_symbolic_vars
from ...ir import IRError, relax, structural_equal, substitute, tir
from ...ir.attrs import attribute_value
from ...ir.dtype import canonical_dtype
from ...ir.relax import Expr, StructInfo, Var
from ...ops import find_operator
from .match import Match
from .uses import Chainable, PatternSeq, SameShapeConstraint, note_pattern

Matches = Iterator[Match]
_COMMUTATIVE = frozenset({"add", "multiply"})


@dataclass(eq=False)
class DFPattern(Chainable):
    """The base class of patterns.

    Calling a pattern makes a pattern for calls of what it matches. Indexing one makes a pattern for
    a field of a tuple. `|`, `&` and `~` combine patterns, and `+`, `-`, `*` and `/` match
    arithmetic.
    """

    looks_inside: ClassVar[bool] = True
    """Whether this pattern matches a variable's bound value, instead of the variable itself."""

    def __post_init__(self) -> None:
        note_pattern(self)

    def solve(self, expr: Any, match: Match) -> Matches:
        """Yield each extension of `match` in which this pattern matches `expr`."""
        if self in match:
            if match.same(match.operand(self), expr):
                yield match
            return
        subject = match.value_of(expr) if self.looks_inside else expr
        for solved in self._solve(subject, match):
            yield solved.with_found(self, expr, self._found(subject, solved))

    def _solve(self, expr: Any, match: Match) -> Matches:
        if self._accepts(expr, match):
            yield match

    def _accepts(self, expr: Any, match: Match) -> bool:
        raise NotImplementedError

    def _found(self, expr: Expr, match: Match) -> Expr:
        return expr

    def parts(self) -> list[DFPattern]:
        """The patterns directly inside this one."""
        values = [getattr(self, field.name) for field in dataclasses.fields(self)]
        flat = [each for v in values for each in (v if isinstance(v, (tuple, list)) else (v,))]
        return [each for each in flat if isinstance(each, DFPattern)]

    def extract_matched_expr(
        self, expr: Expr, var2val: Mapping[Var, Expr] | None = None
    ) -> Match | None:
        """Match an expression, and return what each sub-pattern matched, or None.

        Args:
            expr: The expression.
            var2val: The value of each variable, so that the pattern can look through variables.
        """
        return next(self.solve(expr, Match(var2val or {})), None)

    def match(self, expr: Expr, var2val: Mapping[Var, Expr] | None = None) -> bool:
        """Tell whether an expression matches.

        Args:
            expr: The expression.
            var2val: The value of each variable, so that the pattern can look through variables.
        """
        return self.extract_matched_expr(expr, var2val) is not None

    def __call__(self, *args: Any, varg_default_wildcard: bool = False) -> CallPattern:
        any_operands = len(args) == 1 and args[0] is None
        return CallPattern(self, None if any_operands else args, varg_default_wildcard)

    def __or__(self, other: DFPattern) -> OrPattern:
        return OrPattern(*check_patterns([self, other]))

    def __and__(self, other: DFPattern) -> AndPattern:
        return AndPattern(*check_patterns([self, other]))

    def __invert__(self) -> NotPattern:
        return NotPattern(self)

    def __add__(self, other: DFPattern) -> CallPattern:
        return OpPattern("add")(self, other)

    def __sub__(self, other: DFPattern) -> CallPattern:
        return OpPattern("subtract")(self, other)

    def __mul__(self, other: DFPattern) -> CallPattern:
        return OpPattern("multiply")(self, other)

    def __truediv__(self, other: DFPattern) -> CallPattern:
        return OpPattern("divide")(self, other)

    def __getitem__(self, index: int) -> DFPattern:
        return TupleGetItemPattern(self, index)

    def __iter__(self) -> Iterator[DFPattern]:
        # Without this, Python would iterate by `__getitem__` for ever.
        raise IRError("a pattern cannot be unpacked; index it")

    def has_attr(self, attrs: Mapping[str, Any]) -> AttrPattern:
        """Return a pattern that also requires some attributes of a call or a function.

        Args:
            attrs: The attributes' values, by name.
        """
        return AttrPattern(self, attrs)

    def has_dtype(self, dtype: str) -> DataTypePattern:
        """Return a pattern that also requires a dtype.

        Args:
            dtype: The dtype.
        """
        return DataTypePattern(self, canonical_dtype(dtype))

    def has_shape(self, shape: Sequence[Any]) -> ShapePattern:
        """Return a pattern that also requires a shape.

        Args:
            shape: The sizes. None matches any size, and a variable matches the same size throughout
                the pattern.
        """
        return ShapePattern(self, shape)

    def has_struct_info(self, struct_info: Any) -> StructInfoPattern:
        """Return a pattern that also requires some struct info.

        Args:
            struct_info: What the value must always fit.
        """
        return StructInfoPattern(self, struct_info)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> OrPattern:
        """Return a pattern that matches an extension of this one, or else this one alone.

        Args:
            option_constructor: A function that builds the longer pattern around this one.
        """
        return option_constructor(self) | self

    def same_shape_as(self, *others: DFPattern) -> SameShapeConstraint:
        """Return a constraint of equal shapes, for `PatternContext.add_constraint`.

        Args:
            *others: The patterns whose tensors must provably have the same shape as this one's.
        """
        return SameShapeConstraint((self, *others))

    def dup(self) -> DFPattern:
        """An equal pattern that may match another value. Its parts are shared."""
        return dataclasses.replace(self)

    def as_chain(self) -> PatternSeq:
        return PatternSeq((self,))


def check_patterns(patterns: Sequence[Any]) -> tuple[DFPattern, ...]:
    """Return `patterns` as a tuple, and raise an error if any of them is not a pattern."""
    for each in patterns:
        if not isinstance(each, DFPattern):
            raise IRError(f"expected a pattern, not {type(each).__name__}; try is_expr(...)")
    return tuple(patterns)


def solve_each(patterns: Sequence[DFPattern], exprs: Sequence[Expr], match: Match) -> Matches:
    """Match patterns to expressions pairwise. Any extra expressions are unconstrained."""
    if not patterns:
        yield match
        return
    for solved in patterns[0].solve(exprs[0], match):
        yield from solve_each(patterns[1:], exprs[1:], solved)


# Leaves


@dataclass(eq=False)
class WildcardPattern(DFPattern):
    """Anything."""

    looks_inside: ClassVar[bool] = False

    def _accepts(self, expr: Any, match: Match) -> bool:
        return True


@dataclass(eq=False)
class VarPattern(DFPattern):
    """A variable; of that name, if one is given."""

    looks_inside: ClassVar[bool] = False
    kind: ClassVar[type[Var | relax.GlobalVar]] = Var

    name_hint: str = ""

    def _accepts(self, expr: Any, match: Match) -> bool:
        return any(
            isinstance(each, self.kind) and self.name_hint in ("", each.name_hint)
            for each in match.aliases(expr)
        )


class DataflowVarPattern(VarPattern):
    """A dataflow variable; of that name, if one is given."""

    kind = relax.DataflowVar


class GlobalVarPattern(VarPattern):
    """A function of the module; of that name, if one is given."""

    kind = relax.GlobalVar


@dataclass(eq=False)
class ExternFuncPattern(DFPattern):
    """An external function; of that name, if one is given."""

    global_symbol: str = ""

    def _accepts(self, expr: Any, match: Match) -> bool:
        return isinstance(expr, relax.ExternFunc) and self.global_symbol in ("", expr.global_symbol)


@dataclass(eq=False)
class ConstantPattern(DFPattern):
    """A constant tensor; if `value` is given, one whose every element is that number."""

    value: float | None = None

    def _accepts(self, expr: Any, match: Match) -> bool:
        if not isinstance(expr, relax.Constant):
            return False
        if self.value is None:
            return True
        elements = expr.data.numpy()
        return elements.size > 0 and bool((elements == self.value).all())


@dataclass(eq=False)
class ExprPattern(DFPattern):
    """An expression that is structurally equal to `expr`."""

    looks_inside: ClassVar[bool] = False

    expr: Expr | relax.Operator

    def _accepts(self, expr: Any, match: Match) -> bool:
        return any(structural_equal(self.expr, each) for each in match.aliases(expr))


@dataclass(eq=False)
class OpPattern(DFPattern):
    """An operator, whatever its attributes. The name is as after `R.`, or with "relax." before."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise IRError(f"an operator is given by its name, not as {type(self.name).__name__}")
        self.name = find_operator(self.name.removeprefix("relax.")).name

    def solve(self, expr: Any, match: Match) -> Matches:
        # An operator is not a value, so one pattern may match it in several calls.
        if isinstance(expr, relax.Operator) and expr.name == self.name:
            yield match


@dataclass(eq=False)
class PrimArrPattern(DFPattern):
    """A shape value with these sizes."""

    shape: Sequence[Any]

    def __getitem__(self, index: int) -> Any:
        return self.shape[index]

    def _solve(self, expr: Any, match: Match) -> Matches:
        info = getattr(expr, "struct_info", None)
        if isinstance(info, relax.ShapeStructInfo):
            yield from _solve_sizes(self.shape, info.values, match)


def _solve_sizes(
    sizes: Sequence[Any], actual: Sequence[tir.PrimExpr] | None, match: Match
) -> Matches:
    if actual is None or len(sizes) != len(actual):
        return
    pairs = [(tir.convert(s), a) for s, a in zip(sizes, actual, strict=True) if s is not None]
    # Variables first, so that `(n + 1, n)` can match.
    for size, given in sorted(pairs, key=lambda pair: not isinstance(pair[0], tir.Var)):
        if (extended := match.with_size(size, given)) is None:
            return
        match = extended
    yield match


# Structure


@dataclass(eq=False)
class CallPattern(DFPattern):
    """A call. Without `args` it has any operands; with `varg_default_wildcard`, also more.

    The operands of `add` and `multiply` match in either order.
    """

    op: DFPattern
    args: Sequence[DFPattern] | None
    varg_default_wildcard: bool = False

    def __post_init__(self) -> None:
        self.args = None if self.args is None else check_patterns(self.args)
        super().__post_init__()

    def _solve(self, expr: Any, match: Match) -> Matches:
        if not isinstance(expr, relax.Call):
            return
        args = self.args or ()
        extra = len(expr.args) - len(args)
        if extra < 0 or (extra and self.args is not None and not self.varg_default_wildcard):
            return
        for solved in self.op.solve(expr.op, match):
            yield from solve_each(args, expr.args, solved)
            is_commutative = isinstance(expr.op, relax.Operator) and expr.op.name in _COMMUTATIVE
            if args and is_commutative and expr.args[0] is not expr.args[1]:
                yield from solve_each(args, expr.args[::-1], solved)


@dataclass(eq=False)
class TuplePattern(DFPattern):
    """A tuple of these fields."""

    fields: Sequence[DFPattern]

    def __post_init__(self) -> None:
        self.fields = check_patterns(self.fields)
        super().__post_init__()

    def _solve(self, expr: Any, match: Match) -> Matches:
        if isinstance(expr, relax.Tuple) and len(expr.fields) == len(self.fields):
            yield from self._solve_fields(expr.fields, match)

    def _solve_fields(self, exprs: Sequence[Expr], match: Match) -> Matches:
        return solve_each(self.fields, exprs, match)

    def __len__(self) -> int:
        return len(self.fields)


class UnorderedTuplePattern(TuplePattern):
    """A tuple of these fields, in any order."""

    def _solve_fields(self, exprs: Sequence[Expr], match: Match) -> Matches:
        if not exprs:
            yield match
            return
        pattern = self.fields[-len(exprs)]
        for index, expr in enumerate(exprs):
            for solved in pattern.solve(expr, match):
                yield from self._solve_fields([*exprs[:index], *exprs[index + 1 :]], solved)


@dataclass(eq=False)
class TupleGetItemPattern(DFPattern):
    """A field of a tuple; any field, if `index` is None."""

    tuple_value: DFPattern
    index: int | None = None

    def _solve(self, expr: Any, match: Match) -> Matches:
        if isinstance(expr, relax.TupleGetItem) and self.index in (None, expr.index):
            yield from self.tuple_value.solve(expr.tuple_value, match)


@dataclass(eq=False)
class FunctionPattern(DFPattern):
    """A function with these parameters, whose result is `body`."""

    params: Sequence[DFPattern]
    body: DFPattern

    def _solve(self, expr: Any, match: Match) -> Matches:
        if isinstance(expr, relax.Function) and len(expr.params) == len(self.params):
            inside = match.with_bindings(get_var2val(expr))
            yield from solve_each([*self.params, self.body], [*expr.params, expr.body.body], inside)


# Logic


@dataclass(eq=False)
class OrPattern(DFPattern):
    """A value that either pattern matches. The left one is tried first."""

    looks_inside: ClassVar[bool] = False

    left: DFPattern
    right: DFPattern

    def solve(self, expr: Any, match: Match) -> Matches:
        if isinstance(expr, relax.Operator):
            return self._solve(expr, match)
        return super().solve(expr, match)

    def _solve(self, expr: Any, match: Match) -> Matches:
        yield from self.left.solve(expr, match)
        yield from self.right.solve(expr, match)

    def _found(self, expr: Expr, match: Match) -> Expr:
        taken = [p for p in (self.left, self.right) if p in match and match.operand(p) is expr]
        return match[taken[0]] if taken else expr


@dataclass(eq=False)
class AndPattern(DFPattern):
    """A value that both patterns match."""

    looks_inside: ClassVar[bool] = False

    left: DFPattern
    right: DFPattern

    def _solve(self, expr: Any, match: Match) -> Matches:
        return solve_each([self.left, self.right], [expr, expr], match)

    def _found(self, expr: Expr, match: Match) -> Expr:
        return match.get(self.left, expr)


@dataclass(eq=False)
class NotPattern(DFPattern):
    """A value that `reject` does not match."""

    looks_inside: ClassVar[bool] = False

    reject: DFPattern

    def _accepts(self, expr: Any, match: Match) -> bool:
        return next(self.reject.solve(expr, match), None) is None


# Constraints


@dataclass(eq=False)
class ConstrainedPattern(DFPattern):
    """A value that `pattern` matches, and that also meets a condition."""

    looks_inside: ClassVar[bool] = False

    pattern: DFPattern

    def _solve(self, expr: Any, match: Match) -> Matches:
        for solved in self.pattern.solve(expr, match):
            yield from self._constrain(expr, solved)

    def _constrain(self, expr: Any, match: Match) -> Matches:
        return super()._solve(expr, match)

    def _found(self, expr: Expr, match: Match) -> Expr:
        return match.get(self.pattern, expr)


@dataclass(eq=False)
class AttrPattern(ConstrainedPattern):
    """A call, an operator or a function that has these attributes."""

    attrs: Mapping[str, Any]

    def _accepts(self, expr: Any, match: Match) -> bool:
        value = match.value_of(expr)
        found = value if isinstance(value, relax.Operator) else getattr(value, "attrs", {})
        actual = found.attributes() if isinstance(found, relax.Operator) else found
        return all(
            key in actual and _same_attribute(attribute_value(wanted), attribute_value(actual[key]))
            for key, wanted in self.attrs.items()
        )


def _same_attribute(wanted: Any, actual: Any) -> bool:
    if isinstance(wanted, tuple) and isinstance(actual, tuple):
        return len(wanted) == len(actual) and all(map(_same_attribute, wanted, actual))
    if isinstance(wanted, (int, float)) and isinstance(actual, (int, float)):
        return wanted == actual
    return structural_equal(wanted, actual)


@dataclass(eq=False)
class DataTypePattern(ConstrainedPattern):
    """A tensor or a scalar of this dtype."""

    dtype: str

    def _accepts(self, expr: Any, match: Match) -> bool:
        return getattr(getattr(expr, "struct_info", None), "dtype", None) == self.dtype


@dataclass(eq=False)
class ShapePattern(ConstrainedPattern):
    """A tensor of this shape. None matches any size, and a variable the same size throughout."""

    shape: Sequence[Any]

    def _constrain(self, expr: Any, match: Match) -> Matches:
        info = getattr(expr, "struct_info", None)
        if isinstance(info, relax.TensorStructInfo):
            yield from _solve_sizes(self.shape, info.dims, match)


@dataclass(eq=False)
class StructInfoPattern(ConstrainedPattern):
    """A value that always fits this struct info, whose variables are one size throughout."""

    struct_info: StructInfo

    def _constrain(self, expr: Any, match: Match) -> Matches:
        if not isinstance(expr, Expr):
            return
        for size, actual in match_symbolic_vars([self.struct_info], [expr.struct_info]).items():
            if (extended := match.with_size(size, actual)) is None:
                return
            match = extended
        if is_base_of(substitute(self.struct_info, match.sizes), expr.struct_info):
            yield match
