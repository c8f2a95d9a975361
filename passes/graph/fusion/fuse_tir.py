"""Turn each "Primitive" function of kernel calls into one kernel.

The kernel holds its parts' loop nests in order, with a buffer for each intermediate.
Inlining them into one another is a schedule's job.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ....analysis.arith import mark_wrapping, simplify
from ....analysis.struct_info import same_value
from ....analysis.symbolic_vars import (
    definable_tir_vars_in_struct_info,
    leaf_infos,
    match_symbolic_vars,
)
from ....analysis.variables import walk_graph
from ....ir import IRModule, Node, Variable, find_all, map_children, relax, rewrite, tir, walk
from ....ir.relax import Call, Expr, Function, Var
from ....ir.relax.core_calls import output_tensors
from ....ir.structural import structural_digest
from ...loop.rewriting import is_stable
from ...loop.schedule_status import is_check
from ...manager import Pass, module_pass
from ...rewriter import BindingRewriter, relax_functions
from ..alias_analysis import leaf_vars
from ..simplify.dead_code import without_orphans
from ..symbolic_sizes import substitute_sizes


def FuseTIR() -> Pass:
    """Replace each call of a "Primitive" function, as `FuseOps` makes, with a call of one kernel.

    A group that writes an argument in place becomes a `call_tir_inplace`. A public one keeps
    its name and its signature, and calls its kernel.

    Examples:
        >>> steps = [passes.LegalizeOps(), passes.AnnotateTIROpPattern(), passes.FuseOps()]
        >>> mod = passes.FuseTIR()(passes.Sequential(steps)(Layer))
        >>> type(mod["fused_matmul_relu"]).__name__
        'PrimFunc'
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        kernels = {
            name: kernel
            for name, func in relax_functions(mod)
            if _is_group(func) and (kernel := _fused_kernel(func, mod)) is not None
        }
        if kernels:
            for name in _unfusable_groups(mod, kernels):
                del kernels[name]
        if not kernels:
            return mod
        return without_orphans(mod, _CallKernels(mod, kernels).rewrite_module())

    return module_pass(transform, 0, "FuseTIR")


def can_inline_kernel(func: tir.PrimFunc) -> bool:
    """Whether a kernel's body stays correct with other dense buffers for its parameters."""
    if func.attrs.get("tir.is_scheduled"):
        return False
    if any(b.strides or b.elem_offset is not None or b.scope() != "global" for b in func.buffers):
        return False
    statements = walk(func.body, lambda each: isinstance(each, tir.Stmt))
    return not any(isinstance(each, tir.Return) for each in statements)


def _is_group(func: Function) -> bool:
    return bool(func.attrs.get("Primitive")) and "Codegen" not in func.attrs


class _FusedKernel(NamedTuple):
    group: Function
    func: tir.PrimFunc
    sizes: list[tir.Var]
    """The group's symbolic sizes that the kernel takes as scalars."""
    reused: list[int]
    """For each result, then each other written input, the index of the input it reuses, or -1."""

    @property
    def writes_inputs(self) -> bool:
        return max(self.reused) >= 0

    def scalars(self, call: Call) -> list[tir.PrimExpr] | None:
        """The values of `sizes` in a call of the group; None if it cannot be a `call_tir`."""
        outputs = leaf_infos(call.struct_info)
        if not all(isinstance(o, relax.TensorStructInfo) and o.dims is not None for o in outputs):
            return None
        if self.writes_inputs and len(set(given := [*leaf_vars(call.args)])) < len(given):
            # One kernel cannot write two arguments that overlap.
            return None
        if not self.sizes:
            return []
        patterns = [param.struct_info for param in self.group.params]
        values = match_symbolic_vars(patterns, [arg.struct_info for arg in call.args])
        return [values[size] for size in self.sizes] if values.keys() >= set(self.sizes) else None


