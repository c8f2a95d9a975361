"""The base class of tests that compare a pass's output with an expected program."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import pytest

from ..dsl import T
from ..ir import IRModule, Node, assert_structural_equal

_PROGRAMS = ("before", "expected")


class CompareBeforeAfter:
    """The base of a test class that has `before`, `transform` and `expected`.

    `before` and `expected` (or `Before` and `Expected`) are each a module, a function, an
    undecorated kernel, a class of such kernels, a method that returns one of these, or a fixture.
    `expected` may also be the class of an error. `transform` is a pass, a method that returns a
    pass or a function of a module, or a fixture. A lone function is transformed as the module's
    "main", and compared without its global symbol.
    """

    check_well_formed = True
    _assert_equal = staticmethod(assert_structural_equal)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        given = dict(vars(cls))
        for name in _PROGRAMS:
            for spelling in {name, name.title()} & given.keys():
                setattr(cls, name, _as_fixture(name, given[spelling], _read_program))
        if "transform" in given:
            cls.transform = _as_fixture("transform", given["transform"], lambda _, value: value)

    def test_compare(self, before: Any, expected: Any, transform: Any) -> None:
        __tracebackhide__ = True
        if isinstance(expected, type):
            with pytest.raises(expected):
                _transformed(before, transform)
        else:
            self._assert_equal(*map(_unnamed, (_transformed(before, transform), expected)))


def _as_fixture(name: str, given: Any, read: Callable[[Any, Any], Any]) -> Any:
    if type(given).__module__.startswith("_pytest") or hasattr(given, "_pytestfixturefunction"):
        return given

    def fixture(self: CompareBeforeAfter) -> Any:
        is_method = inspect.isfunction(given) and given.__code__.co_varnames[:1] == ("self",)
        return read(self, given(self) if is_method else given)

    return pytest.fixture(fixture, name=name)


def _read_program(test: CompareBeforeAfter, given: Any) -> Any:
    def kernel(function: Any, private: bool) -> Any:
        if isinstance(function, Node):
            return function
        return T.prim_func(private=private, check_well_formed=test.check_well_formed)(function)

    if isinstance(given, type) and not issubclass(given, BaseException):
        members = {name: each for name, each in vars(given).items() if not name.startswith("__")}
        return IRModule({name: kernel(each, False) for name, each in members.items()})
    return kernel(given, True) if inspect.isfunction(given) else given


def _transformed(program: Any, transform: Any) -> Any:
    if isinstance(program, IRModule):
        return transform(program)
    return transform(IRModule({"main": program}))["main"]


def _unnamed(program: Any) -> Any:
    return program if isinstance(program, IRModule) else program.without_attr("global_symbol")
