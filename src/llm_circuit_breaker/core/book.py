"""The book: every process's copy of the shared state.

Processes apply the same events in the same order, so their books agree. Applying an event depends on
nothing but the book and the event.
"""

from collections.abc import Callable
from math import floor, inf
from typing import Any, TypeVar

from . import corrections, transitions
from . import events as ev
from .limits import Period
from .merge import merge
from .money import Nanos
from .tally import QUARTER_HOUR, Spend, Tally

MAX_UNREADABLE = 20
MAX_ENTRIES = 10_000
_SHARE_DECAY = 0.7  # a dear call raises the expected share at once; cheap ones lower it gradually

_ValueT = TypeVar("_ValueT")


class Book:
    def __init__(self, state: ev.State | None = None) -> None:
        self.state = state or ev.State()
        # Sums in use, kept current as spend arrives: the buckets that each covers, and its amount.
        self._periods: dict[str, tuple[float, float, Nanos]] = {}
        self._windows: dict[int, tuple[int, Nanos]] = {}
        self._count_holds()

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

    def is_news(self, event: ev.Noticed) -> bool:
        return transitions.is_news(self.state, event)

    def open_ids(self) -> set[str]:
        """What a ledger line with that id would settle."""
        return {*self.state.holds, *corrections.awaiting_lines(self.state)}

    def apply(self, event: ev.AnyEvent) -> bool:
        """Returns whether the event took effect."""
        return _HANDLERS[type(event)](self, event) is not False

    def drop_holds_of_others(self, owner: str) -> None:
        for hold in [hold for hold in self.state.holds.values() if hold.owner != owner]:
            self._close(hold.id)

    def prune(self) -> None:
        state = self.state
        now = max(state.leases.values(), default=0)  # a time on which every process agrees
        for tally in state.accounts.values():
            tally.prune(now)
        state.memory.prune(now)
        owners = {hold.owner for hold in state.holds.values()}
        state.leases = {owner: at for owner, at in state.leases.items() if owner in owners}
        state.queues = {owner: queued for owner, queued in state.queues.items() if queued.at > now - 60}
        state.shares, state.notices, state.resets = _last(state.shares), _last(state.notices), _last(state.resets)
        state.unwritten, state.lapsed = _last(state.unwritten), _last(state.lapsed)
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
        state = self.state
        basis = (event.start, event.cleared_at, event.windows_from)
        if basis != (self.tally(event.account).position, state.cleared_at, state.windows_from):
            return False
        state.accounts[event.account] = event.tally
        for hold_id in event.hold_ids:
            self._close(hold_id)
            corrections.line_came(state, hold_id)
        self._forget_sums()
        return True

    def _unwritten(self, event: ev.Unwritten) -> None:
        if hold := self._close(event.spend.hold_id or ""):
            self._learn(hold, event.spend)
        corrections.note_unwritten(self.state, ev.Correction(event.spend), windows_from=0)
        self._forget_sums()

    def _lapsed(self, event: ev.Lapsed) -> bool:
        state, hold = self.state, event.hold
        if state.holds.get(hold.id) != hold or state.leases.get(hold.owner, hold.at) != event.last_seen:
            return False
        self._close(hold.id)
        if not hold.amount or hold.id in state.lapsed:
            return False
        corrections.note_lapsed(state, hold.id, ev.Correction(event.estimate, account=event.account))
        self._unwritten(ev.Unwritten(event.estimate))
        return True

    def _tripped(self, event: ev.Tripped) -> bool:
        return transitions.add_trip(self.state, event.trip)

    def _reset(self, event: ev.Reset) -> None:
        lifted = transitions.reset(self.state, event)
        if event.trip_id is None or any(trip.rule in ("minute", "hour") for trip in lifted):
            self.state.windows_from = max(self.state.windows_from, event.at)
            for tally in self.state.accounts.values():
                tally.start_windows(inf)
            self._forget_sums()

    def _spend_cleared(self, event: ev.SpendCleared) -> None:
        transitions.clear_spend(self.state, event.at)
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
        return transitions.notice(self.state, event)

    def _remembered(self, event: ev.Remembered) -> None:
        self.state.memory.update(event.memory)

    def _unmetered(self, _: ev.Unmetered) -> None:
        self.state.unmetered_calls += 1

    def _merged(self, event: ev.Merged) -> None:
        merge(self.state, event)
        self._count_holds()
        self._forget_sums()

    def _spend(self, tally: Tally, spend: Spend) -> None:
        state = self.state
        if (state.unwritten or state.lapsed) and corrections.line_came(state, spend.hold_id or ""):
            self._forget_sums()
        hold = self._close(spend.hold_id or "")
        if hold is not None:
            self._learn(hold, spend)
        # A call that was in flight is new spend, whatever the clock has done since.
        windows_from = 0 if hold is not None else state.windows_from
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

    def _open_tally(self, account: str) -> Tally:
        if account not in self.state.accounts:
            self.state.accounts[account] = Tally()
        return self.state.accounts[account]

    def _close(self, hold_id: str) -> ev.Hold | None:
        hold = self.state.holds.pop(hold_id, None)
        if hold is not None:
            self._count_hold(hold, -1)
        return hold

    def _count_holds(self) -> None:
        self.held: Nanos = 0
        self.likely: Nanos = 0
        self._held_by_run: dict[str, Nanos] = {}
        for hold in self.state.holds.values():
            self._count_hold(hold, 1)

    def _count_hold(self, hold: ev.Hold, sign: int) -> None:
        self.held += sign * hold.amount
        self.likely += sign * hold.likely
        if hold.run is not None and (amount := self._held_by_run.pop(hold.run, 0) + sign * hold.amount):
            self._held_by_run[hold.run] = amount

    def _forget_sums(self) -> None:
        self._periods.clear()
        self._windows.clear()


def _last(entries: dict[str, _ValueT]) -> dict[str, _ValueT]:
    return dict(list(entries.items())[-MAX_ENTRIES:])


_HANDLERS: dict[type[ev.Event], Callable[[Book, Any], bool | None]] = {
    ev.Hold: Book._hold,
    ev.Released: Book._released,
    ev.Booked: Book._booked,
    ev.Recounted: Book._recounted,
    ev.Unwritten: Book._unwritten,
    ev.Lapsed: Book._lapsed,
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
