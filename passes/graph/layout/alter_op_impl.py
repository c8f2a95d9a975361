"""Replace kernels with implementations that use other layouts for their operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .... import ops
from ....builder import te
from ....ir import Diagnostic, IRModule, relax, tir
from ....ir.relax import Call, Expr, TensorStructInfo, Var
from ....ir.relax.core_calls import output_tensors
from ....schedule.index_map_inverse import InvertibleIndexMap
from ...manager import Pass, PassError, module_pass, pass_factory
from ...rewriter import BindingRewriter, same_dims, tensor_dims
from ..simplify.dead_code import without_orphans

Layouts = Mapping[str, Sequence[tir.IndexMap | Callable[..., Any]]]
Separators = Mapping[str, Sequence[Sequence[int] | None]]

_KIND = "operator_name"


@pass_factory
def AlterOpImpl(
    op_impl_map: Mapping[str, tir.PrimFunc] | None = None,
    op_buffer_transforms: Layouts | None = None,
    op_buffer_axis_separators: Separators | None = None,
    op_buffer_input_axis_separators: Separators | None = None,
) -> Pass:
    """Call other kernels in the place of those that have a given attribute "operator_name".

    Each input is converted to the new kernel's layout before the call, and each output back
    after it. That the new kernel computes the same is taken on trust.

    Args:
        op_impl_map: The new kernel for each operator name.
        op_buffer_transforms: For each name, an index map for each input and then each output.
            Without one, the layouts stay.
        op_buffer_axis_separators: For each name, the axis separators of each buffer's new layout.
            A map that is given as a function may hold `IndexMap.AXIS_SEPARATOR` instead.
        op_buffer_input_axis_separators: The same for the layouts that the buffers had before.

    Raises:
        PassError: If the number of maps is not that of a call's inputs and outputs.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        options = op_buffer_transforms, op_buffer_axis_separators, op_buffer_input_axis_separators
        rewriter = _Alter(mod, op_impl_map or {}, *(each or {} for each in options))
        return without_orphans(mod, rewriter.rewrite_module())

    return module_pass(transform, 0, "AlterOpImpl")


class _Alter(BindingRewriter):
    def __init__(
        self,
        mod: IRModule,
        kernels: Mapping[str, tir.PrimFunc],
        layouts: Any,
        separators: Any,
        former_separators: Any,
    ) -> None:
        super().__init__(mod)
        self._kernels, self._layouts = kernels, layouts
        self._separators = separators, former_separators

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        if not isinstance(value, Call) or not isinstance(value.op, relax.CallTIR):
            return value
        old = self.kernel(value.args[0])
        if old is None or (kind := old.attrs.get(_KIND)) not in self._kernels:
            return value
        kernel = self._kernels[kind].without_attr("global_symbol").with_attr(_KIND, kind)
        callee = self.add_function(kernel, f"{kind.replace('.', '_')}_replacement")
        inputs, outputs = list(value.args[1]), output_tensors(value)
        if not self._layouts.get(kind):
            return Call(value.op, [callee, *value.args[1:]], value.sinfo_args)
        layouts = self._layouts_of(kind, [*(each.struct_info for each in inputs), *outputs])
        moved = [
            self.emit(ops.layout_transform(each, index_map, None, *separators))
            for each, (index_map, separators) in zip(inputs, layouts, strict=False)
        ]
        pairs = list(zip(outputs, layouts[len(inputs) :], strict=True))
        renumberings = [_renumbering(kernel, index_map, info) for info, (index_map, _) in pairs]
        results = [
            info.replace(shape=each.shape, ndim=-1)
            for info, each in zip(outputs, renumberings, strict=True)
        ]
        call = self.emit(relax.call_tir(callee, moved, results, *value.args[2:]))
        fields = [call] if len(results) == 1 else call
        restored = [
            self._restored(field, each, info, separators)
            for field, each, (info, (_, separators)) in zip(
                fields, renumberings, pairs, strict=True
            )
        ]
        return (
            relax.Tuple(restored)
            if isinstance(value.struct_info, relax.TupleStructInfo)
            else restored[0]
        )

    def _layouts_of(self, kind: str, buffers: Sequence[Any]) -> list[tuple[tir.IndexMap, Any]]:
        """For each buffer, its index map, and its new and its former axis separators."""
        given = self._layouts[kind]
        if len(given) != len(buffers):
            message = f"{kind!r} has {len(buffers)} inputs and outputs, but {len(given)} index maps"
            raise PassError(Diagnostic(message, self.span))
        layouts = []
        for at, (index_map, info) in enumerate(zip(given, buffers, strict=True)):
            new, former = ((each.get(kind) or [None] * len(given))[at] for each in self._separators)
            if callable(index_map):
                index_map, marked = tir.IndexMap.from_func_with_separators(index_map, info.ndim)
                new = new or marked
            layouts.append((index_map, (new or None, former or None)))
        return layouts

    def _restored(
        self, result: Expr, layout: InvertibleIndexMap, wanted: TensorStructInfo, separators: Any
    ) -> Expr:
        point = [tir.Var(f"axis{at}", "int64") for at in range(len(layout.shape))]
        inverse = tir.IndexMap(point, layout.backward(point)[0])
        padded = self.normalize(ops.layout_transform(result, inverse, None, *separators))
        if same_dims(tensor_dims(padded), wanted.dims):
            return padded
        return relax.call_tir(self._cropping_kernel(wanted), [padded], wanted)

    def _cropping_kernel(self, info: TensorStructInfo) -> Expr:
        """Build a kernel that crops its input to the shape of its output, for any sizes."""
        larger, smaller = (
            [tir.Var(f"{name}{axis}", "int64") for axis in range(info.ndim)] for name in "pi"
        )
        source = te.placeholder(larger, info.dtype, "input")
        kernel = te.create_prim_func(
            [source, te.compute(smaller, lambda *at: source[at], "output")]
        )
        kernel = kernel.without_attr("global_symbol").with_attr(_KIND, "remove_pad")
        return self.add_function(kernel, "remove_pad")


def _renumbering(kernel: tir.PrimFunc, index_map: tir.IndexMap, info: Any) -> InvertibleIndexMap:
    return InvertibleIndexMap(kernel, index_map, [tir.Range(0, size) for size in info.dims])
