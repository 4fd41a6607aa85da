"""Lets a GPU do independent parts of an update at the same time. Most of their kernels are too small to fill it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

Streams = Sequence["torch.cuda.Stream"]


@contextmanager
def branches(streams: Streams) -> Iterator[Callable[[], AbstractContextManager[object]]]:
    """Gives `aside`. Each `with aside():` takes one of the streams, and all have ended when the block has.

    A branch may read only what was there before the block. With no streams, everything runs in order.
    """
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream())
    free = iter(streams)
    yield lambda: torch.cuda.stream(next(free)) if streams else nullcontext()
    for stream in streams:
        torch.cuda.current_stream().wait_stream(stream)
