"""Turn one function of a module into bytecode."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from ...analysis import prim_func_struct_info
from ...ir import Span, relax, tir
from ...ir.relax import Binding, Call, Expr, StructInfo, Var
from ...runtime.vm import bytecode as bc
from ...runtime.vm.bytecode import Kind
from ..llvm.convention import result_dtype
from .assembler import Assembler
from .kernel_calls import Unboxed, call_kernel
from .matching import Facts, Matcher, check_type, copy_of, facts_of, make_tuple, record, sizes_of
from .operators import OPERATORS, truth_of
from .scalars import evaluate
from .tables import Tables


def hint_for(info: StructInfo) -> bc.Hint:
    if isinstance(info, relax.TupleStructInfo):
        hints = tuple(map(hint_for, info.fields))
        return hints if any(hints) else ""
    return {relax.ShapeStructInfo: "shape", relax.PrimStructInfo: "scalar"}.get(type(info), "")


def generate_function(tables: Tables, name: str) -> bc.Function:
    """The bytecode of a graph function, or of a function that only calls the kernel `name`."""
    func = tables.mod[name]
    generator = FunctionGenerator(tables)
    asm = generator.asm
    asm.span, asm.subject = func.span, f"in `{name}`"
    registers = [asm.new_value() for _ in func.params]
    if is_kernel := isinstance(func, tir.PrimFunc):
        signature = prim_func_struct_info(func)
        result = generator.call_kernel(name, registers, [param.span for param in func.params])
    else:
        signature = func.struct_info
        result = generator.function_body(name, func, registers)
    asm.emit(bc.Return(result))
    parameters = tuple(
        bc.Parameter(param.name_hint, _one_line(info), hint_for(info))
        for param, info in zip(func.params, signature.params or (), strict=True)
    )
    return bc.Function(
        name,
        parameters,
        _one_line(signature.ret),
        is_public=False,
        is_kernel=is_kernel,
        value_count=asm.value_count,
        scalar_count=asm.scalar_count,
        immediates=tuple(asm.immediates),
        code=asm.finish(),
        tests_overlap=True,
    )


def _one_line(info: StructInfo) -> str:
    return " ".join(repr(info).split())


def _why_not_lowered(op: relax.Operator, operands: Sequence[Expr]) -> tuple[str, str]:
    """The message and the help for a call that no kernel has replaced."""
    pending = [(f"operand {at + 1}", each) for at, each in enumerate(operands)]
    for place, operand in pending:
        if isinstance(operand, relax.Tuple):
            pending += [(f"a field of {place}", field) for field in operand.fields]
        elif unknown := _unknown_part(operand.struct_info):
            name = f"`{operand.name_hint}`" if isinstance(operand, Var) else place
            message = f"R.{op.name} cannot be compiled, since the {unknown} of {name} is unknown"
            return message, f"it is {operand.struct_info!r}; state more by R.match_cast"
    hint = "an operator of your own needs a `lower` method"
    return f"R.{op.name} has no loop code for these operands", hint


def _unknown_part(info: StructInfo) -> str | None:
    match info:
        case relax.TensorStructInfo(ndim=-1):
            return "rank"
        case relax.TensorStructInfo(dtype=""):
            return "dtype"
        case relax.ShapeStructInfo(ndim=-1):
            return "length"
        case relax.TupleStructInfo():
            return next(filter(None, map(_unknown_part, info.fields)), None)
    return None


class FunctionGenerator:
    """Gives each variable a register of its own, so that killing one leaves the others."""

    def __init__(self, tables: Tables) -> None:
        self.asm = Assembler(tables)
        self._tables = tables
        self._registers: dict[Var, bc.Value] = {}
        self._sizes: ChainMap[tir.Var, bc.Scalar] = ChainMap()
        self._borrowed = 0
        """The registers below this are the parameters, which belong to the caller."""

    def function_body(self, name: str, func: relax.Function, given: list[bc.Value]) -> bc.Value:
        self._registers.update(zip(func.params, given, strict=True))
        self._borrowed = len(given)
        matcher = Matcher(self.asm, self._sizes)
        for param, register in zip(func.params, given, strict=True):
            self.asm.span = param.span or func.span
            subject = f"the parameter `{param.name_hint}` of `{name}`"
            self._registers[param] = matcher.match(register, param.struct_info, subject, self.value)
        matcher.finish()
        return self._sequence(func.body)

    def _sequence(self, seq: relax.SeqExpr) -> bc.Value:
        for binding in seq.bindings:
            self._binding(binding)
        return self.value(seq.body)

    def _binding(self, binding: Binding) -> None:
        asm, var, value = self.asm, binding.var, binding.value
        asm.span = (value.span if isinstance(value, Call) else None) or binding.span or var.span
        asm.subject = f"computing `{var.name_hint}`" if var.name_hint != "_" else "in this call"
        first_new = asm.value_count
        register = self._compute(value)
        if register is None and isinstance(binding, relax.MatchCast):
            register = self.pack(())
        if register is None:
            # Most calls of kernels and all kills are bound to variables that nothing reads.
            self._registers.pop(var, None)
            return
        if 0 <= register < first_new:
            register = copy_of(asm, register)
        if isinstance(binding, relax.MatchCast):
            matcher, subject = Matcher(asm, self._sizes), f"`{var.name_hint}`"
            register = matcher.match(register, binding.struct_info, subject, self.value)
            matcher.finish()
        self._registers[var] = register

    def _compute(self, value: Expr) -> bc.Value | None:
        """The register of a binding's value; None stands for the empty tuple."""
        match value:
            case Call():
                return self._call(value)
            case relax.If():
                return self._choose(value)
            case relax.SeqExpr():
                return self._sequence(value)
            case relax.TupleGetItem():
                return self._field(value)
            case relax.Function():
                raise self.asm.error("a local function cannot be compiled", "run LambdaLift first")
            case _:
                return self.value(value)

    def value(self, leaf: Expr) -> bc.Value:
        """The register that holds a leaf."""
        asm, tables = self.asm, self._tables
        match leaf:
            case Var() if leaf in self._registers:
                return self._registers[leaf]
            case Var():
                return self.pack(())
            case relax.Constant():
                sizes = [asm.immediate(size) for size in leaf.data.shape]
                return record(asm, tables.constant(leaf.data), Kind.TENSOR, sizes, leaf.data.dtype)
            case relax.Tuple():
                return self.pack(leaf.fields)
            case relax.ShapeExpr():
                return self.make_shape(self.sizes(leaf))
            case relax.PrimValue():
                return asm.make(bc.Box, self.scalar(leaf.value, wraps=True), leaf.value.dtype)
            case relax.StringImm() | relax.DataTypeImm():
                return tables.constant(leaf.value)
            case relax.ExternFunc():
                return tables.constant(bc.ExternalFunction(leaf.global_symbol))
            case relax.GlobalVar() if isinstance(tables.mod[leaf], relax.ExternFunc):
                return self.value(tables.mod[leaf])
            case relax.GlobalVar():
                return asm.make(bc.MakeClosure, tables.function(leaf), ())
            case _:
                raise asm.error("the function is not in normal form", "run Normalize first")

    def values(self, leaves: Sequence[Expr]) -> tuple[bc.Value, ...]:
        return tuple(map(self.value, leaves))

    def pack(self, fields: Sequence[Expr]) -> bc.Value:
        return make_tuple(self.asm, self.values(fields))

    def unpack(self, packed: Expr) -> tuple[bc.Value, ...]:
        if isinstance(packed, relax.Tuple):
            return self.values(packed.fields)
        return tuple(map(self._field, packed))

    def make_shape(self, sizes: tuple[bc.Scalar, ...]) -> bc.Value:
        return record(self.asm, self.asm.make(bc.MakeShape, sizes), Kind.SHAPE, sizes)

    def scalar(self, expr: tir.PrimExpr, wraps: bool = False) -> bc.Scalar:
        return evaluate(self.asm, expr, self._sizes, wraps)

    def sizes(self, shape: Expr) -> tuple[bc.Scalar, ...]:
        """The sizes of a leaf that is a shape of known length."""
        if isinstance(shape, relax.ShapeExpr):
            return tuple(map(self.scalar, shape.values))
        rank = getattr(shape.struct_info, "ndim", -1)
        if rank == -1:
            raise self.asm.error("this shape needs a known length", "give it one by R.match_cast")
        return sizes_of(self.asm, self.value(shape), Facts(Kind.SHAPE, rank), "the shape")

    def condition(self, leaf: Expr) -> bc.Scalar:
        if isinstance(leaf, relax.PrimValue):
            return self.scalar(tir.cast(leaf.value, "bool"), wraps=True)
        return truth_of(self.asm, self.value(leaf), leaf.struct_info)

    def kill(self, leaf: Expr) -> None:
        register = self._registers.get(leaf, -1) if isinstance(leaf, Var) else -1
        if register >= self._borrowed:
            self.asm.emit(bc.Kill(bc.Value(register)))

    def _field(self, item: relax.TupleGetItem) -> bc.Value:
        asm, source, info = self.asm, item.tuple_value, item.tuple_value.struct_info
        if isinstance(source, relax.Tuple):
            return self.value(source[item.index])
        whole = self.value(source)
        if isinstance(info, relax.TupleStructInfo):
            check_type(asm, whole, Facts(Kind.TUPLE, len(info.fields)), "the indexed value")
        elif (known := facts_of(asm, whole)).kind is not Kind.TUPLE or known.length <= item.index:
            return self.call_host("vm.builtin.tuple_getitem", source, relax.PrimValue(item.index))
        out = asm.new_value()
        asm.emit(bc.GetField(out, whole, item.index))
        return out

    def _choose(self, choice: relax.If) -> bc.Value:
        asm = self.asm
        condition, out = self.condition(choice.cond), asm.new_value()
        arms = choice.true_branch, choice.false_branch
        asm.choose(condition, arms, lambda seq: self._branch(seq, out))
        return out

    def _branch(self, seq: relax.SeqExpr, out: bc.Value) -> None:
        asm, first_new = self.asm, self.asm.value_count
        self._sizes = self._sizes.new_child()
        result = self._sequence(seq)
        self._sizes = self._sizes.parents
        asm.emit(bc.Move(out, result))
        if result >= first_new:
            asm.emit(bc.Kill(result))

    def _call(self, call: Call) -> bc.Value | None:
        asm, callee = self.asm, call.op
        if isinstance(callee, relax.Operator):
            if callee.name not in OPERATORS:
                raise asm.error(*_why_not_lowered(callee, call.args))
            return OPERATORS[callee.name](self, call)
        if isinstance(callee, relax.ExternFunc) and callee.global_symbol in self._tables.symbols:
            # Early scripts call the module's own kernels by their symbols.
            callee = relax.GlobalVar(self._tables.symbols[callee.global_symbol])
        if not isinstance(callee, relax.GlobalVar):
            return self.call_value(callee, self.values(call.args), call.struct_info)
        name, target = callee.name_hint, self._tables.mod[callee]
        asm.subject = f"calling `{name}`"
        if isinstance(target, tir.PrimFunc):
            scalar = call_kernel(asm, name, list(map(self._kernel_argument, call.args)))
            return None if scalar is None else asm.make(bc.Box, scalar, result_dtype(target))
        if isinstance(target, relax.ExternFunc):
            return self.call_value(target, self.values(call.args), call.struct_info)
        if len(call.args) != len(target.params):
            raise asm.error(f"`{name}` takes {len(target.params)} argument(s)")
        return asm.make(bc.CallFunction, self._tables.function(name), self.values(call.args))

    def _kernel_argument(self, leaf: Expr) -> bc.Value | Unboxed:
        if not isinstance(leaf, relax.PrimValue):
            return self.value(leaf)
        expr = leaf.value
        if isinstance(expr, tir.Cast) and expr.value.dtype == "int64" and expr.dtype == "int32":
            # A size that is narrowed for a kernel is checked, not wrapped.
            expr = expr.value
        return Unboxed(self.scalar(expr, wraps=True), expr.dtype)

    def call_kernel(
        self, name: str, arguments: Sequence[bc.Value], spans: Sequence[Span | None]
    ) -> bc.Value:
        scalar = call_kernel(self.asm, name, arguments, spans)
        if scalar is None:
            return self._tables.constant(None)
        return self.asm.make(bc.Box, scalar, result_dtype(self._tables.prim_funcs[name]))

    def call_value(
        self, callee: Expr, arguments: tuple[bc.Value, ...], result: StructInfo
    ) -> bc.Value:
        asm = self.asm
        if isinstance(callee, relax.ExternFunc):
            asm.subject = f"calling `{callee.global_symbol}`"
            if callee.global_symbol not in self._tables.offloaded:
                # A Python function need not write all of its outputs.
                clear = bc.ExternalFunction("vm.builtin.clear")
                for output in sorted(asm.unwritten.intersection(arguments)):
                    asm.make(bc.CallValue, asm.tables.constant(clear), (output,))
            register = asm.tables.constant(
                bc.ExternalFunction(callee.global_symbol, hint_for(result))
            )
        else:
            register = self.value(callee)
            check_type(asm, register, Facts(Kind.FUNCTION), "the value that is called")
        return asm.make(bc.CallValue, register, arguments)

    def call_host(self, name: str, *leaves: Expr) -> bc.Value:
        return self.call_value(relax.ExternFunc(name), self.values(leaves), relax.UNDEDUCED)
