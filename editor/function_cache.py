"""Cache the parse of each function, with its dependencies, from one edit to the next."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

from ..builder.frames.function import ModuleFrame, signature_of
from ..ir import BaseFunc, Diagnostic, DiagnosticError, IRModule, Node, Source, relax
from ..ir.structural import structural_digest
from ..parser.ast_queries import cached_on_node, heading_of, mentioned_names
from ..parser.callables import Closure
from ..parser.decorator import Decorated
from ..parser.evaluator import FunctionName
from ..parser.limits import LimitExceeded
from ..parser.module import Memo, ModuleReference
from ..parser.sandbox import Namespace
from ..parser.scope import Scope, Unusable
from ..parser.session import AlreadyReported, Entry, Session
from .generational_cache import Generations

_T = TypeVar("_T")
_PLAIN = (bool, int, float, str, type(None))
_LASTING = (ModuleType, FunctionType, Namespace, BaseFunc, type)
"""The types of value that stay the same object between parses if they are unchanged."""
_MAX_PARTS = 10_000
"""A function that depends on a larger constant is read again after each edit."""
_MAX_LIMITS = 3
"""The number of functions that may exceed a limit before the rest of the file is skipped."""


class _Key(NamedTuple):
    """A step of reading a function, with everything that can change its outcome."""

    step: Any
    subject: Hashable
    options: Hashable
    members: Hashable
    names: frozenset[str]


class _Record(NamedTuple):
    """What one step of reading a function gave, and what it added to the session."""

    result: Any
    has_failed: bool
    failures: int
    diagnostics: list[Diagnostic]
    unknowns: list[Diagnostic]
    entries: list[Entry]
    surroundings: Hashable | None
    """If there are errors, the argument of `begin_version`, on which their wording may depend."""
    sources: frozenset[Source]
    """Those that the faults point into."""


class EditMemo(Memo):
    """Reads a function again only if its text, or a value that it mentions, has changed.

    Args:
        given: The names that every text starts with. They never change.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = given
        self._records: Generations[_Record] = Generations()
        self._digests: Generations[tuple[bytes, bool]] = Generations()
        self._sources: Container[Source] = ()
        self._surroundings: Hashable = None
        self._dependencies: dict[ast.AST, _Dependencies] = {}
        self._limits = 0
        self.steps_done = 0
        """Counts the steps of this version that missed the cache."""

    def begin_version(self, sources: Container[Source], surroundings: Hashable) -> None:
        """Start a reading of `sources`. `surroundings` stands for the code that is no function."""
        self._records.advance()
        self._digests.advance()
        self._sources, self._surroundings = sources, surroundings
        self._limits = self.steps_done = 0
        self._dependencies = {}

    def recall(
        self, session: Session, definition: Decorated, step: Callable[..., _T], *args: Any
    ) -> _T:
        key = self._key(session, definition, step, args)
        record = self._records.get(key)
        if record is None or not self._is_current(record):
            record = self._record(session, definition, step, args)
            # `R.emit_te` adds kernels to the module, and a helper can change a global list.
            is_repeatable = "emit_te" not in key.names
            if is_repeatable and key == self._key(session, definition, step, args):
                self._records.put(key, record)
        session.failures += record.failures
        session.diagnostics += record.diagnostics
        session.unknowns += record.unknowns
        if session.index is not None:
            session.index += record.entries
        if record.has_failed:
            raise AlreadyReported
        return record.result

    def _is_current(self, record: _Record) -> bool:
        return record.surroundings is None or (
            record.surroundings == self._surroundings
            and all(each in self._sources for each in record.sources)
        )

    def _record(
        self, session: Session, definition: Decorated, step: Callable[..., Any], args: Any
    ) -> _Record:
        self.steps_done += 1
        outer = session.failures, session.diagnostics, session.unknowns, session.index
        session.failures, session.diagnostics, session.unknowns, session.index = 0, [], [], []
        depth, result, has_failed = len(session.builder.frames), None, True
        heading = heading_of(definition.node, definition.source)
        try:
            try:
                result, has_failed = step(session, definition, *args), False
            except Exception as error:
                session.report(error, heading)
        except LimitExceeded as error:
            self._pass_over(session, error.located(heading))
            del session.builder.frames[depth:]
        finally:
            added = session.failures, session.diagnostics, session.unknowns, session.index
            session.failures, session.diagnostics, session.unknowns, session.index = outer
        faults = [*added[1], *added[2], *(result if isinstance(result, list) else ())]
        surroundings = self._surroundings if faults else None
        return _Record(result, has_failed, *added, surroundings, _sources_of(faults))

    def _pass_over(self, session: Session, error: DiagnosticError) -> None:
        """Mark a function that exceeds a limit as unknown, since Python has no such limit."""
        self._limits += 1
        if session.is_expanding or self._limits > _MAX_LIMITS or session.meter is None:
            raise error
        session.unknowns += error.diagnostics
        session.meter.refill()

    def _key(self, session: Session, definition: Decorated, step: Any, args: Any) -> _Key:
        if args:
            # A module checks a function that it has just read, which only its callees can change.
            dependencies, subject = self._dependencies[definition.node], args[0][definition.name]
        else:
            dependencies = _Dependencies(definition, self._given, self._digests)
            self._dependencies[definition.node] = dependencies
            module = session.builder.find(ModuleFrame)
            tables = (
                [each for each in (module.attrs, module.global_infos) if each] if module else ()
            )
            subject = definition.node, dependencies.facts, *map(dependencies.fingerprint, tables)
        options = session.is_checking, session.builder.dialect
        return _Key(step, subject, options, dependencies.members(), dependencies.names)


