"""A ledger that is torn, edited, rotated or deleted, or saved by another program."""

import io
import itertools
import json
import os
import shutil
import time
from functools import partial

import pytest

from llm_circuit_breaker import BudgetExceeded, Tier
from llm_circuit_breaker.core.admission import Spent
from llm_circuit_breaker.core.errors import ConfigError
from llm_circuit_breaker.core.events import Reset
from llm_circuit_breaker.core.money import to_nanos
from llm_circuit_breaker.core.trips import Trip
from llm_circuit_breaker.engine.call import Bill
from llm_circuit_breaker.store import ledger as ledger_module
from llm_circuit_breaker.store.journal import encode
from llm_circuit_breaker.store.recount import Recount
from tests.support.engines import admit, settle, spend, total, warnings
from tests.support.proxy import ledger_lines, ledger_total


def line(cost, ts=1_800_000_000, **fields):
    return json.dumps({"ts": ts, "tier": "café", "cost_usd": cost, **fields}, ensure_ascii=False)


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode())


@pytest.fixture
def spent_three(new_engine, clock):
    """An engine that has spent $1 and $2 of $10."""
    engine = new_engine(total_limit_usd=10)
    for cost in (1, 2):
        spend(engine, cost)
        clock.advance(1)
    return engine


@pytest.mark.parametrize(
    "content",
    [
        f"{line(1)}\n{line(2)}\n".encode(),
        f"{line(1)}\n{line(2)}".encode(),
        f"{line(1)}\r\n{line(2)}\r\n".encode("utf-8-sig"),
        f"{line(1)}\r{line(2)}".encode(),
        f"{line(1)}\n{line(2)}\n".encode("cp1252"),
        f"\n  \n {line('1.0')} \n\n\t{line(2, ts='1800000000')}\n\n".encode(),
        f"{line(1, model=7, input_tokens='many')}\n{line(2, tier=None, note=[{}])}\n".encode(),
    ],
    ids=["plain", "no last newline", "BOM and CRLF", "CR", "cp1252", "blanks and quotes", "odd fields"],
)
def test_a_ledger_counts_in_full_however_it_was_saved(new_engine, ledger, content):
    ledger.write_bytes(content)
    engine = new_engine(daily_limit_usd=4)
    assert (total(engine), warnings(engine)) == (3, "")
    spend(engine, 1)
    assert isinstance(admit(engine, 0.01), Spent)
    ledger.with_name("spend.jsonl.db").unlink()
    assert total(new_engine()) == 4


def test_utf16_is_refused_at_start_and_costs_no_answer_later(new_engine, spent_three, ledger):
    ticket = admit(spent_three, 1)
    ledger.write_bytes(ledger.read_text().encode("utf-16"))
    settle(spent_three, ticket, 1)
    assert total(spent_three) == 4
    assert "UTF-16" in warnings(spent_three)
    with pytest.raises(ConfigError, match="UTF-16"):
        new_engine()


@pytest.mark.parametrize(
    "bad",
    [*map(line, [-100, float("nan"), float("-inf"), "NaN", "-5", None, "1,5"]), "rubbish", "[" * 5000, "\0" * 40],
    ids=lambda bad: repr(bad[-20:]),
)
def test_a_bad_line_is_reported_by_number_and_lifts_no_cap(new_engine, ledger, bad):
    ledger.write_text(f"{line(1)}\n\n{bad}\n{line(2)}\n", encoding="utf-8")
    for engine in (new_engine(total_limit_usd=3), new_engine(total_limit_usd=3)):
        assert "line 3" in warnings(engine)
        assert total(engine) == 3
        assert isinstance(admit(engine, 0.01), Spent)
    ledger.write_text(f"{line(1)}\n{line(2)}\n", encoding="utf-8")
    assert "line 3" not in warnings(engine)


def test_a_torn_last_line_is_reported_and_spoils_no_other(new_engine, spent_three, ledger):
    append(ledger, line(5)[:20])
    assert "line 3 (it is cut short)" in warnings(new_engine())
    spend(spent_three, 4)
    assert json.loads(ledger.read_text().splitlines()[3])["cost_usd"] == 4
    assert total(spent_three) == 7
    assert "line 3" in warnings(spent_three)


