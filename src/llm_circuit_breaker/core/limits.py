"""The limits that a user sets, and the calendar that they refer to."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct

from .money import MAX_USD

Usd = Annotated[float, Meta(ge=0, le=MAX_USD)]
PositiveUsd = Annotated[float, Meta(gt=0, le=MAX_USD)]
Count = Annotated[int, Meta(ge=1)]
Period = tuple[float, float]


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The `limits` section of the config, with the proxy's defaults. None turns a limit off."""

    daily_limit_usd: Usd | None = 50.0
    monthly_limit_usd: Usd | None = None
    total_limit_usd: Usd | None = None
    run_limit_usd: Usd | None = None
    max_spend_per_minute_usd: PositiveUsd | None = 5.0
    max_spend_per_hour_usd: PositiveUsd | None = 20.0
    max_consecutive_identical_prompts: Count | None = 4
    max_stale_steps: Count | None = 5
    max_stale_spend_usd: Usd | None = 2.0
    exempt_tools: tuple[str, ...] = ()
    timezone: str | None = None
    on_trip: Literal["refuse", "local"] = "refuse"
    allow_unmetered: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        try:
            Calendar(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"`timezone` {self.timezone!r} is not a zone such as 'Europe/Paris'") from None


ALL_OFF: dict[str, Any] = {
    name: None for name in Limits.__struct_fields__ if name.startswith("max_") or name.endswith("_usd")
}


class Calendar:
    """Days and months in a time zone (None is the machine's), as ranges of Unix time."""

    def __init__(self, timezone: str | None) -> None:
        self._zone = None if timezone is None else ZoneInfo(timezone)
        self._day = self._month = (0.0, 0.0)

    def local(self, at: float) -> datetime:
        return datetime.fromtimestamp(at, self._zone)

    def day(self, at: float) -> Period:
        day = self._day
        if not day[0] <= at < day[1]:
            start = self._midnight(at)
            day = self._day = (start.timestamp(), (start + timedelta(days=1)).timestamp())
        return day

    def month(self, at: float) -> Period:
        month = self._month
        if not month[0] <= at < month[1]:
            start = self._midnight(at).replace(day=1)
            month = self._month = (start.timestamp(), (start + timedelta(days=32)).replace(day=1).timestamp())
        return month

    def _midnight(self, at: float) -> datetime:
        return self.local(at).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
