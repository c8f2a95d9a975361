"""Generate the C sources of an exported library. Users' names and text in them are escaped."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from string import Template
from typing import Any

from ..artifacts.embedded import SECTION
from ..artifacts.writing import Artifact
from ..compiled_module import CompiledModule
from ..dtypes import DTYPE_CODES
from ..errors import Location
from ..tensors import ALIGNMENT, Tensor
from ..vm import abi
from ..vm.bytecode import ExternalFunction, Function, Kind
from ..vm.disassembly import signature
from ..vm.failures import NO_SITE, TEMPLATES, Reason

_TESTABLE_FEATURES = re.compile(r"sse.*|ssse3|avx.*|fma|bmi2?|popcnt")
"""Those that every version of `__builtin_cpu_supports` knows; they imply the others."""
_EMBEDDING = f"""
.pushsection {SECTION},"aw"
.balign {ALIGNMENT}
.hidden weft_artifact
weft_artifact: .incbin "artifact.bin"
.popsection
"""


def identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


def _distinct(names: Iterable[str]) -> Iterator[str]:
    taken: set[str] = set()
    for name in map(identifier, names):
        while name in taken:
            name += "_"
        taken.add(name)
        yield name


def _string(text: str) -> str:
    data = text.encode(errors="replace")
    plain = re.sub(rb"[^\w ,.:;(){}<>=+|`^-]", lambda byte: b"\\%03o" % byte[0][0], data)
    return f'"{plain.decode()}"'


def _site(message: str, location: Location | None) -> str:
    return f"{{{_string(message)}, {_string(location.excerpt if location else '')}}}"


def _fields(structure: Any) -> str:
    def declaration(name: str, kind: Any) -> str:
        is_array = issubclass(kind, ctypes.Array)
        word = "int64_t " if (kind._type_ if is_array else kind) is ctypes.c_int64 else "void *"
        return f"  {word}{name}{f'[{kind._length_ or str()}]' if is_array else ''};"

    return "\n".join(declaration(*field) for field in structure._fields_)


class Sources:
    """The files of one library, in which every exported name begins with `prefix`."""

    def __init__(self, executable: CompiledModule, prefix: str) -> None:
        self._executable = executable
        self._prefix = prefix
        public = {at: f for at, f in enumerate(executable.program.functions) if f.is_public}
        self._functions = list(zip(public, _distinct(f.name for f in public.values()), strict=True))
        self.artifact = Artifact(executable)

    def _fill(self, name: str, **parts: str) -> str:
        template = Template(files(str(__package__)).joinpath(name).read_text("utf-8"))
        return template.substitute(prefix=self._prefix, PREFIX=self._prefix.upper(), **parts)

    def _prototype(self, function: Function, name: str) -> tuple[str, list[str]]:
        value = f"{self._prefix}_value *"
        # The prefix keeps a name from being one of C's keywords or macros.
        names = list(_distinct(f"arg_{each.name}" for each in function.parameters))
        parameters = ", ".join(value + each for each in names) or "void"
        return f"{value}{self._prefix}_call_{name}({parameters})", names

    def header(self) -> str:
        upper, declarations = self._prefix.upper(), []
        for index, name in self._functions:
            function = self._executable.program.functions[index]
            comment = re.sub(r"\*(?=/)|(?<=/)\*|[^ -~]|[\\?]", " ", signature(function))
            declarations.append(f"/* {comment} */\n{self._prototype(function, name)[0]};")
        return self._fill(
            "interface.h",
            kinds=",\n".join(f"  {upper}_{kind.name} = {kind.value}" for kind in Kind),
            dtypes=",\n".join(f"  {upper}_{n.upper()} = {c:#x}" for n, c in DTYPE_CODES.items()),
            declarations="\n\n".join(declarations),
        )

    def interface(self) -> str:
        fields = {"value_fields": _fields(abi.Value), "machine_fields": _fields(abi.Machine)}
        return self._fill("interface.c", **fields)

    def model(self) -> str:
        """The tables of this program, and its entry points."""
        program = self.artifact.program
        templates = (
            f"[{each.value}] = {_string(TEMPLATES.get(each, '{site}'))}" for each in Reason
        )
        checks = (
            f"(const Site[]){{{''.join(f'{_site(*c[:2])}, ' for c in kernel.checks)}{{0}}}}"
            for kernel in program.kernels
        )
        tables = {
            "char *const templates": templates,
            "DtypeName dtype_names": (f"{{{c}, {_string(n)}}}" for n, c in DTYPE_CODES.items()),
            "Site sites": (_site(*site[:2]) for site in (NO_SITE, *program.sites)),
            "Site *const kernel_checks": checks,
            "Constant constants": map(self._constant, range(len(program.constants))),
        }
        count = len(program.constants)
        lines = [f"enum {{ KERNEL_FAILED = {Reason.KERNEL.value}, CONSTANT_COUNT = {count} }};"]
        lines.append(f"enum {{ HOST_FUNCTION = {abi.HOST_FUNCTION} }};")
        for declaration, rows in tables.items():
            end = "0" if "*" in declaration else "{0}"
            lines += [
                f"static const {declaration}[] = {{",
                *(f"  {r}," for r in (*rows, end)),
                "};",
            ]
        lines.append(f"__asm__({_string(_EMBEDDING)});")
        for index, name in self._functions:
            prototype, names = self._prototype(program.functions[index], name)
            arguments = ", ".join([*names, "NULL"])
            lines.append(f"{prototype} {{ return call({index}, (Value *[]){{{arguments}}}); }}")
        return "\n".join([*lines, *self._feature_check()]) + "\n"

    def _constant(self, index: int) -> str:
        value = self._executable.program.constants[index]
        if isinstance(value, ExternalFunction):
            return f"{{{Kind.FUNCTION.value}}}"
        if not isinstance(value, Tensor):
            return f"{{{Kind.OBJECT.value}}}"
        offset = self.artifact.offset_of(index)
        words = Kind.TENSOR.value, DTYPE_CODES[value.dtype], offset, value.nbytes, value.ndim
        sizes = ", ".join(map(str, (*value.shape, 0)))
        return f"{{{', '.join(map(str, words))}, (const int64_t[]){{{sizes}}}}}"

    def _feature_check(self) -> Iterator[str]:
        code = self._executable.machine_code
        yield "static const char *missing_feature(void) {"
        for feature in code.features if code.triple.startswith("x86_64") else ():
            if _TESTABLE_FEATURES.fullmatch(feature):
                reason = _string(f"this was built for a processor with {feature}")
                yield f"  if (!__builtin_cpu_supports({_string(feature)})) return {reason};"
        yield "  return NULL;\n}"
