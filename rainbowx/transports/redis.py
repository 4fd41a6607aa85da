"""The transport over Redis or Valkey. Every key of a run starts with `rainbowx:<run id>:`."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from rainbowx.transports.downloads import SharedDownloads
from rainbowx_core.errors import RainbowxError

KEY_SECONDS = 24 * 3600  # so that a killed run leaves nothing behind for long
SOCKET_SECONDS = 5
DOWNLOAD_BYTES_PER_SECOND = 250_000_000  # of weights, by all hosts together

_PUSH = f"""
if redis.call('LLEN', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], {KEY_SECONDS})
return 1
"""
# After a pop, a token in `<queue>:room` wakes one waiting pusher.
_MAKE_ROOM = """
if redis.call('LLEN', KEYS[1]) < 8 then redis.call('RPUSH', KEYS[1], '') end
redis.call('EXPIRE', KEYS[1], 60)
"""
# Books the next free time for downloading a value, and returns the seconds until then.
_BOOK = """
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local turn = math.max(now, tonumber(redis.call('GET', KEYS[2]) or 0))
redis.call('SET', KEYS[2], turn + redis.call('STRLEN', KEYS[1]) / ARGV[1], 'EX', 600)
return tostring(turn - now)
"""


class Unreachable(RainbowxError):
    """No server answers, as opposed to one that refuses."""


# A password is all that comes before the last @, whatever it holds, unless it is given in the query.
_URL = re.compile(r"(\w+://)(?:(?!/|.*[?&]password=)(.*)@)?([^?#]*)(.*)", re.DOTALL)
_BAD_URL = "The Redis URL must look like redis://[:password@]host:port[/db]."


def _split(url: str) -> tuple[str, ...]:
    """The scheme, the credentials, the place and the query."""
    if not (match := _URL.fullmatch(url.strip())):
        raise RainbowxError(_BAD_URL)
    return match.groups("")


def without_secrets(url: str) -> str:
    scheme, _, place, _ = _split(url)
    return scheme + place


def connect(url: str) -> redis.Redis:
    """The client never repeats a command by itself: a repeated pop would lose an item unnoticed."""
    scheme, credentials, place, query = _split(url)
    escaped = scheme + (quote(credentials, safe=":%") + "@" if credentials else "") + place + query
    try:
        return redis.Redis.from_url(
            escaped, socket_timeout=SOCKET_SECONDS, socket_connect_timeout=2, retry=Retry(NoBackoff(), 0), protocol=2
        )
    except ValueError:
        raise RainbowxError(_BAD_URL) from None


@contextmanager
def first_contact(url: str) -> Iterator[Any]:
    """A client whose failures are errors."""
    try:
        with connect(url) as client:
            yield client
    except (redis.AuthenticationError, redis.ResponseError, TypeError) as error:
        raise RainbowxError(f"Redis at {without_secrets(url)} refuses: {error}") from None
    except (redis.RedisError, OSError) as error:
        raise Unreachable(f"Cannot reach Redis at {without_secrets(url)}: {error}") from None


def require_reachable(url: str) -> None:
    with first_contact(url) as client:
        client.ping()
        with suppress(redis.ResponseError):  # INFO may be forbidden
            if client.info("cluster").get("cluster_enabled"):
                raise RainbowxError(
                    f"Redis at {without_secrets(url)} is in cluster mode, where one command cannot reach all of a "
                    "run's queues. Use a server with cluster-enabled no."
                )


class RedisTransport:
    def __init__(self, url: str, run: str, cache: Path | None = None) -> None:
        """Processes that share the folder `cache` fetch each version of a value once between them."""
        self.refusal = ""
        self._client: Any = connect(url)
        self._prefix = f"rainbowx:{run}:"
        self._queues = self._prefix + "queue:"
        self._downloads = SharedDownloads(cache, self._fetch, self._book_download) if cache else None
        self._push, self._make_room = self._client.register_script(_PUSH), self._client.register_script(_MAKE_ROOM)
        self._book = self._client.register_script(_BOOK)
        self._full: set[str] = set()  # queues that refused the last push

    def push(self, queue: str, data: bytes, limit: int, timeout: float) -> bool:
        key, deadline = self._queues + queue, time.monotonic() + timeout
        with self._riding_out_failure():
            while True:
                # Once refused, ask before sending the data again.
                if queue not in self._full or self._client.llen(key) < limit:
                    if self._push([key], [data, limit]):
                        self._full.discard(queue)
                        return True
                    self._full.add(queue)
                left = deadline - time.monotonic()
                if left <= 0 or not self._client.blpop(key + ":room", _blocking(left)):
                    break
        return False

    def pop(self, queues: Sequence[str], timeout: float) -> tuple[str, bytes] | None:
        keys = [self._queues + queue for queue in queues]
        with self._riding_out_failure():
            if timeout:
                item = self._client.blpop(keys, _blocking(timeout))
            else:
                item = next(
                    ((key.encode(), data) for key in keys if (data := self._client.lpop(key)) is not None), None
                )
            if item:
                with self._riding_out_failure():
                    self._make_room([item[0] + b":room"])
                return item[0].decode().removeprefix(self._queues), item[1]
        return None

    def depth(self, queue: str) -> int:
        with self._riding_out_failure():
            return self._client.llen(self._queues + queue)
        return 0

    def put(self, key: str, data: bytes) -> None:
        with self._riding_out_failure():
            self._client.set(self._prefix + key, data, ex=KEY_SECONDS)

    def get(self, key: str, version: str | None = None) -> bytes | None:
        return self._downloads.get(key, version) if self._downloads and version is not None else self._fetch(key)

    def close(self) -> None:
        self._client.close()

    def clear(self, linger: dict[str, int]) -> None:
        """Remove the run's keys. Those in `linger` stay for so many seconds."""
        with self._riding_out_failure():
            for key in self._client.scan_iter(self._prefix + "*", count=1000):
                self._client.expire(key, linger.get(key.decode().removeprefix(self._prefix), 0))

    def runs(self) -> list[str]:
        """The ids of all runs that this server knows."""
        with self._riding_out_failure():
            return [key.decode().split(":")[1] for key in self._client.scan_iter("rainbowx:*:Plan", count=1000)]
        return []

    def _book_download(self, key: str) -> float | None:
        with self._riding_out_failure():
            return float(self._book([self._prefix + key, f"{self._prefix}{key}:booked"], [DOWNLOAD_BYTES_PER_SECOND]))
        return None

    def _fetch(self, key: str) -> bytes | None:
        with self._riding_out_failure():
            return self._client.get(self._prefix + key)
        return None

    @contextmanager
    def _riding_out_failure(self) -> Iterator[None]:
        """A server that is away, full or in a failover may recover. How long to wait is the coordinator's to say."""
        try:
            yield
        except (redis.AuthenticationError, redis.ResponseError) as error:
            self.refusal = str(error).partition(" script: ")[0]
            self._client.connection_pool.disconnect(inuse_connections=False)  # its name may lead to a new primary
            time.sleep(0.05)
        except redis.RedisError, OSError:
            self.refusal = ""
            time.sleep(0.05)


def _blocking(seconds: float) -> float:
    """To Redis, 0 means for ever."""
    return min(max(seconds, 0.002), SOCKET_SECONDS - 1)
