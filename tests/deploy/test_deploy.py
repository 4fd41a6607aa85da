"""The files for compose, Ray and monitoring. No container is run: each service's command runs as a process."""

import json
import os
import signal
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from urllib.request import urlopen

import jsonschema
import kubernetes_validate
import pytest
import yaml
from redis import AuthenticationError, Redis
from typer.main import get_command

from rainbowx.cli import app
from rainbowx_core.metrics import METRICS
from rigs import ROOT, Watch, free_port, until

ROLES = ("dashboard", "evaluator", "actors", "replay", "learner", "redis")


@pytest.fixture
def compose(need):
    def services(*words, **variables):
        command = [need("docker-compose"), "-f", ROOT / "docker-compose.yml", *words, "config", "--format", "json"]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
        return json.loads(result.stdout)["services"]

    return services


def test_compose_publishes_only_on_loopback_and_only_the_override_asks_for_a_gpu(compose):
    assert compose().keys() == set(ROLES)
    assert all("healthcheck" in service and "deploy" not in service for service in compose().values())
    everything = compose("-f", ROOT / "docker-compose.gpu.yml", "--profile", "monitoring")
    published = {name: port["host_ip"] for name, service in everything.items() for port in service.get("ports", [])}
    assert published == {"dashboard": "127.0.0.1", "grafana": "127.0.0.1"}
    assert everything["learner"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert [name for name, service in everything.items() if service.get("build", {}).get("args")] == ["learner"]


def test_the_services_learn_cartpole_scale_resume_and_stay_finished(compose, spawn, need, tmp_path):
    need("redis-server")
    services = compose(RAINBOWX_SETTINGS="run.minutes=10")  # with no goal yet, which it might reach too soon
    redis_port, page_port = free_port(), free_port()

    def localised(text, name):
        """What a container would supply: names, paths and ports."""
        for old, new in [
            ("redis:6379", f"127.0.0.1:{redis_port}"),
            ("--appendonly no", f"--appendonly no --bind 127.0.0.1 --port {redis_port}"),
            ("/data/", f"{tmp_path}/"),
            ("/secret/", f"{tmp_path}/"),
            ("/runs/", f"{tmp_path}/runs/"),
            ("/tmp/healthy", f"{tmp_path}/{name}.healthy"),
            ("0.0.0.0", "127.0.0.1"),
            ("8765", str(page_port)),
            ("$$", "$"),
        ]:
            text = text.replace(old, new)
        return text

    def start(name, words=None):
        variables = {key: localised(value, name) for key, value in services[name].get("environment", {}).items()}
        variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return spawn(*(localised(word, name) for word in words or services[name]["command"]), variables=variables)

    def healthy(name):
        kind, *words = services[name]["healthcheck"]["test"]
        words = [word.replace("redis-cli", f"redis-cli -p {redis_port}") for word in words]
        return start(name, ["sh", "-c", *words] if kind == "CMD-SHELL" else words).wait() == 0

    def up():
        redis = start("redis")
        until(lambda: healthy("redis"))
        return {name: start(name) for name in ROLES[:-1]} | {"redis": redis}

    def down(running):
        for command in running.values():  # Redis last, as `depends_on` has it
            if command.process.poll() is None:
                command.process.send_signal(signal.SIGTERM)
            command.succeeds()

    def page():
        with urlopen(f"http://127.0.0.1:{page_port}/api/runs") as response:
            return [run["condition"] for run in json.load(response)["runs"]]

    assert not healthy("learner")
    running = up()
    watch = Watch("runs/default", running["learner"])
    learner, password = watch.worker("learner"), Path("password").read_text()
    with pytest.raises(AuthenticationError):
        Redis("127.0.0.1", redis_port).ping()
    commands = [" ".join(each.cmdline()) for one in running.values() for each in [one.process, *one.family()]]
    assert len(password) == 48 and not any(password in command for command in commands)
    learner.suspend()  # which leaves the cores to the others
    extra = start("actors")
    watch.until(lambda: watch.row["actors"] == 2 and page() == ["running"], "a second actor")
    watch.until(lambda: watch.row["envs"] == 16 and watch.row["actors"] == 2, "both actors' share of the environments")
    down({"extra": extra})
    watch.until(lambda: watch.row["actors"] == 1 and watch.row["envs"] == 16 and len(watch.roles) == 4)
    assert [name for name in ROLES if not healthy(name)] == []
    learner.resume()
    watch.until(lambda: watch.row["updates"])
    down(running)
    stopped = watch.summary

    services = compose(RAINBOWX_SETTINGS="run.until_return=150 run.minutes=10")
    running = up()
    for name in ("learner", "replay", "actors", "evaluator"):
        running[name].succeeds(600)
    finished = watch.summary
    assert finished["stop_reason"] == "until_return" and finished["best_return"] >= 150
    assert finished["restored_transitions"] >= stopped["env_steps"] > 0
    until(lambda: page() == ["finished"])
    down(running)

    running = up()
    for name in ("learner", "replay", "actors", "evaluator"):
        running[name].succeeds()
    assert watch.summary == finished and page() == ["finished"] and Path("password").read_text() == password


def test_the_cluster_launcher_file_fits_rays_schema():
    schema = json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((ROOT / "deploy/ray/cluster.yaml").read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"cluster_nam": "x"}, schema)


def test_the_ray_jobs_pods_and_volume_fit_the_kubernetes_schema():
    volume, job = yaml.safe_load_all((ROOT / "deploy/ray/rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"] for group in groups]
    for resource in (volume, *pods):
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    words = job["spec"]["entrypoint"].split()
    options = get_command(app).commands["train"].make_context("train", words[2:]).params
    assert words[:2] == ["rainbowx", "train"] and options["resume"] and cluster["enableInTreeAutoscaling"]
    assert options["actors"] > 16 * cluster["workerGroupSpecs"][1]["replicas"]


def test_the_monitoring_files_are_sound(need):
    subprocess.run([need("promtool"), "check", "config", ROOT / "deploy/monitoring/prometheus.yml"], check=True)
    board = json.loads((ROOT / "deploy/monitoring/grafana/dashboards/rainbowx.json").read_text())
    queried = {target["expr"].partition("{")[0] for panel in board["panels"] for target in panel["targets"]}
    assert len(queried) > 10 and queried <= {metric.prometheus for metric in METRICS.values()} | {"rainbowx_bottleneck"}


def test_the_reference_tables_are_up_to_date():
    assert subprocess.run([sys.executable, ROOT / "docs/tables.py", "--check"]).returncode == 0
