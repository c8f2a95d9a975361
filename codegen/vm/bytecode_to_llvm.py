"""Compiled mode: lower bytecode to LLVM, an instruction at a time.

Registers live in a frame on the heap, so the code needs no optimiser and compiles in linear
time. A view that only kernels use is never built: they are passed its address.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...runtime.cpu import CPU, describe_cpu
from ...runtime.dtypes import DTYPE_CODES
from ...runtime.vm import abi
from ...runtime.vm import bytecode as bc
from ...runtime.vm.arithmetic import integer_limits, is_float, to_bits
from ...runtime.vm.bytecode import Kind
from ...runtime.vm.failures import Reason
from ..llvm.object_cache import compile_ir
from ..llvm.routines.objects import PROGRAM_SUPPORT, program_support, python_bridge

_COMPARISONS = {"eq": "eq", "ne": "ne", "lt": "slt", "le": "sle", "min": "slt", "max": "sgt"}
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")


def compile_program(program: bc.Program, cpu: CPU) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
    """The objects of a program's functions, and those of the bridge from Python."""
    plain, support = describe_cpu(cpu.triple, "generic"), program_support(cpu)
    functions = compile_ir(program_ir(program), plain, optimize=False)
    return (functions, support), (python_bridge(cpu), support)


def program_ir(program: bc.Program) -> str:
    symbols = {kernel.symbol: None for kernel in program.kernels}
    rows = [
        f"{{ptr, i64}} {{ptr @function.{index}, i64 {len(function.parameters)}}}"
        for index, function in enumerate(program.functions)
    ]
    closures = (op for f in program.functions for op in f.code if isinstance(op, bc.MakeClosure))
    most_captured = max((len(op.captured) for op in closures), default=0)
    return "\n".join(
        [
            *(routine.declaration(symbol) for symbol, routine in PROGRAM_SUPPORT.items()),
            *(f'declare i32 @"{symbol}"(ptr, ptr)' for symbol in symbols),
            f"@{abi.FUNCTION_TABLE} = constant [{len(rows)} x {{ptr, i64}}] [{', '.join(rows)}]",
            *(
                _Lowering(program, function, most_captured).text(index)
                for index, function in enumerate(program.functions)
            ),
        ]
    )


class _Address(NamedTuple):
    """Where a tensor's elements are: those of a value that exists, plus offsets."""

    root: bc.Value
    offsets: tuple[bc.Scalar, ...] = ()


def _unmade_views(function: bc.Function) -> dict[bc.Value, _Address]:
    """Find the views that need never be created, because only their address is used."""
    needed: set[bc.Value] = set()
    for op in function.code:
        if not isinstance(op, (bc.CallKernel, bc.View, bc.Kill)):
            needed.update(bc.value_operands(op))
    views: dict[bc.Value, _Address] = {}
    for op in function.code:
        if isinstance(op, bc.View) and op.out not in needed:
            root, offsets = views.get(op.source) or _Address(op.source)
            is_zero = op.offset < 0 and function.immediates[~op.offset] == 0
            views[op.out] = _Address(root, offsets if is_zero else (*offsets, op.offset))
    return views


