"""The tree of a function's loops and blocks, and how to rebuild the function after a change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, pairwise
from typing import Any, Generic, TypeVar

from ..analysis.dependence import Access, Accesses, Place, place_of
from ..ir import map_children, rewrite, tir

Path = tuple[tir.Stmt, ...]
"""The statements from a function's body down to one inside it."""

_S = TypeVar("_S", bound=tir.Stmt, covariant=True)
_LEAVES = (tir.BufferStore, tir.AllocBuffer)
_EXITS = (tir.Break, tir.Continue, tir.Return, tir.AssertStmt)


def inner_statements(stmt: tir.Stmt) -> Sequence[tir.Stmt]:
    if isinstance(stmt, tir.For):
        return (stmt.body,)
    if isinstance(stmt, tir.SeqStmt):
        return stmt.seq
    if isinstance(stmt, _LEAVES):
        return ()
    parts = [getattr(stmt, name, None) for name in ("init", "body", "then_case", "else_case")]
    return [part for part in parts if part is not None]


def paths_below(path: Path) -> Iterator[Path]:
    """Yield `path` and the paths of all statements inside its last one, in program order."""
    pending = [path]
    while pending:
        current = pending.pop()
        yield current
        for part in reversed(inner_statements(current[-1])):
            pending.append((*current, part))


class Site(Generic[_S]):
    """A statement, with the path to it from the function's body."""

    def __init__(self, outline: Outline, path: Path) -> None:
        self.outline = outline
        self.path = path

    @property
    def stmt(self) -> _S:
        last: Any = self.path[-1]
        return last

    @cached_property
    def place(self) -> Place:
        """The loops and conditions around the statement."""
        return place_of(self.outline.func, self.path)

    @cached_property
    def inner_place(self) -> Place:
        """The loops and conditions around the body of this loop or block."""
        return place_of(self.outline.func, (*self.path, inner_statements(self.stmt)[-1]))

    @cached_property
    def bindings(self) -> dict[tir.Var, tir.PrimExpr]:
        """The values of this block's axes, simplified so that they name only loops that matter."""
        assert isinstance(self.stmt, tir.Block)
        analyzer = self.place.analyzer(len(self.place.loops))
        return {var: analyzer.simplify(value) for var, value in self.stmt.bindings.items()}

    @cached_property
    def accesses(self) -> list[Access]:
        return self.outline.accesses.inside(self.stmt)

    def ancestor(self, index: int) -> Site[Any]:
        return Site(self.outline, self.path[: index + 1])

    def is_inside(self, other: Site[Any]) -> bool:
        depth = len(other.path)
        return len(self.path) > depth and self.path[depth - 1] is other.stmt

    @property
    def scope_depth(self) -> int:
        """The length of the path up to the nearest enclosing block, or 0 if there is none."""
        around = [i for i, stmt in enumerate(self.path[:-1]) if isinstance(stmt, tir.Block)]
        return around[-1] + 1 if around else 0

    @property
    def parent(self) -> Site[Any] | None:
        """The nearest loop or block around this statement."""
        around = (i for i, s in enumerate(self.path[:-1]) if isinstance(s, (tir.For, tir.Block)))
        depth = max(around, default=None)
        return None if depth is None else self.ancestor(depth)

    def shares_scope_with(self, other: Site[Any]) -> bool:
        """Whether both are directly in one block's body or `init`, or in no block."""
        depth = self.scope_depth
        return depth == other.scope_depth and self.path[depth] is other.path[depth]

    @property
    def loops(self) -> list[Site[tir.For]]:
        """The loops around this statement, outermost first, up to the nearest block."""
        depths = range(self.scope_depth, len(self.path) - 1)
        return [self.ancestor(i) for i in depths if isinstance(self.path[i], tir.For)]

    @property
    def own_nest(self) -> Site[Any]:
        """The outermost of the loops that hold nothing but this statement; or else itself."""
        depth = len(self.path) - 1
        while depth > 0 and isinstance(self.path[depth - 1], tir.For):
            depth -= 1
        return self.ancestor(depth)

    def blocks(self) -> list[Site[tir.Block]]:
        """The outermost blocks inside this statement."""
        return self.outline.blocks_under(self.path)

    def siblings(self) -> list[Site[tir.Block]]:
        """The blocks of this statement's scope. A block's `init` is a scope apart from its body."""
        depth = self.scope_depth
        blocks = self.outline.blocks_under(self.path[:depth])
        return [each for each in blocks if each.path[depth] is self.path[depth]]

    def replaced(self, *parts: tir.Stmt) -> Outline:
        return self.outline.edited([(self, parts)])


