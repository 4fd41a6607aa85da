"""The command line. Each command imports what it needs, so that help and typing mistakes answer at once."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from rainbowx_core.errors import RainbowxError

app = typer.Typer(
    help="Rainbow DQN, trained the Ape-X way.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _count(text: str) -> int:
    """1000000, 1_000_000 and 1e6 alike."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


Env = Annotated[str | None, Argument(help="A Gymnasium id, module:Name-v0, or an Atari game such as pong.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Agent = Annotated[str | None, Option(metavar="NAME", help="rainbow (default), dqn, c51, apex and others.")]
Preset = Annotated[str | None, Option(metavar="NAME", help="By default, the one that suits the environment.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="A settings file.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="One setting. Repeatable.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default, a new one under runs/.")]
Seed = Annotated[int | None, Option(metavar="N", help="Every random stream derives from this.")]
Actors = Annotated[int | None, Option(metavar="N", help="Actor processes.")]
Device = Annotated[str | None, Option(metavar="cpu|cuda[:N]", help="The learner's. By default, a GPU if there is one.")]
Steps = Annotated[int | None, Option(parser=_count, metavar="N", help="End at this many agent steps in all.")]
Minutes = Annotated[float | None, Option(metavar="M", help="End after this many minutes.")]
UntilReturn = Annotated[float | None, Option(metavar="R", help="End when evaluation confirms this mean return.")]
Serial = Annotated[bool, Option("--serial", help="Run every role in one process, reproducibly.")]
Redis = Annotated[str | None, Option(metavar="URL", help="Use this Redis or Valkey server as the transport.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster; 'auto' finds a local one.")]
Port = Annotated[int | None, Option(metavar="N", min=0, max=65535, help="The dashboard's. By default, from 8765 up.")]
Weights = Annotated[Literal["best", "latest"], Option(help="The best evaluated weights, or the last checkpoint's.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
RoleRedis = Annotated[str, Option(metavar="URL", envvar="RAINBOWX_REDIS", help="The run's Redis or Valkey server.")]
RunName = Annotated[str | None, Option("--run", metavar="NAME", help="Which run, if the server has several.")]


def _process_start() -> float:
    """On the monotonic clock. Until a command begins, the process has done nothing but compute."""
    return time.monotonic() - time.process_time()


@app.command()
def train(
    env: Env = None,
    agent: Agent = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
    out: Out = None,
    seed: Seed = None,
    actors: Actors = None,
    device: Device = None,
    steps: Steps = None,
    minutes: Minutes = None,
    until_return: UntilReturn = None,
    serial: Serial = False,
    redis: Redis = None,
    ray: Ray = None,
    port: Port = None,
) -> None:
    """Train an agent. The first limit reached ends the run; Ctrl-C saves and exits."""
    from rainbowx import api
    from rainbowx.launch import execute as launch
    from rainbowx.prepare import asked as configure

    typed = configure.parse_assignments(assignments or [])
    typed |= api.options(
        env=env,
        agent=agent,
        preset=preset,
        seed=seed,
        actors=actors,
        device=device,
        steps=steps,
        minutes=minutes,
        until_return=until_return,
    )
    api.start(config, typed, out, launch.Launch(serial, redis, ray, port), _process_start())


@app.command()
def resume(
    folder: Folder,
    actors: Actors = None,
    device: Device = None,
    steps: Steps = None,
    minutes: Minutes = None,
    until_return: UntilReturn = None,
    serial: Serial = False,
    redis: Redis = None,
    ray: Ray = None,
    port: Port = None,
) -> None:
    """Continue a run, with its replay. Limits given here replace the earlier ones."""
    from rainbowx import api
    from rainbowx.launch import execute as launch

    typed = api.options(actors=actors, device=device, steps=steps, minutes=minutes, until_return=until_return)
    api.resume_run(folder, typed, launch.Launch(serial, redis, ray, port), _process_start())


@app.command("eval")
def evaluate(
    folder: Folder,
    episodes: Annotated[int | None, Option(metavar="N", min=1, help="By default, eval.confirm_episodes.")] = None,
    as_json: Json = False,
    video: Annotated[Path | None, Option(metavar="FILE", help="Also film one episode: .mp4, .webm or .gif.")] = None,
    weights: Weights = "best",
    seed: Annotated[int, Option(metavar="N", min=0, help="For the episodes.")] = 0,
) -> None:
    """Score a run on whole episodes."""
    from contextlib import redirect_stdout

    from rainbowx import evaluation
    from rainbowx_dashboard.live.status import describe_score

    with redirect_stdout(sys.stderr):  # an environment may print
        score = evaluation.evaluate(folder, episodes=episodes, weights=weights, seed=seed, video=video)
    print(json.dumps(score) if as_json else describe_score(score))


@app.command()
def export(
    folder: Folder, onnx: Annotated[Path, Option(metavar="FILE", help="The file to write.")], weights: Weights = "best"
) -> None:
    """Write a run's policy as an ONNX model, preprocessing included."""
    from rainbowx.export import export_onnx

    print(f"Wrote {onnx}: {', '.join(export_onnx(folder, onnx, weights))} → q_values")


@app.command()
def dashboard(
    folders: Annotated[list[Path] | None, Argument(metavar="[DIR]...", help="Run folders to overlay.")] = None,
    redis: Annotated[str | None, Option(metavar="URL", help="Attach to the runs on this server.")] = None,
    port: Port = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="To listen on. The page has no login.")] = "127.0.0.1",
) -> None:
    """Serve the dashboard for run folders, or for the live runs on a Redis server."""
    from rainbowx.watch import watch

    watch(folders or [], redis or (None if folders else os.environ.get("RAINBOWX_REDIS")), port, host)


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Run folders, or folders that hold them.")],
    out: Annotated[Path, Option(metavar="PATH", help="An .html file, or a folder.")] = Path("report"),
) -> None:
    """Write learning curves and a score table across runs and seeds."""
    from rainbowx_dashboard.reports.report import write_report

    print(write_report(folders, out))


@app.command()
def study(
    name: Annotated[str, Argument(metavar="STUDY", help="A study's file, or the name of one that is shipped.")],
    envs: Annotated[list[str] | None, Option("--env", metavar="ENV", help="In place of its own. Repeatable.")] = None,
    seeds: Annotated[int | None, Option(metavar="N", min=1, help="In place of its own.")] = None,
    steps: Steps = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default, under runs/ by the study's name.")] = None,
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Runs at a time: 1, or if serial, the cores.")] = None,
    ray: Ray = None,
) -> None:
    """Train a grid of environments, agents and seeds, and report. Started again, it skips finished runs."""
    from rainbowx import api
    from rainbowx.prepare import asked as configure
    from rainbowx.prepare import run
    from rainbowx.study import grid, run_study
    from rainbowx_core.imports import search_folders
    from rainbowx_dashboard.reports.report import write_report

    search_folders(os.getcwd())
    plan = grid.read_study(name)
    plan.environments, plan.seeds, plan.serial = envs or plan.environments, seeds or plan.seeds, plan.serial and not ray
    cells = grid.cells(plan, configure.parse_assignments(assignments or []) | api.options(steps=steps))
    out = run.lasting_path(out or Path("runs", f"study-{Path(name).stem}"))
    if run_study(cells, out, jobs, ray):
        print(write_report([out / cell.name for cell in cells], out))


@app.command()
def learner(
    redis: RoleRedis,
    env: Env = None,
    agent: Agent = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
    out: Out = None,
    seed: Seed = None,
    device: Device = None,
    steps: Steps = None,
    minutes: Minutes = None,
    until_return: UntilReturn = None,
) -> None:
    """Run the learner, which also coordinates. It resumes --out if that holds a run."""
    from rainbowx import api
    from rainbowx.launch import single_role
    from rainbowx.prepare import asked as configure

    typed = configure.parse_assignments([*single_role.settings_variable(), *(assignments or [])])
    env = env or os.environ.get("RAINBOWX_ENV") or None
    typed |= api.options(
        env=env,
        agent=agent,
        preset=preset,
        seed=seed,
        device=device,
        steps=steps,
        minutes=minutes,
        until_return=until_return,
    )
    single_role.lead(redis, config, typed, out, _process_start())


@app.command()
def actor(redis: RoleRedis, run: RunName = None, actors: Annotated[int, Option(metavar="N", min=1)] = 1) -> None:
    """Add actors to a run."""
    from rainbowx.launch.single_role import join

    join("actor", redis, run, actors)


@app.command()
def replay(redis: RoleRedis, run: RunName = None) -> None:
    """Run the replay service of a run."""
    from rainbowx.launch.single_role import join

    join("replay", redis, run)


@app.command()
def evaluator(redis: RoleRedis, run: RunName = None) -> None:
    """Run the evaluator of a run."""
    from rainbowx.launch.single_role import join

    join("evaluator", redis, run)


@app.command()
def bench(
    part: Annotated[Literal["replay", "actor", "learner", "pipeline"], Argument(help="What to time.")],
    env: Annotated[str, Option("--env", metavar="ENV", help="As for train.")] = "pong",
    assignments: Assignments = None,
    device: Device = None,
    seconds: Annotated[float, Option(metavar="S", min=0.1, help="To time each figure for.")] = 10,
    redis: Redis = None,
    as_json: Json = False,
) -> None:
    """Measure the throughput of one part, or of the whole."""
    from rainbowx.bench import measure
    from rainbowx.prepare import asked as configure

    typed = configure.parse_assignments(assignments or []) | {"env.id": env}
    figures = measure(part, typed | ({"learner.device": device} if device else {}), seconds, redis)
    lines = (
        f"{name:32}{value:,.1f}" if isinstance(value, float) else f"{name:32}{value}" for name, value in figures.items()
    )
    print(json.dumps(figures) if as_json else "\n".join(lines))


def main() -> None:
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # whatever wants more threads asks for them
        os.environ[variable] = "1"
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # rendering is to arrays, never to a window
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        app(prog_name="rainbowx")
    except RainbowxError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
