"""What a run is given to work with, and whether it fits there."""

from dataclasses import dataclass
from typing import Literal

from rainbowx_actors.envs.probe import Probe
from rainbowx_agent.devices import Device, find_device
from rainbowx_core import machine, sizing
from rainbowx_core.errors import RainbowxError
from rainbowx_core.settings import Settings

ACTOR_BYTES = 100_000_000  # less than any process that has imported torch takes

# How the actors come: as child processes, in turns in one process, from other commands, or on a Ray cluster.
Layout = Literal["processes", "serial", "joined", "cluster"]


@dataclass(frozen=True)
class Hardware:
    layout: Layout
    cores: int  # in all
    learner_cores: int  # of the largest host that may hold the learner
    memory: int  # bytes available where the command runs
    device: Device  # the learner's


def survey(settings: Settings, layout: Layout = "processes", runs: int = 1) -> Hardware:
    """Of this machine, for one of `runs`. Refuses a device that the learner, or actors here, could not use."""
    if layout != "joined":
        find_device(settings.actor.device)
    cores = max(1, machine.cores() // runs)
    return Hardware(layout, cores, cores, machine.available_memory(), find_device(settings.learner.device))


def replay_bytes(settings: Settings, probe: Probe, hardware: Hardware) -> float:
    """The memory that the replay takes where the command runs. On a cluster the learner has a node of its own."""
    service = sizing.service_bytes(settings, probe.spec, probe.compressed_frame_bytes)
    cache = sizing.cache_bytes(settings, probe.spec, probe.atari)
    fits_card = cache <= sizing.GPU_SHARE * 0.9 * hardware.device.memory  # a tenth is for CUDA and the networks
    return service if fits_card or hardware.layout == "cluster" else service + cache


def require_fit(settings: Settings, probe: Probe, hardware: Hardware) -> None:
    needed, available = replay_bytes(settings, probe, hardware), hardware.memory
    if needed > 0.9 * available:
        raise RainbowxError(
            f"A replay of {settings.replay.capacity:,} transitions needs about {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:.1f} GB is available. "
            f"Set replay.capacity to at most {int(0.8 * available / needed * settings.replay.capacity):_}."
        )
    if hardware.layout == "processes" and settings.actor.count > most_actors(hardware):
        raise RainbowxError(
            f"{settings.actor.count:,} actors need over {settings.actor.count * ACTOR_BYTES / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:.1f} GB is available. Ask for fewer with --actors."
        )
    block_bytes = sizing.block_frames(settings) * probe.spec.frame_bytes
    if block_bytes > sizing.MAX_BLOCK_BYTES:
        raise RainbowxError(
            f"One block's frames take {block_bytes / 1e6:,.0f} MB, "
            f"and the limit is {sizing.MAX_BLOCK_BYTES / 1e6:.0f} MB. Lower actor.envs or actor.block_steps."
        )


def most_actors(hardware: Hardware) -> int:
    """As processes of one machine."""
    return max(1, hardware.memory // ACTOR_BYTES)
