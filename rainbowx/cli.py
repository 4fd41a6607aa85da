"""The command line. Each command imports what it needs, so that help and typing mistakes answer at once."""

import gc
import inspect
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from rainbowx import api
from rainbowx.launch.output import forgive_lost_output
from rainbowx.options import file_settings, redis_url, resume_from, train_from, typed_settings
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
Assignments = Annotated[list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="One setting. Repeatable.")]
Device = Annotated[str | None, Option(metavar="cpu|cuda[:N]", help="The learner's. By default, a GPU if there is one.")]
Steps = Annotated[int | None, Option(parser=_count, metavar="N", help="End at this many agent steps in all.")]
Redis = Annotated[str | None, Option(metavar="URL", help="Use this Redis or Valkey server as the transport.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster; 'auto' finds a local one.")]
Port = Annotated[int | None, Option(metavar="N", min=0, max=65535, help="The dashboard's. By default, from 8765 up.")]
Weights = Annotated[
    str, Option(metavar="best|latest|STEP", help="The best evaluated, the last checkpoint's, or those kept for a step.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
RoleRedis = Annotated[str | None, Option(metavar="URL", help="The run's Redis or Valkey. By default, RAINBOWX_REDIS.")]
RunName = Annotated[str | None, Option("--run", metavar="NAME", help="Which run, if the server has several.")]

# How the keyword parameters of `api.train` and `api.resume` are typed. One that is not here is for Python only.
_FORMS = {
    "agent": Annotated[str | None, Option(metavar="NAME", help="rainbow (default), dqn, c51, apex and others.")],
    "preset": Annotated[str | None, Option(metavar="NAME", help="By default, the one that suits the environment.")],
    "config": Annotated[Path | None, Option(metavar="FILE.toml", help="A settings file.")],
    "settings": Assignments,
    "out": Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default, a new one under runs/.")],
    "resume": Annotated[bool, Option("--resume", help="If --out already holds this run, continue it.")],
    "start_from": Annotated[Path | None, Option("--from", metavar="RUN", help="Start with this run's best weights.")],
    "eval_env": Annotated[
        str | None, Option(metavar="ENV", help="Evaluate on this, in place of the one for training.")
    ],
    "callbacks": Annotated[
        list[str] | None, Option("--callback", metavar="MODULE:FUNCTION", help="Is shown the progress. Repeatable.")
    ],
    "seed": Annotated[int | None, Option(metavar="N", help="Every random stream derives from this.")],
    "actors": Annotated[int | None, Option(metavar="N", help="Actor processes.")],
    "device": Device,
    "steps": Steps,
    "minutes": Annotated[float | None, Option(metavar="M", help="End after this many minutes.")],
    "until_return": Annotated[float | None, Option(metavar="R", help="End when evaluation confirms this mean return.")],
    "serial": Annotated[bool, Option("--serial", help="Run every role in one process, reproducibly.")],
    "redis": Annotated[str | None, Option(metavar="URL", help="A Redis or Valkey server. By default, RAINBOWX_REDIS.")],
    "ray": Ray,
    "port": Port,
}


def _options_of(function: Callable, without: tuple[str, ...] = ()) -> Callable[[Callable], Callable]:
    """Gives a command the function's options, after its own parameters and in place of its `**options`."""

    def decorate(command: Any) -> Callable:
        own = [each for each in inspect.signature(command).parameters.values() if each.kind is not each.VAR_KEYWORD]
        taken = [
            each.replace(annotation=_FORMS[name])
            for name, each in inspect.signature(function).parameters.items()
            if name in _FORMS and name not in without
        ]
        command.__signature__ = inspect.Signature(own + taken)
        return command

    return decorate


def _parsed(assignments: list[str] | None) -> dict[str, Any]:
    from rainbowx.prepare.asked import parse_assignments

    return parse_assignments(assignments or [])


def _required(redis: str | None) -> str:
    if url := redis_url(redis):
        return url
    raise RainbowxError("Name the run's Redis, with --redis URL or in RAINBOWX_REDIS.")


def _process_start() -> float:
    """On the monotonic clock. Until a command begins, the process has done nothing but compute."""
    return time.monotonic() - time.process_time()


@app.command()
@_options_of(api.train)
def train(env: Env = None, **options: Any) -> None:
    """Train an agent. The first limit reached ends the run; Ctrl-C saves and exits."""
    train_from(options | {"env": env, "settings": _parsed(options["settings"])}, _process_start())


@app.command()
@_options_of(api.resume, without=("eval_env",))
def resume(folder: Folder, **options: Any) -> None:
    """Continue a run, with its replay. Limits given here replace the earlier ones."""
    resume_from(options | {"folder": folder, "settings": _parsed(options["settings"])}, _process_start())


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
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, or one file of weights.")],
    onnx: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    weights: Weights = "best",
) -> None:
    """Write a run's policy as an ONNX model, preprocessing included."""
    from rainbowx.export import export_onnx

    names = export_onnx(folder, onnx, weights)
    print(f"Wrote {onnx}: {', '.join(names)} → q_values{', next_state' if 'state' in names else ''}")


@app.command()
def dashboard(
    folders: Annotated[list[Path] | None, Argument(metavar="[DIR]...", help="Run folders to overlay.")] = None,
    redis: Annotated[str | None, Option(metavar="URL", help="Attach to the runs on this server.")] = None,
    port: Port = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="To listen on. The page has no login.")] = "127.0.0.1",
) -> None:
    """Serve the dashboard for run folders, or for the live runs on a Redis server."""
    from rainbowx.watch import watch

    watch(folders or [], redis if folders else redis_url(redis), port, host)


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
    from rainbowx.prepare.run import lasting_path
    from rainbowx.study import grid, run_study
    from rainbowx_core.imports import search_folders
    from rainbowx_dashboard.reports.report import write_report

    search_folders(os.getcwd())
    plan = grid.read_study(name)
    plan.environments, plan.seeds, plan.serial = envs or plan.environments, seeds or plan.seeds, plan.serial and not ray
    cells = grid.cells(plan, typed_settings({"settings": _parsed(assignments), "steps": steps}))
    out = lasting_path(out or Path("runs", f"study-{Path(name).stem}"))
    if run_study(cells, out, jobs, ray):
        print(write_report([out / cell.name for cell in cells], out))


