"""Tries all of the user's code once, so that what is wrong with it is told before a run begins."""

from collections.abc import Callable
from dataclasses import replace

from rainbowx_actors.envs.probe import Probe, probe
from rainbowx_actors.envs.source import Factories
from rainbowx_agent.process_state import OwnGenerators, plain_torch
from rainbowx_core.errors import RainbowxError
from rainbowx_core.pulse import Pulse
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec

# Is given the spec of a run that exists, and whether to try the environment of evaluation in place of training's.
Prober = Callable[[Settings, Spec | None, bool], Probe]


def probing_here(factories: Factories, pulse: Pulse | None = None) -> Prober:
    def prober(settings: Settings, spec: Spec | None, scored: bool) -> Probe:
        with OwnGenerators():  # the user's code may seed them
            found = probe(factories.source(settings, scored, pulse), spec)
        return found if spec else replace(found, spec=found.spec.binned(settings.agent.bins))

    return prober


def try_environments(settings: Settings, prober: Prober, spec: Spec | None) -> Probe:
    found = prober(settings, spec, False)
    if not settings.holds_out:
        return found
    try:
        held_out = prober(settings, spec, True)
    except RainbowxError as error:
        raise RainbowxError(f"The environment for evaluation fails. {error}") from error
    if held_out.spec != found.spec:
        raise RainbowxError("The environment for evaluation has other spaces or masks than the one for training.")
    return replace(found, held_out=held_out)


def fingerprints(found: Probe) -> dict[str, list[str]]:
    each = {"env.id": found, "eval.env": found.held_out}
    return {key: one.fingerprint for key, one in each.items() if one and one.fingerprint}


def try_network(settings: Settings, spec: Spec) -> None:
    """Only with a torso or a loss of the user's, since it imports torch."""
    if not (settings.agent.torso or settings.agent.loss):
        return
    import torch

    from rainbowx_agent.heads.objective import LossBatch, as_given, make_objective
    from rainbowx_agent.network import Network

    with OwnGenerators():
        objective, head = make_objective(settings.agent), Network(settings, spec).head
        with plain_torch(gradients=True):
            outputs, zeros = torch.zeros(3, spec.actions, head.atoms, requires_grad=True), torch.zeros(3)
            legal = torch.ones(3, spec.actions, dtype=torch.bool) if spec.masked else None
            taken, action = outputs[:, 0], as_given(torch.zeros(3, spec.branches.count, dtype=torch.int64), spec)
            objective(LossBatch(head, taken, taken.detach(), zeros, zeros, action, outputs, legal))
