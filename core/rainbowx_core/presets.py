"""Named starting points. A preset suits a kind of environment; an agent is one setting of the switches."""

from typing import Any

from rainbowx_core.settings import KEYS

_ATARI: dict[str, Any] = {
    "env.frame_stack": 4,
    "env.clip_rewards": True,
    "env.terminal_on_life_loss": True,
    "agent.hidden": 512,
    "agent.support": (-10.0, 10.0),
    "agent.epsilon_final": 0.01,
    "agent.epsilon_steps": 250_000,
    "actor.envs": 16,
    "actor.block_steps": 32,
    "actor.noise_every_steps": 8,
    "actor.pull_every_blocks": 2,
    "replay.capacity": 1_000_000,
    "eval.episodes": 4,
    "eval.min_steps": 0,
    "eval.confirm_episodes": 16,
    "eval.epsilon": 0.001,
    "checkpoint.every_seconds": 300.0,
}

# The papers' agents have Huber losses on linear outputs, and their importance weights undo priorities only in part.
_PUBLISHED = _ATARI | {"env.normalize": False, "agent.unbiased_mean": False, "agent.value_scale": "linear"}

# Where rewards are sparse and fully weighted, gradients are tiny, and a usual epsilon would swamp them.
_SMALL_GRADIENTS: dict[str, Any] = {"learner.adam_epsilon": 1e-7}

_OWN_ATARI = (
    _ATARI
    | _SMALL_GRADIENTS
    | {
        "agent.sigma0": 0.1,
        "replay.min_size": 10_000,
        "replay.samples_per_insert": 6,
        "learner.batches_per_request": 4,
        "learner.learning_rate": 2.5e-4,
        "learner.target_every_updates": 150,
        "learner.publish_every_updates": 24,
        "eval.every_steps": 56_000,
        "eval.share": 0.25,
    }
)

# Few updates go far when they follow the newest steps and gradients closely. The decay keeps such bold ones stable.
_BOLD: dict[str, Any] = {
    "replay.recency": 2.0,
    "learner.adam_beta1": 0.5,
    "learner.adam_beta2": 0.99,
    "learner.weight_decay": 0.1,
}

_VECTORS: dict[str, Any] = {
    "agent.distribution": "quantile",
    "agent.quantiles": 8,
    "agent.n_step": 5,
    "agent.gamma": 0.995,
    "actor.envs": 16,
    "actor.block_steps": 8,
    "learner.target_every_updates": 16,
}
_CAREFUL = _VECTORS | {"agent.cut_at_random": True, "agent.sigma0": 0.2}

_CLASSIC = (
    _VECTORS
    | _BOLD
    | {
        "agent.hidden": 64,
        "agent.n_step": 6,
        "agent.sigma0": 0.3,
        "actor.block_steps": 16,
        "actor.noise_every_steps": 4,
        "replay.samples_per_insert": 8,
        "learner.learning_rate": 1.4e-3,
        "learner.weight_decay": 0.2,
        "learner.target_every_updates": 8,
        "learner.average_updates": 150,
    }
)

