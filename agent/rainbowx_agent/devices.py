"""The device to compute on: finding it, or why the machine's card cannot be used, and getting data to it."""

import ctypes
import os
import warnings
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from rainbowx_core.errors import RainbowxError

if TYPE_CHECKING:
    import torch

_BUILDS = "https://pytorch.org/get-started/locally/"
_OR_CPU = "Or pass --device cpu."


class Device(NamedTuple):
    name: str = "cpu"  # as torch takes it
    card: str = ""
    memory: int = 0  # the card's, in bytes
    note: str = ""  # why a card is passed over, where that is no error
    shareable: bool = False  # whether it is a card that several processes may use at once

    def __str__(self) -> str:
        return f"{self.name} ({self.card})" if self.card else self.name


def upload(host: torch.Tensor, device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy joins the GPU's queue. Any other makes the host wait until that queue is empty."""
    return host.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else host


def find_device(name: str) -> Device:
    """`name` is auto, cpu, cuda or cuda:N. `auto` never falls back from a card that torch was built to use."""
    if name == "cpu" or (name == "auto" and not has_driver()):
        return Device()  # which spares the launcher a second of importing torch
    if not has_driver():
        raise RainbowxError(f"The device '{name}' is not available: this machine has no NVIDIA driver.")
    import torch

    if not torch.version.cuda:
        cause = f"torch {torch.__version__} is built without CUDA. To use a GPU, install a CUDA build from {_BUILDS}"
        if name != "auto":
            raise RainbowxError(f"The device '{name}' is not available: {cause} {_OR_CPU}")
        return Device(note=f"This machine has an NVIDIA driver, but {cause}")
    count, problem = _usable_cards()
    if problem:
        raise RainbowxError(
            f"torch {torch.__version__} cannot use this machine's GPU: {problem} Install an NVIDIA driver that "
            f"supports CUDA {torch.version.cuda}, or from {_BUILDS} a build of torch for the CUDA version that "
            f"nvidia-smi shows. {_OR_CPU}"
        )
    if name == "auto" and not count:
        return Device()
    index = int(name.partition(":")[2] or 0)
    if index >= count:
        raise RainbowxError(f"The device '{name}' is not available: torch finds {count} CUDA devices.")
    return _open_card(index)


def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def has_driver() -> bool:
    try:
        _driver()
    except OSError:
        return False
    return True


@cache  # torch warns only once
def _usable_cards() -> tuple[int, str]:
    """How many, and what is wrong if there is a card that CUDA cannot start on."""
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught:
        available = torch.cuda.is_available()
        count = torch.cuda.device_count()  # asks the driver, and so sees cards that torch cannot use
    if available:
        return count, ""
    said = next((text for text in (str(warning.message) for warning in caught) if "CUDA initialization" in text), "")
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or "stub library" in said or not (count or said):
        return 0, ""
    cause = said.removeprefix("CUDA initialization: ").partition(" Please update")[0].partition(" (Triggered")[0]
    return 0, f"{cause.rstrip('.') or 'CUDA does not start'}."


def _open_card(index: int) -> Device:
    """Compares the card with the build's kernels. Running one would hold GPU memory in the launcher too."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch's own, about the same thing
        card, kernels = torch.cuda.get_device_properties(index), torch.cuda.get_arch_list()
    if kernels and not any(_runs_on(kernel, card.major, card.minor) for kernel in kernels):
        too_old = 10 * card.major + card.minor < min(map(_capability, kernels))
        remedy = "an older CUDA, such as 12.6" if too_old else "a newer CUDA"
        raise RainbowxError(
            f"torch {torch.__version__} has no kernels for the {card.name} (sm_{card.major}{card.minor}), only for "
            f"{', '.join(kernels)}. Install a build of torch for {remedy}, from {_BUILDS} {_OR_CPU}"
        )
    return Device(f"cuda:{index}", card.name, card.total_memory, shareable=_is_shareable(index))


def _is_shareable(index: int) -> bool:
    """Clusters often give a card to one process at a time, which torch does not tell."""
    mode, compute_mode, default = ctypes.c_int(-1), 20, 0  # as in the driver's cuda.h
    _driver().cuDeviceGetAttribute(ctypes.byref(mode), compute_mode, index)
    return mode.value == default


def _capability(kernel: str) -> int:
    """86 for sm_86, compute_86 and sm_86a."""
    return int(kernel.partition("_")[2].rstrip("af"))


def _runs_on(kernel: str, major: int, minor: int) -> bool:
    """A binary (sm_) serves later cards of its own generation, and PTX (compute_) every later card."""
    built = _capability(kernel)
    return built <= 10 * major + minor and (kernel.startswith("compute_") or built // 10 == major)
