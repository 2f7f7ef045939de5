"""`llm-cb status` for people."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from ..core.limits import Calendar
from ..core.money import dollars, to_nanos
from .terminal import meter, new_console

_STATES = {
    "running": ("running", "bold green"),
    "fallback": ("on fallback", "bold yellow"),
    "budget_spent": ("budget spent", "bold yellow"),
    "tripped": ("tripped", "bold red"),
}

_Rows = Iterator[tuple[str, Text | str]]


def print_status(state: dict[str, Any], calendar: Calendar) -> None:
    console = new_console()
    for rows in (_condition(state), _spend(state, console), _details(state, calendar)):
        for name, text in rows:
            console.print(Text.assemble((f"{name:<13}", "dim"), text), soft_wrap=True)


def _condition(state: dict[str, Any]) -> _Rows:
    yield "State", Text(*_STATES[state["state"]])
    for trip in state["trips"]:
        yield f"  {trip['id']}", trip["reason"]
    for change in state["fallbacks"]:
        why = f" ({change['reason']})" if change["reason"] else ""
        yield "", f"{change['tier']} is answering in place of {change['wanted']}{why}"


def _spend(state: dict[str, Any], console: Console) -> _Rows:
    limits = {budget["key"]: budget["limit_usd"] for budget in state["budgets"]}
    for name, spent, limit in (
        ("Last minute", state["spend_last_1min"], state["limit_per_minute"]),
        ("Last hour", state["spend_last_hour"], state["limit_per_hour"]),
        ("Today", state["spend_today"], limits.get("daily_limit_usd")),
        ("This month", state["spend_this_month"], limits.get("monthly_limit_usd")),
        ("In all", state["spend_total"], limits.get("total_limit_usd")),
    ):
        if limit is None:
            yield name, _usd(spent)
        else:
            bar = meter(console, spent / limit if limit else 1, 20)
            yield name, Text.assemble(f"{f'{_usd(spent)} of {_usd(limit)}':<21} ", bar)


def _details(state: dict[str, Any], calendar: Calendar) -> _Rows:
    if state["pace_usd_per_hour"] and not state["locked"]:
        runs_out = state["budget_runs_out_at"]
        outlook = f"; today's budget runs out at about {calendar.local(runs_out):%H:%M}" if runs_out else ""
        yield "Pace", f"{_usd(state['pace_usd_per_hour'])} an hour{outlook}"
    flying = state["calls_in_flight"]
    yield "Held", f"{_usd(state['held_usd'])} for {flying:,} call{'s' * (flying != 1)} in flight"
    unmetered = f", and {state['unmetered_calls']:,} unmetered" if state["unmetered_calls"] else ""
    yield "Calls", f"{state['request_count']:,}{unmetered}"
    yield "Ledger", state["ledger"]
    yield "Store", state["store"] + ("" if state["store_healthy"] else " (not available)")
    if state["locked"]:
        yield "Next", "`llm-cb reset` lifts every trip, and `llm-cb reset ID` one."


def _usd(amount: float) -> str:
    return dollars(to_nanos(amount))