PRESETS: dict[str, dict[str, Any]] = {
    "classic": _CLASSIC,
    # One of many joints adds little to a long return, and shows better in short ones.
    "control": _CLASSIC | {"agent.gamma": 0.99, "agent.n_step": 3},
    # Where every step's reward says something and no ending matters, a short horizon finds a good policy far sooner.
    "shaped": _CAREFUL | {"agent.gamma_steps": 60_000, "agent.bursts": 0.02},
    # Where states recur, a greedy policy loops unless its values are exact, and noise alone does not get far.
    "tabular": _CAREFUL
    | {
        "agent.n_step": 3,
        "agent.gamma": 0.99,
        "agent.gamma_steps": 60_000,
        "agent.first_gamma": 0.9,
        "agent.sigma0": 0.1,
        "agent.bursts": 0.05,
        "agent.novelty": True,
        "learner.target_every_updates": 8,
    },
    "grid": _SMALL_GRADIENTS
    | _BOLD
    | {
        "agent.convolutions": "slim",
        "agent.hidden": 64,
        "agent.n_step": 5,
        "agent.sigma0": 0.2,
        "agent.epsilon_steps": 100_000,
        "actor.envs": 32,
        "actor.block_steps": 16,
        "actor.noise_every_steps": 8,
        "replay.min_size": 2_000,
        "replay.samples_per_insert": 4,
        "replay.recency": 3.0,
        "learner.batches_per_request": 4,
        "learner.learning_rate": 1.5e-3,
        "learner.target_every_updates": 4,
        "learner.publish_every_updates": 8,
        "learner.average_updates": 200,
        "eval.every_steps": 5_000,
    },
    "pixels": _SMALL_GRADIENTS
    | {
        "agent.hidden": 256,
        "agent.sigma0": 0.3,
        "agent.epsilon_steps": 100_000,
        "actor.noise_every_steps": 4,
        "replay.min_size": 2_000,
        "replay.samples_per_insert": 6,
        "learner.batch_size": 64,
        "learner.batches_per_request": 4,
        "learner.learning_rate": 2.5e-4,
        "learner.target_every_updates": 100,
        "learner.publish_every_updates": 32,
        "eval.every_steps": 5_000,
        "eval.min_steps": 500,
    },
    "atari": _OWN_ATARI | {"eval.episodes": 8},
    # A CPU has time for few samples, so the network is small and each step of learning is bold.
    "atari-cpu": _OWN_ATARI
    | _BOLD
    | {
        "agent.convolutions": "slim",
        "agent.hidden": 128,
        "agent.n_step": 8,
        "agent.gamma_steps": 400_000,
        "replay.min_size": 5_000,
        "replay.beta": 0.5,
        "replay.beta_steps": 400_000,
        "learner.learning_rate": 7e-4,
        "learner.target_every_updates": 32,
        "learner.average_updates": 200,
        "eval.every_steps": 20_000,
        "eval.share": 0.35,
    },
    # Hessel et al. 2018, "Rainbow: Combining Improvements in Deep Reinforcement Learning".
    "atari-paper": _PUBLISHED
    | {
        "agent.layer_norm": False,
        "actor.noise_every_steps": 1,
        "replay.min_size": 20_000,
        "replay.samples_per_insert": 8,
        "replay.beta": 0.4,
        "replay.beta_steps": 50_000_000,
        "learner.batch_size": 32,
        "learner.learning_rate": 6.25e-5,
        "learner.adam_epsilon": 1.5e-4,
        "learner.target_every_updates": 2_000,
        "learner.publish_every_updates": 128,
        "eval.every_steps": 250_000,
        "eval.episodes": 10,
    },
    # van Hasselt et al. 2019, "When to use parametric models in reinforcement learning?".
    "atari-100k": _PUBLISHED
    | {
        "agent.n_step": 20,
        "agent.convolutions": "small",
        "agent.hidden": 256,
        "agent.layer_norm": False,
        "agent.sigma0": 0.1,
        "agent.epsilon_steps": 5_000,
        "actor.envs": 2,
        "actor.noise_every_steps": 1,
        "actor.pull_every_blocks": 1,
        "replay.capacity": 100_000,
        "replay.min_size": 1_600,
        "replay.samples_per_insert": 32,
        "replay.beta": 0.4,
        "replay.beta_steps": 100_000,
        "learner.batch_size": 32,
        "learner.learning_rate": 1e-4,
        "learner.adam_epsilon": 1.5e-4,
        "learner.target_every_updates": 2_000,
        "eval.every_steps": 20_000,
        "eval.episodes": 10,
    },
    # Clark et al. 2025, "Beyond The Rainbow".
    "btr": _PUBLISHED
    | {
        "agent.name": "btr",
        "env.terminal_on_life_loss": False,
        "agent.gamma": 0.997,
        "agent.convolutions": "impala",
        "agent.layer_norm": False,
        "agent.quantiles": 8,
        "agent.epsilon_steps": 2_000_000,
        "replay.min_size": 200_000,
        "replay.samples_per_insert": 4,
        "replay.alpha": 0.2,
        "replay.beta": 0.5,
        "learner.batch_size": 256,
        "learner.batches_per_request": 4,
        "learner.learning_rate": 1e-4,
        "learner.adam_epsilon": 0.005 / 256,
        "learner.target_every_updates": 500,
        "eval.every_steps": 250_000,
        "eval.episodes": 10,
    },
}

# Those that an environment is given when the user names none.
PICKED_PRESETS = ("classic", "control", "shaped", "tabular", "grid", "pixels", "atari", "atari-cpu")

# Where a run ends when the user gives no limit.
DEFAULT_STEPS = {
    "classic": 500_000,
    "control": 1_000_000,
    "shaped": 500_000,
    "tabular": 500_000,
    "grid": 2_500_000,
    "pixels": 2_500_000,
    "atari": 10_000_000,
    "atari-cpu": 10_000_000,
    "atari-paper": 50_000_000,
    "atari-100k": 100_000,
    "btr": 50_000_000,
}


