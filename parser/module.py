"""Parse modules and functions.

A module's functions are ordered so that they can call each other.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from ..builder.frames.function import ModuleFrame, signature_of
from ..ir import BaseFunc, Diagnostic, IRError, IRModule, relax, tir
from ..ir.diagnostic import did_you_mean
from ..ir.tir.function import result_dtype
from .ast_queries import Statement, bound_names, first_line, heading_of, mentioned_names
from .decorator import Decorated, DecoratorOptions, read_definition
from .error_hints import missing_decorator
from .evaluator import Evaluator, FunctionName
from .graph import GraphReader, has_known_result
from .kernel import KernelReader
from .macro import Macro
from .sandbox import Namespace
from .scope import FAILED, MISSING, Scope, Unusable
from .session import AlreadyReported, Session, needs_python
from .statements import named

_T = TypeVar("_T")
_FOLLOW_ON_ERRORS = ("has no function", "is not defined here")
"""After errors, these diagnostics may be mere consequences of the parts that were not read."""


class Outcome(NamedTuple):
    """The result of reading a definition. After errors, it is the part that could be read."""

    value: Any
    is_complete: bool


class Memo:
    """Runs each step of reading a function. The editor's subclass caches them between edits."""

    def recall(
        self, session: Session, definition: Decorated, step: Callable[..., _T], *args: Any
    ) -> _T:
        """The result of `step(session, definition, *args)`."""
        return step(session, definition, *args)


class Renamed:
    """A function for a module, under a name that is no Python identifier."""

    def __init__(self, name: str, function: BaseFunc) -> None:
        self.name = name
        self.function = function


class ModuleReference(Namespace):
    """What the class's own name, and `cls`, stand for inside it."""

    def __init__(self, name: str, frame: ModuleFrame) -> None:
        super().__init__(name)
        self.frame = frame
        self.keys: dict[str, str] = {}
        """Each function's name in the module, by its name in the class."""
        self.failed: set[str] = set()

    def member(self, name: str) -> Any:
        if name in self.failed:
            raise AlreadyReported
        if name in self.members:
            if type(self.members[name]) is Unusable:
                raise needs_python(f"`{self.name}.{name}` is a plain method, which is not run")
            return self.members[name]
        key = self.keys.get(name, name)
        if key not in self.frame.functions:
            help = did_you_mean(name, self.keys, f"{self.name}.")
            help = help or f"its functions are: {', '.join(self.keys)}"
            raise IRError(Diagnostic(f"the module has no function `{name}`", help=help))
        return self.frame.global_var(key)


def read_top_level(
    session: Session,
    definition: Decorated,
    memo: Memo | None = None,
    namespace: Mapping[str, Any] | None = None,
) -> Outcome:
    """Read a module, a function or a macro, and report its errors to `session`.

    `namespace` is that of a module's class as Python made it; a text has none.
    """
    failures, value = session.failures, None
    session.is_checking = definition.decorator.check_well_formed
    try:
        if definition.decorator.is_macro:
            value = _macro(session, definition)
        elif definition.decorator.kind == "module":
            value = _ModuleReader(session, definition, memo or Memo()).read(namespace)
        else:
            value = (memo or Memo()).recall(session, definition, _read_lone_function)
    except Exception as error:
        session.report(error, heading_of(definition.node, definition.source))
    return Outcome(value, session.failures == failures)


def _reader_type(definition: Decorated) -> type[KernelReader | GraphReader]:
    is_kernel = definition.decorator.kind in ("prim_func", "kernel_macro")
    return KernelReader if is_kernel else GraphReader


def _macro(session: Session, definition: Decorated) -> Macro:
    return Macro(definition, session, _reader_type(definition))


def _read_function(session: Session, definition: Decorated) -> Outcome:
    reader = _reader_type(definition)(session, definition.source)
    try:
        return Outcome(reader.read_function(definition), True)
    except AlreadyReported:
        return Outcome(reader.remains, False)


def _read_lone_function(session: Session, definition: Decorated) -> Any:
    function, is_complete = _read_function(session, definition)
    if function is not None and definition.decorator.check_well_formed:
        _raise(_faults_of(function, None), is_complete)
    if not is_complete:
        raise AlreadyReported
    return function


def _read_result_dtype(session: Session, definition: Decorated) -> str:
    reader = KernelReader(session, definition.source)
    return result_dtype(reader.result_type(definition, definition.scope))


