"""Several engines on one store, driven at random and judged by a bill that is kept outside them."""

import os
import random
import shutil
from collections import Counter
from dataclasses import dataclass, field

import msgspec
import pytest

from llm_circuit_breaker.core.money import to_nanos
from llm_circuit_breaker.engine.call import Bill, Ticket
from llm_circuit_breaker.engine.gate import Queued
from llm_circuit_breaker.store import journal
from llm_circuit_breaker.store.protocol import LostPlace, StoreError
from tests.support.engines import engine_on, kill, new_call, pass_time, quote_of
from tests.support.proxy import ledger_lines

SEEDS = range(int(os.environ.get("LLM_CB_TEST_SEEDS", 20)))


@dataclass
class Log:
    """A store's contents. Places are never used twice, as in Redis."""

    records: list = field(default_factory=list)
    snapshot: tuple = (None, None)


class Server:
    def __init__(self):
        self.log = Log()

    def append(self, record):
        self.log.records.append((place := object(), record))
        return place

    def after(self, place):
        places = [each for each, _ in self.log.records]
        if place not in places:
            raise LostPlace
        return places[-1], [record for _, record in self.log.records[places.index(place) + 1 :]]


class Killed(BaseException):
    pass


class FaultyStore:
    """`before_exchange` runs once, just before the next append: another process's turn, or a fault."""

    description, clock_offset, was_damaged = "the test's", 0.0, False

    def __init__(self, server, remote):
        self.server, self.remote = server, remote
        self.up, self.place, self.before_append, self.lose_reply = True, None, None, False

    def load(self):
        self._require_up()
        if not self.server.log.records:
            self.server.log.snapshot = (self.server.append(b""), None)
        place, state = self.server.log.snapshot
        self.place, records = self.server.after(place)
        return state, records

    def exchange(self, record):
        self._require_up()
        if record is not None and self.before_append is not None:
            action, self.before_append = self.before_append, None
            action()
        self.place, missed = self.server.after(self.place)
        if record is not None:
            self.place = self.server.append(record)
            if self.lose_reply:
                self.lose_reply = False
                raise StoreError("timed out")
        return missed

    def compact(self, snapshot):
        log = self.server.log
        places = [place for place, _ in log.records]
        if places.index(log.snapshot[0]) < places.index(self.place):
            del log.records[: places.index(log.snapshot[0])]
            log.snapshot = (self.place, snapshot)

    def reachable(self):
        return self.up

    def discard(self):
        raise AssertionError("nothing here is damaged")

    def close(self):
        self.place = None

    def _require_up(self):
        if not self.up:
            raise StoreError("down")


