"""The state of the breaker as plain data, for the library, the commands and the admin API."""

from typing import Any

from ..core.admission import Budget
from ..core.money import to_usd
from .engine import Engine
from .notices import trip_details

_MAX_TRIPS_SHOWN = 100


def status_of(engine: Engine, run: str | None = None) -> dict[str, Any]:
    engine.refresh()
    with engine.lock:
        book, rules, now = engine.book, engine.rules, engine.now()
        limits, state = rules.limits, book.state
        trips = [trip for trip in state.trips.values() if trip.rule in rules.in_force]
        today = to_usd(book.spent_in("day", rules.calendar.day(now)))
        daily_limit = limits.daily_limit_usd
        fallbacks = [
            {"wanted": key.removeprefix("tier "), "tier": notice.value, "since": notice.at}
            for key, notice in state.notices.items()
            if key.startswith("tier ") and notice.value
        ]
        return {
            "now": now,
            "locked": bool(trips),
            "lock_reason": trips[-1].reason if trips else "",
            "trips": [trip_details(trip) for trip in trips[-_MAX_TRIPS_SHOWN:]],
            "fallbacks": fallbacks,
            "spend_last_1min": to_usd(book.spent_within(60, now)),
            "spend_last_5min": to_usd(book.spent_within(300, now)),
            "spend_last_hour": to_usd(book.spent_within(3600, now)),
            "spend_today": today,
            "spend_this_month": to_usd(book.spent_in("month", rules.calendar.month(now))),
            "spend_total": to_usd(book.spent()),
            "held_usd": to_usd(book.held),
            "calls_in_flight": len(state.holds),
            "calls_waiting": engine.waiting,
            "request_count": book.calls(),
            "unmetered_calls": state.unmetered_calls,
            "last_model": state.last_model,
            "limit_per_minute": limits.max_spend_per_minute_usd,
            "limit_per_hour": limits.max_spend_per_hour_usd,
            "daily_spent_usd": today,
            "daily_limit_usd": daily_limit,
            "daily_remaining_usd": None if daily_limit is None else max(round(daily_limit - today, 9), 0.0),
            "total_spent_usd": to_usd(book.spent()),
            "total_limit_usd": limits.total_limit_usd,
            "budgets": [_budget(budget) for budget in rules.budgets(book, run, now)],
            "resting_tiers": [
                {"tier": rest.tier, "cause": rest.cause.value, "until": rest.until} for rest in engine.health.rests()
            ],
            "ledger": str(engine.state.ledger.path),
            "store": engine.state.store.description,
            "store_healthy": engine.state.journal.healthy,
            "warnings": engine.problems.messages(),
        }


def _budget(budget: Budget) -> dict[str, Any]:
    return {
        "name": budget.name,
        "key": budget.key,
        "limit_usd": to_usd(budget.limit),
        "spent_usd": to_usd(budget.spent),
        "held_usd": to_usd(budget.held),
    }