def _unfusable_groups(mod: IRModule, kernels: dict[str, _FusedKernel]) -> list[str]:
    """Find the groups that are passed as values, or called with too little struct info."""
    others: Counter[str] = Counter()
    for _, func in relax_functions(mod):
        for node in walk_graph(func):
            if isinstance(node, relax.GlobalVar):
                others[node.name_hint] += 1
            elif isinstance(node, Call) and isinstance(node.op, relax.GlobalVar):
                name = node.op.name_hint
                others[name] -= name in kernels and kernels[name].scalars(node) is not None
    return [name for name in kernels if others[name]]


class _NotFusable(Exception):
    """A group holds something that cannot be part of a kernel."""


def _fused_kernel(group: Function, mod: IRModule) -> _FusedKernel | None:
    try:
        return _Concatenation(group, mod).finish()
    except _NotFusable:
        return None


def _flat(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in _flat(each)] if type(value) is tuple else [value]


class _Concatenation:
    """Concatenates a group's kernels. A tensor maps to a buffer, and a tuple to a Python tuple."""

    def __init__(self, group: Function, mod: IRModule) -> None:
        self._group, self._mod = group, mod
        defined = definable_tir_vars_in_struct_info([p.struct_info for p in group.params])
        self._sizes = {var: var.replace() for var in defined}
        self._values: dict[Expr, Any] = {}
        self._computed: list[tir.Buffer] = []
        self._written: set[tir.Buffer] = set()
        self._read_late: set[tir.Buffer] = set()
        """The buffers passed to kernels that run after one has written an input of the group."""
        self._prologue: list[tir.Stmt] = []
        self._body: list[tir.Stmt] = []
        self._name_counts: dict[tuple[type, str], int] = {}

    def finish(self) -> _FusedKernel:
        inputs = []
        for param in self._group.params:
            if not isinstance(param.struct_info, (relax.ShapeStructInfo, relax.PrimStructInfo)):
                self._values[param] = self._buffers(param.struct_info, param.name_hint)
                inputs += _flat(self._values[param])
        for binding in self._group.body.bindings:
            if isinstance(binding, relax.MatchCast):
                raise _NotFusable
            self._values[binding.var] = self._value(binding.value, binding.var.name_hint)
        result = self._value(self._group.body.body)
        outputs = list(result) if type(result) is tuple else [result]
        made = self._written.union(self._computed)
        if not outputs or len(made.intersection(outputs)) < len(outputs):
            raise _NotFusable
        # If such an input overlapped the written one, the fused kernel would read its old values.
        if (self._read_late - self._written).intersection(inputs):
            raise _NotFusable
        changed = [each for each in inputs if each in self._written and each not in outputs]
        reused = [inputs.index(each) if each in inputs else -1 for each in (*outputs, *changed)]
        intermediates = [tir.AllocBuffer(each) for each in self._computed if each not in outputs]
        body = tir.seq([*intermediates, *self._prologue, *self._body])
        buffers = [*inputs, *(each for each in outputs if each not in inputs)]
        whole_axes = {size for buffer in buffers for size in buffer.shape}
        sizes = [outer for outer, inner in self._sizes.items() if inner not in whole_axes]
        if sizes:
            used = set(find_all((buffers, body), tir.Var))
            sizes = [outer for outer in sizes if self._sizes[outer] in used]
        params = [*buffers, *(self._sizes[outer] for outer in sizes)]
        attrs = {"tir.noalias": True} if self._written.isdisjoint(inputs) else {}
        func = tir.PrimFunc(params, body, attrs=attrs, span=self._group.span)
        return _FusedKernel(self._group, func, sizes, reused)

    def _unique(self, kind: type, name: str) -> str:
        while (count := self._name_counts.get((kind, name))) is not None:
            self._name_counts[kind, name] = count + 1
            name = f"{name}_{count + 1}"
        self._name_counts[kind, name] = 0
        return name

    def _buffers(self, info: relax.StructInfo, name: str) -> Any:
        if isinstance(info, relax.TupleStructInfo):
            return tuple(self._buffers(field, name) for field in info.fields)
        if not isinstance(info, relax.TensorStructInfo) or info.dims is None or not info.dtype:
            raise _NotFusable
        shape = substitute_sizes(info.dims, self._sizes)
        return tir.decl_buffer(shape, info.dtype, self._unique(tir.Buffer, name))

    def _value(self, expr: Expr, name: str = "") -> Any:
        match expr:
            case Var() if expr in self._values:
                return self._values[expr]
            case relax.Tuple():
                return tuple(map(self._value, expr.fields))
            case relax.TupleGetItem():
                return self._value(expr.tuple_value)[expr.index]
            case Call() if type(expr.op) in (relax.CallTIR, relax.CallTIRInplace):
                return self._call(expr, name)
        match expr.struct_info:
            case relax.ShapeStructInfo(values=tuple() as known):
                return substitute_sizes(known, self._sizes)
            case relax.PrimStructInfo(value=tir.PrimExpr() as known):
                return substitute_sizes(known, self._sizes)
        raise _NotFusable

    def _call(self, call: Call, name: str) -> Any:
        callee, *operands = call.args
        kernel = self._mod[callee] if isinstance(callee, relax.GlobalVar) else None
        if not isinstance(kernel, tir.PrimFunc) or not can_inline_kernel(kernel):
            raise _NotFusable
        inputs, *sizes = map(self._value, operands)
        infos = output_tensors(call)
        reused = getattr(call.op, "inplace_indices", [-1] * len(infos))
        outputs = [
            self._buffers(info, name) if index == -1 else inputs[index]
            for info, index in zip(infos, reused, strict=True)
        ]
        new = [output for output, index in zip(outputs, reused, strict=True) if index == -1]
        if self._written.difference(self._computed):
            self._read_late.update(each for each in inputs if isinstance(each, tir.Buffer))
        self._computed += new
        self._written.update(inputs[index] for index in reused if index != -1)
        self._inline(kernel, [*inputs, *new, *_flat(tuple(sizes))])
        return tuple(outputs) if isinstance(call.struct_info, relax.TupleStructInfo) else outputs[0]

    def _inline(self, kernel: tir.PrimFunc, arguments: Sequence[Any]) -> None:
        bound, conditions = _bind_parameters(kernel.params, arguments)
        for size, actual in conditions:
            expected = substitute_sizes(size, bound)
            if not same_value(tir.cast(expected, "int64"), actual):
                message = "a tensor does not have the shape that its kernel declares"
                self._body.append(tir.AssertStmt(expected == actual, message))
        sizes_changed = any(
            isinstance(old, tir.Var) and not isinstance(new, tir.Var) for old, new in bound.items()
        )

        def before(old: Node) -> Node | None:
            return bound.get(old) if isinstance(old, Variable) else None

        def after(new: Node) -> Node:
            # The same kernel may be inlined twice, so each copy gets new variables and buffers.
            if isinstance(new, tir.Buffer):
                return new.replace(name=self._unique(tir.Buffer, new.name))
            if isinstance(new, tir.Block):
                return new.replace(name_hint=self._unique(tir.Block, new.name_hint))
            if sizes_changed and isinstance(new, (tir.For, tir.Range)):
                return map_children(new, _simplified)
            return new.replace() if isinstance(new, tir.Var) else new

        body, is_leading = (mark_wrapping(kernel) if sizes_changed else kernel).body, True
        for stmt in tir.statements(rewrite(body, before=before, after=after)):
            # Checks of sizes go first too, since one between two stages would prevent their fusion.
            checks_sizes = is_check(stmt) and is_stable(stmt)
            is_leading = is_leading and (isinstance(stmt, tir.AllocBuffer) or checks_sizes)
            (self._prologue if is_leading else self._body).append(stmt)


