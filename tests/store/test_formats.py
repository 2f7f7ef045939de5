"""Files and keys written by each released format. A fixture is never changed: a new format gets a new folder."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from llm_circuit_breaker.core.events import AnyEvent
from llm_circuit_breaker.core.memory import Action
from llm_circuit_breaker.core.trips import Caller, Trip
from llm_circuit_breaker.store.protocol import FORMAT_VERSION
from tests.support.engines import admit, new_call, quote_of, spend, total, warnings

FIXTURES = Path(__file__).parent / "fixtures"

each_version = pytest.mark.parametrize(
    "folder", [FIXTURES / f"v{n + 1}" for n in range(FORMAT_VERSION)], ids=lambda f: f.name
)


def assert_whole(engine):
    book, state = engine.book, engine.book.state
    assert not re.search("damaged|lost|not available", warnings(engine))
    assert (total(engine), book.spent_by_run("night"), book.held) == (3.75, 1e9, 4e9)
    assert [(trip.rule, trip.tool) for trip in state.past_trips] == [("stop", None), ("no_progress", "ls")]
    assert (state.unmetered_calls, state.notices["tier paid"].value) == (1, "ollama:small")
    assert (state.memory.streaks[1].stale_steps, state.memory.counters[2].count) == (2, 3)
    assert (engine.kept_tokens(3), state.memory.contexts[3].action) == (1234, Action(9, ("ls",)))
    assert isinstance(engine.admit(new_call(engine, conversation="c1"), quote_of(1)), Trip)
    assert engine.collect(8).caller == Caller()
    spend(engine, 1)
    assert total(engine) == 4.75


@each_version
def test_a_ledger_alone(folder, new_engine, ledger):
    shutil.copy(folder / "spend.jsonl", ledger)
    engine = new_engine(total_limit_usd=4)
    assert (total(engine), engine.book.calls()) == (3.5, 3)
    assert admit(engine, 1).budget.key == "total_limit_usd"
    first = engine.state.ledger.last_lines(3)[0]
    assert (first.model, first.input_tokens, first.cache_read_tokens, first.run) == ("model-1", 1000, 600, "night")


@each_version
def test_a_sqlite_store(folder, new_engine, ledger, clock):
    shutil.copy(folder / "spend.jsonl", ledger)
    with closing(sqlite3.connect(f"{ledger}.db")) as db:
        db.executescript((folder / "sqlite.sql").read_text())
    clock.advance(60)
    assert_whole(new_engine(max_stale_steps=5))


@pytest.mark.integration
@each_version
def test_a_redis_store(folder, new_engine, server, clock):
    saved = json.loads((folder / "redis.json").read_text())
    for place, record in saved["log"].items():
        server.client.xadd("{llm-cb}:log", {"r": bytes.fromhex(record)}, place)
    server.client.hset("{llm-cb}:snapshot", mapping={k: bytes.fromhex(v) for k, v in saved["snapshot"].items()})
    clock.advance(60)
    assert_whole(new_engine(store=server.url, max_stale_steps=5))


def test_the_newest_fixture_has_every_kind_of_event():
    """An older process can't read a new kind, so one needs a new format version."""
    log = json.loads((FIXTURES / f"v{FORMAT_VERSION}" / "redis.json").read_text())["log"]
    records = (msgspec.msgpack.decode(bytes.fromhex(record), type=list[AnyEvent]) for record in log.values() if record)
    assert {type(event) for record in records for event in record} == set(get_args(AnyEvent))
