"""`llm-cb status`."""

import json
from typing import Any

from ..core.money import dollars, to_nanos
from .options import ConfigOption, JsonOption, LedgerOption, shared_engine


def status(config: ConfigOption = None, ledger: LedgerOption = None, as_json: JsonOption = False) -> None:
    """Show whether the breaker is tripped, and what is spent against each limit."""
    from ..engine.status import status_of

    with shared_engine(config, ledger) as engine:
        state = status_of(engine)
    print(json.dumps(state, indent=2) if as_json else "\n".join(f"{name:<12} {text}" for name, text in _rows(state)))


def _rows(state: dict[str, Any]) -> list[tuple[str, str]]:
    limits = {budget["key"]: budget["limit_usd"] for budget in state["budgets"]}
    summary = "tripped" if state["locked"] else "on fallback" if state["fallbacks"] else "running"
    rows = [("State", summary)]
    rows += [(f"  {trip['id']}", trip["reason"]) for trip in state["trips"]]
    rows += [("", f"{each['tier']} last answered for {each['wanted']}") for each in state["fallbacks"]]
    for name, spent, limit in (
        ("Last minute", state["spend_last_1min"], state["limit_per_minute"]),
        ("Last hour", state["spend_last_hour"], state["limit_per_hour"]),
        ("Today", state["spend_today"], limits.get("daily_limit_usd")),
        ("This month", state["spend_this_month"], limits.get("monthly_limit_usd")),
        ("In all", state["spend_total"], limits.get("total_limit_usd")),
    ):
        rows.append((name, _usd(spent) if limit is None else f"{_usd(spent)} of {_usd(limit)}"))
    rows.append(("Held", f"{_usd(state['held_usd'])} for {state['calls_in_flight']:,} calls in flight"))
    unmetered = f", and {state['unmetered_calls']:,} unmetered" if state["unmetered_calls"] else ""
    rows += [("Calls", f"{state['request_count']:,}{unmetered}"), ("Ledger", state["ledger"])]
    rows.append(("Store", state["store"] + ("" if state["store_healthy"] else " (not available)")))
    if state["locked"]:
        rows.append(("Next", "`llm-cb reset` lifts every trip, and `llm-cb reset ID` one."))
    return rows


def _usd(amount: float) -> str:
    return dollars(to_nanos(amount))
