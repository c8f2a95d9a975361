"""Write a function of machine code as a Python function.

The body of a `@routine` runs once, at compile time, and each operation on its arguments emits an
instruction. So Python's own `if` and `for` decide what is emitted, while `if_`, `for_range`,
`loop` and `return_` are the control flow of the result.

    @routine
    def greatest(numbers: Pointer, count: Int64) -> Int64:
        best = variable(I64, 0)
        with for_range(count) as i:
            number = Array(numbers, I64)[i]
            with if_(number > best.value):
                best.value = number
        return best.value
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Annotated, Any, ClassVar, get_type_hints

from ....runtime.cpu import CPU
from ..ir_builder import (
    I1,
    I8,
    I32,
    I64,
    LIGHT_OPTIMIZATION,
    POINTER,
    VOID,
    Function,
    Module,
    Type,
    Value,
    global_name,
)

Flag = Annotated[Value, I1]
Int32 = Annotated[Value, I32]
Int64 = Annotated[Value, I64]
Pointer = Annotated[Value, POINTER]


class _Object(Module):
    """A module in which routines are defined as they are first used."""

    def __init__(self, cpu: CPU, symbols: Mapping[Routine, str]) -> None:
        super().__init__(cpu)
        self.symbols = symbols
        """The routines that this object exports, or takes from another one."""


_current: ContextVar[tuple[Function, Type]] = ContextVar("the function, and its result's type")


def _code() -> Function:
    return _current.get()[0]


def target() -> CPU:
    """The processor that the current routine is written for."""
    return _code().module.cpu


def operand(type: Type, given: Any) -> Value:
    """`given` as a value of `type`. It may also be a number, None for null, or have an address."""
    if given is None or isinstance(given, int):
        return _code().constant(type, given or 0)
    value = given if isinstance(given, Value) else given.address
    if value.type != type:
        raise TypeError(f"`{_code().name}` has a value of type {value.type} where it needs {type}")
    return value


def is_null(pointer: Any) -> Value:
    return operand(POINTER, pointer).equals(0)


def as_integer(pointer: Any) -> Value:
    return operand(POINTER, pointer).convert("ptrtoint", "i64")


def as_pointer(integer: Value) -> Value:
    return integer.convert("inttoptr", "ptr")


def offset_by(pointer: Any, size: Value | int) -> Value:
    """The address that is `size` bytes further on."""
    return _code().element(operand(POINTER, pointer), I8, size)


def string(text: str) -> Value:
    return _code().string(text)


# Functions


class Signature:
    """The type of a function, through which it is called."""

    def __init__(self, result: Type, *parameters: Type, variadic: bool = False) -> None:
        self.result, self.parameters, self._variadic = result, parameters, variadic

    def call(self, callee: str | Value, *arguments: Any) -> Value:
        """Call a pointer, or a function by name."""
        count = len(self.parameters)
        values = [operand(*pair) for pair in zip(self.parameters, arguments[:count], strict=True)]
        if len(arguments) > count and not self._variadic:
            raise TypeError(f"`{callee}` takes {count} arguments, not {len(arguments)}")
        values += [x if isinstance(x, Value) else operand(POINTER, x) for x in arguments[count:]]
        return _code().call(self.result, callee, values, variadic=self._variadic)


def external(name: str, result: Type, *parameters: Type, **options: bool) -> Callable[..., Value]:
    """A function of the C library, of CPython or of LLVM."""
    signature = Signature(result, *parameters, **options)
    return lambda *arguments: signature.call(name, *arguments)


class Routine:
    """A function of machine code. Calling this from another routine emits a call."""

    def __init__(self, body: Callable[..., Any], attributes: str) -> None:
        self.name, self._body, self._attributes = body.__name__, body, attributes
        *self._hints, self._result = get_type_hints(body, include_extras=True).values()
        self.signature = Signature(_type_of(self._result), *map(_type_of, self._hints))

    def __call__(self, *arguments: Any) -> Any:
        return _viewed(self._result, self.signature.call(self._symbol(), *arguments))

    @property
    def address(self) -> Value:
        module, symbol = _code().module, self._symbol()
        module.declarations.setdefault(symbol, self.declaration(symbol))
        return Value(_code(), POINTER, global_name(symbol))

    def declaration(self, symbol: str) -> str:
        parameters = ", ".join(map(str, self.signature.parameters))
        return f"declare {self.signature.result} {global_name(symbol)}({parameters})"

    def _symbol(self) -> str:
        module = _code().module
        assert isinstance(module, _Object)
        if self in module.symbols:
            return module.symbols[self]
        symbol = f"{self._body.__module__.rpartition('.')[2]}.{self.name}"
        if symbol not in module.functions:
            self.define(module, symbol, "internal")
        return symbol

    def define(self, module: Module, symbol: str, linkage: str) -> None:
        code = Function(module, symbol, self.signature.result, linkage)
        code.attributes += f" {self._attributes}"
        outer = _current.set((code, self.signature.result))
        try:
            parameters = [_viewed(hint, code.parameter(_type_of(hint))) for hint in self._hints]
            _return(self._body(*parameters))
        finally:
            _current.reset(outer)


def routine(body: Callable[..., Any]) -> Routine:
    """Decorate a function whose annotations are `Flag`, `Int32`, `Int64`, `Pointer` or a `Struct`.

    It is inlined into each routine that calls it.
    """
    return Routine(body, "alwaysinline")


def noinline_routine(body: Callable[..., Any]) -> Routine:
    """Like `routine`, for one that is never inlined: it is long, seldom run, or recursive."""
    return Routine(body, "noinline")


def _type_of(hint: Any) -> Type:
    if hint is type(None):
        return VOID
    return POINTER if isinstance(hint, type) else hint.__metadata__[0]


def _viewed(hint: Any, value: Value) -> Any:
    return hint(value) if isinstance(hint, type) and issubclass(hint, Struct) else value


def object_text(
    cpu: CPU, exports: Mapping[str, Routine], imports: Mapping[str, Routine] | None = None
) -> str:
    """The LLVM IR of an object with the routines `exports`, by symbol, and all that they call.

    Those among `imports` are left for the linker to find in another object.
    """
    module = _Object(cpu, {each: name for name, each in {**(imports or {}), **exports}.items()})
    for symbol, each in exports.items():
        each.define(module, symbol, "")
    return f"{LIGHT_OPTIMIZATION}\n{module}"


# Control flow


def _return(result: Any) -> None:
    code, type = _current.get()
    code.emit("ret void" if type == VOID else f"ret {operand(type, result)}")


def return_(result: Any = None) -> None:
    """Return from the routine."""
    _return(result)
    _code().begin(_code().label("returned"))


def return_if(condition: Value, result: Any = None) -> None:
    """Return if `condition` holds. `result` is computed before the test, as any argument is."""
    with if_(condition):
        return_(result)


def if_(condition: Value) -> AbstractContextManager[None]:
    """Run the statements inside only if `condition` holds."""
    return _code().when(operand(I1, condition))


@contextmanager
def for_range(stop: Value | int, start: int = 0) -> Iterator[Value]:
    """Run the statements inside for each 64-bit counter from `start` up to `stop`."""
    with _code().loop(operand(I64, start), operand(I64, stop)) as counted:
        yield counted.counter


@contextmanager
def loop() -> Iterator[Callable[[Value], None]]:
    """Repeat the statements inside. The `as` target is a function that breaks on a condition."""
    code = _code()
    start, done = code.label("repeat"), code.label("done")

    def break_if(condition: Value) -> None:
        with if_(condition):
            code.leave(done)

    code.jump(start)
    code.begin(start)
    yield break_if
    code.jump(start)
    code.begin(done)


# Memory


class Cell:
    """A place in memory that holds one number or pointer.

    The `order` of an atomic operation is one of LLVM's, such as "acquire" or "seq_cst".
    """

    def __init__(self, address: Any, type: Type) -> None:
        self._place, self.type = address, type

    @property
    def address(self) -> Value:
        return operand(POINTER, self._place)

    @property
    def value(self) -> Value:
        return _code().assign(self.type, f"load {self.type}, {self.address}")

    @value.setter
    def value(self, new: Any) -> None:
        _code().emit(f"store {operand(self.type, new)}, {self.address}")

    def load(self, order: str) -> Value:
        return _code().assign(self.type, f"load atomic {self.type}, {self._atomically(order)}")

    def store(self, new: Any, order: str) -> None:
        _code().emit(f"store atomic {operand(self.type, new)}, {self._atomically(order)}")

    def update(self, operation: str, other: Any, order: str) -> Value:
        """Atomically apply an operation such as "add", "and" or "xchg". Returns the old value."""
        text = f"atomicrmw {operation} {self.address}, {operand(self.type, other)} {order}"
        return _code().assign(self.type, text)

    def replace(self, expected: Any, new: Any, order: str) -> Value:
        """Atomically store `new` if the cell holds `expected`. Returns whether it did."""
        code, values = _code(), ", ".join(str(operand(self.type, x)) for x in (expected, new))
        outcome = code.assign(
            pair_of(self.type), f"cmpxchg {self.address}, {values} {order} monotonic"
        )
        return parts_of(outcome, self.type)[1]

    def _atomically(self, order: str) -> str:
        return f"{self.address} {order}, align {self.type.bits // 8}"


def pair_of(type: Type) -> Type:
    """The type of a value with a flag, which some of LLVM's instructions give."""
    return Type(f"{{{type}, i1}}")


