"""Opens the launcher's end of whichever transport a run uses."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from rainbowx.transports.embedded import EmbeddedServer
from rainbowx.transports.memory import MemoryTransport
from rainbowx_core.transport import Transport


@contextmanager
def open_transport(run: str, serial: bool, redis: str | None) -> Iterator[Transport]:
    if serial:
        yield MemoryTransport()
    elif redis is None:
        yield EmbeddedServer()
    else:
        from rainbowx.transports.discovery import LINGER
        from rainbowx.transports.redis import RedisTransport

        with closing(RedisTransport(redis, run)) as transport:
            transport.clear({})  # what a killed launch of this run left
            try:
                yield transport
            finally:
                transport.clear(LINGER)
