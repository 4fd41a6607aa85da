"""How a launcher gets the user's code to its workers, and first tries it."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import closing

from rainbowx.control.callbacks import Callback, require_callback
from rainbowx.launch.errands import Errand, module_files
from rainbowx.launch.functions import Functions
from rainbowx.launch.hangs import watching_this_process
from rainbowx.launch.jobs import ErrandSpec
from rainbowx.prepare.trial import probing_here
from rainbowx_actors.envs.probe import Probe
from rainbowx_actors.envs.source import Factories, is_stock
from rainbowx_core.errors import RainbowxError
from rainbowx_core.imports import UNNAMED, import_object, is_findable
from rainbowx_core.pulse import Pulse
from rainbowx_core.settings import EnvSettings, Settings
from rainbowx_core.spec import Spec


class UserCode:
    def __init__(self, functions: Functions, serial: bool, tell: Callable[[str], object]) -> None:
        self.functions = functions
        self.factories = Factories(functions.env, functions.eval_env)
        self.serial = serial
        self.tell = tell
        self.packed_factories = _pack(self.factories) if any(self.factories) and not serial else None
        self._imported_elsewhere: dict[str, str] = {}

    @property
    def modules(self) -> dict[str, str]:
        """The file of each module that was imported here, or in trying the environment."""
        return module_files() | self._imported_elsewhere

    def callbacks(self, settings: Settings) -> list[Callback]:
        given = settings.run.callbacks if self.functions.callbacks is None else self.functions.callbacks
        found = [each for each in given if each != UNNAMED]
        return [require_callback(import_object(each) if isinstance(each, str) else each, repr(each)) for each in found]

    def lacks_callbacks(self, settings: Settings) -> bool:
        return self.functions.callbacks is None and UNNAMED in settings.run.callbacks

    def probe(self, settings: Settings, spec: Spec | None, scored: bool) -> Probe:
        """In a process of its own, unless the run has only one, or that would cost time for nothing."""
        env, factory = self.factories.pick(settings, scored)
        if not self.serial:
            self._require_importable(settings, env, by_name=factory is None)
        if self.serial or is_stock(env, factory):
            pulse = Pulse()
            with watching_this_process(pulse, settings.actor.stall_seconds, self.tell):
                return probing_here(self.factories, pulse)(settings, spec, scored)
        folders = (os.getcwd(), *filter(None, sys.path))
        job = ErrandSpec("probe", settings.model_dump(mode="json"), spec, folders, self.packed_factories, scored)
        with closing(Errand(job, tuple[Probe, dict[str, str]])) as errand:
            while (result := errand.result()) is None:
                if news := errand.process.news():
                    self.tell(news)
                time.sleep(0.01)
        found, modules = result
        self._imported_elsewhere |= modules
        return found

    def _require_importable(self, settings: Settings, env: EnvSettings, by_name: bool) -> None:
        """Workers find the user's code by name. This process may know names that they cannot."""
        wrappers = [entry if isinstance(entry, str) else entry.id for entry in env.wrappers]
        for name in filter(None, [settings.agent.torso, settings.agent.loss, *wrappers, env.id if by_name else None]):
            module = name.partition(":")[0]
            if ":" in name and module in sys.modules and not is_findable(module):
                raise RainbowxError(
                    f"The workers cannot import '{name}', because its module exists only in this process. "
                    "Move it into a file of its own in the current folder, or pass serial=True."
                )


def _pack(factories: Factories) -> bytes:
    import cloudpickle

    try:
        for factory in filter(None, factories):
            module = sys.modules.get(getattr(getattr(factory, "func", factory), "__module__", ""))
            if module and not is_findable(module.__name__):
                cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(factories)
    except Exception as error:
        raise RainbowxError(
            f"The environment's function cannot be sent to the workers: {error}. Open files and locks inside it."
        ) from error
