"""Random well-typed programs of both levels, with arguments to run them on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from random import Random
from typing import Any, NamedTuple

import numpy as np

from ...analysis import contains_impure_call
from ...builder import BlockBuilder
from ...ir import IRModule, relax, tir
from .data import TAME_BOUND, any_array, any_dtype
from .hazards import random_hazards
from .kernel_steps import hashing, kernel_call
from .layers import random_layer
from .pool import MAX_SYMBOLIC_SIZE, Accuracy, Pool, Tensor
from .structure_steps import dataflow_block, plain_block, take_steps

_CONSTANT_SIZES = (1, 2, 3, 4, 5, 8, 16, 17, 33)
_SYMBOLIC_SIZES = (0, 1, 1, 2, 3, 5, 6, 7, 8, 13, 16, MAX_SYMBOLIC_SIZE)
_CALLS = 2
_SHARE_OF_LAYERS = 0.125


class Program(NamedTuple):
    """A module whose `main` returns a tuple of tensors."""

    module: IRModule
    calls: list[tuple[Any, ...]]
    """The arguments of each call, whose symbolic sizes differ."""
    tolerances: tuple[float, ...] | None
    """For each result, the largest difference between two right answers, or None if unknown."""
    has_hazards: bool = False
    """Whether its indices may be out of range, and its arguments are to overlap."""


def random_program(seed: int) -> Program:
    """Generate the program for `seed`. Some have hazards, and some are one large layer."""
    random, builder = Random(seed), BlockBuilder()
    if seed % 7 == 6:
        return Program(*random_hazards(random), None, has_hazards=True)
    if random.random() < _SHARE_OF_LAYERS:
        return Program(*random_layer(random))
    symbols = [tir.Var(name, "int64") for name in "nm"[: random.randint(0, 2)]]
    parameters = _parameters(random, symbols)
    scalars = _scalar_parameters(random, symbols)
    variables: Any = [*(each.expr for each in parameters), *scalars]
    pool = Pool(random, builder, parameters, scalars)
    with builder.scope(variables):
        if random.random() < 0.35:
            builder.begin_binding_block()
            take_steps(pool, random.randint(1, 3), {kernel_call: 2, hashing: 1})
            blocks = [builder.end_block()]
        else:
            makers = random.choices((dataflow_block, plain_block), (3, 2), k=random.randint(1, 3))
            blocks = [make(pool) for make in makers]
        results = [*pool.tensors[-2:], *(pool.pick() for _ in range(random.randint(0, 3)))]
        body = builder.make_sequence(blocks, relax.Tuple([each.expr for each in results]))
        is_pure = not contains_impure_call(body)
        main = builder.make_function(variables, body, None, is_pure, {"global_symbol": "main"})
    builder.update_func("main", main)
    calls = []
    for _ in range(_CALLS):
        sizes = {each: random.choice(_SYMBOLIC_SIZES) for each in symbols}
        arrays = [_array_for(random, each, sizes) for each in parameters]
        calls.append((*arrays, *(_number_for(random, each.struct_info, sizes) for each in scalars)))
    return Program(builder.get(), calls, tuple(each.accuracy.error for each in results))


def _parameters(random: Random, symbols: list[tir.Var]) -> list[Tensor]:
    """Tensors that draw on a few sizes and dtypes, so that they fit together."""
    sizes = [*symbols, *random.sample(_CONSTANT_SIZES, 2)]
    dtypes = [any_dtype(random), random.choice(("float32", any_dtype(random)))]
    shape = random.choices(sizes, k=random.choice((1, 2, 2, 2, 3)))
    if len(shape) == 3:
        shape[0] = random.randint(1, 3)
    parameters = []
    for name in "xyzw"[: random.randint(1, 4)]:
        own = random.choice((shape, shape, shape[1:], random.choices(sizes, k=2)))
        var = relax.Var(name, relax.TensorStructInfo(own, random.choice(dtypes)))
        parameters.append(Tensor(var, Accuracy(random.choice((TAME_BOUND, TAME_BOUND, math.inf)))))
    return parameters


def _scalar_parameters(random: Random, symbols: list[tir.Var]) -> list[relax.Var]:
    """Numbers of any dtype, and symbolic sizes, which the tensors may or may not have too."""
    infos = [relax.PrimStructInfo(any_dtype(random)) for _ in range(random.choice((0, 0, 1, 2)))]
    infos += [relax.PrimStructInfo("int64", each) for each in symbols if random.random() < 0.25]
    return [relax.Var(name, info) for name, info in zip("abcd", infos, strict=False)]


def _array_for(random: Random, parameter: Tensor, sizes: Mapping[Any, int]) -> np.ndarray:
    shape = [size.value if isinstance(size, tir.IntImm) else sizes[size] for size in parameter.dims]
    edges = 0.0 if parameter.accuracy.bound == TAME_BOUND else 0.2
    return any_array(random, shape, parameter.dtype, edges)


def _number_for(random: Random, info: Any, sizes: Mapping[Any, int]) -> np.generic:
    if info.value is not None:
        return np.int64(sizes[info.value])
    return any_array(random, (), info.dtype, edges=0.3).flat[0]
