"""What is said about a machine's card. torch's answers are played back, as its CUDA builds give them."""

import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import rainbowx
import toys
from rainbowx.prepare.asked import Asked
from rainbowx.prepare.hardware import survey
from rainbowx.prepare.run import new_run
from rainbowx_agent import devices
from rainbowx_agent.devices import find_device
from rigs import Watch, quick_train

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
OLD_DRIVER = (
    "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020). "
    "Please update your GPU driver by downloading and installing a new version."
)


@pytest.fixture
def cannot_start(pretend, monkeypatch):
    def play(warning, cards):
        def is_available():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return False

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)

    yield play
    monkeypatch.undo()  # before the pretend card's own patches are


@pytest.mark.parametrize("cards", [0, 1])
def test_an_old_driver_is_an_error_before_a_folder_is_made_and_the_cpu_is_the_way_out(cannot_start, cards):
    cannot_start(OLD_DRIVER, cards)
    with pytest.raises(rainbowx.RainbowxError, match=r"too old \(found version 12020\)\. .*CUDA 13\.0.*--device cpu"):
        quick_train(toys.Bandit, "run")
    assert not Path("run").exists()
    assert quick_train(toys.Bandit, "run", 100, device="cpu").device == "cpu"


def test_a_driver_without_a_visible_card_means_the_cpu(cannot_start, monkeypatch):
    for warning in ("", "CUDA initialization: Unexpected error. Error 34: CUDA driver is a stub library"):
        cannot_start(warning, 0)
        assert find_device("auto").name == "cpu"
    cannot_start(OLD_DRIVER, 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert find_device("auto").name == "cpu"
    with pytest.raises(rainbowx.RainbowxError, match="finds 0 CUDA devices"):
        find_device("cuda")


@pytest.mark.parametrize(
    ("card", "kernels", "remedy"),
    [
        (("V100", 7, 0), CUDA_13, "an older CUDA"),
        (("GTX 1080", 6, 1), CUDA_13, "an older CUDA"),
        (("RTX 5090", 12, 0), ["sm_60", "sm_90a"], "a newer CUDA"),
        (("RTX 4090", 8, 9), CUDA_13, None),  # by the binaries for 8.6
        (("GTX 1080", 6, 1), ["sm_60", "sm_90"], None),
        (("Next", 13, 0), CUDA_13, None),  # by PTX
    ],
)
def test_a_card_needs_kernels_in_the_build(card, kernels, remedy, pretend):
    name, major, minor = card
    torch.cuda.get_arch_list = lambda: kernels  # the pretend card puts both back
    torch.cuda.get_device_properties = lambda index: SimpleNamespace(
        name=name, major=major, minor=minor, total_memory=1
    )
    if remedy is None:
        assert str(find_device("auto")) == f"cuda:0 ({name})"
    else:
        with pytest.raises(rainbowx.RainbowxError, match=f"no kernels for the {name}.*{remedy}.*--device cpu"):
            find_device("auto")


@pytest.mark.parametrize(
    ("env", "layout", "exclusive", "card"),
    [
        ("pong", "processes", False, "cuda:0"),
        ("pong", "processes", True, None),
        ("pong", "joined", False, None),
        ("CartPole-v1", "processes", False, None),
    ],
)
def test_large_images_are_evaluated_on_the_learners_card_if_it_can_be_shared(env, layout, exclusive, card, pretend):
    pretend.exclusive = exclusive
    assert new_run(Asked({"env.id": env}), partial(survey, layout=layout)).evaluators_card == card


def test_a_cpu_build_beside_a_driver_says_so_and_refuses_cuda(monkeypatch):
    monkeypatch.setattr(devices, "has_driver", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert quick_train(toys.Bandit, "run", 100).device == "cpu"
    assert "Device: cpu." in Watch("run").events and "built without CUDA" in Watch("run").events
    with pytest.raises(rainbowx.RainbowxError, match="built without CUDA"):
        find_device("cuda")