class Outline:
    """One version of a function, whose blocks are found by name and loops by variable."""

    def __init__(self, func: tir.PrimFunc) -> None:
        self.func = func
        self.blocks: dict[str, Site[tir.Block]] = {}
        self.loops: dict[tir.Var, Site[tir.For]] = {}
        self.exits: list[Site[tir.Stmt]] = []
        """The jumps and assertions, after which the statements that follow may not run."""
        self._allocations: dict[tir.Var, Site[tir.AllocBuffer]] = {}
        for path in paths_below((func.body,)):
            if isinstance(stmt := path[-1], tir.Block):
                self.blocks.setdefault(stmt.name_hint, Site(self, path))
            elif isinstance(stmt, tir.For):
                self.loops[stmt.loop_var] = Site(self, path)
            elif isinstance(stmt, tir.AllocBuffer):
                self._allocations[stmt.buffer.data] = Site(self, path)
            elif isinstance(stmt, _EXITS):
                self.exits.append(Site(self, path))

    @cached_property
    def accesses(self) -> Accesses:
        return Accesses(self.func)

    def blocks_under(self, path: Path) -> list[Site[tir.Block]]:
        """The outermost blocks below the end of `path`, or in the function if that is empty."""
        return [
            site
            for site in self.blocks.values()
            if site.scope_depth <= len(path) < len(site.path)
            and (not path or site.path[len(path) - 1] is path[-1])
        ]

    def block_of(self, access: Access) -> Site[tir.Block] | None:
        return None if access.block is None else self.blocks[access.block.name_hint]

    def unused_name(self, wanted: str) -> str:
        return unused_name(wanted, self.blocks)

    def edited(self, edits: Iterable[tuple[Site[Any], Sequence[tir.Stmt]]]) -> Outline:
        """Replace sites, none of which is inside another. Loops that become empty are removed."""
        replacements: dict[int, tir.Stmt] = {}
        ancestors: dict[int, tuple[int, tir.Stmt]] = {}
        root = self.func.body
        for site, parts in edits:
            root = site.path[0]
            replacements[id(site.stmt)] = tir.seq(parts)
            ancestors |= {id(stmt): (i, stmt) for i, stmt in enumerate(site.path[:-1])}
        for _, stmt in sorted(ancestors.values(), key=lambda each: -each[0]):
            rebuilt = map_children(stmt, lambda child: replacements.get(id(child), child))
            emptied = isinstance(rebuilt, tir.For) and not tir.statements(rebuilt.body)
            replacements[id(stmt)] = tir.seq([]) if emptied else rebuilt
        return Outline(self.func.with_body(replacements[id(root)]))

    def allocating(self, buffer: tir.Buffer, user: str) -> Outline:
        """Allocate `buffer` at the top of the block, or the function, around the block `user`."""
        site = self.blocks[user]
        body = site.ancestor(site.scope_depth)
        parts = tir.statements(body.stmt)
        declarations = (tir.AllocBuffer, tir.DeclBuffer, tir.Bind)
        at = next(i for i, part in enumerate(parts) if not isinstance(part, declarations))
        return body.replaced(*parts[:at], tir.AllocBuffer(buffer), *parts[at:])

    def allocation_of(self, data: tir.Var) -> Site[tir.AllocBuffer] | None:
        return self._allocations.get(data)


def unused_name(wanted: str, taken: Any) -> str:
    names = (wanted if number == 0 else f"{wanted}_{number}" for number in count())
    return next(name for name in names if name not in taken)


def with_distinct_block_names(func: tir.PrimFunc) -> tuple[tir.PrimFunc, set[str]]:
    """Give the blocks of `func` distinct names. Also return the names that were duplicated."""
    blocks = [p[-1] for p in paths_below((func.body,)) if isinstance(p[-1], tir.Block)]
    taken = {block.name_hint for block in blocks}
    if len(taken) == len(blocks):
        return func, set()
    seen: set[str] = set()
    repeated: set[str] = set()

    def rename(node: Any) -> Any:
        if isinstance(node, tir.Block):
            if node.name_hint in seen:
                repeated.add(node.name_hint)
                node = node.replace(name_hint=unused_name(node.name_hint, taken))
            taken.add(node.name_hint)
            seen.add(node.name_hint)
        return node

    return rewrite(func, after=rename), repeated


def common_depth(paths: Iterable[Path]) -> int:
    """Return the length of the common prefix of `paths`."""
    paths = list(paths)
    columns = zip(*paths, strict=False)
    differing = (
        i for i, column in enumerate(columns) if any(a is not b for a, b in pairwise(column))
    )
    return next(differing, min(map(len, paths)))
