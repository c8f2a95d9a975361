"""Save a reproducer when a pass crashes: its input, and the command that runs it again."""

from __future__ import annotations

import inspect
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..ir import IRModule, Target
from ..runtime.errors import WeftError
from ..runtime.files import available_path, write_atomically
from .catalog import pass_factories
from .context import PassContext, PassInfo, PassInstrument
from .instruments import file_stem

_FOLDER_VARIABLE = "WEFT_CRASH_DIR"
_TITLE = "# A reproducer."
_NOTE = "a pass crashed; to see that again, run: "


class CrashReproducer(PassInstrument):
    """An instrument that saves the input of a pass that crashes, with the command that repeats it.

    The attributes `path` and `command` describe the latest crash. The command is Python code if
    `weft opt` cannot construct the pass.

    Args:
        folder: Where to write the script. By default it is a new folder in `WEFT_CRASH_DIR`, or
            among the temporary files.
        all_errors: Whether a `WeftError`, which reports a fault of the input, counts as a crash.
    """

    allows_cache = True
    """A compilation that hits the cache runs no pass, so there is no crash to miss."""

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, all_errors: bool = False
    ) -> None:
        self._folder, self._all_errors = folder, all_errors
        self._saved: Exception | None = None
        self.path: Path | None = None
        self.command = ""

    @property
    def note(self) -> str:
        """The line that is added to the error, with the command that repeats the crash."""
        return f"note: {_NOTE}{self.command}"

    def run_after_pass_failed(self, mod: IRModule, info: PassInfo, error: Exception) -> None:
        # The same error propagates through every sequence around the pass that raised it.
        if error is self._saved or (isinstance(error, WeftError) and not self._all_errors):
            return
        self._saved = error
        try:
            self._save(mod, info, error)
        except Exception:
            # Report the crash and not the failure to record it. `path` is None in that case.
            self.path, self.command = None, ""

    def _save(self, mod: IRModule, info: PassInfo, error: Exception) -> None:
        from .custom_operator_files import operator_files

        script = mod.script()
        path = available_path(self._made_folder() / f"{file_stem(info)}.py", _TITLE.encode())
        if (pipeline := _as_pipeline(info)) is None:
            text = f"pathlib.Path({str(path)!r}).read_text('utf-8')"
            prompt, command = ">>>", f"{info.name}(weft.parse({text}))"
            if info.has_factory:
                command = command.replace("(", "(...)(", 1)
        else:
            words = ["weft", "opt", str(path), "-p", pipeline, *_context_flags(info)]
            words += [f"--load={each}" for each in operator_files(mod, path)]
            prompt, command = "$", shlex.join(words)
        header = [f"{info.name} failed with {type(error).__name__}: {error}", f"{prompt} {command}"]
        comments = [f"# {line}".rstrip() for part in header for line in part.splitlines()]
        printable = ("".join(filter(str.isprintable, line)) for line in comments)
        write_atomically(path, "\n".join([_TITLE, "#", *printable, "", script, ""]), private=True)
        self.path, self.command = path, command

    def _made_folder(self) -> Path:
        chosen = self._folder or os.environ.get(_FOLDER_VARIABLE) or None
        if chosen is not None:
            os.makedirs(chosen, mode=0o700, exist_ok=True)
        return Path(self._folder or tempfile.mkdtemp(prefix="weft-crash-", dir=chosen))


def leave_reproducer(mod: IRModule, info: PassInfo, error: Exception) -> None:
    """Save a reproducer, unless an instrument has, and name the file in a note on `error`.

    An empty `WEFT_CRASH_DIR` turns this off.
    """
    notes = getattr(error, "__notes__", [])
    is_saved = any(note.startswith(_NOTE) for note in notes) or any(
        isinstance(each, CrashReproducer) for each in PassContext.current().instruments
    )
    if is_saved or os.environ.get(_FOLDER_VARIABLE) == "":
        return
    reproducer = CrashReproducer()
    reproducer.run_after_pass_failed(mod, info, error)
    if reproducer.path is not None:
        vars(error)["__notes__"] = [*notes, _NOTE + reproducer.command]
        if sys.version_info < (3, 11):  # Its tracebacks do not show notes.
            print(reproducer.note, file=sys.stderr)


def _as_pipeline(info: PassInfo) -> str | None:
    """Return the `weft opt` text for a pass. None for a user's pass, or options without text."""
    if info.has_factory:
        return format_pass(info)
    factory = pass_factories().get(info.name)
    return info.name if factory and not inspect.signature(factory).parameters else None


def _context_flags(info: PassInfo) -> list[str]:
    ctx = PassContext.current()
    # A pass that is called by itself runs at any level, but one in a pipeline does not.
    level = max(ctx.opt_level, info.opt_level)
    flags = [] if level == PassContext().opt_level else [f"--opt-level={level}"]
    plain = {key: value for key, value in ctx.config.items() if isinstance(value, int)}
    return flags + [f"--config={key}={str(value).lower()}" for key, value in plain.items()]


def format_pass(info: PassInfo) -> str | None:
    """The text that `parse_pipeline` reads as this pass; None if an option has no text."""
    try:
        options = [f"{key}={json.dumps(value, default=_plain)}" for key, value in info.options]
    except (TypeError, ValueError):
        return None
    return f"{info.name}{{{', '.join(options)}}}" if options else info.name


def _plain(value: Any) -> Any:
    if isinstance(value, Target):
        return {"kind": value.kind, **value.options, **({"host": value.host} if value.host else {})}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(value)
