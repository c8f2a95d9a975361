"""Run executables on another machine, over gRPC.

An executable is machine code, so a client can do anything that the server's user can. Start with
`client.py` and `server.py`. `wire.py` defines the protocol, and `worker.py` serves one client.
"""

from typing import TYPE_CHECKING

from ..lazy_imports import lazy_imports

if TYPE_CHECKING:
    from .channel import RemoteTensor
    from .client import Session, connect
    from .proxy import RemoteVirtualMachine
    from .server import Server
    from .wire import RemoteError, RemoteTimeout

__all__ = [
    "RemoteError",
    "RemoteTensor",
    "RemoteTimeout",
    "RemoteVirtualMachine",
    "Server",
    "Session",
    "connect",
]

_EXPORTS = {
    ".channel": "RemoteTensor",
    ".client": "Session connect",
    ".proxy": "RemoteVirtualMachine",
    ".server": "Server",
    ".wire": "RemoteError RemoteTimeout",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
