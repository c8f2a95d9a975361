"""Find the artifact inside an exported library, which keeps its weights there."""

from __future__ import annotations

import struct
from typing import BinaryIO

from ..errors import ArtifactError

SECTION = ".weft_artifact"
ELF_MAGIC = b"\x7fELF\x02\x01"
"""The start of a 64-bit little-endian ELF file, which every target of compiled mode uses."""

_SECTION_TABLE = struct.Struct("<40xQ12xHH")
_SECTION_HEADER = struct.Struct("<I20xQQ24x")


def find_embedded(file: BinaryIO, file_size: int) -> tuple[int, int]:
    """Where the artifact starts in a library, and its size."""

    def read(start: int, size: int) -> bytes:
        if start + size > file_size:
            raise ArtifactError("it is a damaged library")
        file.seek(start)
        return file.read(size)

    table, count, names_index = _SECTION_TABLE.unpack(read(0, _SECTION_TABLE.size))
    sections = list(_SECTION_HEADER.iter_unpack(read(table, count * _SECTION_HEADER.size)))
    names = read(*sections[names_index][1:]) if names_index < count else b""
    for name, start, size in sections:
        if names.startswith(SECTION.encode() + b"\0", name) and start + size <= file_size:
            return start, size
    raise ArtifactError("it is not a Weft artifact, nor a library that Weft exported")