def test_a_line_that_arrives_in_two_writes_counts_once(spent_three, ledger):
    append(ledger, line(5)[:20])
    assert total(spent_three) == 3
    append(ledger, line(5)[20:] + "\n")
    assert (total(spent_three), warnings(spent_three)) == (8, "")


def replace_with_copy(path):
    shutil.copy(path, path.with_name("copy"))
    path.with_name("copy").replace(path)


def edit_in_place(path, old, new):
    modified = path.stat().st_mtime_ns
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(modified, modified + 10**9))


CHANGES = {
    "renamed": (lambda path: path.rename(path.with_name("spend.1")), 3),
    "deleted": (lambda path: path.unlink(), 3),
    "truncated": (lambda path: path.write_text(""), 3),
    "saved again": (replace_with_copy, 3),
    "first line removed": (lambda path: path.write_text(path.read_text().partition("\n")[2]), 3),
    "cost lowered": (lambda path: edit_in_place(path, ":1.0,", ":0.5,"), 3),
    "cost raised": (lambda path: edit_in_place(path, ":1.0,", ":4.0,"), 6),
    "replaced by a dearer one": (lambda path: path.write_text(line(5) + "\n", encoding="utf-8"), 5),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("restart", [False, True])
def test_a_changed_ledger_lowers_no_total_and_clears_no_trip(new_engine, spent_three, ledger, change, restart):
    action, expected = CHANGES[change]
    spent_three.stop()
    if restart:
        spent_three.close()
    action(ledger)
    engine = new_engine() if restart else spent_three
    assert isinstance(admit(engine, 1), Trip)
    assert "rotated, edited or replaced" in warnings(engine)
    engine.reset()
    spend(engine, 1)
    assert (total(engine), warnings(engine)) == (expected + 1, "")


def test_touching_the_ledger_is_no_change(spent_three, ledger):
    os.utime(ledger, (1, 1))
    assert (total(spent_three), warnings(spent_three)) == (3, "")


@pytest.mark.parametrize("pieces", [1, 2])
def test_a_ledger_that_is_put_back_counts_once(spent_three, ledger, pieces):
    lines = ledger.read_text().splitlines(keepends=True)
    ledger.unlink()
    assert total(spent_three) == 3
    for piece in ["".join(lines)] if pieces == 1 else lines:
        append(ledger, piece)
        assert total(spent_three) == 3


def test_lines_added_just_before_a_rotation_count(spent_three, ledger, clock):
    append(ledger, line(4, clock()) + "\n")
    ledger.rename(ledger.with_name("spend.1"))
    assert total(spent_three) == 7


@pytest.mark.parametrize("change", ["renamed", "deleted"])
@pytest.mark.parametrize("meanwhile", ["tick", "refresh", "close"])
def test_a_line_counts_once_when_the_file_goes_before_it_is_booked(new_engine, spent_three, ledger, change, meanwhile):
    other = new_engine()
    spent_three.write_line(admit(spent_three, 4), Bill(to_nanos(4)))
    CHANGES[change][0](ledger)
    other.refresh()
    getattr(spent_three, meanwhile)()
    spent_three.book_lines()
    assert (total(other), other.book.held) == (7, 0)


@pytest.mark.parametrize("rotated_at", range(8))
@pytest.mark.parametrize("seen_after", range(6))
def test_a_line_counts_once_at_whatever_step_of_its_booking_the_file_is_rotated(
    new_engine, spent_three, ledger, clock, monkeypatch, rotated_at, seen_after
):
    other, ticket, steps = new_engine(), admit(spent_three, 4), itertools.count()
    append(ledger, line(1, clock()) + "\n")  # so that ours has to be read back

    def interrupted(method, *args):
        step = next(steps)
        if step == rotated_at:
            ledger.rename(ledger.with_name("spend.1"))
        if step == rotated_at + seen_after:
            other.refresh()
        return method(*args)

    file = spent_three.state.ledger
    for name in ("size_unless_at", "find", "read", "rotated", "last_lines"):
        monkeypatch.setattr(file, name, partial(interrupted, getattr(file, name)))
    settle(spent_three, ticket, 4)
    assert (total(spent_three), total(other), other.book.held) == (8, 8, 0)


@pytest.mark.parametrize("other_looks", ["before the write", "after the write"])
@pytest.mark.parametrize("change", ["renamed", "deleted"])
def test_a_line_counts_once_when_the_file_goes_while_it_is_written(
    new_engine, spent_three, ledger, monkeypatch, change, other_looks
):
    other, ticket, write = new_engine(), admit(spent_three, 4), os.write

    def write_during_rotation(file, data):
        monkeypatch.setattr(os, "write", write)
        CHANGES[change][0](ledger)
        if other_looks == "before the write":
            other.refresh()
        written = write(file, data)
        other.refresh()
        return written

    monkeypatch.setattr(os, "write", write_during_rotation)
    settle(spent_three, ticket, 4)
    assert total(spent_three) == total(other) == 7
    assert other.book.held == 0


def test_a_line_dated_in_the_future_hides_no_later_spend(spent_three, ledger, clock):
    append(ledger, line(1, clock() + 86_400 * 400) + "\n")
    assert total(spent_three) == 4
    ledger.unlink()
    spent_three.refresh()
    clock.advance(1)
    append(ledger, line(2, clock()) + "\n")
    assert total(spent_three) == 6


def test_clearing_spend_keeps_the_old_ledger_and_calls_in_flight(new_engine, spent_three, ledger):
    ticket = admit(spent_three, 4)
    archive = new_engine().clear_spend()
    assert total(spent_three) == 0
    settle(spent_three, ticket, 4)
    assert (ledger_total(archive), ledger_total(ledger)) == (3, 4)
    assert (total(spent_three), warnings(spent_three)) == (4, "")
    spent_three.close()
    ledger.with_name("spend.jsonl.db").unlink()
    assert total(new_engine()) == 4


def test_a_recount_under_way_does_not_undo_a_reset(new_engine, spent_three, ledger, monkeypatch):
    other, finish = new_engine(), Recount.of_changed_file

    def reset_meanwhile(recount):
        monkeypatch.setattr(Recount, "of_changed_file", finish)
        event = finish(recount)
        other.state.journal.commit([Reset(other.now())])
        return event

    replace_with_copy(ledger)
    monkeypatch.setattr(Recount, "of_changed_file", reset_meanwhile)
    assert total(spent_three) == 3
    assert spent_three.book.spent_within(60, spent_three.now()) == 0


def test_spend_counts_after_a_clearing_made_while_the_clock_ran_ahead(spent_three, ledger, clock):
    clock.advance(86_400)
    spent_three.clear_spend()
    clock.advance(-86_400)
    append(ledger, line(2, clock()) + "\n")
    spend(spent_three, 1)
    assert total(spent_three) == 3
    spent_three.clear_spend()
    assert total(spent_three) == 0


@pytest.fixture
def bytes_read(monkeypatch):
    """Every read of a ledger, by either of the two ways that it is opened."""
    sizes, read = [], os.read

    class Counted(io.FileIO):
        def readinto(self, buffer):
            sizes.append(super().readinto(buffer))
            return sizes[-1]

        def readall(self):
            sizes.append(len(data := super().readall()))
            return data

    def counted_read(file, size):
        sizes.append(len(data := read(file, size)))
        return data

    monkeypatch.setattr(ledger_module, "open", lambda name, _: io.BufferedReader(Counted(name)), raising=False)
    monkeypatch.setattr(os, "read", counted_read)
    return sizes


def test_a_call_reads_no_more_at_a_million_lines_than_at_none(new_breaker, tmp_path, bytes_read):
    tiers = [Tier("own", lambda *_: ("ok", 0.25))]
    big, small = tmp_path / "big.jsonl", tmp_path / "small.jsonl"
    big.write_text((line(0.001, time.time() - 86_400) + "\n") * 1_000_000, encoding="utf-8")
    with new_breaker(tiers, ledger_path=big, total_limit_usd=1000) as first:
        assert first.status()["total_spent_usd"] == 1000
        with pytest.raises(BudgetExceeded):
            first.complete("", "Hi")
    assert sum(bytes_read) >= big.stat().st_size

    read = {}
    for path in (small, big):
        bytes_read.clear()
        with new_breaker(tiers, ledger_path=path, total_limit_usd=2000) as breaker:
            breaker.complete("", "Hi")
            assert sum(bytes_read) < 20_000
            bytes_read.clear()
            for _ in range(50):
                breaker.complete("", "Hi")
            read[path] = sum(bytes_read)
            assert len(encode(breaker._engine.book.state)) < 1000
    assert read[big] == read[small] == 0
    assert len(ledger_lines(small)) == 51
