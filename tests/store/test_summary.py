import os
import random
from collections import Counter

import pytest

from llm_circuit_breaker.core.limits import Calendar
from llm_circuit_breaker.store import summary as module
from llm_circuit_breaker.store.ledger import Ledger
from llm_circuit_breaker.store.summary import Summary
from tests.support.ledgers import append_lines

NOW = 1_800_000_000


@pytest.fixture(autouse=True)
def always_cache(monkeypatch):
    monkeypatch.setattr(module, "_WORTH_CACHING", 1)


def read(ledger, zone="UTC", progress=None):
    summary = Summary(Ledger(ledger), Calendar(zone))
    summary.refresh(NOW, progress)
    return summary


def costs(summary, by):
    return {name: sums.cost / 1e9 for name, sums in summary.grouped(by).items()}


@pytest.mark.parametrize("seed", range(10))
def test_sums_match_the_lines_through_appends_rotations_and_changes_of_zone(ledger, seed):
    rng, lines = random.Random(seed), []
    for _ in range(25):
        if rng.random() < 0.15:
            ledger.unlink(missing_ok=True)
            lines = []
        if rng.random() < 0.1:
            ledger.with_name("spend.jsonl.summary").write_bytes(rng.randbytes(20))
        new = [(NOW - rng.uniform(0, 3e5), rng.choice("abc"), rng.randrange(9)) for _ in range(rng.randrange(8))]
        append_lines(ledger, *new)
        lines += new
        zone = rng.choice(["UTC", "UTC", "Asia/Kathmandu"])
        tiers, days, minutes = Counter(), Counter(), Counter()
        for ts, tier, cost in lines:
            tiers[tier] += cost
            days[str(Calendar(zone).local(ts).date())] += cost
            if ts >= NOW - 25 * 3600:
                minutes[ts // 60] += cost
        summary = read(ledger, zone)
        assert (costs(summary, "tier"), costs(summary, "day")) == (tiers, days)
        assert {minute: sums.cost / 1e9 for minute, sums in summary.minutes.items()} == minutes


def test_only_new_lines_are_read(ledger):
    append_lines(ledger, *[(NOW, "a", 1)] * 100)
    read(ledger)
    size, asked = ledger.stat().st_size, []
    append_lines(ledger, (NOW, "a", 1))
    assert costs(read(ledger, progress=lambda _, total: asked.append(total)), "tier") == {"a": 101}
    assert asked == [ledger.stat().st_size - size]


def test_an_edit_that_keeps_the_size_is_seen(ledger):
    append_lines(ledger, (NOW, "a", 1), *[(NOW, "b", 1)] * 10)
    read(ledger)
    ledger.write_text(ledger.read_text().replace('"a", "cost_usd": 1', '"a", "cost_usd": 7'))
    os.utime(ledger, (NOW, NOW))
    assert costs(read(ledger), "tier") == {"b": 10, "a": 7}
