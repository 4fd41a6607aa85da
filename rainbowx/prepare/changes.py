"""What a resume may change, and what follows from that."""

from typing import Any

from rainbowx.prepare.asked import LIMITS, Values, flatten, validate, without_limits
from rainbowx_actors.envs.fingerprint import differ
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import Ledger
from rainbowx_core.run_folder import RunFolder, read_metadata
from rainbowx_core.settings import NETWORK_KEYS, Settings

Changes = dict[str, tuple[Any, Any]]  # by key, the old value and the new

# What cannot change, why, and whether a warm start can change it.
_FIXED = [
    (
        ("env.id", "env.kwargs", "env.wrappers", "env.terminal_on_life_loss"),
        "the replay and the scores came from it",
        True,
    ),
    (("eval.env", "eval.kwargs"), "the scores so far were earned under it", True),
    (("agent.gamma",), "the replay holds sums of rewards that were discounted by it", True),
    (("agent.prioritized", "replay.alpha"), "the replay's priorities were made with it", True),
    (("run.preset", "run.seed", "run.start_from", "agent.name"), "it only chose how the run began", True),
    (("agent.sigma0",), "it only set the first noise, which has been learnt since", False),
    (NETWORK_KEYS, "the weights depend on it", False),
]
_SCORING = ("eval.epsilon", "eval.max_episode_steps")
_PACE = ("learner.batch_size", "replay.samples_per_insert", "replay.min_size")


def _warm_start_advice(folder: RunFolder) -> str:
    return f" Begin a new run with these weights: rainbowx train ENV --from {folder.path}, or start_from= in Python."


def find_changes(folder: RunFolder, before: Settings, typed: Values) -> Changes:
    """Of those that are `typed`. Refuses what cannot change in mid-run, and what would have no effect."""
    after = validate(without_limits(flatten(before.to_tables()), typed) | typed, together=False)
    old, new = (flatten(settings.model_dump(mode="json")) for settings in (before, after))
    changes = {key: (old.get(key), new.get(key)) for key in typed if old.get(key) != new.get(key)}
    for key in changes:
        for keys, reason, warm_start_can in _FIXED:
            if ".".join(key.split(".")[:2]) in keys:
                advice = _warm_start_advice(folder) if warm_start_can else ""
                if key in ("env.id", "eval.env"):
                    advice += " To resume on the same environment, name none."
                raise RainbowxError(f"{key} cannot change in mid-run, because {reason}.{advice}")
        if key in after.unused():
            raise RainbowxError(f"{key} would have no effect, because {after.unused()[key]}.")
    if before.checkpoint.replay and not after.checkpoint.replay:
        raise RainbowxError("checkpoint.replay cannot be switched off in mid-run: the replay is restored through it.")
    return changes


def require_same_environments(folder: RunFolder, known: dict[str, list[str]], found: dict[str, list[str]]) -> None:
    """Both are fingerprints, by key."""
    for key in known.keys() & found.keys():
        if differ(known[key], found[key]):
            which = "environment" if key == "env.id" else "held-out environment"
            raise RainbowxError(
                f"This is not the {which} that the run's replay and scores came from: it is of another kind, or "
                f"goes differently from the same seed and actions.{_warm_start_advice(folder)}"
            )


def describe_changes(changes: Changes) -> list[str]:
    """The limits are in every greeting."""
    parts = [f"{key} from {old!r} to {new!r}" for key, (old, new) in changes.items() if key not in LIMITS]
    return [f"Changed {', '.join(parts)}."] if parts else []


def ledger_after(folder: RunFolder, ledger: Ledger, changes: Changes) -> Ledger:
    """Or a new ratio would be owed for all the steps so far."""
    last = folder.last_metrics()
    if not (changes.keys() & _PACE and last.get("updates")):
        return ledger
    return Ledger(last["env_steps"], last["updates"], last["samples"])


def retire_best(folder: RunFolder, changes: Changes) -> list[str]:
    """A best score that new ones cannot be compared with must not stand. Returns what to tell the user."""
    if not (folder.best.exists() and (changes.keys() & _SCORING or changes.get("eval.enabled") == (True, False))):
        return []
    step = int(read_metadata(folder.best)["env_steps"])
    while folder.weights_at(step).exists():
        step += 1
    folder.weights.mkdir(exist_ok=True)
    folder.best.replace(folder.weights_at(step))
    return [f"The best score so far no longer counts. Its weights are kept, as those of step {step}."]
