"""Assign each tensor to one of the module's virtual devices."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

from ....analysis.struct_info import is_base_of
from ....analysis.symbolic_vars import leaf_infos
from ....ir import Diagnostic, IRModule, Span, relax, rewrite, structural_equal
from ....ir.relax import Binding, Call, Expr, Function, StructInfo, TensorStructInfo, Var
from ....ir.target import VDevice
from ...manager import Pass, PassError, module_pass, pass_factory
from ...rewriter import (
    BindingRewriter,
    inner_sequences,
    nested_bindings,
    operator_name,
    relax_functions,
    same_items,
)
from ..alias_analysis import leaf_vars
from ..interprocedural.signatures import with_result_deduced, with_signatures

_T = TypeVar("_T")


def RealizeVDevice() -> Pass:
    """Spread the devices that annotations and `R.hint_on_device` name to all connected tensors.

    An operator's operands and its result are on one device, and so are an argument and its
    parameter. Only `R.to_vdevice` crosses from one to another. The hints are then removed.

    Raises:
        PassError: If a tensor would be on two devices, or a hint names none of the module's.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        devices = _Devices(mod)
        placed = _Place(mod, devices).rewrite_module()
        return with_signatures(mod, {n: f for n, f in placed.items() if f is not mod[n]})

    return module_pass(transform, 0, "RealizeVDevice")


@pass_factory
def UpdateVDevice(new_vdevice: VDevice | None = None, index: int = 0) -> Pass:
    """Replace one of the module's virtual devices, in its list and wherever it is named.

    Args:
        new_vdevice: The device that takes its place.
        index: Its position in the module's global info "vdevice".

    Raises:
        PassError: If no device is given, or the module has none at `index`.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        known = mod.global_infos.get("vdevice", ())
        if not isinstance(new_vdevice, VDevice) or not 0 <= index < len(known):
            raise PassError(f"give a VDevice, and the index of one of the module's {len(known)}")

        def replaced(node: Any) -> Any:
            is_old = isinstance(node, VDevice) and structural_equal(node, known[index])
            return new_vdevice if is_old else None

        return rewrite(mod, before=replaced)

    return module_pass(transform, 0, "UpdateVDevice")


class _Devices:
    """Groups a module's variables by device. A function is in the group of its result."""

    def __init__(self, mod: IRModule) -> None:
        self._mod = mod
        self._parents: dict[Expr, Expr] = {}
        self._known: dict[Expr, VDevice] = {}
        self._values: dict[Expr, Expr] = {}
        for _, func in relax_functions(mod):
            for binding in nested_bindings(func.body):
                self._read(binding)
            self._read_signature(func)

    def of(self, member: Expr) -> VDevice | None:
        return self._known.get(self._root(member))

    def _root(self, member: Expr) -> Expr:
        while (parent := self._parents.get(member, member)) is not member:
            self._parents[member] = self._parents.get(parent, parent)
            member = self._parents[member]
        return member

    def _pin(self, member: Expr, device: VDevice | None, span: Span | None) -> None:
        if device is None:
            return
        known = self._known.setdefault(self._root(member), device)
        if not structural_equal(known, device):
            message = f"a tensor would be on two devices: {_name(known)} and {_name(device)}"
            raise PassError(Diagnostic(message, span, help="move it with R.to_vdevice"))

    def _join(self, member: Expr, other: Expr, span: Span | None) -> None:
        ours, theirs = self._root(member), self._root(other)
        if ours is not theirs:
            self._parents[theirs] = ours
            self._pin(ours, self._known.pop(theirs, None), span)

    def _join_with(self, member: Expr, leaf: Expr, span: Span | None) -> None:
        """Unify devices.

        The fields of a tuple literal may differ, unless one value uses them all.
        """
        value = self._values.get(leaf, leaf)
        for var in leaf_vars([value]):
            if var in self._values:
                self._join_with(member, var, span)
            elif _tensors(var.struct_info):
                self._join(member, var, span)

    def _annotate(self, member: Expr, info: StructInfo, span: Span | None) -> None:
        stated = [each.vdevice for each in _tensors(info)]
        if len(stated) == 1 or all(each is stated[0] for each in stated):
            self._pin(member, stated[0] if stated else None, span)

    def _read_signature(self, func: Function) -> None:
        for param in func.params:
            self._annotate(param, param.struct_info, param.span)
        if isinstance(func.ret_struct_info, TensorStructInfo):
            self._annotate(func, func.ret_struct_info, func.span)
            self._join_with(func, func.body.body, func.span)

    def _read(self, binding: Binding) -> None:
        var, value, span = binding.var, binding.value, binding.span or binding.value.span
        if isinstance(value, relax.Tuple):
            self._values[var] = value
            return
        if isinstance(value, Function):
            return self._read_signature(value)
        self._annotate(var, var.struct_info, span)
        if operator_name(value) == "hint_on_device":
            self._pin(var, self._hinted(value, span), span)
        for member, leaf in self._connections(var, value):
            self._join_with(member, leaf, span)

    def _connections(self, var: Var, value: Expr) -> Iterator[tuple[Expr, Expr]]:
        match value:
            case relax.TupleGetItem():
                source = self._values.get(value.tuple_value, value.tuple_value)
                yield var, source[value.index] if isinstance(source, relax.Tuple) else source
            case Call(op=relax.GlobalVar() as name) if isinstance(self._mod[name], Function):
                yield from zip(self._mod[name].params, value.args, strict=True)
                if isinstance(var.struct_info, TensorStructInfo):
                    yield self._mod[name], var
            case Call() if operator_name(value) not in ("", "to_vdevice", "call_pure_packed"):
                yield from ((var, arg) for arg in value.args if _tensors(var.struct_info))
            case relax.If():
                yield from ((var, branch.body) for branch in inner_sequences(value))
            case Var():
                yield var, value

    def _hinted(self, hint: Any, span: Span | None) -> VDevice:
        wanted, scope = hint.attrs.dst_vdevice, hint.attrs.memory_scope
        if isinstance(wanted, VDevice):
            return wanted
        kind, _, number = str(wanted).partition(":")
        kind = "llvm" if kind == "cpu" else kind
        for device in self._mod.global_infos.get("vdevice", ()):
            own = device.target.kind, str(device.vdevice_id), device.memory_scope
            if own == (kind, number or "0", scope):
                return device
        message = f"the module has no virtual device for the hint {wanted!r}"
        raise PassError(Diagnostic(message, span, help="list it in I.module_global_infos"))


