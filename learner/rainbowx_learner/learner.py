"""The learner role: trains on the service's batches, broadcasts weights and writes checkpoints."""

import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from rainbowx_agent.devices import find_device
from rainbowx_agent.inputs import split_leaves
from rainbowx_agent.process_state import plain_torch
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Averaged, Event, Identity, Milestone, Plan, Stamp, Weights
from rainbowx_core.role import Role
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.settings import ramp
from rainbowx_core.transport import Channel
from rainbowx_core.user_metrics import LOSS, numbers_in, prefixed
from rainbowx_learner import checkpoint
from rainbowx_learner.feed import Batches, Feed
from rainbowx_learner.update import Update
from rainbowx_learner.value_scale import ValueScale

# The most of its time that a learner spends on broadcasts. A GPU's weights go stale sooner.
PUBLISH_SHARES = {"cpu": 0.02, "cuda": 0.05}


class Learner(Role):
    @plain_torch(gradients=True)
    def __init__(
        self,
        plan: Plan,
        channel: Channel,
        identity: Identity,
        checkpoints: RunFolder,
        timed_broadcasts: bool = True,
    ) -> None:
        """Without `timed_broadcasts` they follow the count of updates alone, so that the clock cannot affect a run."""
        super().__init__(plan, channel, identity)
        self.checkpoints = checkpoints
        found = find_device(self.settings.learner.device)
        self.device, self.device_name = torch.device(found.name), str(found)
        self.publish_share = PUBLISH_SHARES[self.device.type] if timed_broadcasts else 1
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True
        torch.manual_seed(int(self.rng.integers(2**63)))
        self.update = Update(self.settings, self.spec, self.device)
        saved = checkpoints.read_checkpoint(self.warn)
        updates, env_steps = checkpoint.restore(self.update, saved) if saved else (0, 0)
        self.gauges["restored_updates"] = updates
        self.feed = Feed(plan, channel, self.device, self._observe, self.warn, updates)
        self.feed.env_steps = env_steps
        self.value_scale = ValueScale(*self.update.networks.values())
        self._gpu_spans: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
        self._saved_at = time.monotonic()
        self._clipping_told = False
        self._kept_at = env_steps
        self._milestones: deque[Milestone] = deque()  # not sent yet
        self._publish()

    @property
    def updates(self) -> int:
        return self.feed.updates

    @plain_torch(gradients=True)
    def step(self, timeout: float) -> bool:
        batches = self.feed.take(timeout)
        self._keep_milestone()
        if batches is None:
            if self._has_finished() and not (self.finished or self._milestones):
                self._save()  # first, so that a run never ends on updates that could still be lost
                self.finished = True
            return False
        self.finished = False
        if self.updates >= self._publish_after_updates and time.monotonic() >= self._publish_after_time:
            self._publish()  # before the updates are queued, while a GPU has nothing to be waited for
        self._train(batches)
        return True

    @plain_torch()
    def upkeep(self) -> None:
        self._measure()
        if time.monotonic() - self._saved_at >= self.settings.checkpoint.every_seconds:
            self._save()
        if self.channel.latest(Stamp) != self._weights[0].stamp:  # the transport has lost them
            self.channel.publish_weights(*self._weights)

    @plain_torch()
    def close(self) -> None:
        if not self.finished:
            self._save()
        self._keep_milestone()
        self._publish(final=True)

    def _has_finished(self) -> bool:
        steps = self.settings.run.steps
        return self.feed.settled and steps is not None and self.feed.env_steps >= steps

    def _train(self, batches: Batches) -> None:
        update, learner = self.update, self.settings.learner
        self.value_scale.widen(batches.transitions)
        rate = learner.learning_rate
        update.learning_rate.fill_(ramp(rate, rate / 10, self.feed.env_steps, learner.learning_rate_steps))
        with self._timed_on_gpu():
            for number, places in enumerate(batches.places):
                self.feed.ring.gather(places, out=update.stacks.flatten(0, 2))
                update.columns.copy_(batches.columns[number])
                if batches.states is not None:
                    update.states.copy_(batches.states[number])
                update()
                batches.priorities[number].copy_(update.priorities)
                self.feed.updates += 1
                if self.updates % learner.target_every_updates == 0:
                    update.copy_to_target()
            update.add_to_average(len(batches.places), self.updates)
        self.counters["updates"] += len(batches.places)

    def _observe(self, frames: Tensor) -> None:
        if self.settings.env.normalize:
            leaves = split_leaves(self.spec, frames)
            for module, values in zip(self.update.online.input_modules, leaves, strict=True):
                module.observe(values)

    def _keep_milestone(self) -> None:
        """The coordinator writes it, since the run folder may be on another host. A full queue only delays it."""
        every, steps = self.settings.checkpoint.keep_every_steps, self.feed.env_steps
        if every and steps // every > self._kept_at // every:
            self._milestones.append(Milestone(steps // every * every, self._current_weights()[-1]))
            self._kept_at = steps
        while self._milestones and self.channel.send(self._milestones[0]):
            self._milestones.popleft()

    def _current_weights(self, final: bool = False) -> list[Weights]:
        """Those to act on, and last those to evaluate, if they are others."""
        feed, average = self.feed, self.update.average
        stamp = Stamp(uuid.uuid4().hex, self.updates, feed.env_steps, final, self.value_scale.rewarded, feed.episodes)
        newest = Weights(stamp, self.update.online.pack())
        return [newest, Averaged(stamp, average.pack())] if average else [newest]

    def _publish(self, final: bool = False) -> None:
        start = time.monotonic()
        self._weights = self._current_weights(final)
        self.channel.publish_weights(*self._weights)
        self.counters["broadcasts"] += 1
        self._publish_after_updates = self.updates + self.settings.learner.publish_every_updates
        self._publish_after_time = start + (time.monotonic() - start) / self.publish_share

    def _save(self) -> None:
        self._measure()  # which refuses a loss that is not finite
        self.checkpoints.write_checkpoint(checkpoint.dump(self.update, self.updates, self.feed.env_steps))
        self.channel.send(Event("checkpoint", f"Checkpoint after {self.updates:,} updates.", "learner"))
        self._saved_at = time.monotonic()

    @contextmanager
    def _timed_on_gpu(self) -> Iterator[None]:
        if self.device.type != "cuda":
            yield
            return
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        yield
        end.record()
        self._gpu_spans.append((start, end))

    @torch.no_grad()
    def _measure(self) -> None:
        update, gauges = self.update, self.gauges
        gauges.update(updates=self.updates, cache_bytes=self.feed.ring.nbytes)
        if not self.counters.get("updates"):
            return
        if not update.loss.isfinite():
            remedy = f"Check '{self.settings.agent.loss}', or try" if self.settings.agent.loss else "Try"
            raise RainbowxError(f"Training diverged: the loss is not finite. {remedy} a lower learner.learning_rate.")
        gauges |= prefixed(numbers_in(update.metrics), LOSS)
        gauges["loss"], gauges["priority_mean"] = update.loss.item(), update.priorities.mean().item()
        columns, head = update.layout.split(update.columns), update.online.head
        trained = columns.weight > 0  # a sequence also has rows of burn-in and padding
        gauges["q_mean"] = head.q_values(update.taken[trained]).mean().item()
        self._note_clipping(
            head.clipping(update.bootstrap[trained], columns.reward[trained], columns.discount[trained])
        )
        if self.settings.agent.noisy:
            gauges["noise_scale"] = update.online.output_layers[0].weight_sigma.abs().mean().item()
        if self.device.type == "cuda":  # reading the loss has waited for every span
            gauges["gpu_memory_bytes"] = torch.cuda.memory_reserved()
            self.counters["gpu_seconds"] += sum(start.elapsed_time(end) for start, end in self._gpu_spans) / 1000
            self._gpu_spans.clear()

    def _note_clipping(self, clipping: tuple[float, float] | None) -> None:
        if clipping is None or (support := self.settings.agent.support) == "auto":
            return
        (share, amount), (low, high) = clipping, support
        self.gauges["clipped"] = share
        if not self._clipping_told and (share > 0.1 or amount > 0.01 * (high - low)):
            self._clipping_told = True
            self.warn(
                f"agent.support [{low:g}, {high:g}] clips {share:.0%} of a batch's targets, by {amount / share:.3g} on "
                "average, so Q-values fall short of the returns. Widen it, or set it to auto."
            )
