"""Gather a recording's passes, graphs and assembly as data, and put them in the page."""

from __future__ import annotations

import html
import json
import re
from importlib.resources import files
from typing import Any

from ...codegen.llvm import kernel_assembly
from ...codegen.remarks import remarks_on
from ...ir import IRModule, relax, tir
from ...ir.target import TargetLike
from ...runtime.errors import WeftError
from .graph import function_graph, is_fusion_group
from .listings import Listings
from .recording import Recording, Step


def _pass(step: Step, listings: Listings) -> dict[str, Any]:
    functions = []
    for name in dict.fromkeys([*step.after, *step.before]):
        before, after = (
            listings.of_function(name, module[name]) if name in module else None
            for module in (step.before, step.after)
        )
        edits = [] if before == after else listings.differences(before, after)
        functions.append({"name": name, "before": before, "after": after, "edits": edits})
    return {"name": step.name, "seconds": step.seconds, "functions": functions}


def _graphs(recording: Recording, listings: Listings) -> list[dict[str, Any]]:
    """Draw the graphs just after fusion grouping, or else as they were given."""
    fused = [step.after for step in recording.steps if step.name.startswith("FuseOps")]
    module = fused[-1] if fused else recording.module
    names = [
        n for n, f in module.items() if isinstance(f, relax.Function) and not is_fusion_group(f)
    ]
    names.sort(key=lambda name: name != "main")
    return [function_graph(module, name, listings.place_of) for name in names]


def _assembly(module: IRModule, target: TargetLike, listings: Listings) -> list[dict[str, Any]]:
    kernels = {name: func for name, func in module.items() if isinstance(func, tir.PrimFunc)}
    try:
        texts = kernel_assembly(kernels, target)
    except WeftError as error:
        texts = dict.fromkeys(kernels, str(error))
    return [
        {
            "name": name,
            "listing": listings.of_function(name, func),
            "place": listings.place_of(func),
            "text": texts[name],
        }
        for name, func in kernels.items()
    ]


def _remarks(recording: Recording, listings: Listings) -> list[dict[str, Any]]:
    """List each kernel just after scheduling, with its remarks."""
    scheduled = [step.after for step in recording.steps if step.name == "ApplyDefaultSchedule"]
    return [
        {
            "name": name,
            "listing": listings.of_function(name, func),
            "remarks": [
                [remark.kind, remark.rule, remark.block, remark.message, listings.place_of(remark)]
                for remark in remarks_on(func)
            ],
        }
        for name, func in (scheduled[-1].items() if scheduled else ())
        if isinstance(func, tir.PrimFunc)
    ]


def render_report(recording: Recording, title: str, target: TargetLike | None) -> str:
    """The page. With a `target`, the last pass's kernels are lowered, and get their assembly."""
    listings, steps = Listings(), recording.steps
    has_code = target is not None and steps and recording.error is None
    data = {
        "error": recording.error and str(recording.error),
        "passes": [_pass(step, listings) for step in steps],
        "graphs": _graphs(recording, listings),
        "remarks": _remarks(recording, listings),
        "kernels": _assembly(steps[-1].after, target or "", listings) if has_code else [],
    }
    data |= {"sources": listings.sources, "listings": listings.listings, "lines": listings.lines}
    assets = files(__name__.rpartition(".")[0])
    parts = {
        "title": html.escape(title),
        "style": (assets / "page.css").read_text("utf-8") + listings.style_sheet(),
        "script": (assets / "page.js").read_text("utf-8"),
        # With no "<" in it, nothing that a user wrote can end the element.
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    page = (assets / "page.html").read_text("utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], page)