class World:
    """Three processes. `machines` ledgers lie in a folder each."""

    def __init__(self, seed, folder, clock, machines, *, sqlite=False, **limits):
        self.random, self.clock, self.limits = random.Random(seed), clock, limits
        self.server, self.backup = None if sqlite else Server(), None
        self.ledgers = [folder / f"machine-{n % machines}" / "spend.jsonl" for n in range(3)]
        self.remote = machines > 1
        self.engines = [self._start(n) for n in range(3)]
        self.flying, self.waiting = [[], [], []], [[], [], []]
        self.busy, self.weights = set(), None
        self.bill = Counter()  # by run
        self.billed_ids, self.lost_ids = [], []

    def _start(self, n):
        store = self.server and FaultyStore(self.server, self.remote)
        return engine_on(self.ledgers[n], self.clock, store, **self.limits)

    def run(self, steps, weights, check=lambda: None):
        self.weights = weights
        for _ in range(steps):
            self.step(weights)
            check()
        self.weights = None

    def step(self, weights):
        free = [n for n in range(3) if n not in self.busy]
        n = self.random.choice(free)
        (action,) = self.random.choices(list(weights), list(weights.values()))
        self.clock.advance(0.001)
        self.busy.add(n)
        store = self.engines[n].state.store
        if self.server and len(free) > 1 and self.random.random() < 0.3:
            store.before_append = lambda: self.step(CALLS)
        getattr(self, action)(n, self.engines[n])
        store.before_append = None
        self.busy.remove(n)

    def finish(self):
        for n, engine in enumerate(self.engines):
            engine.state.store.up, engine.state.store.lose_reply = True, False
            engine.state.ledger.__dict__.pop("append", None)
            while self.flying[n]:
                self.settle(n, engine)
            for call, _ in self.waiting[n]:
                engine.give_up(call)
        pass_time(self.clock, 45, *self.engines)

    def lines(self):
        files = {path for ledger in self.ledgers for path in ledger.parent.glob("spend.jsonl*")}
        return [
            line
            for path in files
            if path.suffix[1:2].isdigit() or path.suffix == ".jsonl"
            for line in ledger_lines(path)
        ]

    def _charge(self, ticket, cost):
        self.bill[ticket.hold.run] += cost
        self.billed_ids.append(ticket.hold.id)

    def _take(self, n):
        return self.flying[n].pop(self.random.randrange(len(self.flying[n]))) if self.flying[n] else None

    # A call's life

    def admit(self, n, engine):
        if self.waiting[n] and self.random.random() < 0.7:
            call, quote = self.waiting[n].pop(0)
        else:
            call, quote = (
                new_call(engine, self.random.choice([None, "a", "b"])),
                quote_of(self.random.randint(2, 20) / 100),
            )
        verdict = engine.admit(call, quote)
        if isinstance(verdict, Ticket):
            verdict.sent = True
            self.flying[n].append(verdict)
        elif isinstance(verdict, Queued):
            self.waiting[n].insert(0, (call, quote))

    def settle(self, n, engine):
        if ticket := self._take(n):
            cost = self.random.choice([ticket.hold.amount, self.random.randrange(ticket.hold.amount)])
            self._charge(ticket, cost)
            if self.weights and len(self.busy) == 1 and self.random.random() < 0.3:
                engine.write_line(ticket, Bill(cost))  # as the proxy does, with anything at all before the booking
                self.step(self.weights)
                engine.book_lines()
            engine.settle(ticket, Bill(cost))
            engine.settle(ticket, Bill(cost))
            engine.abandon(ticket)

    def fail(self, n, engine):
        if ticket := self._take(n):
            ticket.sent = False
            engine.abandon(ticket)

    def cancel(self, n, engine):
        if self.waiting[n]:
            engine.give_up(self.waiting[n].pop()[0])
        elif ticket := self._take(n):
            self._charge(ticket, ticket.hold.input_cost)
            engine.abandon(ticket)

    def wait(self, n, engine):
        engine.state.store.before_append = None
        for store in (each.state.store for each in self.engines):
            if not getattr(store, "up", True) and self.clock() - store.down_since > 15:
                store.up = True  # before its lease runs out, which has tests of its own
        pass_time(self.clock, self.random.randint(1, 4), *self.engines)

    def restart(self, n, engine):
        for ticket in self.flying[n]:
            self._charge(ticket, ticket.hold.input_cost)
        engine.state.ledger.__dict__.pop("append", None)
        engine.close()
        self.flying[n], self.waiting[n], self.engines[n] = [], [], self._start(n)

    def reset(self, n, engine):
        self.random.choice([engine.stop, engine.reset, engine.reset])()
        engine.reset()

    # Faults

    def crash(self, n, engine):
        """Between the ledger and the store, if it has a call to settle."""
        if ticket := self._take(n):
            engine.state.store.before_append = None
            append = engine.state.ledger.append

            def append_and_die(*arguments):
                append(*arguments)
                raise Killed

            engine.state.ledger.append = append_and_die
            self._charge(ticket, 1234)
            with pytest.raises(Killed):
                engine.settle(ticket, Bill(1234))
        kill(engine)
        for ticket in self.flying[n]:
            self.bill[ticket.hold.run] += ticket.hold.input_cost
            self.lost_ids.append(f"{ticket.hold.id}-lapsed")
        self.flying[n], self.waiting[n], self.engines[n] = [], [], self._start(n)

    def rotate(self, n, engine):
        """Each process looks at its ledger every second, and the file changes less often than that."""
        self.wait(n, engine)
        if self.ledgers[n].exists():
            self.ledgers[n].rename(self.ledgers[n].with_name(f"spend.jsonl.{round(self.clock.now * 1000)}"))

    def rewrite(self, n, engine):
        """As an editor saves it."""
        self.wait(n, engine)
        if self.ledgers[n].exists():
            shutil.copy(self.ledgers[n], copy := self.ledgers[n].with_name("copy"))
            copy.replace(self.ledgers[n])

    def outage(self, n, engine):
        store = engine.state.store
        if engine.state.journal.healthy and store.up:
            store.up, store.down_since = False, self.clock()
        else:
            store.up = True

    def lose_reply(self, n, engine):
        engine.state.store.lose_reply = True

    def fill_disk(self, n, engine):
        def full(*_):
            raise OSError(28, "No space left on device")

        if engine.state.ledger.__dict__.pop("append", None) is None:
            engine.state.ledger.append = full

    def empty(self, n, engine):
        if self.server:
            self.server.log = Log()
        else:
            self.ledgers[n].with_name("spend.jsonl.db").unlink(missing_ok=True)

    def roll_back(self, n, engine):
        log = self.server.log
        if self.backup is None:
            self.backup = Log(list(log.records), log.snapshot)
        else:
            self.server.log, self.backup = self.backup, None


