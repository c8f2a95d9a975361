"""Print struct info, and the symbolic sizes inside it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..ir import Node, VDevice, find_all, relax, structural_equal, tir
from . import attributes, scalars
from .context import Context, markable
from .doc import Doc, call, list_of, tuple_of
from .line_breaking import flat_text
from .literals import quoted


@contextmanager
def signature(context: Context) -> Iterator[dict[int, Node]]:
    """Quote the sizes that first appear inside this block. Yield those sizes, by `id`."""
    outer = context.quoted_sizes
    introduced = context.quoted_sizes = dict(outer or {})
    yield introduced
    context.quoted_sizes = outer


def size(context: Context, expr: tir.PrimExpr) -> Doc:
    """Print `expr` where a bare integer is read as an int64."""
    if type(expr) is tir.IntImm and expr.dtype == "int64":
        return context.mark(expr, str(expr.value))
    introduced = context.quoted_sizes
    if introduced is None or context.readable:
        return scalars.scalar(context, expr)
    variables = find_all(expr, tir.Var)
    introduced.update((id(var), var) for var in variables if context.names.get(var) is None)
    doc = scalars.scalar(context, expr)
    if any(id(var) in introduced for var in variables):
        return context.mark(expr, quoted(flat_text(doc)))
    return doc


def sizes(context: Context, exprs: tuple[tir.PrimExpr, ...]) -> list[Doc]:
    return [size(context, expr) for expr in exprs]


@markable
def struct_info(context: Context, info: relax.StructInfo) -> Doc:
    R = context.R
    match info:
        case relax.TensorStructInfo():
            return _tensor(context, info)
        case relax.TupleStructInfo():
            fields = [struct_info(context, each) for each in info.fields]
            return call(f"{R}.Tuple", *fields) if fields else f"{R}.Tuple"
        case relax.ShapeStructInfo():
            if info.values is None:
                return f"{R}.Shape(ndim={info.ndim})"
            return call(f"{R}.Shape", list_of(sizes(context, info.values)))
        case relax.PrimStructInfo():
            return _prim(context, info)
        case relax.FuncStructInfo():
            return _callable(context, info)
        case relax.ObjectStructInfo():
            return f"{R}.{context.dialect.any_value}"
        case _:
            return attributes.by_fields(context, info)


def _tensor(context: Context, info: relax.TensorStructInfo) -> Doc:
    arguments: list[Doc] = []
    if isinstance(info.shape, relax.ShapeExpr):
        arguments.append(context.mark(info.shape, tuple_of(sizes(context, info.shape.values))))
    elif info.shape is not None:
        arguments.append(context.nested(info.shape))
    if info.dtype:
        arguments.append(f'dtype="{info.dtype}"')
    if info.ndim != -1 and not isinstance(info.shape, relax.ShapeExpr):
        arguments.append(f"ndim={info.ndim}")
    name = f"{context.R}.Tensor"
    if info.vdevice is not None:
        return call(name, *arguments, vdevice=virtual_device(context, info.vdevice))
    return call(name, *arguments) if arguments else name


def virtual_device(context: Context, device: VDevice) -> Doc:
    """A device of the module as "kind:index:scope", and any other in full."""
    known = context.module.global_infos.get("vdevice", ()) if context.module else ()
    known, kind = known if isinstance(known, tuple) else (), device.target.kind
    alike = [each for each in known if isinstance(each, VDevice) and each.target.kind == kind]
    for index, each in enumerate(alike):
        if structural_equal(each, device):
            return context.mark(device, quoted(f"{kind}:{index}:{device.memory_scope}"))
    return attributes.value(context, device)


def _prim(context: Context, info: relax.PrimStructInfo) -> Doc:
    if info.value is None:
        if context.dialect.extended:
            return f"{context.R}.Prim({quoted(info.dtype)})"
        return scalars.type_name(context, info.dtype)
    context.extension("R.Prim(value=...)", info)
    if info.dtype == "int64":
        return call(f"{context.R}.Prim", value=size(context, info.value))
    return call(f"{context.R}.Prim", quoted(info.dtype), value=size(context, info.value))


def _callable(context: Context, info: relax.FuncStructInfo) -> Doc:
    name = f"{context.R}.Callable"
    derive_func = None if info.derive_func is None else quoted(info.derive_func)
    if info.params is None:
        anything = isinstance(info.ret, relax.ObjectStructInfo)
        result = None if anything else struct_info(context, info.ret)
        return call(name, ret=result, purity=str(info.purity), derive_func=derive_func)
    outer, declared = context.quoted_sizes or {}, len(context.declarations)
    with signature(context) as introduced:
        params = tuple_of([struct_info(context, each) for each in info.params])
        result = struct_info(context, info.ret)
    own = introduced.keys() - outer.keys()
    for key in own:
        context.names.forget(introduced[key])
    context.declarations[declared:] = [
        (var, doc)
        for var, doc in context.declarations[declared:]
        if not (id(var) in own and _needs_no_declaration(var))
    ]
    return call(name, params, result, str(info.purity), derive_func=derive_func)


def _needs_no_declaration(var: Node) -> bool:
    """Whether a name in quotes stands for such a variable without a declaration."""
    return isinstance(var, tir.Var) and var.dtype == "int64" and scalars.is_plain(var)
