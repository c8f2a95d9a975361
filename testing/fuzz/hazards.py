"""Random kernels whose indices may be out of range, and calls whose arguments may overlap.

Every execution mode must reject the same calls, and must write no memory outside the arguments.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np

from ...analysis import check_bounds
from ...dsl import parse
from ...ir import DiagnosticError, IRModule
from ...passes.checking.results import as_numpy
from ...runtime import WeftError

_CALLS = 12
_GUARD_ELEMENTS = 64
_HUGE = (2**31 - 1000, 1000 - 2**31, 2**30 + 12345)
"""Sums and products of these wrap, but never back into bounds, where an error is also valid."""
_REFUSAL = re.compile("out of bounds|leaves its domain|which overlap")

_MODULE = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def reverse(source: T.handle, target: T.handle, count: T.{size}):
        X = T.match_buffer(source, (count,), "int32")
        Y = T.match_buffer(target, (count,), "int32")
        for i in range(count):
            Y[i] = X[count - 1 - i]

    @T.prim_func(private=True)
    def kernel(a: T.handle, b: T.handle, k: T.{size}, c: T.handle):
        n, m, w = T.{size}(), T.{size}(), T.{size}()
        A = T.match_buffer(a, (n,), "int32")
        B = T.match_buffer(b, (m, w), "int32")
        C = T.match_buffer(c, (m,), "int32")
{body}

    @R.function
    def main(
        a: R.Tensor(("n",), "int32"),
        b: R.Tensor(("m", "w"), "int32"),
        k: R.Prim("{size}"),
        c: R.Tensor(("m",), "int32"),
    ):
        m, w = T.int64(), T.int64()
        {call}
        return (R.add(y, c), R.negative(b))
"""
_VECTOR, _MATRIX = 'R.Tensor((m,), "int32")', 'R.Tensor((m, w), "int32")'
_CALL_FORMS = {
    f"y = R.call_tir(Module.kernel, (a, b, k), {_VECTOR})": "C",
    f"y = R.call_tir_inplace(Module.kernel, (a, b, k, c), [3], {_VECTOR})": "C",
    f"y = R.call_tir_inplace(Module.kernel, (a, b, k, c), [1, 3], [{_MATRIX}, {_VECTOR}])[1]": "BC",
}
"""Each way to call the kernel, with the buffers that it may write."""


def random_hazards(random: Random) -> tuple[IRModule, list[tuple[Any, ...]]]:
    """A module that compiles, and the arguments of some calls of its `main`."""
    size, call = random.choice(("int32", "int64")), random.choice([*_CALL_FORMS])
    while True:
        body = _Writer(random, size, _CALL_FORMS[call]).sequence(3)
        # A buffer whose only stores are dead code would be an output to the interpreter alone.
        if "B" in _CALL_FORMS[call]:
            body += "\nif m > 0 and w > 0:\n    B[0, 0] += 1\n    C[0] += 1"
        module = parse(_MODULE.format(size=size, call=call, body=textwrap.indent(body, " " * 8)))
        try:
            check_bounds(module)
        except DiagnosticError:
            continue
        return module, [_arguments(random, size) for _ in range(_CALLS)]


def _arguments(random: Random, size: str) -> tuple[Any, ...]:
    usual, wildness = random.randint(1, 6), random.choice((0, 0, 0.1, 0.5))
    n, m, w = (random.randint(0, 7) if random.random() < wildness else usual for _ in range(3))

    def number() -> int:
        is_wild = random.random() < wildness
        return random.choice((-2, -1, usual, 9, *_HUGE)) if is_wild else random.randrange(usual)

    a, b, c = (np.array([number() for _ in range(count)], "int32") for count in (n, m * w, m))
    return a, b.reshape(m, w), np.dtype(size).type(number()), c


def call_in_one_array(main: Callable[..., Any], arguments: Sequence[Any], seed: int) -> Any:
    """The results and the memory after a call whose arrays lie side by side, or overlap.

    Both are empty if the call is refused.

    Raises:
        WeftError: If the call changes memory outside the arrays.
    """
    random, given = Random(seed), list(arguments)
    total = sum(np.size(each) for each in arguments)
    memory = np.full(total + 2 * _GUARD_ELEMENTS, 3, "int32")
    is_outside, start = np.ones(len(memory), bool), _GUARD_ELEMENTS
    for at in random.sample(range(len(given)), len(given)):
        if isinstance(array := given[at], np.ndarray):
            if random.random() < 0.3:
                start = random.randint(_GUARD_ELEMENTS, start)
            given[at] = memory[start : start + array.size].reshape(array.shape)
            given[at][...], is_outside[start : start + array.size] = array, False
            start += array.size
    try:
        outcome = as_numpy(main(*given)), (memory,)
    except WeftError as error:
        if not _REFUSAL.search(str(error)):
            raise
        outcome = (), ()
    if (memory[is_outside] != 3).any():
        raise WeftError("a call changed memory outside its arguments")
    return outcome


