"""Mark the statements that run on the device, and split them off into separate kernels."""

from __future__ import annotations

from itertools import count, groupby
from typing import Any

from ....ir import GlobalVar, IRModule, Target, as_target, children, find_all, rewrite, tir
from ....ir.target import TargetLike
from ....ir.tir.external_kernel import external_kernel_calls
from ...manager import Pass, module_pass, pass_factory
from ..rewriting import (
    body_pass,
    defined_in,
    fresh_copy,
    map_statements,
    walk_code,
    walk_statements,
)
from .launches import (
    DEVICE_KINDS,
    IS_KERNEL,
    LAUNCHES_ON,
    in_device_scope,
    is_device_scope,
    is_region,
    unsupported,
)
from .verify_limits import device_limits, within_grid_limits


def DecorateDeviceScope() -> Pass:
    """Mark each function's whole body as device code, for accelerators without threads."""

    def decorate(func: tir.PrimFunc) -> tir.Stmt:
        return func.body if is_device_scope(func.body) else in_device_scope(func.body)

    return body_pass("DecorateDeviceScope", decorate)


def AnnotateDeviceRegions() -> Pass:
    """Mark memory accesses outside any thread-bound loop as single-threaded device code."""

    def annotate(func: tir.PrimFunc) -> tir.Stmt:
        return (
            func.body if func.attrs.get(IS_KERNEL) else _annotate(_with_own_tables(func.body, []))
        )

    return body_pass("AnnotateDeviceRegions", annotate)


def _with_own_tables(body: tir.Stmt, outer: list[tir.Stmt]) -> tir.Stmt:
    """Give each kernel its own copy of the constant tables that the host's code defines."""
    parts, tables, result = tir.statements(body), list(outer), []
    for position, part in enumerate(parts):
        pointers = {each.buffer_var for each in tables if isinstance(each, tir.AllocateConst)}
        uses_table = bool(pointers) and not pointers.isdisjoint(find_all(part, tir.Var))
        if isinstance(part, tir.AllocateConst) or (uses_table and isinstance(part, tir.DeclBuffer)):
            tables.append(part)
        elif _has_region(part) and not is_region(part) and not _header_touches_memory(part):
            result.append(map_statements(part, lambda inner: _with_own_tables(inner, tables)))
        elif not uses_table:
            result.append(part)
        elif is_region(part) or not (isinstance(part, tir.Bind) or find_all(part, tir.Return)):
            result.append(in_device_scope(fresh_copy(tir.seq([*tables, part]))))
        else:
            return tir.seq([*result, fresh_copy(tir.seq([*tables, *parts[position:]]))])
    return tir.seq(result)


def _header_touches_memory(stmt: tir.Stmt) -> bool:
    return _touches_memory([part for part in children(stmt) if not isinstance(part, tir.Stmt)])


def _touches_memory(root: Any) -> bool:
    nodes = list(walk_code(root))
    addressed = {n.args[0] for n in nodes if isinstance(n, tir.Call) and n.op == "address_of"}
    return any(
        isinstance(n, (tir.BufferLoad, tir.BufferStore)) and n not in addressed for n in nodes
    )


def _has_region(root: tir.Stmt) -> bool:
    return any(map(is_region, walk_statements(root)))


def _annotate(body: tir.Stmt) -> tir.Stmt:
    parts, result = list(tir.statements(body)), []
    # If only the device can compute a value or decide a `return`, later statements run there too.
    for position, part in enumerate(parts):
        decides = isinstance(part, tir.Bind) or (
            find_all(part, tir.Return) and not _has_region(part)
        )
        if isinstance(part, tir.AllocateConst) or (decides and _touches_memory(part)):
            parts[position:] = [in_device_scope(tir.seq(parts[position:]))]
            break
    for alone, group in groupby(parts, lambda s: not _has_region(s) and _touches_memory(s)):
        run = list(group)
        result += [in_device_scope(tir.seq(run))] if alone else map(_annotate_inside, run)
    return tir.seq(result)


