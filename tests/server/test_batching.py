import asyncio
from contextlib import closing

import pytest

from llm_circuit_breaker.engine.call import Bill
from llm_circuit_breaker.server.batching import Batcher
from tests.support.engines import admit, engine_on, spend, total


@pytest.fixture
def engines(cleanup, ledger, clock):
    return [cleanup.enter_context(closing(engine_on(ledger, clock, total_limit_usd=1))) for _ in range(2)]


async def test_holds_are_in_the_store_before_any_caller_resumes(engines):
    ours, other = engines
    batcher = Batcher(ours)
    first, *_ = [batcher.submit(admit, (ours, 0.01)) for _ in range(10)]
    await first
    other.refresh()
    assert len(other.book.state.holds) == 10


async def test_jobs_run_in_order_even_if_cancelled_or_after_a_failure(engines):
    batcher, done = Batcher(engines[0]), []
    failing = batcher.submit(int, ("not a number",))
    futures = [batcher.submit(done.append, (number,)) for number in range(200)]
    futures[0].cancel()
    await futures[-1]
    assert done == list(range(200))
    assert isinstance(failing.exception(), ValueError)


def test_a_line_is_heard_of_and_counted_before_the_store_is_told(engines):
    (ours, other), heard = engines, []
    ours.on_line.append(heard.append)
    ours.write_line(admit(ours, 0.3), Bill(200_000_000))
    assert ([line.cost_usd for line in heard], total(other), other.book.held) == ([0.2], 0.2, 0)
    ours.book_lines()
    assert (len(heard), total(ours)) == (1, 0.2)


async def test_a_group_that_is_lost_is_given_to_the_store_again(engines):
    ours, other = engines
    spend(ours, 0.1)
    batcher = Batcher(ours)
    jobs = [(spend, (ours, 0.2)), (admit, (ours, 0.3)), (ours.state.store.close, ())]
    await asyncio.gather(*(batcher.submit(*job) for job in jobs))
    assert (total(other), other.book.held) == (pytest.approx(0.3), 300_000_000)
