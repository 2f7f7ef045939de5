"""The events that a user is told about. None carries prompt text, arguments or results."""

from typing import Literal

from msgspec import Struct

from ..core.admission import Budget, Spent
from ..core.events import Noticed
from ..core.money import dollars, to_usd
from ..core.trips import EVERYONE, Trip

NoticeKind = Literal["trip", "tier_changed", "tier_restored", "budget_warning", "budget_spent"]

WARN_AT = 0.8
TIER_KEY = "tier "


class Notice(Struct, frozen=True):
    kind: NoticeKind
    message: str
    at: float
    details: dict[str, str | float | None] = {}


def trip_notice(trip: Trip) -> Notice:
    return Notice("trip", f"The breaker tripped: {trip.reason}.", trip.at, trip_details(trip))


def trip_details(trip: Trip) -> dict[str, str | float | None]:
    return {
        "id": trip.id,
        "rule": trip.rule,
        "scope": trip.scope,
        "reason": trip.reason,
        "at": trip.at,
        "tool": trip.tool,
        "count": trip.count,
        "cost_usd": to_usd(trip.cost),
    }


def budget_notice(budget: Budget, now: float, *, refused: bool = False) -> tuple[Noticed, Notice] | None:
    """Each level is announced once for each budget and period."""
    nearly = budget.spent >= budget.limit * WARN_AT
    kind: NoticeKind = "budget_spent"
    if budget.spent >= budget.limit:
        level, message = "spent", f"The budget is spent: {budget}."
    elif refused and nearly:
        level, message = "spent", f"The budget is spent: {budget}, which leaves too little for the next call."
    elif refused:
        level, message = "short", f"A call would not fit in the budget: {budget} is spent."
    elif nearly:
        kind, level, message = "budget_warning", "warning", f"80% of a budget is spent: {budget}."
    else:
        return None
    details: dict[str, str | float | None] = {
        "budget": budget.key,
        "limit_usd": to_usd(budget.limit),
        "spent_usd": to_usd(budget.spent),
    }
    return Noticed(budget_key(budget, level), level, now), Notice(kind, message, now, {**details, "run": budget.run})


def budget_key(budget: Budget, level: str) -> str:
    return f"budget {budget.name} {budget.limit} {budget.since} {level}"


def tier_marker(wanted: str, used: str | None, at: float) -> Noticed:
    """`used` is None when the wanted tier answered."""
    return Noticed(TIER_KEY + wanted, used or "", at)


def tier_notice(wanted: str, used: str | None, reason: str | None, now: float) -> Notice:
    details: dict[str, str | float | None] = {"wanted": wanted, "tier": used or wanted, "reason": reason}
    if used is None:
        return Notice("tier_restored", f"{wanted} is answering again.", now, details)
    why = f" ({reason.removeprefix(f'{wanted}: ')})" if reason else ""
    return Notice("tier_changed", f"{used} is answering in place of {wanted}{why}.", now, details)


def trip_message(trip: Trip) -> str:
    command = "llm-cb reset" if trip.scope == EVERYONE else f"llm-cb reset {trip.id}"
    return f"llm-cb tripped: {trip.reason}. To go on, run `{command}` or press Reset on the dashboard."


def spent_reason(spent: Spent) -> str:
    needs = f", and this call needs {dollars(spent.needed)}" if spent.needed else ""
    return f"budget: {spent.budget} is spent{needs}"


def spent_message(spent: Spent) -> str:
    reopens = {
        "daily_limit_usd": "Wait for midnight, raise",
        "monthly_limit_usd": "Wait for next month, raise",
    }
    setting = spent.budget.key if spent.budget.run is None else "--budget or run_limit_usd"
    return f"llm-cb {spent_reason(spent)}. {reopens.get(spent.budget.key, 'Raise')} {setting}, or use a local tier."
