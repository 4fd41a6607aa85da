"""Turns what environments observe into frames, with their masks."""

from collections.abc import Callable
from typing import Any

from gymnasium import Space
from msgspec.structs import replace

from rainbowx_actors.envs.spaces import describe
from rainbowx_core.errors import RainbowxError, blame
from rainbowx_core.frame_buffer import FrameBuffer
from rainbowx_core.settings import EnvSettings
from rainbowx_core.spec import MASK, Spec


def spec_of(observations: Space, actions: Space, settings: EnvSettings, known: Spec | None) -> Spec:
    """`known` is that of the run, if it has begun. Otherwise the masks are left for `with_masks`."""
    with blame("The environment"):
        described = describe(observations, actions, settings.wrappers)
    if known and replace(known, masked=False, mask_source="info") != described.binned(known.bins):
        raise RainbowxError("The environment's spaces differ from those that the run began with.")
    return known or described


def with_masks(spec: Spec, first_info: dict[str, Any], has_method: bool) -> Spec:
    """As Gymnasium's own environments give them, or PettingZoo's and RLlib's, or those written for sb3-contrib."""
    paths = [leaf.path for leaf in spec.leaves if leaf.path[:1] == (MASK,)]
    if MASK in first_info:
        spec = replace(spec, masked=True)
    elif (MASK,) in paths:
        spec = replace(spec, masked=True, mask_source="observation")
    elif has_method:
        spec = replace(spec, masked=True, mask_source="method")
    elif paths and spec.dimensions:
        raise RainbowxError(f"observation['{MASK}'] must be one array, with the dimensions' masks end to end.")
    if spec.masked and spec.bins:
        raise RainbowxError(f"The environment gives {spec.mask_name}, and a Box action has no values to mask.")
    return spec


class Frames:
    """Each environment's present frame, and the last of an episode that was truncated."""

    def __init__(self, spec: Spec, count: int, ask_for_mask: Callable[[int], Any]) -> None:
        self.spec = spec
        self.ask_for_mask = ask_for_mask
        self.now, self.final = FrameBuffer(spec, count), FrameBuffer(spec, count)

    def write(self, row: int, observation: Any, info: dict[str, Any], final: bool = False) -> None:
        buffer = self.final if final else self.now
        buffer.write(row, observation)
        if final:
            buffer.check(row)
        if not self.spec.masked:
            if MASK in info:
                raise RainbowxError(f"step() gives info['{MASK}'] but reset() does not. Both must.")
        elif self.spec.mask_source == "method":
            buffer.write_mask(row, self.ask_for_mask(row), final=final)
        else:
            buffer.write_mask(row, (info if self.spec.mask_source == "info" else observation).get(MASK), final=final)
