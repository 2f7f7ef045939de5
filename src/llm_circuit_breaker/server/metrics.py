"""`/metrics`, worked out when it is scraped, so that it costs a call nothing."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ..core.money import to_usd
from ..core.names import clean_name
from ..store.summary import Sums

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_TIERS = 50
OTHER_TIERS = "(other)"

_WINDOWS = {
    "1m": "spend_last_1min",
    "5m": "spend_last_5min",
    "1h": "spend_last_hour",
    "day": "spend_today",
    "month": "spend_this_month",
    "total": "spend_total",
}
_BUDGETS = {"daily_limit_usd": "day", "monthly_limit_usd": "month", "total_limit_usd": "total"}


class Metrics:
    def __init__(self) -> None:
        self._labelled: set[str] = set()  # callers choose model names, so only the first few get a label

    def text(self, status: dict[str, Any], by_tier: dict[str, Sums]) -> bytes:
        registry = CollectorRegistry()
        registry.register(_Ready([*_of_status(status), *_of_tiers(self._bounded(by_tier))]))
        return generate_latest(registry)

    def _bounded(self, by_tier: dict[str, Sums]) -> dict[str, Sums]:
        tiers: dict[str, Sums] = {}
        for name, sums in by_tier.items():
            if len(self._labelled) < MAX_TIERS:
                self._labelled.add(name)
            tiers.setdefault(clean_name(name) if name in self._labelled else OTHER_TIERS, Sums()).add(sums)
        return tiers


class _Ready:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _of_status(status: dict[str, Any]) -> Iterator[Metric]:
    for name, meaning, value in (
        ("tripped", "1 while any trip is in force.", status["locked"]),
        ("on_fallback", "1 while a tier answers in place of another.", bool(status["fallbacks"])),
        ("budget_spent", "1 while a budget is spent.", any(each["exhausted"] for each in status["budgets"])),
        ("held_usd", "Dollars held for calls in flight.", status["held_usd"]),
        ("calls_in_flight", "Calls in flight.", status["calls_in_flight"]),
        ("calls_waiting", "Calls waiting for room under a limit.", status["calls_waiting"]),
        ("tiers_resting", "Tiers resting after a failure.", len(status["resting_tiers"])),
        ("store_healthy", "1 while the store is available.", status["store_healthy"]),
        ("warnings", "Warnings in /api/status.", len(status["warnings"])),
    ):
        yield GaugeMetricFamily(f"llm_cb_{name}", meaning, value)
    yield CounterMetricFamily("llm_cb_calls", "Calls booked.", status["request_count"])
    limits = {"1m": status["limit_per_minute"], "1h": status["limit_per_hour"]}
    limits |= {_BUDGETS[each["key"]]: each["limit_usd"] for each in status["budgets"] if each["key"] in _BUDGETS}
    spend = {window: status[key] for window, key in _WINDOWS.items()}
    yield _labelled(GaugeMetricFamily("llm_cb_spend_usd", "Dollars settled.", labels=["window"]), spend)
    yield _labelled(GaugeMetricFamily("llm_cb_limit_usd", "Each limit that is on.", labels=["window"]), limits)


def _of_tiers(tiers: dict[str, Sums]) -> Iterator[Metric]:
    for name, meaning, values in (
        ("spend_usd", "Dollars", [to_usd(sums.cost) for sums in tiers.values()]),
        ("calls", "Calls", [sums.calls for sums in tiers.values()]),
        ("estimated_calls", "Calls booked at an estimate", [sums.estimated for sums in tiers.values()]),
        ("input_tokens", "Prompt tokens", [sums.input_tokens for sums in tiers.values()]),
        ("output_tokens", "Output tokens", [sums.output_tokens for sums in tiers.values()]),
    ):
        family = CounterMetricFamily(f"llm_cb_tier_{name}", f"{meaning} in this machine's ledger.", labels=["tier"])
        yield _labelled(family, dict(zip(tiers, values, strict=True)))


def _labelled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float | None]) -> Metric:
    for label, value in values.items():
        if value is not None:
            family.add_metric([label], value)
    return family
