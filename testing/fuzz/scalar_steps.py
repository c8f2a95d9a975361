"""The scalars of a random graph: parameters, constants, and arithmetic on symbolic sizes."""

from __future__ import annotations

from ...ir import relax, tir
from .data import any_dtype, any_number
from .pool import MAX_SYMBOLIC_SIZE, Accuracy, NoOperand, Pool
from .scalars import COMPARISONS, DIVISIONS, ScalarMaker, converted


def size_arithmetic(pool: Pool, depth: int = 2) -> tir.PrimExpr:
    """An int64 that may be negative. It stays small, since a size cannot overflow."""
    random = pool.random
    if depth == 0 or random.random() < 0.2:
        return random.choice((*pool.sizes * 3, tir.const(random.randint(-4, 9), "int64")))
    a, b = (size_arithmetic(pool, depth - 1) for _ in range(2))
    form = random.random()
    if form < 0.6:
        return random.choice((tir.Add, tir.Sub, tir.Sub, tir.Mul, tir.Min, tir.Max))(a, b)
    if form < 0.9:
        divisor = random.choice((tir.maximum(b, 1), tir.minimum(b, -1), tir.const(3, "int64")))
        return random.choice(DIVISIONS)(a, divisor)
    return random.choice((tir.Select, tir.if_then_else))(size_condition(pool), a, b)


def size_condition(pool: Pool) -> tir.PrimExpr:
    return pool.random.choice(COMPARISONS)(size_arithmetic(pool, 1), size_arithmetic(pool, 1))


def any_scalar(pool: Pool, dtype: str | None = None) -> relax.Expr:
    """A leaf that is a scalar, of `dtype` if that is given."""
    random = pool.random
    fitting = [each for each in pool.scalars if dtype in (None, scalar_dtype(each))]
    if fitting and random.random() < 0.6:
        return random.choice(fitting)
    dtype = dtype or any_dtype(random)
    if random.random() < 0.3:
        return relax.PrimValue(tir.const(any_number(random, dtype, edges=0.3), dtype))
    if dtype == "bool":
        return relax.PrimValue(size_condition(pool))
    wrapping = ScalarMaker(random, (), pool.sizes).arithmetic("int64", 2)
    value = random.choice((size_arithmetic(pool), wrapping))
    # An int64 that is cast to int32 counts as a size, which a kernel's caller checks.
    return relax.PrimValue(converted(value % 1000 if dtype == "int32" else value, dtype))


def scalar_dtype(scalar: relax.Expr) -> str:
    info = scalar.struct_info
    assert isinstance(info, relax.PrimStructInfo)
    return info.dtype


def scalar_binding(pool: Pool) -> None:
    """Name a scalar, perhaps after it has been in a tuple."""
    value = any_scalar(pool)
    if pool.random.random() < 0.5:
        value = pool.builder.emit(relax.Tuple([pool.pick().expr, value]))[1]
    pool.scalars.append(pool.builder.emit(value))


def counting(pool: Pool) -> None:
    """Make a tensor from a symbolic size, which may be one that no tensor has yet."""
    if not pool.sizes:
        raise NoOperand
    size = pool.random.choice(pool.sizes)
    dtype = pool.random.choice(("int64", "int32", "float32"))
    pool.add(pool.call("arange", 0, size, 1, dtype=dtype), Accuracy(MAX_SYMBOLIC_SIZE))
