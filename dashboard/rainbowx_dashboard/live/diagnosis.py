"""Says what is wrong with a run, or else what holds it back.

The limiter ties the roles together, so the slowest works nearly always and the others wait for it.
If all of them mostly wait, the time goes into moving messages.
"""

from collections import deque
from typing import Any, NamedTuple

from rainbowx_core.messages import Event
from rainbowx_core.settings import Settings

BUSY = 0.5
STEADY_SECONDS = 5  # for which other advice must hold before it is shown
RESTART_SECONDS = 60  # for which a restart counts as trouble

_SUBJECTS = {"learner": "The learner", "replay": "The replay service", "evaluator": "The evaluator"}
_LARGER_MESSAGES = "raise actor.block_steps and learner.batches_per_request"

Table = list[dict[str, Any]]


class Finding(NamedTuple):
    part: str  # the bottleneck
    advice: str
    measured: bool = False  # by the time that the roles work, which wavers


def diagnose(row: dict[str, Any], table: Table, settings: Settings, transport_away: bool = False) -> Finding:
    """For this moment. A part that is away or silent is trouble, and gets no advice."""
    if transport_away:
        return Finding("transport", "")
    for role, part in (("learner", "learner"), ("replay", "replay"), ("actor", "actors")):
        members = [member for member in table if member["role"] == role]
        if not members:
            return Finding(part, f"Starting: waiting for {_SUBJECTS.get(role, 'an actor').lower()}.")
        if not (any(member["alive"] for member in members) or _in_one_process(table)):
            return Finding(part, "")
    if row["replay_size"] < settings.replay.min_size:
        return Finding("actors", "Warming up: the learner waits until the actors have played replay.min_size steps.")

    busy = {part: row[f"{part}_busy"] for part in ("learner", "actors", "replay")}
    if settings.replay.samples_per_insert == 0 and busy["learner"] > 0.8:
        return Finding(
            "learner", "The limiter is off, so the actors and the learner each run as fast as they can.", True
        )
    part = max(busy, key=lambda part: busy[part])
    part = "transport" if busy[part] < BUSY and not _in_one_process(table) else part
    relief = "raise learner.batch_size" if "gpu_busy" in row else "use a GPU with --device cuda"
    advice = {
        "transport": f"The transport is the bottleneck, since every role mostly waits: {_LARGER_MESSAGES}.",
        "actors": "The actors are the bottleneck: add more with --actors, or raise replay.samples_per_insert.",
        "replay": f"The replay service is the bottleneck: give it a core and a fast disk, or {_LARGER_MESSAGES}.",
        "learner": f"The learner is the bottleneck: {relief}, or lower replay.samples_per_insert.",
    }
    return Finding(part, advice[part], True)


def _in_one_process(table: Table) -> bool:
    """Then each role is silent while another takes its turn."""
    return len({(member["host"], member["pid"]) for member in table}) == 1


class Adviser:
    """What the page says. Times are the run's own seconds."""

    def __init__(self) -> None:
        self._shown = Finding("", "")
        self._last_true = 0.0
        self._restarts: deque[tuple[float, Event]] = deque()

    def steady(self, finding: Finding, now: float) -> Finding:
        """Advice stays until it has been wrong for a while."""
        wavers = finding.measured and self._shown.measured
        if finding == self._shown or not wavers or now - self._last_true >= STEADY_SECONDS:
            self._shown, self._last_true = finding, now
        return self._shown

    def note_restart(self, event: Event, now: float) -> None:
        self._restarts.append((now, event))

    def troubles(self, table: Table, transport_away: bool, now: float) -> list[str]:
        if transport_away:  # and so every role is silent
            return ["Redis is away or refuses writes, and every role waits for it."]
        while self._restarts and now - self._restarts[0][0] > RESTART_SECONDS:
            self._restarts.popleft()
        by_role: dict[str, list[str]] = {}
        for _, event in self._restarts:
            by_role.setdefault(event.role, []).append(event.text)
        restarts = [
            texts[-1] if len(texts) == 1 else f"{len(texts)} restarts in the last minute. The latest: {texts[-1]}"
            for texts in by_role.values()
        ]
        return restarts if _in_one_process(table) else _silences(table) + restarts


def _silences(table: Table) -> list[str]:
    found = []
    for member in table:
        if member["role"] in _SUBJECTS and not member["alive"]:
            effect = "nothing is scored" if member["role"] == "evaluator" else "the run waits for it"
            found.append(f"{_SUBJECTS[member['role']]} has been silent for {member['silence']:.0f} s, and {effect}.")
    actors = [member["alive"] for member in table if member["role"] == "actor"]
    if silent := actors.count(False):
        found.append(
            f"Silent actors: {silent:,} of {len(actors):,}.{'' if any(actors) else ' The run waits for them.'}"
        )
    return found
