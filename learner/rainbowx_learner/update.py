"""One gradient step. The same function runs as a captured graph on a GPU, and recorded or eagerly on a CPU."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from rainbowx_agent.heads.objective import LossBatch, as_given, make_objective
from rainbowx_agent.losses import munchausen, sequence_priorities
from rainbowx_agent.memory import Past
from rainbowx_agent.network import Draw, Network
from rainbowx_agent.recording import Recorded
from rainbowx_core.errors import RainbowxError
from rainbowx_core.settings import Settings
from rainbowx_core.sizing import row_bytes
from rainbowx_core.spec import Spec
from rainbowx_core.user_metrics import MOST_NAMES
from rainbowx_learner.batches import Columns, Layout


class _Passes(NamedTuple):
    """What the networks make of each row. All but `legal` are [rows, actions, atoms]."""

    outputs: Tensor  # the online network's, with gradients
    levels: Tensor | None
    values: Tensor  # the target network's, at the bootstrap state
    choices: Tensor  # those that pick the action there
    legal: Tensor | None  # there
    present: Tensor | None  # the target network's at the state itself, for Munchausen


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
        online, columns, memory = self.online, self.layout.split(self.columns), self.settings.agent.memory
        noisy = online.draw(bf16=self.bf16)  # one draw serves both of the online network's passes
        inputs = online.prepare_frames(self.stacks[0], self.bf16)
        passes = self._along_sequences(noisy, inputs, columns) if memory else self._over_pairs(noisy, inputs)
        action, legal = columns.action.long(), self.spec.legal(self.stacks[0, :, -1])
        reward, bootstrap = self._bootstrap(passes, columns, action, legal)
        taken, action = online.select(passes.outputs, action), as_given(action, self.spec)
        losses, priorities, metrics = self.objective(
            LossBatch(
                online.head, taken, bootstrap, reward, columns.discount, action, passes.outputs, legal, passes.levels
            )
        )
        loss = (losses * columns.weight).mean()
        loss.backward()
        with torch.no_grad():
            self._descend()
            if memory:
                in_time = (-1, len(self.priorities))
                priorities = sequence_priorities(priorities.view(in_time), columns.weight.view(in_time) > 0)
            self.priorities.copy_(priorities)
            self.loss.copy_(loss)
            self.taken.copy_(taken)
            self.bootstrap.copy_(bootstrap)
            for name, value in metrics.items():
                if name not in self.metrics and len(self.metrics) < MOST_NAMES:
                    self.metrics[name] = torch.zeros_like(self.loss)
                if name in self.metrics:
                    self.metrics[name].copy_(value)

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

    def _over_pairs(self, noisy: Draw, inputs: list[Tensor]) -> _Passes:
        agent, online, target, rows = self.settings.agent, self.online, self.target, self.layout.rows
        with torch.no_grad():
            target_noisy = target.draw(bf16=self.bf16)
            next_inputs = online.prepare_frames(self.stacks[1], self.bf16)
            values = target(next_inputs, target_noisy, self.bf16, target.head.draw_levels(rows))
            choices = online(next_inputs, noisy, self.bf16) if agent.double else values
            present = target(inputs, target_noisy, self.bf16) if agent.munchausen else None
        levels, legal = online.head.draw_levels(rows), self.spec.legal(self.stacks[1, :, -1])
        return _Passes(online(inputs, noisy, self.bf16, levels), levels, values, choices, legal, present)

    def _along_sequences(self, noisy: Draw, inputs: list[Tensor], columns: Columns) -> _Passes:
        """One pass of each network serves a frame both as a state and as one to bootstrap from."""
        online, target, rows = self.online, self.target, self.layout.rows
        past, ahead = Past(columns.before, self.states, self.settings.sequence_frames), columns.ahead[0].long()
        with torch.no_grad():
            features, target_noisy = target.features(inputs, self.bf16, past), target.draw(bf16=self.bf16)
            present = target.outputs(features, target_noisy, self.bf16, target.head.draw_levels(rows))
        levels, legal = online.head.draw_levels(rows), self.spec.legal(self.stacks[0, :, -1])
        outputs = online.outputs(online.features(inputs, self.bf16, past), noisy, self.bf16, levels)
        values = present.index_select(0, ahead)
        choices = outputs.detach().index_select(0, ahead) if self.settings.agent.double else values
        return _Passes(
            outputs, levels, values, choices, None if legal is None else legal.index_select(0, ahead), present
        )

    @torch.no_grad()
    def _bootstrap(
        self, passes: _Passes, columns: Columns, action: Tensor, legal: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The reward, and the target network's outputs under the policy at the bootstrap state."""
        online, branches = self.online, self.spec.branches
        after = online.q_values(passes.choices, passes.legal)
        if not self.settings.agent.munchausen:
            return columns.reward, online.select(passes.values, branches.best(after, torch))
        assert passes.present is not None
        now, unit = self.target.q_values(passes.present, legal), online.head.reward_unit
        bonus, policy = munchausen(now, online.places(action), after, columns.discount, unit, branches)
        return columns.reward + bonus, online.mix(passes.values, policy)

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
