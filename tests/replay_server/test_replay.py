import math

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

import toys
from rainbowx_agent.network import Network
from rainbowx_core.messages import Block, Reply, Request
from rainbowx_replay.contents import Transitions
from rainbowx_replay.limiter import RateLimiter
from rainbowx_replay.store import Store
from rainbowx_replay.sum_tree import SumTree
from rigs import TRANSITION, Roles


def block_of(priorities, first_reward=0):
    transitions = np.zeros(len(priorities), TRANSITION)
    transitions["reward"] = first_reward + np.arange(len(priorities))
    return Block(b"frames", 1, transitions.tobytes(), np.float32(priorities).tobytes())


def test_the_root_is_the_exact_sum_after_millions_of_updates():
    rng, tree = np.random.default_rng(0), SumTree(1000)
    naive = np.zeros(1000)
    for _ in range(500):
        slots, masses = rng.integers(1000, size=4096), 10 ** rng.uniform(-6, 6, 4096)
        tree.set(slots, masses)
        naive[slots] = masses
    assert tree.total == pytest.approx(math.fsum(naive), rel=1e-14)
    tree.set(np.arange(1000), np.full(1000, 1e-6))
    assert tree.total == pytest.approx(1e-3, rel=1e-14)


@pytest.mark.parametrize("capacity", [1, 2, 3, 7, 8, 9, 64, 65, 1000])
def test_the_tree_finds_what_a_running_sum_finds_and_never_an_empty_slot(capacity):
    rng = np.random.default_rng(capacity)
    for _ in range(20):
        tree, masses = SumTree(capacity), rng.integers(0, 3, capacity).astype(float)
        masses[rng.integers(capacity) :] = 0
        masses[rng.integers(capacity)] = 1
        tree.set(np.arange(capacity), masses)
        targets = rng.uniform(0, tree.total, 200)
        assert (tree.find(targets) == np.searchsorted(masses.cumsum(), targets, "right")).all()
        assert masses[tree.find(np.array([0, tree.total, tree.total * 1.01]))].all()


def test_sampling_is_proportional_and_weights_undo_it():
    priorities = np.random.default_rng(0).uniform(0.1, 5, 50)
    store = Store(Transitions(80, TRANSITION), alpha=0.6)
    store.insert(block_of(priorities))
    keys, transitions, weights = store.sample(2000, 16, 0.4, np.random.default_rng(1))
    chances, counts = priorities**0.6 / (priorities**0.6).sum(), np.bincount(keys.ravel(), minlength=50)
    assert stats.chisquare(counts, chances * counts.sum()).pvalue > 0.01
    assert stats.chisquare(counts).pvalue < 1e-9
    expected = (50 * chances[keys]) ** -0.4
    np.testing.assert_allclose(weights, expected / expected.max(1, keepdims=True), rtol=1e-5)
    assert (transitions["reward"] == keys).all()


@pytest.mark.parametrize(("capacity", "power"), [(100, 2), (50, 0), (30, 0)])
def test_newer_steps_are_likelier_until_the_replay_is_full_and_the_weights_leave_that_be(capacity, power):
    store = Store(Transitions(capacity, TRANSITION), alpha=1, recency=4)
    for _ in range(5):
        store.insert(block_of(np.ones(10)))
    keys, _, weights = store.sample(4000, 16, 1, np.random.default_rng(1))
    size = min(50, capacity)
    chances = np.diff((np.arange(size + 1) / size) ** (power + 1))
    counts = np.bincount(keys.ravel() - (50 - size), minlength=size)
    assert stats.chisquare(counts, chances * counts.sum()).pvalue > 0.01 and (weights == 1).all()


def test_the_oldest_go_first_and_keys_never_repeat():
    store, rng = Store(Transitions(10, TRANSITION), alpha=1), np.random.default_rng(0)
    for size in rng.integers(1, 8, 60):
        store.insert(block_of(np.ones(size), store.next_key))
        keys, transitions, _ = store.sample(1, 200, 1, rng)
        assert set(keys.ravel()) == set(range(max(0, store.next_key - 10), store.next_key))
        assert (transitions["reward"] == keys).all()
        assert transitions["frame"].min() == store.oldest_frame


def test_a_late_priority_changes_nothing():
    store = Store(Transitions(8, TRANSITION), alpha=1)
    store.insert(block_of(np.ones(8)))
    keys = store.sample(1, 8, 1, np.random.default_rng(0))[0].ravel()
    store.insert(block_of(np.full(8, 2)))
    store.update(np.r_[keys, 16, -1], np.full(10, 99, np.float32))
    assert (store.tree.masses == 2).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_unsound_priorities_are_refused(bad):
    store = Store(Transitions(8, TRANSITION), alpha=1)
    store.insert(block_of([1, 1]))
    with pytest.raises(ValueError, match="priorities"):
        store.insert(block_of([1, bad]))
    with pytest.raises(ValueError, match="priorities"):
        store.update(np.array([0, 1]), np.float32([5, bad]))
    assert (len(store), store.tree.total) == (2, 2)


@pytest.mark.parametrize("seed", range(30))
def test_the_limiter_never_deadlocks_and_holds_the_ratio(seed):
    rng = np.random.default_rng(seed)
    ratio, (min_size, block, request) = 10 ** rng.uniform(-1, 2), rng.integers(1, 2000, 3)
    limiter, eagerness = RateLimiter(ratio, min_size, block, request), rng.choice([0.01, 0.5, 0.99])
    for _ in range(3000):
        assert limiter.can_insert or limiter.can_sample
        if limiter.can_insert and (rng.random() < eagerness or not limiter.can_sample):
            limiter.inserted += block
        else:
            assert limiter.inserted >= min_size
            limiter.sampled += request
            assert -request <= limiter.debt <= 2 * (block * ratio + request)


