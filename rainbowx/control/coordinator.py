"""Publishes the run's plan, gathers what the roles report, and decides when the run ends."""

import time
from functools import partial
from typing import Any

from msgspec.structs import replace

from rainbowx.control import caveats
from rainbowx.control.callbacks import Callbacks
from rainbowx.control.page import Page, Standing
from rainbowx.control.records import Records
from rainbowx.control.tally import Tally
from rainbowx.prepare.run import Run
from rainbowx_core import messages
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Clip, Evaluation, Event, FailedCall, Message, Milestone, Phase, Plan, Report
from rainbowx_core.transport import Channel
from rainbowx_dashboard.live.diagnosis import diagnose

TRANSPORT_PATIENCE_SECONDS = 300
TOTALS = ("env_steps", "updates", "lost_updates", "wall_seconds", "episodes", "restarts")
QUEUES: dict[str, type[Message]] = {
    "block_queue": messages.Block,
    "request_queue": messages.Request,
    "reply_queue": messages.Reply,
}


class Coordinator:
    def __init__(self, run: Run, channel: Channel, records: Records, callbacks: Callbacks, *, shared: bool) -> None:
        """With `shared`, the dashboard's data is published too, for pages that attach from elsewhere."""
        self.run = run
        self.channel = channel
        self.records = records
        self.callbacks = callbacks
        self.env_calls = callbacks.env_calls
        self.page = Page(run, records, channel if shared else None)
        self.before = run.folder.last_metrics()
        if records.best_return is None:  # any earlier one has been retired
            self.before.pop("best_return", None)
        self.tally = Tally(run.settings, run.probe.atari, self.before, run.ledger)
        self.plan = run.plan(run.name, self.before.get("launch", -1) + 1, str(run.folder.path))
        self.plan = replace(self.plan, takes_calls=bool(callbacks.callbacks or self.env_calls.calls))
        self.device = str(run.hardware.device)  # on a cluster, only the learner knows its card
        self.started_actors = 0
        self.stop_reason: str | None = None
        self.row: dict[str, Any] = {}
        self._write_at = 0.0
        self._transport_lost_at = 0.0
        self._transport_away = False
        self._dropped_told = self.tally.values["dropped_messages"]
        self._last_evaluation = ""
        self.evaluated_updates = 0  # behind the weights of the latest evaluation
        self._cut_told = self._names_told = False
        self._new_evaluations: list[dict[str, Any]] = []  # for the callbacks
        self._announce()

    @property
    def wall_seconds(self) -> float:
        return self.before.get("wall_seconds", 0) + self.run.seconds

    def tick(self, timeout: float = 0) -> None:
        """Take in what has arrived, waiting up to `timeout` for the first of it."""
        kinds: list[type[Message]] = [Milestone, FailedCall, Evaluation, Clip, Event, Report]
        deadline = time.monotonic() + timeout + 0.2
        while time.monotonic() < deadline and (message := self.channel.receive(kinds, timeout)):
            self._take(message)
            timeout = 0
        minutes = self.run.settings.run.minutes
        self.env_calls.publish_new(self.channel)
        if self.callbacks.stop_asked:
            self.end("callback")
        elif self.tally.has_finished("learner"):
            self.end("steps")
        elif minutes and self.run.seconds >= 60 * minutes:
            self.end("minutes")
        if time.monotonic() >= self._write_at or self._new_evaluations:
            self._write_at = time.monotonic() + 1
            self._check_transport()
            self._announce()
            self._write()
            self.page.share(self.wall_seconds)
        self.records.check(self.wall_seconds)
        self.callbacks.check()

    def show_start(self) -> None:
        """Call before anything slow, or the page would go on showing how an earlier launch ended."""
        row = self.tally.row(self.wall_seconds, self.run.seconds)
        finding = diagnose(row, [], self.run.settings)
        self.page.write(row | {"bottleneck": finding.part}, [], finding, self._standing())
        self.page.share(self.wall_seconds)

    def seat_actors(self, started: int) -> None:
        """Call before the launcher starts its actors, and before it starts more."""
        if started != self.started_actors:
            self.started_actors = started
            self._announce()

    def end(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def enter(self, phase: Phase) -> None:
        self.plan = replace(self.plan, phase=phase)
        self._announce()

    def tell(self, event: Event) -> None:
        self.tally.values["restarts"] += event.kind == "restart"
        self.records.event(event, self.wall_seconds)
        self.page.note(event, self.wall_seconds)

    def conclude(self, phase: Phase, error: str | None) -> dict[str, Any]:
        """Write the last row and the summary."""
        self.enter(phase)
        for text in () if error else caveats.never_done(self.tally.values, self.run.settings):
            self.tell(Event("warning", text))
        self.tell(Event("failure", error) if error else Event("info", f"The run ended: {self.stop_reason}."))
        self._write(last=True)
        row = self.row
        summary = {name: row.get(name) for name in TOTALS} | {
            "env_steps_per_second": row["env_steps"] / row["wall_seconds"],
            "samples_per_second": row["samples"] / row["wall_seconds"],
            "replay_bytes_per_transition": row.get("replay_bytes", 0) / max(1, row["replay_size"]),
            "restored_transitions": self.tally.restored_transitions or 0,
            "dropped_messages": row["dropped_messages"],
            "best_return": self.records.best_return,
            "device": self.device,
            "stop_reason": self.stop_reason,
            "error": error,
        }
        self.records.summary(summary)
        self.records.close()
        self.page.share(self.wall_seconds, last=True)  # once the history on disk is whole
        self.records.check(self.wall_seconds)
        return summary

    def _take(self, message: Message) -> None:
        match message:
            case Report():
                if loss := self.tally.add(message, self.plan.launch):
                    self.tell(Event("warning", loss))
                if message.device not in ("", self.device):
                    self.device = message.device
                    self.tell(Event("notice", f"Device: {self.device}."))
            case Evaluation(weights=weights) if weights.stamp.version == self._last_evaluation:
                self.tally.values["dropped_messages"] += 1
            case Evaluation() if self.stop_reason == "until_return":
                pass  # the confirmed weights stay the best
            case Evaluation():
                self._take_evaluation(message)
            case Milestone():
                self.records.milestone(message)
            case FailedCall() if method := self.env_calls.withdraw(message.number):
                raise RainbowxError(f"call_envs('{method}') failed, and is left out on a resume. {message.cause}")
            case Clip():
                self.page.show_clip(message)
            # One host's actors may fail while the others' carry on.
            case Event(kind="failure", role="actor") if any(actor.silence < 1.5 for actor in self.tally.alive("actor")):
                self.tell(replace(message, kind="warning"))
            case Event(kind="failure"):
                raise RainbowxError(message.text)
            case Event():
                self.tell(message)

    def _take_evaluation(self, evaluation: Evaluation) -> None:
        stamp, row = evaluation.weights.stamp, self.records.evaluation(evaluation, self.wall_seconds)
        self._last_evaluation, self.evaluated_updates = stamp.version, stamp.updates
        self.tally.values |= {"eval_return": row["mean_return"], "best_return": self.records.best_return or 0.0}
        self.tally.eval_info.add(evaluation.info)
        if self.callbacks.callbacks:
            self._new_evaluations.append(row)
        if evaluation.cut_short and not self._cut_told:
            self._cut_told = True
            self.tell(Event("warning", caveats.cut_episodes(evaluation, self.run.settings)))
        if evaluation.confirmed:
            self.end("until_return")

    def _check_transport(self) -> None:
        """The last plan is always there, unless the server is away, refuses writes or has lost its data."""
        plan, refusal = self.channel.latest(Plan), self.channel.transport.refusal.rstrip(".")
        trouble = f"refuses ({refusal})" if refusal else "is away, or has lost its data"
        if plan and plan.beat == self.plan.beat:
            if self._transport_away:
                self.tell(Event("warning", "Redis is back."))
            self._transport_away = False
        elif not self._transport_away:
            self._transport_lost_at, self._transport_away = time.monotonic(), True
            self.tell(Event("warning", f"Redis {trouble}. The run waits for it."))
        elif time.monotonic() - self._transport_lost_at > TRANSPORT_PATIENCE_SECONDS and not self.stop_reason:
            raise RainbowxError(f"After {TRANSPORT_PATIENCE_SECONDS} s, Redis still {trouble}.")

    def _announce(self) -> None:
        totals = {name: int(self.tally.values[name]) for name in ("env_steps", "episodes")}
        self.plan = replace(self.plan, beat=time.time(), **totals)
        self.env_calls.publish_lost(self.channel)  # first, for actors that start on seeing the plan
        self.channel.publish(self.plan)
        self.channel.publish(self.tally.roster(self.started_actors))

    def _write(self, last: bool = False) -> None:
        run, tally = self.run, self.tally
        row = tally.row(self.wall_seconds, run.seconds)
        row |= {name: self.channel.depth(kind) for name, kind in QUEUES.items()}
        row["dropped_messages"] += self.channel.dropped
        if row["dropped_messages"] > self._dropped_told:
            count, self._dropped_told = row["dropped_messages"] - self._dropped_told, row["dropped_messages"]
            self.tell(Event("info", f"Dropped {count} repeated, malformed or foreign message{'s' * (count > 1)}."))
        if tally.info.left_out is not None and not self._names_told:
            self._names_told = True
            self.tell(Event("warning", caveats.too_many_names(tally.info.left_out)))
        table = tally.table(with_departed=self.plan.phase != "running")
        finding = diagnose(row, table, run.settings, self._transport_away)
        self.row = {name: float(f"{value:.6g}") if isinstance(value, float) else value for name, value in row.items()}
        self.row |= {"wall_seconds": round(row["wall_seconds"], 2), "bottleneck": finding.part}
        self.row["launch"] = self.plan.launch
        self.records.metrics(self.row, last)
        self.records.once_written(partial(self.callbacks.offer, self.row, self._new_evaluations))
        self._new_evaluations = []
        self.page.write(self.row, table, finding, self._standing(), last)

    def _standing(self) -> Standing:
        return Standing(self.plan.phase, self.stop_reason, self.device, self._transport_away)