@app.command()
@_options_of(api.train, without=("resume", "actors", "serial", "redis", "ray", "port"))
def learner(env: Env = None, redis: RoleRedis = None, **options: Any) -> None:
    """Run the learner, which also coordinates. It resumes --out if that holds a run."""
    from rainbowx.launch.single_role import lead, settings_variable

    options["env"] = env or os.environ.get("RAINBOWX_ENV") or None
    options["settings"] = _parsed([*settings_variable(), *(options["settings"] or [])])
    lead(_required(redis), file_settings(options), typed_settings(options), options["out"], _process_start())


@app.command()
def actor(redis: RoleRedis = None, run: RunName = None, actors: Annotated[int, Option(metavar="N", min=1)] = 1) -> None:
    """Add actors to a run."""
    from rainbowx.launch.single_role import join

    join("actor", _required(redis), run, actors)


@app.command()
def replay(redis: RoleRedis = None, run: RunName = None) -> None:
    """Run the replay service of a run."""
    from rainbowx.launch.single_role import join

    join("replay", _required(redis), run)


@app.command()
def evaluator(redis: RoleRedis = None, run: RunName = None) -> None:
    """Run the evaluator of a run."""
    from rainbowx.launch.single_role import join

    join("evaluator", _required(redis), run)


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

    typed = typed_settings({"settings": _parsed(assignments), "env": env, "device": device})
    figures = measure(part, typed, seconds, redis)
    lines = (
        f"{name:32}{value:,.1f}" if isinstance(value, float) else f"{name:32}{value}" for name, value in figures.items()
    )
    print(json.dumps(figures) if as_json else "\n".join(lines))


def main() -> None:
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # whatever wants more threads asks for them
        os.environ[variable] = "1"
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # rendering is to arrays, never to a window
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.argv[1:2] not in (["eval"], ["bench"]):  # what those print is their result
        forgive_lost_output()
    try:
        app(prog_name="rainbowx")
    except (RainbowxError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # or the exit spends a second or two on looking for garbage among torch's objects
