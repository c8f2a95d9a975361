"""Describe an artifact: its functions, kernels and weights, and the processor that it needs.

It checks the checksums and runs none of the artifact's code, so the file may be for any machine.
"""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING, Any

from ..output import ExitCode, add_json_flag, print_json

if TYPE_CHECKING:
    from ...runtime import Executable

EXAMPLES = """
weft inspect model.weft
weft inspect --bytecode model.weft
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="an artifact, as `weft compile` writes")
    parser.add_argument("--bytecode", action="store_true", help="also list the instructions")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> ExitCode:
    from ...runtime.artifacts.reading import read_artifact, read_version

    executable = read_artifact(args.file, mmap=True)
    record = {"file": args.file, "bytes": os.path.getsize(args.file)}
    record |= {"version": read_version(args.file), **_describe(executable)}
    if args.bytecode:
        record["bytecode"] = executable.as_text()
    if args.json:
        print_json({"ok": True, **record})
    else:
        print("".join(c if c.isprintable() or c == "\n" else "?" for c in _text(record)))
    return ExitCode.SUCCESS


def _describe(executable: Executable) -> dict[str, Any]:
    from ...runtime import ArtifactError, Tensor
    from ...runtime.machine_code import check_machine
    from ...runtime.vm.bytecode import ExternalFunction

    program, code = executable.program, executable.machine_code
    obstacle = None
    try:
        check_machine(code)
    except ArtifactError as error:
        obstacle = str(error)
    weights = [each.nbytes for each in program.constants if isinstance(each, Tensor)]
    external = {each.symbol: each.runtime for each in executable.external_modules}
    called = {each.name for each in program.constants if isinstance(each, ExternalFunction)}
    return {
        "mode": executable.exec_mode,
        "triple": code.triple,
        "features": code.features,
        "runs_here": obstacle is None,
        "obstacle": obstacle,
        "functions": [
            {
                "name": function.name,
                "parameters": [
                    {"name": p.name, "type": p.description} for p in function.parameters
                ],
                "result": function.result,
            }
            for function in program.functions
            if function.is_public
        ],
        "kernels": [kernel.name for kernel in program.kernels],
        "code_bytes": sum(map(len, (*code.kernels, *code.program, code.support))),
        "weights": len(weights),
        "weight_bytes": sum(weights),
        "external_modules": external,
        "python_functions": sorted(called - external.keys()),
    }


def _text(record: dict[str, Any]) -> str:
    facts = {
        "format": f"version {record['version']}, {record['bytes']:,} bytes, checksums correct",
        "mode": record["mode"],
        "target": " ".join([record["triple"], *record["features"]]),
        "runs here": f"no: {record['obstacle']}" if record["obstacle"] else "yes",
        "kernels": f"{len(record['kernels'])}, {record['code_bytes']:,} bytes of object code",
        "weights": f"{record['weights']}, {record['weight_bytes']:,} bytes",
        "back ends": ", ".join(sorted(set(record["external_modules"].values()))),
        "calls": ", ".join(record["python_functions"]),
    }
    lines = [record["file"], *(f"  {name:<10} {text}" for name, text in facts.items() if text)]
    for function in record["functions"]:
        lines += ["", f"{function['name']} -> {function['result']}"]
        lines += [f"  {each['name']}: {each['type']}" for each in function["parameters"]]
    return "\n".join([*lines, "", record["bytecode"]] if "bytecode" in record else lines)
