"""The built-in instruments, which print, time and verify each pass."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import ClassVar, TextIO

from ..analysis.well_formedness import find_faults
from ..ir import Diagnostic, IRModule
from ..runtime.errors import WeftError
from ..runtime.files import available_path, is_generated, write_atomically
from .context import PassError, PassInfo, PassInstrument


class LeafInstrument(PassInstrument):
    """An instrument that skips sequences, and sees each other pass's input and result."""

    def __init__(self) -> None:
        self._inputs: list[IRModule] = []
        self._is_leaf = False

    def run_after_leaf(self, before: IRModule, after: IRModule, info: PassInfo) -> None:
        """Called after each pass that does work of its own, which excludes sequences.

        Args:
            before: The pass's input.
            after: Its result.
            info: The pass's name and level.
        """
        raise NotImplementedError

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._inputs.append(mod)
        self._is_leaf = True

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        before, is_leaf, self._is_leaf = self._inputs.pop(), self._is_leaf, False
        if is_leaf:
            self.run_after_leaf(before, mod, info)

    def run_after_pass_failed(self, mod: IRModule, info: PassInfo, error: Exception) -> None:
        self._inputs.pop()
        self._is_leaf = False


def is_unchanged(before: IRModule, after: IRModule) -> bool:
    """A quick test, by identity, that a pass did nothing."""
    same_functions = list(before) == list(after) and all(f is after[n] for n, f in before.items())
    return same_functions and before.attrs is after.attrs


def _show(heading: str, mod: IRModule, file: TextIO | None) -> None:
    print(heading, file=file)
    mod.show(file=file)


class PrintBeforeAll(PassInstrument):
    """An instrument that prints each pass's description and its input.

    Args:
        file: Where to print; standard output by default.
    """

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        _show(f"Before Running Pass: {info}", mod, self._file)


class PrintAfterAll(PassInstrument):
    """An instrument that prints each pass's description and its result.

    Args:
        file: Where to print; standard output by default.
    """

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        _show(f"After Running Pass: {info}", mod, self._file)


class PassPrintingInstrument(PassInstrument):
    """An instrument that prints the module before or after chosen passes.

    Args:
        print_before_pass_names: The passes whose input is printed.
        print_after_pass_names: The passes whose result is printed.
        file: Where to print; standard output by default.
    """

    def __init__(
        self,
        print_before_pass_names: Iterable[str] = (),
        print_after_pass_names: Iterable[str] = (),
        file: TextIO | None = None,
    ) -> None:
        self._before, self._after = set(print_before_pass_names), set(print_after_pass_names)
        self._file = file

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._before:
            _show(f"Print IR before: {info.name}", mod, self._file)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._after:
            _show(f"Print IR after: {info.name}", mod, self._file)


class PrintChanged(LeafInstrument):
    """An instrument that prints a diff for each pass that changes the module.

    Args:
        file: Where to print; standard output by default. On a terminal the diff is in colour.
    """

    def __init__(self, file: TextIO | None = None) -> None:
        super().__init__()
        self._file = file

    def run_after_leaf(self, before: IRModule, after: IRModule, info: PassInfo) -> None:
        from ..printer.display import unified_diff, wants_colour

        if is_unchanged(before, after):
            return
        file = self._file or sys.stdout
        old, new = (mod.script(show_meta=False) for mod in (before, after))
        names = f"before {info.name}", f"after {info.name}"
        if diff := unified_diff(old, new, *names, colour=wants_colour(file)):
            print(diff, file=file)


@dataclass
class PassTime:
    """The time that a pass took, including the passes that it ran."""

    name: str
    seconds: float = 0.0
    children: list[PassTime] = field(default_factory=list)


