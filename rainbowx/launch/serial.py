"""All roles in this process, taking turns in a fixed order, so that a seed gives the same run."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from rainbowx.launch.roles import ROLES
from rainbowx_core.machine import keep_freed_memory
from rainbowx_core.messages import Identity
from rainbowx_core.role import Role


class SerialTeam:
    """Stands in for the Supervisor."""

    def __init__(self, make: Callable[[Identity], Role]) -> None:
        self.make = make
        self.roles: list[Role] = []
        self._evaluating = False

    def add(self, identities: Iterable[Identity]) -> None:
        for identity in identities:
            self.roles.append(self.make(identity))
        self.roles.sort(key=lambda role: list(ROLES).index(role.identity.role))

    def advance(self) -> None:
        """The evaluator keeps the turn until its evaluation is over."""
        for role in self.roles:
            name = role.identity.role
            if name == "evaluator":
                self._evaluating = all(role.turn(0) for _ in range(ROLES[name].turn_steps))
            elif not self._evaluating:
                all(role.turn(0) for _ in range(ROLES[name].turn_steps))

    def stop(self, roles: Iterable[str], meanwhile: Callable[[], object]) -> None:
        for role in [role for role in self.roles if role.identity.role in roles]:
            self.roles.remove(role)
            role.close()
            role.report()
        meanwhile()

    def kill(self) -> None:
        self.roles.clear()


@contextmanager
def borrowed_process(count: int) -> Iterator[None]:
    """A serial run borrows the caller's process, and gives its threads and random state back."""
    import torch

    keep_freed_memory()
    threads, states = torch.get_num_threads(), (random.getstate(), np.random.get_state(), torch.get_rng_state())
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
