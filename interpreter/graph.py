"""Run Relax functions: operators by their NumPy meaning, kernels by the loop-level interpreter.

Tensors are arrays, shapes are `ShapeTuple`s, scalars are NumPy's, and tuples are tuples.
Evaluation is written as generators that yield the calls they need, so that the depth
of a program's recursion is not limited by Python's.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..ir import DiagnosticError, IRModule, Variable, find_all, relax, substitute, tir, walk
from ..ir.relax.core_calls import output_tensors
from ..ops.base import ShapedByOperand
from ..runtime.external import modules_in
from ..runtime.random import RANDOM_KEY, RandomKeys
from ..runtime.values import ShapeTuple
from ..runtime.vm.bytecode import MAX_CALL_DEPTH
from . import packed
from .arguments import dense_copies
from .errors import InterpreterError
from .expressions import Evaluator, SizeEvaluator
from .kernel import find_function, run_prim_func
from .matching import Matcher
from .system import SYSTEM_RULES, allocate, truth

_CALLS_ON_A_TUPLE = (
    "invoke_closure",
    "invoke_pure_closure",
    "call_builtin_with_ctx",
    "call_py_func",
)

Scope = dict[Any, Any]
Steps = Generator[Any, Any, Any]
Observer = Callable[[relax.Binding, Any], None]


@dataclass(frozen=True)
class Closure:
    """A Relax function with the variables that it uses, and any arguments bound at its end."""

    interpreter: Interpreter
    function: relax.Function
    captured: Scope
    trailing: tuple[Any, ...] = ()

    def __call__(self, *args: Any) -> Any:
        with dense_copies(packed.from_runtime(args)) as given:
            return _drive(self.interpreter.enter(self, given))


class Interpreter:
    """The reference meaning of a module: `interpreter["main"](*arrays)`."""

    def __init__(self, mod: IRModule, on_binding: Observer | None = None) -> None:
        self.mod = mod
        self._on_binding = on_binding

    def __getitem__(self, name: str) -> Callable[..., Any]:
        function = find_function(self.mod, name) or self.mod[name]
        if isinstance(function, tir.PrimFunc):
            return partial(run_prim_func, function, mod=self.mod)
        if isinstance(function, relax.ExternFunc):
            return self._external(function.global_symbol)
        return Closure(self, function, {})

    @cached_property
    def _stateful(self) -> dict[str, Callable[..., Any]]:
        """The external functions of which each interpreter has its own instance."""
        offloaded = {each.symbol: each.instantiate() for each in modules_in(self.mod.attrs)}
        return offloaded | {RANDOM_KEY: RandomKeys()}

    def _external(self, symbol: str) -> Callable[..., Any]:
        if symbol in self._stateful:
            return self._stateful[symbol]
        function = find_function(self.mod, symbol)
        if function is None or isinstance(function, relax.ExternFunc):
            return _Packed(symbol)
        return self[symbol]

    def enter(self, closure: Closure, args: Sequence[Any]) -> Steps:
        function, args = closure.function, (*args, *closure.trailing)
        scope = dict(closure.captured)
        try:
            if len(args) != len(function.params):
                name = function.attrs.get("global_symbol", "the function")
                expected = f"{len(function.params)} arguments"
                names = ", ".join(param.name_hint for param in function.params)
                raise InterpreterError(f"{name} takes {expected} ({names}), not {len(args)}")
            matcher = Matcher(scope)
            for param, arg in zip(function.params, args, strict=True):
                scope[param] = matcher.match(
                    param.struct_info, arg, f"argument `{param.name_hint}`"
                )
            matcher.finish()
            result = yield from self.evaluate(function.body, scope)
            return _matched(function.ret_struct_info, result, scope, "the result")
        except DiagnosticError as error:
            raise error.located(function.span) from None

    def evaluate(self, expr: relax.Expr, scope: Scope) -> Steps:
        match expr:
            case relax.Call():
                try:
                    return (yield from self._call(expr, scope))
                except DiagnosticError as error:
                    raise error.located(expr.span) from None
            case relax.Tuple():
                return (yield from self._evaluate_all(expr.fields, scope))
            case relax.TupleGetItem():
                fields = yield from self.evaluate(expr.tuple_value, scope)
                if not isinstance(fields, tuple) or expr.index >= len(fields):
                    raise InterpreterError(f"the value is no tuple with a field {expr.index}")
                return fields[expr.index]
            case relax.If():
                taken = truth((yield from self.evaluate(expr.cond, scope)))
                return (
                    yield from self.evaluate(
                        expr.true_branch if taken else expr.false_branch, scope
                    )
                )
            case relax.SeqExpr():
                outer_size = len(scope)
                for binding in expr.bindings:
                    yield from self._bind(binding, scope)
                result = yield from self.evaluate(expr.body, scope)
                while len(scope) > outer_size:
                    scope.popitem()
                return result
        return self._leaf(expr, scope)

    def _evaluate_all(self, exprs: Sequence[relax.Expr], scope: Scope) -> Steps:
        values = []
        for expr in exprs:
            values.append((yield from self.evaluate(expr, scope)))
        return tuple(values)

    def _leaf(self, expr: relax.Expr, scope: Scope) -> Any:
        match expr:
            case relax.Var():
                if expr not in scope:
                    raise InterpreterError(f"`{expr.name_hint}` has no value")
                return scope[expr]
            case relax.Constant():
                return expr.data.numpy()
            case relax.ShapeExpr():
                return ShapeTuple(map(SizeEvaluator(scope).evaluate, expr.values))
            case relax.PrimValue():
                return _scalar(expr.value, scope)
            case relax.StringImm() | relax.DataTypeImm():
                return expr.value
            case relax.GlobalVar():
                return self[expr.name_hint]
            case relax.ExternFunc():
                return self._external(expr.global_symbol)
            case relax.Function():
                used = (each for each in walk(expr) if isinstance(each, Variable))
                return Closure(self, expr, {var: scope[var] for var in used if var in scope})
        raise InterpreterError(f"a {type(expr).__name__} has no value")

    def _bind(self, binding: relax.Binding, scope: Scope) -> Steps:
        var = binding.var
        try:
            value = yield from self.evaluate(binding.value, scope)
            if isinstance(binding, relax.MatchCast):
                value = _matched(binding.struct_info, value, scope, f"`{var.name_hint}`")
        except DiagnosticError as error:
            raise error.located(binding.span) from None
        if isinstance(binding.value, relax.Function):
            value.captured[var] = value
        scope[var] = value
        if self._on_binding is not None:
            self._on_binding(binding, value)

    def _call(self, call: relax.Call, scope: Scope) -> Steps:
        args = yield from self._evaluate_all(call.args, scope)
        if isinstance(call.op, relax.Expr):
            callee = yield from self.evaluate(call.op, scope)
            return _declared(call, (yield from self._invoke(callee, args)), scope)
        return (yield from self.apply(call, args, scope))

    def apply(self, call: relax.Call, args: Sequence[Any], scope: Scope) -> Steps:
        """The result of a call of an operator, from the values of its operands."""
        op: Any = call.op
        match op.name, args:
            case _, (callee, inputs, *sizes) if isinstance(op, relax.DestinationPassing):
                outputs = output_tensors(call)
                sources = getattr(op, "inplace_indices", [-1] * len(outputs))
                fresh = [
                    allocate(self._leaf(info.shape, scope), info.dtype)
                    for info, source in zip(outputs, sources, strict=True)
                    if source < 0 and info.shape is not None
                ]
                yield from self._invoke(callee, (*inputs, *fresh, *(sizes[0] if sizes else ())))
                results = [fresh.pop(0) if source < 0 else inputs[source] for source in sources]
                several = isinstance(call.sinfo_args[0], relax.TupleStructInfo)
                return tuple(results) if several else results[0]
            case "call_pure_packed" | "call_inplace_packed", (callee, *inputs):
                return _declared(call, (yield from self._invoke(callee, inputs)), scope)
            case name, (callee, inputs) if name in _CALLS_ON_A_TUPLE:
                return _declared(call, (yield from self._invoke(callee, inputs)), scope)
            case "vm.call_tir_dyn", (callee, (*inputs, sizes)):
                unpacked = sizes if isinstance(sizes, ShapeTuple) else (sizes,)
                yield from self._invoke(callee, (*inputs, *unpacked))
                return ()
            case "make_closure", (Closure() as callee, bound):
                return Closure(self, callee.function, callee.captured, (*bound, *callee.trailing))
            case name, _ if name in SYSTEM_RULES:
                return SYSTEM_RULES[name](op, *args)
        return _run_operator(op, call, args, scope)

    def _invoke(self, callee: Any, args: Sequence[Any]) -> Steps:
        if isinstance(callee, str):
            callee = self._external(callee)
        if isinstance(callee, Closure):
            return (yield callee.interpreter.enter(callee, args))
        if isinstance(callee, partial) and callee.func is run_prim_func:
            result = callee(*args)
            return () if result is None else result
        if not callable(callee):
            raise InterpreterError(f"a value of type {type(callee).__name__} cannot be called")
        return packed.call(callee, args)


@dataclass(frozen=True)
class _Packed:
    """A function of the registry, which need not be registered until it is called."""

    symbol: str

    def __call__(self, *args: Any) -> Any:
        return packed.call(self.symbol, args)


def _drive(first: Steps) -> Any:
    """Run the generator `first`, and each call that it or its callees yield, to completion."""
    stack, result, failure = [first], None, None
    with np.errstate(all="ignore"):
        while stack:
            try:
                callee = stack[-1].send(result) if failure is None else stack[-1].throw(failure)
            except StopIteration as finished:
                stack.pop()
                result = finished.value
            except DiagnosticError as error:
                stack.pop()
                failure = error.with_traceback(None) if stack else error
            else:
                if len(stack) < MAX_CALL_DEPTH:
                    stack.append(callee)
                    result = None
                else:
                    failure = InterpreterError(f"calls are nested more than {MAX_CALL_DEPTH} deep")
    if failure is not None:
        raise failure
    return result


def _scalar(expr: tir.PrimExpr, scope: Scope) -> Any:
    return Evaluator(scope).evaluate(expr)


def _matched(info: relax.StructInfo, value: Any, scope: Scope, what: str) -> Any:
    matcher = Matcher(scope)
    value = matcher.match(info, value, what)
    matcher.finish()
    return value


def _declared(call: relax.Call, result: Any, scope: Scope) -> Any:
    """What a function returned, in the form that the call's struct info gives it."""
    if not call.sinfo_args:
        return result
    if isinstance(call.struct_info, relax.TupleStructInfo) and not call.struct_info.fields:
        return ()
    return _matched(call.struct_info, result, scope, "the result of the call")


