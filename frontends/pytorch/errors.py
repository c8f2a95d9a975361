"""The errors of a PyTorch program that cannot be imported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from ...ir import Diagnostic, DiagnosticError, Note, Span

_MAX_LISTED_NODES = 5


class TorchImportError(DiagnosticError):
    """A program uses operators, dtypes or effects that have no translation."""


class UnsupportedNodes(TorchImportError):
    """Some nodes of a graph have no translation. `nodes` holds them."""

    nodes: tuple[Any, ...] = ()

    @classmethod
    def of(
        cls, problems: Mapping[Any, DiagnosticError | None], span_of: Callable[[Any], Span | None]
    ) -> UnsupportedNodes:
        """From what went wrong at each node, which is None if its operator has no converter."""
        missing: dict[str, list[Any]] = defaultdict(list)
        refusals: dict[str, Diagnostic] = {}
        for node, error in problems.items():
            if error is None:
                missing[str(node.target)].append(node)
                continue
            note = Note(f"while importing node `{node.name}`, which is {node.target}")
            for each in error.located(span_of(node)).diagnostics:
                refusals.setdefault(each.message, each._replace(notes=(*each.notes, note)))
        diagnostics = list(refusals.values())
        if missing:
            message = f"the program uses {len(missing)} unsupported operator(s): "
            notes = [
                Note(f"{name}, at node {_listed(nodes)}", span_of(nodes[0]))
                for name, nodes in missing.items()
            ]
            help = "give each a converter in `custom_convert_map`"
            diagnostics.insert(
                0, Diagnostic(message + ", ".join(missing), help=help, notes=tuple(notes))
            )
        result = cls(*diagnostics)
        result.nodes = tuple(problems)
        return result


def _listed(nodes: list[Any]) -> str:
    names = ", ".join(f"`{node.name}`" for node in nodes[:_MAX_LISTED_NODES])
    more = len(nodes) - _MAX_LISTED_NODES
    return f"{names} and {more} more" if more > 0 else names
