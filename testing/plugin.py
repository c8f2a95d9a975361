"""The pytest plugin: marks, fixtures, the differences of failed comparisons, and a list of skips.

Installing Weft enables it, so it loads little until a test needs more.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from .differences import Differences
from .features import Feature, declare_mark

_WRITTEN = "weft_snapshot_written"
_VERSIONS_WITH_FIXTURE_TABLE = (7, 8, 9)
_LACKING = re.compile(r"needs \[([\w, ]+)\]: |could not import '([\w]+)")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("weft").addoption(
        "--require-feature",
        action="append",
        default=[],
        metavar="NAME",
        help="fail, instead of skipping, the tests that lack this feature or importable package; "
        "repeat it, or separate names with commas",
    )
    parser.getgroup("weft").addoption(
        "--update-weft-snapshots",
        action="store_true",
        help="rewrite the stored scripts that `weft_snapshot` finds missing or different",
    )


def pytest_configure(config: pytest.Config) -> None:
    for feature in Feature.all().values():
        declare_mark(config, feature)
    config.addinivalue_line("markers", "exclude_targets(*kinds): skip on these targets")
    config.addinivalue_line("markers", "known_failing_targets(*kinds): fails on these targets")
    config.pluginmanager.register(_Skips(config), "weft-skips")
    config.pluginmanager.register(Differences(), "weft-differences")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Supply `target`, and the parameters that vary together, to tests that ask for them."""
    wanted = metafunc.fixturenames
    scopes = [vars(scope) for scope in (metafunc.module, metafunc.cls) if scope is not None]
    visible = {name: scope[name] for scope in scopes for name in wanted if name in scope}
    if "target" not in wanted and not visible:
        return
    from .marks import LinkedParameter, configured_targets, target_parameters

    tables: dict[int, dict[str, LinkedParameter]] = {}
    for name, value in visible.items():
        if isinstance(value, LinkedParameter) and not _is_supplied(metafunc, name):
            tables.setdefault(id(value.rows), {})[name] = value
    for table in tables.values():
        first = next(iter(table.values()))
        rows = [[row[each.column] for each in table.values()] for row in first.rows]
        metafunc.parametrize(list(table), rows, ids=first.ids)
    if "target" in wanted and "target" not in visible and not _is_supplied(metafunc, "target"):
        metafunc.parametrize("target", target_parameters(configured_targets()))


def _is_supplied(metafunc: pytest.Metafunc, name: str) -> bool:
    """Whether a fixture or a `parametrize` mark gives the argument `name`."""
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if name in (re.split(r"[\s,]+", names) if isinstance(names, str) else names):
            return True
    # pytest has no public way to ask during collection whether a fixture exists.
    if pytest.version_tuple[0] in _VERSIONS_WITH_FIXTURE_TABLE:
        return bool(metafunc._arg2fixturedefs.get(name))
    return any(hasattr(plugin, name) for plugin in metafunc.config.pluginmanager.get_plugins())


@pytest.fixture
def dev(target: Any) -> Any:
    """The device of the test's `target`."""
    from ..runtime.devices import device
    from .marks import target_kind

    return device(target_kind(target))


@pytest.fixture
def weft_snapshot(request: pytest.FixtureRequest) -> Iterator[Any]:
    """A function that compares a module structurally with a script in `snapshots/`."""
    from .snapshots import UPDATE_FLAG, Snapshot

    folder = request.path.parent / "snapshots" / request.path.stem
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    snapshot = Snapshot(folder, test, bool(request.config.getoption(UPDATE_FLAG)))
    yield snapshot
    # Properties travel with a test's report, also from the workers of pytest-xdist.
    request.node.user_properties += [(_WRITTEN, str(each)) for each in snapshot.written]


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = (each for listed in terminalreporter.stats.values() for each in listed)
    properties = (pair for each in reports for pair in getattr(each, "user_properties", ()))
    if written := sorted({path for key, path in properties if key == _WRITTEN}):
        terminalreporter.section("snapshots written")
        terminalreporter.line("\n".join(written))


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        for name, outcome in (("exclude_targets", "skip"), ("known_failing_targets", "xfail")):
            for mark in item.iter_markers(name):
                from .marks import target_kind

                target = getattr(getattr(item, "callspec", None), "params", {}).get("target")
                if target is not None and (kind := target_kind(target)) in mark.args:
                    item.add_marker(getattr(pytest.mark, outcome)(reason=f"{name}: {kind}"))


def _reason(report: Any) -> str | None:
    """Why a test or a file was skipped; None if it was not."""
    if not report.skipped or hasattr(report, "wasxfail") or not isinstance(report.longrepr, tuple):
        return None
    return report.longrepr[2].removeprefix("Skipped: ")


class _Skips:
    """Fails the skips that the command line forbids, and lists the others."""

    def __init__(self, config: pytest.Config) -> None:
        options: Any = config.getoption("require_feature")
        self._required = {name for option in options for name in re.findall(r"[^\s,]+", option)}

    def _enforce(self, report: Any) -> Any:
        reason = _reason(report)
        found = _LACKING.match(reason or "")
        if found and (names := self._required.intersection((found[1] or found[2]).split(", "))):
            report.outcome = "failed"
            report.longrepr = f"--require-feature {', '.join(sorted(names))}, but this {reason}"
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        return self._enforce((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        return self._enforce((yield))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """A misspelt name would require nothing, so it must be a feature or a package."""
        from importlib.util import find_spec

        known = Feature.all()
        for name in sorted(self._required):
            if name not in known and not session.testsfailed and not find_spec(name.split(".")[0]):
                raise pytest.UsageError(
                    f"--require-feature {name}: it is not an installed package, "
                    f"nor one of the features: {', '.join(sorted(known))}"
                )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        reasons = Counter(map(_reason, terminalreporter.stats.get("skipped", ())))
        if reasons:
            terminalreporter.section("skipped, and why")
        for reason, count in reasons.most_common():
            terminalreporter.line(f"{count:5}  {reason}")
