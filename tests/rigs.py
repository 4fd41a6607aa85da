"""Ways to run the product in tests."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from typer.testing import CliRunner

import rainbowx
from rainbowx.cli import app
from rainbowx.launch.roles import Surroundings, make_role
from rainbowx.prepare.asked import Asked
from rainbowx.prepare.hardware import survey
from rainbowx.prepare.run import new_run
from rainbowx.prepare.trial import probing_here
from rainbowx.transports.memory import MemoryTransport
from rainbowx_actors.envs.source import Factories
from rainbowx_core.messages import Averaged, Block, Identity, Stamp, Weights
from rainbowx_core.records import transition_type
from rainbowx_core.run_folder import RunFolder, read_records
from rainbowx_core.transport import Channel

TRANSITION = transition_type()
TESTS = Path(__file__).parent
ROOT = TESTS.parent
RAINBOWX = [sys.executable, "-m", "rainbowx"]
# Enough for the toy environments, and quick.
SMALL = {
    "replay.min_size": 200,
    "learner.batch_size": 32,
    "learner.threads": 1,
    "replay.samples_per_insert": 8,
    "learner.target_every_updates": 8,
    "eval.min_steps": 0,
    "eval.every_steps": 100_000,
}
# For a run that is only watched. It would otherwise take every core from the tests beside it.
LEISURELY = SMALL | {"env.wrappers": ["toys:Paced"], "replay.samples_per_insert": 2}


def sets(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]


def quick_train(env, out, steps=2500, settings=None, **options):
    settings = SMALL | (settings or {})
    return rainbowx.train(env, out=out, steps=steps, settings=settings, serial=True, quiet=True, port=0, **options)


def exported(result):
    import onnxruntime

    rainbowx.export_onnx(result, "policy.onnx")
    return onnxruntime.InferenceSession("policy.onnx")


def command(*words):
    """The command line in this process, which spares importing torch again. Returns its standard output."""
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


class Roles:
    """Real roles on one in-memory transport, stepped by the test."""

    def __init__(self, env, settings=None, folder=None):
        self.factories = Factories(env if callable(env) else None)
        typed = {"env.id": "toy" if callable(env) else env, "learner.device": "cpu"} | (settings or {})
        run = new_run(Asked(typed), partial(survey, layout="serial"), prober=probing_here(self.factories))
        self.settings, self.spec = run.settings, run.probe.spec
        self.plan = run.plan("test")
        self.transport = MemoryTransport()
        self.channel = Channel(self.transport, "run")
        self.folder = folder and RunFolder(folder)

    def make(self, role, index=0, restarts=0):
        identity = Identity(role, index, restarts=restarts)
        return make_role(
            self.plan, Channel(self.transport, "run"), identity, Surroundings(self.folder, self.factories, serial=True)
        )

    def publish(self, network, updates=1, env_steps=0):
        stamp = Stamp(str(time.monotonic_ns()), updates, env_steps)
        self.channel.publish_weights(Weights(stamp, network.pack()), Averaged(stamp, network.pack()))

    def block_from(self, actor):
        for _ in range(10_000):
            actor.step(0)
            if block := self.channel.receive([Block]):
                return block
        raise AssertionError("the actor sent nothing")


def until(condition, seconds=90, what="the condition"):
    """Generous, since tests assert what happens and never how fast."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} did not come about"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    """A program in the background, with its output in a file."""

    def __init__(self, words, cwd, variables=None):
        self.log = Path(cwd, f"output-{time.monotonic_ns()}.txt")
        variables = {**os.environ, "PYTHONPATH": str(TESTS)} | (variables or {})
        with self.log.open("wb") as log:
            self.process = psutil.Popen(
                list(map(str, words)), cwd=cwd, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def output(self):
        return self.log.read_text()

    def wait(self, seconds=120):
        until(lambda: self.process.poll() is not None, seconds, "the command's exit")
        return self.process.returncode

    def succeeds(self, seconds=120):
        assert self.wait(seconds) == 0, self.output
        return self.output

    def family(self):
        with suppress(psutil.NoSuchProcess):
            return self.process.children(recursive=True)
        return []

    def end(self):
        for process in [*self.family(), self.process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


def address_of(command):
    return until(lambda: re.search(r"Dashboard: (\S+)", command.output), what="the dashboard")[1]


class Watch:
    """Looks at a run through its folder."""

    def __init__(self, path, command=None):
        self.folder = RunFolder(path)
        self.command = command

    @property
    def row(self):
        return self.folder.last_metrics()

    @property
    def summary(self):
        return json.loads(self.folder.summary.read_text())

    @property
    def events(self):
        return " ".join(event["text"] for event in read_records(self.folder.events))

    @property
    def roles(self):
        with suppress(FileNotFoundError):
            return {role["name"]: role for role in json.loads(self.folder.state.read_text())["roles"]}
        return {}

    def until(self, condition, what="the condition", seconds=90):
        def check():
            assert self.command is None or self.command.process.poll() is None, self.command.output
            return condition()

        return until(check, seconds, what)

    def worker(self, name):
        return psutil.Process(self.until(lambda: self.roles.get(name), name)["pid"])

    def advances(self):
        """Waits until steps and updates have both grown, by more than was in flight."""
        for _ in range(2):
            before = self.row
            self.until(
                lambda b=before: all(self.row.get(key, 0) > b.get(key, 0) for key in ("env_steps", "updates")),
                "progress",
            )

    def kill(self, name):
        """Returns once its successor has been heard from."""
        victim = self.worker(name)
        victim.kill()
        self.until(lambda: self.roles.get(name, {"pid": victim.pid})["pid"] != victim.pid, f"a new {name}")


class Redis:
    def __init__(self, folder, password="s3cret", options=()):
        self.options = options
        self.folder, self.password, self.port = folder, password, free_port()
        self.url = f"redis://:{password}@127.0.0.1:{self.port}"
        self.start()

    def start(self):
        words = [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--save",
            "",
            "--requirepass",
            self.password,
            *self.options,
        ]
        self.command = Command(words, self.folder)
        until(lambda: "eady to accept" in self.command.output, what="Redis")

    def kill(self):
        self.command.end()
