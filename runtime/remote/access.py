"""Access control for a server: addresses, tokens and certificates."""

from __future__ import annotations

import ipaddress
import math
import os
import re
from pathlib import Path

from .wire import RemoteError

DEFAULT_PORT = 9190
TOKEN_VARIABLE = "WEFT_TOKEN"
SHORTEST_PUBLIC_TOKEN = 16

FilePath = str | os.PathLike[str]


def is_loopback(host: str) -> bool:
    """Judged by its spelling alone: no other name is trusted to stay on this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int]:
    """The host and the port of "host", "host:port" or "[::1]:port"."""
    found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", address)
    port = int(found[3] or DEFAULT_PORT) if found else 0
    if not found or not 0 < port < 1 << 16:
        raise RemoteError(f"{address!r} is not an address of the form HOST:PORT")
    return found[1] or found[2], port


def read_file(path: FilePath, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise RemoteError(f"cannot read the {what} {os.fspath(path)}: {error.strerror}") from None


def checked_token(token: str | None) -> str:
    """`token`, or else the one in the environment."""
    token = os.environ.get(TOKEN_VARIABLE, "") if token is None else token
    if not token:
        raise RemoteError(f"a token is required: give one, or set {TOKEN_VARIABLE}")
    if not re.fullmatch(r"[!-~]{1,1024}", token):
        raise RemoteError("a token is up to 1,024 printable ASCII characters, without spaces")
    return token


def checked_seconds(seconds: float | None, name: str) -> float | None:
    """A time limit; None is no limit."""
    if seconds is not None and not (isinstance(seconds, (int, float)) and seconds > 0):
        raise RemoteError(f"`{name}` is a positive number of seconds, not {seconds!r}")
    return None if seconds is None or seconds == math.inf else min(seconds, 1e9)
