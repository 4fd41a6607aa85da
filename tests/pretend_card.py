"""A stand-in for a CUDA card, on any build of torch. It is no substitute for one: its kernels are the CPU's.

A tensor "on the card" is a CPU tensor whose storage is marked. It then answers as a CUDA tensor does: it cannot be
mixed with host tensors or read by NumPy, it takes up the card's memory, and each trip to or from the host is counted.
A "graph" records the aten calls of its capture, and replays them on the same tensors. So what a real graph would
freeze is frozen here too: Python numbers, branches, and the addresses of tensors.
"""

import weakref
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
import torch._dynamo  # a dispatch mode imports it, which must not happen while torch is patched
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rainbowx_agent import devices

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")
NAME = "Pretend card"
# Their results' values or shapes are needed on the host, or they bring host data in.
UNCAPTURABLE = {"_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal", "lift_fresh", "_unique2"}
READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "nonzero"}
COPIES = {"copy_", "__setitem__"}
MAY_MIX = {*COPIES, "__set__", "_has_compatible_shallow_copy_type"}


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op.overloadpacket.__name__ not in UNCAPTURABLE, f"{op} cannot be captured"
        tensors = tensors_in((args, kwargs))
        masked = op.overloadpacket.__name__ == "index" and any(index.dtype == torch.bool for index in tensors[1:])
        assert not masked, "indexing by a mask cannot be captured"
        assert len({tensor.device for tensor in tensors}) <= 1, f"{op} mixes devices"
        result = None if "_fused_adam" in str(op) and tensors[0].is_meta else op(*args, **kwargs or {})  # no kernel
        if not op.is_view:
            self.calls.append((op, args, kwargs or {}, tensors_in(result)))
        return result

    def replay(self):
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for op, args, kwargs, results in self.calls:
                for old, new in zip(results, tensors_in(op(*args, **kwargs)), strict=True):
                    if old is not new:
                        old.copy_(new)


class Card(TorchFunctionMode):
    def __init__(self, memory):
        super().__init__()
        self.memory = memory
        self.used = 0
        self.transfers = 0  # that make the host wait
        self.uploaded = 0  # bytes, from pinned memory, for which it does not
        self.capturing = False
        self.exclusive = False  # to one process

    def cuDeviceGetAttribute(self, value, attribute, device):
        """As the driver's library, for the compute mode."""
        assert (attribute, device) == (20, 0)
        value._obj.value = 3 if self.exclusive else 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        tensors = tensors_in((args, kwargs))
        on_card = [self._holds(tensor) for tensor in tensors]
        if name == "__get__" and on_card[0]:
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        if name == "pin_memory":
            assert not on_card[0], "only dense CPU tensors can be pinned"
            pinned = args[0].clone()
            pinned.untyped_storage().pinned = True
            return pinned
        if name in ("to", "cpu"):
            return self._move(args[0], on_card[0], *((args[1:], kwargs) if name == "to" else (("cpu",), {})))
        if name == "_parse_to" or function is torch.device:
            return function(*args, **kwargs)

        made_on_card = any(on_card)
        if kwargs.get("device") is not None:
            made_on_card, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            if made_on_card and name == "tensor":
                self._transfer()
        if any(on_card):
            self._check(name, tensors, on_card)
        result = function(*args, **kwargs)
        if made_on_card and name not in COPIES:
            for tensor in tensors_in(result):
                self._take(tensor)
        return result

    def _check(self, name, tensors, on_card):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        on_host = [tensor for tensor, held in zip(tensors, on_card, strict=True) if not held]
        if name in READS or (on_host and name in COPIES):
            self._transfer()
        elif on_host and name not in MAY_MIX and (self.capturing or any(tensor.dim() for tensor in on_host)):
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found cuda:0 and cpu")

    def _move(self, tensor, held, args, kwargs):
        copy = kwargs.pop("copy", False)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], torch.Tensor):
            device = CUDA if self._holds(args[0]) else CPU
        wanted = held if device is None else device.type == "cuda"
        if wanted and non_blocking and hasattr(tensor.untyped_storage(), "pinned") and not self.capturing:
            self.uploaded += tensor.nbytes
        elif wanted != held:
            self._transfer()
        result = tensor.to(CPU, dtype, copy=copy or wanted != held, memory_format=layout or torch.preserve_format)
        if wanted:
            self._take(result)
        return result

    def _transfer(self):
        assert not self.capturing, "a transfer between the host and the card cannot be captured"
        self.transfers += 1

    @staticmethod
    def _holds(tensor):
        return hasattr(tensor.untyped_storage(), "on_card")

    def _take(self, tensor):
        if not self._holds(tensor):
            storage = tensor.untyped_storage()
            storage.on_card = True
            self._use(storage.nbytes())
            weakref.finalize(storage, self._use, -storage.nbytes())

    def _use(self, nbytes):
        self.used += nbytes
        if nbytes > 0 and self.used > self.memory:
            raise torch.OutOfMemoryError("CUDA out of memory")

    @contextmanager
    def capture(self, graph, stream):
        self.capturing = True
        with graph, aside():
            yield
        self.capturing = False


def aside(stream=None):
    """What warms up or is captured draws no random numbers here, so that a run equals one on the CPU."""
    return torch.random.fork_rng(devices=[])


@contextmanager
def pretend_card(memory=2**33):
    card = Card(memory)
    autocast, generator, group = (
        torch.autocast,
        torch.Generator,
        torch.optim.Optimizer._group_tensors_by_device_and_dtype,
    )

    def grouped_on_card(*arguments):
        groups = group(*arguments).items()
        return {(lists[0][0].device, dtype): (lists, rest) for (_, dtype), (lists, rest) in groups}

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_properties": lambda index: SimpleNamespace(name=NAME, major=9, minor=0, total_memory=memory),
        "get_arch_list": lambda: ["sm_90"],
        "is_bf16_supported": lambda including_emulation: True,
        "mem_get_info": lambda device: (memory - card.used, memory),
        "memory_reserved": lambda: card.used,
        "Event": lambda enable_timing: SimpleNamespace(record=lambda: None, elapsed_time=lambda end: 1.0),
        "CUDAGraph": Graph,
        "graph": card.capture,
        "stream": aside,
    }
    cuda |= {name: mock.Mock() for name in ("set_device", "empty_cache", "Stream", "current_stream", "_lazy_init")}
    with ExitStack() as stack:
        for patch in (
            mock.patch.multiple(torch.cuda, **cuda),
            mock.patch.object(torch.version, "cuda", "13.0"),
            mock.patch.multiple(devices, _driver=lambda: card, _usable_cards=devices._usable_cards.__wrapped__),
            mock.patch("torch.autocast", lambda device, *rest, **options: autocast("cpu", *rest, **options)),
            mock.patch("torch.is_autocast_enabled", lambda device="cpu": torch._C.is_autocast_enabled("cpu")),
            mock.patch("torch.Generator", lambda device: generator()),
            mock.patch.object(torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", grouped_on_card),
        ):
            stack.enter_context(patch)
        with card:
            yield card
