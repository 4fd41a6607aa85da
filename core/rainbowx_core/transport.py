"""The transport interface, and the typed channel that roles use it through."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import msgspec

from rainbowx_core import messages
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import PROTOCOL, Message, Stamp, Weights

# Each kind of message has one queue, which holds at most this many.
QUEUE_LIMITS: dict[type[Message], int] = {
    messages.Block: 2,
    messages.Request: 4,
    messages.Reply: 4,
    messages.Evaluation: 4,
    messages.Milestone: 4,
    messages.FailedCall: 4,
    messages.Clip: 2,
    messages.Event: 1024,
    messages.Report: 8192,
}
MAX_MESSAGE_BYTES = 512 * 2**20  # Redis takes no more


class Transport(Protocol):
    """Bounded queues and latest values. Timeouts are seconds, and 0 never blocks.

    While its server is away a transport acts as if every queue were both full and empty, and every value unset.
    While it refuses writes, values can still be read.
    """

    refusal: str  # what the server said to the last command that failed, if it answered at all

    def push(self, queue: str, data: bytes, limit: int, timeout: float) -> bool:
        """Append once the queue holds fewer than `limit` items. False if it stayed full."""

    def pop(self, queues: Sequence[str], timeout: float) -> tuple[str, bytes] | None:
        """Take the oldest item of the first of `queues` that has one."""

    def depth(self, queue: str) -> int: ...

    def put(self, key: str, data: bytes) -> None:
        """Replace the value."""

    def get(self, key: str, version: str | None = None) -> bytes | None:
        """The latest value. Callers that name a `version` share downloads, and may get an older one or None."""

    def close(self) -> None: ...


class _Envelope(msgspec.Struct, array_like=True):
    protocol: int
    run: str
    body: msgspec.Raw


class Channel:
    """One role's end of a run's transport. What is malformed, or from another run or version, is dropped."""

    def __init__(self, transport: Transport, run: str) -> None:
        self.transport = transport
        self.run = run
        self.dropped = 0
        self.seconds = 0.0  # spent in the transport, waiting included

    def send(self, message: Message, timeout: float = 0, senders: int = 1) -> bool:
        """The queue is longer for many `senders`, so that it stays filled while the waiting ones are woken."""
        name, limit = type(message).__name__, QUEUE_LIMITS[type(message)] + senders // 8
        return self._timed(self.transport.push, name, self._encode(message), limit, timeout)

    def receive[M: Message](self, kinds: Sequence[type[M]], timeout: float = 0) -> M | None:
        by_name = {kind.__name__: kind for kind in kinds}
        item = self._timed(self.transport.pop, list(by_name), timeout)
        return self._decode(item[1], by_name[item[0]]) if item else None

    def depth(self, kind: type[Message]) -> int:
        return self._timed(self.transport.depth, kind.__name__)

    def publish(self, message: Message) -> None:
        self._timed(self.transport.put, type(message).__name__, self._encode(message))

    def latest[M: Message](self, kind: type[M], version: str | None = None) -> M | None:
        data = self._timed(self.transport.get, kind.__name__, version)
        return self._decode(data, kind) if data else None

    def publish_numbered(self, message: Message, number: int) -> None:
        self._timed(self.transport.put, f"{type(message).__name__}:{number}", self._encode(message))

    def numbered[M: Message](self, kind: type[M], number: int) -> M | None:
        data = self._timed(self.transport.get, f"{kind.__name__}:{number}")
        return self._decode(data, kind) if data else None

    def publish_weights(self, *kinds: Weights) -> None:
        """They have one stamp, which goes last, so that whoever sees it finds weights at least as new."""
        for message in (*kinds, kinds[0].stamp):
            self.publish(message)

    def pull_weights(
        self, wanted: Callable[[Stamp], bool], pause: float = 0, kind: type[Weights] = Weights
    ) -> Weights | None:
        """The latest weights if their stamp is `wanted`. Otherwise None, after `pause` seconds."""
        stamp = self.latest(Stamp)
        if stamp and wanted(stamp):
            weights = self.latest(kind, stamp.version)
            if weights and wanted(weights.stamp):
                return weights
        if pause:
            self._timed(time.sleep, pause)
        return None

    def _timed[T](self, call: Callable[..., T], *arguments: Any) -> T:
        start = time.perf_counter()
        try:
            return call(*arguments)
        finally:
            self.seconds += time.perf_counter() - start

    def _encode(self, message: Message) -> bytes:
        data = msgspec.msgpack.encode((PROTOCOL, self.run, message))
        if len(data) > MAX_MESSAGE_BYTES:
            raise RainbowxError(
                f"A {type(message).__name__} message takes {len(data):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}."
            )
        return data

    def _decode[M: Message](self, data: bytes, kind: type[M]) -> M | None:
        try:
            envelope = msgspec.msgpack.decode(data, type=_Envelope)
            if (envelope.protocol, envelope.run) == (PROTOCOL, self.run):
                return msgspec.msgpack.decode(envelope.body, type=kind)
        except msgspec.DecodeError, UnicodeDecodeError:
            pass
        self.dropped += 1
        return None
