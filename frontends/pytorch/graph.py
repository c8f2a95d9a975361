"""Translate a graph of ATen operators, one node after another."""

from __future__ import annotations

import linecache
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ... import ops
from ...analysis.arith import can_prove_equal
from ...analysis.purity import is_impure_call
from ...builder import BlockBuilder
from ...ir import DiagnosticError, IRModule, Source, Span, relax, tir
from ...ir.relax import Expr, StructInfo, TensorStructInfo
from ...passes.context import PassContext
from ...passes.graph.simplify.dataflow_blocks import ConvertToDataflow
from ...passes.graph.simplify.dead_code import without_dead_bindings
from ...passes.rewriter import nested_bindings
from ..match_decomposed import recognize_idioms
from . import (
    assertions,
    complex_numbers,
    convolution_pooling,
    indexing,
    internals,
    layers,
    losses,
    pointwise,
    reductions,
    scattering,
    shapes,
    sorting,
    special,
    strided,
)
from .complex_numbers import Complex, as_constant
from .converter_context import Converter, Site, arguments_of, dtype_name
from .decomposition import Decomposer
from .errors import TorchImportError, UnsupportedNodes
from .internals import torch
from .symbols import Symbols, is_number, is_symbolic, symbols_in

_FAMILIES = (
    *(pointwise, special, shapes, indexing, scattering, strided),
    *(reductions, sorting, layers, losses, convolution_pooling, assertions),
)
_BUILT_IN = {name: each for family in _FAMILIES for name, each in family.CONVERTERS.items()}


def _find(converters: Mapping[str, Converter], target: Any) -> Converter | None:
    name = str(target).removeprefix("aten.")
    return converters.get(name) or converters.get(name.rpartition(".")[0])


def converter_of(target: Any, custom: Mapping[str, Converter]) -> Converter | None:
    """The converter of an operator on real tensors."""
    return _find(custom, target) or _find(_BUILT_IN, target)


def span_of(node: Any) -> Span | None:
    """The innermost line of the model that made `node`, outside PyTorch itself if there is one."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0] + "/")]
    if not frames:
        return None
    path, number = (own or frames)[-1]
    text = linecache.getline(path, int(number)).rstrip()
    indent = len(text) - len(text.lstrip())
    return Span(
        Source(path, text, int(number)), int(number), indent, int(number), len(text.encode())
    )


def _is_complex(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_complex()


def _is_empty(value: Any) -> bool:
    """PyTorch's operators relax their rules for a result that has no elements."""
    is_real = isinstance(value, torch.Tensor) and not value.is_complex()
    return is_real and any(isinstance(size, int) and size == 0 for size in value.shape)


class _NoConverter(TorchImportError):
    """An operator has neither a converter nor a decomposition."""


class _Untranslated(Exception):
    """An operand of the node is the result of one that could not be translated."""


