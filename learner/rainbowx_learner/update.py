"""One gradient step. The same function runs eagerly on a CPU and as a captured graph on a GPU."""

import copy

import torch
from torch import Tensor
from torch.optim.adam import adam

from rainbowx_core.losses import loss_and_priority, select
from rainbowx_core.network import Network
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec

WIDE_LAYER = 200_000  # weights, from which a CPU gains more by bfloat16 than it spends converting


def _uses_bf16(settings: Settings, network: Network, device: torch.device) -> bool:
    if settings.learner.precision != "auto":
        return settings.learner.precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    wide = network.spec.has_large_image or any(tensor.numel() >= WIDE_LAYER for tensor in network.parameters())
    return wide and torch.cpu._is_avx512_bf16_supported()


class Update:
    """Fill `stacks` and `columns`, call it, and read `priorities`.

    A graph replays fixed addresses, so every tensor here is changed in place and never replaced.
    """

    def __init__(self, settings: Settings, spec: Spec, device: torch.device) -> None:
        self.settings = settings
        self.spec = spec
        self.online = Network(settings, spec).to(device)
        self.bf16 = _uses_bf16(settings, self.online, device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.target.inputs = self.online.inputs  # one set of observation statistics
        self.online.train()

        self.parameters = {name: tensor for name, tensor in self.online.named_parameters() if tensor.requires_grad}
        self.first_moments = [torch.zeros_like(tensor) for tensor in self.parameters.values()]
        self.second_moments = [torch.zeros_like(tensor) for tensor in self.parameters.values()]
        self.adam_steps = [torch.zeros((), device=device) for _ in self.parameters]
        self.learning_rate = torch.tensor(settings.learner.learning_rate, device=device)

        size = settings.learner.batch_size
        self.stacks = torch.zeros(2, size, settings.env.frame_stack, spec.frame_bytes, dtype=torch.uint8, device=device)
        self.columns = torch.zeros(4, size, device=device)  # action, reward, discount, importance weight
        self.priorities = torch.zeros(size, device=device)
        self.loss = torch.zeros((), device=device)
        self.taken = torch.zeros(size, self.online.atoms, device=device)  # the outputs for the actions taken
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if not self.stacks.is_cuda:
            return self.compute()
        self._graph = self._graph or self._capture()
        return self._graph.replay()

    def compute(self) -> None:
        online, target = self.online, self.target
        states, next_states = self.stacks
        action, reward, discount, weight = self.columns
        noisy = online.draw(bf16=self.bf16)  # one draw serves both of the online network's passes
        with torch.no_grad():
            values = target.from_frames(next_states, target.draw(bf16=self.bf16), self.bf16)
            double = self.settings.agent.double
            choices = online.from_frames(next_states, noisy, self.bf16) if double else values
            bootstrap = select(values, online.greedy(choices, self.spec.legal(next_states[:, -1])))
        taken = select(online.from_frames(states, noisy, self.bf16), action.long())
        losses, priorities = loss_and_priority(taken, bootstrap, reward, discount, online.support)
        loss = (losses * weight).mean()
        loss.backward()
        with torch.no_grad():
            self._descend()
            self.priorities.copy_(priorities)
            self.loss.copy_(loss)
            self.taken.copy_(taken)

    def copy_to_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def state(self) -> dict[str, Tensor]:
        """Everything that training changes, as the live tensors."""
        state = {f"online.{name}": tensor for name, tensor in self.online.state_dict().items()}
        state |= {f"target.{name}": tensor for name, tensor in self.target.state_dict().items()}
        for kind, tensors in (
            ("first", self.first_moments),
            ("second", self.second_moments),
            ("step", self.adam_steps),
        ):
            state |= {f"adam.{kind}.{name}": tensor for name, tensor in zip(self.parameters, tensors, strict=True)}
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])

    def _descend(self) -> None:
        """Clip, and take a fused Adam step, in one pass. A gradient that is not finite skips the step.

        The functional Adam spares the second that `torch.optim.Adam` spends importing the compiler.
        """
        parameters: list[Tensor] = list(self.parameters.values())
        gradients = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in parameters]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        adam(
            parameters,
            gradients,
            self.first_moments,
            self.second_moments,
            [],
            self.adam_steps,
            fused=True,
            capturable=norm.is_cuda,
            grad_scale=(norm / self.settings.learner.max_gradient_norm).clamp(min=1),
            found_inf=(~norm.isfinite()).float(),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=0,
            eps=self.settings.learner.adam_epsilon,
            maximize=False,
        )
        for tensor in parameters:
            tensor.grad = None

    def _capture(self) -> "torch.cuda.CUDAGraph":
        """CUDA wants a few real runs on a side stream first. They train, so their effect is undone."""
        before = {name: tensor.clone() for name, tensor in self.state().items()}
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.compute()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self.compute()
        self.load_state(before)
        return graph
