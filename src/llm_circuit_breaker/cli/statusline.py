"""`llm-cb statusline`."""

import json
import time
from argparse import ArgumentParser
from pathlib import Path

from ..core.limits import Usd
from ..engine.config import validated
from ..engine.notices import WARN_AT
from .options import add_options, chosen_config, ledger_to_report, whole_number


def arguments(parser: ArgumentParser) -> None:
    add_options(parser, "--config", "--ledger")
    parser.add_argument("--daily-limit", type=float, metavar="USD", help="Show today against this.")
    parser.add_argument("--total-limit", type=float, metavar="USD", help="Show all time against this.")
    parser.add_argument("--width", type=whole_number(1, 200), default=10, help="The bar's width. Default: %(default)s.")
    add_options(parser, "--json")


def statusline(
    config: Path | None,
    ledger: Path | None,
    daily_limit: float | None,
    total_limit: float | None,
    width: int,
    as_json: bool,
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