class PassTimingInstrument(PassInstrument):
    """An instrument that times each pass. `render()` gives a table, and `times` a tree.

    Examples:
        >>> timer = passes.PassTimingInstrument()
        >>> with passes.PassContext(instruments=[timer]):
        ...     mod = passes.LegalizeOps()(Layer)
        >>> "LegalizeOps" in timer.render()
        True
    """

    _latest: ClassVar[list[PassTime]] = []

    def __init__(self) -> None:
        self.times: list[PassTime] = []
        self._running: list[tuple[PassTime, float]] = []

    def enter_pass_ctx(self) -> None:
        PassTimingInstrument._latest = self.times

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        entry = PassTime(info.name)
        (self._running[-1][0].children if self._running else self.times).append(entry)
        self._running.append((entry, perf_counter()))

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        entry, start = self._running.pop()
        entry.seconds = perf_counter() - start

    def run_after_pass_failed(self, mod: IRModule, info: PassInfo, error: Exception) -> None:
        self.run_after_pass(mod, info)

    def render(self: PassTimingInstrument | None = None) -> str:
        """One line a pass. Called on the class, it shows the instrument that was entered last."""
        times = PassTimingInstrument._latest if self is None else self.times
        total = sum(entry.seconds for entry in times) or 1.0
        lines = []
        pending = [(entry, 0) for entry in reversed(times)]
        while pending:
            entry, depth = pending.pop()
            share, name = entry.seconds / total, "  " * depth + entry.name
            lines.append(f"{entry.seconds * 1e3:10.2f} ms {share:7.1%}  {name}")
            pending += [(child, depth + 1) for child in reversed(entry.children)]
        return "\n".join(lines)


class WellFormedInstrument(LeafInstrument):
    """An instrument that raises an error at the first pass whose result is not well formed.

    Args:
        check_struct_info: Whether to check each binding's struct info too.
        validate_before_transform: Whether to check the input of the passes too.
    """

    def __init__(
        self, check_struct_info: bool = True, validate_before_transform: bool = True
    ) -> None:
        super().__init__()
        self._check_struct_info = check_struct_info
        self._checks_inputs = validate_before_transform
        self._checked: IRModule | None = None

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        # Making a module well formed is the whole job of Normalize.
        if self._checks_inputs and info.name != "Normalize":
            self._check(mod, f"the module is ill-formed before the pass {info.name}")
        super().run_before_pass(mod, info)

    def run_after_leaf(self, before: IRModule, after: IRModule, info: PassInfo) -> None:
        self._check(after, f"the module is ill-formed after the pass {info.name}")

    def _check(self, mod: IRModule, message: str) -> None:
        if self._checked is None or not is_unchanged(self._checked, mod):
            if faults := find_faults(mod, self._check_struct_info):
                raise PassError(Diagnostic(message), *faults)
            self._checked = mod.clone()


_SCRIPT_SIGNATURE = b"# weft script "


class DumpIR(LeafInstrument):
    """An instrument that writes each pass's result to a file: `000_Name.py` and so on.

    Args:
        dump_dir: The folder to write to.
        refresh: Whether to first remove the files of that form that an earlier run left there.
    """

    def __init__(self, dump_dir: str | os.PathLike[str], refresh: bool = False) -> None:
        super().__init__()
        self.dump_dir = Path(dump_dir)
        self._refresh = refresh
        self._count = 0

    def enter_pass_ctx(self) -> None:
        try:
            self.dump_dir.mkdir(parents=True, exist_ok=True)
            if self._refresh and not self._count:
                for path in self.dump_dir.glob("[0-9][0-9][0-9]_*.py"):
                    if is_generated(path, _SCRIPT_SIGNATURE):
                        path.unlink()
        except OSError as error:
            raise WeftError(f"cannot use the folder {self.dump_dir}: {error.strerror}") from None

    def run_after_leaf(self, before: IRModule, after: IRModule, info: PassInfo) -> None:
        name = f"{self._count:03}_{file_stem(info)}.py"
        write_atomically(available_path(self.dump_dir / name, _SCRIPT_SIGNATURE), after.script())
        self._count += 1


def file_stem(info: PassInfo) -> str:
    """A pass's name in a form that is safe in a file's name."""
    return re.sub(r"[^\w.-]", "_", info.name)[:100]
