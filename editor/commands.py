"""Commands on a function: show it after a pipeline, its schedule remarks, or its assembly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lsprotocol import types

from .. import analysis as analyses
from .. import passes
from ..ir import DiagnosticError, IRModule, tir
from ..runtime.errors import WeftError
from .document import Analysis, Cursor, Script
from .symbols import name_span

AFTER_PIPELINE, REMARKS, ASSEMBLY = (
    "weft.showAfterPipeline",
    "weft.showRemarks",
    "weft.showAssembly",
)


class Settings(NamedTuple):
    """What a client may set in its initialization options."""

    target: str = "llvm"
    pipelines: tuple[str, ...] = ("zero", "default_build")
    """Those that the commands offer, as `weft opt -p` takes them."""


class Subject(NamedTuple):
    """The input of a command: a module of one function and the functions that it calls."""

    analysis: Analysis
    module: IRModule
    settings: Settings


class Listing(NamedTuple):
    """What a command shows, with the suffix of a file that holds it."""

    text: str
    suffix: str


def offered(analysis: Analysis, script: Script, settings: Settings) -> Iterator[types.Command]:
    """List the commands for a function. A function with errors, or a macro, has none."""
    place = analysis.location(name_span(script.node, script.source))
    if place is None or (script.source, script.node.lineno) not in analysis.functions:
        return
    arguments = [place.uri, place.range.start.line]
    for pipeline in settings.pipelines:
        yield types.Command(
            f"Show after {pipeline}", AFTER_PIPELINE, arguments=[*arguments, pipeline]
        )
    yield types.Command("Show schedule remarks", REMARKS, arguments=arguments)
    yield types.Command("Show assembly", ASSEMBLY, arguments=arguments)


def module_at(analysis: Analysis, cursor: Cursor | None) -> tuple[str, IRModule]:
    """The name of the function at the cursor, and a module of it and of what it calls.

    Raises:
        WeftError: If there is no function, or it or one that it calls could not be read.
    """
    script = cursor and analysis.script_at(cursor)
    if script is None:
        raise WeftError("put the cursor in a @T.prim_func or an @R.function")
    if (found := analysis.functions.get((script.source, script.node.lineno))) is None:
        raise WeftError(f"`{script.node.name}` has errors, or needs values that only Python knows")
    program, name = found
    whole = program if isinstance(program, IRModule) else IRModule({name: program})
    needed = analyses.reachable_functions(whole, [name])
    functions = {key: each for key, each in whole.items() if key in needed}
    # Passes would remove a private function that nothing calls.
    functions[name] = functions[name].with_attr("global_symbol", name)
    module = whole.replace(definitions=functions)
    analyses.check_well_formed(module, deduce_again=False)
    return name, module


def error_text(analysis: Analysis, error: WeftError) -> str:
    """The message of an error that a command met, with the file's own line numbers."""
    if not isinstance(error, DiagnosticError):
        return str(error)

    def placed(each: Any) -> Any:
        return each._replace(span=analysis.in_file(each.span))

    moved = (
        placed(each)._replace(notes=tuple(map(placed, each.notes))) for each in error.diagnostics
    )
    return str(DiagnosticError(*moved))


def after_pipeline(subject: Subject, pipeline: str | None = None) -> Listing:
    """The script of the module after a pipeline; by default the first that is offered."""
    text = pipeline or next(iter(subject.settings.pipelines), "zero")
    result = passes.parse_pipeline(text, subject.settings.target)(subject.module)
    return Listing(result.script(show_meta=False) + "\n", ".py")


def _kernels(subject: Subject) -> dict[str, tir.PrimFunc]:
    """The kernels that the module compiles to, lowered."""
    lowered = passes.get_pipeline("default_build", target=subject.settings.target)(subject.module)
    return {name: each for name, each in lowered.items() if isinstance(each, tir.PrimFunc)}


def remarks(subject: Subject) -> Listing:
    """What the default schedule did with each kernel, or why it declined."""
    from ..codegen.remarks import kernel_remarks

    def placed(kernel: tir.PrimFunc) -> tir.PrimFunc:
        in_file = subject.analysis.in_file
        moved = tuple(each.replace(span=in_file(each.span)) for each in kernel.remarks)
        return kernel.replace(remarks=moved, span=in_file(kernel.span))

    kernels = {name: placed(each) for name, each in _kernels(subject).items()}
    lines = [f"{each}\n" for each in kernel_remarks(IRModule(kernels), kernels)]
    return Listing("".join(lines) or "This function has no loops to schedule.\n", ".remarks.txt")


def assembly(subject: Subject) -> Listing:
    """The machine code of each kernel."""
    from ..codegen.llvm.library import kernel_assembly

    texts = kernel_assembly(_kernels(subject), subject.settings.target)
    return Listing("\n".join(texts.values()) or "# This function needs no kernel.\n", ".s")


COMMANDS: dict[str, Callable[..., Listing]] = {
    AFTER_PIPELINE: after_pipeline,
    REMARKS: remarks,
    ASSEMBLY: assembly,
}
