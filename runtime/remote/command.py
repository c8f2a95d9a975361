"""The server's command line, which `weft serve` and `python -m weft.runtime.remote` share."""

from __future__ import annotations

import argparse
import os
import secrets
import signal
from importlib.util import find_spec

from ..decoding import as_text
from . import access
from .wire import RemoteError

_MEBIBYTE = 1 << 20


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="where to listen (%(default)s); off loopback needs TLS")
    add("--port", type=int, default=access.DEFAULT_PORT, help="(%(default)s); 0 picks a free one")
    add(
        "--token-file",
        metavar="FILE",
        help=f"holds the token; otherwise ${access.TOKEN_VARIABLE} does, or one is made and shown",
    )
    add("--cert", metavar="FILE", help="the TLS certificate chain, in PEM")
    add("--key", metavar="FILE", help="its private key, in PEM")
    add(
        "--max-upload", type=float, default=4096, metavar="MIB", help="of one request (%(default)s)"
    )
    add("--max-sessions", type=int, default=16, metavar="N", help="clients at once (%(default)s)")
    add("--timeout", type=float, default=600, metavar="S", help="for one request (%(default)s)")
    add(
        "--idle-timeout",
        type=float,
        default=3600,
        metavar="S",
        help="between requests (%(default)s)",
    )
    add(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="import this in each session, so that it can register functions",
    )


def serve(args: argparse.Namespace) -> None:
    """Serve until Ctrl-C, SIGTERM or SIGHUP."""
    from .server import Server

    for module in args.modules:
        parts = module.split(".")
        if not all(map(str.isidentifier, parts)) or not find_spec(parts[0]):
            raise RemoteError(f"there is no module `{module}` to import")
    if not 0 < args.max_upload < 1 << 40:
        raise RemoteError("--max-upload is a positive number of mebibytes")
    token = os.environ.get(access.TOKEN_VARIABLE) or None
    if args.token_file is not None:
        token = as_text(access.read_file(args.token_file, "token file"), args.token_file).strip()
    made = secrets.token_urlsafe(24) if token is None else None
    with Server(
        args.host,
        args.port,
        token=made or token,
        cert_file=args.cert,
        key_file=args.key,
        max_upload_bytes=int(args.max_upload * _MEBIBYTE),
        max_sessions=args.max_sessions,
        timeout=args.timeout,
        idle_timeout=args.idle_timeout,
        modules=args.modules,
    ) as server:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # `nohup` ignores it.
            signal.signal(signal.SIGHUP, signal.default_int_handler)
        try:
            lines = [f"listening on {server.address}{' with TLS' if args.cert else ''}"]
            lines += [f"{access.TOKEN_VARIABLE}={made}"] if made else []
            print(
                *lines, "whoever has the token can run any code as this user", sep="\n", flush=True
            )
            server.wait()
        except KeyboardInterrupt:
            pass
