"""`llm-cb cost`."""

import csv
import json
import re
import sys
import time
from argparse import ArgumentParser
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..core.limits import Calendar
from ..core.money import NANOS_PER_USD
from ..core.names import clean_name
from .options import add_options, chosen_config, ledger_to_report

if TYPE_CHECKING:
    from ..store.summary import Grouping, Sums

# A formula may also begin after a separator that another locale's spreadsheet splits on.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def arguments(parser: ArgumentParser) -> None:
    add_options(parser, "--config", "--ledger")
    parser.add_argument(
        "--by", choices=("tier", "model", "run", "day"), default="tier", help="What each row is. Default: %(default)s."
    )
    parser.add_argument("--since", metavar="DAY", help="The first day: 2026-03-01, today, yesterday, or 7d.")
    add_options(parser, "--json")
    parser.add_argument("--csv", dest="as_csv", action="store_true", help="Print CSV.")


def cost(
    config: Path | None, ledger: Path | None, by: "Grouping", since: str | None, as_json: bool, as_csv: bool
) -> None:
    """Show where the money went."""
    from ..engine.report import read_summary, report_of
    from .cost_table import print_table, reading_progress

    if as_json and as_csv:
        raise ConfigError("Choose one of --json and --csv")
    settings, now = chosen_config(config), time.time()
    first_day = "" if since is None else _first_day(since, Calendar(settings.limits.timezone).local(now).date())
    path, passed_over = ledger_to_report(settings, ledger, config_was_chosen=config is not None)
    with reading_progress() as progress:
        summary = read_summary(path, settings.limits.timezone, progress)
    if as_json:
        print(json.dumps(report_of(summary, now, by, first_day), indent=2))
    elif as_csv:
        _print_csv(by, summary.grouped(by, first_day))
    else:
        print_table(summary, by, first_day, now)
    notes = sys.stderr if as_json or as_csv else sys.stdout
    if not as_json:
        print(f"Ledger: {path}{'' if path.exists() else ' (no such file yet)'}", file=notes)
    if passed_over is not None:
        print(f"That is this folder's ledger. For the proxy's, add: --ledger {passed_over}", file=notes)


def _first_day(since: str, today: date) -> str:
    text = since.strip().lower()
    text = {"today": "1d", "yesterday": "2d"}.get(text, text)
    with suppress(ValueError, OverflowError):
        if days := re.fullmatch(r"([1-9]\d*)d", text):
            return (today - timedelta(int(days[1]) - 1)).isoformat()
        return date.fromisoformat(text).isoformat()
    raise ConfigError(
        f"--since takes a day such as {today}, today, yesterday, or a number of days such as 7d; not {since[:40]!r}"
    )


def _print_csv(by: "Grouping", groups: dict[str, "Sums"]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([by, "calls", "usd", "input_tokens", "output_tokens", "estimated_calls"])
    for name, sums in groups.items():
        whole, nanos = divmod(sums.cost, NANOS_PER_USD)
        usd = f"{whole}.{f'{nanos:09}'.rstrip('0'):0<2}"
        cell = _FORMULA_START.sub(r"\1'", clean_name(name))
        writer.writerow([cell, sums.calls, usd, sums.input_tokens, sums.output_tokens, sums.estimated])
