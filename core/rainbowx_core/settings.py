"""Every setting, with its type, bounds and help. A preset changes some of the defaults."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from rainbowx_core import arguments
from rainbowx_core.heads import HEADS


def _as_count(value: Any) -> Any:
    """Counts may be typed as 1e6, quoted or not."""
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return float(value) if isinstance(value, str) and "e" in value.lower() and value[0].isdigit() else value


def _known_distribution(name: str) -> str:
    known = [head for head in HEADS if head != "scalar"]
    if name not in known:
        raise ValueError(f"it must be one of {', '.join(known)}")
    return name


Count = Annotated[int, BeforeValidator(_as_count), Field(ge=1)]
CountOrZero = Annotated[int, BeforeValidator(_as_count), Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Arguments = dict[str, Annotated[Any, AfterValidator(arguments.encode)]]
Precision = Literal["auto", "float32", "bfloat16"]


def setting(default: Any, meaning: str, **bounds: Any) -> Any:
    return Field(default, description=meaning, **bounds)


def first_problem(error: ValidationError) -> str:
    first = max(error.errors(), key=lambda each: len(each["loc"]))  # of a union, the form that fits furthest
    message = first["msg"].removeprefix("Value error, ")
    key = ".".join(map(str, first["loc"][: 3 if first["loc"][1:2] == ("kwargs",) else 2]))
    return f"{key} cannot be {first['input']!r}: {message[0].lower()}{message[1:]}" if key else message


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class RunSettings(Section):
    preset: str = setting(
        "classic", "The preset that the other settings start from. The default suits the environment."
    )
    seed: CountOrZero = setting(0, "Every random stream derives from this.", lt=2**63)
    steps: Count | None = setting(None, "End after this many agent steps.")
    minutes: Positive | None = setting(None, "End this many minutes after the start.")
    until_return: float | None = setting(None, "End when the mean evaluation return is confirmed to reach this.")
    start_from: str | None = setting(None, "A run folder whose best weights and input statistics this run starts with.")
    callbacks: list[str] = setting([], "Each is `module:function`, and is called with the run's progress.")


class Wrapper(Section):
    id: str
    kwargs: Arguments = {}


class EnvSettings(Section):
    id: str = setting(..., "A Gymnasium id, `module:Name-v0`, `module:function`, or an Atari game.")
    kwargs: Arguments = setting({}, "Arguments for the environment's constructor.")
    wrappers: list[str | Wrapper] = setting([], 'Each is `"module:Class"` or `{id = "module:Class", kwargs = {...}}`.')
    max_instances: Count | None = setting(
        None, "The most copies that may exist at once. With 1, evaluation takes turns with training."
    )
    frame_stack: Count = setting(1, "How many of the latest observations the network sees.", le=64)
    clip_rewards: bool = setting(False, "Learn from rewards clipped to ±1. Scores stay raw.")
    terminal_on_life_loss: bool = setting(False, "Atari: a lost life ends the return, while the game goes on.")
    normalize: bool = setting(True, "Scale observations by running statistics. If false, only uint8 images, by 1/255.")
    code_bits: CountOrZero = setting(
        0, "In a small image of bytes, so many of the lowest bits get a channel each. It suits codes for objects.", le=8
    )
    statistics: Literal["robust", "moments"] = setting(
        "robust", "`robust` ones leave outliers out. `moments` are the plain mean and deviation, or an image's range."
    )


class AgentSettings(Section):
    name: str = setting("rainbow", "The agent that the switches below start from.")
    double: bool = setting(True, "The online network picks the bootstrap action and the target network values it.")
    prioritized: bool = setting(True, "Sample by priority instead of uniformly.")
    dueling: bool = setting(True, "Separate value and advantage streams.")
    n_step: Count = setting(3, "Steps of reward summed before bootstrapping.", le=100)
    cut_at_random: bool = setting(
        False, "That sum stops before a random action, which the policy would not have taken."
    )
    distributional: bool = setting(True, "Learn the distribution of returns instead of their mean.")
    distribution: Annotated[str, AfterValidator(_known_distribution)] = setting(
        "categorical", "Its form: `categorical` (C51), `quantile` (QR-DQN) or `implicit` (IQN)."
    )
    munchausen: bool = setting(False, "Soft targets, with the log-policy added to the reward.")
    noisy: bool = setting(True, "Factorised Gaussian noise in the dense layers after the torso.")
    linear: bool = setting(False, "No torso and no hidden layer: Q is linear in the flattened observation.")
    memory: bool = setting(False, "A recurrent core, which also sees the last action and reward.")
    memory_units: Count = setting(64, "The size of its state.", le=16384)
    bins: Count | None = setting(
        None, "Values tried in each dimension of a Box action. The default is 7, 5 or 3, for 1, up to 3 or more.", ge=2
    )
    gamma: float = setting(0.99, "Discount per step.", ge=0, lt=1)
    gamma_steps: CountOrZero = setting(0, "Steps over which the discount rises to `gamma`; 0 keeps it fixed.")
    first_gamma: float = setting(0.97, "The discount that it rises from.", gt=0, lt=1)
    hidden: Count = setting(128, "Units in each dense layer, per stream.", le=16384)
    layer_norm: bool = setting(True, "A layer norm without parameters on the torso's features.")
    torso: str | None = setting(None, "Your own torso, as `module:callable`.")
    loss: str | None = setting(None, "Your own loss, as `module:callable`.")
    convolutions: Literal["nature", "small", "coarse", "slim", "impala"] = setting(
        "nature",
        "For images: DQN's, data-efficient Rainbow's two `small` ones, two `coarse` ones on an image of half the "
        "size, or IMPALA's residual network. `slim` is `coarse`, or a small grid's one, with half the filters.",
    )
    impala_width: Count = setting(2, "Multiplies IMPALA's 16, 32 and 32 channels.", le=16)
    impala_norm: Literal["spectral", "layer", "none"] = setting("spectral", "In IMPALA's residual blocks.")
    quantiles: Count = setting(16, "Quantiles that are learnt (QR-DQN), or sampled in each pass (IQN).", ge=2, le=256)
    unbiased_mean: bool = setting(True, "The mean return is learnt by squared error, so that rare returns count.")
    value_scale: Literal["compressed", "linear"] = setting(
        "compressed", "`compressed` outputs stand for returns beyond the usual ones on a logarithmic scale."
    )
    atoms: Count = setting(51, "Atoms of the categorical distribution.", ge=2, le=1001)
    support: tuple[float, float] | Literal["auto"] = setting(
        "auto", "`[lowest, highest]` return, with evenly spaced atoms; `auto` fits the rewards and never clips."
    )
    sigma0: Positive = setting(0.5, "Initial scale of the noise.")
    epsilon: Literal["auto", "none", "decay", "ladder"] = setting(
        "auto", "Random actions: `none`, `decay`, or Ape-X's `ladder`. `auto` is `none` if noisy and else `decay`."
    )
    bursts: Share = setting(
        0.0, "Chance at each step of repeating one random action, mostly briefly and at most 32 times."
    )
    novelty: bool = setting(False, "Bursts and other random actions head for what has been tried least.")
    epsilon_final: Share = setting(0.02, "Where `decay` ends.")
    epsilon_steps: Count = setting(30_000, "Steps over which `decay` falls from 1.")

    @property
    def head(self) -> str:
        return self.distribution if self.distributional else "scalar"

    @property
    def halves_images(self) -> bool:
        return self.convolutions in ("coarse", "slim")

    def gamma_at(self, env_steps: int) -> float:
        """The horizon, 1 / (1 - gamma), grows geometrically."""
        if env_steps >= self.gamma_steps or self.gamma <= self.first_gamma:
            return self.gamma
        first, last = 1 - self.first_gamma, 1 - self.gamma
        return 1 - first * (last / first) ** (env_steps / self.gamma_steps)

    @property
    def exploration(self) -> str:
        return self.epsilon if self.epsilon != "auto" else "none" if self.noisy else "decay"


class ActorSettings(Section):
    count: Count = setting(1, "Actor processes. The default follows from the machine.", le=4096)
    device: Literal["cpu", "cuda"] = setting(
        "cpu", "Where their networks run. The evaluator follows, or shares a local learner's GPU for large images."
    )
    precision: Precision = setting("auto", "As `learner.precision`.")
    envs: Count = setting(8, "Environments in each actor.", le=4096)
    block_steps: Count = setting(16, "Steps from each environment in one block.", le=4096)
    noise_every_steps: Count = setting(1, "Steps of each environment between draws of the noise.")
    pull_every_blocks: Count = setting(1, "Blocks between looks for new weights.")
    stall_seconds: Positive = setting(60.0, "One call into an environment that takes this long counts as a hang.")

    @property
    def block_size(self) -> int:
        return self.envs * self.block_steps


class ReplaySettings(Section):
    capacity: Count = setting(200_000, "Transitions kept. The default shrinks to fit in memory.")
    min_size: Count = setting(1_000, "Steps of random play before the first update.")
    samples_per_insert: float = setting(16, "Samples trained on per step taken; 0 switches the limiter off.", ge=0)
    alpha: Share = setting(0.5, "Sampling is proportional to priority to this power.")
    beta: Share = setting(1.0, "Exponent of the importance weights. Below 1, Q-values lean toward rare surprises.")
    beta_steps: CountOrZero = setting(0, "Steps over which beta rises to 1; 0 keeps it fixed.")
    sequence_steps: Count = setting(64, "With memory, the steps of a sequence that are trained on.", le=4096)
    burn_in_steps: CountOrZero = setting(16, "Steps before those, which only refresh the stored state.", le=4096)
    recency: float = setting(
        0.0, "Until the replay is full, newer steps are likelier, as their rank to this power at first.", ge=0, le=10
    )


class LearnerSettings(Section):
    device: str = setting("auto", "`auto`, `cpu`, `cuda` or `cuda:N`.", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    precision: Precision = setting(
        "auto", "`auto` is bfloat16 on a GPU, and for wide networks on a CPU, where the hardware has it."
    )
    threads: Count = setting(1, "CPU threads. The default follows from the machine and the network.", le=1024)
    batch_size: Count = setting(128, "Samples per update. With memory, they come in whole sequences.", le=65536)
    batches_per_request: Count = setting(8, "Batches fetched from the replay service at a time.", le=256)
    learning_rate: Positive = setting(1e-3, "Adam's step size.")
    learning_rate_steps: CountOrZero = setting(0, "Steps over which the step size falls to a tenth; 0 keeps it fixed.")
    adam_epsilon: Positive = setting(1e-5, "Adam's epsilon.")
    adam_beta1: float = setting(0.9, "The decay of its mean gradient.", ge=0, lt=1)
    adam_beta2: float = setting(0.999, "The decay of its mean squared gradient.", ge=0, lt=1)
    weight_decay: Share = setting(0.0, "Each update shrinks the weights by this times the step size, as in AdamW.")
    max_gradient_norm: Positive = setting(10.0, "Gradients are scaled down to this norm.")
    target_every_updates: Count = setting(32, "Updates between copies to the target network.")
    average_updates: CountOrZero = setting(
        0, "What is evaluated and loaded is the mean of the weights over about so many updates; 0 takes the newest."
    )
    publish_every_updates: Count = setting(16, "The fewest updates between broadcasts of the weights.")

    @property
    def request_size(self) -> int:
        return self.batch_size * self.batches_per_request


class EvalSettings(Section):
    enabled: bool = setting(
        True, "If false, nothing is evaluated during training, and the latest weights are the best."
    )
    env: str | None = setting(None, "Another environment to evaluate on, named as `env.id` is.")
    kwargs: Arguments = setting({}, "Replace those in `env.kwargs` for evaluation. `eval.env` is given only these.")
    every_steps: Count = setting(2_500, "The fewest training steps between evaluations.")
    share: float = setting(
        0.0, "They are spaced out to play about this many steps per training step; 0 sets no such limit.", ge=0
    )
    envs: Count = setting(16, "The most copies of the environment that play side by side.", le=4096)
    episodes: Count = setting(10, "The fewest episodes in an evaluation during training.")
    min_steps: CountOrZero = setting(3_000, "Short episodes are added, up to 1,000, to play about this many steps.")
    confirm_episodes: Count = setting(100, "The fewest fresh episodes that confirm `run.until_return`.", ge=2)
    epsilon: Share = setting(0.0, "Chance of a random action.")
    max_episode_steps: Count = setting(10_000, "Episodes are cut here. The default is the environment's own limit.")


class CheckpointSettings(Section):
    every_seconds: Positive = setting(60.0, "Seconds between checkpoints. One is also written when the run ends.")
    keep_every_steps: Count | None = setting(None, "Also keep the weights at these intervals, under `weights/`.")
    replay: bool = setting(True, "Keep a snapshot of the replay, with its priorities, in the run folder.")


class Settings(Section):
    run: RunSettings = RunSettings()
    env: EnvSettings
    agent: AgentSettings = AgentSettings()
    actor: ActorSettings = ActorSettings()
    replay: ReplaySettings = ReplaySettings()
    learner: LearnerSettings = LearnerSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()

    @model_validator(mode="after")
    def _check_together(self, info: ValidationInfo) -> Settings:
        if info.context and not info.context["together"]:
            return self
        capacity = self.replay.capacity
        if self.replay.min_size > capacity:
            raise ValueError(
                f"the warm-up, replay.min_size ({self.replay.min_size:,}), is above replay.capacity ({capacity:,})"
            )
        if self.actor.block_size > capacity:
            raise ValueError(
                f"one block, actor.envs × actor.block_steps ({self.actor.block_size:,}), "
                f"is above replay.capacity ({capacity:,})"
            )
        if self.agent.memory and self.learner.batch_size % self.replay.sequence_steps:
            raise ValueError(
                f"with memory, learner.batch_size ({self.learner.batch_size:,}) must be a multiple of "
                f"replay.sequence_steps ({self.replay.sequence_steps:,})"
            )
        length = self.replay.burn_in_steps + self.replay.sequence_steps
        if self.agent.memory and length < 2 * self.actor.block_steps:  # each truncated episode adds a frame
            raise ValueError(
                f"replay.burn_in_steps + replay.sequence_steps ({length:,}) must be at least twice "
                f"actor.block_steps ({self.actor.block_steps:,})"
            )
        if self.agent.support != "auto" and self.agent.support[0] >= self.agent.support[1]:
            raise ValueError("agent.support must be [lowest, highest]")
        if self.run.until_return is not None and not self.eval.enabled:
            raise ValueError("run.until_return is judged by evaluation, and eval.enabled is false")
        return self

    @property
    def batch_items(self) -> int:
        """What is sampled for one update: transitions, or with memory sequences."""
        return self.learner.batch_size // (self.replay.sequence_steps if self.agent.memory else 1)

    @property
    def sequence_frames(self) -> int:
        """Its last few are only bootstrapped from."""
        return self.replay.burn_in_steps + self.replay.sequence_steps + self.agent.n_step

    @property
    def holds_out(self) -> bool:
        """Whether scores are earned on another environment than that of training."""
        return bool(self.eval.env or self.eval.kwargs)

    @property
    def scored_env(self) -> EnvSettings:
        kwargs = ({} if self.eval.env else self.env.kwargs) | self.eval.kwargs
        return self.env.model_copy(update={"id": self.eval.env or self.env.id, "kwargs": kwargs})

    def unused(self) -> dict[str, str]:
        """The keys that have no effect under the current switches, each with the reason."""
        agent, impala = self.agent, "agent.impala_width agent.impala_norm"
        torso = f"agent.convolutions {impala}"
        head = f"agent.distribution is '{agent.head}'" if agent.distributional else "agent.distributional is false"
        of_any_head = {key for entry in HEADS.values() for key in entry.keys.split()}
        rules = [
            (not agent.distributional, head, "agent.distribution"),
            (True, head, " ".join(sorted(of_any_head - set(HEADS[agent.head].keys.split())))),
            (not self.env.normalize, "env.normalize is false", "env.statistics"),
            (not self.eval.enabled, "eval.enabled is false", "eval.every_steps eval.share eval.min_steps"),
            (agent.n_step == 1, "agent.n_step is 1", "agent.cut_at_random"),
            (not agent.gamma_steps, "agent.gamma_steps is 0", "agent.first_gamma"),
            (
                not agent.memory,
                "agent.memory is false",
                "agent.memory_units replay.sequence_steps replay.burn_in_steps",
            ),
            (not agent.bursts, "agent.bursts is 0", "agent.novelty"),
            (not agent.noisy, "agent.noisy is false", "agent.sigma0 actor.noise_every_steps"),
            (not agent.prioritized, "agent.prioritized is false", "replay.alpha replay.beta replay.beta_steps"),
            (agent.linear, "agent.linear is true", f"agent.hidden agent.layer_norm agent.torso {torso}"),
            (bool(agent.torso), "agent.torso is set", torso),
            (agent.convolutions != "impala", "agent.convolutions is not 'impala'", impala),
            (agent.exploration != "decay", "agent.epsilon is not 'decay'", "agent.epsilon_final agent.epsilon_steps"),
        ]
        return {key: reason for applies, reason, keys in rules if applies for key in keys.split()}

    def to_tables(self) -> dict[str, dict[str, Any]]:
        """Plain data for a settings file, without the keys that are unset or have no effect."""
        unused = self.unused()
        return {
            section: {key: value for key, value in table.items() if f"{section}.{key}" not in unused}
            for section, table in self.model_dump(mode="json", exclude_none=True).items()
        }


KEYS = {
    f"{section}.{key}": field
    for section, table in Settings.model_fields.items()
    for key, field in table.annotation.model_fields.items()  # type: ignore[union-attr]
}

# All that a network's tensors and their meaning depend on.
NETWORK_KEYS = (
    *(f"env.{name}" for name in ("frame_stack", "clip_rewards", "normalize", "statistics", "code_bits")),
    *(f"agent.{name}" for name in ("linear", "dueling", "noisy", "munchausen", "hidden", "layer_norm", "torso")),
    *(f"agent.{name}" for name in ("convolutions", "impala_width", "impala_norm", "distributional", "distribution")),
    *(f"agent.{name}" for name in ("quantiles", "value_scale", "atoms", "support", "memory", "memory_units", "bins")),
)


def ramp(start: float, end: float, steps: int, over: int) -> float:
    """A linear schedule that reaches `end` after `over` steps. With `over` 0 it stays at `start`."""
    return start + (end - start) * min(1.0, steps / over) if over else start
