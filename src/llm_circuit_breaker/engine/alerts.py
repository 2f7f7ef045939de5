"""Records trips and notices. Of all the processes that see an event, the first to record it tells the user."""

import math
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from ..core.admission import Rules
from ..core.events import Noticed, Tripped
from ..core.transitions import last_reset
from ..core.trips import Trip
from ..store.problems import log
from .notices import WARN_AT, Notice, budget_notice, trip_notice
from .state import SharedState

_T = TypeVar("_T")


class Alerts:
    def __init__(self, state: SharedState, rules: Rules, listeners: list[Callable[[Notice], None]]) -> None:
        self._state, self._journal, self.rules, self._listeners = state, state.journal, rules, listeners

    def after_spend(self, run: str | None, now: float) -> None:
        if trip := self.rules.speeding(self._journal.book, now):
            self.trip(trip)
        for budget in self.rules.budgets(self._journal.book, run, now):
            if budget.spent >= budget.limit * WARN_AT:
                self.announce(budget_notice(budget, now))

    def trip(self, trip: Trip) -> None:
        state = self._journal.book.state
        if trip.id in state.trips:
            return
        trip = replace(trip, at=max(trip.at, just_after(last_reset(state, trip.id))))
        if self._journal.commit([Tripped(trip)]):
            if not self._journal.healthy:
                self._state.save_last_known()
            self._notify(trip_notice(trip))

    def announce(self, news: tuple[Noticed, Notice] | None) -> None:
        if news is not None and self._journal.book.is_news(news[0]) and self._journal.commit([news[0]]):
            self._notify(news[1])

    def _notify(self, notice: Notice) -> None:
        log.warning("%s", notice.message)
        tell(self._listeners, notice)


def just_after(moment: float) -> float:
    """Keeps events in order even if the clock has been set back."""
    return math.nextafter(moment, math.inf)


def tell(listeners: list[Callable[[_T], None]], news: _T) -> None:
    for listener in listeners:
        try:
            listener(news)
        except Exception:
            log.exception("A listener failed.")