class _Lowering:
    """One function. Its frame holds the values, then the scalars, then room for operand lists."""

    def __init__(self, program: bc.Program, function: bc.Function, most_captured: int) -> None:
        self._program = program
        self._function = function
        self._most_captured = most_captured
        self._lines: list[str] = []
        self._position = 0
        self._views = _unmade_views(function)
        own = range(len(function.parameters), function.value_count)
        self._slots = {value: at for at, value in enumerate(v for v in own if v not in self._views)}
        self._list_start = len(self._slots) + function.scalar_count
        self._longest_list = 1
        self._last_needed = {
            self._views[value].root: position
            for position, op in enumerate(function.code)
            if isinstance(op, (bc.CallKernel, bc.View))
            for value in bc.value_operands(op)
            if value in self._views
        }
        """An elided view holds no reference, so its root must stay alive until this position."""
        self._late_kills: dict[int, list[bc.Value]] = {}

    def text(self, index: int) -> str:
        code = self._function.code
        targets = {op.target for op in code if isinstance(op, (bc.Jump, bc.JumpUnless))}
        for position, op in enumerate(code):
            self._position = position
            if position in targets:
                self._lines += [f"br label %at.{position}", f"at.{position}:"]
            getattr(self, f"_{bc.mnemonic(type(op))}")(op)
            for value in self._late_kills.pop(position, ()):
                self._kill(bc.Kill(value))
        words = self._list_start + self._longest_list
        header = [
            f"define internal ptr @function.{index}(ptr %m, ptr %arguments) nounwind {{",
            f"%frame = call ptr @weft_vm_enter(ptr %m, i64 {words})",
            "%entered = icmp ne ptr %frame, null",
            "br i1 %entered, label %start, label %refused",
            "refused:",
            "ret ptr null",
            "start:",
        ]
        self._lines.append("failed:")
        self._leave("null")
        return "\n".join([*header, *self._lines, "}"])

    # Operands

    def _new(self, instruction: str) -> str:
        name = f"%t{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _word(self, base: str, index: int) -> str:
        return self._new(f"getelementptr i64, ptr {base}, i64 {index}")

    def _field(self, base: str, field: Any, kind: str = "i64", item: int = 0) -> str:
        return self._new(f"load {kind}, ptr {self._word(base, field.offset // 8 + item)}")

    def _value_slot(self, value: bc.Value) -> str:
        return self._word("%frame", self._slots[value])

    def _scalar_slot(self, scalar: bc.Scalar) -> str:
        return self._word("%frame", len(self._slots) + scalar)

    def _value(self, value: bc.Value) -> str:
        if value < 0:
            slot = self._word(self._field("%m", abi.Machine.constants, "ptr"), ~value)
        else:
            slot = (
                self._value_slot(value) if value in self._slots else self._word("%arguments", value)
            )
        return self._new(f"load ptr, ptr {slot}")

    def _scalar(self, scalar: bc.Scalar) -> str:
        if scalar < 0:
            return str(self._function.immediates[~scalar])
        return self._new(f"load i64, ptr {self._scalar_slot(scalar)}")

    def _truth(self, scalar: bc.Scalar) -> str:
        return self._new(f"icmp ne i64 {self._scalar(scalar)}, 0")

    def _sum(self, start: str, scalars: Sequence[bc.Scalar]) -> str:
        for scalar in scalars:
            start = self._new(f"add i64 {start}, {self._scalar(scalar)}")
        return start

    def _data(self, tensor: bc.Value) -> str:
        root, offsets = self._views.get(tensor) or _Address(tensor)
        return self._sum(self._field(self._value(root), abi.Value.data), offsets)

    def _list(self, operands: Sequence[int], kinds: str, room: int = 0) -> str:
        """Store values ("v"), scalars ("s") or tensors' addresses ("t") in a row."""
        readers = {"v": self._value, "s": self._scalar, "t": self._data}
        for index, (operand, kind) in enumerate(zip(operands, kinds, strict=True)):
            word = f"{'ptr' if kind == 'v' else 'i64'} {readers[kind](operand)}"
            self._lines.append(
                f"store {word}, ptr {self._word('%frame', self._list_start + index)}"
            )
        self._longest_list = max(self._longest_list, len(operands) + room)
        return self._word("%frame", self._list_start)

    def _counted(self, operands: Sequence[int], kind: str, room: int = 0) -> str:
        return f"i64 {len(operands)}, ptr {self._list(operands, kind * len(operands), room)}"

    def _set_scalar(self, scalar: bc.Scalar, word: str) -> None:
        self._lines.append(f"store i64 {word}, ptr {self._scalar_slot(scalar)}")

    def _share(self, out: bc.Value, value: str) -> None:
        self._lines.append(f"call void @weft_vm_retain(ptr {value})")
        self._lines.append(f"store ptr {value}, ptr {self._value_slot(out)}")

    def _go_on_if(self, condition: str, otherwise: str) -> None:
        label = f"next.{len(self._lines)}"
        self._lines += [f"br i1 {condition}, label %{label}, label %{otherwise}", f"{label}:"]

    def _try(self, routine: str, *arguments: str) -> None:
        self._go_on_if(
            self._new(f"call i1 @weft_vm_{routine}(ptr %m, {', '.join(arguments)})"), "failed"
        )

    def _give(self, routine: str, out: bc.Value, site: int, *arguments: str) -> None:
        self._try(routine, f"ptr {self._value_slot(out)}", *arguments, f"i64 {site}")

    def _read(self, routine: str, out: bc.Scalar, site: int, *arguments: str) -> None:
        self._try(routine, f"ptr {self._scalar_slot(out)}", *arguments, f"i64 {site}")

    def _check(
        self,
        holds: str,
        reason: Reason,
        site: int,
        a: str = "0",
        b: str = "0",
        culprit: str = "null",
    ) -> None:
        self._try(
            "check", f"i1 {holds}, i64 {reason.value}, i64 {site}, i64 {a}, i64 {b}, ptr {culprit}"
        )

    def _leave(self, result: str) -> None:
        arguments = f"ptr %m, ptr %frame, i64 {len(self._slots)}, ptr {result}"
        self._lines.append(f"ret ptr {self._new(f'call ptr @weft_vm_leave({arguments})')}")

    # Instructions

    def _compute(self, op: bc.Compute) -> None:
        name, a, b = op.operation, self._scalar(op.left), self._scalar(op.right)
        if name in _COMPARISONS:
            holds = self._new(f"icmp {_COMPARISONS[name]} i64 {a}, {b}")
            chooses = name in ("min", "max")
            result = (
                f"select i1 {holds}, i64 {a}, i64 {b}" if chooses else f"zext i1 {holds} to i64"
            )
            self._set_scalar(op.out, self._new(result))
        elif name in ("and", "or"):
            self._set_scalar(op.out, self._new(f"{name} i64 {a}, {b}"))
        elif name in _DIVISIONS:
            variant = f"i1 {int('floor' in name)}, i1 {int('mod' in name)}"
            self._try(
                "divide",
                f"ptr {self._scalar_slot(op.out)}, i64 {a}, i64 {b}, i64 {op.site}",
                variant,
            )
        else:
            self._read(name, op.out, op.site, f"i64 {a}, i64 {b}")

    def _select(self, op: bc.Select) -> None:
        choices = f"i64 {self._scalar(op.if_true)}, i64 {self._scalar(op.if_false)}"
        self._set_scalar(op.out, self._new(f"select i1 {self._truth(op.condition)}, {choices}"))

    def _check_type(self, op: bc.CheckType) -> None:
        # A dtype that no tensor can have gets a code that no tensor has.
        dtype = DTYPE_CODES.get(op.dtype, 0) if op.dtype else -1
        wanted = f"i64 {op.kind.value}, i64 {op.length}, i64 {dtype}"
        self._try("check_type", f"ptr {self._value(op.value)}", wanted, f"i64 {op.site}")

    def _check_size(self, op: bc.CheckSize) -> None:
        a, b = self._scalar(op.actual), self._scalar(op.expected)
        self._check(self._new(f"icmp eq i64 {a}, {b}"), Reason.SIZE, op.site, a, b)

    def _require(self, op: bc.Require) -> None:
        self._check(self._truth(op.condition), Reason.REQUIREMENT, op.site)

    def _assert(self, op: bc.Assert) -> None:
        self._check(
            self._truth(op.condition), Reason.ASSERTION, op.site, culprit=self._value(op.shown)
        )

    def _load_size(self, op: bc.LoadSize) -> None:
        self._set_scalar(op.out, self._field(self._value(op.value), abi.Value.items, item=op.axis))

    def _load_bytes(self, op: bc.LoadBytes) -> None:
        self._set_scalar(op.out, self._field(self._value(op.tensor), abi.Value.bytes))

    def _load_writable(self, op: bc.LoadWritable) -> None:
        read_only = self._field(self._value(op.tensor), abi.Value.read_only)
        self._set_scalar(op.out, self._new(f"xor i64 {read_only}, 1"))

    def _overlap(self, op: bc.Overlap) -> None:
        pair = f"ptr {self._value(op.first)}, ptr {self._value(op.second)}"
        self._set_scalar(op.out, self._new(f"call i64 @weft_vm_overlap({pair})"))

    def _load_element(self, op: bc.LoadElement) -> None:
        which = f"i64 {op.position}, i64 {op.length}"
        self._read("load_element", op.out, op.site, f"ptr {self._value(op.value)}", which)

    def _unbox(self, op: bc.Unbox) -> None:
        value = f"ptr {self._value(op.value)}"
        if is_float(op.dtype):
            self._read("unbox_float", op.out, op.site, value)
        else:
            limits = (f"i64 {to_bits(limit, 'int64')}" for limit in integer_limits(op.dtype))
            self._read("unbox_integer", op.out, op.site, value, *limits)

    def _make(
        self, out: bc.Value, site: int, kind: Kind, items: str, dtype: int = 0, data: object = 0
    ) -> None:
        self._give("make", out, site, f"i64 {kind.value}", items, f"i64 {dtype}, i64 {data}")

    def _box(self, op: bc.Box) -> None:
        kind = Kind.FLOAT if is_float(op.dtype) else Kind.INTEGER
        dtype = DTYPE_CODES.get(op.dtype, DTYPE_CODES["int64"])
        self._make(op.out, op.site, kind, "i64 0, ptr null", dtype, self._scalar(op.scalar))

    def _make_shape(self, op: bc.MakeShape) -> None:
        self._make(op.out, op.site, Kind.SHAPE, self._counted(op.sizes, "s"))

    def _make_tuple(self, op: bc.MakeTuple) -> None:
        self._make(op.out, op.site, Kind.TUPLE, self._counted(op.fields, "v"))

    def _make_closure(self, op: bc.MakeClosure) -> None:
        self._make(
            op.out, op.site, Kind.FUNCTION, self._counted(op.captured, "v"), data=op.function
        )

    def _get_field(self, op: bc.GetField) -> None:
        self._share(
            op.out, self._field(self._value(op.fields), abi.Value.items, "ptr", op.position)
        )

    def _alloc_storage(self, op: bc.AllocStorage) -> None:
        self._give("alloc_storage", op.out, op.site, f"i64 {self._scalar(op.size)}")

    def _tensor(self, op: bc.AllocTensor | bc.View) -> str:
        sizes = self._counted(op.sizes, "s")
        return f"{sizes}, i64 {DTYPE_CODES[op.dtype]}, i64 {self._scalar(op.size)}"

    def _alloc_tensor(self, op: bc.AllocTensor) -> None:
        self._give("alloc_tensor", op.out, op.site, self._tensor(op))

    def _copy_if(self, op: bc.CopyIf) -> None:
        operands = f"i1 {self._truth(op.condition)}, ptr {self._value(op.source)}"
        self._give("copy_if", op.out, op.site, operands)

    def _view(self, op: bc.View) -> None:
        if op.out not in self._views:
            root, offsets = self._views.get(op.source) or _Address(op.source)
            start = f"ptr {self._value(root)}, i64 {self._sum(self._scalar(op.offset), offsets)}"
            self._give("view", op.out, op.site, start, self._tensor(op))

    def _call_kernel(self, op: bc.CallKernel) -> None:
        kernel = self._program.kernels[op.kernel]
        tensors, scalars = iter(op.tensors), iter(op.scalars)
        operands = [next(tensors) if slot == "t" else next(scalars) for slot in kernel.layout]
        slots = self._list(operands, kernel.layout, room=1)
        self._try("launch", f'ptr @"{kernel.symbol}", ptr {slots}, i64 {op.kernel}, i64 {op.site}')
        if op.out is not None:
            result = self._word("%frame", self._list_start + len(operands))
            self._set_scalar(op.out, self._new(f"load i64, ptr {result}"))

    def _call_function(self, op: bc.CallFunction) -> None:
        arguments = self._list(op.arguments, "v" * len(op.arguments))
        self._give("call", op.out, op.site, f"ptr @function.{op.function}, ptr {arguments}")

    def _call_value(self, op: bc.CallValue) -> None:
        arguments = self._counted(op.arguments, "v", self._most_captured)
        callee, table = f"ptr {self._value(op.callee)}", f"ptr @{abi.FUNCTION_TABLE}"
        self._give("call_value", op.out, op.site, callee, arguments, table)

    def _move(self, op: bc.Move) -> None:
        self._share(op.out, self._value(op.source))

    def _kill(self, op: bc.Kill) -> None:
        if self._last_needed.get(op.value, -1) > self._position:
            self._late_kills.setdefault(self._last_needed[op.value], []).append(op.value)
        elif op.value in self._slots:
            self._lines.append(f"call void @weft_vm_release(ptr %m, ptr {self._value(op.value)})")
            self._lines.append(f"store ptr null, ptr {self._value_slot(op.value)}")

    def _jump(self, op: bc.Jump) -> None:
        self._lines += [f"br label %at.{op.target}", f"after.{self._position}:"]

    def _jump_unless(self, op: bc.JumpUnless) -> None:
        self._go_on_if(self._truth(op.condition), f"at.{op.target}")

    def _return(self, op: bc.Return) -> None:
        self._leave(self._value(op.value))