def parts_of(pair: Value, type: Type) -> tuple[Value, Value]:
    code = _code()
    return code.pure(type, f"extractvalue {pair}, 0"), code.pure(I1, f"extractvalue {pair}, 1")


class Array:
    """An array in memory."""

    def __init__(self, address: Any, type: Type) -> None:
        self._place, self._type = address, type

    @property
    def address(self) -> Value:
        return operand(POINTER, self._place)

    def cell(self, index: Value | int) -> Cell:
        return Cell(_code().element(self.address, self._type, index), self._type)

    def __getitem__(self, index: Value | int) -> Value:
        return self.cell(index).value

    def __setitem__(self, index: Value | int, new: Any) -> None:
        self.cell(index).value = new


class Struct:
    """A pointer to the ctypes structure `layout`, whose fields are this object's attributes."""

    layout: ClassVar[Any]
    _place: Any

    def __init__(self, address: Any) -> None:
        object.__setattr__(self, "_place", address)

    @property
    def address(self) -> Value:
        return operand(POINTER, self._place)

    def cell(self, name: str) -> Cell:
        """The field `name`, or its first element if it is an array."""
        kind = dict(self.layout._fields_)[name]
        scalar = kind._type_ if issubclass(kind, ctypes.Array) else kind
        type = {ctypes.c_int64: I64, ctypes.c_int32: I32}.get(scalar, POINTER)
        return Cell(offset_by(self, getattr(self.layout, name).offset), type)

    def __getattr__(self, name: str) -> Any:
        cell = self.cell(name)
        is_array = issubclass(dict(self.layout._fields_)[name], ctypes.Array)
        return Array(cell.address, cell.type) if is_array else cell.value

    def __setattr__(self, name: str, new: Any) -> None:
        self.cell(name).value = new


def variable(type: Type, initial: Any) -> Cell:
    """A local variable."""
    cell = Cell(_code().stack(type), type)
    cell.value = initial
    return cell


def local_array(type: Type, count: int) -> Array:
    """An array in the routine's frame."""
    return Array(_code().stack(f"[{count} x {type}]"), type)


class Static:
    """Memory that lasts as long as the object is loaded. It starts a cache line of its own.

    It begins as `size` bytes of zeros, or else holds the addresses of some routines.
    """

    def __init__(self, name: str, size: int = 8, table: Sequence[Routine] = ()) -> None:
        self._name, self._size, self._table = name, size, table

    @property
    def address(self) -> Value:
        code, name = _code(), global_name(self._name)
        entries = ", ".join(str(each.address) for each in self._table)
        content = (
            f"[{len(self._table)} x ptr] [{entries}]"
            if entries
            else f"[{self._size} x i8] zeroinitializer"
        )
        code.module.declarations.setdefault(
            self._name, f"{name} = internal global {content}, align 128"
        )
        return Value(code, POINTER, name)
