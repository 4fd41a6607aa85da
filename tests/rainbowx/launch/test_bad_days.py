"""Lost updates, closed pipes, a Redis that refuses, and machines that are full or read-only."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch

import rainbowx
import toys
from network import can_make_namespaces
from rainbowx.control import coordinator
from rainbowx.launch import process
from rainbowx.transports.redis import connect, require_reachable
from rainbowx_core import machine
from rigs import RAINBOWX, ROOT, SMALL, TESTS, Redis, Roles, Watch, free_port, quick_train, sets

PACED = SMALL | {"env.kwargs.seconds": 0.001, "eval.episodes": 1}


def owed(steps):
    """Under SMALL: 8 samples for each step after 200, in batches of 32, handed out 8 at a time and in advance."""
    return ((steps - 200) * 8 // 32 // 8 + 1) * 8


def test_a_killed_learner_and_a_refusing_redis_cost_no_update(cli, redis):
    words = ["train", "toys:Bandit", "--out", "run", "--steps", 6000, "--actors", 1, *sets(PACED)]
    watch, client = Watch("run", cli(*words, variables={"RAINBOWX_REDIS": redis.url})), connect(redis.url)
    watch.until(lambda: watch.row.get("updates"))
    for refuse, accept, word in (
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "maxmemory"),
        (f"REPLICAOF 127.0.0.1 {redis.port}", "REPLICAOF NO ONE", "read only"),
    ):
        client.execute_command(*refuse.split())
        watch.until(lambda word=word: word in watch.events, "the refusal")
        client.execute_command(*accept.split())
        watch.until(lambda: watch.events.endswith("Redis is back."))
    made = watch.row["updates"]
    watch.worker("learner").kill()
    output, summary = watch.command.succeeds(), watch.summary
    assert summary["updates"] == owed(summary["env_steps"]) and summary["restarts"] == 1
    assert summary["lost_updates"] >= made and "They are made again" in output


def test_a_resume_after_a_power_cut_makes_the_lost_updates_again():
    early = quick_train(toys.Bandit, "run", 500)
    shutil.copy("run/checkpoint.safetensors", "early")
    late = rainbowx.resume("run", steps=2000, serial=True, quiet=True)
    shutil.move("early", "run/checkpoint.safetensors")
    os.remove("run/summary.json")
    newest = max(Path("run/replay").glob("*.blocks"))
    os.truncate(newest, newest.stat().st_size // 2)
    result = rainbowx.resume("run", serial=True, quiet=True)
    assert result.updates == late.updates == owed(late.env_steps)
    assert result.lost_updates == late.updates - early.updates and "The replay has only" in Watch("run").events


def test_a_redis_that_never_recovers_ends_the_run_with_its_weights_saved(redis, monkeypatch):
    monkeypatch.setattr(coordinator, "TRANSPORT_PATIENCE_SECONDS", 1)
    take = coordinator.Coordinator._take

    def fill_redis_once_training(self, message):
        take(self, message)
        if self.tally.values["updates"]:
            connect(redis.url).config_set("maxmemory", 1)

    monkeypatch.setattr(coordinator.Coordinator, "_take", fill_redis_once_training)
    with pytest.raises(rainbowx.RainbowxError, match=r"Redis still refuses \(.*maxmemory"):
        rainbowx.train("CartPole-v1", out="run", steps=10**9, settings=SMALL, redis=redis.url, quiet=True, port=0)
    assert rainbowx.load("run", "latest").origin["updates"] >= Watch("run").summary["updates"] > 0


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_so_does_a_fault_in_the_launcher(error, monkeypatch):
    def write(self, last=False):
        if self.tally.values["updates"] and not self.stop_reason:
            raise error
        real(self, last)

    real = coordinator.Coordinator._write
    monkeypatch.setattr(coordinator.Coordinator, "_write", write)
    with pytest.raises(error):
        quick_train(toys.Bandit, "run", 10**9)
    assert rainbowx.load("run", "latest").origin["updates"] == Watch("run").summary["updates"] > 0


def test_weights_too_large_to_broadcast_are_not_saved(tmp_path):
    learner = Roles(toys.Bandit, folder=tmp_path).make("learner")
    learner._save()
    good = learner.checkpoints.checkpoint.read_bytes()
    with torch.no_grad():
        next(learner.update.online.parameters()).fill_(1e5)
    with pytest.raises(rainbowx.RainbowxError, match="diverged"):
        learner.close()
    assert learner.checkpoints.checkpoint.read_bytes() == good and not learner.checkpoints.previous_checkpoint.exists()


def test_a_closed_pipe_and_a_long_tmpdir_change_nothing(tmp_path):
    temporary = tmp_path / ("t" * 120)
    temporary.mkdir()
    command = subprocess.Popen(
        [*RAINBOWX, "train", "toys:Bandit", "--out", "run", "--steps", "1e9", "--actors", "1", *sets(PACED)],
        env=os.environ | {"PYTHONPATH": str(TESTS), "TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        assert b"Training" in command.stdout.readline()
        command.stdout.close()
        Watch("run").until(lambda: Watch("run").row.get("updates") or command.poll())
        command.send_signal(signal.SIGINT)
        assert command.wait(120) == 0
    finally:
        command.kill()
    assert rainbowx.load("run", "latest").origin["updates"] == Watch("run").summary["updates"] > 0


@pytest.mark.parametrize(
    ("options", "settings", "cause"),
    [
        (["--cluster-enabled", "yes", "--cluster-port", "PORT"], {}, "cluster mode"),
        (["--proto-max-bulk-len", "1mb"], {"agent.hidden": 1024}, "Raise its proto-max-bulk-len"),
        (["--client-query-buffer-limit", "1mb", "--rename-command", "CONFIG", ""], {"agent.hidden": 1024}, "trial"),
        (["--maxmemory", "4mb"], {"agent.hidden": 1024}, "Raise its maxmemory"),
        (["--min-replicas-to-write", "1"], {}, "refuses: NOREPLICAS"),
    ],
)
def test_a_redis_that_cannot_carry_the_run_is_refused_at_the_start(options, settings, cause, need, tmp_path):
    need("redis-server")
    server = Redis(tmp_path, options=[free_port() if word == "PORT" else word for word in options])
    try:
        with pytest.raises(rainbowx.RainbowxError, match=cause):
            rainbowx.train("CartPole-v1", out="run", redis=server.url, settings=settings)
    finally:
        server.kill()
    assert not Path("run").exists()


def test_any_password_works_and_none_is_printed(need, tmp_path):
    need("redis-server")
    server = Redis(tmp_path, password="12/se?cr#e@t:x")
    try:
        require_reachable(server.url)
        for url in (server.url.replace("12/", "13/"), f"redis://127.0.0.1:{server.port}?password=se@cr"):
            with pytest.raises(rainbowx.RainbowxError, match=rf"^Redis at redis://127.0.0.1:{server.port} refuses"):
                require_reachable(url)
    finally:
        server.kill()


def test_the_same_command_resumes_when_asked_to():
    first = quick_train("toys:Bandit", "run", 300, resume=True)
    assert quick_train("toys:Bandit", "run", 300, resume=True).summary == first.summary
    assert quick_train("toys:Bandit", "run", 600, resume=True).restored_transitions == first.env_steps
    with pytest.raises(rainbowx.RainbowxError, match=r"run\.seed is 0"):
        quick_train("toys:Bandit", "run", 900, resume=True, seed=1)


def test_read_only_and_full_disks(spawn, tmp_path):
    if not can_make_namespaces():
        pytest.skip("mounting needs root")
    quick_train("toys:Bandit", "done", 300)
    script = f"""
        for folder in done {ROOT} home; do
            mkdir -p $folder; mount --bind $folder $folder; mount -o remount,ro,bind $folder
        done
        mkdir small; mount -t tmpfs -o size=2m none small; cat /dev/zero > small/filler
        export HOME=$PWD/home XDG_CACHE_HOME= NUMBA_CACHE_DIR=
        "$@" resume done --steps 600 --serial
        "$@" train toys:Bandit --out small/run --serial
        rm small/filler
        "$@" train toys:Bandit --out small/run --serial --steps 1100
    """
    output = spawn("unshare", "--mount", "sh", "-c", script, "sh", *RAINBOWX).succeeds()
    assert "Traceback" not in output and "Read-only file system. To train from it, copy it" in output
    assert "No space left on device" in output and "Reached the limit" in output


def test_a_log_keeps_its_newest_output_within_a_cap(monkeypatch):
    monkeypatch.setattr(process, "LOG_BYTES", 1000)
    log = Path("actor-0.log")
    with log.open("ab", buffering=0) as writer:
        for number in range(2000):
            writer.write(b"line %04d\n" % number)
            process.cap_log(log)
    kept = Path("actor-0.previous.log").read_text() + log.read_text()
    assert 1000 <= len(kept) <= 2000 and kept.split()[1::2] == [str(n) for n in range(2000 - len(kept) // 10, 2000)]


@pytest.mark.parametrize(
    "files",
    [
        {
            "memory.max": "9000",
            "memory.current": "7000",
            "memory.stat": "anon 5500\nactive_file 500\ninactive_file 1000",
        },
        {
            "memory/memory.limit_in_bytes": "9000",
            "memory/memory.usage_in_bytes": "7000",
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 1500",
        },
    ],
)
def test_a_containers_free_memory_is_its_limit_less_its_use(files, monkeypatch, tmp_path):
    Path("memory").mkdir()
    for name, text in files.items():
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    assert machine.available_memory() == 3500
