"""Visit and rewrite any IR. Nothing here recurses on the depth of a program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter, is_
from typing import Any, TypeVar

from .attrs import Attrs
from .node import ANYTHING, Node, Variable, gather_nodes, layout_of, summary_of
from .node_methods import write_child_mapper

_V = TypeVar("_V")
_N = TypeVar("_N", bound=Node)

_MANY = 64
"""With this many variables a summary rules out few subtrees, and is not worth computing."""

Wanted = Iterable[type | Variable]
"""Classes of nodes, and variables."""

children: Callable[[Node], Sequence[Node]] = attrgetter("_children")
"""The nodes directly inside a node, definitions first."""

summary: Callable[[Node], int] = attrgetter("_summary")
"""What a node is or holds, to be tested against a mask from `summary_of`."""


def _reversed_roots(value: Any) -> list[Any]:
    if isinstance(value, Node):
        return [value]
    found: list[Node] = []
    gather_nodes(value, found)
    found.reverse()
    return found


def walk(
    root: Any, enter: Callable[[Node], bool] | None = None, *, toward: Wanted | None = None
) -> Iterator[Node]:
    """Yield the nodes of `root`, parents first.

    A variable is yielded at each occurrence, but entered only at the first.

    Args:
        root: A node, or a sequence of them.
        enter: A node for which this is false is yielded without its contents.
        toward: Classes and variables. A subtree that holds none of them may be left out.
    """
    wanted = ANYTHING if toward is None else summary_of(toward)
    entered: set[int] = set()
    stack = _reversed_roots(root)
    while stack:
        current = stack.pop()
        if not current._summary & wanted:
            continue
        yield current
        inside = current._children
        if not inside or (enter is not None and not enter(current)):
            continue
        if isinstance(current, Variable):
            if id(current) in entered:
                continue
            entered.add(id(current))
        stack += inside[::-1]


def find_all(root: Any, kind: type[_N]) -> list[_N]:
    """The distinct nodes of one class in `root`, in order of first appearance."""
    wanted = _class_summary(kind)
    found: list[_N] = []
    seen: set[int] = set()
    stack = _reversed_roots(root)
    while stack:
        current = stack.pop()
        if current._summary & wanted and id(current) not in seen:
            seen.add(id(current))
            if isinstance(current, kind):
                found.append(current)
            stack += current._children[::-1]
    return found


def may_hold(root: Node, kind: type | tuple[type, ...]) -> bool:
    """A quick, conservative test of whether `root` is or holds a node of this class."""
    return root._summary & _class_summary(kind) != 0


@cache
def _class_summary(kind: type | tuple[type, ...]) -> int:
    return summary_of(kind if isinstance(kind, tuple) else (kind,))


def map_children(parent: _N, change: Callable[[Any], Any]) -> _N:
    """`parent` with `change` applied to each child; itself if no child changes."""
    return _child_mapper(type(parent))(parent, change)


@cache
def _child_mapper(cls: type[Node]) -> Callable[[Any, Callable[[Any], Any]], Any]:
    layout = layout_of(cls)
    is_plain = cls.from_fields.__func__ is Node.from_fields.__func__
    build = cls if is_plain else lambda **fields: cls.from_fields(fields)
    names = {"_Node": Node, "_map_value": _map_value, "_build": build}
    return write_child_mapper(cls, layout.names, layout.traversed_names, names)


def _map_value(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is tuple or type(value) is list:
        items = [change(x) if isinstance(x, Node) else _map_value(x, change) for x in value]
        return value if all(map(is_, items, value)) else type(value)(items)
    if isinstance(value, Node):
        return change(value)
    if type(value) is Attrs and value:
        entries = {key: _map_value(item, change) for key, item in value.items()}
        return value if all(map(is_, entries.values(), value.values())) else Attrs(entries)
    return value


def rewrite(
    root: _V,
    *,
    before: Callable[[Any], Any] | None = None,
    after: Callable[[Any], Any] | None = None,
    toward: Wanted | None = None,
) -> _V:
    """Rebuild `root`; untouched subtrees keep their identity.

    Each distinct node is handled once, so a variable whose struct info or shape changes
    becomes one new variable at all its occurrences.

    Args:
        root: A node, or a sequence of them.
        before: Sees a node first. If it returns a node, that is the result and is not entered.
        after: Sees the node with its children rewritten, and returns its replacement.
        toward: Classes and variables. A subtree that holds none of them may be left as it is.
    """
    wanted = ANYTHING if toward is None else summary_of(toward)
    changed: dict[int, Any] = {}
    seen: set[int] = set()

    def result(old: Node) -> Any:
        return changed.get(id(old), old)

    # A node stays on the stack, under a None, while its children are rewritten.
    stack = _reversed_roots(root)
    while stack:
        current = rebuilt = stack.pop()
        if current is None:
            current = rebuilt = stack.pop()
            for child in current._children:
                if id(child) in changed:
                    rebuilt = _child_mapper(type(current))(current, result)
                    break
        elif not current._summary & wanted or id(current) in seen:
            continue
        else:
            seen.add(id(current))
            if before is not None and (replacement := before(current)) is not None:
                if replacement is not current:
                    changed[id(current)] = replacement
                continue
            if inside := current._children:
                stack += current, None
                stack += inside[::-1]
                continue
        if after is not None:
            rebuilt = after(rebuilt)
        if rebuilt is not current:
            changed[id(current)] = rebuilt
    return _map_value(root, result) if changed else root


def rewrite_bottom_up(root: _V, visit: Callable[[Any], Any]) -> _V:
    """Replace each node of `root` with `visit(node)`, children first."""
    return rewrite(root, after=visit)


def substitute(root: _V, values: Mapping[Any, Any]) -> _V:
    """Replace variables (of either level, and buffers) wherever they occur, all at once.

    A scalar variable's replacement is cast to its dtype. Nothing is simplified.
    """
    if not values:
        return root

    def replacement(old: Node) -> Any:
        return old.conform(values[old]) if isinstance(old, Variable) and old in values else None

    if isinstance(root, Node) and not root._children:
        leaf: Any = root
        return leaf if (new := replacement(leaf)) is None else new
    return rewrite(root, before=replacement, toward=values if len(values) < _MANY else None)
