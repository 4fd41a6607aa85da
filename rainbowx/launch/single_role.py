"""One role to a command, for containers and schedulers. The learner leads, and the others join through Redis."""

import os
import secrets
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from rainbowx.control.coordinator import TRANSPORT_PATIENCE_SECONDS
from rainbowx.launch.errands import scratch_folder
from rainbowx.launch.execute import start_run, take_up
from rainbowx.launch.fork_server import ForkServer
from rainbowx.launch.interrupts import Interrupts
from rainbowx.launch.jobs import WorkerSpec
from rainbowx.launch.process import WorkerProcess
from rainbowx.launch.roles import roles_of
from rainbowx.launch.site import Launch
from rainbowx.launch.supervisor import Supervisor
from rainbowx.prepare.asked import Asked, Values
from rainbowx.transports import discovery
from rainbowx.transports.redis import RedisTransport
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Clip, Event, Identity, Plan, Roster
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.transport import Channel
from rainbowx_dashboard.live.views import History, read_history, read_state

REJOIN_SECONDS = 15  # that a stopped run is waited for, in case its learner is only being restarted


def settings_variable() -> list[str]:
    """RAINBOWX_SETTINGS holds assignments as for --set, split as a shell would."""
    try:
        return shlex.split(os.environ.get("RAINBOWX_SETTINGS", ""))
    except ValueError as error:
        raise RainbowxError(f"RAINBOWX_SETTINGS cannot be split: {error}.") from None


def _mark_health() -> None:
    """A container's health check looks at this file's age."""
    if path := os.environ.get("RAINBOWX_HEALTH_FILE"):
        Path(path).touch()


def lead(redis: str, file: Values, typed: Values, out: Path | None, started: float) -> None:
    """Begin a run, or take up the one in `out`."""
    discovery.await_redis(redis, lambda: False)
    launch = Launch(redis=redis, resume=out is not None, dashboard=False, learner_only=True, on_tick=_mark_health)
    if out is None or not RunFolder(out).manifest.exists():
        discovery.refuse_second_learner(redis, out.absolute().name if out else None)
        start_run(Asked(typed, file), out, launch, started)
        return

    folder = RunFolder(out)
    manifest = folder.read_start()[1]
    take_up(out, file | typed, launch, started)

    # A run that had finished before has told this Redis nothing yet.
    state = read_state(folder)
    with closing(RedisTransport(redis, manifest.id)) as transport:
        channel = Channel(transport, manifest.id)
        if state and state.phase == "finished" and not channel.latest(Plan):
            channel.publish(Plan(state.name, {}, manifest.spec, phase="finished"))
            channel.publish(state)
            channel.publish(History(read_history(folder)))
            if state.clip and folder.clip.exists():
                channel.publish(Clip(folder.clip.read_bytes(), int(state.clip["env_steps"]), state.clip["score"]))
            transport.clear(discovery.LINGER)


def join(role: str, redis: str, name: str | None, count: int = 1) -> None:
    """Serve a run until it ends."""
    with Interrupts().caught() as interrupts:

        def interrupted() -> bool:
            _mark_health()
            return interrupts.count > 0

        discovery.await_redis(redis, interrupted)
        found = _await_run(redis, name, interrupted)
        if found is None:
            return
        run, plan = found
        channel = discovery.open_channel(redis, run)
        if role not in roles_of(plan):
            print(f"The run '{plan.name}' needs no {role} of its own.", file=sys.stderr)
            return
        _require_place(channel, plan, role, count)
        print(f"Joined the run '{plan.name}' as {role}.", file=sys.stderr)
        with scratch_folder() as scratch:
            _Joiner(role, count, redis, channel, plan, Path(scratch)).serve(interrupted)


def _require_place(channel: Channel, plan: Plan, role: str, count: int) -> None:
    """Under env.max_instances all actors come from one command, since only then can they be counted in time."""
    limit, most = plan.settings["env"]["max_instances"], plan.settings["actor"]["count"]
    if role != "actor":
        if discovery.is_served(channel, role):
            raise RainbowxError(f"The run '{plan.name}' already has its {role}.")
    elif limit and ((channel.latest(Roster) or Roster(0, [])).started or discovery.is_served(channel, role)):
        raise RainbowxError(f"The run '{plan.name}' already has the actors that env.max_instances ({limit}) allows.")
    elif limit and count > most:
        raise RainbowxError(f"The run '{plan.name}' divides env.max_instances by its actor.count, which is {most}.")


