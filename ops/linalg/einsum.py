"""Einstein summation."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ... import ops
from ...builder import te
from ...ir import node, tir
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..elementwise.bases import known_dims, tensor_info_of, unbroadcast
from ..precision import long_sum_dtype, narrowed, widen, widen_array
from ..rules import Dims, common_dtype, require_equal, tensor_fields, tensor_info

_TERM = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"
_SUBSCRIPTS = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")


class _Equation(NamedTuple):
    """Subscripts with a letter for every axis, and with the result written out."""

    inputs: list[str]
    output: str

    def __str__(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"


def _unused_letters(text: str) -> list[str]:
    return [letter for letter in string.ascii_letters if letter not in text]


@node
class Einsum(TypedOperator):
    """NumPy's `einsum`. Three or more operands are multiplied in pairs, from the left."""

    name = "einsum"
    fusion = Fusion.OUT_ELEMENTWISE_FUSABLE

    subscripts: str

    def normalize(self) -> None:
        if len(self.subscripts) > 1000 or not _SUBSCRIPTS.fullmatch(
            self.subscripts.replace(" ", "")
        ):
            self.refuse(f'needs subscripts such as "ij,jk->ik", not {self.subscripts[:80]!r}')

    def equation(self, ranks: Sequence[int]) -> _Equation:
        left, arrow, output = self.subscripts.replace(" ", "").partition("->")
        terms = left.split(",")
        if len(terms) != len(ranks):
            self.refuse(f"has subscripts for {len(terms)} operand(s), but is given {len(ranks)}")
        spare = [
            rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)
        ]
        for term, rank, count in zip(terms, ranks, spare, strict=True):
            if count < 0 or (count and "..." not in term):
                self.refuse(f'cannot use the subscripts "{term}" for a tensor of {rank} axes')
        batch = "".join(_unused_letters(self.subscripts)[: max(spare)])
        if len(batch) < max(spare):
            self.refuse(f"has more than {len(string.ascii_letters)} distinct axes")
        if not arrow:
            counts = Counter(filter(str.isalpha, left))
            output = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
        inputs = [
            t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, spare, strict=True)
        ]
        output = output.replace("...", batch)
        for letter in output:
            if output.count(letter) > 1 or letter not in "".join(inputs):
                self.refuse(f'needs the result\'s "{letter}" once there, and in an operand too')
        return _Equation(inputs, output)

    def sizes(self, equation: _Equation, shapes: Sequence[Dims]) -> dict[str, PrimExpr]:
        """The size for each letter. An axis of the constant size 1 broadcasts."""
        sizes: dict[str, PrimExpr] = {}
        for term, shape in zip(equation.inputs, shapes, strict=True):
            for letter, size in zip(term, shape, strict=True):
                known = sizes.setdefault(letter, size)
                if tir.is_const(known, 1):
                    sizes[letter] = size
                elif not tir.is_const(size, 1):
                    problem = 'has the sizes {} and {} for the subscript "{}"'
                    require_equal(self, known, size, problem, known, size, letter)
        return sizes

    def infer(self, operands: TupleStructInfo) -> StructInfo:
        tensors = tensor_fields(self, operands)
        dtype = common_dtype(self, *tensors)
        if any(each.ndim == -1 for each in tensors):
            return tensor_info(None, dtype)
        equation = self.equation([each.ndim for each in tensors])
        shapes = [dims for each in tensors if (dims := each.dims) is not None]
        if len(shapes) < len(tensors):
            return tensor_info(None, dtype, len(equation.output))
        sizes = self.sizes(equation, shapes)
        return TensorStructInfo([sizes[letter] for letter in equation.output], dtype)

    def evaluate(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        equation = self.equation([each.ndim for each in operands])
        # NumPy adds the terms one at a time.
        wide = [x.astype(long_sum_dtype(x, x.size)) for x in map(widen_array, operands)]
        return np.einsum(str(equation), *wide, optimize=len(operands) > 2)

    def lower(self, operands: Sequence[te.Tensor]) -> te.Tensor:
        equation = self.equation([each.ndim for each in operands])
        sizes = self.sizes(equation, [each.shape for each in operands])
        pending = list(zip(equation.inputs, operands, strict=True))
        while len(pending) > 2:
            needed = equation.output + "".join(term for term, _ in pending[2:])
            kept = "".join(x for x in dict.fromkeys(pending[0][0] + pending[1][0]) if x in needed)
            pending[:2] = [(kept, _contracted(pending[:2], kept, sizes))]
        return narrowed(_contracted(pending, equation.output, sizes), operands[0].dtype)

    def gradient(self, upstream: Expr, operands: Expr) -> tuple[tuple[Expr | None, ...]]:
        tensors = list(operands)
        equation = self.equation([tensor_info_of(each).ndim for each in tensors])
        factors = list(zip(equation.inputs, tensors, strict=True))
        gradients = []
        for position, (term, tensor) in enumerate(factors):
            others = [(equation.output, upstream), *factors[:position], *factors[position + 1 :]]
            fresh, result = iter(_unused_letters(str(equation))), ""
            for letter, size in zip(term, known_dims(self, tensor), strict=True):
                dtype = tensor_info_of(tensor).dtype
                if letter in result:
                    # A repeated subscript reads a diagonal, so only that has a gradient.
                    result += next(fresh)
                    others.append((letter + result[-1], ops.eye(size, dtype=dtype)))
                    continue
                result += letter
                if letter not in equation.output:
                    others.append((letter, ops.ones([size], dtype)))
            subscripts = str(_Equation([each for each, _ in others], result))
            gradients.append(unbroadcast(ops.einsum([x for _, x in others], subscripts), tensor))
        return (tuple(gradients),)


def _contracted(
    factors: Sequence[tuple[str, te.Tensor]], output: str, sizes: dict[str, PrimExpr]
) -> te.Tensor:
    letters = dict.fromkeys("".join(term for term, _ in factors))
    summed = {x: te.reduce_axis((0, sizes[x]), x) for x in letters if x not in output}

    def element(*indices: PrimExpr) -> PrimExpr:
        at = dict(zip(output, indices, strict=True)) | summed
        first, *rest = [
            widen(
                x(*[0 if tir.is_const(n, 1) else at[a] for a, n in zip(term, x.shape, strict=True)])
            )
            for term, x in factors
        ]
        term = first * rest[0] if rest else first
        return te.sum(term, list(summed.values())) if summed else term

    return te.compute([sizes[letter] for letter in output], element, "T_einsum")
