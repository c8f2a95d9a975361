"""Merge consecutive loops into one, or partition one loop into consecutive loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...analysis.dependence import Dependence, decided_loops, dependence_among
from ...ir import Variable, rewrite, substitute, tir, walk
from ..errors import refusal
from ..legality import require_no_exit_between
from ..loop_tree import Outline, Site, common_depth, with_distinct_block_names
from ..nest_builders import bound_in_context, renamed
from .split_fuse_reorder import checked_factors, require_plain


def merge(sites: Sequence[Site[tir.For]]) -> tuple[Outline, tir.Var]:
    """Join loops of equal ranges, and with them the loops that hold only one of them."""
    depth = common_depth(site.path for site in sites)
    parent = sites[0].path[depth - 1]
    nests = {site.path[depth]: site for site in sites if len(site.path) > depth}
    if len(sites) < 2 or len(nests) < len(sites) or not isinstance(parent, tir.SeqStmt):
        raise refusal("give two or more loops, none inside another", sites[0].stmt)
    positions = sorted(map(parent.seq.index, nests))
    first, *others = (nests[parent.seq[position]] for position in positions)
    require_no_exit_between(first, others[-1])
    _require_free_to_move(first.outline, parent.seq[positions[0] : positions[-1] + 1], nests)
    chain = _chain(first, depth)
    variables = [renamed(loop.loop_var, "_m") for loop in chain]
    bodies = []
    for site in (first, *others):
        _require_equal_ranges(site, _chain(site, depth), chain)
        own = [loop.loop_var for loop in _chain(site, depth)]
        bodies.append(substitute(site.stmt.body, dict(zip(own, variables, strict=True))))
    merged = tir.seq(bodies)
    for loop, var in reversed(list(zip(chain, variables, strict=True))):
        merged = substitute(loop.replace(body=merged), {loop.loop_var: var})
    edits = [(site.ancestor(depth), [merged] if site is first else []) for site in (first, *others)]
    changed = first.outline.edited(edits)
    _require_iterations_apart(changed.loops[variables[-1]], len(variables), bodies)
    return changed, variables[-1]


def _chain(site: Site[tir.For], depth: int) -> list[tir.For]:
    """The loops from `depth` of the path down to the site's own."""
    loops = [stmt for stmt in site.path[depth:] if isinstance(stmt, tir.For)]
    if len(loops) < len(site.path) - depth:
        raise refusal("only loops may be around each of the loops to merge", site.stmt)
    return loops


def _require_equal_ranges(site: Site[tir.For], own: list[tir.For], wanted: list[tir.For]) -> None:
    analyzer = site.ancestor(len(site.path) - len(own)).place.analyzer()
    for loop in own:
        require_plain(site.outline.loops[loop.loop_var], analyzer)
    if len(own) != len(wanted) or not all(
        analyzer.can_prove_equal(a.min, b.min) and analyzer.can_prove_equal(a.extent, b.extent)
        for a, b in zip(own, wanted, strict=True)
    ):
        raise refusal("the loops, and those around them, must have equal ranges", site.stmt)


def _require_free_to_move(
    outline: Outline, stretch: Sequence[tir.Stmt], nests: dict[tir.Stmt, Site[tir.For]]
) -> None:
    """Require that each of `nests` can move ahead of the statements of `stretch` before it."""
    passed = []
    for stmt in stretch:
        if stmt not in nests:
            if not isinstance(stmt, (tir.For, tir.Block, tir.BufferStore, tir.IfThenElse)):
                raise refusal(f"`{stmt!r}` stands between the loops")
            passed += outline.accesses.inside(stmt)
            continue
        for own in outline.accesses.inside(stmt):
            for other in passed:
                if own.buffer.data is other.buffer.data and (own.writes or other.writes):
                    pair = Dependence(own, other) if own.writes else Dependence(other, own)
                    raise refusal("the loop depends on what lies between", nests[stmt].stmt, pair)


def _require_iterations_apart(loop: Site[tir.For], count: int, bodies: Sequence[tir.Stmt]) -> None:
    """Require that two of `bodies` share an element only in one iteration of the merged loops."""
    loops = loop.inner_place.loops
    start = len(loops) - count
    sources = {part: body for body in bodies for part in tir.statements(body)}
    for accesses in loop.outline.accesses.written_inside(loop.stmt).values():
        touching = {sources[s] for access in accesses for s in access.path if s in sources}
        if len(touching) > 1 and len(decided_loops(accesses, start, len(loops))) < count:
            reason = "one loop needs other iterations of another"
            raise refusal(reason, loop.stmt, dependence_among(accesses))


def partition(site: Site[tir.For], factors: Sequence[Any]) -> tuple[Outline, list[tir.Var]]:
    loop, analyzer = site.stmt, site.place.analyzer()
    require_plain(site, analyzer)
    lengths = checked_factors(site, factors, analyzer)
    rest = analyzer.simplify(loop.extent - sum(each for each in lengths if each is not None))
    if all(each is not None for each in lengths) and not tir.is_const(rest, 0):
        lengths.append(None)
    if any(each is None for each in lengths) and not analyzer.can_prove(rest > 0):
        raise refusal(f"cannot show that the parts fit in the extent {loop.extent!r}", loop)
    around = walk(site.outline.func, lambda node: node is not loop)
    outside = {each for each in around if isinstance(each, Variable)}

    def renewed(node: Any) -> Any:
        return node.replace() if isinstance(node, Variable) and node not in outside else node

    parts, variables, start = [], [], loop.min
    for number, length in enumerate(lengths):
        variables.append(renamed(loop.loop_var, str(number)))
        part = loop.replace(min=start, extent=rest if length is None else length)
        start = part.min + part.extent
        part = rewrite(
            part,
            before=lambda node: variables[-1] if node is loop.loop_var else None,
            after=renewed,
        )
        parts.append(bound_in_context(part, analyzer))
    return Outline(with_distinct_block_names(site.replaced(*parts).func)[0]), variables
