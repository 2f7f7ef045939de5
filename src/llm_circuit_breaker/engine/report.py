"""The spend in a ledger as plain data, for `cost_report` and `llm-cb cost`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.errors import ConfigError
from ..core.limits import Calendar
from ..core.money import to_usd
from ..store.bookkeeper import describe_unreadable
from ..store.ledger import Ledger
from ..store.problems import log
from ..store.summary import Grouping, Summary


def read_summary(path: Path, timezone: str | None, progress: Callable[[int, int], None] | None = None) -> Summary:
    if path.is_dir():
        raise ConfigError(f"The ledger must be a file, and {path} is a folder")
    summary = Summary(Ledger(path), Calendar(timezone))
    try:
        summary.refresh(time.time(), progress)
    except OSError as error:
        raise ConfigError(f"The ledger {path} can't be read: {error.strerror}") from None
    if summary.unreadable:
        cause = next(iter(summary.unreadable.values()))
        log.warning("%s", describe_unreadable(summary.ledger, list(summary.unreadable), cause))
    return summary


def report_of(summary: Summary, now: float, by: Grouping = "tier", since: str = "") -> dict[str, Any]:
    days = summary.grouped("day", since)
    today = days.get(summary.day_of(now))
    report: dict[str, Any] = {
        "ledger": str(summary.ledger.path),
        "calls": sum(sums.calls for sums in days.values()),
        "today_usd": to_usd(today.cost if today else 0),
        "total_usd": to_usd(sum(sums.cost for sums in days.values())),
    }
    groupings: list[Grouping] = ["tier"] if by == "tier" else ["tier", by]
    for grouping in groupings:
        groups = summary.grouped(grouping, since).items()
        report[f"by_{grouping}"] = {name: {"calls": sums.calls, "usd": to_usd(sums.cost)} for name, sums in groups}
    if since:
        report["since"] = since
    if summary.unreadable:
        report["unreadable_lines"] = list(summary.unreadable)
    return report
