"""Run folders that released versions wrote. They are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import rainbowx
from rainbowx_core.errors import RainbowxError
from rainbowx_core.run_folder import FORMAT, RunFolder
from rainbowx_dashboard.live.views import read_state
from rainbowx_dashboard.reports.report import write_report
from rigs import TESTS, Watch

STORED = TESTS / "stored_runs"


def tensor_values():
    """Whatever their names. A head that has no prior was once stored with one of zeros."""
    tensors = safetensors.numpy.load_file("run/checkpoint.safetensors")
    return sorted(tensor.tobytes() for name, tensor in tensors.items() if tensor.any() and name != "format")


@pytest.mark.parametrize("stored", sorted(STORED.glob("format-*/*")), ids=lambda path: str(path.relative_to(STORED)))
def test_a_stored_run_opens_whole(stored):
    shutil.copytree(stored, "run")
    folder, facts = RunFolder("run"), json.loads(Path("run/expected.json").read_text())

    def check_q_values():
        for weights in ("best", "latest"):
            q_values = rainbowx.load("run", weights).q_values(facts["observation"])
            np.testing.assert_allclose(q_values, facts[weights], rtol=1e-4, atol=1e-6)

    check_q_values()
    before, settings, values = Watch("run").summary, folder.read_start()[0], tensor_values()
    assert read_state(folder).phase == "finished" and rainbowx.resume("run", quiet=True).summary == before

    # With no time to train in, the whole state goes through today's learner and comes back the same.
    idle = rainbowx.resume("run", minutes=1e-9, serial=True, quiet=True)
    assert idle.updates == before["updates"] and tensor_values() == values

    result = rainbowx.resume("run", steps=before["env_steps"] + 200, serial=True, quiet=True)
    assert idle.restored_transitions == before["env_steps"] and result.updates > before["updates"]
    now, manifest = folder.read_start()
    assert (
        manifest.format == FORMAT and now.model_copy(update={"run": settings.run}).to_tables() == settings.to_tables()
    )


def test_old_and_new_weights_may_share_a_folder():
    shutil.copytree(STORED / "format-1/quantile", "run")
    rainbowx.resume("run", steps=700, serial=True, quiet=True)
    Path("run/checkpoint.safetensors").write_bytes(b"")  # which leaves the one from before the resume
    facts = json.loads(Path("run/expected.json").read_text())
    np.testing.assert_allclose(
        rainbowx.load("run", "latest").q_values(facts["observation"]), facts["latest"], rtol=1e-4
    )


def test_stored_runs_are_reported():
    assert "CartPole-v1" in write_report(sorted(STORED.glob("format-*/[pq]*")), Path("out")).read_text()


def test_a_newer_format_and_a_plain_folder_are_refused():
    with pytest.raises(RainbowxError, match="not a run folder"):
        rainbowx.load(".")
    Path("run.json").write_text('{"format": 99}')
    with pytest.raises(RainbowxError, match="newer rainbowx"):
        rainbowx.load(".")


def test_a_slip_in_an_edited_config_is_named():
    config = shutil.copytree(STORED / "format-6/memory", Path("run")) / "config.toml"
    config.write_text(config.read_text().replace("hidden = 8", "hidden = 0"))
    with pytest.raises(RainbowxError, match=r"^Bad settings in .*config.toml: agent.hidden cannot be 0: .* 1\.$"):
        rainbowx.resume("run")
