"""Turns the roles' heartbeats into the run's metrics."""

import statistics
import time
from collections import deque
from typing import Any

from rainbowx_core.messages import Ledger, Report, Roster
from rainbowx_core.metrics import METRICS
from rainbowx_core.settings import Settings
from rainbowx_core.user_metrics import EVALUATION, LOSS, RECENT_EPISODES, TRAINING, Means, of_kind, prefixed

WINDOW_SECONDS = 5  # that rates are measured over
RATIO_SECONDS = 30  # longer, since blocks and requests come in lumps
SILENT_SECONDS = 5  # without a heartbeat, before a role counts as silent
SEAT_SECONDS = 30  # before a silent actor's environments go to the others
FORGET_SECONDS = 600  # before a silent actor leaves the table
CARRIED = (
    "env_steps",
    "updates",
    "lost_updates",
    "episodes",
    "restarts",
    "dropped_messages",
    "replay_size",
    "eval_return",
    "best_return",
)


class _Member:
    """One role's recent reports, all from one process."""

    def __init__(self, report: Report) -> None:
        self.reports = deque([report])
        self.heard_at = time.monotonic()

    @property
    def latest(self) -> Report:
        return self.reports[-1]

    @property
    def silence(self) -> float:
        return time.monotonic() - self.heard_at

    @property
    def departed(self) -> bool:
        return self.latest.identity.role == "actor" and self.latest.finished

    @property
    def alive(self) -> bool:
        """A role whose steps are slow is given longer."""
        usual = self.latest.clock - self.reports[-2].clock if len(self.reports) > 1 else 0
        return not self.departed and self.silence < max(SILENT_SECONDS, min(3 * usual, 60))

    @property
    def trained_seconds(self) -> float:
        """How far back the kept reports show updates."""
        return self.latest.clock - next((r.clock for r in self.reports if r.counters.get("updates")), self.latest.clock)

    def rate(self, counter: str, seconds: float = WINDOW_SECONDS) -> float:
        """By the role's own clock, so that late delivery does not show as a burst."""
        last = self.latest
        first = next((old for old in reversed(self.reports) if last.clock - old.clock >= seconds), self.reports[0])
        change = last.counters.get(counter, 0) - first.counters.get(counter, 0)
        return change / (last.clock - first.clock) if last.clock > first.clock else 0.0


