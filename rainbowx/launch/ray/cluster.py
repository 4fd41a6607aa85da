"""Decides where on a Ray cluster each role goes."""

import logging
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray
from msgspec.structs import replace
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rainbowx.launch.jobs import WorkerSpec
from rainbowx.launch.ray import redis_server
from rainbowx.launch.ray.host import RayHandle
from rainbowx.launch.ray.shipping import pack_user_modules
from rainbowx.prepare.hardware import Hardware
from rainbowx.prepare.run import Run
from rainbowx_agent.devices import Device
from rainbowx_core import sizing
from rainbowx_core.errors import RainbowxError
from rainbowx_core.machine import available_memory
from rainbowx_core.messages import Event
from rainbowx_core.presets import MOST_ACTORS
from rainbowx_core.settings import Settings

PLACEMENT_SECONDS = 10  # before the user is told what is being waited for, and others make room for the learner
ACTORS_GPU_SHARE = 1 / 16


def _connect(address: str) -> None:
    if "://" in address or address == "local":
        raise RainbowxError(
            "--ray takes 'auto' or the head's HOST:PORT, on a node of a running cluster. "
            "From elsewhere, use: ray job submit -- rainbowx train ENV --ray auto"
        )
    try:
        if address != "auto":  # Ray would keep trying for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host, int(port)), timeout=3).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        none_here = address == "auto" and isinstance(error, ConnectionError)  # Ray's words name its own options
        cause = "none answers on this machine. To start one: ray start --head" if none_here else error
        raise RainbowxError(f"Cannot reach a Ray cluster at '{address}': {cause}") from error


def _nodes(with_gpu: bool = False) -> list[dict[str, float]]:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [node for node in nodes if node.get("GPU", 0) >= 1] if with_gpu else nodes


