"""Check one random program after another, and reduce those that fail."""

from __future__ import annotations

import tempfile
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from ...ir import IRModule, find_all, relax, structural_hash, tir
from ...passes.checking.arguments import random_arguments
from ...runtime import WeftError
from ..reduction import reduce_module
from .checks import CHECKS, Failure, check_program
from .programs import Program, random_program
from .worker import Worker, WorkerLost

_TIMEOUT_SECONDS = 120.0


class Finding(NamedTuple):
    """A program that fails a check, made as small as the time allowed."""

    failure: Failure
    program: Program


def hunt(
    seeds: Iterable[int], checks: Sequence[str] = (*CHECKS,), reduce_seconds: float = 60
) -> Generator[tuple[int, Finding | None], None, None]:
    """Yield each seed, with the finding from its program or None."""
    with (
        tempfile.TemporaryDirectory(prefix="weft-fuzz-") as cache,
        closing(Worker(cache, _TIMEOUT_SECONDS)) as worker,
    ):
        for seed in seeds:
            if (failure := _check(worker, None, seed, checks)) is None:
                yield seed, None
            else:
                finding = Finding(failure, random_program(seed))
                yield seed, _reduced(worker, finding, seed, reduce_seconds)


def _check_in_worker(program: Program | None, seed: int, checks: Sequence[str]) -> Failure | None:
    """Check a program in the worker. None means the seed's own, which the worker generates."""
    return check_program(program or random_program(seed), seed, checks)


def _check(
    worker: Worker, program: Program | None, seed: int, checks: Sequence[str]
) -> Failure | None:
    try:
        return worker.call(_check_in_worker, program, seed, checks)
    except WorkerLost as lost:
        if len(checks) == 1:
            return Failure(checks[0], "WorkerLost", str(lost))
        alone = (_check(worker, program, seed, [name]) for name in checks)
        return next(
            filter(None, alone), Failure(checks[-1], "WorkerLost", f"{lost}, but only once")
        )


def _written_places(module: IRModule) -> set[tuple[str, int]]:
    """For each kernel, a hash of its loops' extents and of its stores' indices."""

    def places(func: tir.PrimFunc) -> int:
        extents = [loop.extent for loop in find_all(func, tir.For)]
        indices = [store.indices for store in find_all(func, tir.BufferStore)]
        return structural_hash([extents, indices], map_free_vars=True)

    return {(name, places(func)) for name, func in module.items() if isinstance(func, tir.PrimFunc)}


def _reduced(worker: Worker, finding: Finding, seed: int, seconds: float) -> Finding:
    original, deadline = finding, monotonic() + seconds
    written = _written_places(original.program.module)

    def still_fails(module: IRModule) -> bool:
        nonlocal finding
        if monotonic() >= deadline:
            return False
        # A kernel that stores less leaves memory unwritten, and differs for that reason.
        if original.failure.kind == "WrongResult" and not _written_places(module) <= written:
            return False
        try:
            program = _with_module(original.program, module)
        except WeftError:
            return False
        name = original.failure.check
        failure = _check(worker, program, seed, [*dict.fromkeys(("reference", name))])
        if failure is None or failure[:2] != original.failure[:2]:
            return False
        finding = Finding(failure, program)
        return True

    if seconds > 0:
        reduce_module(original.program.module, still_fails)
    return finding


def _with_module(program: Program, module: IRModule) -> Program:
    """`module`, a part of the program's, with the old arguments where they still apply."""
    old, new = program.module["main"].params, module["main"]
    calls = []
    for arguments in program.calls:
        known = dict(zip(old, arguments, strict=True))
        sizes = {
            size.name: actual
            for param, argument in known.items()
            for size, actual in _sizes_of(param.struct_info, argument)
            if isinstance(size, tir.Var)
        }
        made = random_arguments(new, sizes)
        if not all(isinstance(each, (np.ndarray, np.generic)) for each in made):
            raise WeftError("the programs under test take only tensors and scalars")
        calls.append(tuple(known.get(*pair) for pair in zip(new.params, made, strict=True)))
    return Program(module, calls, None, program.has_hazards)


def _sizes_of(info: Any, argument: Any) -> Iterable[tuple[Any, int]]:
    """The sizes that a parameter states, each with its value in `argument`."""
    if isinstance(info, relax.PrimStructInfo):
        return [(info.value, int(argument))] if isinstance(info.value, tir.Var) else []
    return zip(info.dims, argument.shape, strict=True)