def _run_operator(op: relax.Operator, call: relax.Call, args: Sequence[Any], scope: Scope) -> Any:
    if isinstance(op, ShapedByOperand):
        _check_sizes(call.args[op.shape_operand], args[op.shape_operand])
    symbols = [var for var in find_all(op, tir.Var) if var in scope]
    op = substitute(op, {var: tir.const(scope[var].item(), var.dtype) for var in symbols})
    try:
        # Weft's own operators have `run`, which checks the actual shapes first.
        result = getattr(op, "run", op.evaluate)(*args)
    except NotImplementedError:
        raise InterpreterError(f"R.{op.name} has no `evaluate`, so it cannot be run") from None
    return _owned(result, call.struct_info, args)


def _check_sizes(shape: relax.Expr, sizes: Sequence[int]) -> None:
    """Reject a negative size that is not a literal. Only a written -1 means "infer this"."""
    written = getattr(shape.struct_info, "values", None) or [None] * len(sizes)
    for size, source in zip(sizes, written, strict=True):
        if size < 0 and not isinstance(source, tir.IntImm):
            raise InterpreterError(f"a size cannot be {size}")


def _owned(value: Any, info: relax.StructInfo, operands: Sequence[Any]) -> Any:
    if isinstance(info, relax.ShapeStructInfo):
        return ShapeTuple(value)
    if isinstance(info, relax.TupleStructInfo):
        return tuple(_owned(*each, operands) for each in zip(value, info.fields, strict=True))
    if not isinstance(value, np.ndarray):
        return np.asarray(value) if isinstance(info, relax.TensorStructInfo) else value
    arrays = [x for each in operands for x in (each if type(each) is tuple else (each,))]
    shared = any(isinstance(x, np.ndarray) and np.may_share_memory(value, x) for x in arrays)
    return np.array(value, order="C", copy=shared or None)


