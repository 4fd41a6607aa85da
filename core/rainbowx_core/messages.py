"""What the roles say to each other: plain data and raw arrays, never pickle."""

import zlib
from typing import Any, Literal

import msgspec

from rainbowx_core.spec import Spec

PROTOCOL = 6


class Message(msgspec.Struct, frozen=True):
    pass


class Block(Message, frozen=True):
    """Some steps of each of one actor's environments, with every frame that they need."""

    frames: bytes  # zstd of uint8 [frame_count, frame_bytes]
    frame_count: int
    transitions: bytes  # Records.transition
    priorities: bytes  # float32, before the exponent alpha
    checksum: int = 0
    sender: str = ""  # with `number`, shows a repeated block
    number: int = 0
    updates: int = 0  # behind the weights that acted
    episodes: int = 0  # that end in its steps
    chunks: bytes = b""  # with memory, Records.chunk for each environment

    def expected_checksum(self) -> int:
        return zlib.crc32(self.frames, zlib.crc32(self.transitions, zlib.crc32(self.chunks)))


class Request(Message, frozen=True):
    """The learner asks for batches, and returns the priorities of earlier ones."""

    number: int
    replay: str  # the service that `cursor` and `keys` refer to
    cursor: int  # the address of the first frame that the learner lacks
    updates: int = 0
    keys: bytes = b""  # int64
    priorities: bytes = b""  # float32, before the exponent alpha
    held: int = 0  # batches that it has been given, and that `updates` does not count yet


class Frames(msgspec.Struct, frozen=True):
    """One block's compressed frames, which take the addresses from `start` on. Addresses never repeat."""

    start: int
    count: int
    data: bytes


class Reply(Message, frozen=True):
    """Frames that the learner lacks, and batches if that brings it up to date."""

    number: int
    replay: str
    env_steps: int
    oldest_frame: int
    frames: list[Frames]
    keys: bytes = b""  # int64 [batches, batch_items]
    transitions: bytes = b""  # Records.sampled
    weights: bytes = b""  # float32 importance weights
    episodes: int = 0
    settled: bool = False  # the run has all its steps, and the learner is owed no more batches


class Stamp(Message, frozen=True):
    """Which weights these are. It is also published alone, so that looking for news is cheap."""

    version: str
    updates: int
    env_steps: int
    final: bool = False
    rewarded: bool = True  # the learner has met a reward other than 0
    episodes: int = 0  # that ended in those steps


class Weights(Message, frozen=True):
    stamp: Stamp
    tensors: bytes  # safetensors


class Averaged(Weights, frozen=True):
    """With learner.average_updates, what is evaluated. Actors keep to the newest weights, whose jitter explores."""


class Evaluation(Message, frozen=True):
    weights: Weights
    returns: list[float]
    confirmed: bool  # these are fresh episodes, and they confirm `run.until_return`
    cut_short: int = 0  # of the episodes, by eval.max_episode_steps
    info: dict[str, float] = {}  # means, of the episodes' last steps


class Milestone(Message, frozen=True):
    """The weights to keep for a multiple of checkpoint.keep_every_steps."""

    step: int
    weights: Weights


class EnvCall(Message, frozen=True):
    """A method to call on every training environment. Each is published under its number, counted from 0."""

    method: str  # empty once the call has failed
    args: list[Any] = []  # both as rainbowx_core.arguments encodes them
    kwargs: dict[str, Any] = {}


class FailedCall(Message, frozen=True):
    number: int
    cause: str


class Clip(Message, frozen=True):
    """An evaluation episode as an animated GIF."""

    gif: bytes
    env_steps: int
    score: float


class Watcher(Message, frozen=True):
    """Changes while someone looks at the dashboard."""

    time: float


class Event(Message, frozen=True):
    kind: Literal["info", "checkpoint", "notice", "no_film", "restart", "warning", "failure"]
    text: str
    role: str = ""


class Identity(msgspec.Struct, frozen=True):
    role: str
    index: int = 0
    launch: int = 0  # how often the run has been resumed
    restarts: int = 0

    @property
    def name(self) -> str:
        return f"actor-{self.index}" if self.role == "actor" else self.role


class Report(Message, frozen=True):
    """A role's heartbeat. Counters run from the role's start, so a lost report loses no count."""

    identity: Identity
    host: str
    pid: int
    clock: float  # seconds since the role's start
    counters: dict[str, float]
    gauges: dict[str, float]
    returns: list[float]  # of the training episodes that ended since the last report
    finished: bool
    device: str = ""  # the learner's
    infos: list[dict[str, float]] = []  # of the last steps of the latest of those episodes


class Roster(Message, frozen=True):
    """The run's actors, who divide its environments and the ε ladder by their seats."""

    started: int  # by the launcher, which numbers them from 0
    joined: list[int]  # the indices of the others

    @property
    def size(self) -> int:
        return self.started + len(self.joined)

    def seat(self, index: int) -> int | None:
        if index < self.started:
            return index
        return self.started + self.joined.index(index) if index in self.joined else None


class Ledger(msgspec.Struct, frozen=True):
    """The run's totals when its batch size, ratio or warm-up last changed. The new values count from there."""

    env_steps: int = 0
    updates: int = 0
    samples: int = 0

    def samples_after(self, updates: int, batch_size: int) -> int:
        return self.samples + (updates - self.updates) * batch_size


# While `finishing`, only the evaluator goes on, to play the final weights. A `stopped` run may be resumed.
Phase = Literal["running", "finishing", "finished", "stopped", "failed"]


class Plan(Message, frozen=True):
    """What the coordinator tells every role, about twice a second."""

    name: str
    settings: dict[str, Any]
    spec: Spec
    atari: bool = False
    counts_resets: bool = False  # fresh copies of the environment would all begin with the same episodes
    shared_envs: int | None = None  # the environments that the actors divide between them, if they do
    launch: int = 0
    folder: str = ""  # on the coordinator's host
    env_steps: int = 0
    episodes: int = 0
    phase: Phase = "running"
    beat: float = 0  # changes for as long as the coordinator lives
    takes_turns: bool = False  # the one actor also evaluates, since the evaluator can have no copy of its own
    can_film: bool = False  # there is room for one more copy, and the environment is a single one
    takes_calls: bool = False  # a callback may call methods of the environments
    ledger: Ledger = Ledger()