class Translator:
    """Emits the nodes of graphs into the open function of `builder`, which is named "main"."""

    def __init__(self, custom: Mapping[str, Converter], decomposer: Decomposer) -> None:
        self.builder = BlockBuilder()
        self.symbols = Symbols()
        self._custom = custom
        self._decomposer = decomposer
        self._values: dict[Any, Any] = {}
        self._branch_depth = 0

    def describe(self, traced: Any) -> StructInfo:
        """The struct info of a tensor or a number that PyTorch traced."""
        if isinstance(traced, torch.Tensor):
            if traced.layout != torch.strided:
                raise TorchImportError(f"there are no tensors of layout {traced.layout}")
            return TensorStructInfo(self.symbols.dims(traced), dtype_name(traced.dtype))
        return relax.PrimValue(self.symbols.scalar(traced)).struct_info

    def parameters(self, inputs: Mapping[str, Any]) -> list[relax.Var]:
        """A variable for each traced input, by name. Their sizes define the symbols."""
        self.symbols.define(inputs)
        return [relax.Var(name, self.describe(traced)) for name, traced in inputs.items()]

    def allow_negative(self, inputs: Sequence[Any], params: Sequence[relax.Var]) -> list[Expr]:
        """The parameters as values, once those integers that may be negative are read as such."""
        for traced in inputs:
            if isinstance(traced, torch.SymInt) and internals.may_be_negative(traced):
                symbol = internals.expression_of(traced)
                if symbol.is_Symbol:
                    number = ops.full((), self.symbols.expression(symbol), "int64")
                    self.symbols.read(self.builder, symbol, number)
        return [
            self._bound(param, self._part_info(traced), param.name_hint)
            if isinstance(traced, torch.Tensor)
            else param
            for traced, param in zip(inputs, params, strict=True)
        ]

    def translate(self, module: Any, inputs: Sequence[Any]) -> list[Any]:
        """The outputs of a graph module, given a value for each of its placeholders.

        Raises:
            UnsupportedNodes: With every node that has no translation, not only the first.
        """
        problems: dict[Any, DiagnosticError | None] = {}
        *nodes, output = self._bind_inputs(module, inputs)
        for node in nodes:
            try:
                with self.builder.located(span_of(node)):
                    self._values[node] = self._node(node, module)
            except _Untranslated:
                pass
            except DiagnosticError as error:
                problems[node] = None if isinstance(error, _NoConverter) else error
                if isinstance(traced := node.meta.get("val"), torch.Tensor):
                    self._values[node] = self._stand_in(node.name, traced)
        if problems:
            raise UnsupportedNodes.of(problems, span_of)
        return list(self._argument(output.args[0]))

    def finish(self, checks: Sequence[Expr] = ()) -> IRModule:
        """The module, whose "main" begins with `checks`.

        The operators that the model spelled out are put together again.
        """
        mod = self.builder.get()
        main: Any = mod["main"]
        calls = map(self.builder.normalize, checks)
        first = [relax.VarBinding(relax.Var("_", each.struct_info), each) for each in calls]
        bindings = [*first, *main.body.bindings]
        body = main.body.replace(blocks=[relax.BindingBlock(bindings)])
        is_pure = not any(is_impure_call(each.value) for each in nested_bindings(body))
        mod = mod.with_functions({"main": main.replace(body=body, is_pure=is_pure)})
        mod = ConvertToDataflow(min_size=1).apply(mod, PassContext())
        return without_dead_bindings(recognize_idioms(mod))

    def _bind_inputs(self, module: Any, inputs: Sequence[Any]) -> list[Any]:
        """Give the placeholders their values, and list the other nodes."""
        nodes = list(module.graph.nodes)
        placeholders = [node for node in nodes if node.op == "placeholder"]
        self._values.update(zip(placeholders, inputs, strict=True))
        return [node for node in nodes if node.op != "placeholder"]

    def _stand_in(self, name: str, traced: Any) -> Any:
        """A value with which the nodes after an unsupported one can be tried."""
        part = relax.Var(name, self._part_info(traced))
        return Complex(part, part) if traced.is_complex() else part

    def _part_info(self, traced: Any) -> TensorStructInfo:
        return TensorStructInfo(self.symbols.dims(traced), dtype_name(traced.dtype.to_real()))

    def _argument(self, argument: Any) -> Any:
        return torch.fx.node.map_arg(argument, self._value)

    def _value(self, node: Any) -> Any:
        traced = node.meta.get("val")
        if is_number(traced):
            return self.symbols.scalar(traced)
        if node not in self._values:
            raise _Untranslated
        if isinstance(self._values[node], relax.Constant) and not self._branch_depth:
            # A weight is bound under its own name where it is first used.
            self._values[node] = self.builder.emit(self._values[node], node.name)
        return self._values[node]

    def _node(self, node: Any, module: Any) -> Any:
        traced = node.meta.get("val")
        if node.op == "get_attr":
            value = operator.attrgetter(node.target)(module)
            return as_constant(value) if isinstance(value, torch.Tensor) else value
        if node.target is torch.ops.higher_order.cond:
            return self._branch(*self._argument(node.args))
        if node.target is operator.getitem:
            if not node.users or is_number(traced):
                return None
            result = self._value(node.args[0])[node.args[1]]
        else:
            result = self._call(node, traced)
        if not isinstance(traced, torch.Tensor):
            return result
        expected = self._part_info(traced)
        if isinstance(result, Complex):
            parts = vars(result).items()
            return Complex(*[self._bound(x, expected, f"{node.name}_{part}") for part, x in parts])
        return self._bound(result, expected, node.name)

    def _call(self, node: Any, traced: Any) -> Any:
        if any(_is_complex(each.meta.get("val")) for each in (node, *node.all_input_nodes)):
            converter = _find(complex_numbers.CONVERTERS, node.target)
        else:
            converter = converter_of(node.target, self._custom)
        if converter:
            site = Site(node, self.builder, self.symbols, self._value)
            if _is_empty(traced) and self.symbols.are_defined(symbols_in(traced)):
                return site.full(site.dims, 0)
            return converter(site, *self._argument(arguments_of(node)))
        if is_number(traced):
            # The symbolic value of a number says all about how it was computed.
            if not internals.reads_elements(node.target) or not is_symbolic(traced):
                return None
        elif (parts := self._decomposer.decomposed(node)) is not None:
            *nodes, output = self._bind_inputs(parts, self._argument(node.all_input_nodes))
            for each in nodes:
                self._values[each] = self._node(each, parts)
            return self._argument(output.args[0])
        raise _NoConverter(f"{node.target} is not supported")

    def _bound(self, value: Expr, expected: TensorStructInfo, name: str) -> Expr:
        """A variable for `value`, with the dtype and the sizes that PyTorch gives it."""
        value = self.builder.normalize(value)
        found = value.struct_info
        assert isinstance(found, TensorStructInfo)
        if found.dtype != expected.dtype:
            value = value.astype(expected.dtype)
        if found.ndim == 1 and expected.ndim == 0:
            # The converter took `with_an_axis` of its operand.
            return self.builder.emit(ops.reshape(value, []), name)
        pairs = zip(found.dims or (), expected.dims or (), strict=False)
        if (
            found.dims is None
            or found.ndim != expected.ndim
            or not all(can_prove_equal(*p) for p in pairs)
        ):
            return self.builder.match_cast(value, expected, name)
        return value if isinstance(value, relax.Var) else self.builder.emit(value, name)

    def _branch(self, condition: Any, on_true: Any, on_false: Any, operands: Any) -> list[Expr]:
        builder, branches = self.builder, []
        if isinstance(condition, Expr):
            condition = ops.reshape(condition.astype("bool"), [])
        condition = builder.normalize_argument(
            tir.convert(condition) if is_number(condition) else condition
        )
        self._branch_depth += 1
        try:
            for module in (on_true, on_false):
                with builder.scope():
                    builder.begin_binding_block()
                    results = builder.normalize_argument(self.translate(module, operands))
                    branches.append(builder.make_sequence([builder.end_block()], results))
        finally:
            self._branch_depth -= 1
        return list(builder.emit(builder.make_if(condition, *branches), "branch"))
