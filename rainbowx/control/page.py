"""What the dashboard is told of a run: in its folder, and over Redis for pages that attach from elsewhere."""

import shlex
import time
from typing import Any, NamedTuple

import msgspec

from rainbowx.control.records import Records
from rainbowx.prepare.run import Run
from rainbowx_core.imports import UNNAMED
from rainbowx_core.messages import Clip, Event, Phase
from rainbowx_core.transport import Channel
from rainbowx_dashboard.live.diagnosis import Adviser, Finding, Table
from rainbowx_dashboard.live.views import History, State, read_history, read_state


class Standing(NamedTuple):
    phase: Phase
    stop_reason: str | None
    device: str
    transport_away: bool


class Page:
    def __init__(self, run: Run, records: Records, shared: Channel | None) -> None:
        self.run = run
        self.records = records
        self.shared = shared
        self.adviser = Adviser()
        self.no_film = run.why_no_film
        before = read_state(run.folder)
        self.clip = before.clip if before else None
        self._history_at = 0.0

    def note(self, event: Event, wall_seconds: float) -> None:
        if event.kind == "restart":
            self.adviser.note_restart(event, wall_seconds)
        elif event.kind == "no_film":
            self.no_film = event.text

    def show_clip(self, clip: Clip) -> None:
        self.records.write(self.run.folder.clip, clip.gif)
        self.clip, self.no_film = {"env_steps": clip.env_steps, "score": clip.score}, ""
        if self.shared:
            self.shared.publish(clip)

    def write(
        self, row: dict[str, Any], table: Table, finding: Finding, standing: Standing, last: bool = False
    ) -> None:
        """In trouble the figures say little of a bottleneck, so there is no advice."""
        run, now = self.run, row["wall_seconds"]
        finding = self.adviser.steady(finding, now)
        troubles = self.adviser.troubles(table, standing.transport_away, now) if standing.phase == "running" else []
        self._state = State(
            name=run.name,
            env=run.settings.env.id,
            agent=run.settings.agent.name,
            phase=standing.phase,
            stop_reason=standing.stop_reason,
            time=time.time(),
            advice="" if troubles else finding.advice,
            metrics=row,
            roles=table,
            events=list(self.records.events),
            clip=self.clip,
            device=standing.device,
            folder=shlex.quote(str(run.folder.path)),
            bottleneck="" if troubles else finding.part,
            troubles=tuple(troubles),
            no_film=self.no_film,
            eval_can_film=not run.probe.scored.pool_size and run.settings.scored_env.id != UNNAMED,
        )
        self.records.write(run.folder.state, msgspec.json.encode(self._state), passing=not last)

    def share(self, wall_seconds: float, last: bool = False) -> None:
        if not self.shared:
            return
        if last or time.monotonic() >= self._history_at:
            self._history_at = time.monotonic() + min(30, 1 + wall_seconds / 100)
            self.shared.publish(History(read_history(self.run.folder)))
        self.shared.publish(self._state)
