"""The default store when it is lost, damaged, locked or can't be written."""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from llm_circuit_breaker.core.admission import Spent
from llm_circuit_breaker.core.errors import ConfigError
from llm_circuit_breaker.core.trips import Trip
from llm_circuit_breaker.store import journal, sqlite
from tests.support.engines import admit, settle, spend, total, warnings
from tests.support.proxy import ledger_lines, ledger_total

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and limits")


@pytest.fixture
def database(ledger):
    return ledger.with_name("spend.jsonl.db")


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"rubbish " * 1000),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:1500]),
    "table dropped": lambda path: run_sql(path, "DROP TABLE log"),
    "rows deleted": lambda path: run_sql(path, "DELETE FROM log"),
    "bad record": lambda path: run_sql(path, "UPDATE log SET record = x'c1' WHERE seq = 2"),
    "text for a record": lambda path: run_sql(path, "UPDATE log SET record = 'text' WHERE seq = 2"),
    "bad snapshot": lambda path: run_sql(path, "UPDATE snapshot SET state = x'93'"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_rebuilt_from_the_ledger_and_reported(new_engine, database, damage):
    with closing(new_engine()) as first:
        spend(first, 1)
        spend(first, 2, run="night")
    DAMAGE[damage](database)
    engine = new_engine(daily_limit_usd=3)
    assert "was rebuilt from the ledger" in warnings(engine)
    assert (total(engine), engine.book.spent_by_run("night")) == (3, 2e9)
    assert isinstance(admit(engine, 0.01), Spent)
    assert warnings(new_engine()) == ""


def test_a_first_start_reports_no_loss(new_engine, ledger):
    ledger.write_text('{"ts": 1, "tier": "old", "cost_usd": 1}\n')
    assert warnings(new_engine()) == warnings(new_engine(ledger.with_name("new.jsonl"))) == ""


@posix_only
def test_a_running_process_restores_trips_totals_and_the_holds_of_others(new_engine, ledger, clock):
    first, second = new_engine(), new_engine()
    spend(first, 1)
    ledger.rename(ledger.with_name("rotated"))
    clock.advance(1)
    spend(first, 2)
    ticket = admit(second, 4)
    first.stop()
    for path in ledger.parent.glob("spend.jsonl.db*"):
        path.unlink()
    assert isinstance(admit(first, 1), Trip)
    assert "restored from what this process knew" in warnings(first)
    newcomer = new_engine()
    assert (total(newcomer), newcomer.book.held, admit(newcomer, 1).rule) == (3, 4e9, "stop")
    settle(second, ticket, 4)
    assert (total(newcomer), newcomer.book.held) == (7, 0)


@posix_only
def test_a_deleted_folder_is_made_again_only_for_a_new_line(new_engine, tmp_path):
    engine = new_engine(ledger := tmp_path / "data" / "spend.jsonl")
    spend(engine, 1)
    shutil.rmtree(ledger.parent)
    engine.tick()
    assert not ledger.parent.exists()
    spend(engine, 2)
    engine.tick()
    engine.tick()
    assert (ledger_total(ledger), total(new_engine(ledger))) == (2, 3)


def test_an_idle_process_catches_up_without_a_warning_or_a_write(new_engine, monkeypatch):
    monkeypatch.setattr(journal, "RECORDS_PER_SNAPSHOT", 8)
    idle, busy = new_engine(), new_engine()
    spend(idle, 1)
    for _ in range(30):
        spend(busy, 1)
    assert (total(idle), warnings(idle)) == (31, "")
    assert idle.book.state.records == busy.book.state.records


def test_the_log_stays_short(new_engine, database, monkeypatch):
    monkeypatch.setattr(journal, "RECORDS_PER_SNAPSHOT", 8)
    for _ in range(50):
        with closing(new_engine()) as engine:
            spend(engine, 1)
    with closing(sqlite3.connect(database)) as db:
        assert db.execute("SELECT count(*) FROM log").fetchone()[0] <= 17


def test_a_locked_store_is_waited_for_once(new_engine, database, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    engine, statements = new_engine(total_limit_usd=3), []
    engine.state.store._db.set_trace_callback(statements.append)
    with closing(sqlite3.connect(database, isolation_level=None)) as stuck:
        stuck.execute("BEGIN IMMEDIATE")
        for _ in range(3):
            spend(engine, 1)
            engine.tick()
        assert isinstance(admit(engine, 1), Spent)
        assert "database is locked" in warnings(engine)
        assert (len(statements), engine.state.journal.interruptions) == (1, 0)
    engine.tick()
    assert (total(new_engine()), warnings(engine)) == (3, "")


def test_a_newer_format_is_refused_and_left_alone(new_engine, database):
    new_engine().close()
    run_sql(database, "PRAGMA user_version = 2; DROP TABLE log")
    before = database.read_bytes()
    with pytest.raises(ConfigError, match="newer llm-cb"):
        new_engine()
    assert database.read_bytes() == before


def test_a_path_with_odd_characters_works(new_engine, tmp_path):
    ledger = tmp_path / "é #1 %20" / "spend.jsonl"
    spend(new_engine(ledger), 1)
    assert ledger.with_name("spend.jsonl.db").exists()


def run_script(body, folder):
    """In a process of its own, since it gives up rights. Prints JSON."""
    prelude = """
        import json, os, resource, signal, sys, time
        from llm_circuit_breaker import *
        bought = []
        def call(*_):
            bought.append(1)
            return "paid for", 0.25
        def breaker_here():
            return LLMCircuitBreaker([Tier("own", call, estimate=lambda *_: 0.25)], total_limit_usd=2)
        def outcomes(breaker, count):
            found = []
            for number in range(count):
                try:
                    found.append(breaker.complete("", str(number)).text)
                except LLMCircuitBreakerError as error:
                    found.append(type(error).__name__)
            return found
    """
    script = textwrap.dedent(prelude) + textwrap.dedent(body)
    result = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    return json.loads(result.stdout), result.stderr


@posix_only
@pytest.mark.parametrize("room", [0, 40, 70])
def test_a_full_disk_loses_no_answer_and_the_lines_follow_when_there_is_room(tmp_path, new_engine, room):
    (found, bought, status), log = run_script(
        f"""
        breaker = breaker_here()
        found = outcomes(breaker, 2)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("llm_spend.jsonl") + {room}, usual[1]))
        found += outcomes(breaker, 8)
        print(json.dumps([found, len(bought), breaker.status()]))
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        """,
        tmp_path,
    )
    assert (found, bought) == (["paid for"] * 8 + ["BudgetExceeded"] * 2, 8)
    assert (status["total_spent_usd"], status["store_healthy"]) == (2, False)
    assert "can't be written" in " ".join(status["warnings"])
    assert "can't be written" in log
    ledger = tmp_path / "llm_spend.jsonl"
    assert total(new_engine(ledger, clock=None)) == 2
    assert [line["cost_usd"] for line in ledger_lines(ledger)] == [0.25] * 8


@posix_only
@pytest.mark.parametrize(("before", "expected"), [("nothing", 8), ("spend", 6), ("stop", 0)])
def test_limits_and_trips_hold_in_a_read_only_folder(cleanup, before, expected):
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))  # pytest's are closed to other users
    (found, status), log = run_script(
        f"""
        os.mkdir("warm"), os.chdir("warm")
        with breaker_here() as breaker:  # imports everything while it still may
            outcomes(breaker, 9), breaker.status()
        os.chdir("..")
        if {before != "nothing"}:
            with breaker_here() as breaker:
                outcomes(breaker, 2)
                if {before == "stop"}:
                    breaker.stop()
        for name in [".", *(name for name in os.listdir() if name != "warm")]:
            os.chmod(name, 0o555)
        if os.getuid() == 0:
            os.setuid(65534)
        breaker = breaker_here()
        print(json.dumps([outcomes(breaker, 10), breaker.status()]))
        """,
        folder,
    )
    refusal = "BreakerTripped" if before == "stop" else "BudgetExceeded"
    assert found == ["paid for"] * expected + [refusal] * (10 - expected)
    assert not status["store_healthy"]
    assert (f"lacks {expected} calls" in log) == bool(expected)


