"""Write LLVM IR as text, which is several times quicker than building `llvmlite.ir` objects.

Nothing here knows TensorIR. Integer constants fold, a value is not computed again where it is
still known, and one that does not change in a loop is computed before it. That is cheap to do here,
and spares LLVM most of its passes.
"""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from ...runtime.cpu import CPU

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_DECIDED = {"slt": operator.lt, "eq": operator.eq, "ne": operator.ne}
_DIVISIONS = ("sdiv", "srem", "udiv", "urem")
_FINITE_FLOAT = re.compile(r"(splat \(\w+ )?0x(?![7f]ff)[0-9a-f]{16}\)?")
_UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'
_LOCAL_NAME = re.compile(r"%v\d+")


SCALAR_LOOP = "; scalar loop"
"""A comment that asks LLVM to vectorise, although other loops of the module are vector code."""
LIGHT_OPTIMIZATION = "; light optimisation"
"""A first line that asks only for inlining and registers, which is several times quicker."""


class Type(NamedTuple):
    """A scalar type such as "i32", "float" or "ptr", or a vector of one."""

    scalar: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    @property
    def is_float(self) -> bool:
        return self.scalar in _FLOAT_BITS

    @property
    def bits(self) -> int:
        """Of one lane of a number."""
        return _FLOAT_BITS.get(self.scalar) or int(self.scalar[1:])

    @property
    def suffix(self) -> str:
        """As it is spelt in an intrinsic's name."""
        scalar = "p0" if self.scalar == "ptr" else f"f{self.bits}" if self.is_float else self.scalar
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def of(self, scalar: str) -> Type:
        """As many lanes of another scalar type."""
        return Type(scalar, self.lanes)


I1, I8, I32, I64 = Type("i1"), Type("i8"), Type("i32"), Type("i64")
POINTER, VOID = Type("ptr"), Type("void")


