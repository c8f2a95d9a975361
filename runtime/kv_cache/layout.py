"""The form of a paged KV cache, on which compiled models and the runtime agree.

A cache is a tuple, so that compiled code reaches its tensors without Python. `begin_forward`
describes each step in the cache's *plan*, one vector of int32. Artifacts have this layout
compiled in, so a different one needs a different `CREATE`.

A *cell* holds one token's key and value. A sequence's cells are numbered through its own pages.
Its *nodes* are its newest tokens, which form a tree: a node sees itself and its ancestors.
Ordinary tokens form a chain.
"""

from __future__ import annotations

from typing import Any, NamedTuple

CREATE = "vm.builtin.paged_kv_cache_create"

PAGE_SIZE = 16
"""The cells in a page. A page of keys is then one panel for a product's register tile."""


class Fields(NamedTuple):
    """The fields of a cache."""

    keys: Any
    """(layers, heads, pages, features, PAGE_SIZE). Page 0 stays zero, and pads page tables."""
    values: Any
    """(layers, heads, pages, PAGE_SIZE, features)."""
    plan: Any
    rotation: Any
    """(2, features) in float32: each feature's signed angle for one position, and its gain."""
    partners: Any
    """(features,) in int32: the feature that each one is rotated with."""
    state: Any
    """The Python object that keeps the sequences."""


class Header(NamedTuple):
    """The sizes of a step, with which its plan starts. They are all 0 between steps."""

    tokens: Any
    sequences: Any
    longest: Any
    """The most tokens that any one sequence gets."""
    pages: Any
    """The most pages that any one sequence has."""
    nodes: Any


class TokenRow(NamedTuple):
    """What the plan says about one new token."""

    sequence: Any
    """The position of its sequence in the batch."""
    offset: Any
    """Its position among the new tokens of that sequence."""
    page: Any
    slot: Any
    position: Any
    """How many tokens it sees besides itself."""
    rotary_position: Any
    """That, plus the tokens that a sliding window has dropped."""


class SequenceRow(NamedTuple):
    """What the plan says about one sequence."""

    first_token: Any
    token_count: Any
    first_node: Any
    gap_start: Any
    gap_end: Any
    """A sliding window has dropped the cells from `gap_start` up to this one."""
    tree_start: Any
    """The cell of the first node."""
    past_end: Any
    """Cross attention sees the cells before this one."""
    end: Any


class NodeRow(NamedTuple):
    """A node's interval in depth-first order. It holds the `start` of each descendant."""

    start: Any
    stop: Any


class Sections(NamedTuple):
    """The parts of a plan that follow its header, in order."""

    tokens: Any
    sequences: Any
    nodes: Any
    page_table: Any


def section_shapes(sizes: Header) -> Sections:
    """The rows and the columns of each section, for constant or symbolic `sizes`."""
    return Sections(
        (sizes.tokens, len(TokenRow._fields)),
        (sizes.sequences, len(SequenceRow._fields)),
        (sizes.nodes, len(NodeRow._fields)),
        (sizes.sequences, sizes.pages),
    )
