"""Replace the decomposed forms of GELU, SiLU, layer norm and RMS norm with single operators.

Exporters often write these as several arithmetic operators. Each rule starts at the last call of
such a pattern and matches the bindings before it. The rule removes nothing: dead-code elimination
later drops the intermediate values that have no other use.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .. import ops
from ..builder.te.broadcast import same_shape
from ..ir import IRModule, dtype_info, relax, tir
from ..ir.relax import Call, Expr, TensorStructInfo, Var
from ..ops.elementwise.bases import tensor_info_of
from ..passes.rewriter import BindingRewriter, operator_name

_MAX_FACTORS = 8


def recognize_idioms(mod: IRModule) -> IRModule:
    """Replace each decomposed form of an operator in `mod` with one call of that operator."""
    return _Recognizer(mod).rewrite_module()


class _Product(NamedTuple):
    """`coefficient * factors[0] * ... / divisors[0] / ...`"""

    coefficient: float
    factors: list[Expr]
    divisors: list[Expr]


def _is_near(value: float | None, exact: float, like: Expr) -> bool:
    """Whether a constant is `exact`, as far as the dtype of `like` can say."""
    narrow = dtype_info(tensor_info_of(like).dtype).bits < 32
    return value is not None and math.isclose(value, exact, rel_tol=8e-3 if narrow else 1e-6)


def _dims(tensor: Expr) -> tuple[tir.PrimExpr, ...]:
    return tensor_info_of(tensor).dims or ()


class _Recognizer(BindingRewriter):
    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        info = value.struct_info
        if not (isinstance(value, Call) and isinstance(info, TensorStructInfo) and info.dims):
            return value
        if not (info.dtype and dtype_info(info.dtype).is_float):
            return value
        rules = ()
        if self._operands(value, "multiply") or self._operands(value, "divide"):
            rules = (self._activation, self._standardized, self._scaled_norm)
        elif self._operands(value, "add"):
            rules = (self._shifted_norm,)
        for rule in rules:
            found = rule(value)
            # A constant of higher rank than the input would have changed the result's shape.
            if found is not None and same_shape(_dims(found), info.dims):
                return found
        return value

    # Reading the graph

    def _call(self, value: Expr, name: str) -> Call | None:
        call = self.lookup(value)
        return call if isinstance(call, Call) and operator_name(call) == name else None

    def _operands(self, value: Expr, name: str) -> tuple[Expr, ...]:
        call = self._call(value, name)
        return call.args if call else ()

    def _either_order(self, value: Expr, name: str) -> list[tuple[Expr, ...]]:
        operands = self._operands(value, name)
        return [operands, operands[::-1]] if operands else []

    def _number(self, value: Expr) -> float | None:
        known = self.lookup(value)
        if isinstance(known, relax.Constant) and known.data.numpy().size == 1:
            return float(known.data.numpy().item())
        return None

    def _product(self, value: Expr, atom: Expr | None = None) -> _Product:
        """Multiply out `value`, but not `atom`, whatever the order and the grouping."""
        coefficient, factors, divisors = 1.0, [], []
        pending = [value]
        for current in pending:
            is_open = current is not atom and len(pending) < _MAX_FACTORS
            if (number := self._number(current)) is not None:
                coefficient *= number
            elif is_open and (pair := self._operands(current, "multiply")):
                pending += pair
            elif is_open and (pair := self._operands(current, "square")):
                pending += pair * 2
            elif (
                is_open
                and (pair := self._operands(current, "power"))
                and self._number(pair[1]) in (2, 3)
            ):
                pending += [pair[0]] * int(self._number(pair[1]) or 0)
            elif is_open and (pair := self._operands(current, "divide")):
                pending.append(pair[0])
                if number := self._number(pair[1]):
                    coefficient /= number
                else:
                    divisors.append(pair[1])
            else:
                factors.append(current)
        return _Product(coefficient, factors, divisors)

    def _is_monomial(self, value: Expr, x: Expr, degree: int, coefficient: float) -> bool:
        found = self._product(value, x)
        return (
            found.factors == [x] * degree
            and not found.divisors
            and _is_near(found.coefficient, coefficient, x)
        )

    def _plus_number(self, value: Expr) -> tuple[Expr, float] | None:
        for term, other in self._either_order(value, "add"):
            if (number := self._number(other)) is not None:
                return term, number
        return None

    def _atoms(self, value: Expr) -> list[Expr]:
        """The values inside a product, outermost first, any of which may be its variable."""
        atoms = [value]
        for current in atoms:
            if len(atoms) < _MAX_FACTORS:
                atoms += self._operands(current, "multiply") or self._operands(current, "divide")
        return [each for each in atoms[1:] if isinstance(each, Var)]

    # Activations

    def _activation(self, value: Expr) -> Expr | None:
        for x in self._atoms(value):
            found = self._product(value, x)
            others = [each for each in found.factors if each is not x]
            if found.divisors or len(found.factors) != 2 or len(others) != 1:
                continue
            if found.coefficient == 1 and self._operands(others[0], "sigmoid") == (x,):
                return ops.nn.silu(x)
            curve, one = self._plus_number(others[0]) or (x, 0)
            if found.coefficient != 0.5 or one != 1:
                continue
            if any(
                self._is_monomial(a, x, 1, math.sqrt(0.5)) for a in self._operands(curve, "erf")
            ):
                return ops.nn.gelu(x)
            if any(self._is_gelu_cubic(a, x) for a in self._operands(curve, "tanh")):
                return ops.nn.gelu_tanh(x)
        return None

    def _is_gelu_cubic(self, value: Expr, x: Expr) -> bool:
        """Whether `value` is `sqrt(2 / pi) * (x + 0.044715 * x**3)`, perhaps with `x` taken out."""
        found = self._product(value, x)
        sums = [each for each in found.factors if each is not x]
        if (
            found.divisors
            or len(sums) != 1
            or not _is_near(found.coefficient, math.sqrt(2 / math.pi), x)
        ):
            return False
        outside = len(found.factors) - 1
        return outside < 2 and any(
            self._is_monomial(low, x, 1 - outside, 1)
            and self._is_monomial(high, x, 3 - outside, 0.044715)
            for low, high in self._either_order(sums[0], "add")
        )

    # Norms. The first step gives unit weights, which the later steps replace.

    def _mean_axes(self, value: Expr) -> tuple[Expr, tuple[int, ...]] | None:
        """The operand and the axes, if `value` is a mean over the last axes that keeps them."""
        call = self._call(value, "mean")
        if call is None or not call.attrs.keepdims:
            return None
        ndim = tensor_info_of(call.args[0]).ndim
        axes = tuple(sorted(axis - ndim for axis in call.attrs.axes(ndim)))
        return (call.args[0], axes) if axes and axes[0] == -len(axes) else None

    def _under_root(self, value: Expr) -> list[tuple[Expr, Expr]]:
        """The pairs for which `value` is `x / sqrt(y)`."""
        pairs = []
        if quotient := self._operands(value, "divide"):
            pairs += [(quotient[0], y) for y in self._operands(quotient[1], "sqrt")]
        for x, factor in self._either_order(value, "multiply"):
            pairs += [(x, y) for y in self._operands(factor, "rsqrt")]
            if (inverse := self._operands(factor, "divide")) and self._number(inverse[0]) == 1:
                pairs += [(x, y) for y in self._operands(inverse[1], "sqrt")]
        return pairs

    def _standardized(self, value: Expr) -> Expr | None:
        for x, radicand in self._under_root(value):
            mean, epsilon = self._plus_number(radicand) or (x, 0.0)
            squares, axes = self._mean_axes(mean) or (x, ())
            if not axes or not self._is_monomial(squares, x, 2, 1):
                continue
            sizes, dtype = _dims(x)[axes[0] :], tensor_info_of(x).dtype
            ones = ops.ones(sizes, dtype)
            if (pair := self._operands(x, "subtract")) and self._mean_axes(pair[1]) == (
                pair[0],
                axes,
            ):
                return ops.nn.layer_norm(pair[0], ones, ops.zeros(sizes, dtype), axes, epsilon)
            return ops.nn.rms_norm(x, ones, axes, epsilon)
        return None

    def _with_parameter(
        self, norm: Call | None, position: int, neutral: str, parameter: Expr
    ) -> Expr | None:
        if norm is None or not self._call(norm.args[position], neutral):
            return None
        if not same_shape(_dims(parameter), _dims(norm.args[position])):
            return None
        return norm.op(*norm.args[:position], parameter, *norm.args[position + 1 :])

    def _scaled_norm(self, value: Expr) -> Expr | None:
        for normalized, weight in self._either_order(value, "multiply"):
            norm = self._call(normalized, "nn.layer_norm") or self._call(normalized, "nn.rms_norm")
            unshifted = norm is not None and all(
                self._call(each, "zeros") for each in norm.args[2:]
            )
            if unshifted and (found := self._with_parameter(norm, 1, "ones", weight)):
                return found
        return None

    def _shifted_norm(self, value: Expr) -> Expr | None:
        for normalized, bias in self._either_order(value, "add"):
            if found := self._with_parameter(
                self._call(normalized, "nn.layer_norm"), 2, "zeros", bias
            ):
                return found
        return None
