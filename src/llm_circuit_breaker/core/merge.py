"""Joins what a process knows to a state that it had lost touch with.

The later word on everything is kept, so merges may come in any order and any number.
"""

from math import ceil

from . import corrections, transitions
from .events import Merged, Reset, State
from .tally import Tally


def merge(state: State, event: Merged) -> None:
    other = event.state
    _merge_trips(state, other)
    if other.cleared_at > state.cleared_at:
        _take_up_clearing(state, other.cleared_at)
    windows_from = max(state.windows_from, other.windows_from)
    _start_windows(state, windows_from)
    _start_windows(other, windows_from)
    if other.cleared_at == state.cleared_at:
        _merge_tallies(state, other, event.account)
        for notice in other.notices.values():
            transitions.notice(state, notice)
        state.unmetered_calls = max(state.unmetered_calls, other.unmetered_calls)
    _merge_corrections(state, other)
    _merge_holds(state, event)
    state.memory.update(other.memory)
    state.last_model = state.last_model or other.last_model


def _merge_trips(state: State, other: State) -> None:
    if other.reset_at > state.reset_at:
        transitions.reset(state, Reset(other.reset_at))
    for trip_id, at in other.resets.items():
        if at > transitions.last_reset(state, trip_id):
            transitions.reset(state, Reset(at, trip_id))
    for trip in other.trips.values():
        transitions.add_trip(state, trip)
    transitions.add_to_history(state, other.past_trips)


def _take_up_clearing(state: State, at: float) -> None:
    """The tallies here mix spend from before and after it, so their ledgers are read again."""
    before = State(unwritten=state.unwritten, lapsed=state.lapsed)
    transitions.clear_spend(state, at)
    state.accounts = {}
    _merge_corrections(state, before)


def _start_windows(state: State, at: float) -> None:
    if state.windows_from < at:
        state.windows_from = at
        for tally in state.accounts.values():
            tally.start_windows(ceil(at) - 1)


def _merge_tallies(state: State, other: State, own_account: str) -> None:
    for account, tally in other.accounts.items():
        known, own = state.accounts.get(account), account == own_account
        if known is None:
            state.accounts[account] = tally
            if account == corrections.ACCOUNT:
                state.unwritten, state.lapsed = dict(other.unwritten), dict(other.lapsed)
        elif account != corrections.ACCOUNT and _progress(tally, own) > _progress(known, own):
            state.accounts[account] = tally


def _progress(tally: Tally, own: bool) -> tuple[float, int, int]:
    """With the ledger at hand, the longer memory wins: what it lacks is still in the file."""
    return -tally.since if own else 0, tally.total, tally.calls


def _merge_corrections(state: State, other: State) -> None:
    for entry in other.unwritten.values():
        if entry.spend.at >= state.cleared_at:
            corrections.note_unwritten(state, entry, state.windows_from)
    for hold_id, entry in other.lapsed.items():
        if entry.spend.at >= state.cleared_at:
            corrections.note_lapsed(state, hold_id, entry)


def _merge_holds(state: State, event: Merged) -> None:
    """A process has the last word on its own holds."""
    other = event.state
    state.holds = {key: hold for key, hold in state.holds.items() if hold.owner != event.owner or key in other.holds}
    state.holds.update(other.holds)
    state.leases.update(other.leases)
    for line_id in event.settled:
        corrections.line_came(state, line_id)
    for hold_id in (*event.settled, *state.unwritten):
        state.holds.pop(hold_id, None)