def _read_signature(session: Session, definition: Decorated) -> relax.FuncStructInfo:
    return GraphReader(session, definition.source).read_signature(definition)


def _check_member(session: Session, definition: Decorated, module: IRModule) -> list[Diagnostic]:
    return _faults_of(module[definition.name], module)


def _faults_of(function: BaseFunc, module: IRModule | None) -> list[Diagnostic]:
    from ..analysis.well_formedness import function_faults

    return function_faults(function, module, deduce_again=False)


def _raise(faults: Iterable[Diagnostic], is_complete: bool) -> None:
    faults = [
        each
        for each in faults
        if is_complete or not any(words in each.message for words in _FOLLOW_ON_ERRORS)
    ]
    if faults:
        raise IRError(*faults)


class _ModuleReader:
    def __init__(self, session: Session, definition: Decorated, memo: Memo) -> None:
        self._session = session
        self._definition = definition
        self._memo = memo
        self._body = Statement(definition.node, definition.source, definition.members).body()
        self._frame = ModuleFrame(definition.node.name)
        self._reference = ModuleReference(definition.node.name, self._frame)
        self._names: dict[str, Any] = {definition.node.name: self._reference}
        self._pending: dict[str, Decorated] = {}
        self._remains: dict[str, BaseFunc] = {}
        self._decorators: dict[str | None, DecoratorOptions] = {}

    def read(self, namespace: Mapping[str, Any] | None) -> IRModule:
        """The module of the functions that have no errors."""
        session, definition = self._session, self._definition
        failures = session.failures
        heading = session.builder.span = heading_of(definition.node, definition.source)
        self._frame.__enter__()
        try:
            self._collect(namespace)
            self._read_functions()
        finally:
            self._frame.__exit__(AlreadyReported)
        module = self._frame.defined()
        if not definition.decorator.check_well_formed:
            return module
        from ..analysis.well_formedness import symbol_faults

        whole = module.with_functions(self._remains) if self._remains else module
        faults = self._faults(whole)
        try:
            _raise(chain(symbol_faults(whole), *faults.values()), session.failures == failures)
        except IRError as error:
            session.report(error, heading)
        return module.without_functions(*faults) if faults else module

    def _faults(self, module: IRModule) -> dict[str, list[Diagnostic]]:
        """The faults of each function that is ill formed."""
        definitions, faults = {each.name: each for each in self._pending.values()}, {}
        for name, function in module.items():
            if (definition := definitions.get(name)) is None:
                faults[name] = _faults_of(function, module)
            elif definition.decorator.check_well_formed:
                faults[name] = self._memo.recall(self._session, definition, _check_member, module)
        return {name: found for name, found in faults.items() if found}

    def _collect(self, namespace: Mapping[str, Any] | None) -> None:
        scope = Scope(self._definition.scope, self._names)
        for name, value in (namespace or {}).items():
            if not name.startswith("__") or isinstance(value, (Decorated, BaseFunc)):
                self._add(name, value)
        for statement in sorted(self._body, key=self._names_the_module):
            node = statement.node
            try:
                if namespace is None or isinstance(node, ast.Expr):
                    self._read_member(statement, scope)
                elif isinstance(node, ast.FunctionDef) and not node.decorator_list:
                    self._refuse_forgotten_decorator(node)
            except Exception as error:
                self._session.report(error, heading_of(node, statement.source))
                self._reference.failed.update(bound_names(node))
                self._names.update(dict.fromkeys(bound_names(node), FAILED))

    def _names_the_module(self, statement: Statement) -> bool:
        """Whether a statement, such as `I.module_attrs(...)`, may refer to a later function."""
        node = statement.node
        return isinstance(node, ast.Expr) and self._reference.name in mentioned_names(node)

    def _read_member(self, statement: Statement, scope: Scope) -> None:
        node, evaluator = statement.node, Evaluator(self._session, statement.source)
        match node:
            case ast.FunctionDef(name=name):
                if any(getattr(each, "attr", "") == "pyfunc" for each in node.decorator_list):
                    self._add(name, relax.ExternFunc(name))
                elif found := self._decorated(node, evaluator):
                    self._add(name, found)
                else:
                    self._refuse_forgotten_decorator(node)
                    self._reference.members[name] = FAILED
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                self._add(name, value and evaluator.evaluate(value, scope))
            case ast.Expr(value):
                evaluator.evaluate(value, scope)
            case ast.Pass():
                pass
            case _:
                message = "a module holds functions, assignments and `I.module_attrs`"
                raise needs_python(message)

    def _decorated(self, node: ast.FunctionDef, evaluator: Evaluator) -> Decorated | None:
        """Read a member's decorator. Most members have the same one, so it is evaluated once."""
        scope, source = self._definition.scope, evaluator.source
        line = source.line(node.lineno - 1) if first_line(node) == node.lineno - 1 else None
        if line in self._decorators:
            return Decorated(node, self._decorators[line], scope, source)
        found = read_definition(node, scope, evaluator)
        if found is not None and line is not None:
            self._decorators[line] = found.decorator
        return found

    def _refuse_forgotten_decorator(self, node: ast.FunctionDef) -> None:
        if diagnostic := missing_decorator(node, [each.node for each in self._body]):
            raise IRError(diagnostic)

    def _add(self, name: str, value: Any) -> None:
        if isinstance(value, Decorated):
            value = value._replace(scope=Scope(value.scope, self._names))
            if value.decorator.is_macro:
                value = _macro(self._session, value)
        if not isinstance(value, (Decorated, BaseFunc, Renamed)):
            self._names[name] = self._reference.members[name] = named(name, value)
            return
        key = name if isinstance(value, BaseFunc) else value.name
        if key in self._frame.functions:
            help = "rename one of the two"
            raise IRError(Diagnostic(f"the module already has a function `{key}`", help=help))
        self._reference.keys[name] = key
        outer = self._definition.scope.lookup(name)
        self._names.setdefault(
            name, FunctionName(self._reference) if _is_free(outer, name) else outer
        )
        self._frame.declare(key)
        if isinstance(value, Decorated):
            self._pending[name] = value
        else:
            self._frame.define(key, value.function if isinstance(value, Renamed) else value)

    def _read_functions(self) -> None:
        kernels = {n: d for n, d in self._pending.items() if d.decorator.kind == "prim_func"}
        graphs = {n: d for n, d in self._pending.items() if n not in kernels}
        for name, definition in kernels.items():
            if definition.node.returns is not None and (
                dtype := self._attempt(name, _read_result_dtype)
            ):
                self._frame.result_dtypes[definition.name] = dtype
        for name in kernels:
            self._define(name)
        for name, definition in graphs.items():
            self._frame.declare(definition.name, self._attempt(name, _read_signature))
        for name in _callees_first(graphs):
            self._define(name)

    def _attempt(self, name: str, step: Callable[..., _T]) -> _T | None:
        definition = self._pending[name]
        try:
            return self._memo.recall(self._session, definition, step)
        except Exception as error:
            self._session.report(error, heading_of(definition.node, definition.source))
            self._reference.failed.add(name)
            return None

    def _define(self, name: str) -> None:
        definition = self._pending[name]
        function, is_complete = self._attempt(name, _read_function) or (None, False)
        if function is not None and is_complete:
            # Reading a function defines it in the module, but a cache hit does not.
            if self._frame.functions[definition.name] is None:
                self._frame.define(definition.name, function)
            return
        if function is not None:
            self._remains[definition.name] = function
        # Callers can go on if the signature says all that they need.
        if isinstance(function, tir.PrimFunc):
            self._frame.declare(definition.name, signature_of(function))
        elif function is None or not has_known_result(definition.node):
            self._reference.failed.add(name)


def _is_free(outer: Any, name: str) -> bool:
    """Whether a function's bare name is unshadowed. As in Python, outer names take precedence."""
    if callable(outer) and hasattr(builtins, name):
        return name not in ("range", "min", "max", "float")
    return outer is MISSING or isinstance(outer, (BaseFunc, Unusable))


def _callees_first(functions: Mapping[str, Decorated]) -> Iterator[str]:
    """Order the names so that a callee without a declared result comes before its callers."""
    inferred = {name for name, each in functions.items() if not has_known_result(each.node)}

    def callees(name: str) -> Iterator[str]:
        has_others = len(inferred) > (name in inferred)
        return iter(sorted(inferred & mentioned_names(functions[name].node)) if has_others else ())

    seen: set[str] = set()
    for root in functions:
        stack = [] if root in seen else [(root, callees(root))]
        seen.add(root)
        while stack:
            callee = next((each for each in stack[-1][1] if each not in seen), None)
            if callee is None:
                yield stack.pop()[0]
            else:
                seen.add(callee)
                stack.append((callee, callees(callee)))
