"""The metrics of some runs, for Prometheus."""

from collections.abc import Iterator, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rainbowx_core.metrics import BOTTLENECKS, METRICS
from rainbowx_core.user_metrics import PREFIXES, of_kind
from rainbowx_dashboard.live.views import State


class _Runs(Collector):
    def __init__(self, runs: Sequence[tuple[str, State, bool]]) -> None:
        self.runs = runs

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily(
            "rainbowx_up", "1 while the run trains, and 0 once it has ended or died.", labels=["run"]
        )
        held = GaugeMetricFamily("rainbowx_bottleneck", "1 for what holds the run back.", labels=["run", "part"])
        for name, state, live in self.runs:
            up.add_metric([name], live)
            for part in BOTTLENECKS if live else ():
                held.add_metric([name, part], state.metrics["bottleneck"] == part)
        yield from (up, held)
        for metric in METRICS.values():
            kind = CounterMetricFamily if metric.total else GaugeMetricFamily
            family = kind(metric.prometheus, f"{metric.meaning} Unit: {metric.unit}.", labels=["run"])
            for name, state, live in self.runs:
                if metric.name in state.metrics and (live or metric.total):  # the rates of an ended run are not current
                    family.add_metric([name], state.metrics[metric.name])
            yield family
        own = GaugeMetricFamily(
            "rainbowx_user_metric", "From `info`, or from the loss.", labels=["run", "kind", "name"]
        )
        for name, state, live in self.runs:
            for prefix in PREFIXES if live else ():
                for key, value in of_kind(state.metrics, prefix).items():
                    own.add_metric([name, prefix.rstrip("/"), key], value)
        yield own


def exposition(runs: Sequence[tuple[str, State, bool]]) -> bytes:
    """Each run is its label, its state, and whether it is live."""
    return generate_latest(_Runs(runs))
