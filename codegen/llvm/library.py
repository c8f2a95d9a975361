"""Compile a module's kernels to object code: each distinct one once, and through the cache."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from ...analysis.call_graph import CallGraph
from ...ir import Node, Span, Variable, children, tir
from ...ir.structural import structural_digest
from ...ir.target import TargetLike
from ...passes.loop import target_cpu
from ...passes.loop.buffer_layout import symbolic_sizes
from ...passes.loop.devices.launches import LAUNCHES_ON
from ...runtime.cpu import CPU
from ...runtime.native.code import num_threads
from ..cache import find_entry, store_entry
from ..workers import Workers
from .jobs import compile_request, submit_ir
from .kernel import emit_kernel
from .object_cache import cached_object, object_key
from .routines.objects import kernel_support

_NODES_PER_WORKER = 2500
"""LLVM takes about twice as long over so many nodes of kernels as a worker takes to start."""


class Check(NamedTuple):
    """What a kernel's status means. `error_kind` names a Python exception."""

    message: str
    error_kind: str
    span: Span | None


class Kernel(NamedTuple):
    """A compiled prim_func: its symbol, the sizes after its parameters, and its checks."""

    symbol: str
    sizes: tuple[tir.Var, ...]
    checks: tuple[Check, ...]
    device: str = "cpu"
    """The kind of device whose memory its pointers must point at."""


class CompiledKernel(NamedTuple):
    """A kernel, and the relocatable objects of its symbol and of the routines that it calls."""

    kernel: Kernel
    objects: dict[str, bytes]


def join_entry(description: Any, objects: Mapping[str, bytes]) -> bytes:
    """A cache entry: a line of JSON, then the objects."""
    line = json.dumps([description, {symbol: len(code) for symbol, code in objects.items()}])
    return b"".join([line.encode(), b"\n", *objects.values()])


def split_entry(entry: bytes) -> tuple[Any, dict[str, bytes]]:
    """The inverse of `join_entry`."""
    file = io.BytesIO(entry)
    description, sizes = json.loads(file.readline())
    return description, {symbol: file.read(size) for symbol, size in sizes.items()}


class KernelLibrary(NamedTuple):
    """Relocatable objects, the one that holds the thread pool, and the kernels by name."""

    objects: tuple[bytes, ...]
    support: bytes
    kernels: dict[str, Kernel]
    cpu: CPU


def compile_kernels(
    funcs: Mapping[str, tir.PrimFunc],
    target: TargetLike = "llvm",
    ready: Mapping[str, CompiledKernel] | None = None,
) -> KernelLibrary:
    """Compile lowered prim_funcs, which may call each other and launch device kernels.

    Args:
        funcs: The prim_funcs by name.
        target: What they will run on.
        ready: Kernels that are compiled already, which the library also holds.
    """
    cpu, compiled = target_cpu(target), {**(ready or {}), **compile_objects(funcs, target)}
    objects = {symbol: code for each in compiled.values() for symbol, code in each.objects.items()}
    kernels = {name: each.kernel for name, each in compiled.items()}
    return KernelLibrary(tuple(objects.values()), kernel_support(cpu), kernels, cpu)


def compile_objects(
    funcs: Mapping[str, tir.PrimFunc], target: TargetLike
) -> dict[str, CompiledKernel]:
    """The machine code of each lowered prim_func. Equal ones have the same symbol."""
    funcs = _host_functions(funcs)
    cpu, graph = target_cpu(target), CallGraph(funcs)
    groups = {name: [func, *graph.reached_from(func.body)] for name, func in funcs.items()}
    keys = {
        name: object_key(cpu, *[structural_digest(_anonymous(each)) for each in group])
        for name, group in groups.items()
    }
    distinct = {key: groups[name] for name, key in keys.items()}
    entries = {key: entry for key in distinct if (entry := find_entry(key)) is not None}
    missing = {key: group for key, group in distinct.items() if key not in entries}
    entries |= _compiled_entries(missing, graph, cpu)
    compiled = {}
    for name, key in keys.items():
        (failures, objects), func = split_entry(entries[key]), funcs[name]
        checks, device = _checks(failures, groups[name]), func.attrs.get(LAUNCHES_ON, "cpu")
        kernel = Kernel(_symbol(key), symbolic_sizes(func), checks, device)
        compiled[name] = CompiledKernel(kernel, objects)
    return compiled