class Value:
    """An operand. Python's arithmetic emits wrapping or IEEE instructions; `<` is signed."""

    __slots__ = ("_text", "code", "known", "name", "type")

    def __init__(self, code: Function, type: Type, name: str, known: int | None = None) -> None:
        self.code = code
        self.type = type
        self.name = name
        self.known = known
        """The value of an integer constant, in every lane."""
        self._text = f"{type.scalar if type.lanes == 1 else type} {name}"

    def __str__(self) -> str:
        return self._text

    @property
    def is_positive(self) -> bool:
        """Whether this is known to be a signed integer above zero."""
        return self.name in self.code.positive if self.known is None else self.known > 0

    @property
    def is_number(self) -> bool:
        """Whether this is a float constant, or a splat of one, that is neither infinite nor NaN."""
        return _FINITE_FLOAT.fullmatch(self.name) is not None

    def like(self, other: Operand) -> Value:
        """`other`, if it is a Python number, as a constant of this value's type."""
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def apply(self, opcode: str, other: Operand) -> Value:
        """The binary instruction `opcode`."""
        right = self.like(other)
        if opcode in _FOLDED and right.known is not None:
            if self.known is not None:
                return self.like(_FOLDED[opcode](self.known, right.known))
            if right.known == (opcode == "mul"):
                return self
        if opcode == "add" and self.known == 0:
            return right
        may_trap = opcode in _DIVISIONS and right.known in (None, 0, -1)
        return self.code.pure(self.type, f"{opcode} {self}, {right.name}", may_trap)

    def compare(self, predicate: str, other: Operand) -> Value:
        limit = self.like(other).known
        if predicate in _DECIDED and self.known is not None and limit is not None:
            return self.code.constant(self.type.of("i1"), _DECIDED[predicate](self.known, limit))
        opcode = "fcmp" if self.type.is_float else "icmp"
        text = f"{opcode} {predicate} {self}, {self.like(other).name}"
        return self.code.pure(self.type.of("i1"), text)

    def convert(self, opcode: str, scalar: str) -> Value:
        """The cast instruction `opcode`, lane by lane."""
        target = self.type.of(scalar)
        if target == self.type:
            return self
        if self.known is not None and opcode in ("sext", "trunc"):
            return self.code.constant(target, self.known)
        return self.code.pure(target, f"{opcode} {self} to {target}")

    def resize(self, scalar: str, signed: bool = True) -> Value:
        """This integer at another width."""
        widens = Type(scalar).bits > self.type.bits
        return self.convert(("sext" if signed else "zext") if widens else "trunc", scalar)

    def bitcast(self, scalar: str) -> Value:
        return self.convert("bitcast", scalar)

    def select(self, taken: Operand, other: Operand) -> Value:
        """`taken` where this condition holds. At least one of the two is a `Value`."""
        model = taken if isinstance(taken, Value) else other
        assert isinstance(model, Value)
        return self.code.pure(
            model.type, f"select {self}, {model.like(taken)}, {model.like(other)}"
        )

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """The overloaded intrinsic `llvm.NAME`, whose result has this value's type."""
        arguments = [self, *map(self.like, others)]
        result = self.code.pure_call(self.type, f"llvm.{name}.{self.type.suffix}", arguments)
        if name == "smax" and any(each.is_positive for each in arguments):
            self.code.positive.add(result.name)
        return result

    def lane(self, index: int) -> Value:
        if self.type.lanes == 1:
            return self
        return self.code.pure(Type(self.type.scalar), f"extractelement {self}, i32 {index}")

    def splat(self, lanes: int) -> Value:
        """This scalar in every lane; a value that has the lanes already is left as it is."""
        wide = Type(self.type.scalar, lanes)
        if wide == self.type:
            return self
        if self.name[0] != "%":
            return Value(self.code, wide, f"splat ({self})", self.known)
        first = self.code.pure(wide, f"insertelement {wide} poison, {self}, i32 0")
        text = f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer"
        return self.code.pure(wide, text)

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """The lanes at `indices`, which count on into `other`, a value of the same type."""
        if len(indices) == 1 or self.type.lanes == 1:
            lanes = self.type.lanes
            picked = [(self if at < lanes else other or self).lane(at % lanes) for at in indices]
            return (
                picked[0].splat(len(indices))
                if len(set(indices)) == 1
                else self.code.gather(picked)
            )
        second = f"{self.type} poison" if other is None else other
        text = f"shufflevector {self}, {second}, {self.code.vector(I32, indices)}"
        return self.code.pure(Type(self.type.scalar, len(indices)), text)

    def _numeric(self, opcode: str, other: Operand) -> Value:
        return self.apply("f" + opcode if self.type.is_float else opcode, other)

    def __add__(self, other: Operand) -> Value:
        return self._numeric("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._numeric("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self._numeric("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("fdiv", other)

    def __neg__(self) -> Value:
        return (
            self.code.pure(self.type, f"fneg {self}") if self.type.is_float else self.like(0) - self
        )

    def __and__(self, other: Operand) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.apply("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self.apply("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.apply("lshr", other)

    def __lt__(self, other: Operand) -> Value:
        return self.compare("olt" if self.type.is_float else "slt", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare("ogt" if self.type.is_float else "sgt", other)

    def __le__(self, other: Operand) -> Value:
        return self.compare("ole" if self.type.is_float else "sle", other)

    def __ge__(self, other: Operand) -> Value:
        return self.compare("oge" if self.type.is_float else "sge", other)

    def below(self, other: Operand) -> Value:
        """`<` of unsigned integers."""
        return self.compare("ult", other)

    def equals(self, other: Operand) -> Value:
        return self.compare("oeq" if self.type.is_float else "eq", other)

    def is_nan(self) -> Value:
        return self.compare("uno", self)


Operand = Value | int | float


def quoted(data: bytes) -> str:
    """`data` between the quotes of an LLVM string or name."""
    return "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)


@lru_cache(maxsize=1024)
def global_name(name: str) -> str:
    return f'@"{quoted(name.encode(errors="replace"))}"'


class Module:
    """The functions, declarations and constants of one object file."""

    def __init__(self, cpu: CPU) -> None:
        self.cpu = cpu
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self._constants: dict[bytes, str] = {}

    def data(self, content: bytes) -> str:
        """The name of a global that holds `content`."""
        return self._constants.setdefault(content, f"@.data{len(self._constants)}")

    def __str__(self) -> str:
        constants = [
            f'{name} = private constant [{len(content)} x i8] c"{quoted(content)}", align 64'
            for content, name in self._constants.items()
        ]
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join([*constants, *declared, *map(str, self.functions.values())])


class _OpenLoop:
    """A loop that is being written, and the instructions that have been moved before it."""

    def __init__(self, is_whole_body: bool) -> None:
        self.is_whole_body = is_whole_body
        """Whether the loop around this one holds nothing else."""
        self.preheader: list[str] = []
        self.computed: dict[str, Value] = {}
        self.conditions = 0
        """How many conditions decide whether an iteration reaches the current block."""

    def __str__(self) -> str:
        return "\n".join(self.preheader)


class Function:
    """A function that is being written. Instructions go to the end of the current block."""

    def __init__(self, module: Module, name: str, result: Type, linkage: str = "internal") -> None:
        self.module = module
        self.name = name
        self.attributes = "nounwind"
        self.block = "entry"
        self.positive: set[str] = set()
        """The names of the values that are known to be above zero."""
        self._heading = f"define {linkage} {result} {global_name(name)}"
        self._parameters: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str | _OpenLoop] = []
        self._computed: dict[str, Value] = {}
        """The results of pure instructions that dominate the current block, by their text."""
        self._integers: dict[tuple[Type, int], Value] = {}
        self._loops: list[_OpenLoop] = []
        self._depths: dict[str, int] = {}
        """The number of loops around the definition of each local value."""
        self._count = 0
        module.functions[name] = self

    def __str__(self) -> str:
        heading = f"{self._heading}({', '.join(self._parameters)}) {self.attributes} {{"
        return "\n".join([heading, "entry:", *self._entry, *map(str, self._lines), "}"])

    def fresh(self, type: Type) -> Value:
        self._count += 1
        return Value(self, type, f"%v{self._count}")

    def _defined(self, type: Type, depth: int) -> Value:
        value = self.fresh(type)
        self._depths[value.name] = depth
        return value

    def parameter(self, type: Type, noalias: bool = False) -> Value:
        value = self._defined(type, 0)
        self._parameters.append(f"{type} noalias {value.name}" if noalias else str(value))
        return value

    def constant(self, type: Type, number: int | float) -> Value:
        if not isinstance(number, int):
            return self._constant(type, number)
        if (value := self._integers.get((type, number))) is None:
            value = self._integers[type, number] = self._constant(type, number)
        return value

    def _constant(self, type: Type, number: int | float) -> Value:
        if type.scalar == "ptr":
            return Value(self, type, "null" if type.lanes == 1 else "zeroinitializer")
        if type.is_float:
            code = "f" if type.scalar == "float" else "d"
            (exact,) = struct.unpack(code, struct.pack(code, number))
            scalar = Value(self, Type(type.scalar), "0x" + struct.pack(">d", exact).hex())
        else:
            half = 1 << (type.bits - 1)
            wrapped = (int(number) + half) % (2 * half) - half
            scalar = Value(self, Type(type.scalar), str(wrapped), wrapped)
        return scalar.splat(type.lanes)

    def vector(self, element: Type, numbers: Sequence[int]) -> Value:
        """A constant with a lane for each of `numbers`; a scalar if there is just one."""
        lanes = [self.constant(Type(element.scalar), number) for number in numbers]
        if len(lanes) == 1:
            return lanes[0]
        return Value(self, Type(element.scalar, len(lanes)), f"<{', '.join(map(str, lanes))}>")

    def gather(self, lanes: Sequence[Value]) -> Value:
        """The vector of the scalars `lanes`."""
        if len(lanes) == 1:
            return lanes[0]
        result = Value(self, Type(lanes[0].type.scalar, len(lanes)), "poison")
        for index, lane in enumerate(lanes):
            result = self.pure(result.type, f"insertelement {result}, {lane}, i32 {index}")
        return result

    def string(self, text: str) -> Value:
        return Value(self, POINTER, self.module.data(text.encode(errors="replace") + b"\0"))

    def emit(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def assign(self, type: Type, instruction: str) -> Value:
        value = self._defined(type, len(self._loops))
        self._lines.append(_line(value, instruction))
        return value

    def pure(self, type: Type, instruction: str, may_trap: bool = False) -> Value:
        """Like `assign`, for an instruction whose result depends only on its operands.

        Unless it `may_trap`, it goes before the loops in which those do not change.
        """
        # Between blocks, LLVM would pass a mask that fits in no register one lane at a time.
        is_local = type.scalar == "i1" and type.lanes > self.module.cpu.vector_bytes
        key = f"{self.block}: {instruction}" if is_local else instruction
        if (value := self._computed.get(key)) is None:
            depth = (
                self._depth_of(instruction) if self._loops and not (may_trap or is_local) else None
            )
            if depth is None or depth == len(self._loops):
                value = self.assign(type, instruction)
            else:
                value = self._hoisted(type, instruction, depth)
            self._computed[key] = value
        return value

    def _depth_of(self, text: str) -> int:
        """How many of the loops around the current block change an operand of `text`."""
        depths, here, deepest = self._depths, len(self._loops), 0
        for name in _LOCAL_NAME.findall(text):
            if (depth := depths.get(name, here)) > deepest:
                deepest = depth
        return min(deepest, here)

    def _hoisted(self, type: Type, instruction: str, depth: int) -> Value:
        loop = self._loops[depth]
        if instruction not in loop.computed:
            loop.computed[instruction] = value = self._defined(type, depth)
            loop.preheader.append(_line(value, instruction))
        return loop.computed[instruction]

    def call(
        self,
        result: Type,
        callee: str | Value,
        arguments: Sequence[Value],
        attributes: str = "",
        variadic: bool = False,
    ) -> Value:
        """Call a pointer, or a function by name, which is declared unless the module has it."""
        return self.assign(result, self._call(result, callee, arguments, attributes, variadic))

    def pure_call(
        self, result: Type, callee: str, arguments: Sequence[Value], attributes: str = ""
    ) -> Value:
        """Call a function whose result depends only on its arguments."""
        return self.pure(result, self._call(result, callee, arguments, attributes, False))

    def _call(
        self,
        result: Type,
        callee: str | Value,
        arguments: Sequence[Value],
        attributes: str,
        variadic: bool,
    ) -> str:
        if isinstance(callee, str):
            types = "..." if variadic else ", ".join(str(argument.type) for argument in arguments)
            name = global_name(callee)
            self.module.declarations.setdefault(callee, f"declare {result} {name}({types})")
        else:
            name = callee.name
        signature = f"{result} (...)" if variadic else result
        listed = ", ".join(map(str, arguments))
        return f"call {signature} {name}({listed}) {attributes}"

    def stack(self, type: Type | str, initial: Value | None = None, align: int = 8) -> Value:
        """Memory in the function's frame, set to the constant `initial` on entry."""
        slot = self._defined(POINTER, 0)
        self._entry.append(f"  {slot.name} = alloca {type}, align {align}")
        if initial is not None:
            self._entry.append(f"  store {initial}, {slot}, align {align}")
        return slot

    def element(self, pointer: Value, type: Type, index: Operand, inbounds: bool = False) -> Value:
        """The address of `pointer[index]`; for a vector of indices, a vector of addresses."""
        index = index if isinstance(index, Value) else self.constant(I64, index)
        text = f"getelementptr {'inbounds ' * inbounds}{type}, {pointer}, {index}"
        return self.pure(index.type.of("ptr"), text)

    def offset(self, terms: Sequence[tuple[Value, int]]) -> Value:
        """The sum of int64 terms with signs, in the order in which most of it leaves the loops.

        The part that the innermost perfect nest does not change is frozen, so LLVM takes it as one
        value. Its strength reduction would else try each way to group those terms, to no avail.
        """
        here, constant = len(self._loops), 0
        by_depth: list[list[tuple[Value, int]]] = [[] for _ in range(here + 1)]
        for term, sign in terms:
            if term.known is None:
                by_depth[min(self._depths.get(term.name, here), here)].append((term, sign))
            else:
                constant += term.known * sign
        nest = here
        while nest > 1 and self._loops[nest - 1].is_whole_body:
            nest -= 1
        total = self.constant(I64, 0)
        for depth, group in enumerate(by_depth):
            if depth == nest and total.known is None:
                total = self.pure(I64, f"freeze {total}")
            for term, sign in group:
                total = total + term if sign > 0 else total - term
        return total + constant

    def load(self, type: Type, pointer: Value, align: int = 1) -> Value:
        return self.assign(type, f"load {type}, {pointer}, align {align}")

    def load_before_loop(self, type: Type, pointer: Value, align: int) -> Value:
        """Load memory that the innermost loop does not write, at a pointer that `is_repeated`."""
        return self._hoisted(type, f"load {type}, {pointer}, align {align}", len(self._loops) - 1)

    def is_invariant(self, value: Value) -> bool:
        """Whether there is a loop around the current block, and it does not change `value`."""
        return self._depth_of(value.name) < len(self._loops)

    def is_repeated(self, value: Value) -> bool:
        """Whether `value` is invariant, and every iteration reaches the current block."""
        return self.is_invariant(value) and not self._loops[-1].conditions

    def store(self, value: Value, pointer: Value, align: int = 1) -> None:
        self.emit(f"store {value}, {pointer}, align {align}")

    def label(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def begin(self, label: str) -> None:
        """Begin a block that any other may jump to."""
        self._begin_knowing(label, {})
        self._add_condition()

    def _begin_knowing(self, label: str, computed: dict[str, Value]) -> None:
        self._lines.append(f"{label}:")
        self._computed = computed.copy()
        self.block = label

    def _add_condition(self, count: int = 1) -> None:
        if self._loops:
            self._loops[-1].conditions += count

    @contextmanager
    def _arm(self, label: str, after: str, computed: dict[str, Value]) -> Iterator[None]:
        self._begin_knowing(label, computed)
        self._add_condition()
        yield
        self._add_condition(-1)
        self.jump(after)

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def leave(self, label: str) -> None:
        """Jump; what is emitted next cannot be reached."""
        self.jump(label)
        self._begin_knowing(self.label("unreachable"), self._computed)
        for loop in self._loops:
            loop.conditions += 1

    def cut(self) -> None:
        """Begin a block that LLVM will not merge with this one, at no cost when it runs."""
        label = self.label("cut")
        self.emit(f'callbr void asm sideeffect "", ""() to label %{label} []')
        self.begin(label)

    def branch(self, condition: Value, taken: str, other: str, unlikely: bool = False) -> None:
        self.emit(f"br {condition}, label %{taken}, label %{other}{_UNLIKELY * unlikely}")

    def is_new_check(self, condition: Value) -> bool:
        """Note that `condition` holds from here on; return False if that was known."""
        if (key := f"checked {condition.name}") in self._computed:
            return False
        self._computed[key] = condition
        return True

    def choose(
        self,
        condition: Value,
        taken: Callable[[], Value],
        other: Callable[[], Value],
        unlikely: bool = False,
    ) -> Value:
        """Emit two alternatives, of which `condition` runs one, and give that one's value."""
        labels, after, sources = [self.label("then"), self.label("else")], self.label("after"), []
        self.branch(condition, labels[0], labels[1], unlikely)
        computed = self._computed
        for label, arm in zip(labels, (taken, other), strict=True):
            with self._arm(label, after, computed):
                sources.append((arm(), self.block))
        self._begin_knowing(after, computed)
        if (type := sources[0][0].type) == VOID:
            return self.fresh(type)
        listed = ", ".join(f"[{value.name}, %{block}]" for value, block in sources)
        return self.assign(type, f"phi {type} {listed}")

    @contextmanager
    def when(self, condition: Value, unlikely: bool = False) -> Iterator[None]:
        """Run what is emitted inside only if `condition` holds."""
        taken, after = self.label("then"), self.label("after")
        self.branch(condition, taken, after, unlikely)
        computed = self._computed
        with self._arm(taken, after, computed):
            yield
        self._begin_knowing(after, computed)

    @contextmanager
    def loop(
        self, start: Value, stop: Value, signed: bool = True, is_whole_body: bool = False
    ) -> Iterator[Loop]:
        """Repeat what is emitted inside for each counter from `start` up to `stop`."""
        before, body, computed = self.label("before"), self.label("loop"), self._computed
        loop = Loop(self.fresh(start.type), self.label("next"), self.label("done"))
        following = self.fresh(start.type)
        less, wraps = ("slt", "nsw") if signed else ("ult", "nuw")
        self.branch(start.compare(less, stop), before, loop.done)
        self._loops.append(_OpenLoop(is_whole_body))
        self._lines += f"{before}:", self._loops[-1]
        self.jump(body)
        self._begin_knowing(body, computed)
        sources = f"[{start.name}, %{before}], [{following.name}, %{loop.next}]"
        self.emit(f"{loop.counter.name} = phi {start.type} {sources}")
        self._depths[loop.counter.name] = len(self._loops)
        yield loop
        self.jump(loop.next)
        self._begin_knowing(loop.next, {})
        self.emit(f"{following.name} = add {wraps} {loop.counter}, 1")
        self.branch(following.compare("ne", stop), body, loop.done)
        self._loops.pop()
        self._begin_knowing(loop.done, computed)


def _line(result: Value, instruction: str) -> str:
    return f"  {instruction}" if result.type == VOID else f"  {result.name} = {instruction}"


class Loop(NamedTuple):
    """A loop's counter, and the labels that `continue` and `break` go to."""

    counter: Value
    next: str
    done: str
