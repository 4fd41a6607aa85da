"""Makes the calls that callbacks have asked for on an actor's environments, each once and in order."""

from rainbowx_actors.envs.step import Vector
from rainbowx_core.arguments import decode
from rainbowx_core.errors import RainbowxError
from rainbowx_core.messages import EnvCall, FailedCall
from rainbowx_core.transport import Channel


class Calls:
    def __init__(self, channel: Channel, expected: bool) -> None:
        """Unless calls are `expected`, none is looked for."""
        self.channel = channel
        self.expected = expected
        self.known: list[EnvCall] = []

    def make_all(self, envs: Vector) -> bool:
        """On environments that are new. False if there are none to make."""
        for number in range(len(self.known)):
            self._make(number, envs)
        self.make_new(envs)
        return bool(self.known)

    def make_new(self, envs: Vector) -> None:
        while self.expected and (call := self.channel.numbered(EnvCall, len(self.known))):
            self.known.append(call)
            self._make(len(self.known) - 1, envs)

    def _make(self, number: int, envs: Vector) -> None:
        """A restart would only repeat a failure, so it goes to the coordinator, which ends the run."""
        call = self.known[number]
        try:
            if call.method:
                envs.call(call.method, decode(call.args), decode(call.kwargs))
        except RainbowxError as error:
            self.channel.send(FailedCall(number, str(error)), timeout=1)
