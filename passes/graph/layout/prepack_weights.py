"""Let a schedule of your own rearrange a kernel's weights, and move that work out of the kernel.

The default rules pack weights by themselves. These passes do it for other schedules.
"""

from __future__ import annotations

from typing import Any

from ....analysis import reachable_functions
from ....analysis.kernel_structure import renew_defs
from ....ir import IRModule, find_all, relax, rewrite, tir
from ....ir.relax import Call, Expr, Function, Var
from ...manager import Pass, module_pass
from ...rewriter import BindingRewriter

_FREE = "layout_free_buffers"
_PREPROCESSING = "meta_schedule.layout_rewrite_preproc"


def _kernel_of(mod: IRModule, value: Expr) -> tuple[str, tir.PrimFunc] | None:
    """The name and the definition of the kernel that a plain `call_tir` calls."""
    if isinstance(value, Call) and type(value.op) is relax.CallTIR:
        callee = value.args[0]
        if isinstance(callee, relax.GlobalVar) and isinstance(func := mod[callee], tir.PrimFunc):
            return callee.name_hint, func
    return None


def _rewritten(rewriter: BindingRewriter) -> IRModule:
    """The rewriter's module, without the private kernels that it stopped calling."""

    def used(mod: IRModule) -> Any:
        roots = [n for n, f in mod.items() if "global_symbol" in f.attrs or isinstance(f, Function)]
        return set(reachable_functions(mod, roots))

    result = rewriter.rewrite_module()
    dropped = used(rewriter.mod) - used(result)
    return result.replace(definitions={n: f for n, f in result.items() if n not in dropped})


def AttachAttrLayoutFreeBuffers() -> Pass:
    """List in each kernel's attribute "layout_free_buffers" the inputs that are weights.

    Weights are constants, and the parameters from "num_input" on. A kernel that is called in
    several ways is copied.
    """
    return module_pass(
        lambda mod, _: _Marker(mod).rewrite_module(), 0, "AttachAttrLayoutFreeBuffers"
    )


class _Marker(BindingRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._first: dict[str, list[int]] = {}
        """The weights of each kernel's first call, which keeps the kernel's name."""
        functions = (f for _, f in mod.items() if isinstance(f, Function))
        self._weights = {
            p for f in functions for p in f.params[f.attrs.get("num_input", 1 << 62) :]
        }

    def rewrite_value(self, value: Any, var: Var) -> Expr:
        if (found := _kernel_of(self.mod, value)) is None:
            return value
        inputs = enumerate(value.args[1])
        free = [at for at, x in inputs if isinstance(x, relax.Constant) or x in self._weights]
        name, func = found
        marked = func.with_attr(_FREE, free) if free else func
        if self._first.setdefault(name, free) == free:
            self.builder.update_func(name, marked)
            return value
        callee = self.builder.add_func(renew_defs(marked).without_attr("global_symbol"), name)
        return value.replace(args=[callee, *value.args[1:]])


def SplitLayoutRewritePreproc() -> Pass:
    """Move the blocks that rearrange a kernel's weights into a kernel of their own.

    Such a block has the annotation "meta_schedule.layout_rewrite_preproc". Its loops are directly
    in the kernel, and copy one input to a buffer that the kernel allocates. `FoldConstant` or
    `LiftTransformParams` can then run the new kernel ahead of time.
    """
    return module_pass(lambda mod, _: _rewritten(_Splitter(mod)), 0, "SplitLayoutRewritePreproc")


def _packing(func: tir.PrimFunc, nest: tir.Stmt, inputs: int) -> tuple[int, tir.Buffer] | None:
    """The position of the input that `nest` packs, and the packed buffer."""
    blocks = find_all(nest, tir.Block)
    if len(blocks) != 1 or not blocks[0].annotations.get(_PREPROCESSING):
        return None
    others = [s for s in tir.statements(func.body) if s is not nest]
    used = find_all(nest, tir.Buffer)
    sources = [at for at, param in enumerate(func.params[:inputs]) if param in used]
    stored = {each.buffer for each in find_all(nest, tir.BufferStore)}
    own = [s.buffer for s in others if isinstance(s, tir.AllocBuffer) and s.buffer in stored]
    if (len(used), len(sources), len(stored), len(own)) != (2, 1, 1, 1):
        return None
    # The rest of the kernel must read only the packed form, and never write it.
    is_needed = func.params[sources[0]] in find_all(others, tir.Buffer)
    is_changed = any(each.buffer is own[0] for each in find_all(others, tir.BufferStore))
    is_fixed = all(isinstance(size, tir.IntImm) for each in used for size in each.shape)
    return (sources[0], own[0]) if is_fixed and not is_needed and not is_changed else None


class _Splitter(BindingRewriter):
    def rewrite_value(self, value: Any, var: Var) -> Expr:
        if (found := _kernel_of(self.mod, value)) is None:
            return value
        (name, func), inputs = found, list(value.args[1])
        parts = tir.statements(func.body)
        packings = {nest: each for nest in parts if (each := _packing(func, nest, len(inputs)))}
        if not packings:
            return value
        positions, packed = zip(*packings.values(), strict=True)
        attrs = func.attrs.without(_FREE).without("global_symbol")
        sources = [func.params[at] for at in positions]
        packer = tir.PrimFunc([*sources, *packed], _unmarked(tir.seq(packings)), attrs=attrs)
        params, kept = list(func.params), [part for part in parts if part not in packings]
        infos = [relax.TensorStructInfo(each.shape, each.dtype) for each in packed]
        callee = self.builder.add_func(renew_defs(packer), f"{name}_weight_prepack")
        results = infos[0] if len(infos) == 1 else relax.TupleStructInfo(infos)
        operands = [callee, relax.Tuple([inputs[at] for at in positions])]
        made = self.builder.emit(Call(value.op, operands, [results], span=self.span))
        for number, (at, buffer) in enumerate(packings.values()):
            params[at], inputs[at] = buffer, made if len(packed) == 1 else made[number]
        body = tir.seq(
            s for s in kept if not (isinstance(s, tir.AllocBuffer) and s.buffer in packed)
        )
        rest = renew_defs(func.replace(params=params, body=body, attrs=attrs))
        callee = self.builder.add_func(rest, f"{name}_prepacked")
        return Call(value.op, [callee, relax.Tuple(inputs), *value.args[2:]], value.sinfo_args)


def _unmarked(root: tir.Stmt) -> tir.Stmt:
    def visit(node: Any) -> Any:
        if isinstance(node, tir.Block):
            return node.replace(annotations=node.annotations.without(_PREPROCESSING))
        return node

    return rewrite(root, after=visit)
