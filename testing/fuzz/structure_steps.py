"""The steps of a random graph that give it structure: tuples, branches, calls and effects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from ...analysis import is_impure_call
from ...ir import relax, structural_equal, tir
from .kernel_steps import kernel_call, scalar_kernel_call, update_in_place
from .kernels import with_own_sizes
from .operator_steps import OPERATOR_STEPS, exact_binary, exact_unary
from .pool import MAX_SYMBOLIC_SIZE, Accuracy, NoOperand, Pool, Tensor, greatest
from .scalar_steps import any_scalar, counting, scalar_binding, size_arithmetic
from .scalars import MAX_RECURSION_DEPTH

RECORD = "weft.testing.fuzz.record"
"""The external function that programs call for its effect: it notes the tensor that it is given."""

Steps = Mapping[Callable[[Pool], None], int]


def take_steps(pool: Pool, count: int, steps: Steps) -> None:
    for step in pool.random.choices([*steps], [*steps.values()], k=count):
        with suppress(NoOperand):
            step(pool)


def alias(pool: Pool) -> None:
    x = pool.pick()
    pool.add(pool.builder.emit(x.expr), x.accuracy)


def repetition(pool: Pool) -> None:
    """Compute something a second time."""

    def call_of(tensor: Tensor) -> relax.Expr | None:
        builder = pool.builder
        value = builder.lookup_binding(tensor.expr) if isinstance(tensor.expr, relax.Var) else None
        if not isinstance(value, relax.Call):
            return None
        return None if builder.current_block_is_dataflow() and is_impure_call(value) else value

    x = pool.pick(lambda each: call_of(each) is not None)
    pool.add(pool.builder.emit(call_of(x)), x.accuracy)


def tuples(pool: Pool) -> None:
    x, y, z = (pool.pick() for _ in range(3))
    packed = pool.builder.emit(relax.Tuple([x.expr, relax.Tuple([y.expr, z.expr])]))
    part, source = pool.random.choice(((packed[0], x), (packed[1][0], y), (packed[1][1], z)))
    pool.add(pool.builder.emit(part), source.accuracy)


def recast(pool: Pool) -> None:
    """Forget a shape, and check it again. Some of its sizes get new names."""
    x, builder = pool.pick(), pool.builder
    dims = [
        tir.Var("size", "int64")
        if greatest(size) <= MAX_SYMBOLIC_SIZE and pool.random.random() < 0.3
        else size
        for size in x.dims
    ]
    vague = builder.match_cast(x.expr, relax.TensorStructInfo(None, x.dtype, ndim=len(dims)))
    pool.add(builder.match_cast(vague, relax.TensorStructInfo(dims, x.dtype)), x.accuracy)


def _function_of(pool: Pool, x: Tensor) -> tuple[relax.Function, Accuracy]:
    """A pure function of one parameter like `x`, which may capture `pool`; and its accuracy."""
    builder, param = pool.builder, relax.Var("p", x.info)
    inner = pool.inner(x._replace(expr=param))
    with builder.scope([param]):
        builder.begin_binding_block()
        take_steps(inner, pool.random.randint(1, 3), OPERATOR_STEPS)
        result = inner.tensors[-1]
        body = builder.make_sequence([builder.end_block()], result.expr)
        return builder.make_function([param], body, None, True, None), result.accuracy


def _add_result(pool: Pool, value: relax.Expr, accuracy: Accuracy) -> None:
    """Bind `value`, and add it to the pool if its struct info is exact enough in this scope."""
    var = pool.builder.emit(value)
    if isinstance(var.struct_info, relax.TensorStructInfo) and var.struct_info.dims is not None:
        pool.add(var, accuracy)


def function_call(pool: Pool) -> None:
    x = pool.pick(lambda each: each.defines_its_sizes)
    function, accuracy = _function_of(Pool(pool.random, pool.builder, []), x)
    callee = pool.builder.add_func(with_own_sizes(function, x.dims), "helper")
    _add_result(pool, callee(x.expr), accuracy)


def closure_call(pool: Pool) -> None:
    x = pool.pick()
    function, accuracy = _function_of(pool, x)
    _add_result(pool, pool.builder.emit(function, "closure")(x.expr), accuracy)


def _recursion_signature(info: relax.StructInfo, is_pure: bool) -> relax.FuncStructInfo:
    depth = relax.PrimStructInfo("int64", tir.Var("depth", "int64"))
    return relax.FuncStructInfo([info, depth], info, is_pure)


def _recursive_function(
    pool: Pool, info: relax.StructInfo, callee: relax.Expr, is_pure: bool
) -> relax.Function:
    """A function of a tensor and a depth, which calls `callee` unless the depth is 0."""
    builder, depth = pool.builder, tir.Var("depth", "int64")
    params = [relax.Var("p", info), relax.Var("left", relax.PrimStructInfo("int64", depth))]
    inner = pool.inner(Tensor(params[0]))
    inner.scalars.append(params[1])

    def another() -> relax.Expr:
        take_steps(inner, pool.random.randint(0, 2), _ALIKE_STEPS if is_pure else _NOISY_STEPS)
        return inner.pick(lambda each: each.is_exact and structural_equal(each.info, info)).expr

    with builder.scope(params):
        builder.begin_binding_block()
        with builder.scope():
            builder.begin_binding_block()
            inner.add(builder.emit(callee(another(), relax.PrimValue(depth - 1))), Accuracy())
            result = another()
            deeper = builder.make_sequence([builder.end_block()], result)
        with builder.scope():
            last = builder.make_sequence([], params[0])
        result = builder.emit(builder.make_if(relax.PrimValue(depth > 0), deeper, last))
        body = builder.make_sequence([builder.end_block()], result)
        return builder.make_function(params, body, info, is_pure, None)


def _call_recursion(pool: Pool, callee: relax.Expr, x: Tensor) -> None:
    depth = relax.PrimValue(size_arithmetic(pool, 1) % (MAX_RECURSION_DEPTH + 1))
    _add_result(pool, callee(x.expr, depth), Accuracy())


def global_recursion(pool: Pool, is_pure: bool = True) -> None:
    """Call a function that calls itself, or one of two that call each other."""
    builder, x = pool.builder, pool.pick(lambda each: each.is_exact and each.defines_its_sizes)
    callees = [
        builder.declare_func(
            builder.get_unique_name("recur"),
            _recursion_signature(with_own_sizes(x.info, x.dims), is_pure),
        )
        for _ in range(pool.random.choice((1, 1, 2)))
    ]
    for caller, callee in zip(callees, callees[::-1], strict=True):
        alone, info = Pool(pool.random, builder, []), with_own_sizes(x.info, x.dims)
        builder.update_func(caller, _recursive_function(alone, info, callee, is_pure))
    _call_recursion(pool, callees[0], x)


def recursion(pool: Pool) -> None:
    """Call a recursive function, global or local, which may have effects."""
    is_pure = pool.random.random() < 0.6
    if pool.random.random() < 0.4:
        global_recursion(pool, is_pure)
        return
    x = pool.pick(lambda each: each.is_exact)
    callee = relax.Var("recur", _recursion_signature(x.info, is_pure))
    function = _recursive_function(pool, x.info, callee, is_pure)
    pool.builder.emit_normalized(relax.VarBinding(callee, function))
    _call_recursion(pool, callee, x)


def _condition(pool: Pool) -> relax.Expr:
    if pool.random.random() < 0.3:
        return any_scalar(pool, "bool")
    x = pool.pick(lambda each: each.is_exact)
    positive = x.expr if x.dtype == "bool" else pool.call("greater", x, relax.const(0, x.dtype))
    count = pool.call("sum", pool.call("astype", positive, "int32"))
    one = relax.const(1, "int32")
    return pool.call("equal", pool.call("bitwise_and", count, one), one)


def branch(pool: Pool) -> None:
    builder, condition, like = pool.builder, _condition(pool), pool.pick()
    arms, accuracy = [], Accuracy(0.0)
    for _ in range(2):
        inner = pool.inner(like)
        with builder.scope():
            builder.begin_binding_block()
            take_steps(inner, pool.random.randint(0, 3), ALL_STEPS)
            result = inner.pick(lambda each: structural_equal(each.info, like.info))
            arms.append(builder.make_sequence([builder.end_block()], result.expr))
        accuracy = accuracy.join(result.accuracy)
    _add_result(pool, builder.make_if(condition, *arms), accuracy)


def effect(pool: Pool) -> None:
    x = pool.pick(lambda each: each.is_exact)
    nothing = relax.TupleStructInfo(())
    pool.builder.emit(relax.Call(relax.ExternFunc(RECORD), [x.expr], [nothing]))


def dataflow_block(pool: Pool) -> relax.BindingBlock:
    """A dataflow block, of whose results some stay in the pool."""
    builder, before = pool.builder, len(pool.tensors)
    inner = pool.inner()
    builder.begin_dataflow_block()
    take_steps(inner, pool.random.randint(2, 8), PURE_STEPS)
    made = inner.tensors[before:]
    for each in [each for each in made[:-1] if pool.random.random() < 0.25] + made[-1:]:
        pool.add(builder.emit_output(each.expr), each.accuracy)
    return builder.end_block()


def plain_block(pool: Pool) -> relax.BindingBlock:
    pool.builder.begin_binding_block()
    take_steps(pool, pool.random.randint(1, 5), ALL_STEPS)
    return pool.builder.end_block()


_ALIKE_STEPS: Steps = {
    exact_unary: 2,
    exact_binary: 5,
    kernel_call: 1,
    update_in_place: 1,
    alias: 1,
}
"""Those whose result is often exact, and of its operand's shape and dtype."""
_NOISY_STEPS: Steps = {**_ALIKE_STEPS, effect: 6}
PURE_STEPS: Steps = {
    **OPERATOR_STEPS,
    alias: 1,
    repetition: 2,
    tuples: 2,
    recast: 2,
    update_in_place: 1,
    kernel_call: 6,
    function_call: 1,
    scalar_binding: 1,
    counting: 1,
    global_recursion: 1,
}
ALL_STEPS: Steps = {
    **PURE_STEPS,
    closure_call: 2,
    recursion: 4,
    scalar_kernel_call: 1,
    branch: 5,
    effect: 4,
}