class _Writer:
    """Writes the script of a kernel's body. Most indices are in range for arrays of one size."""

    def __init__(self, random: Random, size: str, outputs: str) -> None:
        self._random, self._size = random, size
        self._shapes = {"A": ["n"], "B": ["m", "w"], "C": ["m"]}
        self._outputs, self._indices = list(outputs), ["k"]
        self._may_jump, self._count = False, 0

    def _name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def _index(self, size: str, depth: int = 2) -> str:
        choice, variable = self._random.choice, self._random.choice(self._indices[-3:])
        if depth == 0 or self._random.random() < 0.5:
            return variable
        a, b = self._index(size, depth - 1), self._index(size, depth - 1)
        return choice(
            (
                f"({a} {choice('+-*')} {choice((b, '1', '2'))})",
                f"({size} - 1 - {a})",
                f"({a} {choice(('//', '%'))} {choice(('2', '3', f'T.max({size}, 1)'))})",
                f"T.min({a}, {size} - 1)",
                f"T.max({a} - 1, 0)",
                f"T.if_then_else({a} < {size}, {a}, {b})",
                f'T.Cast("{self._size}", {self._element(choice("AAB"), depth - 1)})',
            )
        )

    def _element(self, name: str, depth: int = 2) -> str:
        return f"{name}[{', '.join(self._index(size, depth) for size in self._shapes[name])}]"

    def _condition(self) -> str:
        size = self._random.choice("nmw")
        index, element = self._index(size), self._element("A", 1)
        return self._random.choice(
            (
                f"{index} < {size}",
                f"0 <= {index} and {index} < {size}",
                f"{index} % 2 == 0",
                f"{element} > 1",
                f"{index} < n and A[{index}] != 1",
            )
        )

    def _value(self) -> str:
        element, other = (self._element(self._random.choice([*self._shapes])) for _ in range(2))
        chosen = f"T.if_then_else({self._condition()}, {element}, 1)"
        return self._random.choice(("1", element, element, f"{element} + {other}", chosen))

    def sequence(self, depth: int) -> str:
        """Generate some statements, whose definitions go out of scope afterwards."""
        outer = dict(self._shapes), list(self._outputs), list(self._indices)
        simple = [self._store] * 4 + [self._binding, self._buffer, self._call, self._jump]
        nested = [self._loop] * (5 * depth) + [self._branch, self._block] * min(depth, 2)
        count = self._random.choice((1, 1, 2))
        lines = [self._random.choice(simple + nested)(depth) for _ in range(count)]
        self._shapes, self._outputs, self._indices = outer
        return "\n".join(lines)

    def _under(self, header: str, depth: int, *indices: str, may_jump: bool) -> str:
        outer = self._indices, self._may_jump
        self._indices, self._may_jump = [*self._indices, *indices], may_jump
        body = self.sequence(depth - 1)
        self._indices, self._may_jump = outer
        return f"{header}\n{textwrap.indent(body, '    ')}"

    def _store(self, depth: int) -> str:
        target = self._element(self._random.choice(self._outputs))
        return f"{target} {self._random.choice(('=', '+='))} {self._value()}"

    def _binding(self, depth: int) -> str:
        value = self._index(self._random.choice("nmw"))
        self._indices.append(name := self._name("at"))
        return f"{name} = {value}\n{self.sequence(depth)}"

    def _buffer(self, depth: int) -> str:
        """An allocation, or a view that may not fit its memory."""
        name, size = self._name("V"), self._random.choice(("n", "m", "4"))
        source = self._random.choice((None, None, *"ABC"))
        offset = self._random.choice(("", f", elem_offset=T.max(T.min({self._index('m')}, 9), 0)"))
        memory = "" if source is None else f", data={source}.data{offset}"
        self._shapes[name] = [size]
        self._outputs += [name] * (source is None or source in self._outputs)
        return f'{name} = T.decl_buffer(({size},), "int32"{memory})\n{self.sequence(depth)}'

    def _call(self, depth: int) -> str:
        source, target = self._element(self._random.choice("ABC"), 1), self._element("C", 1)
        count = self._random.randint(1, 2)
        return f"Module.reverse(T.address_of({source}), T.address_of({target}), {count})"

    def _jump(self, depth: int) -> str:
        if not self._may_jump:
            return self._store(depth)
        jump = self._random.choice(("break", "continue"))
        return f"if {self._condition()}:\n    {jump}\n{self.sequence(depth)}"

    def _branch(self, depth: int) -> str:
        headers = [f"if {self._condition()}:", "else:"][: self._random.randint(1, 2)]
        return "\n".join(self._under(each, depth, may_jump=self._may_jump) for each in headers)

    def _loop(self, depth: int) -> str:
        name, size = self._name("i"), self._random.choice("nmw")
        start, stop = f"T.max({self._index(size, 1)}, -1)", f"T.min({self._index(size, 1)}, 8)"
        bounds = self._random.choice((size, size, size, f"{size} - 1", stop, f"{start}, {size}"))
        kind = self._random.choice(("range",) * 5 + ("T.parallel", "T.vectorized"))
        if kind == "range" and self._random.random() < 0.15:
            bounds = f"{start}, {size}, 2"
        return self._under(
            f"for {name} in {kind}({bounds}):", depth, name, may_jump=kind == "range"
        )

    def _block(self, depth: int) -> str:
        """A block whose axis may leave its domain. It sees no variable of the loops around it."""
        name, size = self._name("v"), self._random.choice("nm")
        header = f"with T.block():\n    {name} = T.axis.opaque({size}, {self._index(size, 0)})"
        outer = self._indices, self._shapes, self._outputs
        self._indices, self._shapes = ["k"], {each: self._shapes[each] for each in "ABC"}
        self._outputs = [each for each in self._outputs if each in self._shapes]
        text = self._under(header, depth, name, may_jump=False)
        self._indices, self._shapes, self._outputs = outer
        return text
