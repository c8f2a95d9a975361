"""The parts of the keys under which executables and kernels are cached.

Work is cached only if Weft's own code and plain data determine its result, and if no instrument
waits to see the passes. One that only reports failures sets `allows_cache = True`.
"""

from __future__ import annotations

from hashlib import sha256
from typing import Any, NamedTuple

from ..ir import Node, Span, Target, Variable, tir, walk
from ..ir.attrs import IS_SCHEDULED
from ..ir.structural import structural_digest
from ..passes.context import PassContext
from ..runtime.cpu import host_cpu

_OWN_MODULES = str(__package__).rpartition(".")[0] + "."


def context_settings() -> dict[str, Any] | None:
    """The current `PassContext` as keywords for its constructor; None if it is more than data."""
    ctx = PassContext.current()
    if not all(getattr(each, "allows_cache", False) for each in ctx.instruments) or not all(
        isinstance(value, (bool, int, float, str)) for value in ctx.config.values()
    ):
        return None
    return {
        "opt_level": ctx.opt_level,
        "required_pass": sorted(ctx.required_pass),
        "disabled_pass": sorted(ctx.disabled_pass),
        "config": dict(sorted(ctx.config.items())),
    }


class Hints(NamedTuple):
    """What structural equality ignores in some IR, and compiled code keeps."""

    spans: dict[Span | None, int]
    """The distinct spans, numbered in the order of their appearance."""
    values: list[Any]
    """The number of each node's span, and the names and remarks."""


def hints_of(root: Node) -> Hints | None:
    """The hints in `root`; None if the class of one of its nodes is a user's own."""
    spans: dict[Span | None, int] = {}
    values: list[Any] = []
    classes: set[type] = set()
    for node in walk(root):
        classes.add(type(node))
        values.append(spans.setdefault(node.span, len(spans)))
        if isinstance(node, (Variable, tir.Block)):
            values.append(node.name_hint)
        elif isinstance(node, tir.PrimFunc):
            values += node.attrs.get(IS_SCHEDULED), structural_digest(node.remarks)
            values += [spans.setdefault(each.span, len(spans)) for each in node.remarks]
    is_own = all(each.__module__.startswith(_OWN_MODULES) for each in classes)
    return Hints(spans, values) if is_own else None


def cache_key(root: Node, hints: Hints, target: Target, *others: Any) -> str:
    """A digest of `root` with its hints, of the target and the host, and of other plain values.

    The cache adds the compiler's version.
    """
    cpu = host_cpu()
    machines = cpu._replace(features=sorted(cpu.features)), structural_digest(target)
    facts = structural_digest(root), hints.values, machines, others
    return sha256(ascii(facts).encode()).hexdigest()
