"""Scores a saved run."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from rainbowx.policy import load
from rainbowx.prepare.asked import Values, revise
from rainbowx.saved import Which
from rainbowx_actors.envs.probe import Probe, survey
from rainbowx_actors.envs.source import AtariGame, find_source
from rainbowx_actors.envs.vector import make_vector
from rainbowx_actors.episodes import Episodes, play, side_by_side
from rainbowx_actors.film import Film
from rainbowx_agent.process_state import OwnGenerators
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import UNNAMED, name_of
from rainbowx_core.intervals import margin
from rainbowx_core.machine import cores
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.settings import KEYS, Settings
from rainbowx_dashboard.reports.published import human_normalised


def evaluate(
    folder: str | os.PathLike[str],
    *,
    episodes: int | None = None,
    weights: Which = "best",
    seed: int = 0,
    video: str | os.PathLike[str] | None = None,
    env: Callable[[], Any] | None = None,
) -> dict[str, Any]:
    """Play whole episodes, as `rainbowx eval --json` does. `env` makes the environment, in place of the run's.

    If the run holds an environment out, that is the one which is played or replaced.
    """
    if (episodes is not None and episodes < 1) or seed < 0:
        raise RainbowxError("There must be at least one episode, and the seed must not be negative.")
    if Path(folder).expanduser().is_file():
        raise RainbowxError(
            f"{os.fspath(folder)} is one file, which does not say how to make the environment. Give its run folder."
        )
    policy = load(folder, weights)
    acting, settings = policy.acting, policy.settings
    count = episodes or settings.eval.confirm_episodes
    played, rng = Episodes(), np.random.default_rng(seed)
    with OwnGenerators():
        source = find_source(settings.scored_env, env)
        with closing(make_vector(source, 1, np.random.default_rng(0), acting.spec)) as first:
            found = survey(source, first)
        del first  # it may hold what the next one needs
        if env:
            settings = _settings_for(env, found, settings, RunFolder(os.path.expanduser(folder)).read_start()[1].asked)
        if video:
            _write_video(Film(source, acting, settings), Path(video), seed)
        copies = side_by_side(
            min(count, max(settings.actor.envs, settings.eval.episodes)), settings, found.counts_resets
        )
        with closing(make_vector(source, copies, rng, acting.spec, cores())) as envs:
            for _ in play(acting, envs, settings, count, rng, played):
                pass
    spread = margin(played.returns, 0.975) if count > 1 else None
    return {
        "mean_return": played.mean,
        "confidence_interval": None if spread is None else [played.mean - spread, played.mean + spread],
        "human_normalised": human_normalised(source.rom, played.mean) if isinstance(source, AtariGame) else None,
        "episodes": count,
        "cut_short": played.cut_short,
        "returns": played.returns,
        "lengths": played.lengths,
        "info": played.info.means(),
        **policy.origin,
        "protocol": found.protocol(settings) | {"seed": seed},
    }


def _settings_for(env: Callable[[], Any], found: Probe, settings: Settings, asked: Values) -> Settings:
    """Another environment has its own name, and its own limit of steps unless the user has set one."""
    key = "eval.max_episode_steps"
    limit = found.max_episode_steps or max(settings.eval.max_episode_steps, KEYS[key].default)
    name = found.registered_id or UNNAMED if name_of(env) == UNNAMED else name_of(env)
    return revise(settings, {"eval.env" if settings.eval.env else "env.id": name, key: asked.get(key, limit)})


def _write_video(film: Film, path: Path, seed: int) -> None:
    try:
        import imageio_ffmpeg
    except ImportError:
        raise RainbowxError('Video needs an extra: pip install ".[video]"') from None
    codecs = {".mp4": ("libx264", "yuv420p"), ".webm": ("libvpx-vp9", "yuv420p"), ".gif": ("gif", "rgb8")}
    if path.suffix.lower() not in codecs:
        raise RainbowxError(f"The video's name must end in one of {', '.join(codecs)}.")
    codec, pixels = codecs[path.suffix.lower()]
    writer = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(film):
            for draw in film.play(seed):
                picture = draw()
                zoom = max(1, 320 // max(picture.shape))
                picture = picture.repeat(zoom, 0).repeat(zoom, 1)
                if writer is None:
                    path.write_bytes(b"")  # ffmpeg would not say why it cannot
                    size = picture.shape[1], picture.shape[0]
                    writer = imageio_ffmpeg.write_frames(
                        str(path.absolute()), size, "rgb24", pixels, film.fps, codec=codec, macro_block_size=2,
                        ffmpeg_log_level="error",
                    )  # fmt: skip
                    writer.send(None)
                writer.send(picture)
    except OSError as error:
        raise RainbowxError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        if writer:
            writer.close()
