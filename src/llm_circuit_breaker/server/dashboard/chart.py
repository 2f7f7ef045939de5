"""Spend over time, in bars."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from ...core.limits import Calendar
from ...core.money import to_usd
from ...core.tally import QUARTER_HOUR
from ...engine.engine import Engine
from ...engine.notices import trip_details
from ...store.summary import Minute

SPANS = ("hour", "day", "month")


def chart_of(engine: Engine, minutes: dict[int, Minute], span: str, now: float) -> dict[str, Any]:
    """The hour comes from the ledger, because a reset clears the book's seconds. Longer spans are the book's."""
    edges, limits = _edges(span, engine.rules.calendar, now), engine.rules.limits
    with engine.lock:
        state = engine.book.state
        sums = [dict(tally.seconds if span == "hour" else tally.quarters) for tally in state.accounts.values()]
        trips = [trip_details(trip) for trip in state.past_trips if trip.at >= edges[0]]
    if span == "hour":
        costs = _bars(edges, ((minute * 60, each.cost) for minute, each in minutes.items()))
        if engine.state.store.remote:  # other machines' spend is not in this ledger
            shared = _bars(edges, ((second - 1, cost) for each in sums for second, cost in each.items()))
            costs = list(map(max, costs, shared))
    else:
        costs = _bars(edges, ((quarter * QUARTER_HOUR, cost) for each in sums for quarter, cost in each.items()))
    fallback_calls = ((minute * 60, each.fallback_calls) for minute, each in minutes.items())
    return {
        "span": span,
        "edges": edges,
        "usd": [to_usd(cost) for cost in costs],
        "fallback_calls": [] if span == "month" else _bars(edges, fallback_calls),
        "days": [engine.rules.calendar.local(edge).date().isoformat() for edge in edges] if span == "month" else [],
        "limit_usd": {"hour": limits.max_spend_per_minute_usd, "month": limits.daily_limit_usd}.get(span),
        "trips": trips,
    }


def _edges(span: str, calendar: Calendar, now: float) -> list[float]:
    if span == "month":
        edges = list(calendar.day(now))
        while len(edges) <= 30:
            edges.insert(0, calendar.day(edges[0] - 1)[0])
        return edges
    width, count = (60, 60) if span == "hour" else (QUARTER_HOUR, 96)
    return [(now // width + 1 - back) * width for back in range(count, -1, -1)]


def _bars(edges: list[float], amounts: Iterable[tuple[int, int]]) -> list[int]:
    bars = [0] * (len(edges) - 1)
    for at, amount in amounts:
        if edges[0] <= at < edges[-1]:
            bars[bisect_right(edges, at) - 1] += amount
    return bars
