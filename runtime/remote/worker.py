"""The process that serves one client. It reads requests from stdin, and answers on stdout."""

from __future__ import annotations

import os
import re
import select
import shutil
import sys
import tempfile
import threading
from importlib import import_module
from itertools import count
from typing import Any, BinaryIO, NoReturn

from .. import errors
from ..artifacts.reading import read_open_artifact
from ..artifacts.writing import Section
from ..cpu import host_cpu
from ..executable import Executable
from ..native import set_num_threads
from ..tensors import Tensor, empty
from ..vm.machine import VirtualMachine
from . import wire
from .wire import RemoteError

_VM_METHODS = frozenset({"set_input", "invoke_stateful", "get_outputs", "save_function"})


class Worker:
    """Each method whose name begins with `do_` is a request."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._numbers = count()
        self._uploads: dict[str, Executable] = {}

    def serve(self, read: wire.Read, replies: BinaryIO) -> None:
        while True:
            header, size = wire.read_header(read)
            body, payload = wire.read_chunks(read, size), Section()
            try:
                reply = {"result": self._answer(header, size, body, payload)}
            except Exception as error:
                reply, payload = {"error": _describe(error)}, Section()
            for _ in body:
                pass
            replies.writelines(wire.message_chunks(reply, payload.size, payload.pieces))
            replies.flush()

    def _answer(self, header: Any, size: int, body: Any, payload: Section) -> Any:
        for number in header["release"]:
            self._objects.pop(number, None)
        if header["request"] == "upload":
            return self._upload(header["arguments"][0], body)
        data = wire.read_payload(wire.stream_reader(body), size)
        arguments = wire.decode(header["arguments"], data, self._objects.__getitem__)
        result = getattr(self, f"do_{header['request']}")(*arguments)
        is_sent = header["request"] == "download"
        return wire.encode(result, payload, (lambda _: None) if is_sent else self._keep)

    def _keep(self, value: Any) -> Any:
        number = next(self._numbers)
        self._objects[number] = value
        is_tensor = isinstance(value, Tensor)
        return (number, value.dtype, value.shape, str(value.device)) if is_tensor else (number,)

    def _upload(self, name: str, body: Any) -> None:
        """Store an upload in an anonymous file. The name is only a key, and never a path."""
        if not re.fullmatch(r"[^/\\\0]{1,255}", name) or name in (".", ".."):
            raise RemoteError(f"an upload's name is a plain file name, not {name!r}")
        with tempfile.TemporaryFile() as file:
            file.writelines(body)
            file.seek(0)
            try:
                self._uploads[name] = read_open_artifact(file)
            except errors.ArtifactError as error:
                raise errors.ArtifactError(f"cannot load {name}: {error}") from None

    def do_hello(self) -> Any:
        cpu = host_cpu()
        return cpu.triple, cpu.name, sorted(cpu.features), *cpu[4:]

    def do_set_num_threads(self, threads: int | None) -> None:
        set_num_threads(threads)

    def do_load(self, name: str, device: str, forget: bool) -> Any:
        if name not in self._uploads:
            raise RemoteError(f"nothing was uploaded as {name!r}")
        executable = self._uploads.pop(name) if forget else self._uploads[name]
        public = (each for each in executable.program.functions if each.is_public)
        return VirtualMachine(executable, device), [(each.name, each.parameters) for each in public]

    def do_empty(self, shape: tuple[int, ...], dtype: str, device: str) -> Tensor:
        return empty(shape, dtype, device)

    def do_copy(self, target: Tensor, source: Tensor) -> None:
        target.copyfrom(source)

    def do_view(self, memory: Tensor, shape: tuple[int, ...], dtype: str, offset: int) -> Tensor:
        return memory.view(shape, dtype, offset)

    def do_download(self, tensor: Tensor) -> Tensor:
        return tensor

    def do_invoke(self, function: Any, args: tuple[Any, ...]) -> Any:
        return function(*args)

    def do_call(self, vm: VirtualMachine, name: str, args: tuple[Any, ...]) -> Any:
        return vm[name](*args)

    def do_method(
        self, vm: VirtualMachine, method: str, args: tuple[Any, ...], options: Any
    ) -> Any:
        if method not in _VM_METHODS:
            raise RemoteError(f"there is no request `{method}`")
        return getattr(vm, method)(*args, **dict(options))

    def do_time(self, vm: VirtualMachine, name: str, plan: Any, args: tuple[Any, ...]) -> Any:
        return vm.time_evaluator(name, None, *plan)(*args).results

    def do_profile(self, vm: VirtualMachine, name: str, args: tuple[Any, ...]) -> Any:
        return vm.profile(name, *args).calls


def _describe(error: Exception) -> tuple[Any, ...]:
    """The name of an error's class, and what its constructor takes."""
    if isinstance(error, errors.ExecutionError):
        return type(error).__name__, error.message, error.location, error.note
    if isinstance(error, errors.WeftError):
        return type(error).__name__, str(error)
    return "RemoteError", "\n".join(
        [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
    )


def _exit(folder: str) -> NoReturn:
    """Remove the session's folder first, since a server that was killed cannot."""
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _exit_with_server(descriptor: int, folder: str) -> None:
    """Exit when the server does, so that a kernel that never returns cannot outlive it."""
    watcher = select.poll()
    watcher.register(descriptor, select.POLLHUP)
    watcher.poll()
    _exit(folder)


def main(folder: str, modules: list[str]) -> None:
    # Whatever a program prints goes to the server's log, and not into the replies.
    requests, replies = os.dup(0), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_exit_with_server, args=(requests, folder), daemon=True).start()
    for module in modules:
        import_module(module)
    try:
        Worker().serve(lambda size: os.read(requests, size), replies)
    except (EOFError, BrokenPipeError):
        _exit(folder)
    except (ValueError, RecursionError) as error:
        sys.exit(f"weft serve: a client sent a malformed message: {error}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
