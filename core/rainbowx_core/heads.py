"""The heads that settings can name. Their classes need torch, so they are listed by name and imported on use."""

from typing import NamedTuple


class HeadEntry(NamedTuple):
    implementation: str  # a subclass of rainbowx_agent.heads.Head, as module:Class
    keys: str = ""  # the settings that only some heads use


_IN_UNITS = "agent.unbiased_mean agent.value_scale"

HEADS = {
    "scalar": HeadEntry("rainbowx_agent.heads.in_units:Scalar", _IN_UNITS),
    "categorical": HeadEntry("rainbowx_agent.heads.categorical:Categorical", "agent.atoms agent.support"),
    "quantile": HeadEntry("rainbowx_agent.heads.in_units:Quantile", f"agent.quantiles {_IN_UNITS}"),
    "implicit": HeadEntry("rainbowx_agent.heads.in_units:Implicit", f"agent.quantiles {_IN_UNITS}"),
}
