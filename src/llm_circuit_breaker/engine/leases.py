"""Holds are leases: a live process renews its own, and books estimates for those that nobody renews."""

from ..core.events import Alive, AnyEvent, Hold, Lapsed, Released
from ..core.money import to_usd
from ..store.journal import Journal
from ..store.lines import Line
from ..store.recount import spend_of
from .settlement import LEASE_SECONDS, Settlement, estimate

BACKGROUND_SECONDS = 2 * 3600
_RENEW_SECONDS = 5
_GRACE_SECONDS = 10  # after a sleep or an interruption, others get this long to show that they are alive


class Leases:
    def __init__(self, journal: Journal, settlement: Settlement) -> None:
        self._journal, self._settlement = journal, settlement
        self._last_tick = journal.now()
        self._steady_since = self._last_tick - _GRACE_SECONDS
        self._interruptions = 0

    def tick(self) -> None:
        """The book must be up to date with the store and the ledger."""
        journal, now = self._journal, self._journal.now()
        if journal.interruptions != self._interruptions or not -1 < now - self._last_tick <= _GRACE_SECONDS:
            self._steady_since = now
        self._last_tick, self._interruptions = now, journal.interruptions
        self._renew(now)
        if now - self._steady_since >= _GRACE_SECONDS:
            self._book_the_dead()

    def _book_the_dead(self) -> None:
        journal, now = self._journal, self._journal.now()
        for hold in list(journal.book.state.holds.values()):
            last_seen = journal.book.state.leases.get(hold.owner, hold.at)
            if hold.reply_id is not None:
                if now - hold.at > BACKGROUND_SECONDS:
                    self._lapse(hold, last_seen, now)
            elif hold.owner != journal.owner and abs(now - last_seen) > LEASE_SECONDS:
                self._lapse(hold, last_seen, last_seen + _RENEW_SECONDS)

    def _renew(self, now: float) -> None:
        """Also makes the store agree with us: it may have taken us for dead, or run a request that timed out."""
        owner, state, tickets = self._journal.owner, self._journal.book.state, self._settlement.open
        events: list[AnyEvent] = [ticket.hold for key, ticket in tickets.items() if key not in state.holds]
        for key, hold in state.holds.items():
            if hold.owner == owner and hold.reply_id is None and key not in tickets:
                events.append(Released(key))
        if events or (tickets and abs(now - state.leases.get(owner, 0)) >= _RENEW_SECONDS):
            self._journal.commit([*events, Alive(owner, now)])

    def _lapse(self, hold: Hold, last_seen: float, ran_until: float) -> None:
        line = Line(
            ts=self._journal.now(),
            tier=hold.tier,
            cost_usd=to_usd(estimate(hold, ran_until - hold.at)),
            model=hold.model or None,
            run=hold.run,
            estimated=True,
            id=f"{hold.id}-lapsed",
        )
        if self._journal.commit([Lapsed(hold, last_seen, spend_of(line), self._journal.account)]):
            self._settlement.write(line, [])
            self._settlement.book_lines()
