"""Move a call's `tir_vars` among its inputs, for the current dialect, which lacks `tir_vars`."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..ir import GlobalVar, IRModule, Node, relax, rewrite, tir, walk


def with_sizes_as_inputs(module: IRModule) -> IRModule:
    """`module` with each `tir_vars` appended to its call's inputs, and the kernels to match.

    A kernel is left as it is unless every reference to it is such a call, all of one form.
    """
    forms: dict[str, list[tuple[int, int]]] = defaultdict(list)
    references: dict[str, int] = defaultdict(int)
    for node in walk(module):
        if isinstance(node, GlobalVar):
            references[node.name_hint] += 1
        elif found := _call_with_sizes(node):
            name, inputs, sizes = found
            forms[name].append((len(inputs), len(sizes)))
    kernels = {
        name: _reordered(module[name], *calls[0])
        for name, calls in forms.items()
        if isinstance(module.definitions.get(name), tir.PrimFunc)
        and calls == calls[:1] * references[name]
    }

    def visit(node: Any) -> Node:
        found = _call_with_sizes(node)
        if found is None or found[0] not in kernels:
            return node
        name, inputs, sizes = found
        params = kernels[name].params[len(inputs) :]
        scalars = [tir.cast(size, param.dtype) for size, param in zip(sizes, params, strict=False)]
        return node.replace(args=(GlobalVar(name), (*inputs, *scalars)))

    return rewrite(module.with_functions(kernels), after=visit)


def _call_with_sizes(node: Node) -> tuple[str, tuple[Any, ...], tuple[Any, ...]] | None:
    match node:
        case relax.Call(
            op=relax.DestinationPassing(),
            args=(GlobalVar(name_hint=name), relax.Tuple() as inputs, relax.ShapeExpr() as sizes),
        ):
            return name, inputs.fields, sizes.values
        case _:
            return None


def _reordered(kernel: tir.PrimFunc, inputs: int, sizes: int) -> tir.PrimFunc:
    params, end = kernel.params, len(kernel.params) - sizes
    return kernel.replace(params=(*params[:inputs], *params[end:], *params[inputs:end]))