CALLS = {"admit": 40, "settle": 25, "fail": 5, "cancel": 5}
QUIET = {**CALLS, "wait": 4, "reset": 1}
LOSSES = {"empty": 1, "rotate": 1, "rewrite": 1, "fill_disk": 1}
OUTAGES = {"outage": 3, "lose_reply": 1}
ROLLBACKS = {"roll_back": 2}


@pytest.fixture(autouse=True)
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(journal, "RECORDS_PER_SNAPSHOT", 16)


@pytest.fixture
def new_world(tmp_path, clock, cleanup):
    def make(seed, machines, **options):
        world = World(seed, tmp_path, clock, machines, **options)
        cleanup.callback(lambda: [kill(engine) for engine in world.engines])
        return world

    return make


def assert_settled(world):
    world.finish()
    lines = world.lines()
    first = world.engines[0].book
    for engine in world.engines:
        engine.refresh()
        book, now = engine.book, world.clock()
        assert engine.state.journal.healthy
        assert (book.state.holds, book.held, book.likely, engine.waiting) == ({}, 0, 0, 0)
        assert book.spent() == book.spent_in("day", engine.rules.calendar.day(now)) == world.bill.total()
        assert {run: book.spent_by_run(run) for run in "ab"} == {run: world.bill[run] for run in "ab"}
        assert book.calls() == len(world.billed_ids) + len(world.lost_ids)
        assert msgspec.to_builtins(book.state) == msgspec.to_builtins(first.state)
    ids = Counter(line["id"] for line in lines)
    assert set(ids.values()) <= {1}
    assert {*world.billed_ids, *world.lost_ids} <= set(ids)
    return lines


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["sqlite", "one ledger", "three ledgers"])
def test_spend_never_passes_the_cap_and_each_hold_ends_once(new_world, seed, kind):
    machines = 3 if kind == "three ledgers" else 1
    world = new_world(seed, machines, sqlite=kind == "sqlite", daily_limit_usd=1.5, run_limit_usd=0.6)

    def within_the_limits():
        at_risk = Counter(world.bill)
        for tickets in world.flying:
            for ticket in tickets:
                at_risk[ticket.hold.run] += ticket.hold.amount
        assert at_risk.total() <= to_nanos(1.5)
        assert max(at_risk["a"], at_risk["b"]) <= to_nanos(0.6)

    faults = {"crash": 0.5, "rotate": 1, "rewrite": 1} if machines == 1 else {"rotate": 1}
    world.run(400, {**QUIET, "restart": 1, **faults}, within_the_limits)
    lines = assert_settled(world)
    assert sum(to_nanos(line["cost_usd"]) for line in lines) == world.bill.total() > to_nanos(1)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("machines", [1, 2, 3])
@pytest.mark.parametrize("faults", [OUTAGES, ROLLBACKS], ids=["outages", "rollbacks"])
def test_totals_are_exact_after_faults(new_world, seed, machines, faults):
    world = new_world(seed, machines)
    world.run(300, {**QUIET, **LOSSES, **faults})
    assert_settled(world)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("machines", [1, 3])
def test_totals_are_never_too_low_with_every_fault_at_once(new_world, seed, machines):
    """A rollback can bring back the hold of a call that has ended. If its owner is cut off, it gets an estimate."""
    world = new_world(seed, machines)
    world.run(300, {**QUIET, **LOSSES, **OUTAGES, **ROLLBACKS})
    world.finish()
    for engine in world.engines:
        assert engine.book.spent() >= world.bill.total()
        assert engine.book.state.holds == {}


@pytest.mark.parametrize("seed", SEEDS)
def test_totals_are_exact_when_the_sqlite_file_keeps_vanishing(new_world, seed):
    world = new_world(seed, 1, sqlite=True)
    world.run(200, {**QUIET, **LOSSES})
    assert_settled(world)
