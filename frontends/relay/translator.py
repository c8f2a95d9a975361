"""Translate Relay's expressions and functions into Relax."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from ...analysis.struct_info import find_conflict
from ...builder import BlockBuilder
from ...ir import Diagnostic, DiagnosticError, Span, relax, tir, walk
from ...ir.diagnostic import did_you_mean
from . import dynamic_operators, network_operators, quantized_operators, syntax, tensor_operators
from .metadata import Metadata, is_attributes
from .shapes import struct_info, with_named_sizes
from .syntax import RelayError, descendants

_FAMILIES = (tensor_operators, network_operators, dynamic_operators, quantized_operators)
CONVERTERS = {name: each for family in _FAMILIES for name, each in family.CONVERTERS.items()}
MAX_EXTRA_LINES = 5_000
"""Inlining local functions may emit this many more lines than the text has characters."""
MAX_TYPE_NODES = 50_000

Names = ChainMap[str, Any]


class _Closure(NamedTuple):
    """A local function. Every call of it is inlined, so it needs no types."""

    function: syntax.Function
    names: Names


class Translator:
    """Emits the functions of one module."""

    def __init__(self, metadata: Metadata, kernels: Mapping[str, tir.PrimFunc], size: int) -> None:
        self.builder = BlockBuilder()
        self._metadata = metadata
        self._kernels = kernels
        self._lines_left = MAX_EXTRA_LINES + size

    # Functions

    def parameter(self, param: syntax.Binding) -> relax.Var:
        if param.type is None:
            raise RelayError(Diagnostic(f"the parameter %{param.name} needs a type", param.span))
        info = struct_info(param.type, lambda axis: tir.Var(f"{param.name}_{axis}", "int64"))
        return relax.Var(param.name, info, span=param.span)

    def signature(self, function: syntax.Function) -> relax.FuncStructInfo:
        if function.result is None:
            raise RelayError(Diagnostic("a recursive function needs a result type", function.span))
        params = [self.parameter(each).struct_info for each in function.params]
        return relax.FuncStructInfo(params, struct_info(function.result))

    def function(
        self, function: syntax.Function, names: Names, extra: Sequence[relax.Var] = ()
    ) -> relax.Function:
        """Translate a function. The parameters that `names` already binds are dropped."""
        own = [each for each in function.params if each.name not in names.maps[0]]
        params = [self.parameter(each) for each in own]
        names.update({param.name_hint: param for param in params})
        with self.builder.scope([*params, *extra]), self.builder.located(function.span):
            body = self._sequence(function.body, names)
            if function.result is not None:
                self._check(function.result, body.body, "the result", function.span)
            return self.builder.make_function([*params, *extra], body, span=function.span)

    def _sequence(self, node: Any, names: Names) -> relax.SeqExpr:
        self.builder.begin_binding_block()
        result = self._operand(node, names)
        return self.builder.make_sequence([self.builder.end_block()], result)

    def _check(self, described: Any, value: Any, what: str, span: Span) -> None:
        if reason := find_conflict(struct_info(described), value.struct_info):
            message = f"{what} is {value.struct_info!r}, which its type does not allow"
            raise RelayError(Diagnostic(message, span, reason))

    def _as_value(self, closure: _Closure, name: str = "function") -> relax.Var:
        function = self.function(closure.function, closure.names.new_child())
        return self.builder.bind(function, name)

    def _bind_recursive(self, binding: syntax.Binding, names: Names) -> None:
        var = names[binding.name] = relax.Var(binding.name, self.signature(binding.value))
        function = self.function(binding.value, names.new_child())
        self.builder.emit_normalized(relax.VarBinding(var, function, span=binding.span))

    # Expressions

    def _operand(self, node: Any, names: Names) -> relax.Expr:
        value = self._value(node, names)
        return self._as_value(value) if isinstance(value, _Closure) else value

    def _emit(self, value: Any, name: str = "") -> relax.Expr:
        value = self.builder.normalize(value)
        if isinstance(value, (relax.Call, relax.TupleGetItem, relax.If)):
            value = self.builder.bind(value, name)
        return with_named_sizes(self.builder, value)

    def _value(self, node: Any, names: Names, name: str = "") -> Any:
        span = getattr(node, "span", None)
        try:
            with self.builder.located(span):
                value = self._translate(node, names, name)
            if isinstance(node, (syntax.Call, syntax.Tuple)) and isinstance(value, relax.Expr):
                _check_size(value.struct_info)
            return value
        except DiagnosticError as error:
            raise RelayError(*error.located(span).diagnostics) from None

    def _translate(self, node: Any, names: Names, name: str) -> Any:
        match node:
            case syntax.Local():
                return self._local(node.name, names)
            case syntax.Call(callee=syntax.OperatorName()):
                operands = [self._operand(a, names) for a in node.args if not is_attributes(a)]
                return self._emit(self._apply(node, operands), name)
            case syntax.Call():
                return self._call(node, names, name)
            case syntax.Body():
                return self._body(node, names.new_child())
            case syntax.Literal():
                return relax.const(node.value, node.dtype)
            case syntax.Meta():
                return self._metadata.constant(node)
            case syntax.Tuple():
                return relax.Tuple([self._operand(each, names) for each in node.fields])
            case syntax.Field():
                return self._field(self._operand(node.value, names), node.position, name)
            case syntax.Function():
                return _Closure(node, names.new_child())
            case syntax.If():
                return self._choice(node, names, name)
            case syntax.Global() if self.builder.signature_of(node.name) is not None:
                return self.builder.normalize(relax.GlobalVar(node.name))
            case syntax.Global():
                raise RelayError(f"the module has no function @{node.name}")
            case _:
                raise RelayError(f"`{node.name}` is not a value here")

    def _local(self, name: str, names: Names) -> Any:
        base, positions = name, []
        while base not in names and "." in base and base.rpartition(".")[2].isdecimal():
            base, _, position = base.rpartition(".")
            positions.append(int(position[:9]))
        if base not in names:
            help = did_you_mean(name, names, "%")
            raise RelayError(Diagnostic(f"%{name} is not defined", help=help))
        value = names[base]
        for position in reversed(positions):
            value = self._field(value, position)
        return value

    def _field(self, value: Any, position: int, name: str = "") -> relax.Expr:
        picked = relax.TupleGetItem(value, position)
        return value[position] if isinstance(value, relax.Tuple) else self._emit(picked, name)

    def _body(self, body: syntax.Body, names: Names) -> Any:
        result: Any = relax.Tuple(())
        for item in body.items:
            if not isinstance(item, syntax.Binding):
                result = self._value(item, names)
                continue
            if item.value is None or item is body.items[-1]:
                raise RelayError(Diagnostic("expected an expression here", item.span))
            if item.name in names:
                # A closure keeps the value that the name had when the closure was made.
                names = names.new_child()
            if _is_recursive(item):
                self._bind_recursive(item, names)
                continue
            hint = f"v{item.name}" if item.name.isdecimal() else item.name
            value = names[item.name] = self._value(item.value, names, hint)
            if item.type is not None and not isinstance(value, _Closure):
                self._check(item.type, value, f"%{item.name}", item.span)
        return result

    def _choice(self, node: syntax.If, names: Names, name: str) -> relax.Expr:
        condition, branches = self._operand(node.condition, names), []
        for branch in node.branches:
            with self.builder.scope():
                branches.append(self._sequence(branch, names))
        choice = self.builder.make_if(condition, *branches)
        return with_named_sizes(self.builder, self.builder.bind(choice, name))

    def _call(self, node: syntax.Call, names: Names, name: str) -> Any:
        callee = self._value(node.callee, names)
        if not isinstance(callee, _Closure):
            return self._emit(
                relax.Call(callee, [self._operand(a, names) for a in node.args]), name
            )
        function = callee.function
        if len(function.params) != len(node.args):
            raise RelayError(f"the function takes {len(function.params)} argument(s)")
        self._lines_left -= len(function.body.items)
        if self._lines_left < 0:
            raise RelayError("local functions expand past the limit on a program's length")
        inner = callee.names.new_child()
        for param, argument in zip(function.params, node.args, strict=True):
            value = inner[param.name] = self._value(argument, names)
            if param.type is not None and not isinstance(value, _Closure):
                self._check(param.type, value, f"the argument for %{param.name}", node.span)
        return self._value(function.body, inner)

    # Operators

    def _apply(self, node: syntax.Call, operands: list[relax.Expr]) -> Any:
        operator = node.callee.name
        kernel = self._kernels.get(operator)
        if kernel is None:
            return self._convert(node, operands)
        if operator in CONVERTERS:
            outputs = self._emit(self._convert(node, operands)).struct_info
        else:
            written = kernel.buffers[len(operands) :]
            outputs = [relax.TensorStructInfo(each.shape, each.dtype) for each in written]
        callee = self.builder.add_func(
            kernel.without_attr("global_symbol"), operator.replace(".", "_")
        )
        return relax.call_tir(callee, operands, outputs)

    def _convert(self, node: syntax.Call, operands: list[relax.Expr]) -> Any:
        operator = node.callee.name
        is_annotation = operator in tensor_operators.ANNOTATIONS
        attributes = {} if is_annotation else self._metadata.attributes(node)
        try:
            return CONVERTERS[operator](self.builder, *operands, **attributes)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            if isinstance(error, DiagnosticError):
                raise
            # The attributes are untyped text, so any of them may be of the wrong kind.
            reason = str(error).rpartition("() ")[2]
            raise RelayError(f"`{operator}` cannot take these arguments: {reason}") from None


def _check_size(info: relax.StructInfo) -> None:
    """Limit the size of a type, which can double at each binding through tuples or sizes."""
    if next(islice(walk(info), MAX_TYPE_NODES, None), None) is not None:
        raise RelayError(f"a type is past the limit of {MAX_TYPE_NODES:,} parts")


def _is_recursive(binding: syntax.Binding) -> bool:
    return isinstance(binding.value, syntax.Function) and any(
        isinstance(each, syntax.Local) and each.name == binding.name
        for each in descendants(binding.value.body)
    )
