"""The Q-network of every agent."""

from collections.abc import Sequence
from contextlib import nullcontext

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from rainbowx_agent import losses
from rainbowx_agent.dense import Dense, LayerFunction
from rainbowx_agent.inputs import make_input, split_leaves
from rainbowx_agent.torsos import make_torso
from rainbowx_core.errors import RainbowxError
from rainbowx_core.settings import Precision, Settings
from rainbowx_core.spec import Spec

COSINES = 64  # in IQN's embedding of a quantile's level
WIDE_LAYER = 200_000  # weights, from which a CPU gains more by bfloat16 than it spends converting


class Network(nn.Module):
    """Maps observations to outputs [batch, actions, atoms].

    A categorical head gives logits over `support`. The others give quantiles, or the mean as one atom, in a unit of
    `support.sum()`. The learner fits `support` and `prior` to the rewards that it meets.
    """

    support: Tensor
    prior: Tensor  # added to the logits
    fitted: Tensor  # the range of returns that `support` was fitted to; zeros before the first fit
    levels: Tensor  # [1, atoms], of evenly spread quantiles
    frequencies: Tensor
    reward_unit: Tensor  # what Munchausen's constants, which are for rewards of ±1, are multiplied by

    def __init__(self, settings: Settings, spec: Spec) -> None:
        super().__init__()
        agent = settings.agent
        self.agent = agent
        self.spec = spec
        self.categorical = agent.head == "categorical"
        self.atoms = agent.atoms if self.categorical else agent.quantiles if agent.distributional else 1
        inputs = [make_input(leaf, settings) for leaf in spec.leaves]
        self.inputs = nn.ModuleList(inputs)
        self.torso = make_torso(agent, spec, [module.shape for module in inputs]).eval()
        with torch.no_grad():
            width = self.torso([torch.zeros(1, *module.shape) for module in inputs]).shape[1]

        # An implicit head is a scalar head that is run once for each level.
        self.embedding = nn.Linear(COSINES, width) if agent.head == "implicit" else None
        self.atoms_per_pass = atoms = 1 if self.embedding else self.atoms
        # The layers are [hidden,] advantages [, value]. Both streams' hidden units are one matrix.
        streams = [spec.actions * atoms, atoms] if agent.dueling else [spec.actions * atoms]
        sizes = [] if agent.linear else [(width, agent.hidden * len(streams))]
        sizes += [(width if agent.linear else agent.hidden, outputs) for outputs in streams]
        self.layers = [Dense(*size, agent.sigma0 if agent.noisy else None) for size in sizes]
        self.head = nn.ModuleList(self.layers)
        self.output_layers = self.layers[-len(streams) :]

        low, high = (-1.0, 1.0) if agent.support == "auto" else agent.support
        even = torch.full((self.atoms,), 1 / self.atoms)
        self.register_buffer("support", torch.linspace(low, high, self.atoms) if self.categorical else even)
        self.register_buffer("prior", torch.zeros(self.atoms))
        self.register_buffer("fitted", torch.zeros(2))
        self.register_buffer("levels", (even.cumsum(0) - even / 2)[None], persistent=False)
        self.register_buffer("frequencies", torch.pi * torch.arange(COSINES), persistent=False)
        self.register_buffer("reward_unit", torch.ones(()), persistent=agent.munchausen)
        if not agent.torso:
            self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eval()

    def suits_bf16(self, precision: Precision) -> bool:
        """On the device that it is on now."""
        if precision != "auto":
            return precision == "bfloat16"
        if self.support.is_cuda:
            return torch.cuda.is_bf16_supported(including_emulation=False)
        wide = self.spec.has_large_image or any(tensor.numel() >= WIDE_LAYER for tensor in self.parameters())
        return wide and torch.cpu._is_avx512_bf16_supported()

    def draw_levels(self, batch: int) -> Tensor:
        """The levels of the quantiles to train: random ones for an implicit head."""
        return torch.rand(batch, self.atoms, device=self.levels.device) if self.embedding else self.levels

    def draw(self, generator: torch.Generator | None = None, bf16: bool = False) -> Sequence[LayerFunction]:
        """The head's layers under one fresh draw of the noise."""
        if not self.agent.noisy:
            return self.layers
        sizes = [size for layer in self.layers for size in layer.sizes]
        normal = torch.randn(sum(sizes), generator=generator, device=self.support.device)
        noise = normal.abs().sqrt_().copysign_(normal).split(sizes)
        hidden = torch.bfloat16 if bf16 else torch.float32
        return [
            layer.perturbed(
                noise[2 * i], noise[2 * i + 1], hidden if layer not in self.output_layers else torch.float32
            )
            for i, layer in enumerate(self.layers)
        ]

    def forward(
        self,
        leaves: Sequence[Tensor],
        layers: Sequence[LayerFunction] | None = None,
        bf16: bool = False,
        levels: Tensor | None = None,
    ) -> Tensor:
        """`leaves` are [batch, stack, *shape]. Without `layers` the noise is off. Outputs are always float32."""
        agent = self.agent
        layers = layers or self.layers
        device = leaves[0].device.type
        with torch.autocast(device, torch.bfloat16, cache_enabled=False) if bf16 else nullcontext():
            features = self.torso([module(leaf) for module, leaf in zip(self.inputs, leaves, strict=True)])
            if agent.layer_norm and not agent.linear:
                features = layer_norm(features, features.shape[1:])
            if self.embedding:  # Dabney et al. 2018, "Implicit Quantile Networks"
                cosines = ((self.levels if levels is None else levels)[..., None] * self.frequencies).cos()
                features = (features[:, None] * self.embedding(cosines).relu()).flatten(0, 1)
            if not agent.linear:
                features, layers = layers[0](features).relu(), layers[1:]
        features = features.float()
        streams = features.chunk(2, 1) if agent.dueling and not agent.linear else (features, features)
        outputs = layers[0](streams[0]).view(-1, self.spec.actions, self.atoms_per_pass)
        offset = self.prior if self.categorical else 0
        if agent.dueling:
            offset = (layers[1](streams[1]) + offset - outputs.mean(1)).unsqueeze(1)
        outputs = outputs + offset
        return outputs.view(-1, self.atoms, self.spec.actions).transpose(1, 2) if self.embedding else outputs

    def from_frames(
        self,
        stacks: Tensor,
        layers: Sequence[LayerFunction] | None = None,
        bf16: bool = False,
        levels: Tensor | None = None,
    ) -> Tensor:
        """`stacks` is uint8 [batch, stack, frame_bytes]."""
        return self(split_leaves(self.spec, stacks), layers, bf16, levels)

    def q_values(self, outputs: Tensor, legal: Tensor | None = None) -> Tensor:
        """[..., atoms] outputs to [...] expected returns, in the rewards' own units; -inf where not `legal`."""
        # ONNX Runtime miscomputes a transposed tensor's product with a vector, which an implicit head would need.
        q_values = outputs.softmax(-1) @ self.support if self.categorical else (outputs * self.support).sum(-1)
        return q_values if legal is None else torch.where(legal, q_values, -torch.inf)

    def loss_and_priority(
        self, taken: Tensor, bootstrap: Tensor, reward: Tensor, discount: Tensor, levels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Both per transition, from the [batch, atoms] outputs for the action taken and for the bootstrap action."""
        if self.categorical:
            return losses.categorical_loss(taken, bootstrap, reward, discount, self.support)
        arguments = (taken, bootstrap, reward, discount, self.support.sum())
        if self.agent.distributional:
            return losses.quantile_loss(*arguments, self.levels if levels is None else levels, self.agent.unbiased_mean)
        return losses.scalar_loss(*arguments)

    def greedy(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        """The best legal action of each row."""
        return self.q_values(outputs, legal).argmax(-1)

    def pack(self) -> bytes:
        """Weights to broadcast: parameters in half precision, statistics and support as they are."""
        parameters = dict(self.named_parameters())
        tensors = {
            name: tensor.to(torch.half if name in parameters else tensor.dtype, copy=True).cpu().contiguous()
            for name, tensor in self.state_dict().items()
        }
        require_finite(tensors)
        return safetensors.torch.save(tensors)

    def unpack(self, data: bytes) -> None:
        self.load_state_dict(safetensors.torch.load(data))


def require_finite(tensors: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.numel() and not all(edge.isfinite() for edge in tensor.aminmax()):
            raise RainbowxError(f"Training diverged: {name} is not finite. Try a lower learner.learning_rate.")
