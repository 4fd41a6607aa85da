"""How a launcher gets the user's code to its workers, and first tries it."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import closing

from rainbowx.launch.errands import Errand, module_files
from rainbowx.launch.hangs import watching_this_process
from rainbowx.launch.jobs import ErrandSpec
from rainbowx.prepare.run import probe_here
from rainbowx_actors.envs.probe import Probe
from rainbowx_actors.envs.source import is_stock
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import is_findable
from rainbowx_core.pulse import Pulse
from rainbowx_core.settings import Settings
from rainbowx_core.spec import Spec


class UserCode:
    def __init__(self, factory: Callable | None, serial: bool, tell: Callable[[str], object]) -> None:
        self.factory = factory
        self.serial = serial
        self.tell = tell
        self.packed_factory = _pack(factory) if factory and not serial else None
        self._imported_elsewhere: dict[str, str] = {}

    @property
    def modules(self) -> dict[str, str]:
        """The file of each module that was imported here, or in trying the environment."""
        return module_files() | self._imported_elsewhere

    def probe(self, settings: Settings, spec: Spec | None) -> Probe:
        """In a process of its own, unless the run has only one, or that would cost time for nothing."""
        if not self.serial:
            self._require_importable(settings)
        if self.serial or is_stock(settings.env, self.factory):
            pulse = Pulse()
            with watching_this_process(pulse, settings.actor.stall_seconds, self.tell):
                return probe_here(settings, self.factory, spec, pulse)
        folders = (os.getcwd(), *filter(None, sys.path))
        job = ErrandSpec("probe", settings.model_dump(mode="json"), spec, folders, self.packed_factory)
        with closing(Errand(job, tuple[Probe, dict[str, str]])) as errand:
            while (result := errand.result()) is None:
                if news := errand.process.news():
                    self.tell(news)
                time.sleep(0.01)
        found, self._imported_elsewhere = result
        return found

    def _require_importable(self, settings: Settings) -> None:
        """Workers find the user's code by name. This process may know names that they cannot."""
        env = settings.env
        names = [settings.agent.torso, *(entry if isinstance(entry, str) else entry.id for entry in env.wrappers)]
        for name in filter(None, names if self.factory else [*names, env.id]):
            module = name.partition(":")[0]
            if ":" in name and module in sys.modules and not is_findable(module):
                raise RainbowxError(
                    f"The workers cannot import '{name}', because its module exists only in this process. "
                    "Move it into a file of its own in the current folder, or pass serial=True."
                )


def _pack(factory: Callable) -> bytes:
    import cloudpickle

    module = sys.modules.get(getattr(getattr(factory, "func", factory), "__module__", ""))
    try:
        if module and not is_findable(module.__name__):
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(factory)
    except Exception as error:
        raise RainbowxError(
            f"The environment's function cannot be sent to the workers: {error}. Open files and locks inside it."
        ) from error