def _sources_of(faults: Iterable[Diagnostic]) -> frozenset[Source]:
    spans = (place.span for each in faults for place in (each, *each.notes))
    return frozenset(each.source for each in spans if each is not None)


class _Dependencies:
    """What a function's meaning depends on, besides its own text.

    Attributes:
        names: Those that it mentions, and that the helpers and macros which it mentions do.
        facts: The values that these names have around it.
    """

    def __init__(
        self,
        definition: Decorated,
        given: Mapping[str, Any],
        digests: Generations[tuple[bytes, bool]],
    ) -> None:
        self._digests = digests
        self._bodies: list[tuple[Any, Scope]] = [(definition.node, definition.scope)]
        self._modules: list[ModuleReference] = []
        self._parts = 0
        self.names = mentioned_names(definition.node)
        facts = []
        for node, scope in self._bodies:  # Each helper that is met joins the list.
            names, layer = mentioned_names(node), scope
            self.names = names if node is definition.node else self.names | names
            while layer is not None and layer.names is not given:
                for name in sorted(layer.names.keys() & names):
                    facts += name, self.fingerprint(layer.names[name])
                layer = layer.parent
        self.facts = tuple(facts)
        self._sorted_names = sorted(self.names) if self._modules else []

    def members(self) -> Hashable:
        """All that the function can see, at present, of the other members of its module."""
        return tuple(
            (name, self._member(module, name))
            for module in self._modules
            for name in self._sorted_names
            if name in module.keys or name in module.members or name in module.failed
        )

    def _member(self, module: ModuleReference, name: str) -> Hashable:
        if name in module.failed:
            return None
        if name in module.members:
            return self.fingerprint(module.members[name])
        key = module.keys[name]
        known = module.frame.functions[key] or module.frame.global_var(key).struct_info
        digest, is_pure = self._digests.recall(known, lambda: _signature_digest(known))
        is_called = any(name in _used_outside_call_tir(node) for node, _ in self._bodies)
        return key, digest, is_called and (is_pure, module.frame.result_dtypes.get(key))

    def fingerprint(self, value: Any) -> Hashable:
        """Return a key that is equal for two values only if a script reads the same with either."""
        self._parts += 1
        module = value.module if isinstance(value, FunctionName) else value
        if isinstance(module, ModuleReference):
            self._modules += [module] * (module not in self._modules)
            return type(value)
        if isinstance(value, _LASTING):
            return value
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, Unusable):
            return value.reason.message if value.reason and value.needs_python else value
        if self._parts > _MAX_PARTS:
            return object()
        if isinstance(value, (tuple, list, Mapping)):
            parts = value.items() if isinstance(value, Mapping) else value
            return type(value), *map(self.fingerprint, parts)
        if isinstance(value, Closure):
            if (value.node, value.scope) not in self._bodies:
                self._bodies.append((value.node, value.scope))
            place = self._bodies.index((value.node, value.scope))
            return value.node, place, *map(self.fingerprint, value.defaults.values())
        if isinstance(value, IRModule):
            return tuple(value.items())
        if isinstance(value, Node):
            return structural_digest(value, True), repr(value), value.span
        return repr(value) if isinstance(value, TypeVar) else object()


def _signature_digest(known: Any) -> tuple[bytes, bool]:
    """Of a function or its struct info: a digest of its parameters and result, and its purity."""
    info = signature_of(known) if isinstance(known, BaseFunc) else known
    if not isinstance(info, relax.FuncStructInfo):
        return b"", False
    return structural_digest((info.params, info.ret), map_free_vars=True), info.purity


@cached_on_node
def _used_outside_call_tir(tree: ast.AST) -> frozenset[str]:
    """Find the names used outside `R.call_tir`, which does not depend on a kernel's purity."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args)
    kernels = {call.args[0] for call in calls if getattr(call.func, "attr", "") == "call_tir"}
    others = (node for node in ast.walk(tree) if node not in kernels)
    return frozenset(getattr(node, "attr", None) or getattr(node, "id", "") for node in others)