@posix_only
def test_forked_children_share_the_cap_and_leave_the_parents_call_alone(tmp_path):
    status, _ = run_script(
        """
        def forking(*_):
            children = []
            for _ in range(4):
                if (child := os.fork()) == 0:
                    breaker.tiers = [Tier("own", call, estimate=lambda *_: 0.25)]
                    outcomes(breaker, 1)
                    breaker.close()
                    os._exit(0)
                children.append(child)
            assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
            return "parent", 0.25
        breaker = breaker_here()
        breaker.tiers = [Tier("forking", forking, estimate=lambda *_: 0.25)]
        assert outcomes(breaker, 1) == ["parent"]
        print(json.dumps(breaker.status()))
        """,
        tmp_path,
    )
    lines = ledger_lines(tmp_path / "llm_spend.jsonl")
    assert (status["total_spent_usd"], status["held_usd"], status["warnings"]) == (1.25, 0, [])
    assert len({line["id"] for line in lines}) == len(lines) == 5


def test_a_call_in_flight_at_exit_is_booked(tmp_path):
    run_script(
        """
        import threading
        started = threading.Event()
        tier = Tier("own", lambda *_: (started.set(), time.sleep(100)), estimate=lambda *_: 0.25)
        threading.Thread(target=LLMCircuitBreaker([tier]).complete, args=("", "Hi"), daemon=True).start()
        print(json.dumps(started.wait(60)))
        """,
        tmp_path,
    )
    (booked,) = ledger_lines(tmp_path / "llm_spend.jsonl")
    assert booked["estimated"]
    assert 0 < ledger_total(tmp_path / "llm_spend.jsonl") <= 0.25


