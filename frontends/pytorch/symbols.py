"""Translate PyTorch's symbolic numbers from SymPy expressions to Weft's scalar expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

from ... import ops
from ...analysis.arith import simplify
from ...builder import BlockBuilder
from ...ir import tir
from ...ir.relax import Expr, ShapeStructInfo
from .errors import TorchImportError
from .internals import dim_name_of, expression_of, torch


def _real(x: Any) -> tir.PrimExpr:
    return tir.cast(x, "float64")


def _rounded(how: str) -> Callable[..., tir.PrimExpr]:
    return lambda x, *_: tir.intrinsic(how, _real(x)).astype("int64")


def _power(base: tir.PrimExpr, exponent: tir.PrimExpr) -> tir.PrimExpr:
    if isinstance(exponent, tir.IntImm) and 0 < exponent.value <= 8:
        return reduce(tir.multiply, [base] * exponent.value)
    return tir.intrinsic("pow", _real(base), _real(exponent))


def _folding(combine: Callable[[Any, Any], Any]) -> Callable[..., tir.PrimExpr]:
    return lambda *operands: reduce(combine, operands)


def _piecewise(*cases: tuple[tir.PrimExpr, tir.PrimExpr]) -> tir.PrimExpr:
    (value, condition), *others = cases
    return tir.select(condition, value, _piecewise(*others)) if others else value


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _folding(tir.add),
    "Mul": _folding(tir.multiply),
    "Max": _folding(tir.maximum),
    "Min": _folding(tir.minimum),
    "And": tir.logical_and,
    "Or": tir.logical_or,
    "Not": tir.logical_not,
    "Equality": tir.equal,
    "Unequality": tir.not_equal,
    "StrictLessThan": tir.less,
    "LessThan": tir.less_equal,
    "StrictGreaterThan": tir.greater,
    "GreaterThan": tir.greater_equal,
    "Where": tir.select,
    "ExprCondPair": lambda value, condition: (value, condition),
    "Piecewise": _piecewise,
    "Abs": lambda x: tir.maximum(x, -x),
    "Identity": lambda x: x,
    "ToFloat": _real,
    "CeilDiv": tir.ceildiv,
    "ModularIndexing": lambda x, divisor, modulus: x // divisor % modulus,
    "TruncToFloat": lambda x: tir.intrinsic("trunc", _real(x)),
    "BitwiseFn_bitwise_and": lambda a, b: a & b,
    "BitwiseFn_bitwise_or": lambda a, b: a | b,
    "TruncToInt": _rounded("trunc"),
    "RoundToInt": _rounded("round"),
    "PowByNatural": lambda *operands: _power(*operands).astype("int64"),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), tir.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), tir.floormod),
    **dict.fromkeys(("Pow", "FloatPow"), _power),
    **dict.fromkeys(("FloorToInt", "floor"), _rounded("floor")),
    **dict.fromkeys(("CeilToInt", "ceiling"), _rounded("ceil")),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda a, b: _real(a) / _real(b)),
    **{
        f"OpaqueUnaryFn_{name}": partial(lambda name, x: tir.intrinsic(name, _real(x)), name)
        for name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "tanh")
    },
}


def is_symbolic(value: Any) -> bool:
    return isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool))


def is_number(value: Any) -> bool:
    return is_symbolic(value) or isinstance(value, (int, float))


def numbers_in(traced: Any) -> list[Any]:
    """The sizes of a traced tensor or of several, or a traced number itself."""
    if isinstance(traced, (tuple, list)):
        return [number for each in traced for number in numbers_in(each)]
    return list(traced.shape) if isinstance(traced, torch.Tensor) else [traced]


def symbols_in(traced: Any) -> set[Any]:
    """The SymPy symbols that `numbers_in(traced)` mention."""
    expressions = [expression_of(each) for each in numbers_in(traced) if is_symbolic(each)]
    return {symbol for each in expressions for symbol in each.free_symbols}


def read_sizes(builder: BlockBuilder, parts: Sequence[Expr], sizes: Sequence[tir.PrimExpr]) -> None:
    """Define each of `sizes` as the one element of the int64 tensor beside it."""
    vector = ops.concat([ops.reshape(each, [1]) for each in parts])
    builder.match_cast(ops.tensor_to_shape(vector), ShapeStructInfo(sizes))


class Symbols:
    """What each of PyTorch's symbols stands for."""

    def __init__(self) -> None:
        self._values: dict[Any, tir.PrimExpr] = {}

    def define(self, inputs: Mapping[str, Any]) -> None:
        """Define the symbols of the traced inputs. Each is named after its `Dim` or its input."""
        numbers = [
            (f"{name}_size{axis}" if isinstance(traced, torch.Tensor) else f"{name}_value", number)
            for name, traced in inputs.items()
            for axis, number in enumerate(numbers_in(traced))
            if is_symbolic(number)
        ]
        for name, number in numbers:
            expr = expression_of(number)
            if expr.is_Symbol and expr not in self._values:
                self._values[expr] = _variable(expr, dim_name_of(number) or name)
        for name, number in numbers:
            expr = expression_of(number)
            unknown = expr.free_symbols - self._values.keys()
            if not unknown or expr in self._values:
                continue
            value = self._values[expr] = _variable(expr, name)
            symbol = unknown.pop()
            line = None if unknown or _is_truth(expr) else expr.as_poly(symbol)
            if line is not None and line.degree() == 1:
                # A size such as 2 * n + 1, where no input has n itself.
                factor, offset = map(self.expression, line.all_coeffs())
                self._values[symbol] = (value - offset) // factor

    def are_defined(self, symbols: Iterable[Any]) -> bool:
        return all(symbol in self._values for symbol in symbols)

    def read(self, builder: BlockBuilder, symbol: Any, x: Expr) -> None:
        """From here on, let `symbol` stand for the one element of the tensor `x`.

        Weft's symbolic variables are sizes, which are never negative. So an integer is held as
        the difference of two, and a float as the two halves of its bits.
        """
        if symbol.is_integer:
            x = x.astype("int64")
            above, below = (tir.Var(f"{symbol}_{side}", "int64") for side in ("above", "below"))
            read_sizes(builder, [ops.maximum(x, 0), -ops.minimum(x, 0)], [above, below])
            self._values[symbol] = above - below
        else:
            bits, mask = ops.memory.view(x.astype("float64"), dtype="int64"), (1 << 32) - 1
            high, low = (tir.Var(f"{symbol}_{half}", "int64") for half in ("high", "low"))
            halves = [ops.bitwise_and(each, mask) for each in (ops.right_shift(bits, 32), bits)]
            read_sizes(builder, halves, [high, low])
            self._values[symbol] = tir.Call("float64", "reinterpret", [high << 32 | low])

    def scalar(self, value: Any) -> Any:
        """A Python number as it is, and a symbolic one as a number or an expression."""
        if not is_symbolic(value):
            return value
        result = simplify(self.expression(expression_of(value)))
        return result.value if isinstance(result, (tir.IntImm, tir.FloatImm)) else result

    def dims(self, tensor: Any) -> list[tir.PrimExpr]:
        return [tir.cast(self.scalar(size), "int64") for size in tensor.shape]

    def expression(self, expr: Any) -> tir.PrimExpr:
        if expr in self._values:
            return self._values[expr]
        if expr.is_Symbol:
            # It is a size that depends on data; the binding that has this size defines it.
            return self._values.setdefault(expr, _variable(expr, expr.name))
        kind = type(expr).__name__
        if kind in ("BooleanTrue", "BooleanFalse"):
            return tir.const(bool(expr))
        if expr.is_Number:
            return tir.const(int(expr), "int64") if expr.is_Integer else _real(float(expr))
        if kind not in _FUNCTIONS:
            raise TorchImportError(f"cannot translate the symbolic size {expr}")
        return _FUNCTIONS[kind](*map(self.expression, expr.args))


def _is_truth(expr: Any) -> bool:
    return expr.is_Boolean or expr.is_Relational


def _variable(expr: Any, name: str) -> tir.Var:
    return tir.Var(name, "bool" if _is_truth(expr) else "int64" if expr.is_integer else "float64")
