"""The names that TVM's dataflow patterns have for their fields and arguments."""

from __future__ import annotations

from typing import Any

from ..passes.patterns import language
from .members import extends
from .nodes.operators import Op


@extends(language.DFPattern)
class _Pattern:
    has_ty = language.DFPattern.has_struct_info

    def __call__(self: Any, *args: Any, add_constraint: bool = True, **options: Any) -> Any:
        """`add_constraint` changes nothing: operands always match by structure."""
        return self(*args, **options)


@extends(language.VarPattern)
class _Variable:
    name = pattern = property(lambda pattern: pattern.name_hint)


@extends(language.OpPattern)
class _Operator:
    expr = property(lambda pattern: Op(f"relax.{pattern.name}"))


@extends(language.PrimArrPattern)
class _Sizes:
    fields = property(lambda pattern: pattern.shape)

    def __getitem__(self: Any, index: int) -> Any:
        return self.shape[index]


@extends(language.TupleGetItemPattern)
class _Field:
    tuple = property(lambda pattern: pattern.tuple_value)
