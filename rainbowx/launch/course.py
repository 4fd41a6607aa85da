"""The course of a run under every launcher: start the roles, keep them going, stop them in order, conclude."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rainbowx.control.coordinator import Coordinator
from rainbowx.launch.interrupts import Interrupts
from rainbowx.launch.roles import roles_of
from rainbowx.launch.serial import SerialTeam
from rainbowx.launch.supervisor import Supervisor
from rainbowx.prepare.run import LIMIT_REASONS
from rainbowx_core.errors import describe
from rainbowx_core.messages import Event, Identity, Phase

# The last evaluation gets the longer of these.
FINAL_EVALUATION_SECONDS = 60
FINAL_EVALUATION_SHARE = 0.1  # of the run's time

Team = Supervisor | SerialTeam


def run_to_end(
    coordinator: Coordinator,
    team: Team,
    started_here: tuple[str, ...],
    interrupts: Interrupts,
    upkeep: Callable[[], int],
) -> dict[str, Any]:
    """`team` runs the roles that are `started_here`. `upkeep` is the launcher's, and says how many actors to have."""
    errors: list[BaseException] = []
    kinds = roles_of(coordinator.plan)
    roles = [name for name in kinds if name in started_here]
    wait = 0 if isinstance(team, SerialTeam) else 0.05

    @contextmanager
    def noting_failure() -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # whatever it is, the roles still get to save
            errors.append(error)
            coordinator.stop_reason = "error"

    def tick() -> None:
        with noting_failure():
            upkeep()
            coordinator.tick()

    def wait_for(done: Callable[[], bool], seconds: float, keep_alive: bool = False) -> None:
        deadline = time.monotonic() + seconds
        while not (done() or errors) and time.monotonic() < deadline:
            if keep_alive:
                team.advance()
            upkeep()
            coordinator.tick(wait)

    with noting_failure():
        number, actors = coordinator.plan.launch, 0
        team.add(Identity(role, 0, number) for role in roles if role != "actor")
        while not (coordinator.stop_reason or interrupts.count):
            wanted = upkeep()
            coordinator.seat_actors(wanted)
            team.add(Identity("actor", index, number) for index in range(actors, wanted))
            actors = max(actors, wanted)
            team.advance()
            coordinator.tick(wait)
    coordinator.end("interrupted")

    coordinator.enter("finishing")
    with noting_failure():
        team.stop([name for name, kind in kinds.items() if not kind.outlasts_training], tick)
    with noting_failure():
        tally = coordinator.tally
        if "replay" not in roles:  # it stops by itself, and its last report has the totals
            wait_for(lambda: all(member.silence > 1.5 for member in tally.alive("replay")), 5)
        evaluates = coordinator.run.settings.eval.enabled
        if evaluates and coordinator.stop_reason in ("steps", "minutes") and tally.values["updates"]:
            patience = max(FINAL_EVALUATION_SECONDS, round(FINAL_EVALUATION_SHARE * coordinator.wall_seconds))
            patience = patience if "actor" in roles or tally.alive("evaluator") else 0

            def evaluated() -> bool:
                return tally.has_finished("evaluator") or interrupts.count > 0

            wait_for(evaluated, min(3, patience), keep_alive=True)
            if patience and not evaluated():
                text = f"Saved. Playing a last evaluation for up to {patience} s; Ctrl-C skips it."
                coordinator.tell(Event("notice", text))
                wait_for(evaluated, patience, keep_alive=True)
            if coordinator.evaluated_updates != tally.values["updates"]:
                text = "The last evaluation did not finish, so the last weights have no score. To score them: "
                coordinator.tell(
                    Event("warning", f"{text}rainbowx eval {coordinator.run.folder.path} --weights latest")
                )
    with noting_failure():
        team.stop(kinds, tick)
    tick()

    phase: Phase = "failed" if errors else "finished" if coordinator.stop_reason in LIMIT_REASONS else "stopped"
    with noting_failure():
        summary = coordinator.conclude(phase, describe(errors[0]) if errors else None)
    if errors:
        raise errors[0]
    return summary
