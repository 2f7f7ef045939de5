"""Holds whose process dies, pauses or sleeps."""

import pytest

from llm_circuit_breaker.engine.leases import BACKGROUND_SECONDS
from tests.support.engines import admit, kill, pass_time, settle, total
from tests.support.proxy import ledger_lines, ledger_total


def test_a_live_call_keeps_its_hold_for_an_hour(new_engine, clock):
    owner, other = new_engine(), new_engine()
    admit(owner, 1)
    for _ in range(900):
        clock.advance(3)
        pass_time(clock, 1, owner, other)
    assert (total(other), other.book.held) == (0, 1e9)


def test_a_dead_process_is_booked_once_within_a_minute(new_engine, clock, ledger):
    dead, *others = (new_engine() for _ in range(3))
    admit(dead, 1, run="night")
    admit(dead, 0)
    kill(dead)
    pass_time(clock, 35, *others)
    (line,) = ledger_lines(ledger)
    assert (line["cost_usd"], line["estimated"], line["run"]) == (0.5, True, "night")
    assert [(total(each), each.book.state.holds, each.book.calls()) for each in others] == [(0.5, {}, 1)] * 2


def test_the_next_process_to_start_books_the_dead(new_engine, clock):
    admit(dead := new_engine(), 1)
    kill(dead)
    clock.advance(31)
    assert total(new_engine()) == 0.5


@pytest.mark.parametrize("jump", [3600, -3600])
def test_a_sleep_or_a_clock_change_kills_nobody_and_spares_no_dead(new_engine, clock, jump):
    live, dead, other = (new_engine() for _ in range(3))
    ticket = admit(live, 1)
    admit(dead, 4)
    kill(dead)
    clock.advance(jump)
    pass_time(clock, 15, other, live)
    assert (total(other), list(other.book.state.holds)) == (2, [ticket.hold.id])


@pytest.mark.parametrize("ticks_first", [False, True])
@pytest.mark.parametrize(("cost", "lines"), [(0.2, [0.5]), (0.5, [0.5]), (0.8, [0.5, 0.3])])
def test_a_paused_process_adds_only_what_its_estimate_lacked(new_engine, clock, ledger, cost, lines, ticks_first):
    paused, other = new_engine(), new_engine()
    ticket = admit(paused, 1)
    pass_time(clock, 35, other)
    if ticks_first:
        paused.tick()
        assert (total(other), other.book.held) == (0.5, 1e9)
        pass_time(clock, 35, other)
        paused.tick()
    settle(paused, ticket, cost)
    assert [line["cost_usd"] for line in ledger_lines(ledger)] == lines
    assert (total(other), other.book.held) == (pytest.approx(ledger_total(ledger)), 0)


def test_an_owner_that_wakes_at_the_last_moment_keeps_its_hold(new_engine, clock, ledger, monkeypatch):
    paused, other = new_engine(), new_engine()
    ticket, exchange = admit(paused, 1), other.state.store.exchange

    def owner_first(record):
        if record is not None:
            paused.tick()
        return exchange(record)

    monkeypatch.setattr(other.state.store, "exchange", owner_first)
    pass_time(clock, 35, other)
    settle(paused, ticket, 0.2)
    assert [line["cost_usd"] for line in ledger_lines(ledger)] == [0.2]


def test_a_background_call_outlives_its_process_and_is_collected_once(new_engine, clock):
    starter, first, second = (new_engine() for _ in range(3))
    starter.leave_running(admit(starter, 1), 7)
    starter.leave_running(admit(starter, 4), 8)
    starter.close()
    pass_time(clock, 60, first, second)
    ticket = first.collect(7)
    assert second.collect(7) is None
    settle(first, ticket, 0.25)
    assert (total(second), second.book.held) == (0.25, 4e9)
    clock.advance(BACKGROUND_SECONDS)
    pass_time(clock, 15, first, second)
    assert (total(second), second.book.held, second.collect(8)) == (2.25, 0, None)
