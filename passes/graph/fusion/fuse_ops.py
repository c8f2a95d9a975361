"""Group the kernel calls that should run as one kernel. `FuseTIR` then makes that kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....analysis.symbolic_vars import leaf_infos, scalar_vars
from ....analysis.variables import graph_parts, used_vars
from ....ir import IRModule, dtype_info, relax, tir, walk
from ....ir.relax import Binding, BindingBlock, Call, DataflowVar, Expr, Fusion, Var
from ....schedule.rules.match_contraction import product_operands
from ...manager import Pass, PassContext, module_pass, pass_factory
from ...rewriter import BindingRewriter, same_dims, tensor_dims
from ..alias_analysis import Aliases
from ..outline import Outliner
from ..parameters.lift_params import liftable_values
from ..simplify.fold_constant import expands_weights
from .fuse_tir import can_inline_kernel
from .partition import Vertex, absorb, partition

_DEFAULT_MAX_DEPTH = 256
_LONGEST_NAME = 80


@pass_factory
def FuseOps(
    fuse_opt_level: int = -1, absorb_transposes: bool = False, weights_apart: bool = False
) -> Pass:
    """Group kernel calls for fusion, moving each group into a private "Primitive" function.

    Kernels are grouped by their "op_pattern", so run `AnnotateTIROpPattern` first. `FuseTIR` then
    makes each group one kernel. The option "relax.FuseOps.max_depth" limits the number of kernels
    in a group.

    Args:
        fuse_opt_level: With 0, nothing is fused. With -1, the level of the `PassContext` applies.
        absorb_transposes: Whether a transpose or a dequantisation joins the product that reads it,
            and an activation the padded convolution that reads it. Their schedules copy their
            operands anyway. A conversion to a wider dtype then joins its user, not its producer.
        weights_apart: Whether to keep the work that `LiftTransformParams` can lift out of the
            groups of other work.

    Examples:
        >>> steps = [passes.LegalizeOps(), passes.AnnotateTIROpPattern(), passes.FuseOps()]
        >>> "fused_matmul_relu" in passes.Sequential(steps)(Layer)
        True
    """

    def transform(mod: IRModule, ctx: PassContext) -> IRModule:
        level = ctx.opt_level if fuse_opt_level == -1 else fuse_opt_level
        if level == 0:
            return mod
        max_size = ctx.config.get("relax.FuseOps.max_depth", _DEFAULT_MAX_DEPTH)
        return _Fuse(mod, max_size, absorb_transposes, weights_apart).rewrite_module()

    return module_pass(transform, 0, "FuseOps")


class _Kernel(NamedTuple):
    pattern: Fusion
    checks: bool = False
    transposes: bool = False
    multiplies: bool = False
    pads: bool = False
    """Whether it begins with a padded copy of its first operand."""
    widens: bool = False
    """Whether it is elementwise, and its result takes more memory than any operand."""

    @property
    def prominence(self) -> tuple[bool, Fusion]:
        return self.checks, self.pattern


_OPAQUE = _Kernel(Fusion.OPAQUE)


def _is_exact_tensor(info: relax.StructInfo) -> bool:
    is_tensor = isinstance(info, relax.TensorStructInfo)
    return is_tensor and isinstance(info.shape, relax.ShapeExpr) and bool(info.dtype)


def _is_plain_input(arg: Expr) -> bool:
    if isinstance(arg, relax.PrimValue):
        return all(var.dtype == "int64" for var in scalar_vars(arg.value))
    return _is_exact_tensor(arg.struct_info)


class _Fuse(BindingRewriter):
    def __init__(
        self, mod: IRModule, max_size: int, absorbs_transposes: bool, weights_apart: bool
    ) -> None:
        super().__init__(mod)
        self._absorbs_transposes = absorbs_transposes
        self._max_size = max_size
        self._aliases = Aliases(mod, weights_apart)
        self._liftable = liftable_values(mod) if weights_apart else set()
        self._outline = Outliner()
        self._after_products: set[Vertex] = set()
        """The products, and the elementwise work on their results."""
        self._kernels: dict[Expr, _Kernel] = {}

    def skips(self, func: relax.Function) -> bool:
        return super().skips(func) or "Primitive" in func.attrs

    def rewrite_function(self, func: relax.Function) -> relax.Function:
        return func if self.skips(func) else super().rewrite_function(func)

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        if isinstance(block, relax.DataflowBlock):
            groups = self._groups(block.bindings)
            if len(groups) < len(block.bindings):
                block = block.replace(bindings=[self._as_one(group) for group in groups])
        return super().rewrite_block(block)

    def _groups(self, bindings: Sequence[Binding]) -> list[list[Binding]]:
        """Partition the bindings into groups, ordered by their last members."""
        vertices: dict[Var, Vertex] = {}
        kernels: dict[Vertex, _Kernel] = {}
        images: set[Vertex | None] = set()
        decoding: list[Vertex] = []
        widening: list[Vertex] = []
        for binding in bindings:
            var, value = binding.var, binding.value
            source = value.tuple_value if isinstance(value, relax.TupleGetItem) else None
            if isinstance(source, Var) and source in vertices and _is_exact_tensor(var.struct_info):
                # Taking a field of a kernel's results is not a separate vertex.
                vertices[var] = vertices[source]
            else:
                kernel = self._kernel_of(binding)
                vertices[var] = self._vertex(binding, kernel, vertices)
                kernels[vertices[var]] = kernel
                if kernel.multiplies:
                    self._after_products.add(vertices[var])
                if isinstance(value, Call) and expands_weights(value, var.struct_info):
                    decoding.append(vertices[var])
                if self._absorbs_transposes and kernel.widens:
                    widening.append(vertices[var])
                if kernel.pads:
                    images.update(map(vertices.get, _first_operand(value)))
            vertices[var].escapes |= not isinstance(var, DataflowVar)
        partition(list(kernels), self._max_size, widening)
        decoders = {each.leader() for each in decoding if each.leader().pattern <= Fusion.INJECTIVE}
        for vertex, kernel in kernels.items() if self._absorbs_transposes else ():
            user = kernels[vertex.dominator] if vertex.dominator else _OPAQUE
            is_lone_transpose = kernel.transposes and vertex.size == 1
            is_activation = user.pads and vertex.pattern <= Fusion.BROADCAST and vertex in images
            if user.multiplies and (is_lone_transpose or is_activation or vertex in decoders):
                absorb(vertex, self._max_size)
        members: dict[Vertex, list[Binding]] = {}
        groups = []
        for binding in bindings:
            vertex = vertices[binding.var]
            if vertex.leader() is not vertex:
                members.setdefault(vertex.leader(), []).append(binding)
            else:
                groups.append([*members.pop(vertex, ()), binding])
        return groups

    def _vertex(self, binding: Binding, kernel: _Kernel, vertices: dict[Var, Vertex]) -> Vertex:
        vertex = Vertex(kernel.pattern, kernel.checks)
        operands, accesses = used_vars(binding), dict[Vertex, Fusion]()
        # Fusion delays a read, which must not move past a write.
        vertex.escapes = self._aliases.may_be_written(*operands)
        for operand in operands:
            if operand in vertices:
                if operand in self._liftable and binding.var not in self._liftable:
                    vertices[operand].escapes = True
                access = vertex.pattern
                if access <= Fusion.BROADCAST:
                    is_whole = same_dims(tensor_dims(operand), tensor_dims(binding.var))
                    access = Fusion.ELEMENTWISE if is_whole else Fusion.BROADCAST
                vertices[operand].users.append((vertex, access))
                accesses[vertices[operand]] = access
        whole = {each for each, access in accesses.items() if access is Fusion.ELEMENTWISE}
        if self._absorbs_transposes and not whole.isdisjoint(self._after_products):
            self._after_products.add(vertex)
            # A scale or a bias that is computed first would keep an epilogue off the tiles.
            for small in accesses.keys() - whole:
                small.escapes = True
        return vertex

    def _kernel_of(self, binding: Binding) -> _Kernel:
        call = binding.value
        if not isinstance(call, Call) or type(call.op) is not relax.CallTIR:
            return _OPAQUE
        callee, inputs, *sizes = call.args
        is_explicit = (
            isinstance(inputs, relax.Tuple)
            and all(map(_is_plain_input, inputs.fields))
            and all(isinstance(each, relax.ShapeExpr) for each in sizes)
            and all(map(_is_exact_tensor, leaf_infos((binding.var.struct_info, call.struct_info))))
        )
        if not is_explicit:
            return _OPAQUE
        if callee not in self._kernels:
            self._kernels[callee] = _describe(self.kernel(callee))
        return self._kernels[callee]

    def _as_one(self, group: Sequence[Binding]) -> Binding:
        last = group[-1]
        if len(group) == 1:
            return last
        calls = [each for each in group if isinstance(each.value, Call)]
        callees: list[Any] = [graph_parts(each.value)[0] for each in calls]
        name = "_".join(["fused", *(each.name_hint.removeprefix("fused_") for each in callees)])
        # Errors and profiles show the line that can fail, or else the most expensive one.
        ranks = [self._kernels[callee].prominence for callee in callees]
        chief = calls[max(reversed(range(len(calls))), key=ranks.__getitem__)]
        span = chief.value.span or chief.span
        function, arguments = self._outline(group, {"Primitive": True})
        callee = self.add_function(function, name[:_LONGEST_NAME])
        call = Call(callee, arguments, struct_info=last.value.struct_info, span=span)
        return last.replace(value=call)


def _first_operand(call: Any) -> Sequence[Any]:
    return call.args[1].fields[:1]


def _describe(func: tir.PrimFunc | None) -> _Kernel:
    if func is None or not can_inline_kernel(func):
        return _OPAQUE
    pattern = func.attrs.get("op_pattern")
    if pattern not in list(Fusion):
        return _OPAQUE
    statements = list(walk(func.body, lambda each: isinstance(each, tir.Stmt)))
    blocks = [each for each in statements if isinstance(each, tir.Block)]
    return _Kernel(
        Fusion(pattern),
        checks=any(isinstance(each, tir.AssertStmt) for each in statements),
        transposes=len(blocks) == 1 and _transposes(blocks[0].body),
        multiplies=any(map(product_operands, blocks)),
        pads=len(blocks) > 1 and not blocks[0].is_reduction and len(blocks[0].reads) == 1,
        widens=pattern <= Fusion.BROADCAST and _widens(func.buffers),
    )


def _widens(buffers: Sequence[tir.Buffer]) -> bool:
    """Whether the last buffer has wider elements than all the others of its shape."""
    *operands, result = buffers
    sizes = [dtype_info(x.dtype).itemsize for x in operands if same_dims(x.shape, result.shape)]
    return bool(sizes) and max(sizes) < dtype_info(result.dtype).itemsize


def _transposes(body: tir.Stmt) -> bool:
    match body:
        case tir.BufferStore(value=tir.BufferLoad() as load):
            return sorted(map(id, body.indices)) == sorted(map(id, load.indices))
        case _:
            return False
