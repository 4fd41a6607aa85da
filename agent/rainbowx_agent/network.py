"""The Q-network of every agent."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from rainbowx_agent import weights
from rainbowx_agent.dense import Dense, LayerFunction
from rainbowx_agent.heads import Returns, make_head
from rainbowx_agent.inputs import make_input, split_leaves
from rainbowx_agent.memory import Memory, Past
from rainbowx_agent.process_state import plain_torch
from rainbowx_agent.torsos import make_torso
from rainbowx_core.imports import import_object
from rainbowx_core.settings import Precision, Settings
from rainbowx_core.spec import Spec

WIDE_LAYER = 200_000  # weights, from which a CPU gains more by bfloat16 than it spends converting

Draw = Sequence[LayerFunction]  # the dense layers, under one draw of the noise


def _computing_in(bf16: bool, tensor: Tensor) -> AbstractContextManager[object]:
    return torch.autocast(tensor.device.type, torch.bfloat16, cache_enabled=False) if bf16 else nullcontext()


class Network(nn.Module):
    """Maps observations to outputs [batch, actions, atoms], which its head gives a meaning.

    With several branches, each value of each has outputs, and an action's are the mean of its values'
    (Seyde et al. 2023, "Solving Continuous Control via Q-learning").
    """

    starts: Tensor  # of the branches

    def __init__(self, settings: Settings, spec: Spec) -> None:
        super().__init__()
        self.agent = settings.agent
        self.spec = spec
        if self.agent.torso:
            import_object(self.agent.torso)  # first, since its module may change torch's defaults
        self._build(settings)

    @plain_torch(gradients=True)
    def _build(self, settings: Settings) -> None:
        agent, spec = self.agent, self.spec
        self.input_modules = inputs = [make_input(leaf, settings) for leaf in spec.leaves]
        self.inputs = nn.ModuleList(inputs)
        self.torso = make_torso(agent, spec, [module.shape for module in inputs]).eval()
        with torch.no_grad():
            width = self.torso([torch.zeros(1, *module.shape) for module in inputs]).shape[1]
        self.memory = Memory(settings, spec, width) if agent.memory else None
        width += agent.memory_units if agent.memory else 0
        self.register_buffer("starts", torch.from_numpy(spec.branches.starts), persistent=False)
        self.head = make_head(settings, width)

        # The layers are [hidden,] advantages [, value]. Both streams' hidden units are one matrix.
        atoms = self.head.atoms_per_pass
        streams = [spec.actions * atoms, atoms] if agent.dueling else [spec.actions * atoms]
        sizes = [] if agent.linear else [(width, agent.hidden * len(streams))]
        sizes += [(width if agent.linear else agent.hidden, outputs) for outputs in streams]
        self.layers = [Dense(*size, agent.sigma0 if agent.noisy else None) for size in sizes]
        self.dense = nn.ModuleList(self.layers)
        self.output_layers = self.layers[-len(streams) :]
        if not agent.torso:
            self.to(memory_format=torch.channels_last)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.head.fitted.device

    def suits_bf16(self, precision: Precision) -> bool:
        """On the device that it is on now."""
        if precision != "auto":
            return precision == "bfloat16"
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        wide = self.spec.has_large_image or any(tensor.numel() >= WIDE_LAYER for tensor in self.parameters())
        return wide and torch.cpu._is_avx512_bf16_supported()

    def can_be_recorded(self, bf16: bool) -> bool:
        """Not with the user's torso, which may do anything, nor with numba's kernels, which torch does not see."""
        return self.device.type == "cpu" and not (self.agent.torso or bf16 or self.spec.has_large_image)

    def draw(self, generator: torch.Generator | None = None, bf16: bool = False) -> Draw:
        if not self.agent.noisy:
            return self.layers
        sizes = [size for layer in self.layers for size in layer.sizes]
        normal = torch.randn(sum(sizes), generator=generator, device=self.device)
        noise = normal.abs().sqrt_().copysign_(normal).split(sizes)
        drawn = []
        for number, layer in enumerate(self.layers):
            halved = bf16 and layer not in self.output_layers
            wide = self.spec.has_large_image and layer.weight.numel() >= WIDE_LAYER  # and so never recorded
            dtype, fused = torch.bfloat16 if halved else torch.float32, (halved or wide) and layer.weight.is_cpu
            drawn.append(layer.perturbed(noise[2 * number], noise[2 * number + 1], dtype, fused))
        return drawn

    def prepare(self, leaves: Sequence[Tensor], bf16: bool = False) -> list[Tensor]:
        """From [batch, stack, *shape] observations to inputs, which any number of passes may share."""
        with _computing_in(bf16, leaves[0]):
            return [module(leaf) for module, leaf in zip(self.input_modules, leaves, strict=True)]

    def prepare_frames(self, stacks: Tensor, bf16: bool = False) -> list[Tensor]:
        """`stacks` is uint8 [batch, stack, frame_bytes]."""
        return self.prepare(split_leaves(self.spec, stacks), bf16)

    def forward(
        self, inputs: list[Tensor], layers: Draw | None = None, bf16: bool = False, levels: Tensor | None = None
    ) -> Tensor:
        """For an agent without memory."""
        return self.outputs(self.features(inputs, bf16), layers, bf16, levels)

    def features(self, inputs: list[Tensor], bf16: bool = False, past: Past | None = None) -> Tensor:
        """What the noise has no part in. With memory, the last columns are the state after each frame."""
        with _computing_in(bf16, inputs[0]):
            features = self.torso(inputs)
            if self.agent.layer_norm and not self.agent.linear:
                features = layer_norm(features, features.shape[1:])
            return torch.cat([features, self.memory(features, past)], 1) if self.memory else features

    def outputs(
        self, features: Tensor, layers: Draw | None = None, bf16: bool = False, levels: Tensor | None = None
    ) -> Tensor:
        """Without `layers` the noise is off. Outputs are always float32."""
        agent, head, branches = self.agent, self.head, self.spec.branches
        layers = layers or self.layers
        with _computing_in(bf16, features):
            features = head.embed(features, levels)
            if not agent.linear:
                features, layers = layers[0](features).relu(), layers[1:]
        features = features.float()
        streams = features.chunk(2, 1) if agent.dueling and not agent.linear else (features, features)
        outputs = layers[0](streams[0]).view(-1, self.spec.actions, head.atoms_per_pass)
        if branches.count > 1:  # so that their mean starts and moves as widely as one branch would
            outputs = outputs * math.sqrt(branches.count)
        if not agent.dueling:
            return head.join_passes(outputs + head.baseline())
        value = (layers[1](streams[1]) + head.baseline())[:, None, None]
        outputs = branches.each(lambda group: (group + (value - group.mean(2, True))).flatten(1, 2), outputs, torch)
        return head.join_passes(outputs)

    def places(self, actions: Tensor) -> Tensor:
        """Where the values of [batch, branches] actions lie among the outputs."""
        return actions + self.starts if self.spec.branches.count > 1 else actions

    def select(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """[batch, actions, atoms] at [batch, branches] actions, to [batch, atoms]."""
        return self.head.join(outputs.gather(1, self.places(actions)[..., None].expand(-1, -1, outputs.shape[2])))

    def mix(self, outputs: Tensor, policy: Tensor) -> Tensor:
        """[batch, actions, atoms] averaged under a [batch, actions] policy for each branch, to [batch, atoms]."""
        groups = zip(self.spec.branches.groups(outputs), self.spec.branches.groups(policy), strict=True)
        mixed = [
            self.head.mix(values.flatten(0, 1), chances.flatten(0, 1)).unflatten(0, chances.shape[:2])
            for values, chances in groups
        ]
        return self.head.join(torch.cat(mixed, 1))

    def q_values(self, outputs: Tensor, legal: Tensor | None = None) -> Tensor:
        """[batch, actions, atoms] outputs to [batch, actions] expected returns; -inf where not `legal`."""
        q_values = self.head.q_values(outputs)
        return q_values if legal is None else torch.where(legal, q_values, -torch.inf)

    @torch.no_grad()
    def rescale(self, returns: Returns, first: bool) -> None:
        """Fit the head to `returns`, and the last layers to the head."""
        mixing = self.head.refit(returns, first).to(self.device)
        self.head.reward_unit.fill_(returns.reward)
        self.head.fitted.copy_(torch.tensor([returns.low, returns.high]))
        for layer in self.output_layers:
            for parameter in layer.parameters():
                by_atom = parameter.view(len(parameter) // len(mixing), len(mixing), -1)
                by_atom.copy_(mixing @ by_atom)

    def pack(self) -> bytes:
        """Weights to broadcast: parameters in half precision, statistics and the head's scale as they are."""
        parameters = dict(self.named_parameters())
        return weights.encode(
            {name: tensor.half() if name in parameters else tensor for name, tensor in self.state_dict().items()}
        )

    def unpack(self, data: bytes) -> None:
        self.load_state_dict(weights.decode(data, self.agent))
