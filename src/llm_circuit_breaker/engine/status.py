"""The state of the breaker as plain data, for the library, the commands and the admin API."""

from typing import Any

from ..core.admission import Budget
from ..core.book import Book
from ..core.money import to_usd
from ..core.names import clean_name
from .engine import Engine
from .notices import TIER_KEY, budget_key, trip_details

_MAX_SHOWN = 100
_RECENT_SECONDS = 15 * 60
_LINES_SEARCHED = 50


def status_of(engine: Engine, run: str | None = None) -> dict[str, Any]:
    engine.refresh()
    with engine.lock:
        book, rules, now = engine.book, engine.rules, engine.now()
        limits, state = rules.limits, book.state
        trips = [trip for trip in state.trips.values() if trip.rule in rules.in_force]
        today = to_usd(book.spent_in("day", rules.calendar.day(now)))
        daily_limit, day_ends = limits.daily_limit_usd, rules.calendar.day(now)[1]
        budgets = [_budget(budget, book) for budget in rules.budgets(book, run, now)]
        fallbacks, pace = _fallbacks(engine, now), _pace(book, now)
        exhausted = any(budget["exhausted"] for budget in budgets)
        return {
            "now": now,
            "state": "tripped" if trips else "fallback" if fallbacks else "budget_spent" if exhausted else "running",
            "locked": bool(trips),
            "lock_reason": trips[-1].reason if trips else "",
            "trips": [trip_details(trip) for trip in trips[-_MAX_SHOWN:]],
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
            "budgets": budgets,
            "pace_usd_per_hour": round(pace * 3600, 9),
            "budget_runs_out_at": None if exhausted else _runs_out(daily_limit, today, pace, now, day_ends),
            "day_ends_at": day_ends,
            "on_trip": limits.on_trip,
            "resting_tiers": [
                {"tier": rest.tier, "cause": rest.cause.value, "until": rest.until} for rest in engine.health.rests()
            ],
            "ledger": str(engine.state.ledger.path),
            "store": engine.state.store.description,
            "store_healthy": engine.state.journal.healthy,
            "warnings": engine.problems.messages(),
        }


def _budget(budget: Budget, book: Book) -> dict[str, Any]:
    return {
        "name": budget.name,
        "key": budget.key,
        "limit_usd": to_usd(budget.limit),
        "spent_usd": to_usd(budget.spent),
        "held_usd": to_usd(budget.held),
        "exhausted": budget.spent >= budget.limit or budget_key(budget, "spent") in book.state.notices,
    }


def _fallbacks(engine: Engine, now: float) -> list[dict[str, Any]]:
    """A change of tier stays on record until the wanted tier answers, which nobody may ask of it again."""
    changes = [each for key, each in engine.book.state.notices.items() if key.startswith(TIER_KEY) and each.value]
    lines = engine.state.ledger.last_lines(_LINES_SEARCHED) if changes else []
    found = []
    for change in changes:
        wanted = change.key.removeprefix(TIER_KEY)
        stood_in = (line for line in reversed(lines) if (line.reason or "").startswith(f"{wanted}: "))
        last = next(stood_in, None)
        if now - max(change.at, last.ts if last else 0) < _RECENT_SECONDS:
            reason = clean_name(last.reason.removeprefix(f"{wanted}: ")) if last and last.reason else None
            found.append({"wanted": wanted, "tier": change.value, "since": change.at, "reason": reason})
    return found[-_MAX_SHOWN:]


def _pace(book: Book, now: float) -> float:
    """Dollars a second over the last 15 minutes, or since spending began if that was later."""
    seconds = (second for tally in book.state.accounts.values() for second in tally.seconds if second > now - 3600)
    elapsed = now - min(seconds, default=now)
    return to_usd(book.spent_within(_RECENT_SECONDS, now)) / min(max(elapsed, 60), _RECENT_SECONDS)


def _runs_out(limit: float | None, spent: float, pace: float, now: float, day_ends: float) -> float | None:
    if limit is None or pace <= 0:
        return None
    at = now + (limit - spent) / pace
    return at if at < day_ends else None
