"""A new run that starts from another's weights. They become its first checkpoint, so all else treats it as usual."""

from pathlib import Path

import torch
from msgspec.structs import replace

from rainbowx.prepare.asked import Values, flatten
from rainbowx.saved import read_saved
from rainbowx_agent.process_state import OwnGenerators, plain_torch
from rainbowx_agent.weights import decode
from rainbowx_core.errors import RainbowxError
from rainbowx_core.presets import AGENTS
from rainbowx_core.run_folder import RunFolder
from rainbowx_core.settings import NETWORK_KEYS, Settings
from rainbowx_core.spec import Leaf, Spec
from rainbowx_learner import checkpoint
from rainbowx_learner.update import Update


class WarmStart:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.import_folders = self.folder.read_start()[1].import_folders
        self.saved = read_saved(path)

    @property
    def note(self) -> str:
        origin = self.saved.origin
        return f"It starts from the {origin['weights']} weights of {self.folder.path}, of step {origin['env_steps']:,}."

    def inherited(self, asked: Values) -> Values:
        """The preset, the agent and its inputs, to go beneath what is `asked`. Schedules go on where they were."""
        settings, steps = self.saved.settings, self.saved.origin["env_steps"]
        agent = settings.agent
        values = {
            key: value
            for key, value in flatten(settings.to_tables()).items()
            if key.startswith("agent.") or key in ("run.preset", *NETWORK_KEYS)
        }
        values["agent.gamma_steps"] = 0 if "agent.gamma" in asked else max(0, agent.gamma_steps - steps)
        if values["agent.gamma_steps"] and agent.gamma > agent.first_gamma:
            values["agent.first_gamma"] = agent.gamma_at(steps)
        values["agent.epsilon_steps"] = max(1, agent.epsilon_steps - steps)
        if asked.get("agent.name", agent.name) != agent.name:
            switches = {key for entry in AGENTS.values() for key in entry} - {"agent.distribution"}
            values = {key: value for key, value in values.items() if key not in switches}
        return values

    def first_checkpoint(self, settings: Settings, spec: Spec) -> bytes:
        """Refuses a run that the weights do not fit."""
        self._require_same_spaces(spec)
        theirs, ours = (flatten(each.to_tables()) for each in (self.saved.settings, settings))
        for key in NETWORK_KEYS:
            if key in theirs and key in ours and theirs[key] != ours[key]:
                raise RainbowxError(
                    f"The weights of {self.folder.path} need {key} to be {theirs[key]!r}, not {ours[key]!r}."
                )
        if settings.agent.torso != self.saved.settings.agent.torso:
            raise RainbowxError(f"The weights of {self.folder.path} are for another agent.torso.")
        with OwnGenerators(), plain_torch():
            update = Update(settings, spec, torch.device("cpu"))
            try:
                for network in update.networks.values():
                    network.load_state_dict(self.saved.tensors)
            except RuntimeError as error:
                raise RainbowxError(f"The weights of {self.folder.path} do not fit this network. {error}") from error
            if data := self.folder.read_checkpoint(warn=lambda text: None):
                theirs = decode(data, self.saved.settings.agent)
                for name, tensor in update.state().items():
                    if name.startswith("statistics."):
                        tensor.copy_(theirs[name])
            return checkpoint.dump(update, updates=0, env_steps=0)

    def _require_same_spaces(self, spec: Spec) -> None:
        known = self.saved.spec
        if spec.branches.sizes.tolist() != known.branches.sizes.tolist():
            theirs, ours = (" × ".join(map(str, each.branches.sizes)) for each in (known, spec))
            raise RainbowxError(f"The weights of {self.folder.path} are for {theirs} actions, and there are {ours}.")
        if [replace(leaf, declared=None) for leaf in spec.leaves] != [
            replace(leaf, declared=None) for leaf in known.leaves
        ]:
            raise RainbowxError(
                f"The weights of {self.folder.path} are for {', '.join(map(_describe, known.leaves))}, "
                f"and the environment gives {', '.join(map(_describe, spec.leaves))}."
            )


def _describe(leaf: Leaf) -> str:
    if leaf.kind == "category":
        return f"{leaf.name} with {sum(leaf.counts):,} values from {min(leaf.starts)}"
    return f"{leaf.name} of shape {leaf.shape} in {leaf.dtype}"