def _await_run(redis: str, name: str | None, interrupted: Callable[[], bool]) -> tuple[str, Plan] | None:
    """None if the run has already finished, or on an interrupt."""
    print(f"Looking for {f'the run {name!r}' if name else 'a run'}.", file=sys.stderr)
    since = time.monotonic()
    while not interrupted():
        live = discovery.live_plans(redis, name)
        if len(live) > 1:
            choices = ", ".join(f"{plan.name} ({run})" for run, plan in live.items())
            raise RainbowxError(f"This Redis has several runs. Name one, or its id, with --run: {choices}")
        if live:
            return live.popitem()
        # A new run of the same name gets a while to appear.
        ended = name and any(plan.phase == "finished" for plan in discovery.plans(redis, name).values())
        if ended and time.monotonic() - since > REJOIN_SECONDS:
            print(f"The run '{name}' has finished.", file=sys.stderr)
            break
        time.sleep(0.2)
    return None


class _Joiner:
    """Keeps this host's workers in step with the plan."""

    def __init__(self, role: str, count: int, redis: str, channel: Channel, plan: Plan, scratch: Path) -> None:
        self.role = role
        self.count = count
        self.redis = redis
        self.channel = channel
        self.plan = plan
        self.scratch = scratch
        self.forks = ForkServer()
        self.team = Supervisor(self._start, self._tell)

    def serve(self, interrupted: Callable[[], bool]) -> None:
        try:
            self._follow(interrupted)
        except RainbowxError as error:
            if self.plan.phase == "running":
                self.channel.send(Event("failure", str(error), self.role))
            raise
        finally:
            try:
                self._stop()
            finally:
                self.team.kill()
                self.forks.close()

    def _follow(self, interrupted: Callable[[], bool]) -> None:
        working_phases = ("running", "finishing") if roles_of(self.plan)[self.role].outlasts_training else ("running",)
        heard_at = time.monotonic()
        while not interrupted():
            plan = self.channel.latest(Plan) or self.plan
            if plan.beat != self.plan.beat:
                heard_at = time.monotonic()
            if plan.settings != self.plan.settings or plan.phase not in working_phases:
                self._stop()
            self.plan, silence = plan, time.monotonic() - heard_at
            if plan.phase == "finished" or (plan.phase == "stopped" and silence > REJOIN_SECONDS):
                return
            if plan.phase == "failed":
                raise RainbowxError(f"The run '{plan.name}' has failed. Its learner says why.")
            if silence > TRANSPORT_PATIENCE_SECONDS:
                raise RainbowxError(f"The run '{plan.name}' has been silent for {TRANSPORT_PATIENCE_SECONDS} s.")
            if plan.phase in working_phases and not self.team.workers:
                # Replicas have no index of their own, so a random one gives each its seed and its name.
                first = 10**6 + secrets.randbelow(10**9) if self.role == "actor" else 0
                self.team.add(Identity(self.role, first + number, plan.launch) for number in range(self.count))
            self.team.advance()
            time.sleep(0.2)

    def _stop(self) -> None:
        self.team.stop([self.role], lambda: None)

    def _start(self, identity: Identity) -> WorkerProcess:
        folder = None
        with suppress(RainbowxError):
            if RunFolder(self.plan.folder).read_start()[1].id == self.channel.run:
                folder = self.plan.folder
        if self.role == "replay" and not folder and self.plan.settings["checkpoint"]["replay"]:
            self._tell(
                Event("warning", f"The replay service cannot reach {self.plan.folder}, so it keeps no snapshot.")
            )
        worker_spec = WorkerSpec(self.channel.run, self.plan, identity, self.redis, folder, (os.getcwd(),))
        return WorkerProcess(worker_spec, self.scratch, None, self.forks)

    def _tell(self, event: Event) -> None:
        print(event.text, file=sys.stderr)
        self.channel.send(event)
