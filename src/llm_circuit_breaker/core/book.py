"""The book: every process's copy of the shared state.

Processes apply the same events in the same order, so their books agree. Applying an event depends on
nothing but the book and the event.
"""

from collections.abc import Callable
from math import ceil, floor
from typing import Any, TypeVar

from . import events as ev
from .limits import Period
from .money import Nanos
from .names import digest
from .tally import QUARTER_HOUR, Spend, Tally
from .trips import Trip

MAX_UNREADABLE = 20
MAX_PAST_TRIPS = 50
_MAX_ENTRIES = 10_000
_SHARE_DECAY = 0.7  # a dear call raises the expected share at once; cheap ones lower it gradually

_ValueT = TypeVar("_ValueT")


class Book:
    def __init__(self, state: ev.State | None = None) -> None:
        self.state = state or ev.State()
        self.held: Nanos = 0
        self.likely: Nanos = 0
        self._held_by_run: dict[str, Nanos] = {}
        # Sums in use, kept current as spend arrives: the buckets that each covers, and its amount.
        self._periods: dict[str, tuple[float, float, Nanos]] = {}
        self._windows: dict[int, tuple[int, Nanos]] = {}
        for hold in self.state.holds.values():
            self._count_hold(hold, 1)

    def tally(self, account: str) -> Tally:
        return self.state.accounts.get(account) or Tally()

    def spent(self) -> Nanos:
        return sum([tally.total for tally in self.state.accounts.values()])

    def calls(self) -> int:
        return sum(tally.calls for tally in self.state.accounts.values())

    def spent_by_run(self, run: str) -> Nanos:
        return sum(tally.runs.get(run, 0) for tally in self.state.accounts.values())

    def held_by_run(self, run: str) -> Nanos:
        return self._held_by_run.get(run, 0)

    def spent_in(self, name: str, period: Period) -> Nanos:
        """Spend in a calendar period. `name` says which running sum to keep."""
        start, end = period
        known = self._periods.get(name)
        if known is None or known[0] != start or known[1] != end:
            first, last = start // QUARTER_HOUR, end // QUARTER_HOUR
            amount = sum(
                cost
                for tally in self.state.accounts.values()
                for quarter, cost in tally.quarters.items()
                if first <= quarter < last
            )
            known = self._periods[name] = (start, end, amount)
        return known[2]

    def spent_within(self, seconds: int, now: float) -> Nanos:
        """Spend in the sliding window that ends now."""
        edge = floor(now) - seconds
        known = self._windows.get(seconds)
        if known is None or known[0] != edge:
            tallies = self.state.accounts.values()
            if known is not None and 0 < edge - known[0] < 60:
                passed = range(known[0] + 1, edge + 1)
                amount = known[1] - sum(t.seconds.get(second, 0) for t in tallies for second in passed)
            else:
                amount = sum(cost for t in tallies for second, cost in t.seconds.items() if second > edge)
            known = self._windows[seconds] = (edge, amount)
        return known[1]

    def apply(self, event: ev.AnyEvent) -> bool:
        """Returns whether the event took effect."""
        return _HANDLERS[type(event)](self, event) is not False

    def drop_holds_of_others(self, owner: str) -> None:
        for hold in [hold for hold in self.state.holds.values() if hold.owner != owner]:
            self._close(hold.id)

    def prune(self, now: float) -> None:
        state = self.state
        for tally in state.accounts.values():
            tally.prune(now)
        state.memory.prune(now)
        owners = {hold.owner for hold in state.holds.values()}
        state.leases = {owner: at for owner, at in state.leases.items() if owner in owners}
        state.queues = {owner: queued for owner, queued in state.queues.items() if queued.at > now - 60}
        state.shares, state.notices = _last(state.shares), _last(state.notices)
        state.provisional, state.resets = _last(state.provisional), _last(state.resets)
        self._forget_sums()

    def _hold(self, hold: ev.Hold) -> None:
        self._close(hold.id)
        self.state.holds[hold.id] = hold
        self._count_hold(hold, 1)
        self.state.leases[hold.owner] = max(hold.at, self.state.leases.get(hold.owner, 0))
        self.state.queues.pop(hold.owner, None)

    def _released(self, event: ev.Released) -> None:
        self._close(event.hold_id)

    def _booked(self, event: ev.Booked) -> bool:
        tally = self._open_tally(event.account)
        if tally.position != event.start:
            return False
        tally.position = event.end
        if event.unreadable:
            tally.unreadable = (tally.unreadable + event.unreadable)[:MAX_UNREADABLE]
        for spend in event.spends:
            self._spend(tally, spend)
        return True

    def _recounted(self, event: ev.Recounted) -> bool:
        if self.tally(event.account).position != event.start:
            return False
        self.state.accounts[event.account] = event.tally
        for hold_id in event.hold_ids:
            self._close(hold_id)
            self._withdraw(hold_id)
        self._forget_sums()
        return True

    def _provisional(self, event: ev.Provisional) -> None:
        if not event.counted:
            self._spend(self._open_tally(event.account), event.spend)
        if event.spend.hold_id is not None:
            self.state.provisional[event.spend.hold_id] = event

    def _tripped(self, event: ev.Tripped) -> bool:
        trip = event.trip
        if trip.id in self.state.trips or trip.at <= self.last_reset(trip.id):
            return False
        self.state.trips[trip.id] = trip
        self._add_to_history([trip])
        return True

    def _add_to_history(self, trips: list[Trip]) -> None:
        distinct = dict.fromkeys([*self.state.past_trips, *trips])
        self.state.past_trips = sorted(distinct, key=lambda trip: trip.at)[-MAX_PAST_TRIPS:]

    def last_reset(self, trip_id: str) -> float:
        return max(self.state.reset_at, self.state.resets.get(trip_id, 0))

    def _reset(self, event: ev.Reset) -> None:
        state = self.state
        if event.trip_id is None:
            state.reset_at = max(state.reset_at, event.at)
            state.memory.forget(None)
        else:
            state.resets[event.trip_id] = event.at
        lifted = [trip for key, trip in state.trips.items() if trip.at <= self.last_reset(key)]
        for trip in lifted:
            del state.trips[trip.id]
            state.memory.forget(digest(trip.scope))
        if event.trip_id is None or any(trip.rule in ("minute", "hour") for trip in lifted):
            for tally in state.accounts.values():
                tally.seconds = {}
            self._forget_sums()

    def _spend_cleared(self, event: ev.SpendCleared) -> None:
        state = self.state
        state.cleared_at = event.at
        state.provisional, state.notices, state.unmetered_calls = {}, {}, 0
        for tally in state.accounts.values():
            tally.clear()
        self._forget_sums()

    def _alive(self, event: ev.Alive) -> None:
        self.state.leases[event.owner] = event.at

    def _adopted(self, event: ev.Adopted) -> bool:
        current = self.state.holds.get(event.hold.id)
        if current is None or current.owner != event.previous_owner:
            return False
        self._hold(event.hold)
        return True

    def _queued(self, event: ev.Queued) -> None:
        self.state.queues[event.owner] = event

    def _noticed(self, event: ev.Noticed) -> bool:
        if not self.is_news(event):
            return False
        self.state.notices.pop(event.key, None)
        self.state.notices[event.key] = event
        return True

    def is_news(self, event: ev.Noticed) -> bool:
        known = self.state.notices.get(event.key)
        return event.value != "" if known is None else event.value != known.value and event.at >= known.at

    def _remembered(self, event: ev.Remembered) -> None:
        self.state.memory.update(event.memory)

    def _unmetered(self, _: ev.Unmetered) -> None:
        self.state.unmetered_calls += 1

    def _merged(self, event: ev.Merged) -> None:
        """Keeps the later word on everything, so merges may come in any order and any number."""
        state, other = self.state, event.state
        if other.cleared_at > state.cleared_at:
            self._spend_cleared(ev.SpendCleared(other.cleared_at))
        if other.reset_at > state.reset_at:
            self._reset(ev.Reset(other.reset_at))
        for trip_id, at in other.resets.items():
            if at > self.last_reset(trip_id):
                self._reset(ev.Reset(at, trip_id))
        for trip in other.trips.values():
            self._tripped(ev.Tripped(trip))
        self._add_to_history(other.past_trips)
        if other.cleared_at == state.cleared_at:
            self._merge_tallies(other)
        for hold_id in event.ended:
            self._withdraw(hold_id)
        for hold in [hold for hold in state.holds.values() if hold.owner == event.owner]:
            self._close(hold.id)
        for hold in other.holds.values():
            self._hold(hold)
        state.leases.update(other.leases)
        for notice in other.notices.values():
            self._noticed(notice)
        state.unmetered_calls = max(state.unmetered_calls, other.unmetered_calls)
        self._forget_sums()

    def _merge_tallies(self, other: ev.State) -> None:
        for account, tally in other.accounts.items():
            known = self.tally(account)
            if (tally.calls, tally.position.offset) <= (known.calls, known.position.offset):
                continue
            if other.reset_at < self.state.reset_at:
                since = ceil(self.state.reset_at)
                tally.seconds = {second: cost for second, cost in tally.seconds.items() if second > since}
            self.state.accounts[account] = tally
            self.state.provisional = {
                **{key: item for key, item in self.state.provisional.items() if item.account != account},
                **{key: item for key, item in other.provisional.items() if item.account == account},
            }

    def _spend(self, tally: Tally, spend: Spend) -> None:
        state = self.state
        if state.provisional and spend.hold_id is not None:
            self._withdraw(spend.hold_id)
        hold = self._close(spend.hold_id or "")
        if hold is not None:
            self._learn(hold, spend)
        elif spend.at < state.cleared_at:
            return
        # A call that was in flight is new spend, whatever the clock has done since.
        windows_from = 0 if hold is not None else state.reset_at
        tally.add(spend, windows_from)
        for name, (start, end, amount) in self._periods.items():
            if start <= spend.at < end:
                self._periods[name] = (start, end, amount + spend.cost)
        if spend.at >= windows_from:
            for seconds, (edge, amount) in self._windows.items():
                if spend.at > edge:
                    self._windows[seconds] = (edge, amount + spend.cost)

    def _learn(self, hold: ev.Hold, spend: Spend) -> None:
        self.state.last_model = hold.model
        if hold.amount and not spend.estimated:
            share = spend.cost / hold.amount
            before = self.state.shares.pop(hold.shape, share)
            self.state.shares[hold.shape] = max(share, _SHARE_DECAY * before + (1 - _SHARE_DECAY) * share)

    def _withdraw(self, hold_id: str) -> None:
        """Take back provisional spend whose real ledger line has come."""
        if early := self.state.provisional.pop(hold_id, None):
            tally = self._open_tally(early.account)
            tally.move(early.spend, -early.spend.cost, self.state.reset_at)
            tally.calls -= not early.counted
            self._forget_sums()

    def _open_tally(self, account: str) -> Tally:
        if account not in self.state.accounts:
            self.state.accounts[account] = Tally()
        return self.state.accounts[account]

    def _close(self, hold_id: str) -> ev.Hold | None:
        hold = self.state.holds.pop(hold_id, None)
        if hold is not None:
            self._count_hold(hold, -1)
        return hold

    def _count_hold(self, hold: ev.Hold, sign: int) -> None:
        self.held += sign * hold.amount
        self.likely += sign * hold.likely
        if hold.run is not None and (amount := self._held_by_run.pop(hold.run, 0) + sign * hold.amount):
            self._held_by_run[hold.run] = amount

    def _forget_sums(self) -> None:
        self._periods.clear()
        self._windows.clear()


def _last(entries: dict[str, _ValueT]) -> dict[str, _ValueT]:
    return dict(list(entries.items())[-_MAX_ENTRIES:])


_HANDLERS: dict[type[ev.Event], Callable[[Book, Any], bool | None]] = {
    ev.Hold: Book._hold,
    ev.Released: Book._released,
    ev.Booked: Book._booked,
    ev.Recounted: Book._recounted,
    ev.Provisional: Book._provisional,
    ev.Tripped: Book._tripped,
    ev.Reset: Book._reset,
    ev.SpendCleared: Book._spend_cleared,
    ev.Alive: Book._alive,
    ev.Adopted: Book._adopted,
    ev.Queued: Book._queued,
    ev.Noticed: Book._noticed,
    ev.Remembered: Book._remembered,
    ev.Unmetered: Book._unmetered,
    ev.Merged: Book._merged,
}
