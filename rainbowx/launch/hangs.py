"""Gets a process out of a call into the environment that does not return."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rainbowx_core.errors import RainbowxError
from rainbowx_core.pulse import Call, Pulse, Stopped, Watchdog

NUDGE = signal.SIGVTALRM  # simulators, schedulers and test runners all have uses for the commoner signals


@contextmanager
def giving_way(pulse: Pulse, cause: Callable[[], str]) -> Iterator[None]:
    """In the main thread, NUDGE then raises inside the environment's call."""

    def give_way(*_: object) -> None:
        if pulse.call not in (Call.IMPORT, Call.NONE) and not sys.gettrace():  # a debugger may have stopped there
            raise Stopped if pulse.stopping else RainbowxError(cause())

    before = signal.signal(NUDGE, give_way)
    try:
        yield
    finally:
        signal.signal(NUDGE, before or signal.SIG_DFL)


@contextmanager
def watching_this_process(pulse: Pulse, stall_seconds: float, tell: Callable[[str], object]) -> Iterator[None]:
    """For environments that run in the launcher. Outside the main thread, a hang can only be told."""
    watchdog, over, hangs = Watchdog(pulse, stall_seconds), threading.Event(), [""]
    thread = threading.current_thread()
    in_main = thread is threading.main_thread()

    def watch() -> None:
        while not over.wait(0.1):
            hang = watchdog.look(pulse.stopping)
            if pulse.call in (Call.IMPORT, Call.NONE):
                continue
            if news := watchdog.news():
                tell(news)
            if hang:
                if hang == hangs[-1] or not in_main:  # it did not give way
                    tell(hang)
                hangs.append(hang)
                watchdog.seconds = 0
                if in_main and thread.ident:
                    signal.pthread_kill(thread.ident, NUDGE)

    watcher = threading.Thread(target=watch, name="watchdog", daemon=True)
    with giving_way(pulse, lambda: hangs[-1]) if in_main else nullcontext():
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
