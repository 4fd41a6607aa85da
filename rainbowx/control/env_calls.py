"""The calls that callbacks have asked for. They are kept for good, so that every later environment gets them too."""

import threading
from typing import Any

import msgspec

from rainbowx_core.arguments import encode
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import EnvCall
from rainbowx_core.run_folder import RunFolder, read_records, write_atomically
from rainbowx_core.transport import Channel


class EnvCalls:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.calls = msgspec.convert(read_records(folder.calls), list[EnvCall])
        self._published = 0
        self._lock = threading.Lock()  # callbacks add from their own thread

    def add(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not (isinstance(method, str) and method.isidentifier()):
            raise RainbowxError(f"call_envs takes the name of a method first, not {method!r}.")
        try:
            call = EnvCall(method, encode(list(args)), {name: encode(value) for name, value in kwargs.items()})
        except ValueError:
            raise RainbowxError(
                f"The arguments of call_envs('{method}') go to other processes, so they must be made of numbers, text, "
                "truth values, None, lists, tuples and dictionaries. For an array, pass array.tolist()."
            ) from None
        with self._lock:
            self.folder.append(self.folder.calls, msgspec.to_builtins(call))
            self.calls.append(call)

    def withdraw(self, number: int) -> str:
        """So that a resume does not fail on it again. The others keep their numbers. Returns its method."""
        with self._lock:
            method, self.calls[number] = self.calls[number].method, EnvCall("")
            write_atomically(self.folder.calls, msgspec.json.Encoder().encode_lines(self.calls))
        return method

    def publish_new(self, channel: Channel) -> None:
        while self._published < len(self.calls):
            channel.publish_numbered(self.calls[self._published], self._published)
            if not channel.numbered(EnvCall, self._published):  # the server is away, or refuses
                return
            self._published += 1

    def publish_lost(self, channel: Channel) -> None:
        if self._published and not all(channel.numbered(EnvCall, number) for number in (0, self._published - 1)):
            self._published = 0
        self.publish_new(channel)
