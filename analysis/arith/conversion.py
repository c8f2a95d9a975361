"""Convert expressions to polynomials and back."""

from __future__ import annotations

from collections.abc import Callable

from ...ir import IRError, tir
from ...ir.dtype import integer_range, wrap_integer
from .algebra import Algebra
from .polynomial import Atom, AtomKind, Monomial, Polynomial, add_terms
from .prover import Prover

INDEX_DTYPES = ("int32", "int64")
"""The dtypes that are analysed."""

_HUGE = {dtype: integer_range(dtype)[1] // 32 for dtype in INDEX_DTYPES}
_MAX_TERMS_OF_A_PRODUCT = 256
_SUMS = (tir.Add, tir.Sub)
_RING = (tir.Add, tir.Sub, tir.Mul)
_NODES = {
    AtomKind.QUOTIENT: tir.FloorDiv,
    AtomKind.REMAINDER: tir.FloorMod,
    AtomKind.MINIMUM: tir.Min,
    AtomKind.MAXIMUM: tir.Max,
}


def is_huge(value: Polynomial, dtype: str) -> bool:
    """Whether a constant is near its dtype's limit, as in a hash, and so likely to overflow."""
    return value.magnitude >= _HUGE[dtype]


class Reader:
    """Converts integer expressions to polynomials. Other nodes go through `simplify_parts`."""

    def __init__(
        self,
        prover: Prover,
        algebra: Algebra,
        simplify_parts: Callable[[tir.PrimExpr], tir.PrimExpr],
        wraps: bool,
    ) -> None:
        self._wraps = wraps
        self._prover = prover
        self._algebra = algebra
        self._simplify_parts = simplify_parts

    def read(self, expr: tir.PrimExpr) -> Polynomial:
        if type(expr) is tir.IntImm:
            return Polynomial({(): expr.value} if expr.value else {})
        answers = self._prover.known.answers
        if (answer := answers.get(id(expr))) is None:
            # The cached answer keeps `expr` alive, so its `id` is not reused.
            answer = answers[id(expr)] = self._read_anew(expr), expr
        return answer[0]

    def _read_anew(self, expr: tir.PrimExpr) -> Polynomial:
        if isinstance(expr, tir.Var):
            return self._prover.known.values.get(expr) or self._algebra.variable(expr)
        if expr.dtype not in INDEX_DTYPES:
            return self._read_opaque(expr)
        if self._wraps and (not isinstance(expr, _RING) or tir.as_ceildiv(expr)):
            return self._read_opaque(expr)
        if isinstance(expr, _SUMS):
            if operands := tir.as_ceildiv(expr):
                return self._read_ceildiv(expr, *map(self.read, operands))
            return self._unless_it_wraps(expr, self._read_sum(expr))
        if isinstance(expr, tir.BinaryOp):
            if type(expr) is tir.Mul and type(expr.b) is tir.IntImm:
                return self._unless_it_wraps(expr, self.read(expr.a) * expr.b.value)
            if result := self._read_operation(expr, self.read(expr.a), self.read(expr.b)):
                return self._unless_it_wraps(expr, result) if type(expr) is tir.Mul else result
        elif isinstance(expr, tir.Cast) and expr.value.dtype in INDEX_DTYPES:
            inner = self.read(expr.value)
            if expr.dtype == "int64":
                return inner
            if self._was_widened(inner) or self._fits_int32(inner):
                return self._unless_it_wraps(expr, inner)
        return self._read_opaque(expr)

    def _unless_it_wraps(self, expr: tir.PrimExpr, value: Polynomial) -> Polynomial:
        if value.magnitude < _HUGE[expr.dtype]:
            return value
        if value.constant is not None:
            return Polynomial.of(wrap_integer(value.offset, expr.dtype))
        least, greatest = integer_range(expr.dtype)
        low, high = self._prover.interval(value)
        return value if least <= low and high <= greatest else self._read_opaque(expr)

    def _read_ceildiv(self, expr: tir.PrimExpr, a: Polynomial, b: Polynomial) -> Polynomial:
        if self._prover.nonnegative(b) and self._prover.interval(b) != (0, 0):
            return self._unless_it_wraps(expr, self._algebra.quotient(a + b - 1, b))
        return self._read_opaque(expr)

    def _read_sum(self, expr: tir.PrimExpr) -> Polynomial:
        terms: dict[Monomial, int] = {}
        pending = [(expr, 1)]
        while pending:
            part, sign = pending.pop()
            if type(part) is tir.Sub:
                pending += (part.b, -sign), (part.a, sign)
            elif type(part) is tir.Add and not tir.as_ceildiv(part):
                pending += (part.b, sign), (part.a, sign)
            else:
                add_terms(terms, self.read(part).terms, sign)
        return self._algebra.recombined(Polynomial(terms))

    def _read_operation(
        self, expr: tir.BinaryOp, a: Polynomial, b: Polynomial
    ) -> Polynomial | None:
        algebra = self._algebra
        match expr:
            case tir.Mul() if len(a.terms) * len(b.terms) <= _MAX_TERMS_OF_A_PRODUCT:
                return a * b
            case tir.Min():
                return algebra.minimum(a, b)
            case tir.Max():
                return algebra.maximum(a, b)
            case tir.FloorDiv() | tir.Div() if self._rounds_down(expr, a, b):
                return algebra.quotient(a, b)
            case tir.FloorMod() | tir.Mod() if self._rounds_down(expr, a, b):
                return algebra.remainder(a, b)
            case _:
                return None

    def _rounds_down(self, division: tir.BinaryOp, a: Polynomial, b: Polynomial) -> bool:
        if self._prover.interval(b) == (0, 0):
            return False
        if isinstance(division, (tir.FloorDiv, tir.FloorMod)):
            return True
        return self._prover.nonnegative(a) and self._prover.nonnegative(b)

    def _was_widened(self, value: Polynomial) -> bool:
        """Whether `value` only adds and multiplies 32-bit values, which wraps alike in 32 bits."""
        return all(self._fits_int32(Polynomial.of(atom)) for atom in value.atoms())

    def _fits_int32(self, value: Polynomial) -> bool:
        """Whether every step of computing `value` can be done in 32 bits."""
        atom = value.atom
        if atom and atom.expr is not None and atom.expr.dtype == "int32":
            return True
        # A result is no greater than its operands, unless the least integer is negated.
        if (
            atom
            and atom.expr is None
            and all(map(self._fits_int32, atom.operands))
            and (atom.kind is not AtomKind.QUOTIENT or self._prover.nonnegative(atom.operands[1]))
        ):
            return True
        least, greatest = integer_range("int32")
        parts = [value, *[Polynomial({m: c}) for m, c in value.terms.items()]]
        return all(
            least <= low and high <= greatest for low, high in map(self._prover.interval, parts)
        ) and all(
            self._fits_int32(each)
            for atom in value.atoms()
            if not _is_wide(atom)
            for each in atom.operands
        )

    def _read_opaque(self, expr: tir.PrimExpr) -> Polynomial:
        simplified = self._simplify_parts(expr)
        if isinstance(simplified, tir.IntImm) or (
            _choices(expr) is not None and _choices(simplified) is None
        ):
            return self.read(simplified)
        choices = _choices(simplified) if expr.dtype in INDEX_DTYPES else None
        return self._algebra.opaque(simplified, tuple(map(self.read, choices or ())))


def _choices(expr: tir.PrimExpr) -> tuple[tir.PrimExpr, ...] | None:
    match expr:
        case tir.Select():
            return expr.true_value, expr.false_value
        case tir.Call(op="if_then_else"):
            return expr.args[1:]
        case _:
            return None


def write(value: Polynomial, dtype: str) -> tir.PrimExpr:
    """Convert `value` to an expression: positive terms, negative terms, and then the constant.

    Raises `IRError` if a coefficient does not fit in `dtype`.
    """
    terms = [*value.terms.items()]
    if len(terms) > 1:
        terms.sort(key=lambda term: (not term[0], term[1] < 0))
        if terms[0][1] < 0 < value.offset:
            terms.insert(0, terms.pop())
    total: tir.PrimExpr | None = None
    for monomial, coefficient in terms:
        if total is None:
            total = _write_term(monomial, coefficient, dtype)
        else:
            combine = tir.Add if coefficient > 0 else tir.Sub
            total = combine(total, _write_term(monomial, abs(coefficient), dtype))
    return tir.IntImm(dtype, 0) if total is None else total


def _write_term(monomial: Monomial, coefficient: int, dtype: str) -> tir.PrimExpr:
    if not monomial:
        return tir.IntImm(dtype, coefficient)
    product = write_atom(monomial[0], dtype)
    for atom in monomial[1:]:
        product = tir.Mul(product, write_atom(atom, dtype))
    return product if coefficient == 1 else tir.Mul(product, tir.IntImm(dtype, coefficient))


def write_atom(atom: Atom, dtype: str) -> tir.PrimExpr:
    if atom.expr is not None:
        return tir.cast(atom.expr, dtype)
    if dtype not in atom.written:
        inner = "int64" if _is_wide(atom) else dtype
        operands = [write(operand, inner) for operand in atom.operands]
        atom.written[dtype] = tir.cast(_NODES[atom.kind](*operands), dtype)
    return atom.written[dtype]


def _is_wide(atom: Atom) -> bool:
    return any(var.dtype == "int64" for var in atom.variables)


def try_write(value: Polynomial, dtype: str) -> tir.PrimExpr | None:
    try:
        return write(value, dtype)
    except IRError:
        return None