def _simplified(node: Node) -> Node:
    return simplify(node) if isinstance(node, tir.BinaryOp) else node


def _bind_parameters(
    params: Sequence[tir.Buffer | tir.Var], arguments: Sequence[Any]
) -> tuple[dict[Any, Any], list[tuple[tir.PrimExpr, tir.PrimExpr]]]:
    """Map a kernel's variables to one call's arguments, and list the sizes that must be equal."""
    bound: dict[Any, Any] = {}
    conditions = []

    def match(size: tir.PrimExpr, actual: tir.PrimExpr) -> None:
        if isinstance(size, tir.Var) and size not in bound:
            bound[size] = tir.cast(actual, size.dtype)
        else:
            conditions.append((size, actual))

    if len(params) != len(arguments):
        raise _NotFusable
    for param, argument in zip(params, arguments, strict=True):
        if isinstance(param, tir.Var) and isinstance(argument, tir.PrimExpr):
            match(param, argument)
        elif isinstance(param, tir.Buffer) and isinstance(argument, tir.Buffer):
            if param.dtype != argument.dtype or len(param.shape) != len(argument.shape):
                raise _NotFusable
            bound[param], bound[param.data] = argument, argument.data
            for size, actual in zip(param.shape, argument.shape, strict=True):
                match(size, actual)
        else:
            raise _NotFusable
    return bound, conditions


