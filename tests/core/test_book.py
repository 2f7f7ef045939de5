import random

from llm_circuit_breaker.core import events as ev
from llm_circuit_breaker.core.book import MAX_ENTRIES, Book
from llm_circuit_breaker.core.tally import Position, Spend
from llm_circuit_breaker.core.transitions import MAX_PAST_TRIPS, MAX_TRIPS
from llm_circuit_breaker.core.trips import EVERYONE, Trip

NOW = 1_800_000_000


def tripped(scope, at=NOW, rule="no_progress"):
    return ev.Tripped(Trip(rule, scope, at, "a reason"))


def book_of(*events):
    book = Book()
    for event in events:
        book.apply(event)
    return book


def merged(book, other):
    book.apply(ev.Merged("owner", "ledger", other.state, []))
    return book


def spent(book, at, cost):
    start = book.tally("ledger").position
    book.apply(ev.Booked("ledger", start, Position(start.offset + 1), [Spend(at, cost, written=at)]))


def test_trips_are_bounded_and_a_general_one_is_never_dropped():
    stop = tripped(EVERYONE, rule="stop")
    book = book_of(stop, *(tripped(f"conversation {n}", NOW + n) for n in range(MAX_TRIPS + 500)))
    assert (len(book.state.trips), len(book.state.past_trips)) == (MAX_TRIPS, MAX_PAST_TRIPS)
    assert stop.trip.id in book.state.trips
    assert tripped(f"conversation {MAX_TRIPS + 499}").trip.id in book.state.trips


def test_past_trips_outlive_resets_and_merges_repeat_none():
    first, second = tripped("run a"), tripped("run a", NOW + 2)
    book = merged(book_of(first, ev.Reset(NOW + 1), second, ev.Reset(NOW + 3)), book_of(first, second))
    assert (book.state.trips, book.state.past_trips) == ({}, [first.trip, second.trip])


def test_a_merge_keeps_the_later_word_on_each_trip():
    lifted, later = tripped("run a"), tripped("run b", NOW + 2)
    sides = [(lifted, later), (lifted, ev.Reset(NOW + 1, lifted.trip.id))]
    for ours, theirs in (sides, sides[::-1]):
        assert list(merged(book_of(*ours), book_of(*theirs)).state.trips) == [later.trip.id]


def test_a_merged_reset_forgives_only_the_velocity_that_came_before_it():
    book = Book()
    spent(book, NOW, 1)
    spent(book, NOW + 10, 2)
    merged(book, book_of(ev.Reset(NOW + 5)))
    assert (book.spent_within(60, NOW + 11), book.spent()) == (2, 3)


def test_unwritten_spend_still_counts_when_its_entries_are_pruned():
    book = book_of(*(ev.Unwritten(Spend(NOW, 1, hold_id=str(n))) for n in range(MAX_ENTRIES + 50)))
    book.prune()
    assert len(book.state.unwritten) == MAX_ENTRIES
    assert book.spent() == merged(Book(), book).spent() == MAX_ENTRIES + 50


def test_running_sums_equal_sums_made_afresh():
    for seed in range(20):
        chance, book, now, spends = random.Random(seed), Book(), NOW, []
        for _ in range(300):
            now += chance.choice([0, 0.3, 1, 7, 59, 61, -2])
            spends.append((now - chance.choice([0, 0, 30, 4000]), chance.randrange(100)))
            spent(book, *spends[-1])
            for seconds in (60, 3600):
                assert book.spent_within(seconds, now) == sum(c for at, c in spends if at > now // 1 - seconds)
            start = now // 900 * 900
            assert book.spent_in("day", (start, start + 900)) == sum(c for at, c in spends if start <= at < start + 900)
