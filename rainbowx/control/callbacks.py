"""Calls the user's callbacks, on a thread of their own, so that however long they take the run does not wait."""

import copy
import inspect
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rainbowx.control.env_calls import EnvCalls
from rainbowx_core.errors import CallbackError, RainbowxError, accusation
from rainbowx_core.sink import Row

# Once the run has ended and is saved:
CATCH_UP_SECONDS = 10  # for the evaluations that still wait, after which only the last is shown
FINISH_SECONDS = 90  # in all
INTERRUPTED_SECONDS = 2


@dataclass(frozen=True)
class Progress:
    """What a callback is given."""

    metrics: Row  # the latest row of metrics.jsonl
    evaluation: Row | None  # a row of evaluations.jsonl, if this call is for one
    path: Path  # the run folder, which already holds both
    _callbacks: Callbacks = field(repr=False)

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Have a method called on every training environment, later ones included. It does not wait for that."""
        if self._callbacks.closed:
            raise RainbowxError("The run has ended, so it has no environments to call.")
        self._callbacks.env_calls.add(method, args, kwargs)

    def stop(self) -> None:
        """Have the run save and end."""
        self._callbacks.stop_asked = True


Callback = Callable[[Progress], object]


def require_callback(callback: Any, name: str) -> Callback:
    if isinstance(callback, type) or not callable(callback) or inspect.iscoroutinefunction(callback):
        raise RainbowxError(f"The callback {name} must be a plain function, or an object that can be called.")
    try:
        inspect.signature(callback).bind(None)
    except TypeError:
        raise RainbowxError(f"The callback {name} must take one argument, the run's progress.") from None
    except ValueError:
        pass  # a built-in one need not say what it takes
    return callback


class Callbacks:
    """They see every evaluation, in order. Of the metrics, they see the latest whenever they are free."""

    def __init__(self, callbacks: Sequence[Callback], env_calls: EnvCalls) -> None:
        self.callbacks = callbacks
        self.env_calls = env_calls
        self.stop_asked = self.closed = False
        self._failure: CallbackError | None = None
        self._metrics: Row = {}
        self._evaluations: deque[Row] = deque()
        self._fresh = self._ending = False
        self._news = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="callbacks", daemon=True)
        if callbacks:
            self._thread.start()

    def offer(self, metrics: Row, evaluations: Sequence[Row]) -> None:
        with self._news:
            self._metrics, self._fresh = metrics, True
            self._evaluations += evaluations
            self._news.notify()

    def check(self) -> None:
        """Raises a callback's failure, once."""
        if failure := self._failure:
            self._failure = None
            raise failure

    def finish(self, interrupted: Callable[[], bool], tell: Callable[[str], object]) -> None:
        """Wait for them to see the run's end."""
        self._end()
        start, told = time.monotonic(), False
        while self._thread.is_alive():
            self._thread.join(0.05)
            waited = time.monotonic() - start
            if waited > (INTERRUPTED_SECONDS if interrupted() else FINISH_SECONDS):
                tell("The callbacks have not returned, and are not waited for any longer.")
                break
            if waited > INTERRUPTED_SECONDS and not told:
                told = True
                tell(f"Saved. Waiting up to {FINISH_SECONDS} s for the callbacks; Ctrl-C skips that.")
            with self._news:
                if waited > CATCH_UP_SECONDS and (behind := len(self._evaluations) - 1) > 0:
                    self._evaluations = deque([self._evaluations[-1]])
                    tell(f"The callbacks are behind, and miss {behind:,} evaluations. See evaluations.jsonl.")
        self.close()
        self.check()

    def close(self) -> None:
        self.closed = True
        self._end()

    def _end(self) -> None:
        with self._news:
            self._ending = True
            self._news.notify()

    def _next(self) -> tuple[Row, Row | None] | None:
        with self._news:
            self._news.wait_for(lambda: self._fresh or self._evaluations or self._ending)
            if self.closed or not (self._fresh or self._evaluations):
                return None
            self._fresh = False
            return self._metrics, self._evaluations.popleft() if self._evaluations else None

    def _work(self) -> None:
        while rows := self._next():
            for callback in self.callbacks:
                try:
                    callback(Progress(*copy.deepcopy(rows), self.env_calls.folder.path, self))
                except BaseException as error:
                    name = getattr(callback, "__name__", type(callback).__name__)
                    failure = CallbackError(accusation(f"The callback '{name}'", error))
                    failure.__cause__, self._failure = error, failure
                    return