def test_an_interrupt_between_the_store_and_the_book_leaves_them_in_step(new_engine, monkeypatch):
    engine, other = new_engine(), new_engine()
    other.stop()

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(journal, "_apply", interrupted)
        admit(engine, 1)
    assert admit(engine, 1).rule == "stop"
    engine.tick()
    assert (total(other), other.book.held) == (0, 0)


@posix_only
def test_processes_that_start_together_stay_exact_while_files_are_rotated_and_deleted(tmp_path, new_engine):
    run_script(
        """
        import multiprocessing
        def work(ready):
            with LLMCircuitBreaker([Tier("own", call, estimate=lambda *_: 0.25)], total_limit_usd=1e6) as breaker:
                for _ in range(10):
                    ready.wait()
                    assert outcomes(breaker, 40) == ["paid for"] * 40
                ready.wait()
                breaker.status()
        fork = multiprocessing.get_context("fork")
        ready = fork.Barrier(5, timeout=60)
        workers = [fork.Process(target=work, args=(ready,)) for _ in range(4)]
        for worker in workers:
            worker.start()
        for number in range(10):
            ready.wait()
            time.sleep(0.003)
            if number % 3 == 1:
                os.rename("llm_spend.jsonl", f"rotated-{number}")
            elif number % 3 == 2:
                os.unlink("llm_spend.jsonl.db")
        ready.wait()
        for worker in workers:
            worker.join()
            assert worker.exitcode == 0
        print("null")
        """,
        tmp_path,
    )
    engine = new_engine(tmp_path / "llm_spend.jsonl", clock=None)
    assert (total(engine), engine.book.held) == (400, 0)
    assert sum(map(ledger_total, [tmp_path / "llm_spend.jsonl", *tmp_path.glob("rotated-*")])) == 400
