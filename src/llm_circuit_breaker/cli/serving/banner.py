"""What is in force, in words."""

import sys
from pathlib import Path

from ...core.limits import Limits
from ...core.money import dollars, to_nanos
from ...engine.config import Config, default_config_path
from ...engine.providers import Providers
from ...server.service import Service


def banner(service: Service, config_path: Path | None) -> str:
    engine = service.engine
    rows = [("Proxy", service.url), ("Dashboard", service.admin_url), *rules_in_words(engine.config)]
    rows.append(("Config", str(config_path or f"none; `llm-cb init` writes {default_config_path()}")))
    rows.append(("Ledger", str(engine.state.ledger.path)))
    if engine.state.store.remote:
        rows.append(("Store", engine.state.store.description))
    for trip in engine.book.state.trips.values():
        if trip.rule in engine.rules.in_force:
            rows.append(("Tripped", f"{trip.reason}; `llm-cb reset {trip.id}` lifts it"))
    lines = [f"{name:<10} {text}" for name, text in rows]
    return "\n".join([*lines, "", "Point an agent at it:", *_exports(service.url, engine.config), ""])


def rules_in_words(config: Config) -> list[tuple[str, str]]:
    limits = config.limits
    budgets = _amounts(
        (limits.daily_limit_usd, "a day"),
        (limits.monthly_limit_usd, "a month"),
        (limits.total_limit_usd, "in all"),
        (limits.run_limit_usd, "a run"),
    )
    tiers = [f"{tier.name}{' (local)' if tier.local else ''}" for tier in Providers(config).fallbacks()]
    return [
        ("Budget", ", ".join(budgets) or "none: nothing caps the spend"),
        ("Trips at", ", ".join(_runaways(limits)) or "nothing: no runaway is stopped"),
        ("Fallback", ", then ".join(tiers) or "none; with --local MODEL work goes on once a budget is spent"),
    ]


def _runaways(limits: Limits) -> list[str]:
    found = _amounts((limits.max_spend_per_minute_usd, "a minute"), (limits.max_spend_per_hour_usd, "an hour"))
    if limits.max_consecutive_identical_prompts is not None:
        found.append(f"over {limits.max_consecutive_identical_prompts} identical prompts")
    if limits.max_stale_steps is not None:
        found.append(f"{limits.max_stale_steps} stale steps")
    return found + _amounts((limits.max_stale_spend_usd, "without progress"))


def _amounts(*limits: tuple[float | None, str]) -> list[str]:
    return [f"{dollars(to_nanos(usd))} {words}" for usd, words in limits if usd is not None]


def _exports(url: str, config: Config) -> list[str]:
    windows = sys.platform == "win32"
    if config.admin_token_env is not None:
        url += f"/token/${'env:' if windows else ''}{config.admin_token_env}"
    values = {
        "ANTHROPIC_BASE_URL": url,
        "OPENAI_BASE_URL": f"{url}/v1",
        "GOOGLE_GEMINI_BASE_URL": url,
        "ENABLE_TOOL_SEARCH": "true",
    }
    lines = [f'  $env:{name}="{value}"' if windows else f"  export {name}={value}" for name, value in values.items()]
    return [*lines, f'  codex -c openai_base_url="{url}/v1"  # it ignores the variables']
