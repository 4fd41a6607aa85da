"""Rainbow DQN, trained the Ape-X way.

>>> result = rainbowx.train("CartPole-v1", until_return=475)
>>> rainbowx.load(result).act(observation)
"""

import importlib
from typing import TYPE_CHECKING, Any

from rainbowx_core.errors import RainbowxError

if TYPE_CHECKING:
    from rainbowx.api import resume, train
    from rainbowx.control.callbacks import Progress
    from rainbowx.evaluation import evaluate
    from rainbowx.export import export_onnx
    from rainbowx.policy import Policy, load
    from rainbowx.result import Result
    from rainbowx_agent.heads.objective import LossBatch

__all__ = [
    "LossBatch",
    "Policy",
    "Progress",
    "RainbowxError",
    "Result",
    "evaluate",
    "export_onnx",
    "load",
    "resume",
    "train",
]

# Imported on first use, so that what needs no torch does not wait for it.
_HOMES = {
    "LossBatch": "rainbowx_agent.heads.objective",
    "Policy": "rainbowx.policy",
    "Progress": "rainbowx.control.callbacks",
    "Result": "rainbowx.result",
    "evaluate": "rainbowx.evaluation",
    "export_onnx": "rainbowx.export",
    "load": "rainbowx.policy",
    "resume": "rainbowx.api",
    "train": "rainbowx.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rainbowx' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