def _annotate_inside(stmt: tir.Stmt) -> tir.Stmt:
    if is_region(stmt):
        return stmt
    if _header_touches_memory(stmt):
        return in_device_scope(stmt)
    return map_statements(stmt, _annotate)


@pass_factory
def SplitHostDevice(target: TargetLike | None = None) -> Pass:
    """Move each device scope and outermost thread-bound loop into a device kernel, and call it.

    A grid that may exceed the device's limits is launched in pieces.

    Args:
        target: The device, for functions that have no "target" attribute.
    """

    def split(mod: IRModule, ctx: Any) -> IRModule:
        taken, changed = set(mod), {}
        for name, func in mod.items():
            if isinstance(func, tir.PrimFunc) and not func.attrs.get(IS_KERNEL):
                own = func.attrs.get("target")
                on_device = isinstance(own, Target) and own.kind in DEVICE_KINDS
                device = own if on_device or target is None else as_target(target)
                changed |= _split(name, func, device, taken)
        return mod.with_functions(changed)

    return module_pass(split, name="tir.SplitHostDevice")


def _split(
    name: str, func: tir.PrimFunc, target: Target | None, taken: set[str]
) -> dict[str, tir.PrimFunc]:
    kernels: dict[str, tir.PrimFunc] = {}
    sizes = set(find_all([buffer.shape for buffer in func.buffers], tir.Var))

    def limited(stmt: tir.Stmt) -> tir.Stmt:
        if not is_region(stmt) or target is None:
            return map_statements(stmt, limited)
        return within_grid_limits(stmt, device_limits(target.options))

    def visit(stmt: tir.Stmt) -> tir.Stmt:
        if not is_region(stmt):
            if isinstance(stmt, tir.For) and tir.is_const(stmt.min, 0) and stmt.step is None:
                sizes.add(stmt.loop_var)
            return map_statements(stmt, visit)
        names = (f"{name}_kernel{f'_{number}' * (number > 0)}" for number in count())
        kernel_name = next(each for each in names if each not in taken)
        taken.add(kernel_name)
        kernels[kernel_name], arguments = _kernel(stmt, sizes, target)
        call = tir.Call("void", GlobalVar(kernel_name), arguments, span=stmt.span)
        return tir.Evaluate(call, span=stmt.span)

    launcher = func.with_body(visit(limited(func.body)))
    if target is not None:
        launcher = launcher.with_attr(LAUNCHES_ON, target.kind)
    return {name: launcher, **kernels} if kernels or _passes_pointers(func) else {}


def _passes_pointers(func: tir.PrimFunc) -> bool:
    """Whether `func` calls external kernels, or prim_funcs that may be launchers themselves."""
    return bool(find_all(func.body, GlobalVar) or external_kernel_calls(func.body))


def _kernel(
    region: tir.Stmt, sizes: set[tir.Var], target: Target | None
) -> tuple[tir.PrimFunc, list[tir.Var]]:
    """Outline `region` into a kernel, and return that and its arguments. No size is negative."""
    body = region.body if is_device_scope(region) else region
    for stmt in walk_statements(body):
        if isinstance(stmt, tir.Return) and stmt.value is not None:
            raise unsupported("code on a device cannot return a value", stmt)
    inner = defined_in(body) | {each.var for each in find_all(body, tir.Let)}
    views = [each for each in find_all(body, tir.Buffer) if each not in inner]
    arguments = [var for var in find_all(body, tir.Var) if var not in inner]
    fresh = {
        var: var.replace(is_size_var=True) if var in sizes else var.replace() for var in arguments
    }
    body = rewrite(tir.seq([*map(tir.DeclBuffer, views), body]), before=fresh.get)
    attrs: dict[str, Any] = {IS_KERNEL: True}
    if target is not None:
        attrs["target"] = target.replace(host=None)
    return tir.PrimFunc(list(fresh.values()), body, attrs=attrs, span=region.span), arguments
