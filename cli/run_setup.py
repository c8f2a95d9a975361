"""Prepare a function for `weft run`: load it, compile it and build its arguments."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from .. import runtime
from ..analysis import function_struct_info
from ..ir import IRModule, relax, tir
from ..runtime.artifacts.reading import read_artifact
from ..runtime.errors import WeftError
from .arguments import InputMaker, as_hinted, read_inputs, require_all
from .compile_flags import compile_module
from .fallback import falls_back_to_interpreter
from .loading import STANDARD_INPUT, load_input
from .results import named_results


class Runner(NamedTuple):
    """A function with its arguments, and what runs it: a VM, or the interpreter."""

    machine: Any
    function: str
    inputs: dict[str, Any]
    kernel_outputs: frozenset[str] | None
    """For a kernel, the buffers that were left for it to fill."""

    @property
    def arguments(self) -> list[Any]:
        return list(self.inputs.values())

    def results(self) -> dict[str, Any]:
        """Call the function once."""
        if self.kernel_outputs is None:
            return named_results(self.machine[self.function](*self.arguments))
        inputs = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in self.inputs.items()}
        returned = self.machine[self.function](*inputs.values())
        written = {
            name: value
            for name, value in inputs.items()
            if isinstance(value, np.ndarray)
            and (name in self.kernel_outputs or value.tobytes() != self.inputs[name].tobytes())
        }
        return written if returned is None else written | named_results(returned)


@contextmanager
def prepared(args: argparse.Namespace) -> Iterator[Runner]:
    """The function that `args` name. Its inputs are read before anything is compiled."""
    if args.file != STANDARD_INPUT and runtime.is_artifact(args.file):
        if args.interpret or args.random or args.size:
            raise WeftError("--interpret, --random and --size need a program, not an artifact")
        # An artifact for a remote machine need not fit this one.
        program = (runtime.load_module if args.remote is None else read_artifact)(args.file)
        runner = _from_artifact(program, args)
    else:
        program = load_input(args)
        seed = abs(args.seed) if args.random else None
        runner = function_with_inputs(program, args.function, args.inputs, args.size, seed)
    # An artifact, a measurement or a chosen target needs native code, or else gets an error.
    needs_native_code = args.remote or args.target or args.time or args.profile or args.trace
    may_fall_back = isinstance(program, IRModule) and not needs_native_code
    if args.interpret or (may_fall_back and falls_back_to_interpreter()):
        from ..interpreter import interpret

        yield runner._replace(machine=interpret(program))
        return
    with _session(args) as session:
        if isinstance(program, IRModule):
            target = args.target or (session and session.target)
            program = compile_module(program, args, target, {runner.function: runner.arguments})
        machine = runtime.VirtualMachine(program) if session is None else session.load(program)
        yield runner._replace(machine=machine)


def _session(args: argparse.Namespace) -> AbstractContextManager[Any]:
    if args.remote is None:
        return nullcontext()
    from ..runtime.remote import connect

    return connect(args.remote, ca_file=args.ca_file, timeout=args.timeout)


def _chosen(name: str, public: list[str]) -> str:
    if name == "main" and len(public) == 1:
        return public[0]
    if name not in public:
        known = ", ".join(public) or "none"
        raise WeftError(f"there is no public function `{name}`; choose with -f among: {known}")
    return name


def _from_artifact(executable: Any, args: argparse.Namespace) -> Runner:
    name = _chosen(args.function, executable.function_names)
    function = next(each for each in executable.program.functions if each.name == name)
    names = _distinct([parameter.name for parameter in function.parameters])
    given = read_inputs(args.inputs, names)
    require_all(given, names, name, "give each as NAME=FILE")
    hints = (parameter.hint for parameter in function.parameters)
    inputs = {each: as_hinted(given[each], hint) for each, hint in zip(names, hints, strict=True)}
    return Runner(None, name, inputs, frozenset() if function.is_kernel else None)


def function_with_inputs(
    module: IRModule, wanted: str, words: Sequence[str], sizes: Any = (), seed: int | None = None
) -> Runner:
    """A function with the arguments that `words` give. With a `seed`, the others are drawn."""
    from ..codegen.vm.operands import hint_for

    runnable = (relax.Function, tir.PrimFunc)
    public = [n for n, each in module.items() if isinstance(each, runnable) and not each.is_private]
    name = _chosen(wanted, public or list(module))
    function = module[name]
    signature: Any = function_struct_info(function)
    names = _distinct([parameter.name_hint for parameter in function.params])
    infos = dict(zip(names, signature.params, strict=True))
    given = {k: as_hinted(v, hint_for(infos[k])) for k, v in read_inputs(words, names).items()}
    is_kernel = isinstance(function, tir.PrimFunc)
    if seed is None and not (is_kernel and given):
        require_all(given, names, name, "give each as NAME=FILE, or run with --random")
    maker = InputMaker(dict(sizes), seed)
    inputs = maker.complete(infos, given)
    outputs = frozenset(() if seed is not None else inputs.keys() - given.keys())
    return Runner(None, name, inputs, outputs if is_kernel else None)


def _distinct(names: list[str]) -> list[str]:
    """Parameters may share a name; the later ones get their position too."""
    seen: dict[str, None] = {}
    for position, name in enumerate(names):
        seen[f"{name}#{position}" if name in seen else name] = None
    return list(seen)
