"""`NestedMsg`: a tree of per-tensor facts that has the structure of a nested tuple."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..ir import relax
from ..ir.relax import Expr, StructInfo
from .context import PassError

_T = TypeVar("_T")
_U = TypeVar("_U")


@dataclass(frozen=True)
class NestedMsg(Generic[_T]):
    """One fact for each tensor of a nested tuple, for analyses that must see through tuples.

    A message is null, a leaf, or a tuple of messages. A null message stands for a part of any depth
    about which nothing is known.

    Args:
        leaf: The fact, for a leaf.
        fields: The messages of the fields, for a tuple.

    Examples:
        >>> pair = passes.NestedMsg.nested([passes.NestedMsg(1), passes.NestedMsg(2)])
        >>> list(pair.map(lambda n: n * 10).leaves())
        [10, 20]
    """

    leaf: _T | None = None
    fields: tuple[NestedMsg[_T], ...] | None = None

    @staticmethod
    def nested(fields: Iterable[NestedMsg[_U]]) -> NestedMsg[_U]:
        """Make the message of a tuple.

        Args:
            fields: The message of each field.
        """
        return NestedMsg(fields=tuple(fields))

    @staticmethod
    def from_struct_info(
        info: StructInfo, make: Callable[[StructInfo], _U | None]
    ) -> NestedMsg[_U]:
        """Make a message with the nesting of some struct info.

        Args:
            info: The struct info.
            make: A function from the struct info of a leaf to its fact, or to None.
        """
        if isinstance(info, relax.TupleStructInfo):
            return NestedMsg.nested(NestedMsg.from_struct_info(f, make) for f in info.fields)
        return NestedMsg(make(info))

    @staticmethod
    def from_expr(expr: Expr, make: Callable[[Expr], _U | None]) -> NestedMsg[_U]:
        """Make a message with the nesting of an expression's value.

        Args:
            expr: The expression. The leaves of a tuple variable are its fields.
            make: A function from the expression of a leaf to its fact, or to None.
        """
        if isinstance(expr, relax.Tuple) or isinstance(expr.struct_info, relax.TupleStructInfo):
            return NestedMsg.nested(NestedMsg.from_expr(field, make) for field in expr)
        return NestedMsg(make(expr))

    @property
    def is_null(self) -> bool:
        """Whether the message holds nothing."""
        return self.leaf is None and self.fields is None

    @property
    def is_leaf(self) -> bool:
        """Whether the message holds a single fact."""
        return self.leaf is not None

    def __getitem__(self, index: int) -> NestedMsg[_T]:
        if self.is_leaf:
            raise PassError("a message that is a leaf has no fields")
        return self if self.fields is None else self.fields[index]

    def leaves(self) -> Iterator[_T]:
        """The leaves from left to right."""
        if self.leaf is not None:
            yield self.leaf
        for field in self.fields or ():
            yield from field.leaves()

    def map(self, change: Callable[[_T], _U | None]) -> NestedMsg[_U]:
        """Return a message with each fact changed.

        Args:
            change: A function from a fact to the new one, or to None.
        """
        if self.fields is not None:
            return NestedMsg.nested(field.map(change) for field in self.fields)
        return NestedMsg(None if self.leaf is None else change(self.leaf))

    def combine(self, other: NestedMsg[_T], merge: Callable[[_T, _T], _T]) -> NestedMsg[_T]:
        """Merge two messages. Where one is null, the result has the other's facts.

        Args:
            other: A message of the same nesting.
            merge: A function that joins the two facts of a leaf that both have.
        """
        if self.is_null or other.is_null:
            return other if self.is_null else self
        if self.leaf is not None and other.leaf is not None:
            return NestedMsg(merge(self.leaf, other.leaf))
        if self.fields is None or other.fields is None or len(self.fields) != len(other.fields):
            raise PassError("only messages of one shape can be combined")
        pairs = zip(self.fields, other.fields, strict=True)
        return NestedMsg.nested(mine.combine(theirs, merge) for mine, theirs in pairs)

    def to_expr(self, make: Callable[[_T | None], Expr]) -> Expr:
        """Build nested Relax tuples with the nesting of this message.

        Args:
            make: A function from a fact, or from None for a null part, to its expression.
        """
        if self.fields is None:
            return make(self.leaf)
        return relax.Tuple([field.to_expr(make) for field in self.fields])

    def transform(self, expr: Expr, change: Callable[[Expr, _T], Expr]) -> Expr:
        """Rebuild an expression, changing each part for which this message has a fact.

        Args:
            expr: An expression with the nesting of this message.
            change: A function `(part, fact)` that returns the new part.
        """
        if self.fields is None:
            return expr if self.leaf is None else change(expr, self.leaf)
        parts = list(expr)
        if len(parts) != len(self.fields):
            raise PassError(f"a message of {len(self.fields)} fields meets a tuple of {len(parts)}")
        changed = [
            msg.transform(part, change) for msg, part in zip(self.fields, parts, strict=True)
        ]
        is_same = all(new is old for new, old in zip(changed, parts, strict=True))
        return expr if is_same else relax.Tuple(changed)
