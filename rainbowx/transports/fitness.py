"""Whether a Redis server can carry a run. What it refuses later is waited out, so a lasting refusal must show now."""

import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis

from rainbowx.transports.redis import first_contact, without_secrets
from rainbowx_core.errors import RainbowxError
from rainbowx_core.transport import MAX_MESSAGE_BYTES

SIZE_LIMITS = ("proto-max-bulk-len", "client-query-buffer-limit")
HELD_AT_ONCE = 4  # of the largest messages, with room for the small ones


def require_fit(url: str, largest_message: Callable[[], int]) -> None:
    """`largest_message` gives bytes. It is slow, so a server with the default limits is spared it."""
    key, server = f"rainbowx:{secrets.token_hex(8)}:trial", f"Redis at {without_secrets(url)}"
    with first_contact(url) as client:
        client.eval("redis.call('SET', KEYS[1], ''); redis.call('DEL', KEYS[1])", 1, key)
        limits, room = _limits(client)
        if limits and min(limits.values()) >= MAX_MESSAGE_BYTES and room == math.inf:
            return
        size = largest_message()
        need = f"this run's weights or frames go in messages of up to {size / 1e6:,.1f} MB"
        if room < HELD_AT_ONCE * size:
            raise RainbowxError(
                f"{server} has {room / 1e6:,.1f} MB free, and {need}. "
                f"Raise its maxmemory to leave {math.ceil(HELD_AT_ONCE * size / 1e6):,} MB."
            )
        for name, limit in limits.items():
            if limit < size:
                raise RainbowxError(f"{server} takes at most {limit / 1e6:,.1f} MB, and {need}. Raise its {name}.")
        if not limits:
            try:
                client.set(key, bytes(size), px=1)
            except redis.RedisError:
                raise RainbowxError(
                    f"{server} refused a trial value, and {need}. Raise its {' and '.join(SIZE_LIMITS)}."
                ) from None


def _limits(client: Any) -> tuple[dict[str, int], float]:
    """The size limits, and the bytes of memory that are left, as far as the server tells them."""
    limits, room = {}, math.inf
    with suppress(redis.ResponseError):  # managed servers often forbid CONFIG
        limits = {name: int(value) for each in SIZE_LIMITS for name, value in client.config_get(each).items()}
    with suppress(redis.ResponseError):
        memory = client.info("memory")
        room = memory["maxmemory"] - memory["used_memory"] if memory.get("maxmemory") else math.inf
    return limits, room
