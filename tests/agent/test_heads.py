import numpy as np
import onnxruntime
import pytest

import rainbowx
import toys
from pretend_card import pretend_card
from rainbowx_agent.heads.in_units import InUnits
from rainbowx_core.heads import HEADS, HeadEntry
from rigs import quick_train


class Ensemble(InUnits):
    """Several estimates of the mean, each with its own target."""

    def __init__(self, settings, features):
        super().__init__(settings, settings.agent.quantiles)

    def loss_and_priority(self, taken, bootstrap, reward, discount, levels=None):
        error = taken - self.targets(taken, bootstrap, reward, discount)
        return error.square().mean(1), error.detach().abs().mean(1)


def test_a_new_head_is_one_class_and_one_line(monkeypatch):
    with pytest.raises(rainbowx.RainbowxError, match="one of categorical, quantile, implicit"):
        quick_train(toys.Chain, "run", settings={"agent.distribution": "ensemble"})
    monkeypatch.setitem(HEADS, "ensemble", HeadEntry("test_heads:Ensemble", "agent.quantiles"))

    settings = {"agent.distribution": "ensemble", "agent.quantiles": 3, "agent.gamma": 0.9}
    with pytest.raises(rainbowx.RainbowxError, match=r"agent\.atoms would have no effect"):
        quick_train(toys.Chain, "run", settings=settings | {"agent.atoms": 5})
    with pretend_card():
        quick_train(toys.Chain, "run", 400, settings | {"learner.learning_rate_steps": 2500})
    rainbowx.export_onnx(rainbowx.resume("run", steps=3000, serial=True, quiet=True), "policy.onnx", "latest")
    (q_values,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": np.array([0, 1])})
    np.testing.assert_allclose(q_values, [[0.2, 0.9], [1, 1]], atol=0.08)
