"""Engines driven directly, with no provider: a call is a hold and a bill."""

from llm_circuit_breaker.core.admission import Quote
from llm_circuit_breaker.core.limits import ALL_OFF, Limits
from llm_circuit_breaker.core.money import to_nanos, to_usd
from llm_circuit_breaker.core.trips import Caller
from llm_circuit_breaker.engine.call import Bill, Call, Ticket
from llm_circuit_breaker.engine.config import Config
from llm_circuit_breaker.engine.engine import Engine


def engine_on(ledger, clock=None, store=None, **limits):
    """`store` is a URL or a store. With a fake clock nothing ticks by itself."""
    url = store if isinstance(store, str) else None
    config = Config(Limits(**{**ALL_OFF, "timezone": "UTC", **limits}), store_url=url)
    timing = {} if clock is None else {"clock": clock, "ticks": False}
    return Engine(config, ledger, store=None if url else store, **timing)


def quote_of(usd):
    """Left without a bill, such a call is estimated at half its worst case."""
    return Quote("paid", "model", worst_input=to_nanos(usd), input_cost=to_nanos(usd) // 2, can_lower=False)


def new_call(engine, run=None, conversation=None):
    return Call(Caller(conversation, run), None, engine.now(), lambda: None)


def admit(engine, usd, run=None):
    """The verdict. A ticket counts as sent, and a call that would have to wait leaves the queue."""
    call = new_call(engine, run)
    verdict = engine.admit(call, quote_of(usd))
    if isinstance(verdict, Ticket):
        verdict.sent = True
    else:
        engine.give_up(call)
    return verdict


def settle(engine, ticket, usd):
    engine.settle(ticket, Bill(to_nanos(usd)))


def spend(engine, usd, run=None):
    ticket = admit(engine, usd, run)
    assert isinstance(ticket, Ticket), ticket
    settle(engine, ticket, usd)


def total(engine):
    engine.refresh()
    return to_usd(engine.book.spent())


def warnings(engine):
    engine.refresh()
    return " ".join(engine.problems.messages())


def kill(engine):
    """Leave its files as `kill -9` would: nothing more is written, now or at exit."""
    engine.close = lambda: None
    engine.state.store.close()


def pass_time(clock, seconds, *engines):
    for _ in range(seconds):
        clock.advance(1)
        for engine in engines:
            engine.tick()
            clock.advance(0.001)
