"""All roles in this process, taking turns in a fixed order, so that a seed gives the same run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rainbowx.launch.roles import ROLES
from rainbowx_agent.process_state import OwnGenerators, plain_torch
from rainbowx_core.machine import keep_freed_memory
from rainbowx_core.messages import Identity
from rainbowx_core.role import Role


class SerialTeam:
    """Stands in for the Supervisor."""

    def __init__(self, make: Callable[[Identity], Role], threads: int) -> None:
        import torch  # noqa: F401  before the generators are first set aside, so that its own is among them

        keep_freed_memory()
        self.make = make
        self.threads = threads
        self.roles: list[Role] = []
        self._generators = OwnGenerators()
        self._evaluating = False

    def add(self, identities: Iterable[Identity]) -> None:
        for identity in identities:
            with self._borrowed_process():
                self.roles.append(self.make(identity))
        self.roles.sort(key=lambda role: list(ROLES).index(role.identity.role))

    def advance(self) -> None:
        """The evaluator keeps the turn until its evaluation is over."""
        with self._borrowed_process():
            for role in self.roles:
                name = role.identity.role
                if name == "evaluator":
                    self._evaluating = all(role.turn(0) for _ in range(ROLES[name].turn_steps))
                elif not self._evaluating:
                    all(role.turn(0) for _ in range(ROLES[name].turn_steps))

    def stop(self, roles: Iterable[str], meanwhile: Callable[[], object]) -> None:
        for role in [role for role in self.roles if role.identity.role in roles]:
            self.roles.remove(role)
            with self._borrowed_process():
                role.close()
            role.report()
        meanwhile()

    def kill(self) -> None:
        self.roles.clear()

    @contextmanager
    def _borrowed_process(self) -> Iterator[None]:
        """The caller, and any other run in this process, get the generators and torch back as they left them."""
        import torch

        with self._generators, plain_torch(gradients=True):
            threads = torch.get_num_threads()
            torch.set_num_threads(self.threads)
            try:
                yield
            finally:
                torch.set_num_threads(threads)
