"""Compare modules with scripts that are stored beside the tests."""

from __future__ import annotations

import re
from pathlib import Path

from ..dsl import parse
from ..ir import BaseFunc, IRModule, assert_structural_equal, structural_equal
from ..runtime.decoding import as_text
from ..runtime.errors import WeftError
from ..runtime.files import write_atomically

UPDATE_FLAG = "--update-weft-snapshots"
_LONGEST_NAME = 120


class Snapshot:
    """What the fixture `weft_snapshot` gives: call it with a module or a function.

    Args:
        folder: Holds the stored scripts of the test's file.
        test: The test's name, with its class and its parameters.
        updates: Whether to rewrite the stored scripts instead of failing.

    Attributes:
        written: The files that were rewritten.
    """

    def __init__(self, folder: Path, test: str, updates: bool) -> None:
        self._folder, self._test, self._updates = folder, test, updates
        self._names: list[str] = []
        self.written: list[Path] = []

    def __call__(self, value: IRModule | BaseFunc, name: str | None = None) -> None:
        """Check that `value` is structurally equal to its stored script.

        Args:
            value: A module or a function.
            name: Tells apart the snapshots of one test. By default they are numbered.

        Raises:
            AssertionError: If the script is missing, cannot be read, or differs.
        """
        __tracebackhide__ = True
        if not isinstance(value, (IRModule, BaseFunc)):
            raise TypeError(f"a snapshot is of a module or a function, not {type(value).__name__}")
        name = name or (str(len(self._names) + 1) if self._names else "")
        if name in self._names:
            raise ValueError(f"this test already has a snapshot called {name!r}")
        self._names.append(name)
        path = self._folder / f"{_file_stem('.'.join(filter(None, [self._test, name])))}.tvmscript"
        try:
            stored = parse(as_text(path.read_bytes()), filename=path, check_well_formed=False)
            if structural_equal(value, stored):
                return  # The file stays as it is, with any comments that it was given.
            assert_structural_equal(value, stored)
        except (FileNotFoundError, WeftError) as error:
            if not self._updates:
                cause = "it does not exist" if isinstance(error, OSError) else str(error)
                advice = f"to store the new value, run pytest with {UPDATE_FLAG}"
                raise AssertionError(
                    f"the snapshot {path} does not match:\n{cause}\n{advice}"
                ) from None
        script = value.script() + "\n"
        assert_structural_equal(value, parse(script, check_well_formed=False))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, script)
        self.written.append(path)


def _file_stem(name: str) -> str:
    """A name that every file system takes. Different tests never get the same one."""
    from hashlib import sha256

    plain = re.sub(r"[^A-Za-z0-9_.,=\[\]-]", "_", name)[:_LONGEST_NAME]
    parameters = plain.partition("[")[2]
    is_distinct = plain == name and parameters == parameters.lower()
    return (
        plain if is_distinct else f"{plain}-{sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    )