def interpret(program: Any, on_binding: Observer | None = None) -> Any:
    """Run a module or a function in the reference interpreter, without compiling it.

    The interpreter defines what a program means. It accepts a module at any stage of lowering.

    Args:
        program: A module, a graph function or a prim_func.
        on_binding: A function `(binding, value)` that is called with the value of each Relax
            binding.

    Returns:
        For a function, a callable that takes and returns NumPy arrays. For a module, an object that
        gives such a callable for each name.

    Raises:
        InterpreterError: If `program` is none of those. The callable raises it when the program
            fails.

    Examples:
        >>> weft.interpret(Model)["main"](np.array([-1, 2], "float32"))
        array([0., 2.], dtype=float32)
    """
    if isinstance(program, IRModule):
        return Interpreter(program, on_binding)
    if not isinstance(program, (relax.Function, tir.PrimFunc)):
        raise InterpreterError(f"expected a module or a function, not {type(program).__name__}")
    mod = IRModule.from_expr(program)
    return Interpreter(mod, on_binding)[next(iter(mod))]


def evaluate_call(call: relax.Call, values: Sequence[Any], mod: IRModule | None = None) -> Any:
    """The result of `call` if its operands have `values`. A None stands for the operand itself.

    So a callee, a constant or a constant shape need not be given.
    """
    interpreter = Interpreter(IRModule() if mod is None else mod)
    args = [
        _drive(interpreter.evaluate(arg, {})) if value is None else value
        for arg, value in zip(call.args, values, strict=True)
    ]
    return _drive(interpreter.apply(call, args, {}))