@pytest.fixture
def served(tmp_path):
    """Roles, a source of real blocks, and a way to hand one message to a service."""
    settings = {"replay.capacity": 1000, "replay.min_size": 100, "replay.samples_per_insert": 0}
    roles = Roles(toys.Chain, settings, tmp_path)
    roles.publish(Network(roles.settings, roles.spec), updates=0)
    actor = roles.make("actor")

    def deliver(service, message):
        roles.channel.send(message)
        service.step(0)
        return roles.channel.receive([Reply])

    return roles, lambda: roles.block_from(actor), deliver


def test_priorities_meant_for_an_earlier_service_are_ignored(served):
    roles, block, deliver = served
    first = roles.make("replay")
    deliver(first, block())
    reply = deliver(first, Request(1, "", 0))
    second = roles.make("replay")
    before, high = second.store.tree.total, np.full(len(reply.keys) // 8, 1e6, np.float32).tobytes()
    assert deliver(second, Request(2, reply.replay, 10**6, 0, reply.keys, high)).frames[0].start == 0
    assert second.store.tree.total == before
    deliver(second, Request(3, second.id, 0, 0, reply.keys, high))
    assert second.store.tree.total > 100 * before


def test_unsound_messages_are_dropped_and_counted(served):
    roles, block, deliver = served
    service, good = roles.make("replay"), block()

    def altered(**columns):
        transitions = np.frombuffer(good.transitions, TRANSITION).copy()
        for name, value in columns.items():
            transitions[name][3] = value
        changed = replace(good, transitions=transitions.tobytes())
        return replace(changed, checksum=changed.expected_checksum())

    unsound = [
        replace(good, frames=good.frames[:-1]),
        replace(good, frame_count=10**9),
        replace(good, frame_count=good.frame_count + 1),
        replace(good, priorities=b"abc"),
        *(altered(action=2), altered(frame=10**6), altered(frame=-1), altered(reward=np.nan), altered(discount=2)),
    ]
    for message in [*unsound, good, good]:
        deliver(service, message)
    for data in (b"", b"\xc1junk", roles.channel._encode(good).replace(b"run", b"foe", 1), b"\x93\x63\xa3run\x80"):
        roles.transport.push("Block", data, 9, 0)
        service.step(0)
    assert len(service.store) == roles.settings.actor.block_size
    assert service.channel.dropped == len(unsound) + 5


def test_a_repeated_request_is_answered_but_counted_once(served):
    roles, block, deliver = served
    service = roles.make("replay")
    deliver(service, block())
    assert deliver(service, Request(7, "", 0)).keys and deliver(service, Request(7, "", 0)).keys
    assert service.limiter.sampled == roles.settings.learner.request_size


def test_the_limiter_owes_again_what_a_new_learner_lacks():
    roles = Roles(toys.Chain, {"replay.min_size": 128, "replay.samples_per_insert": 16, "learner.batch_size": 128})
    roles.publish(Network(roles.settings, roles.spec), updates=0)
    actor, service = roles.make("actor"), roles.make("replay")
    for _ in range(5):  # 4 × 128 steps after the warm-up owe 64 updates
        service._insert(roles.block_from(actor))

    def is_given_batches(updates, held=0):
        roles.channel.send(Request(0, "", 0, updates, held=held))
        service.step(0)
        return bool((reply := roles.channel.receive([Reply])) and reply.keys)

    assert not is_given_batches(72) and service.limiter.can_insert
    assert not is_given_batches(64, held=8)
    assert is_given_batches(8) and not service.limiter.can_insert


def contents(store):
    slots = store.newest_slots(len(store))
    transitions = store.contents.slots[slots]
    transitions["frame"] -= store.oldest_frame
    return transitions.tobytes(), store.tree.masses[slots].tobytes(), [frames.data for _, frames in store.blocks]


def test_a_snapshot_restores_everything_and_stays_bounded(served):
    roles, block, deliver = served
    service, rng = roles.make("replay"), np.random.default_rng(0)
    for count in (3, 30, 2, 11):
        for _ in range(count):
            deliver(service, block())
            reply = deliver(service, Request(int(rng.integers(10**9)), "", 0))
            service.store.update(np.frombuffer(reply.keys, np.int64)[:50], rng.random(50, np.float32))
        service.close()
        restored = roles.make("replay")
        assert contents(restored.store) == contents(service.store)
        assert restored.env_steps == service.env_steps and restored.limiter.warm
        assert len(restored.store) <= restored.store.next_key <= 1.5 * roles.settings.replay.capacity
        service = restored


def test_a_killed_service_loses_no_block_and_a_torn_file_only_its_end(served):
    roles, block, deliver = served
    service = roles.make("replay")
    for _ in range(5):
        deliver(service, block())
    assert contents(roles.make("replay").store) == contents(service.store)
    service.close()
    for path in (max(roles.folder.replay.glob("*.blocks")), roles.folder.replay / "priorities"):
        path.write_bytes(path.read_bytes()[:-9])
    restored = roles.make("replay")
    assert len(restored.store) == 4 * roles.settings.actor.block_size
    deliver(restored, block())
    assert contents(roles.make("replay").store) == contents(restored.store)
