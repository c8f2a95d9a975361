"""Turn one function of a module into bytecode."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis import prim_func_struct_info
from ...ir import Span, relax, tir
from ...ir.relax import Binding, Call, Expr, StructInfo, Var
from ...runtime.vm import bytecode as bc
from ..llvm.calling_convention import result_dtype
from .kernel_calls import Unboxed, call_kernel
from .operands import Operands, hint_for
from .operators import OPERATORS, condition_of
from .shape_checks import Matcher, copy_of
from .tables import Tables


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


class FunctionGenerator(Operands):
    """Emits the bindings, branches and calls of one function."""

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

    def _choose(self, choice: relax.If) -> bc.Value:
        asm = self.asm
        condition, out = condition_of(self, choice.cond), asm.new_value()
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
