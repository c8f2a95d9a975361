"""Apply one of `weft.ops` to tensors, and bind the result. All the operators here use this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ...ir import Diagnostic
from ..tensor import unwrap, wrap_nested
from ..tracing import user_span
from ..tree import ModelError


def emit(name: str, operator: Callable[..., Any], *args: Any, **attributes: Any) -> Any:
    return wrap_nested(operator(*unwrap(args), **attributes), name)


def refuse(message: str, hint: str = "") -> NoReturn:
    raise ModelError(Diagnostic(message, user_span(), help=hint))