def _name(device: VDevice) -> str:
    return f"{device.target.kind}:{device.vdevice_id}"


def _tensors(info: StructInfo) -> list[TensorStructInfo]:
    return [each for each in leaf_infos(info) if isinstance(each, TensorStructInfo)]


def _on(device: VDevice | None, info: _T) -> _T:
    """Place each tensor of `info` that has no device on `device`."""

    def placed(node: Any) -> Any:
        if isinstance(node, TensorStructInfo):
            return node.replace(vdevice=device) if node.vdevice is None else node
        return None if isinstance(node, relax.TupleStructInfo) else node

    return info if device is None else rewrite(info, before=placed)


class _Place(BindingRewriter):
    def __init__(self, mod: IRModule, devices: _Devices) -> None:
        super().__init__(mod)
        self._devices = devices

    def skips(self, func: Function) -> bool:
        return False

    def _moved(self, var: Var, info: StructInfo) -> Var:
        if info is not var.struct_info:
            self.replace_uses(var, moved := var.replace(struct_info=info), deduces=False)
            return moved
        return var

    def rewrite_function(self, func: Function) -> Function:
        params = [self._moved(p, _on(self._devices.of(p), p.struct_info)) for p in func.params]
        result = super().rewrite_function(func)
        info = _on(self._devices.of(func), func.ret_struct_info)
        if result is func and info is func.ret_struct_info and same_items(params, func.params):
            return func
        if isinstance(info, relax.TupleStructInfo) and is_base_of(
            info, result.body.body.struct_info
        ):
            return with_result_deduced(result.replace(params=params))
        body = result.body.replace(struct_info=info)
        return result.replace(params=params, body=body, ret_struct_info=info)

    def rewrite_binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        device = self._devices.of(var)
        if isinstance(value, Call) and operator_name(value) == "hint_on_device":
            value = value.args[0]
        elif isinstance(value, Call) and device is not None:
            value = value.replace(
                sinfo_args=_on(device, value.sinfo_args), struct_info=_on(device, value.struct_info)
            )
        is_packing = isinstance(value, relax.Tuple) and not structural_equal(
            value.struct_info, var.struct_info
        )
        info = value.struct_info if is_packing else _on(device, var.struct_info)
        changes: dict[str, Any] = {"var": self._moved(var, info), "value": value}
        if isinstance(binding, relax.MatchCast):
            changes["struct_info"] = _on(device, binding.struct_info)
        is_same = all(new is getattr(binding, name) for name, new in changes.items())
        self.keep(binding if is_same else binding.replace(**changes))