def _as_single_call(name: str, group: Function) -> Function:
    """Rewrite a public group as a function of one call, which then becomes its kernel's call."""
    info = group.body.body.struct_info
    result = Var("gv", info, span=group.span)
    call = Call(relax.GlobalVar(name), group.params, struct_info=info, span=group.span)
    block = relax.DataflowBlock([relax.VarBinding(result, call, span=group.span)])
    return group.replace(body=relax.SeqExpr([block], result, info)).without_attr("Primitive")


class _CallKernels(BindingRewriter):
    def __init__(self, mod: IRModule, kernels: dict[str, _FusedKernel]) -> None:
        functions = {
            name: kernel.func if kernel.group.is_private else _as_single_call(name, kernel.group)
            for name, kernel in kernels.items()
        }
        super().__init__(mod.with_functions(functions))
        self._kernels = kernels
        self._callees: dict[bytes, relax.GlobalVar] = {}

    def skips(self, func: Function) -> bool:
        return False

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        if not isinstance(value, Call) or not isinstance(value.op, relax.GlobalVar):
            return value
        kernel = self._kernels.get(value.op.name_hint)
        if kernel is None:
            return value
        inputs = [tensor for arg in value.args for tensor in self._tensors(arg)]
        callee = self._callee(value.op.name_hint, kernel)
        call = relax.call_tir(callee, inputs, value.struct_info, kernel.scalars(value) or None)
        if not kernel.writes_inputs:
            return call
        call = call.replace(op=relax.CallTIRInplace(tuple(kernel.reused)))
        outputs = output_tensors(call)
        changed = [inputs[index].struct_info for index in kernel.reused[len(outputs) :]]
        if not changed:
            return call
        # An in-place call must list every tensor that it writes among its results.
        results = self.emit(call.replace(sinfo_args=[relax.TupleStructInfo([*outputs, *changed])]))
        is_tuple = isinstance(value.struct_info, relax.TupleStructInfo)
        return relax.Tuple([*results][: len(outputs)]) if is_tuple else results[0]

    def _callee(self, name: str, kernel: _FusedKernel) -> relax.GlobalVar:
        """Return the kernel to call. Equal groups share the kernel of the first."""
        digest = structural_digest(kernel.func)
        if digest not in self._callees:
            if not kernel.group.is_private:
                name = self.builder.get_unique_name(f"{name}_kernel")
                self.builder.update_func(name, kernel.func)
            self._callees[digest] = relax.GlobalVar(name)
        return self._callees[digest]

    def _tensors(self, arg: Expr) -> list[Expr]:
        if isinstance(arg.struct_info, relax.TupleStructInfo):
            return [tensor for field in arg for tensor in self._tensors(field)]
        return [arg] if isinstance(arg.struct_info, relax.TensorStructInfo) else []
