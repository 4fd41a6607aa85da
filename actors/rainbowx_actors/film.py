"""Plays one episode for people to watch."""

import io
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import numpy as np

from rainbowx_actors.envs.source import AtariGame, Source
from rainbowx_actors.envs.vector import AtariVector, GymVector
from rainbowx_actors.episodes import Episodes, play
from rainbowx_agent.acting import ActingPolicy
from rainbowx_core.errors import RainbowxError, blame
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
        self.envs: AtariVector | GymVector
        self.twin: AtariVector | None = None
        if isinstance(source, AtariGame):
            # The agent's frames are small and grey, so a twin in colour gets the same seed and actions.
            self.envs = AtariVector(source, 1)
            self.twin = AtariVector(source, 1, grayscale=False, img_height=210, img_width=160)
            self.fps = 15.0
        else:
            self.envs = GymVector(source, 1, np.random.default_rng(0), policy.spec, **source.rendering_arguments())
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
        assert isinstance(self.envs, GymVector)
        with blame("Rendering the environment"):
            picture = np.asarray(self.envs.envs[0].render())
        if picture.ndim != 3 or picture.shape[2] < 3:
            raise RainbowxError("The environment cannot be filmed: render() must give an array [height, width, 3].")
        return (picture[..., :3] * 255 if picture.dtype.kind == "f" else picture[..., :3]).astype(np.uint8)


def record_clip(film: Film, seed: int, steps: float) -> Generator[bool, None, tuple[bytes, float]]:
    """A small GIF of an episode of about `steps` steps, sped up to fit, and its score. Yields at each step."""
    from PIL import Image

    stride = max(1, round(steps / CLIP_PICTURES), round(film.fps / 25))
    images: list[Image.Image] = []
    with closing(film):
        for step, picture in enumerate(film.play(seed)):
            if step % stride == 0:
                image = Image.fromarray(picture())
                image = image.reduce(-(-max(image.size) // CLIP_SIDE))
                images.append(image.quantize(64, Image.Quantize.FASTOCTREE))
                if len(images) == 2 * CLIP_PICTURES:
                    images, stride = images[::2], stride * 2
            yield True
    gif = io.BytesIO()
    milliseconds = max(40, 1000 / film.fps)
    images[0].save(gif, "GIF", save_all=True, append_images=images[1:], duration=milliseconds, loop=0, optimize=False)
    return gif.getvalue(), film.played.mean
