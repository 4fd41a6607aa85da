"""Plays one episode for people to watch."""

import io
from collections.abc import Callable, Iterator

import numpy as np

from rainbowx_actors.envs.atari import AtariVector
from rainbowx_actors.envs.copies import Copies
from rainbowx_actors.envs.source import AtariGame, Source
from rainbowx_actors.envs.step import Vector
from rainbowx_actors.envs.vector import make_vector
from rainbowx_actors.episodes import Episodes, play
from rainbowx_agent.acting import ActingPolicy
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.pulse import Call
from rainbowx_core.settings import Settings

Picture = Callable[[], np.ndarray]  # draws [height, width, 3] uint8, which may be slow
CLIP_PICTURES = 300
CLIP_SIDE = 320


class Film:
    """One environment, and a way to see it."""

    def __init__(self, source: Source, policy: ActingPolicy, settings: Settings) -> None:
        self.policy = policy
        self.settings = settings
        self.played = Episodes()
        self.envs: Vector
        self.twin: AtariVector | None = None
        if isinstance(source, AtariGame):
            # The agent's frames are small and grey, so a twin in colour gets the same seed and actions.
            self.envs = AtariVector(source, 1)
            self.twin = AtariVector(source, 1, grayscale=False, img_height=210, img_width=160)
            self.fps = 15.0
        else:
            self.envs = make_vector(source, 1, np.random.default_rng(0), policy.spec, **source.rendering_arguments())
            if not isinstance(self.envs, Copies):
                self.envs.close()
                raise RainbowxError("A vector environment cannot be filmed. Pass a function that makes a single one.")
            self.fps = float(self.envs.envs[0].metadata.get("render_fps") or 15)

    def play(self, seed: int) -> Iterator[Picture]:
        """Yields before each step. The score is then in `played`."""
        screen = self.twin.reset(np.random.default_rng(seed)) if self.twin else None
        for actions in play(self.policy, self.envs, self.settings, 1, np.random.default_rng(seed), self.played):
            if self.twin:
                yield lambda screen=screen: screen.reshape(210, 160, 3)  # type: ignore[misc]
                screen = self.twin.step(actions).frames
            else:
                yield self._render

    def close(self) -> None:
        self.envs.close()
        if self.twin:
            self.twin.close()

    def _render(self) -> np.ndarray:
        assert isinstance(self.envs, Copies)
        self.envs.source.pulse.beat(Call.RENDER)
        with blame("Rendering the environment"):
            picture = np.asarray(self.envs.envs[0].render())
        if picture.ndim != 3 or picture.shape[2] < 3:
            raise RainbowxError("The environment cannot be filmed: render() must give an array [height, width, 3].")
        return (picture[..., :3] * 255 if picture.dtype.kind == "f" else picture[..., :3]).astype(np.uint8)


def record_clip(film: Film, seed: int, steps: float) -> tuple[bytes, float]:
    """A small GIF of an episode of about `steps` steps, sped up to fit, and its score."""
    from PIL import Image

    stride = max(1, round(steps / CLIP_PICTURES), round(film.fps / 25))
    images: list[Image.Image] = []
    for step, picture in enumerate(film.play(seed)):
        if step % stride == 0:
            image = Image.fromarray(picture())
            image = image.reduce(-(-max(image.size) // CLIP_SIDE))
            images.append(image.quantize(64, Image.Quantize.FASTOCTREE))
            if len(images) == 2 * CLIP_PICTURES:
                images, stride = images[::2], stride * 2
    gif = io.BytesIO()
    milliseconds = max(40, 1000 / film.fps)
    images[0].save(gif, "GIF", save_all=True, append_images=images[1:], duration=milliseconds, loop=0, optimize=False)
    return gif.getvalue(), film.played.mean
