"""Read an integer expression as a sum, in the order written and without expanding products."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ..ir import structural_key, tir

Term = tuple[tir.PrimExpr, int]


class Sum(NamedTuple):
    """`offset` plus each term times its coefficient, which is never zero."""

    terms: tuple[Term, ...]
    offset: int
    dtype: str

    @staticmethod
    def of(terms: Iterable[Term], offset: int, dtype: str) -> Sum:
        """The sum of `terms`, which may be sums themselves, with like terms collected."""
        found: dict[Hashable, Term] = {}
        pending = list(terms)[::-1]
        while pending:
            term, scale = pending.pop()
            match term:
                case tir.IntImm():
                    offset += term.value * scale
                case tir.Add() | tir.Sub():
                    sign = 1 if isinstance(term, tir.Add) else -1
                    pending += (term.b, scale * sign), (term.a, scale)
                case tir.Mul(a=x, b=tir.IntImm(value=c)) | tir.Mul(a=tir.IntImm(value=c), b=x):
                    pending.append((x, scale * c))
                case _:
                    key = structural_key(term)
                    found[key] = term, scale + found.get(key, (term, 0))[1]
        return Sum(tuple(each for each in found.values() if each[1]), offset, dtype)

    @staticmethod
    def read(expr: tir.PrimExpr) -> Sum:
        return Sum.of([(expr, 1)], 0, expr.dtype)

    @property
    def content(self) -> int:
        """The greatest common divisor of the coefficients."""
        return math.gcd(*(coefficient for _, coefficient in self.terms))

    def without(self, *terms: tir.PrimExpr) -> Sum:
        kept = tuple(each for each in self.terms if not any(each[0] is term for term in terms))
        return self._replace(terms=kept)

    def divided(self, divisor: int) -> Sum:
        """The sum with each number divided, rounding down."""
        terms = tuple((term, coefficient // divisor) for term, coefficient in self.terms)
        return Sum(terms, self.offset // divisor, self.dtype)

    def write(self) -> tir.PrimExpr:
        """The added terms, then the subtracted ones, then the offset."""
        offset = tir.const(self.offset, self.dtype)
        added = [term * coefficient for term, coefficient in self.terms if coefficient > 0]
        total = sum(added[1:], added[0]) if added else offset
        for term, coefficient in self.terms:
            if coefficient < 0:
                total = total - term * -coefficient
        return total + offset if added else total
