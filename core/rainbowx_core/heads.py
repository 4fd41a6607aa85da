"""The heads that settings can name. Their classes need torch, so they are listed by name and imported on use."""

from typing import NamedTuple


class HeadEntry(NamedTuple):
    implementation: str  # a subclass of rainbowx_agent.heads.Head, as module:Class
    keys: str = ""  # the settings that only some heads use


HEADS = {
    "scalar": HeadEntry("rainbowx_agent.heads:Scalar"),
    "categorical": HeadEntry("rainbowx_agent.heads:Categorical", "agent.atoms agent.support"),
    "quantile": HeadEntry("rainbowx_agent.heads:Quantile", "agent.quantiles agent.unbiased_mean"),
    "implicit": HeadEntry("rainbowx_agent.heads:Implicit", "agent.quantiles agent.unbiased_mean"),
}
