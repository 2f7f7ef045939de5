"""`llm-cb statusline`."""

import json
import time
from typing import Annotated

import typer

from ..core.limits import Usd
from ..engine.config import validated
from ..engine.notices import WARN_AT
from .options import ConfigOption, JsonOption, LedgerOption, chosen_config, ledger_to_report


def statusline(
    ledger: LedgerOption = None,
    config: ConfigOption = None,
    daily_limit: Annotated[float | None, typer.Option(metavar="USD", help="Show today against this.")] = None,
    total_limit: Annotated[float | None, typer.Option(metavar="USD", help="Show all time against this.")] = None,
    width: Annotated[int, typer.Option(min=1, max=200, help="The bar's width.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Print the spend as one line, for a shell prompt."""
    from ..engine.report import read_summary, report_of

    settings = chosen_config(config)
    path, _ = ledger_to_report(settings, ledger, config_was_chosen=config is not None)
    report = report_of(read_summary(path, settings.limits.timezone), time.time())
    scope, limit = ("total", total_limit) if daily_limit is None and total_limit is not None else ("daily", daily_limit)
    spent = report["total_usd" if scope == "total" else "today_usd"]
    percent = state = None
    line = f"LLM ${spent:.2f} today"
    if limit is not None:
        validated(limit, Usd, f"--{scope}-limit")
        share = min(spent / limit, 1) if limit else 1
        percent, filled = round(100 * share, 1), int(share * width)
        state = "OVER" if share >= 1 else "WARN" if share >= WARN_AT else "OK"
        line = f"LLM ${spent:.2f}/${limit:.2f} [{'#' * filled:-<{width}}] {percent:g}% {state}".removesuffix(" OK")
    figures = {"limit_usd": limit, "spent_usd": spent, "scope": scope, "percent": percent, "state": state}
    print(json.dumps(report | figures) if as_json else line)
