"""Errors whose message is written for the user."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class RainbowxError(Exception):
    """A failure that names its cause. The command line prints it without a traceback."""


class CallbackError(RainbowxError):
    """Its cause is what a callback raised, which a caller in Python gets in its place."""


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, RainbowxError) else f"{type(error).__name__}: {error}"


def suggest(name: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' for the nearest known name, or nothing when none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


@contextmanager
def blame(culprit: str) -> Iterator[None]:
    """Report an exception from the user's code with its own message and the line that raised it."""
    try:
        yield
    except RainbowxError:
        raise
    except (Exception, SystemExit) as error:
        raise RainbowxError(accusation(culprit, error)) from error


def accusation(culprit: str, error: BaseException) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{culprit} raised {type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})"
