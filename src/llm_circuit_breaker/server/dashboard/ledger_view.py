"""Sums of the ledger, kept current on a thread so that no request waits for a long read."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ...core.errors import ConfigError
from ...core.limits import Calendar
from ...core.money import to_usd
from ...core.names import clean_name
from ...engine.engine import Engine
from ...store.summary import Grouping, Minute, Summary, Sums, total_of

_WAIT_SECONDS = 0.5
_ROWS = 6
_GROUPINGS: tuple[Grouping, ...] = ("model", "tier", "run")
_SUMMING_SHARE = 0.05  # of this thread's time, however many runs there are


class LedgerSums(Struct, frozen=True):
    breakdowns: dict[str, dict[Grouping, list[dict[str, Any]]]] = {}  # for "today" and "all"
    by_tier: dict[str, Sums] = {}
    minutes: dict[int, Minute] = {}
    estimated_today: int = 0
    progress: float | None = None  # of a read that is still going on
    problem: str | None = None


class _Closed(Exception):
    pass


class LedgerView:
    """Reads nothing until it is first asked."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._summary: tuple[Calendar, Summary] | None = None
        self._sums = LedgerSums(progress=0)
        self._update: asyncio.Future[None] | None = None
        self._not_before = self._worked_since = 0.0
        self._closed = False

    async def current(self) -> LedgerSums:
        """During a long read, the sums from before it."""
        if (self._update is None or self._update.done()) and time.monotonic() >= self._not_before:
            self._update = asyncio.ensure_future(asyncio.to_thread(self._refresh))
        if self._update is not None:
            await asyncio.wait([self._update], timeout=_WAIT_SECONDS)
        return self._sums

    async def close(self) -> None:
        self._closed = True
        if self._update is not None:
            await self._update

    def _refresh(self) -> None:
        calendar, ledger, now = self._engine.rules.calendar, self._engine.state.ledger, self._engine.now()
        if self._summary is None or self._summary[0] is not calendar:
            self._summary = calendar, Summary(ledger, calendar)
        summary, self._worked_since = self._summary[1], time.thread_time()
        with suppress(_Closed):
            try:
                summary.refresh(now, self._between_blocks)
            except (OSError, ConfigError):
                self._sums = LedgerSums(problem=f"The ledger {ledger.path} can't be read, so it has no breakdown.")
                return
            began = time.thread_time()
            self._sums = _summed(summary, now)
            if (took := time.thread_time() - began) > _SUMMING_SHARE:
                self._not_before = time.monotonic() + took / _SUMMING_SHARE

    def _between_blocks(self, done: int, total: int) -> None:
        if self._closed:
            raise _Closed
        if done < total:
            self._sums = replace(self._sums, progress=done / total)
            # Parsing holds the interpreter's lock. Resting as long again leaves the proxy its turn.
            time.sleep(time.thread_time() - self._worked_since)
            self._worked_since = time.thread_time()


def _summed(summary: Summary, now: float) -> LedgerSums:
    today = {by: summary.grouped(by, summary.day_of(now)) for by in _GROUPINGS}
    ever = {by: summary.grouped(by) for by in _GROUPINGS}
    periods = {"today": today, "all": ever}
    return LedgerSums(
        {period: {by: _rows(each) for by, each in groups.items()} for period, groups in periods.items()},
        ever["tier"],
        dict(summary.minutes),
        total_of(today["tier"].values()).estimated,
    )


def _rows(groups: dict[str, Sums]) -> list[dict[str, Any]]:
    rows = list(groups.items())
    if len(rest := rows[_ROWS - 1 :]) > 1:
        rows[_ROWS - 1 :] = [(f"{len(rest):,} others", total_of(sums for _, sums in rest))]
    return [{"name": clean_name(name), "calls": sums.calls, "usd": to_usd(sums.cost)} for name, sums in rows]
