"""All roles in this process, taking turns in a fixed order, so that a seed gives the same run."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

from rainbowx.launch.roles import ROLES
from rainbowx_agent.process_state import OwnGenerators, plain_torch
from rainbowx_core.machine import keep_freed_memory
from rainbowx_core.messages import Identity
from rainbowx_core.pulse import Pulse, Stopped
from rainbowx_core.role import Role

SLICE_SECONDS = 0.2  # of work, before the launcher gets to show the status and to heed a signal


class SerialTeam:
    """Stands in for the Supervisor."""

    def __init__(self, make: Callable[[Identity], Role], threads: int, pulse: Pulse) -> None:
        import torch  # noqa: F401  before the generators are first set aside, so that its own is among them

        keep_freed_memory()
        self.make = make
        self.threads = threads
        self.pulse = pulse
        self.roles: list[Role] = []
        self._unclosed: list[Role] = []  # which take no more turns
        # The evaluator's are its own, so that how much it plays cannot affect training.
        self._generators, self._evaluators_generators = OwnGenerators(), OwnGenerators()
        self._turn = self._steps = 0  # whose it is, and how many steps it has taken

    def add(self, identities: Iterable[Identity]) -> None:
        for identity in identities:
            with self._borrowed_process(), self._generators_of(identity):
                self.roles.append(self.make(identity))
        self.roles.sort(key=lambda role: list(ROLES).index(role.identity.role))

    def advance(self) -> None:
        """To the end of the round, or of the slice. The clock decides where it pauses, and never what comes next."""
        deadline = time.monotonic() + SLICE_SECONDS
        with self._borrowed_process():
            while self._turn < len(self.roles):
                role, over = self.roles[self._turn], False
                with self._generators_of(role.identity):
                    while not over:
                        if time.monotonic() > deadline:
                            return
                        self._steps += 1
                        over = not role.turn(0) or self._steps == ROLES[role.identity.role].turn_steps
                self._turn, self._steps = self._turn + 1, 0
            self._turn = 0

    def stop(self, roles: Iterable[str], meanwhile: Callable[[], object]) -> None:
        """One role's failure keeps no other from saving.

        Environments are closed only once none is in use, since they may share a library such as pygame.
        """
        leaving = [role for role in self.roles if role.identity.role in roles]
        self.roles, self._turn, self._steps = [role for role in self.roles if role not in leaving], 0, 0
        self._unclosed += leaving
        still_playing = any(ROLES[role.identity.role].plays for role in self.roles)
        with ExitStack() as stack:
            stack.callback(meanwhile)
            for role in self._unclosed[::-1]:
                if still_playing and ROLES[role.identity.role].plays:
                    role.report()
                    continue
                self._unclosed.remove(role)
                stack.callback(self._close, role)

    def kill(self) -> None:
        self.roles.clear()

    def _close(self, role: Role) -> None:
        with self._borrowed_process():
            role.close()
        role.report()

    def _generators_of(self, identity: Identity) -> AbstractContextManager[None]:
        return self._evaluators_generators if identity.role == "evaluator" else nullcontext()

    @contextmanager
    def _borrowed_process(self) -> Iterator[None]:
        """The caller, and any other run in this process, get the generators and torch back as they left them."""
        import torch

        with self._generators, plain_torch(gradients=True), suppress(Stopped):
            threads = torch.get_num_threads()
            torch.set_num_threads(self.threads)
            try:
                yield
            finally:
                self.pulse.beat()
                torch.set_num_threads(threads)
