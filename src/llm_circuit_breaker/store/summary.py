"""Reports over a ledger. Sums are cached beside it, so only new lines are ever read."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct, field

from ..core.book import MAX_UNREADABLE
from ..core.limits import Calendar
from ..core.money import NANOS_PER_USD, Nanos
from ..core.tally import QUARTER_HOUR, Position
from .files import read_cache, write_atomically
from .ledger import Batch, Ledger

Grouping = Literal["tier", "model", "run", "day"]

NO_RUN = "(none)"
_RECENT_MINUTES = 25 * 60
_WORTH_CACHING = 1 << 18  # bytes of ledger


class Sums(Struct, array_like=True, gc=False):
    calls: int = 0
    cost: Nanos = 0
    estimated: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def add(self, other: "Sums") -> None:
        self.calls += other.calls
        self.cost += other.cost
        self.estimated += other.estimated
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens


def total_of(parts: Iterable[Sums]) -> Sums:
    total = Sums()
    for sums in parts:
        total.add(sums)
    return total


class Minute(Struct, array_like=True, gc=False):
    cost: Nanos = 0
    fallback_calls: int = 0


class _Index(Struct, array_like=True):
    timezone: str = ""
    position: Position = field(default_factory=Position)
    days: dict[str, dict[tuple[str, str | None, str | None], Sums]] = {}  # by tier, model and run
    unreadable: dict[int, str] = {}
    minutes: dict[int, Minute] = {}  # the last day's, by the minute since 1970
    modified_ns: int = 0


class Summary:
    def __init__(self, ledger: Ledger, calendar: Calendar) -> None:
        self.ledger, self._calendar = ledger, calendar
        self._cache = ledger.beside(".summary")
        # Midwinter and midsummer tell zones apart, the machine's included.
        self._timezone = " ".join(calendar.local(at).isoformat() for at in (1_800_000_000, 1_815_000_000))
        cached = read_cache(self._cache, _Index)
        self._index = cached if cached and cached.timezone == self._timezone else _Index(self._timezone)
        self._unsaved, self._save_after = 0, _WORTH_CACHING

    @property
    def unreadable(self) -> dict[int, str]:
        return self._index.unreadable

    @property
    def minutes(self) -> dict[int, Minute]:
        return self._index.minutes

    def refresh(self, now: float, progress: Callable[[int, int], None] | None = None) -> None:
        """Take in new lines. `progress` gets the bytes done and the bytes to do."""
        size = self.ledger.size_past(self._index.position)
        if size is None or (size == 0 and self._index.position.offset and self._was_rewritten()):
            self._index = _Index(self._timezone)
            size = self.ledger.size_past(self._index.position)
        if not size:
            return
        index, oldest_minute = self._index, now // 60 - _RECENT_MINUTES
        start = index.position
        index.minutes = {minute: sums for minute, sums in index.minutes.items() if minute >= oldest_minute}
        for batch in self.ledger.read(start):
            self._add(batch, oldest_minute * 60)
            if progress is not None:
                progress(batch.end.offset - start.offset, size)
        with suppress(OSError, OverflowError):
            index.modified_ns = self.ledger.path.stat().st_mtime_ns
            self._unsaved += index.position.offset - start.offset
            if self._unsaved >= self._save_after:
                data = msgspec.msgpack.encode(index)
                self._unsaved, self._save_after = 0, max(_WORTH_CACHING, len(data))
                write_atomically(self._cache, data)

    def day_of(self, at: float) -> str:
        return self._calendar.local(at).date().isoformat()

    def grouped(self, by: Grouping, since: str = "") -> dict[str, Sums]:
        """Sums from the ISO date `since` on: dearest first, or by date."""
        groups: dict[str, Sums] = {}
        for day, rows in self._index.days.items():
            if day >= since:
                for (tier, model, run), sums in rows.items():
                    name = day if by == "day" else tier if by == "tier" else (model or tier) if by == "model" else run
                    groups.setdefault(name or NO_RUN, Sums()).add(sums)
        return dict(sorted(groups.items(), key=lambda item: (0 if by == "day" else -item[1].cost, item[0])))

    def _was_rewritten(self) -> bool:
        """An edit in place can keep the file's size and its last bytes."""
        status = self.ledger.path.stat()
        return status.st_size == self._index.position.offset and status.st_mtime_ns != self._index.modified_ns

    def _add(self, batch: Batch, recent_from: float) -> None:
        index, quarter = self._index, -1.0
        rows: dict[tuple[str, str | None, str | None], Sums] = {}
        for line in batch.lines:
            if line.ts // QUARTER_HOUR != quarter:
                quarter = line.ts // QUARTER_HOUR
                rows = index.days.setdefault(self.day_of(line.ts), {})
            key = (line.tier, line.model, line.run)
            sums = rows.get(key)
            if sums is None:
                sums = rows[key] = Sums()
            sums.calls += 1
            sums.cost += (cost := round(line.cost_usd * NANOS_PER_USD))
            sums.estimated += line.estimated
            sums.input_tokens += line.input_tokens or 0
            sums.output_tokens += line.output_tokens or 0
            if line.ts >= recent_from:
                minute = index.minutes.setdefault(int(line.ts // 60), Minute())
                minute.cost += cost
                minute.fallback_calls += line.reason is not None
        index.position = batch.end
        index.unreadable = dict([*index.unreadable.items(), *batch.unreadable.items()][:MAX_UNREADABLE])
