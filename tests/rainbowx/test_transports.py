"""One contract for every transport."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rainbowx.transports import redis as redis_transport
from rainbowx.transports.embedded import EmbeddedClient, EmbeddedServer
from rainbowx.transports.memory import MemoryTransport
from rainbowx.transports.redis import RedisTransport, connect
from rigs import until


@pytest.fixture(params=["memory", "embedded", "redis"])
def end(request, tmp_path_factory):
    """Makes one more end of the same transport."""
    folder, opened = tmp_path_factory.mktemp("t"), []
    if request.param == "redis":
        url = request.getfixturevalue("redis").url
    else:
        opened.append(EmbeddedServer() if request.param == "embedded" else MemoryTransport())

    def make():
        if request.param == "memory":
            return opened[0]
        opened.append(
            RedisTransport(url, "run", folder) if request.param == "redis" else EmbeddedClient(opened[0].connect())
        )
        return opened[-1]

    yield make
    for transport in reversed(opened):
        transport.close()


@pytest.mark.parametrize("timeout", [0, 0.02])
def test_queues_are_ordered_and_bounded_and_the_first_named_goes_first(end, timeout):
    sender, receiver = end(), end()
    assert [sender.push("b", data, 2, timeout) for data in (b"1", b"", b"3")] == [True, True, False]
    assert sender.push("a", b"0", 2, timeout)
    assert (receiver.depth("b"), receiver.depth("none")) == (2, 0)
    assert [receiver.pop(["a", "b"], timeout) for _ in range(4)] == [("a", b"0"), ("b", b"1"), ("b", b""), None]
    assert sender.push("b", b"4", 2, timeout)


def test_those_who_wait_are_woken(end):
    waiter, other = end(), end()
    threading.Timer(0.1, other.push, ("q", b"1", 1, 0)).start()
    assert waiter.pop(["p", "q"], 4) == ("q", b"1")
    waiter.push("q", b"2", 1, 0)
    popper = threading.Timer(0.1, end().pop, (["q"], 0))
    popper.start()
    assert waiter.push("q", b"3", 1, 4)
    popper.join()


def test_many_senders_lose_and_repeat_nothing(end):
    def send(transport, name):
        for number in range(50):
            while not transport.push("q", f"{name} {number}".encode(), 2, 0.1):
                pass

    receiver = end()
    with ThreadPoolExecutor() as pool:
        for name in "abcd":
            pool.submit(send, end(), name)
        items = []
        while len(items) < 200:
            assert receiver.depth("q") <= 2
            items.append(receiver.pop(["q"], 4)[1].decode().split())
    assert all([int(number) for sender, number in items if sender == name] == list(range(50)) for name in "abcd")


def test_a_value_is_the_latest_whatever_its_size(end):
    writer, reader = end(), end()
    assert reader.get("key") is None and reader.get("key", "v0") is None
    for version, data in enumerate([b"small", bytes(range(256)) * 160_000, b"small again"]):
        writer.put("key", data)
        assert reader.get("key") == data
        until(lambda version=version, data=data: reader.get("key", f"v{version}") == data)


def test_a_queue_and_a_value_may_share_a_name(end):
    transport = end()
    transport.put("name", b"value")
    transport.push("name", b"item", 1, 0)
    assert (transport.get("name"), transport.pop(["name"], 0)) == (b"value", ("name", b"item"))


def test_a_host_fetches_each_version_from_redis_once(redis, tmp_path):
    ends = [RedisTransport(redis.url, "run", tmp_path) for _ in range(5)]
    ends[0].put("weights", bytes(100_000))
    assert [end.get("weights", "v1") for end in ends] == [bytes(100_000)] * 5
    assert connect(redis.url).info("stats")["total_net_output_bytes"] < 200_000


def test_hosts_download_in_the_order_that_they_asked_and_share_an_older_copy_meanwhile(redis, tmp_path, monkeypatch):
    first, neighbour, other = (RedisTransport(redis.url, "run", tmp_path / host) for host in "aab")
    monkeypatch.setattr(redis_transport, "DOWNLOAD_BYTES_PER_SECOND", 1 / 20)  # a minute for three bytes
    first.put("weights", b"old")
    assert first.get("weights", "v1") == b"old"
    first.put("weights", b"new")
    assert [end.get("weights", "v2") for end in (other, first, neighbour, neighbour)] == [None, None, b"old", None]
    now = time.time()
    for later, expected in ((90, [None, b"new"]), (150, [b"new", b"new"])):
        monkeypatch.setattr(redis_transport.time, "time", lambda later=later: now + later)
        assert [end.get("weights", "v2") for end in (first, other)] == expected


def test_runs_on_one_redis_do_not_mix_and_clear_only_their_own(redis):
    one, other = RedisTransport(redis.url, "one"), RedisTransport(redis.url, "other")
    one.push("q", b"1", 9, 0)
    one.put("key", b"1")
    assert (other.pop(["q"], 0), other.get("key")) == (None, None)
    other.put("key", b"2")
    one.clear({})
    assert connect(redis.url).keys() == [b"rainbowx:other:key"]


def test_redis_may_go_away_and_come_back(redis):
    transport = RedisTransport(redis.url, "run")
    transport.push("q", b"1", 9, 0)
    redis.kill()
    transport.put("key", b"1")
    assert (transport.push("q", b"2", 9, 0), transport.pop(["q"], 0.01), transport.get("key")) == (False, None, None)
    redis.start()
    until(lambda: transport.push("q", b"3", 9, 0))
    assert transport.pop(["q"], 0) == ("q", b"3")
