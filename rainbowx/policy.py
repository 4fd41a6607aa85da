"""A trained agent, to use without the rest of the system."""

import os
import sys
from typing import Any, Literal

import numpy as np
import torch

from rainbowx_agent.acting import ActingPolicy
from rainbowx_agent.process_state import OwnGenerators
from rainbowx_agent.weights import decode
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import search_folders
from rainbowx_core.run_folder import RunFolder, read_metadata
from rainbowx_core.settings import Settings
from rainbowx_core.spec import MASK, FrameBuffer

Which = Literal["best", "latest"]


class Policy:
    """Greedy, with the noise off. It keeps no state between calls.

    With `env.frame_stack` above 1, each array of an observation has the stack as its first axis, oldest first,
    as Gymnasium's FrameStackObservation gives it.
    """

    def __init__(self, acting: ActingPolicy, settings: Settings, origin: dict[str, Any]) -> None:
        self.acting = acting
        self.settings = settings
        self.origin = origin  # which weights these are, and from when in the run

    def q_values(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        """One value per action, in order. An action that `action_mask` forbids gets -inf."""
        spec = self.acting.spec
        buffer = FrameBuffer(spec, self.acting.frame_stack)
        buffer.write(0 if len(buffer.frames) == 1 else slice(None), observation)
        buffer.check()
        if action_mask is None and spec.mask_source == "observation":
            action_mask = observation[MASK]
        legal = None if action_mask is None else torch.from_numpy(spec.read_mask(action_mask))
        with torch.inference_mode():
            leaves = [torch.from_numpy(column[None]) for _, column in buffer.columns]
            return self.acting.evaluate(leaves, legal)[1][0].numpy()

    def act(self, observation: Any, action_mask: Any = None) -> int:
        """An element of the environment's action space. A mask that is part of the observation need not be given."""
        spec = self.acting.spec
        if action_mask is None and spec.masked and spec.mask_source != "observation":
            raise RainbowxError(f"This agent was trained with masks: call act(observation, {spec.mask_name}).")
        return int(self.q_values(observation, action_mask).argmax()) + spec.action_start


def load(folder: str | os.PathLike[str], weights: Which = "best") -> Policy:
    """The best evaluated weights of a run, or those of its latest checkpoint if asked or if none were evaluated."""
    if weights not in ("best", "latest"):
        raise RainbowxError(f"The weights are 'best' or 'latest', not '{weights}'.")
    run = RunFolder(os.path.expanduser(folder))
    settings, manifest = run.read_start()
    search_folders(os.getcwd(), *manifest.import_folders)
    if weights == "best" and run.best.exists():
        try:
            counts: Any = read_metadata(run.best)
        except RainbowxError as error:
            raise RainbowxError(f"{error}. The latest weights may be whole: ask for those.") from error
        tensors = decode(run.best.read_bytes(), settings.agent)
    else:
        data = run.read_checkpoint(warn=lambda text: print(text, file=sys.stderr))
        if not data:
            raise RainbowxError(f"{run.path} has no weights yet.")
        weights, counts = "latest", decode(data, settings.agent)
        tensors = {name.removeprefix("online."): counts[name] for name in counts if name.startswith("online.")}
    with OwnGenerators():
        acting = ActingPolicy(settings, manifest.spec)
    try:
        acting.network.load_state_dict(tensors)
    except RuntimeError as error:
        raise RainbowxError(f"The weights in {run.path} do not fit its config.toml. {error}") from error
    return Policy(acting, settings, {"weights": weights} | {key: int(counts[key]) for key in ("env_steps", "updates")})
