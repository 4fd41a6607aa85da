"""What a CUDA graph is to a GPU, for a CPU: a function's operations are recorded once, and then only repeated.

With a small network, half of a pass goes to Python, autograd, views and allocation. A replay has none of those.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

MOST_BYTES = 2**24  # of results. A recording keeps them all, and beyond this it loses more in the caches than it saves.

_OF_TENSORS = {"add", "copysign", "div", "eq", "lt", "maximum", "minimum", "mul", "ne", "sub", "where"}
# torch's functions of these names take what the operation takes, and `out`.
_WITH_OUT = _OF_TENSORS | {
    *("abs", "addcdiv", "addcmul", "addmm", "argmax", "atan", "cat", "clamp", "cosh", "exp", "gather"),
    *("index_select", "log", "mm", "mv", "neg", "pow", "sinh", "sqrt", "stack"),
}
_REDUCTIONS = {"mean", "sum"}

Call = Callable[[], object]


class Recorded[T]:
    """Calls `function` once, and from then on repeats what it did. Each call may rewrite the last one's result.

    As under any capture, it must take its inputs from tensors that are changed in place, do all of its work in
    torch, and never branch on a value. If it is not `suitable`, or proves too large, it is simply called each time.
    """

    def __init__(self, function: Callable[[], T], suitable: bool) -> None:
        self._function = function
        self._suitable = suitable
        self._recording: tuple[list[Call], T] | None = None

    @property
    def replays(self) -> bool:
        return self._recording is not None

    def __call__(self) -> T:
        if self._recording:
            calls, result = self._recording
            with torch.inference_mode():
                for call in calls:
                    call()
            return result
        if not self._suitable:
            return self._function()
        with _Recorder() as recorder:
            result = self._function()
        self._suitable = recorder.nbytes <= MOST_BYTES
        self._recording = (recorder.calls, result) if self._suitable else None
        return result


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.nbytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would spend a second importing its compiler

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        assert not isinstance(result, bool | int | float), f"{operation} reads a value, which a replay would not"
        read = _storages(args)
        self.nbytes += (new := sum(size for address, size in _storages(result).items() if address not in read))
        if self.nbytes <= MOST_BYTES and (new or operation._schema.is_mutable):  # the rest are views
            # Aliases, since autograd copies a gradient that anyone else holds.
            self.calls.append(
                _repeating(operation, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result)))
            )
        return result


def _storages(values: object) -> dict[int, int]:
    """Their sizes, by address."""
    storages = (value.untyped_storage() for value in tree_leaves(values) if isinstance(value, Tensor))
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


def _repeating(operation: Any, args: tuple, kwargs: dict[str, Any], result: Any) -> Call:
    """The quickest call that leaves the operation's result where it is now."""
    name = operation.overloadpacket.__name__.removesuffix("_")
    if name in _OF_TENSORS and len(args) == 2 + (name == "where"):  # or each call would convert its numbers
        dtype = torch.result_type(*args[-2:])
        args = tuple(value if isinstance(value, Tensor) else torch.tensor(value, dtype=dtype) for value in args)
    if name in _WITH_OUT or (name in _REDUCTIONS and len(args) > 1):
        return partial(getattr(torch, name), *args, **kwargs, out=result)
    if name == "relu":
        return partial(torch.clamp_min, args[0], 0, out=result)
    if name == "threshold_backward":
        return partial(torch.ops.aten.threshold_backward.grad_input, *args, grad_input=result)
    if name in ("copy", "_to_copy", "clone"):
        return partial(result.copy_, args[name == "copy"])
    call = partial(operation, *args, **kwargs)
    return call if operation._schema.is_mutable else partial(_copy_results, call, result)


def _copy_results(call: Call, old: Any) -> None:
    new: Any = call()
    for place, value in [(old, new)] if isinstance(old, Tensor) else zip(old, new, strict=True):
        if place is not None:
            place.copy_(value)
