"""Everything that the page shows, as plain data."""

from typing import Any

from ...core.names import clean_name
from ...engine.engine import Engine
from ...engine.providers import Providers
from ...engine.status import status_of
from ...store.lines import Line
from .chart import chart_of
from .ledger_view import LedgerSums

_CALLS_SHOWN = 12
_CALLS_SEARCHED = 100
_TIERS_SHOWN = 12


def page_data(engine: Engine, run: str | None, ledger: LedgerSums, span: str) -> dict[str, Any]:
    status = status_of(engine, run)
    newest = engine.state.ledger.last_lines(_CALLS_SEARCHED)[::-1]
    return {
        "status": status,
        "warnings": [*status["warnings"], *_doubts(status, ledger)],
        "chart": chart_of(engine, ledger.minutes, span, status["now"]),
        "breakdowns": ledger.breakdowns,
        "reading": ledger.progress,
        "shared_store": engine.state.store.remote,
        "latest": [_call(line) for line in newest[:_CALLS_SHOWN]],
        "tiers": _tiers(engine, status, newest),
    }


def _doubts(status: dict[str, Any], ledger: LedgerSums) -> list[str]:
    doubts = [ledger.problem] if ledger.problem else []
    if count := ledger.estimated_today:
        doubts.append(f"The cost of {count:,} of today's calls is an estimate, as no usage was reported.")
    if count := status["unmetered_calls"]:
        doubts.append(f"Calls that passed unpriced (allow_unmetered), and are in no total: {count:,}.")
    return doubts


def _call(line: Line) -> dict[str, Any]:
    return {
        "at": line.ts,
        "tier": clean_name(line.tier),
        "run": line.run and clean_name(line.run),
        "usd": line.cost_usd,
        "input_tokens": line.input_tokens,
        "output_tokens": line.output_tokens,
        "estimated": line.estimated,
        "output_cap": line.output_cap,
        "reason": line.reason and clean_name(line.reason),
    }


def _tiers(engine: Engine, status: dict[str, Any], newest: list[Line]) -> list[dict[str, Any]]:
    """The tiers that callers asked for lately, then the fallbacks in their order."""
    fallbacks = {target.name: target for target in Providers(engine.config).fallbacks()}
    rests = {rest["tier"]: rest for rest in status["resting_tiers"]}
    skipped = {change["wanted"]: change for change in status["fallbacks"]}
    answered = {clean_name(line.tier): line.ts for line in reversed(newest)}
    asked = [name for name in dict.fromkeys([*rests, *skipped, *sorted(answered)]) if name not in fallbacks]
    return [
        {
            "name": name,
            "fallback": name in fallbacks,
            "local": name in fallbacks and fallbacks[name].local,
            "state": "resting" if name in rests else "skipped" if name in skipped else "ok",
            "cause": rests[name]["cause"] if name in rests else skipped[name]["reason"] if name in skipped else None,
            "until": rests[name]["until"] if name in rests else None,
            "answered_at": answered.get(name),
        }
        for name in (*asked[:_TIERS_SHOWN], *fallbacks)
    ]
