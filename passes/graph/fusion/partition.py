"""Decide which kernel calls of a dataflow block fuse, by their post-dominators.

A node's post-dominator is the first node through which all its uses pass. A node fuses with
it, and with everything between the two, if the patterns on the way allow that. So a group
has one result, at its last node, and fusing it never repeats work or makes a cycle.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....ir.relax import Fusion


class Vertex:
    """A binding in the dataflow graph of a block. A group is represented by its last vertex."""

    __slots__ = ("checks", "depth", "dominator", "escapes", "group", "pattern", "size", "users")

    def __init__(self, pattern: Fusion, checks: bool = False) -> None:
        self.pattern = pattern
        """The vertex's own pattern until fusion starts, and then that of its whole group."""
        self.checks = checks
        """Whether it can fail. A group holds one such vertex, so an error names one line."""
        self.users: list[tuple[Vertex, Fusion]] = []
        """The vertices that read the result, each with its access pattern."""
        self.escapes = False
        """Whether the result must be materialised at this point, and so cannot fuse with a user."""
        self.dominator: Vertex | None = None
        self.depth = 0
        self.group = self
        self.size = 1

    def leader(self) -> Vertex:
        vertex = self
        while vertex.group is not vertex:
            vertex.group = vertex.group.group
            vertex = vertex.group
        return vertex


def partition(vertices: Sequence[Vertex], max_size: int, first: Sequence[Vertex] = ()) -> None:
    """Join `vertices`, which are in the block's order, into groups of at most `max_size`.

    Those in `first` join their users before their producers can claim them.
    """
    for vertex in reversed(vertices):
        _find_dominator(vertex, max_size)
    # Matmuls and convolutions claim their epilogues before layout changes can.
    for joins, candidates in (_joins_first, [*first, *vertices]), (_joins_second, vertices):
        for vertex in candidates:
            sink = vertex.dominator
            if sink is None or vertex.leader() is sink.leader():
                continue
            if (region := _between(vertex, sink, max_size)) is None:
                continue
            inside, access = region
            own, last = vertex.leader(), sink.leader()
            groups = {each.leader() for each in inside} - {own, last}
            middle = max((group.pattern for group in groups), default=Fusion.ELEMENTWISE)
            if joins(own.pattern, access, middle, last.pattern):
                _join([own, *groups], last, max_size)


def absorb(vertex: Vertex, max_size: int) -> None:
    """After `partition`: join the group that ends at `vertex` with its one user, of any kind."""
    sink = vertex.dominator
    if (
        vertex.leader() is vertex
        and sink is not None
        and all(user is sink for user, _ in vertex.users)
    ):
        _join([vertex], sink.leader(), max_size)


def _joins_first(own: Fusion, access: Fusion, middle: Fusion, sink: Fusion) -> bool:
    if own is Fusion.OUT_ELEMENTWISE_FUSABLE:
        return access is Fusion.ELEMENTWISE and max(middle, sink) <= Fusion.BROADCAST
    return (
        own <= Fusion.BROADCAST
        and access <= Fusion.REDUCTION
        and middle <= Fusion.INJECTIVE
        and sink <= Fusion.OUT_ELEMENTWISE_FUSABLE
    )


def _joins_second(own: Fusion, access: Fusion, middle: Fusion, sink: Fusion) -> bool:
    return max(own, access, middle, sink) <= Fusion.INJECTIVE


def _join(groups: Sequence[Vertex], last: Vertex, max_size: int) -> None:
    every = (*groups, last)
    size = sum(group.size for group in every)
    if size > max_size or sum(group.checks for group in every) > 1:
        return
    last.pattern = max(group.pattern for group in every)
    last.checks = any(group.checks for group in every)
    last.size = size
    for group in groups:
        group.group = last


def _find_dominator(vertex: Vertex, limit: int) -> None:
    """Set the nearest common post-dominator of the users, if it is near enough to fuse with."""
    if vertex.escapes or not vertex.users:
        return
    common: Vertex | None = vertex.users[0][0]
    for user, _ in vertex.users[1:]:
        if (common := _common_ancestor(common, user, limit)) is None:
            return
    if common is not None:
        vertex.dominator, vertex.depth = common, common.depth + 1


def _common_ancestor(a: Vertex | None, b: Vertex | None, limit: int) -> Vertex | None:
    for _ in range(limit + 1):
        if a is b or a is None or b is None:
            break
        if a.depth < b.depth:
            b = b.dominator
        else:
            a = a.dominator
    return a if a is b else None


def _between(source: Vertex, sink: Vertex, limit: int) -> tuple[list[Vertex], Fusion] | None:
    """Return the vertices on all paths from `source` to `sink`, and their most complex pattern."""
    inside, seen, access = [source], {source, sink}, Fusion.ELEMENTWISE
    for vertex in inside:
        for user, pattern in vertex.users:
            access = max(access, pattern)
            if user not in seen:
                seen.add(user)
                inside.append(user)
            if len(inside) >= limit:
                return None
    return inside, access
