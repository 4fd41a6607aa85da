"""The Q-network of every agent."""

from collections.abc import Sequence
from contextlib import nullcontext

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from rainbowx_core.dense import Dense, Layer
from rainbowx_core.errors import RainbowxError
from rainbowx_core.preprocess import make_input, split_leaves
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec
from rainbowx_core.torsos import make_torso


class Network(nn.Module):
    """Maps observations to outputs [batch, actions, atoms].

    A distributional network gives logits over `support`. Otherwise there is one atom, and the output is Q
    divided by `support[0]`, the unit. The learner fits `support` and `prior` to the rewards that it meets.
    """

    support: Tensor
    prior: Tensor  # added to the logits
    fitted: Tensor  # the range of returns that `support` was fitted to; zeros before the first fit

    def __init__(self, settings: Settings, spec: Spec) -> None:
        super().__init__()
        agent = settings.agent
        self.agent = agent
        self.spec = spec
        self.atoms = agent.atoms if agent.distributional else 1
        inputs = [make_input(leaf, settings) for leaf in spec.leaves]
        self.inputs = nn.ModuleList(inputs)
        self.torso = make_torso(agent, spec, [module.shape for module in inputs]).eval()
        with torch.no_grad():
            width = self.torso([torch.zeros(1, *module.shape) for module in inputs]).shape[1]

        # The layers are [hidden,] advantages [, value]. Both streams' hidden units are one matrix.
        streams = [spec.actions * self.atoms, self.atoms] if agent.dueling else [spec.actions * self.atoms]
        sizes = [] if agent.linear else [(width, agent.hidden * len(streams))]
        sizes += [(width if agent.linear else agent.hidden, outputs) for outputs in streams]
        self.layers = [Dense(*size, agent.sigma0 if agent.noisy else None) for size in sizes]
        self.head = nn.ModuleList(self.layers)
        self.output_layers = self.layers[-len(streams) :]

        low, high = (-1.0, 1.0) if agent.support == "auto" else agent.support
        self.register_buffer(
            "support", torch.linspace(low, high, self.atoms) if agent.distributional else torch.ones(1)
        )
        self.register_buffer("prior", torch.zeros(self.atoms))
        self.register_buffer("fitted", torch.zeros(2))
        if not agent.torso:
            self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eval()

    def draw(self, generator: torch.Generator | None = None, bf16: bool = False) -> Sequence[Layer]:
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

    def forward(self, leaves: Sequence[Tensor], layers: Sequence[Layer] | None = None, bf16: bool = False) -> Tensor:
        """`leaves` are [batch, stack, *shape]. Without `layers` the noise is off. Outputs are always float32."""
        agent = self.agent
        layers = layers or self.layers
        device = leaves[0].device.type
        with torch.autocast(device, torch.bfloat16, cache_enabled=False) if bf16 else nullcontext():
            features = self.torso([module(leaf) for module, leaf in zip(self.inputs, leaves, strict=True)])
            if not agent.linear:
                if agent.layer_norm:
                    features = layer_norm(features, features.shape[1:])
                features, layers = layers[0](features).relu(), layers[1:]
        features = features.float()
        if not agent.dueling:
            return layers[0](features).view(-1, self.spec.actions, self.atoms) + self.prior
        for_advantages, for_value = (features, features) if agent.linear else features.chunk(2, 1)
        advantages = layers[0](for_advantages).view(-1, self.spec.actions, self.atoms)
        return advantages + (layers[1](for_value) + self.prior - advantages.mean(1)).unsqueeze(1)

    def from_frames(self, stacks: Tensor, layers: Sequence[Layer] | None = None, bf16: bool = False) -> Tensor:
        """`stacks` is uint8 [batch, stack, frame_bytes]."""
        return self(split_leaves(self.spec, stacks), layers, bf16)

    def q_values(self, outputs: Tensor) -> Tensor:
        """[..., atoms] outputs to [...] expected returns, in the rewards' own units."""
        return (outputs.softmax(-1) if self.agent.distributional else outputs) @ self.support

    def greedy(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        """The best legal action of each row."""
        q_values = self.q_values(outputs)
        return (q_values if legal is None else torch.where(legal, q_values, -torch.inf)).argmax(-1)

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
