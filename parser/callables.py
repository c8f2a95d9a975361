"""The compile-time functions that a script can define: lambdas, helpers and macros."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from .ast_queries import size_of
from .scope import Scope
from .session import Session

_Parameter = inspect.Parameter
_OWN_MODULES = (__name__.partition(".")[0] + ".", "builtins")
Evaluate = Callable[[Any, Scope], Any]


class Closure:
    """A function whose body is interpreted at each call.

    Args:
        node: Its `def` or `lambda`.
        scope: The names around it.
        evaluate: Evaluates the defaults of its parameters, which happens at once.
    """

    def __init__(self, node: Any, scope: Scope, evaluate: Evaluate) -> None:
        self.node = node
        self.scope = scope
        written = (*node.args.defaults, *node.args.kw_defaults)
        self.defaults = {each: evaluate(each, scope) for each in written if each is not None}

    def __repr__(self) -> str:
        return f"<function {getattr(self.node, 'name', 'lambda')}>"

    @cached_property
    def __signature__(self) -> inspect.Signature:
        arguments: ast.arguments = self.node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        absent = [None] * (len(positional) - len(arguments.defaults))
        rows: list[tuple[ast.arg | None, Any, ast.expr | None]] = [
            *(
                (each, _Parameter.POSITIONAL_OR_KEYWORD, default)
                for each, default in zip(positional, [*absent, *arguments.defaults], strict=True)
            ),
            (arguments.vararg, _Parameter.VAR_POSITIONAL, None),
            *(
                (each, _Parameter.KEYWORD_ONLY, default)
                for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
            ),
            (arguments.kwarg, _Parameter.VAR_KEYWORD, None),
        ]
        return inspect.Signature(
            [
                _Parameter(each.arg, kind, default=self.defaults.get(default, _Parameter.empty))
                for each, kind, default in rows
                if each is not None
            ]
        )

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each parameter in a call."""
        bound = self.__signature__.bind(*args, **keywords)
        bound.apply_defaults()
        return dict(bound.arguments)


class Lambda(Closure):
    """A `lambda` of a script."""

    def __init__(
        self, node: ast.Lambda, scope: Scope, evaluate: Evaluate, session: Session
    ) -> None:
        super().__init__(node, scope, evaluate)
        self._evaluate = evaluate
        self._session = session

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        names = self.bind(args, keywords)
        with self._session.expansion(size_of(self.node.body)):
            return self._evaluate(self.node.body, Scope(self.scope, names))


class Expandable(Closure):
    """A function that needs to know where in a script it is called from."""

    def expand(
        self, session: Session, scope: Scope, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        raise NotImplementedError


def is_helper(callee: Any) -> bool:
    """Whether `callee` is a user's own function or object, and not a part of Weft."""
    module = str(getattr(callee, "__module__", ""))
    return isinstance(callee, Closure) or not module.startswith(_OWN_MODULES)
