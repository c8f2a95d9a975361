"""The jobs of a worker: build a candidate, or verify it and time it against the default.

A job and its reply are JSON with attached byte strings. Only the artifacts in them are executed.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

from ..ir import Target, relax, tir
from ..ir.serialize import save_json
from ..runtime import Executable
from ..runtime.artifacts.writing import Artifact

WRONG_RESULT = "wrong result: "

_LENGTH = struct.Struct("<Q")


class Message(NamedTuple):
    """A job, whose header has its "kind", or a reply, whose header may have an "error"."""

    header: dict[str, Any]
    blobs: Sequence[bytes] = ()

    @property
    def error(self) -> str | None:
        return self.header.get("error")

    def write(self, stream: IO[bytes]) -> None:
        text = json.dumps([self.header, [len(blob) for blob in self.blobs]]).encode()
        stream.writelines([_LENGTH.pack(len(text)), text, *self.blobs])
        stream.flush()

    @staticmethod
    def read(stream: IO[bytes]) -> Message:
        """Raises `EOFError` if the other side has gone."""

        def exactly(count: int) -> bytes:
            if len(data := stream.read(count)) < count:
                raise EOFError
            return data

        header, lengths = json.loads(exactly(*_LENGTH.unpack(exactly(_LENGTH.size))))
        return Message(header, [exactly(length) for length in lengths])


def failure(reason: str) -> Message:
    return Message({"error": reason})


class Program(NamedTuple):
    """An artifact, and how its arguments must be packed."""

    artifact: bytes
    packings: Mapping[int, tir.IndexMap]


def artifact_bytes(executable: Executable) -> bytes:
    return b"".join(Artifact(executable).pieces)


def build_job(func: tir.PrimFunc, target: Target) -> Message:
    """Its reply's one blob is an artifact whose function "main" is `func`, scheduled as it is."""
    func = func.with_attrs({"global_symbol": "main", "tir.is_scheduled": True})
    texts = [save_json(each, spans=False).encode() for each in (func, target)]
    return Message({"kind": "build"}, texts)


def measure_job(
    default: Program,
    candidate: Program,
    infos: Sequence[relax.StructInfo],
    function: str = "main",
    confirm_above: float = 0.0,
) -> Message:
    """Its reply has "seconds" and "default_seconds", unless the results differ.

    A speed-up above `confirm_above` is measured again, and the lesser one is reported.
    """
    header = {
        "kind": "measure",
        "function": function,
        "arguments": save_json(relax.TupleStructInfo(infos), spans=False),
        "packings": [
            [(position, save_json(packing)) for position, packing in each.packings.items()]
            for each in (default, candidate)
        ],
        "confirm_above": confirm_above,
    }
    return Message(header, [default.artifact, candidate.artifact])