def _host_functions(funcs: Mapping[str, tir.PrimFunc]) -> Mapping[str, tir.PrimFunc]:
    if not any(LAUNCHES_ON in func.attrs for func in funcs.values()):
        return funcs
    from ..device import with_embedded_kernels

    return with_embedded_kernels(funcs)


def _anonymous(func: tir.PrimFunc) -> tir.PrimFunc:
    return func.without_attr("global_symbol")


def _symbol(key: str) -> str:
    return f"weft_kernel_{key[:24]}"


def _compiled_entries(
    groups: Mapping[str, list[tir.PrimFunc]], graph: CallGraph, cpu: CPU
) -> dict[str, bytes]:
    """Compile and cache kernels. An entry's description lists the failures."""
    sizes = {key: len(groups) > 1 and len([*_sites(group)]) for key, group in groups.items()}
    repaid = min(sum(sizes.values()) // _NODES_PER_WORKER, len(groups) - 1)
    tables, routines = {}, {}
    with closing(Workers(compile_request, min(repaid, num_threads() - 1))) as workers:
        # The largest go first, so that none of them is left to run alone at the end.
        for key in sorted(groups, key=lambda each: -sizes[each]):
            unit = emit_kernel(groups[key][0], _symbol(key), graph, cpu)
            submit_ir(workers, unit.text(), cpu)
            routines[key] = {name: cached_object(name, x, cpu) for name, x in unit.routines.items()}
            # Positions, unlike nodes, hold in every equal function.
            positions = _positions([node for *_, node in unit.failures], groups[key])
            tables[key] = [(*said, positions[id(node)]) for *said, node in unit.failures]
        objects = workers.results()
    entries = {}
    for (key, table), code in zip(tables.items(), objects, strict=True):
        entries[key] = join_entry(table, {_symbol(key): code, **routines[key]})
        store_entry(key, entries[key])
    return entries


def _positions(nodes: Sequence[Node | None], group: list[tir.PrimFunc]) -> dict[int, int]:
    """By `id`, where each of `nodes` first is among the `_sites`; 0 if it is not there."""
    positions = dict.fromkeys(map(id, nodes), 0)
    missing = set(positions)
    for position, (node, _) in enumerate(_sites(group)):
        if not missing:
            break
        if id(node) in missing:
            missing.remove(id(node))
            positions[id(node)] = position
    return positions


def _checks(failures: list[Any], group: list[tir.PrimFunc]) -> tuple[Check, ...]:
    count = max((position + 1 for *_, position in failures), default=0)
    spans = [span for _, span in islice(_sites(group), count)]
    return tuple(Check(message, kind, spans[position]) for message, kind, position in failures)


def _sites(group: Sequence[tir.PrimFunc]) -> Iterator[tuple[Node, Span | None]]:
    """The nodes of some functions, each with its span or else the nearest one around it."""
    pending: list[tuple[Node, Span | None]] = [(func, None) for func in reversed(group)]
    while pending:
        node, around = pending.pop()
        span = node.span or around
        yield node, span
        if not isinstance(node, Variable):
            inside = [node.body] if isinstance(node, tir.PrimFunc) else children(node)
            pending += [(child, span) for child in reversed(inside)]


def _modules(funcs: Mapping[str, tir.PrimFunc], target: TargetLike) -> dict[str, list[str]]:
    """The LLVM modules of each lowered prim_func: its own, then those of its shared routines."""
    funcs = _host_functions(funcs)
    cpu, graph = target_cpu(target), CallGraph(funcs)
    units = {name: emit_kernel(func, name, graph, cpu) for name, func in funcs.items()}
    return {
        name: [unit.text(), *[write() for write in unit.routines.values()]]
        for name, unit in units.items()
    }


def kernel_ir(funcs: Mapping[str, tir.PrimFunc], target: TargetLike = "llvm") -> dict[str, str]:
    """The LLVM IR of each lowered prim_func and of its routines, before LLVM optimises it."""
    return {name: "\n\n".join(texts) for name, texts in _modules(funcs, target).items()}


def kernel_assembly(
    funcs: Mapping[str, tir.PrimFunc], target: TargetLike = "llvm"
) -> dict[str, str]:
    """The assembly of each lowered prim_func and of its routines."""
    from .target_machine import assembly

    cpu = target_cpu(target)
    return {
        name: "\n".join(assembly(text, cpu) for text in texts)
        for name, texts in _modules(funcs, target).items()
    }
