"""The steps of a random graph that call a random kernel."""

from __future__ import annotations

from ...analysis.arith import INDEX_DTYPES
from ...ir import relax, structural_equal, tir
from .data import any_dtype, any_number
from .kernels import random_hashes, random_kernel, random_recursion, random_update, with_own_sizes
from .pool import MAX_ELEMENTS, Accuracy, Pool, element_count
from .scalar_steps import any_scalar, scalar_dtype, size_arithmetic
from .scalars import MAX_RECURSION_DEPTH, Recursion

_MAX_ELEMENTS = 600
"""The interpreter runs some kernels one element at a time."""
_MAX_ELEMENTS_WITH_CALLS = 64
"""The interpreter runs a kernel that calls another one element by element."""


def update_in_place(pool: Pool) -> None:
    """Overwrite a tensor that nothing else reads, though others may be computed the same way."""
    x = pool.pick(lambda each: each.is_exact and each.dtype != "bool" and each.defines_its_sizes)
    pool.add(pool.call("add", x, x), Accuracy())
    own = relax.Tuple([pool.call("add", x, x)])
    kernel = pool.builder.add_func(random_update(pool.random, x.dims, x.dtype), "update")
    call = relax.Call(relax.CallTIRInplace((0,)), [kernel, own], [x.info])
    pool.add(pool.builder.emit(call), Accuracy())


def kernel_call(pool: Pool) -> None:
    """Call a kernel on some tensors, and sometimes on scalars and sizes too."""
    random = pool.random
    x = pool.pick(
        lambda each: (
            each.is_exact and each.defines_its_sizes and element_count(each.dims) <= _MAX_ELEMENTS
        )
    )
    inputs = [x]
    for _ in range(random.randint(0, 2)):
        inputs.append(pool.pick(lambda each: each.is_exact and structural_equal(each.dims, x.dims)))
    scalars = [any_scalar(pool) for _ in range(random.choice((0, 0, 1, 1, 2)))]
    sizes = random.sample(pool.sizes, 1) if pool.sizes and random.random() < 0.15 else []
    dtype = random.choice((x.dtype, any_dtype(random)))
    may_call = element_count(x.dims) <= _MAX_ELEMENTS_WITH_CALLS and random.random() < 0.2
    kernel = random_kernel(
        random,
        x.dims,
        [each.dtype for each in inputs],
        dtype,
        scalar_dtypes=[scalar_dtype(each) for each in scalars],
        trailing_sizes=len(sizes),
        callees=[_add_recursion(pool)] if may_call else [],
    )
    callee, result = pool.builder.add_func(kernel, "kernel"), relax.TensorStructInfo(x.dims, dtype)
    arguments = [*(each.expr for each in inputs), *scalars]
    pool.add(
        pool.builder.emit(relax.call_tir(callee, arguments, result, sizes or None)), Accuracy()
    )


def hashing(pool: Pool) -> None:
    """Call a kernel whose loop is long enough for modest factors to overflow."""
    dtype, length = pool.random.choice(INDEX_DTYPES), pool.random.randint(1300, MAX_ELEMENTS)
    x = pool.pick(lambda each: each.defines_its_sizes)
    ignored = tir.decl_buffer(with_own_sizes(x.dims, x.dims), x.dtype, "Ignored")
    callee = pool.builder.add_func(random_hashes(pool.random, ignored, dtype, length), "hashes")
    edge = relax.PrimValue(tir.const(any_number(pool.random, dtype, edges=0.7), dtype))
    call = relax.call_tir(callee, [x.expr, edge], relax.TensorStructInfo([length], dtype))
    pool.add(pool.builder.emit(call), Accuracy())


def scalar_kernel_call(pool: Pool) -> None:
    """Call a recursive prim_func straight from the graph, for the scalar that it returns."""
    callee, dtype = _add_recursion(pool)
    depth = relax.PrimValue(size_arithmetic(pool) % (MAX_RECURSION_DEPTH + 1))
    pool.scalars.append(pool.builder.emit(callee(depth, any_scalar(pool, dtype))))


def _add_recursion(pool: Pool) -> Recursion:
    callee = relax.GlobalVar(pool.builder.get_unique_name("iterate"))
    recursion = Recursion(callee, any_dtype(pool.random))
    pool.builder.update_func(callee, random_recursion(pool.random, recursion))
    return recursion
