"""The transport inside one process. It also holds the data of the embedded one."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence


class MemoryTransport:
    """Safe across threads. A push wakes only those who wait on its queue."""

    refusal = ""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[str, deque[bytes]] = defaultdict(deque)
        self._room: dict[str, threading.Condition] = defaultdict(lambda: threading.Condition(self._lock))
        self._poppers: dict[str, set[threading.Condition]] = defaultdict(set)
        self._values: dict[str, bytes] = {}

    def push(self, queue: str, data: bytes, limit: int, timeout: float) -> bool:
        with self._lock:
            items = self._queues[queue]
            if not self._room[queue].wait_for(lambda: len(items) < limit, timeout):
                return False
            items.append(data)
            for popper in self._poppers[queue]:
                popper.notify()
            return True

    def pop(self, queues: Sequence[str], timeout: float) -> tuple[str, bytes] | None:
        def first_filled() -> str | None:
            return next((queue for queue in queues if self._queues[queue]), None)

        with self._lock:
            filled = first_filled()
            if filled is None and timeout:
                popper = threading.Condition(self._lock)
                for queue in queues:
                    self._poppers[queue].add(popper)
                filled = popper.wait_for(first_filled, timeout)
                for queue in queues:
                    self._poppers[queue].remove(popper)
            if filled is None:
                return None
            self._room[filled].notify()
            return filled, self._queues[filled].popleft()

    def depth(self, queue: str) -> int:
        return len(self._queues.get(queue, ()))

    def put(self, key: str, data: bytes) -> None:
        self._values[key] = data

    def get(self, key: str, version: str | None = None) -> bytes | None:
        return self._values.get(key)

    def close(self) -> None:
        pass
