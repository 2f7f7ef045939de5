"""`llm-cb cost`."""

import csv
import json
import re
import sys
import time
from contextlib import suppress
from datetime import date, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import ConfigError
from ..core.limits import Calendar
from ..core.money import NANOS_PER_USD
from ..core.names import clean_name
from .options import ConfigOption, JsonOption, LedgerOption, chosen_config, ledger_to_report

if TYPE_CHECKING:
    from ..store.summary import Sums

# A formula may also begin after a separator that another locale's spreadsheet splits on.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


class By(StrEnum):
    TIER = "tier"
    MODEL = "model"
    RUN = "run"
    DAY = "day"


def cost(
    ledger: LedgerOption = None,
    config: ConfigOption = None,
    by: Annotated[By, typer.Option(help="What each row is.")] = By.TIER,
    since: Annotated[
        str | None, typer.Option(metavar="DAY", help="The first day: 2026-03-01, today, yesterday, or 7d.")
    ] = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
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
        print(json.dumps(report_of(summary, now, by.value, first_day), indent=2))
    elif as_csv:
        _print_csv(by, summary.grouped(by.value, first_day))
    else:
        print_table(summary, by.value, first_day, now)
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


def _print_csv(by: By, groups: dict[str, "Sums"]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([by, "calls", "usd", "input_tokens", "output_tokens", "estimated_calls"])
    for name, sums in groups.items():
        whole, nanos = divmod(sums.cost, NANOS_PER_USD)
        usd = f"{whole}.{f'{nanos:09}'.rstrip('0'):0<2}"
        cell = _FORMULA_START.sub(r"\1'", clean_name(name))
        writer.writerow([cell, sums.calls, usd, sums.input_tokens, sums.output_tokens, sums.estimated])
