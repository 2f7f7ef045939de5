"""A trip: a runaway that stays stopped until someone resets it."""

from typing import Literal

from msgspec import Struct

from .limits import Limits
from .money import Nanos
from .names import digest

Rule = Literal["stop", "minute", "hour", "identical_prompts", "no_progress"]

EVERYONE = "everyone"
UNNAMED = "unnamed callers"


class Trip(Struct, frozen=True, array_like=True):
    rule: Rule
    scope: str
    at: float
    reason: str  # for people; never holds prompt text, arguments or results
    cost: Nanos = 0
    count: int = 0
    tool: str | None = None

    @property
    def id(self) -> str:
        return trip_id(self.rule, self.scope)


class Caller(Struct, frozen=True, gc=False):
    conversation: str | None = None
    run: str | None = None

    @property
    def scope(self) -> str:
        """What a loop by this caller stops."""
        if self.conversation is not None:
            return f"conversation {self.conversation}"
        return UNNAMED if self.run is None else f"run {self.run}"


def trip_id(rule: Rule, scope: str) -> str:
    return f"{digest(rule, scope):016x}"[:10]


def rules_in_force(limits: Limits) -> frozenset[Rule]:
    """An automatic trip binds only the processes that have its rule on."""
    settings: list[tuple[Rule, object]] = [
        ("stop", True),
        ("minute", limits.max_spend_per_minute_usd),
        ("hour", limits.max_spend_per_hour_usd),
        ("identical_prompts", limits.max_consecutive_identical_prompts),
        ("no_progress", limits.max_stale_steps),
        ("no_progress", limits.max_stale_spend_usd),
    ]
    return frozenset(rule for rule, setting in settings if setting is not None)


def binding_trip(trips: dict[str, Trip], rules: frozenset[Rule], caller: Caller) -> Trip | None:
    if not trips:
        return None
    scopes = [EVERYONE, caller.scope]
    if caller.run is not None:
        scopes.append(Caller(run=caller.run).scope)
    found = (trips.get(trip_id(rule, scope)) for scope in scopes for rule in sorted(rules))
    return next(filter(None, found), None)
