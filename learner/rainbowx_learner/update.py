"""One gradient step. The same function runs as a captured graph on a GPU, and recorded or eagerly on a CPU."""

import copy

import torch
from torch import Tensor
from torch.optim.adam import adam

from rainbowx_agent.heads.objective import make_objective
from rainbowx_agent.losses import sequence_priorities
from rainbowx_agent.network import Network
from rainbowx_agent.recording import Recorded
from rainbowx_core.errors import RainbowxError
from rainbowx_core.settings import Settings
from rainbowx_core.sizing import row_bytes
from rainbowx_core.spec import Spec
from rainbowx_core.user_metrics import MOST_NAMES
from rainbowx_learner.batches import Layout
from rainbowx_learner.passes import Passes


def mean_where(trained: Tensor, values: Tensor) -> Tensor:
    """Values that have a row for each of the batch's count only in the `trained` rows. A graph can capture it."""
    if values.shape[:1] != trained.shape:
        return values.mean()
    return values.reshape(len(trained), -1).mean(1).where(trained, 0).sum() / trained.sum().clamp(min=1)


class Update:
    """Fill `stacks`, `columns` and with memory `states`, call it, and read `priorities`.

    A graph replays fixed addresses, so every tensor here is changed in place and never replaced.
    """

    def __init__(self, settings: Settings, spec: Spec, device: torch.device) -> None:
        self.settings = settings
        self.spec = spec
        self.objective = make_objective(settings.agent)
        self.online = Network(settings, spec).to(device)
        self.bf16 = self.online.suits_bf16(settings.learner.precision)
        self.target = self._follower()
        self.average = self._follower() if settings.learner.average_updates else None
        self.networks = {"online": self.online, "target": self.target}
        if self.average:
            self.networks["average"] = self.average
        self.online.train()
        self._passes = Passes(self.online, self.target, self.bf16)

        self.parameters = {name: tensor for name, tensor in self.online.named_parameters() if tensor.requires_grad}
        self.first_moments = [torch.zeros_like(tensor) for tensor in self.parameters.values()]
        self.second_moments = [torch.zeros_like(tensor) for tensor in self.parameters.values()]
        self.adam_steps = [torch.zeros((), device=device) for _ in self.parameters]
        self.learning_rate = torch.tensor(settings.learner.learning_rate, device=device)

        self.layout, size = Layout(settings, spec), settings.batch_items
        self.stacks = torch.zeros(*self.layout.stacks, row_bytes(spec), dtype=torch.uint8, device=device)
        self.columns = torch.zeros(self.layout.columns, device=device)
        self.states = torch.zeros(size, settings.agent.memory_units if settings.agent.memory else 0, device=device)
        self.priorities = torch.zeros(size, device=device)
        self.loss = torch.zeros((), device=device)
        self.taken = torch.zeros(self.layout.rows, self.online.head.atoms, device=device)  # for the actions taken
        self.bootstrap = torch.zeros_like(self.taken)  # and the outputs that are bootstrapped from
        self.metrics: dict[str, Tensor] = {}  # of the user's loss, made before any capture
        self._graph: torch.cuda.CUDAGraph | None = None
        self._on_cpu = Recorded(self.compute, self.online.can_be_recorded(self.bf16) and not settings.agent.loss)

    def __call__(self) -> None:
        if not self.stacks.is_cuda:
            return self._on_cpu()
        self._graph = self._graph or self._capture()
        return self._graph.replay()

    def compute(self) -> None:
        columns = self.layout.split(self.columns)
        batch = self._passes.loss_batch(self.stacks, columns, self.states)
        losses, priorities, metrics = self.objective(batch)
        loss = (losses * columns.weight).mean()
        loss.backward()
        with torch.no_grad():
            self._descend()
            if self.settings.agent.memory:
                in_time = (-1, len(self.priorities))
                priorities = sequence_priorities(priorities.view(in_time), columns.weight.view(in_time) > 0)
            self.priorities.copy_(priorities)
            self.loss.copy_(loss)
            self.taken.copy_(batch.taken)
            self.bootstrap.copy_(batch.bootstrap)
            for name, value in metrics.items():
                if name not in self.metrics and len(self.metrics) < MOST_NAMES:
                    self.metrics[name] = torch.zeros_like(self.loss)
                if name in self.metrics:
                    self.metrics[name].copy_(mean_where(columns.weight > 0, value))

    def copy_to_target(self) -> None:
        for ours, newest in zip(self.target.state_dict().values(), self.online.state_dict().values(), strict=True):
            ours.copy_(newest)

    @torch.no_grad()
    def add_to_average(self, new: int, in_all: int) -> None:
        """Call after `new` updates. The mean smooths out their jitter, and never spans over a tenth of them all."""
        if self.average is None:
            return
        span = min(self.settings.learner.average_updates, in_all / 10)
        torch._foreach_lerp_(list(self.average.parameters()), list(self.online.parameters()), min(1, new / span))
        for ours, newest in zip(self.average.torso.buffers(), self.online.torso.buffers(), strict=True):
            ours.copy_(newest)

    def state(self) -> dict[str, Tensor]:
        """Everything that training changes, as the live tensors."""
        state: dict[str, Tensor] = {}
        for owner, network in self.networks.items():
            state |= network.state_dict(prefix=f"{owner}.")
        for number, module in enumerate(self.online.input_modules):
            state |= {f"statistics.{number}.{name}": tensor for name, tensor in module.learner_state().items()}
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

    def _follower(self) -> Network:
        """A copy of the online network, with which it has one set of observation statistics."""
        network = copy.deepcopy(self.online).requires_grad_(False)
        network.inputs, network.input_modules = self.online.inputs, self.online.input_modules
        return network

    def _descend(self) -> None:
        """Clip, and take a fused Adam step, in one pass. A gradient that is not finite skips the step.

        The functional Adam spares the second that `torch.optim.Adam` spends importing the compiler.
        """
        learner = self.settings.learner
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
            grad_scale=(norm / learner.max_gradient_norm).clamp(min=1),
            found_inf=(~norm.isfinite()).float(),
            amsgrad=False,
            beta1=learner.adam_beta1,
            beta2=learner.adam_beta2,
            lr=self.learning_rate,
            weight_decay=learner.weight_decay,
            decoupled_weight_decay=True,
            eps=learner.adam_epsilon,
            maximize=False,
        )
        for tensor in parameters:
            tensor.grad = None

    def _capture(self) -> torch.cuda.CUDAGraph:
        """CUDA wants a few real runs on a side stream first. They train, so their effect is undone."""
        before = {name: tensor.clone() for name, tensor in self.state().items()}
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.compute()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=stream):
                self.compute()
        except (RuntimeError, RainbowxError) as error:
            if not (name := self.settings.agent.loss):
                raise
            raise RainbowxError(
                f"The update with the loss '{name}' could not be captured for the GPU. A loss must not read a tensor's "
                f"values, as with .item() or `if`, nor copy from the host. {error.__context__ or error}"
            ) from error
        self.load_state(before)
        return graph
