"""The partition that a back end's compiler receives, and its conversion to a JSON graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...analysis.symbolic_vars import match_symbolic_vars
from ...ir import Diagnostic, DiagnosticError, IRModule, Node, relax, tir
from ...ir.relax import Call, Expr, Function, StructInfo, Var
from ...runtime.external import ExternalModule, Graph
from ...runtime.external.graph import Composite, Operation, Size, Value

_SIZE_OPERATORS: dict[type, str] = {
    tir.Add: "+",
    tir.Sub: "-",
    tir.Mul: "*",
    tir.FloorDiv: "//",
    tir.FloorMod: "%",
    tir.Min: "min",
    tir.Max: "max",
}


class OffloadError(DiagnosticError):
    """A function cannot be handed to its back end."""


class Partition(NamedTuple):
    """A "Codegen" function of `mod`, and the symbol by which the program will call it."""

    symbol: str
    function: Function
    mod: IRModule

    def to_graph(self) -> tuple[Graph, tuple[np.ndarray, ...]]:
        """The function in the JSON graph form, and the elements of its constants."""
        writer = _GraphWriter(self.mod)
        return writer.graph_of(self.function), tuple(writer.arrays)

    def as_graph_module(self, runtime: str) -> ExternalModule:
        """An external module whose source is the JSON graph, and whose arrays are its constants."""
        graph, arrays = self.to_graph()
        return ExternalModule(self.symbol, runtime, graph.to_json(), arrays)


class _GraphWriter:
    def __init__(self, mod: IRModule) -> None:
        self.arrays: list[np.ndarray] = []
        self._mod = mod
        self._values: list[Value] = []
        self._constants: dict[bytes, int] = {}
        self._nodes: list[Composite] = []
        self._operations: list[Operation] | None = None
        """Those of the composite that is being read."""
        self._numbers: dict[Var, int] = {}
        self._functions: dict[Expr, Function] = {}
        self._sizes: dict[tir.Var, Size] = {}

    def graph_of(self, func: Function) -> Graph:
        inputs = [self._new_value(param.struct_info, param) for param in func.params]
        outputs = self._leaves(self._body(func, inputs))
        return Graph(self._values, inputs, list(self._constants.values()), self._nodes, outputs)

    def _leaves(self, number: int) -> list[int]:
        value = self._values[number]
        is_tuple = value.kind == "tuple"
        return [n for field in value.fields for n in self._leaves(field)] if is_tuple else [number]

    def _body(self, func: Function, arguments: Sequence[int]) -> int:
        self._numbers.update(zip(func.params, arguments, strict=True))
        for binding in func.body.bindings:
            if isinstance(binding, relax.MatchCast):
                raise _unsupported("R.match_cast", binding)
            if isinstance(binding.value, Function):
                self._functions[binding.var] = binding.value
            else:
                self._numbers[binding.var] = self._number(binding.value)
        return self._number(func.body.body)

    def _number(self, expr: Expr) -> int:
        match expr:
            case Var() if expr in self._numbers:
                return self._numbers[expr]
            case relax.Constant():
                if expr.data.digest not in self._constants:
                    self._constants[expr.data.digest] = self._new_value(expr.struct_info, expr)
                    self.arrays.append(expr.data.numpy())
                return self._constants[expr.data.digest]
            case relax.Tuple():
                return self._add(Value("tuple", fields=[self._number(f) for f in expr.fields]))
            case relax.TupleGetItem():
                return self._values[self._number(expr.tuple_value)].fields[expr.index]
            case relax.ShapeExpr() | relax.PrimValue():
                return self._new_value(expr.struct_info, expr)
            case relax.StringImm() | relax.DataTypeImm():
                return self._add(Value("literal", literal=expr.value))
            case Call(op=relax.Operator() as op):
                return self._operation(op, expr)
            case Call(op=Expr() as callee):
                return self._composite(callee, expr)
            case _:
                raise _unsupported(f"a {type(expr).__name__}", expr)

    def _operation(self, op: relax.Operator, call: Call) -> int:
        inputs = [self._number(argument) for argument in call.args]
        attrs = _plain(op.attributes(), call)
        operation = Operation(op.name, attrs, inputs, self._new_value(call.struct_info, call))
        if self._operations is None:
            self._nodes.append(Composite(op.name, {}, [operation]))
        else:
            self._operations.append(operation)
        return operation.output

    def _composite(self, callee: Expr, call: Call) -> int:
        is_global = isinstance(callee, relax.GlobalVar)
        func = self._mod[callee] if is_global else self._functions.get(callee)
        if not isinstance(func, Function) or "Composite" not in func.attrs:
            raise _unsupported('a call of a function that is not a "Composite"', call)
        if self._operations is not None:
            raise _unsupported("a composite inside another", call)
        arguments = [self._number(argument) for argument in call.args]
        infos = ([each.struct_info for each in group] for group in (func.params, call.args))
        self._sizes |= {
            var: self._size(size, call) for var, size in match_symbolic_vars(*infos).items()
        }
        operations = self._operations = []
        result = self._body(func, arguments)
        self._operations = None
        attrs = _plain(func.attrs.without("Composite", "Primitive", "global_symbol"), call)
        self._nodes.append(Composite(func.attrs["Composite"], attrs, operations))
        return result

    def _add(self, value: Value) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _new_value(self, info: StructInfo, place: Node) -> int:
        match info:
            case relax.TensorStructInfo(dims=tuple() as sizes) if info.dtype:
                value = Value("tensor", [self._size(size, place) for size in sizes], info.dtype)
            case relax.ShapeStructInfo(values=tuple() as sizes):
                value = Value("shape", [self._size(size, place) for size in sizes])
            case relax.PrimStructInfo(value=tir.IntImm() | tir.FloatImm() as number):
                value = Value("literal", dtype=info.dtype, literal=number.value)
            case relax.TupleStructInfo():
                value = Value("tuple", fields=[self._new_value(f, place) for f in info.fields])
            case _:
                raise _unsupported(f"a value of {info!r}", place)
        return self._add(value)

    def _size(self, size: tir.PrimExpr, place: Node) -> Size:
        match size:
            case tir.IntImm():
                return size.value
            case tir.Var():
                if size not in self._sizes:
                    is_taken = size.name in self._sizes.values()
                    self._sizes[size] = f"{size.name}#{len(self._sizes)}" if is_taken else size.name
                return self._sizes[size]
            case tir.BinaryOp() if type(size) in _SIZE_OPERATORS:
                operands = self._size(size.a, place), self._size(size.b, place)
                return [_SIZE_OPERATORS[type(size)], *operands]
            case _:
                raise _unsupported(f"the size {size!r}", place)


def _plain(value: Any, place: Node) -> Any:
    """An attribute as JSON holds it."""
    if isinstance(value, Mapping):
        return {key: _plain(item, place) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [_plain(item, place) for item in value]
    if isinstance(value, (tir.IntImm, tir.FloatImm)):
        return value.value
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    raise _unsupported(f"an attribute of type {type(value).__name__}", place)


def _unsupported(what: str, place: Node) -> OffloadError:
    return OffloadError(Diagnostic(f"the JSON graph form cannot hold {what}", place.span))
