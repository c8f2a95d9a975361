"""Run a test once for each target, or for each of some values."""

from __future__ import annotations

import copy
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, NoReturn

import pytest

from ..ir import as_target
from ..ir.target import TargetLike
from ..runtime.devices import Device, device
from .features import Feature, skip_reason

_DEFAULT_TARGETS = "llvm;opencl;cuda"


def configured_targets() -> list[str]:
    """The targets in `WEFT_TEST_TARGETS`, which separates them with semicolons."""
    listed = os.environ.get("WEFT_TEST_TARGETS") or _DEFAULT_TARGETS
    return [target.strip() for target in listed.split(";") if target.strip()]


def target_kind(target: TargetLike) -> str:
    return as_target(target).kind


def device_enabled(target: TargetLike) -> bool:
    """Whether tests are to run on `target`, and can."""
    kind = target_kind(target)
    feature = Feature.all().get(kind)
    is_configured = kind in map(target_kind, configured_targets())
    return is_configured and feature is not None and feature.problem() is None


def enabled_targets() -> list[tuple[str, Device]]:
    """Each configured target that can run here, with its device."""
    return [(t, device(target_kind(t))) for t in configured_targets() if device_enabled(t)]


def target_parameters(targets: Iterable[TargetLike]) -> list[Any]:
    """Each target as a parameter with the marks of its feature."""
    parameters = []
    for target in targets:
        kind = target_kind(target)
        if feature := Feature.all().get(kind):
            marks = feature.marks()
        else:
            marks = [pytest.mark.skip(reason=skip_reason([kind], "Weft has no such target"))]
        name = target if isinstance(target, str) else kind
        parameters.append(pytest.param(target, marks=marks, id=name))
    return parameters


def parametrize_targets(*targets: Any) -> Any:
    """Run a test with each of `targets` as its `target`; used bare, with each configured one."""
    if len(targets) == 1 and callable(targets[0]):
        return parametrize_targets()(targets[0])
    return pytest.mark.parametrize("target", target_parameters(targets or configured_targets()))


def exclude_targets(*kinds: str) -> Any:
    """Skip a test on targets of these kinds."""
    return pytest.mark.exclude_targets(*kinds)


def known_failing_targets(*kinds: str) -> Any:
    """Expect a test to fail on targets of these kinds."""
    return pytest.mark.known_failing_targets(*kinds)


def parameter(*values: Any, ids: Any = None, by_dict: dict[str, Any] | None = None) -> Any:
    """A fixture that takes each of `values`. Assign it to the name by which tests ask for it."""
    if by_dict is not None:
        ids, values = list(by_dict), tuple(by_dict.values())

    def value(request: pytest.FixtureRequest) -> Any:
        return request.param

    # As a static method, it also serves inside a class.
    return pytest.fixture(params=values, ids=ids, scope="session")(staticmethod(value))


class LinkedParameter:
    """One column of rows of values. The plugin parametrises the columns of a table together."""

    def __init__(self, rows: tuple[Any, ...], column: int, ids: Any) -> None:
        self.rows, self.column, self.ids = rows, column, ids


def parameters(*rows: Any, ids: Any = None) -> list[LinkedParameter]:
    """Parameters that vary together: `size, dtype = parameters((8, "int8"), (4, "int32"))`."""
    return [LinkedParameter(rows, column, ids) for column in range(len(rows[0]))]


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """A pytest fixture. With `cache_return_value`, it runs once for each choice of arguments."""

    def decorate(make: Callable[..., Any]) -> Any:
        return pytest.fixture(_cached(make) if cache_return_value else make)

    return decorate if func is None else decorate(func)


def _cached(make: Callable[..., Any]) -> Callable[..., Any]:
    """A wider scope would do the same, but could not depend on `target` or on `parameters`."""
    results: dict[Any, tuple[Any, Any]] = {}

    @wraps(make)
    def cached(*args: Any, **kwargs: Any) -> Any:
        key = tuple((type(each), _identity(each)) for each in kwargs.values())
        if key not in results:
            # The arguments are kept, so that no other object gets the id of one.
            results[key] = make(*args, **kwargs), kwargs
        # Each test gets a copy, which it may change.
        return copy.deepcopy(results[key][0])

    return cached


def _identity(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value


def main() -> NoReturn:
    """Run the tests of the calling file, with the command line's arguments."""
    sys.exit(pytest.main([inspect.stack()[1].filename, *sys.argv[1:]]))
