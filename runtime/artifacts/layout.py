"""The layout of an artifact: a header, an index in JSON, machine code, and then the weights.

Every byte is under a checksum. The weights start at a multiple of the alignment, as each of
them does, so that kernels can read them where they are loaded or mapped.
"""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

from ..errors import ArtifactError

MAGIC = b"\x89WEFT\r\n\x1a"
VERSION = 2
"""The version increases when the layout, the instruction set or a machine-code interface changes.

Each version so far only adds instructions and optional fields, so one reader serves them all.
"""

_START = struct.Struct("<8sI")
_FIELDS = struct.Struct("<8sIQQQ32sI")
HEADER_BYTES = _FIELDS.size + 4


class Header(NamedTuple):
    index_bytes: int
    code_bytes: int
    """Includes the padding before the weights."""
    weight_bytes: int
    digest: bytes
    """SHA-256 of the index and the code."""
    weight_checksum: int
    """A CRC-32, which is as fast as reading from the disk."""
    version: int = VERSION

    @property
    def weights_start(self) -> int:
        return HEADER_BYTES + self.index_bytes + self.code_bytes

    def pack(self) -> bytes:
        fields = _FIELDS.pack(MAGIC, self.version, *self[:-1])
        return fields + zlib.crc32(fields).to_bytes(4, "little")

    @staticmethod
    def unpack(data: bytes) -> Header:
        if not data.startswith(MAGIC):
            raise ArtifactError("it is not a Weft artifact")
        version = _START.unpack_from(data)[1] if len(data) >= _START.size else VERSION
        if not 1 <= version <= VERSION:
            raise ArtifactError(
                f"its format has version {version}, but this Weft reads up to version {VERSION}; "
                "upgrade Weft, unless the file is damaged"
            )
        if len(data) < HEADER_BYTES:
            raise ArtifactError("it is damaged: it ends inside its header")
        header = Header._make([*_FIELDS.unpack_from(data)[2:], version])
        if header.pack() != data:
            raise ArtifactError("it is damaged: the checksum of its header is wrong")
        return header