class RayCluster:
    """The replay service stays on this node, with the run folder. The learner's checkpoints come here over Redis."""

    def __init__(self, address: str, scratch: Path, redis: str | None, runs: int) -> None:
        """A run plans for its share of the cluster's cores, as one of `runs`."""
        self.runs = runs
        if not redis:
            redis_server.find_program()
        with ExitStack() as stack:
            if not ray.is_initialized():
                _connect(address)
                stack.callback(ray.shutdown)
            self.server = None if redis else redis_server.RedisServer(ray.util.get_node_ip_address(), scratch)
            if self.server:
                stack.callback(self.server.close)
            self.redis = self.server.url if self.server else redis
            self._cleanup = stack.pop_all()
        self.handles: dict[str, RayHandle] = {}
        self._learner_placed = False
        self._warnings: list[str] = []
        self._counted_at = self._learner_asked_at = time.monotonic()
        self._waiting_told = ""

    def survey(self, settings: Settings) -> Hardware:
        device, with_gpu = settings.learner.device, _nodes(with_gpu=True)
        if device.startswith("cuda:"):
            raise RainbowxError("Ray chooses the card, so use --device cuda.")
        if device == "cuda" and not with_gpu:
            raise RainbowxError("The learner needs 1 GPU, and no node of the cluster has one.")
        if settings.actor.device == "cuda" and not with_gpu:
            raise RainbowxError("actor.device is 'cuda', and no node of the cluster has a GPU.")
        if self._cores() < 1:
            offer = "no node of the cluster offers one" if self.runs == 1 else "the cluster has fewer than --jobs"
            raise RainbowxError(f"An actor needs 1 CPU, and {offer}.")
        gpu = bool(with_gpu) and device != "cpu"
        widest = int(max(node.get("CPU", 0) for node in _nodes(gpu)))
        return Hardware("cluster", self._cores(), widest, available_memory(), Device("cuda" if gpu else "cpu"))

    def admit(self, run: Run, modules: dict[str, str]) -> None:
        self.run = run
        self.actors = run.settings.actor.count
        capped = run.settings.run.preset in MOST_ACTORS or run.settings.env.max_instances
        self.fills_cluster = "actor.count" in run.derived.fitted and not capped
        self.modules = pack_user_modules(run.user_folders, modules)
        self.options = self._plan_resources()

    def start(self, worker_spec: WorkerSpec) -> RayHandle:
        identity = worker_spec.identity
        options = self.options[identity.role]
        checkpoint = None
        if identity.role == "learner":
            checkpoint = self.run.folder.read_checkpoint(self._warnings.append)
            if identity.restarts:
                options = options | {"num_cpus": 0}  # a waiting actor may have taken the cores that it left
            if self.options["actor"]["num_gpus"]:  # or its share of the card
                self._learner_placed, self._learner_asked_at = False, time.monotonic()
        worker_spec = replace(worker_spec, folder=worker_spec.folder if identity.role == "replay" else None)
        may_start = self._learner_has_its_place if self._competes(identity.role) else lambda: True
        handle = RayHandle(worker_spec, self.modules, options, self.run.folder, checkpoint, may_start)
        self.handles[identity.name] = handle
        return handle

    def upkeep(self, tell: Callable[[Event], None]) -> int:
        if self.server and self.server.revive():
            tell(Event("restart", "Redis is restarted."))
        while self._warnings:
            tell(Event("warning", self._warnings.pop()))
        if time.monotonic() - self._counted_at > 2:
            self._counted_at = time.monotonic()
            if time.monotonic() - self._learner_asked_at > PLACEMENT_SECONDS and not self._learner_has_its_place():
                for name, handle in self.handles.items():
                    if self._competes(name.partition("-")[0]):
                        handle.give_way()
            if self.fills_cluster:
                self.actors = max(self.actors, self._spare_cores(self.options["learner"]["num_cpus"]))
            self._tell_waiting(tell)
        return self.actors

    def close(self) -> None:
        self._cleanup.close()

    def _competes(self, role: str) -> bool:
        """With the learner, for cores or for the card."""
        return role == "actor" or (role == "evaluator" and bool(self.options[role]["num_gpus"]))

    def _learner_has_its_place(self) -> bool:
        """Actors start after it, or they would take every core and every share of a card."""
        self._learner_placed = self._learner_placed or self.handles["learner"].placed
        return self._learner_placed

    def _tell_waiting(self, tell: Callable[[Event], None]) -> None:
        waiting = [name.partition("-")[0] for name, handle in self.handles.items() if handle.waited > PLACEMENT_SECONDS]
        text = ", ".join(f"{waiting.count(role)} × {role} ({self._needs(role)})" for role in dict.fromkeys(waiting))
        if text and text != self._waiting_told:
            tell(Event("warning", f"Waiting for room on the cluster: {text}."))
        self._waiting_told = text

    def _needs(self, role: str) -> str:
        options = self.options[role]
        parts = [
            f"{options[key]:g} {name}" for key, name in (("num_cpus", "CPU"), ("num_gpus", "GPU")) if options.get(key)
        ]
        return " and ".join(parts + ([f"{options['memory'] / 1e9:.2g} GB"] if options.get("memory") else []))

    def _spare_cores(self, learner_cores: int) -> int:
        return max(1, self._cores() - learner_cores)

    def _cores(self) -> int:
        return int(sum(node.get("CPU", 0) for node in _nodes())) // self.runs

    def _plan_resources(self) -> dict[str, dict[str, Any]]:
        """What each role reserves. Refuses what no node could hold."""
        run, settings = self.run, self.run.settings
        gpu = run.hardware.device.name == "cuda"
        # Actors that act on a GPU may share it with each other, and with half of it left to the learner.
        acting_share = ACTORS_GPU_SHARE if settings.actor.device == "cuda" else 0
        learning_share = 0 if not gpu else 0.5 if acting_share else 1
        ring = 0 if gpu else sizing.cache_bytes(settings, run.probe.spec, run.probe.atari)
        service = int(sizing.service_bytes(settings, run.probe.spec, run.probe.compressed_frame_bytes))
        here = ray.get_runtime_context().get_node_id()
        own = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
        if service > own.get("memory", 0):
            raise RainbowxError(
                f"The replay service needs {service / 1e9:.1f} GB of memory on this node, "
                f"which offers {own.get('memory', 0) / 1e9:.1f} GB. Lower replay.capacity."
            )
        roomy = [node for node in _nodes(gpu) if node.get("memory", 0) - (service if node == own else 0) >= ring]
        if not roomy:
            raise RainbowxError(
                f"The learner needs {ring / 1e9:.1f} GB of memory, and no node offers that. Lower replay.capacity."
            )

        widest = int(max(node.get("CPU", 0) for node in roomy))
        cores = min(settings.learner.threads, widest, run.hardware.cores - 1)
        return {
            "actor": {"num_cpus": 1, "num_gpus": acting_share},
            "evaluator": {"num_cpus": 0, "num_gpus": acting_share},
            "learner": {"num_cpus": cores, "num_gpus": learning_share, "memory": ring or None},
            "replay": {
                "num_cpus": 0,
                "memory": service,
                "scheduling_strategy": NodeAffinitySchedulingStrategy(here, False),
            },
        }
