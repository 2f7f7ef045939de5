"""Changes to the state that an event and a merge both make."""

from itertools import filterfalse

from .events import Noticed, Reset, State
from .names import digest
from .trips import EVERYONE, UNNAMED, Trip

MAX_TRIPS = 10_000
MAX_PAST_TRIPS = 200


def add_trip(state: State, trip: Trip) -> bool:
    if trip.id in state.trips or trip.at <= last_reset(state, trip.id):
        return False
    state.trips[trip.id] = trip
    if len(state.trips) > MAX_TRIPS:
        # Should the oldest of them still be looping, it trips again within a few calls.
        del state.trips[next(filterfalse(_is_general, state.trips.values())).id]
    add_to_history(state, [trip])
    return True


def add_to_history(state: State, trips: list[Trip]) -> None:
    distinct = dict.fromkeys([*state.past_trips, *trips])
    state.past_trips = sorted(distinct, key=lambda trip: trip.at)[-MAX_PAST_TRIPS:]


def last_reset(state: State, trip_id: str) -> float:
    return max(state.reset_at, state.resets.get(trip_id, 0))


def reset(state: State, event: Reset) -> list[Trip]:
    """Returns the trips that it lifts."""
    if event.trip_id is None:
        state.reset_at = max(state.reset_at, event.at)
        state.memory.forget(None)
        named = list(state.trips)
    else:
        state.resets[event.trip_id] = max(state.resets.pop(event.trip_id, 0), event.at)
        named = [event.trip_id] if event.trip_id in state.trips else []
    lifted = [state.trips.pop(key) for key in named if state.trips[key].at <= last_reset(state, key)]
    for trip in lifted:
        state.memory.forget(digest(trip.scope))
    return lifted


def clear_spend(state: State, at: float) -> None:
    state.cleared_at = at
    state.accounts = {account: tally.cleared() for account, tally in state.accounts.items()}
    state.unwritten, state.lapsed, state.notices, state.unmetered_calls = {}, {}, {}, 0


def is_news(state: State, event: Noticed) -> bool:
    known = state.notices.get(event.key)
    return event.value != "" if known is None else event.value != known.value and event.at >= known.at


def notice(state: State, event: Noticed) -> bool:
    if not is_news(state, event):
        return False
    state.notices.pop(event.key, None)
    state.notices[event.key] = event
    return True


def _is_general(trip: Trip) -> bool:
    return trip.scope in (EVERYONE, UNNAMED)
