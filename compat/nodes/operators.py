"""TVM's `Op`. In Weft an operator holds its attributes, and an intrinsic is its name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ... import ops
from ...ir import IRError, node, relax, tir
from ..facade import facade
from ..members import extends, is_current, lend
from .values import DictAttrs

_LEVELS = ("relax", "tir", "tirx")

_registered: dict[tuple[str, str], tuple[int, Any]] = {}
"""By an operator's name and a key, the priority and the value that a program has set."""


def _own_name(op: Any) -> str:
    level, _, name = op.name.partition(".")
    return name if isinstance(op, _NamedOperator) and level in _LEVELS else op.name


def _gradient(op: Any) -> Callable[..., Any] | None:
    def gradient(orig_var: Any, orig_call: relax.Call, output_grad: Any, ctx: Any) -> list[Any]:
        found = getattr(orig_call.op, "gradient")(output_grad, *orig_call.args)  # noqa: B009
        pairs = zip(found, orig_call.args, strict=False)
        return [ops.grad.no_grad(arg) if each is None else each for each, arg in pairs]

    return None if op.gradient is relax.Operator.gradient else gradient


_NATIVE_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "FPrimalGradient": _gradient,
    "FPurity": lambda op: op.pure,
    "TOpPattern": lambda op: op.fusion,
}


@extends(relax.Operator)
class _Op:
    """What both an operator and its bare name have. All operators of one name are equal."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Op) and _own_name(self) == _own_name(other)

    def __hash__(self) -> int:
        return hash(_own_name(self))

    same_as = __eq__

    def get_attr(self, attr_name: str) -> Any:
        name = _own_name(self)
        if (name, attr_name) in _registered:
            return _registered[name, attr_name][1]
        is_intrinsic = isinstance(self, _NamedOperator) and not self.name.startswith("relax.")
        if attr_name in _NATIVE_ATTRIBUTES and not is_intrinsic:
            return _NATIVE_ATTRIBUTES[attr_name](ops.find_operator(name))
        return None

    def has_attr(self, attr_name: str) -> bool:
        return _Op.get_attr(self, attr_name) is not None

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10) -> None:
        key = _own_name(self), attr_name
        if plevel >= _registered.get(key, (plevel,))[0]:
            _registered[key] = plevel, value

    def reset_attr(self, attr_name: str) -> None:
        _registered.pop((_own_name(self), attr_name), None)


class _NamedOperator(_Op):
    """An intrinsic, or an operator that cannot be made without its attributes."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *operands: Any) -> relax.Call:
        return ops.operator_function(_own_name(self))(*operands)

    def __repr__(self) -> str:
        return f"Op({self.name})"


def _show_full_name(cls: type[relax.Operator]) -> None:
    if "name" in vars(cls) and not issubclass(cls, _Declared):
        lend(cls, "name", f"relax.{cls.name}")


def show_full_names() -> None:
    """Make programs see "relax.add" as the name of an operator, also of one loaded later."""
    pending: list[Any] = [relax.Operator]
    for cls in pending:
        _show_full_name(cls)
        pending += cls.__subclasses__()
    lend(relax.Operator, "__init_subclass__", classmethod(_show_full_name), everywhere=True)


def _get(op_name: str) -> Any:
    level, _, name = op_name.partition(".")
    if level in ("tir", "tirx"):
        return _NamedOperator(op_name)
    name = name if level == "relax" and not ops.is_operator_name(op_name) else op_name
    try:
        return ops.find_operator(name)()
    except (TypeError, IRError):
        if not ops.is_operator_name(name):
            raise
        return _NamedOperator(f"relax.{name}")


@facade(
    relax.Operator,
    lambda value: isinstance(value, (relax.Operator, _NamedOperator)),
    get=_get,
    list_op_names=lambda: [f"relax.{name}" for name in ops.operator_names()],
)
def Op(name: str) -> Any:
    """`Op.get("relax.add")` names an operator, to compare with `call.op` or to call."""
    return _get(name)


def with_attributes(op: Any, attrs: Any) -> relax.Operator:
    """The operator `op`, with the attributes that TVM passes beside it."""
    if isinstance(op, _NamedOperator):
        return ops.find_operator(_own_name(op))(**(attrs or {}))
    return op.replace(**attrs) if attrs else op


def intrinsic_name(op: Any) -> Any:
    """What a kernel's call holds for `op`."""
    return op.name if isinstance(op, _NamedOperator) else op


class _Declared(relax.Operator):
    """An operator that a program has declared by giving it attributes."""

    __slots__ = ()
    name: ClassVar[str]

    def deduce(self: Any, call: relax.Call) -> relax.StructInfo:
        from ...builder import BlockBuilder

        infer = _Op.get_attr(self, "FInferStructInfo") or _Op.get_attr(self, "FInferType")
        if infer is None:
            raise IRError(f'the operator {self.name} has no "FInferStructInfo"')
        return infer(call, BlockBuilder.current() or BlockBuilder())


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Set an operator's attribute, and declare the operator if it is new; also a decorator."""

    def register(given: Any) -> Any:
        is_known = op_name.partition(".")[0] in ("tir", "tirx") or any(
            map(ops.is_operator_name, (op_name, op_name.removeprefix("relax.")))
        )
        if not is_known:
            ops.register_operator(node(type("Declared", (_Declared,), {"name": op_name})))
        op = _get(op_name)
        _Op.set_attr(op, attr_key, given, level)
        if attr_key == "FPurity" and isinstance(op, _Declared):
            type(op).pure = bool(given)
        return given

    return register if value is None else register(value)


def register_legalize(op_name: str, legal_func: Any = None, level: int = 10) -> Any:
    """Give an operator a legalisation of your own; also a decorator."""
    return register_op_attr(op_name, "FLegalize", legal_func, level)


def registered_legalizations() -> dict[str, Any]:
    """The legalisations that programs have set, by operator."""
    return {name: rule for (name, key), (_, rule) in _registered.items() if key == "FLegalize"}


@extends(relax.Call)
class _GraphCall:
    @property
    def attrs(self: Any) -> DictAttrs | None:
        held = dict(self.annotations) if isinstance(self.op, relax.Expr) else self.op.attributes()
        # TVM fills in what Weft leaves as None.
        if held.get("out_layout", "") is None:
            held["out_layout"] = held.get("data_layout") or held["layout"]
        if held.get("out_dtype", "") is None:
            held["out_dtype"] = ""
        return DictAttrs(held) if held else None


@extends(tir.Call)
class _KernelCall:
    @property
    def op(self: Any) -> Any:
        level = "tirx" if is_current() else "tir"
        return _NamedOperator(f"{level}.{self.op}") if isinstance(self.op, str) else self.op
