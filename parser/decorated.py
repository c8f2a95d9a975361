"""Parse decorated Python definitions. They are trusted, and may use any value in their scope."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any, TypeVar

from ..builder.frames import Frame, IRBuilder
from ..builder.frames.function import ModuleFrame
from ..builder.frames.graph import GraphFunctionFrame
from ..builder.frames.kernel import PrimFuncFrame
from ..ir import IRError
from ..printer.recursion_limit import HIGHER_RECURSION_LIMIT
from ..runtime.errors import WeftError
from .decorator import Decorated, DecoratorOptions, as_decorator
from .dialect import dialect_of_names
from .evaluator import Evaluator
from .limits import LimitExceeded
from .module import read_top_level
from .python_source import (
    PythonFile,
    find_file,
    is_class_body,
    no_source,
    scope_of_frame,
    scope_of_function,
)
from .sandbox import IS_READING_TEXT
from .session import Session
from .tracebacks import is_wefts, without_own_frames

_C = TypeVar("_C", bound=Callable[..., Any])


class Decorator(DecoratorOptions):
    """A decorator of scripts. Calling it reads the decorated Python object."""

    __slots__ = ()

    @without_own_frames
    def __call__(self, target: Any = None) -> Any:
        if target is None:
            return self
        value = read_decorated(self, target)
        return value if self.finish is None else self.finish(value)

    def __enter__(self) -> Frame:
        """In an `IRBuilder`, a decorator also works in `with`, and opens its function's frame."""
        if self.kind == "module":
            frame = ModuleFrame()
        elif self.kind == "prim_func":
            frame = PrimFuncFrame(self.private)
        elif self.kind == "function":
            frame = GraphFunctionFrame(self.pure, self.private)
        else:
            raise IRError("a macro is defined with `@`, not with `with`")
        return frame.__enter__()

    def __exit__(self, error_type: object = None, *_: object) -> None:
        IRBuilder.current().frames[-1].__exit__(error_type)


def script_decorator(function: _C) -> _C:
    """Mark a function that, called with no arguments, gives a `Decorator`."""
    vars(function)["is_script_decorator"] = True
    return without_own_frames(function)


def read_decorated(decorator: Decorator, target: Any) -> Any:
    """What `@decorator` makes of a function or a class."""
    if IS_READING_TEXT.get():
        raise IRError("in a text, a decorator is only used with `@`")
    read = _read_class if decorator.kind == "module" else _read_function
    return read(decorator, target, users_frame())


def users_frame() -> FrameType:
    """The innermost frame that is not Weft's own."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and is_wefts(frame):
        frame = frame.f_back
    return frame


def _read_function(decorator: Decorator, function: Any, caller: FrameType) -> Any:
    function = function.__func__ if isinstance(function, staticmethod) else function
    if not inspect.isfunction(function):
        raise IRError(f"this decorates a function, not a value of type {type(function).__name__}")
    file = find_file(function.__code__.co_filename, function.__globals__)
    node = file and file.definition_of(function.__code__)
    if file is None or node is None:
        raise no_source(function.__name__)
    scope = scope_of_function(function, caller)
    definition = Decorated(node, decorator, scope, file.source, function.__annotations__)
    if _is_in_module(caller):
        return definition
    return _read(definition, file, None)


def _is_in_module(frame: FrameType) -> bool:
    """Whether `frame` runs the body of a class that will be read as a whole."""
    if not is_class_body(frame) or frame.f_back is None:
        return False
    file = find_file(frame.f_code.co_filename, frame.f_globals)
    node = file and file.definition_of(frame.f_code)
    if file is None or node is None:
        return False
    scope, evaluator = scope_of_frame(frame.f_back), Evaluator(Session(IRBuilder()), file.source)
    for expression in node.decorator_list:
        callee = expression.func if isinstance(expression, ast.Call) else expression
        try:
            decorator = as_decorator(evaluator.evaluate(callee, scope))
        except WeftError:
            continue
        if decorator is not None and decorator.kind == "module":
            return True
    return False


def _read_class(decorator: Decorator, cls: Any, caller: FrameType) -> Any:
    if not inspect.isclass(cls):
        raise IRError(f"this decorates a class, not a value of type {type(cls).__name__}")
    file = find_file(caller.f_code.co_filename, caller.f_globals)
    node = file and file.class_near(cls.__name__, caller.f_lineno)
    if file is None or node is None:
        raise no_source(cls.__name__)
    mod = _read(Decorated(node, decorator, scope_of_frame(caller), file.source), file, vars(cls))
    # A base class such as `BasePyModule` says what its subclasses become.
    finish = getattr(cls, "__from_script__", None)
    return mod if finish is None else finish(mod)


def _read(definition: Decorated, file: PythonFile, members: Any) -> Any:
    detect = cache(lambda: file.dialect or dialect_of_names(file.text_of(definition.node)))
    session = Session(IRBuilder(definition.decorator.dialect or detect))
    value = None
    with HIGHER_RECURSION_LIMIT, session.builder:
        try:
            value = read_top_level(session, definition, namespace=members).value
        except LimitExceeded as error:
            session.diagnostics += error.diagnostics
    if (error := session.error()) is not None:
        raise error
    return value


def is_evaluating_signature() -> bool:
    """Whether Python is evaluating the annotations of a function that is about to be decorated."""
    frame = users_frame()
    file = find_file(frame.f_code.co_filename, frame.f_globals)
    return file is not None and file.is_in_signature(frame.f_lineno)