class Tally:
    def __init__(self, settings: Settings, atari: bool, before: dict[str, Any], ledger: Ledger) -> None:
        """`before` is the last row of a run that is being resumed."""
        self.settings = settings
        self.atari = atari
        self.ledger = ledger
        self.members: dict[str, _Member] = {}
        self.values: dict[str, float] = {name: 0 for name in CARRIED if not name.endswith("return")}
        self.values |= {name: before[name] for name in CARRIED if name in before}
        self.returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.info = Means(RECENT_EPISODES, of_kind(before, TRAINING))
        self.eval_info = Means(1)  # the latest
        self.eval_info.add(of_kind(before, EVALUATION))
        self.restored_transitions: int | None = None

    def add(self, report: Report, launch: int) -> str | None:
        """Returns what the report shows to have been lost, if anything."""
        name, dropped, loss = report.identity.name, 0.0, None
        member = self.members.get(name)
        if member and (member.latest.identity, member.latest.host, member.latest.pid) == (
            report.identity,
            report.host,
            report.pid,
        ):
            if report.clock <= member.latest.clock:
                self.values["dropped_messages"] += 1
                return None
            dropped = member.latest.counters.get("dropped_messages", 0)
            member.reports.append(report)
            member.heard_at = time.monotonic()
            while len(member.reports) > 2 and report.clock - member.reports[1].clock >= RATIO_SECONDS:
                member.reports.popleft()
        else:
            self.members[name] = _Member(report)
            loss = self._count_loss(report)
            if report.identity.launch < launch:  # it outlived a coordinator, which counted these
                dropped = report.counters.get("dropped_messages", 0)
        self.values["dropped_messages"] += int(report.counters.get("dropped_messages", 0) - dropped)
        self.returns += report.returns
        for numbers in report.infos:
            self.info.add(numbers)
        if name in ("replay", "learner"):
            self.values |= {
                key: value for key, value in report.gauges.items() if key in METRICS or key.startswith(LOSS)
            }
        if name == "replay" and self.restored_transitions is None:
            self.restored_transitions = int(report.gauges.get("restored_transitions", 0))
        return loss

    def _count_loss(self, first: Report) -> str | None:
        """By the first report of a new process, against the last of the one before."""
        if (lost := int(self.values["updates"] - first.gauges.get("restored_updates", self.values["updates"]))) > 0:
            self.values["lost_updates"] += lost
            again = " They are made again." if self.settings.replay.samples_per_insert else ""
            return f"The learner lost the {lost:,} updates since its last checkpoint.{again}"
        had, has = int(self.values["replay_size"]), int(first.gauges.get("replay_size", self.values["replay_size"]))
        if has < had and self.settings.checkpoint.replay:
            return f"The replay has only {has:,} of the {had:,} transitions that it had."
        return None

    def has_finished(self, name: str) -> bool:
        return name in self.members and self.members[name].latest.finished

    def alive(self, role: str | None = None) -> list[_Member]:
        return [
            member for member in self.members.values() if member.alive and role in (None, member.latest.identity.role)
        ]

    def roster(self, started: int) -> Roster:
        """An actor that has joined keeps its seat through a restart, so that the others need not move."""
        seated = (
            member.latest.identity
            for member in self.members.values()
            if not member.departed and (member.alive or member.silence < SEAT_SECONDS)
        )
        return Roster(started, sorted(who.index for who in seated if who.role == "actor" and who.index >= started))

    def row(self, wall_seconds: float, launch_seconds: float) -> dict[str, Any]:
        """Metrics without a value are left out."""
        settings, row = self.settings, dict(self.values)
        everyone = self.alive()
        by_role = {role: self.alive(role) for role in ("actor", "replay", "learner")}

        def rate(role: str, counter: str, seconds: float = WINDOW_SECONDS) -> float:
            return sum(member.rate(counter, seconds) for member in by_role[role])

        # Actors that have just left still count toward the rate, so that a run's last row shows how it ran.
        acting = by_role["actor"] + [
            member for member in self.members.values() if member.departed and member.silence < 2
        ]
        for name in ("env_steps", "episodes", "updates", "replay_size"):
            row[name] = int(row[name])
        inserts, updates, batch_size = (
            rate("replay", "inserts"),
            rate("learner", "updates"),
            settings.learner.batch_size,
        )
        row |= {
            "wall_seconds": wall_seconds,
            "samples": self.ledger.samples_after(int(row["updates"]), batch_size),
            "env_steps_per_second": sum(member.rate("steps") for member in acting),
            "inserts_per_second": inserts,
            "updates_per_second": updates,
            "samples_per_second": updates * batch_size,
            "broadcasts_per_second": rate("learner", "broadcasts"),
            "replay_fill": row["replay_size"] / settings.replay.capacity,
            "actors": len(by_role["actor"]),
            "envs": int(sum(member.latest.gauges.get("envs", 0) for member in by_role["actor"])),
            "actors_busy": min(1, rate("actor", "working_seconds") / max(1, len(by_role["actor"]))),
            "replay_busy": min(1, rate("replay", "working_seconds")),
            "learner_busy": min(1, rate("learner", "working_seconds")),
        }
        processes = {(member.latest.host, member.latest.pid): member for member in everyone}.values()
        row["cpu_cores"] = sum(member.rate("cpu_seconds") for member in processes)
        row["memory_bytes"] = sum(member.latest.gauges.get("memory_bytes", 0) for member in processes)
        if inserts:
            row["policy_lag"] = rate("replay", "lag_sum") / inserts
        # Not over the warm-up's inserts, which owe no samples.
        trained_seconds = min((member.trained_seconds for member in by_role["learner"]), default=0)
        if steady_inserts := rate("replay", "inserts", trained_seconds) if trained_seconds else 0:
            row["ratio"] = rate("learner", "updates", trained_seconds) * batch_size / steady_inserts
        if settings.replay.samples_per_insert:
            row["target_ratio"] = settings.replay.samples_per_insert
        if "gpu_memory_bytes" in row:
            row["gpu_busy"] = min(1, rate("learner", "gpu_seconds"))
        if self.returns:
            row["train_return"] = statistics.fmean(self.returns)
        row |= prefixed(self.info.means(), TRAINING) | prefixed(self.eval_info.means(), EVALUATION)
        if self.atari:
            row |= {"frames": 4 * row["env_steps"], "frames_per_second": 4 * row["env_steps_per_second"]}
        return row | self._progress(row["env_steps"], steady_inserts or inserts, launch_seconds)

    def table(self, with_departed: bool) -> list[dict[str, Any]]:
        """A line for each role, by host. An actor that was told to stop has departed."""
        for name, member in list(self.members.items()):
            if member.latest.identity.role == "actor" and member.silence >= FORGET_SECONDS:
                del self.members[name]
        members = sorted(self.members.values(), key=lambda member: (member.latest.host, member.latest.identity.index))
        return [
            {
                "name": member.latest.identity.name,
                "role": member.latest.identity.role,
                "host": member.latest.host,
                "pid": member.latest.pid,
                "alive": member.alive,
                "silence": round(member.silence, 1),
                "restarts": member.latest.identity.restarts,
                "rate": round(member.rate("steps") * member.alive, 1),
                "busy": round(min(1, member.rate("working_seconds")) * member.alive, 2),
                "lag": max(
                    0, self.values["updates"] - member.latest.gauges.get("weights_updates", self.values["updates"])
                ),
            }
            for member in members
            if with_departed or not member.departed
        ]

    def _progress(self, steps: float, rate: float, seconds: float) -> dict[str, float]:
        run, shares, remaining = self.settings.run, [], []
        if run.steps:
            shares.append(steps / run.steps)
            remaining += [(run.steps - steps) / rate] if rate else []
        if run.minutes:
            shares.append(seconds / (60 * run.minutes))
            remaining.append(60 * run.minutes - seconds)
        progress = {"progress": min(1, max(shares))} if shares else {}
        return progress | ({"remaining_seconds": max(0, min(remaining))} if remaining else {})