# A preset whose protocol fixes the number of environments gets no more actors than can share them.
MOST_ACTORS = {"atari-100k": 2}


def _agent(*switches: str, **values: Any) -> dict[str, Any]:
    """A multi-step agent's n and a distribution's form come from the preset, unless `values` names them."""
    names = ("double", "prioritized", "dueling", "distributional", "noisy", "munchausen", "linear", "memory")
    agent: dict[str, Any] = {name: name in switches for name in names} | {"epsilon": "auto"}
    agent |= {} if "multistep" in switches else {"n_step": 1}
    return {f"agent.{name}": value for name, value in (agent | values).items()}


_SHARED = ("prioritized", "dueling", "multistep", "distributional", "noisy")

AGENTS: dict[str, dict[str, Any]] = {
    "rainbow": _agent(*_SHARED, "double"),
    "linear": _agent("linear"),
    "dqn": _agent(),
    "double": _agent("double"),
    "prioritized": _agent("double", "prioritized"),
    "dueling": _agent("double", "dueling"),
    "multistep": _agent("multistep"),
    "c51": _agent("distributional", distribution="categorical"),
    "noisy": _agent("noisy"),
    "apex": _agent("double", "dueling", "prioritized", n_step=3, epsilon="ladder"),
    "r2d2": _agent("double", "dueling", "prioritized", "memory", n_step=5, epsilon="ladder"),
    "qr": _agent("distributional", distribution="quantile"),
    "iqn": _agent("distributional", distribution="implicit"),
    "munchausen": _agent("munchausen"),
    "btr": _agent(*_SHARED, "munchausen", distribution="implicit", epsilon="decay"),
}


# Kapturowski et al. 2019, "Recurrent Experience Replay in Distributed Reinforcement Learning".
_R2D2: dict[str, Any] = {
    "agent.gamma": 0.997,
    "actor.block_steps": 40,
    "replay.sequence_steps": 80,
    "replay.burn_in_steps": 40,
    "replay.alpha": 0.9,
}


def _with_memory(values: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """Learning cannot reach back beyond a sequence, so they are long where frames are cheap.

    The steps of one sequence are much alike, so an update takes four times as many, in two sequences or more.
    The sizes that are not `asked` for fit those that are.
    """
    cheap = values["run.preset"] in ("classic", "control", "shaped", "tabular", "grid")
    own = _R2D2 if values["agent.name"] == "r2d2" else {"replay.sequence_steps": 256} if cheap else {}
    if values["run.preset"] == "tabular" and not asked.get("agent.torso"):  # to remember a thing, it must stand out
        own = own | {"env.code_bits": 3}
    given = {key: field.default for key, field in KEYS.items()} | values | own | asked
    names = ("learner.batch_size", "replay.sequence_steps", "replay.burn_in_steps", "actor.block_steps")
    batch, steps, burn_in, block = (int(float(given[name])) for name in names)
    if "learner.batch_size" not in asked:
        batch = steps * max(2, 4 * batch // steps)
    elif "replay.sequence_steps" not in asked:
        steps = max(size for size in range(1, max(1, min(steps, batch // 2)) + 1) if batch % size == 0)
    sizes = batch, steps, burn_in, max(1, min(block, (burn_in + steps) // 2))
    return own | dict(zip(names, sizes, strict=True)) | {"agent.memory_units": values.get("agent.hidden", 128)}


def starting_point(preset: str, asked: dict[str, Any]) -> dict[str, Any]:
    """The preset and the agent, to go beneath what is `asked`. A preset may name the default agent."""
    values = PRESETS[preset]
    if "agent.atoms" in asked or "agent.support" in asked:
        values = values | {"agent.distribution": "categorical"}
    agent = asked.get("agent.name", values.get("agent.name", "rainbow"))
    values = values | AGENTS[agent] | {"run.preset": preset, "agent.name": agent}
    if asked.get("agent.memory", values["agent.memory"]):
        values |= _with_memory(values, asked)
    if "agent.gamma" in asked:  # it holds from the start
        values.pop("agent.gamma_steps", None)
    chosen = values | asked
    if not chosen["agent.prioritized"] and values.get("agent.unbiased_mean", True):
        # Priorities put a little of each rare surprise in every batch. Without them, clipping would take it out.
        values["learner.max_gradient_norm"] = 100.0
    if not chosen["agent.noisy"] or chosen["agent.epsilon"] != "auto":  # it explores as it says, and in no other way
        values.pop("agent.bursts", None)
    return values
