"""Choose how a loop runs: in parallel, as vectors, unrolled, or on a device's threads."""

from __future__ import annotations

from ...ir import tir
from ..errors import refusal
from ..legality import require_independent
from ..loop_tree import Outline, Site
from ..nest_builders import mentions


def _with_kind(site: Site[tir.For], kind: tir.ForKind, thread: str | None = None) -> Outline:
    return site.replaced(site.stmt.replace(kind=kind, thread_binding=thread))


def parallel(site: Site[tir.For]) -> Outline:
    require_independent(site)
    return _with_kind(site, tir.ForKind.PARALLEL)


def vectorize(site: Site[tir.For], reduce: bool) -> Outline:
    require_independent(site, allow_reductions=reduce)
    return _with_kind(site, tir.ForKind.VECTORIZED)


def unroll(site: Site[tir.For]) -> Outline:
    if not isinstance(site.stmt.extent, tir.IntImm):
        raise refusal("only a loop of constant extent can be unrolled", site.stmt)
    return _with_kind(site, tir.ForKind.UNROLLED)


def bind(site: Site[tir.For], thread: str) -> Outline:
    group, _, axis = thread.partition(".")
    if thread != "vthread" and not (
        group in ("blockIdx", "threadIdx", "vthread") and axis in set("xyz")
    ):
        raise refusal(f"{thread!r} is no thread axis", help='use one such as "threadIdx.x"')
    _require_distinct_thread_use(site, thread)
    # Only the threads of one group can combine their partial results.
    require_independent(site, allow_reductions=group == "threadIdx")
    return _with_kind(site, tir.ForKind.THREAD_BINDING, thread)


def _require_distinct_thread_use(site: Site[tir.For], thread: str) -> None:
    """Require that an inner loop on the same thread axis does not use the outer loop's variable."""
    if thread.startswith("vthread"):
        return
    for other in site.outline.loops.values():
        if other.stmt.thread_binding != thread:
            continue
        outer, inner = (other, site) if site.is_inside(other) else (site, other)
        if inner.is_inside(outer) and mentions(inner.stmt, {outer.stmt.loop_var}):
            reason = f"loop `{other.stmt.loop_var.name}` of the same nest is bound to {thread} too"
            raise refusal(reason, site.stmt, help="fuse the loops, or use another axis")
