"""The default transport: the launcher serves its memory over socket pairs, which no other process can reach."""

import socket
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from rainbowx.transports.memory import MemoryTransport

_LENGTH = struct.Struct("<Q")


def _write(connection: socket.socket, value: Any) -> None:
    buffer = bytearray(_LENGTH.size)
    msgspec.msgpack.Encoder().encode_into(value, buffer, _LENGTH.size)
    _LENGTH.pack_into(buffer, 0, len(buffer) - _LENGTH.size)
    connection.sendall(buffer)


def _read(stream: Any) -> Any:
    try:
        return msgspec.msgpack.decode(stream.read(_LENGTH.unpack(stream.read(_LENGTH.size))[0]))
    except struct.error, msgspec.DecodeError:
        raise ConnectionResetError from None


class EmbeddedServer(MemoryTransport):
    """The launcher's own end, which needs no socket."""

    def connect(self) -> socket.socket:
        """The other end of a new connection, to hand to a worker. It is served until that end is closed."""
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=(ours,), daemon=True).start()
        return theirs

    def _serve(self, connection: socket.socket) -> None:
        calls: dict[str, Any] = {name: getattr(self, name) for name in ("push", "pop", "depth", "put", "get")}
        with suppress(OSError), connection, connection.makefile("rb") as stream:
            while True:
                name, *arguments = _read(stream)
                _write(connection, calls[name](*arguments))


class EmbeddedClient:
    refusal = ""

    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self._socket = connection
        self._stream = connection.makefile("rb")

    def push(self, queue: str, data: bytes, limit: int, timeout: float) -> bool:
        return bool(self._call("push", queue, data, limit, timeout))

    def pop(self, queues: Sequence[str], timeout: float) -> tuple[str, bytes] | None:
        item = self._call("pop", queues, timeout)
        return (item[0], item[1]) if item else None

    def depth(self, queue: str) -> int:
        return self._call("depth", queue) or 0

    def put(self, key: str, data: bytes) -> None:
        self._call("put", key, data)

    def get(self, key: str, version: str | None = None) -> bytes | None:
        return self._call("get", key)

    def close(self) -> None:
        self._stream.close()
        self._socket.close()

    def _call(self, *call: Any) -> Any:
        try:
            _write(self._socket, call)
            return _read(self._stream)
        except OSError:  # the launcher is gone, and this worker is about to notice
            time.sleep(0.01)
            return None
