"""Several machines on a real server, and what happens when it fails."""

import asyncio
import secrets
import shutil
import tempfile
import threading
import time
from contextlib import closing

import aiohttp
import pytest

from llm_circuit_breaker.core.admission import Spent
from llm_circuit_breaker.core.errors import ConfigError
from llm_circuit_breaker.core.trips import Trip
from llm_circuit_breaker.store import journal, last_known
from llm_circuit_breaker.store import redis as redis_store
from tests.support.background import eventually
from tests.support.engines import admit, kill, pass_time, settle, spend, total, warnings
from tests.support.proxy import ledger_lines, ledger_total, run_cli
from tests.support.redis_servers import RedisServer, redis_cluster, tls_server
from tests.support.replies import Answer
from tests.test_hard_cap import fire

pytestmark = pytest.mark.integration

LOG, SNAPSHOT = "{llm-cb}:log", "{llm-cb}:snapshot"


@pytest.fixture
def machine(server, new_engine, tmp_path, clock):
    """An engine with a ledger of its own. Its clock is the server's, plus what the fake one has advanced."""
    start = clock()

    def make(name, **options):
        options = {"store": server.url, "clock": lambda: time.time() + clock() - start, **options}
        return new_engine(tmp_path / name / "spend.jsonl", **options)

    return make


def healthy(engine):
    return engine.state.journal.healthy


@pytest.mark.parametrize("kind", ["server", "cluster"])
async def test_three_proxies_share_one_cap_and_one_trip(request, kind, start_proxy, provider, local, tmp_path):
    nodes = request.getfixturevalue(kind)
    urls = [node.url for node in nodes] if kind == "cluster" else [nodes.url] * 3
    provider.answer, budget = Answer(delay=0.05), secrets.token_hex(4)
    limits = {"daily_limit_usd": 1, "max_spend_per_hour_usd": 1.5}
    proxies = [
        start_proxy(
            local=local, limits=limits, process=True, ledger=tmp_path / f"{n}.jsonl", store_url=f"{url}?budget={budget}"
        )
        for n, url in enumerate(urls)
    ]
    replies = await fire([proxy.url for proxy in proxies], 200)
    assert {status for status, _ in replies} == {200}
    assert 0.90 <= provider.bill <= 1.00
    assert sum(ledger_total(proxy.ledger) for proxy in proxies) == pytest.approx(provider.bill)
    for status in (proxy.status() for proxy in proxies):
        assert (status["spend_today"], status["held_usd"]) == (pytest.approx(provider.bill), 0)
        assert (status["store_healthy"], status["warnings"]) == (True, [])

    proxies[0].http.post(f"{proxies[0].admin_url}/api/stop")
    assert [proxy.ask().json()["error"]["type"] for proxy in proxies] == ["circuit_breaker_active"] * 3
    proxies[1].reset()
    assert [proxy.ask().status_code for proxy in proxies] == [200] * 3


def test_loop_memory_is_shared(server, start_proxy, tmp_path):
    limits = {"max_consecutive_identical_prompts": 4}
    proxies = [start_proxy(limits=limits, ledger=tmp_path / f"{n}.jsonl", store_url=server.url) for n in range(3)]
    assert [proxies[n % 3].ask().status_code for n in range(7)] == [200] * 4 + [402] * 3


def test_named_budgets_on_one_server_stay_apart(server, machine):
    red, blue = (machine(name, store=f"{server.url}?budget={name}") for name in ("red", "blue"))
    spend(red, 1)
    red.stop()
    spend(blue, 2)
    assert (total(red), total(blue)) == (1, 2)


def test_a_call_takes_two_requests(server, machine):
    engine = machine("a")
    spend(engine, 1)
    server.client.config_resetstat()
    for _ in range(10):
        spend(engine, 1)
    stats = server.client.info("commandstats")
    assert stats["cmdstat_evalsha"]["calls"] == 20
    assert not any(name.startswith("cmdstat_script") or name == "cmdstat_eval" for name in stats)


def test_machines_whose_clocks_differ_agree_on_windows_and_leases(machine, monkeypatch):
    right = machine("right", max_spend_per_minute_usd=2)
    spend(right, 1)
    in_flight = admit(right, 0.1)
    real = time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: real() + 2 * 86_400)
        ahead = machine("ahead", max_spend_per_minute_usd=2)
        assert list(ahead.book.state.holds) == [in_flight.hold.id]
        spend(ahead, 0.5)
        assert ahead.book.spent_within(60, ahead.now()) == 1_500_000_000
    settle(right, in_flight, 0.5)
    assert admit(right, 0.1).rule == "minute"


@pytest.mark.parametrize("comes_back", ["as it was", "rolled back", "empty"])
def test_spend_during_an_outage_counts_once(server, machine, comes_back):
    a, b = machine("a", total_limit_usd=10), machine("b", total_limit_usd=10)
    spend(a, 1)
    if comes_back == "rolled back":
        server.client.save()
    spend(b, 2)
    across = admit(a, 1)
    if comes_back == "as it was":
        server.client.save()
    server.kill()
    settle(a, across, 1)
    spend(b, 4)
    assert isinstance(admit(b, 3.5), Spent)
    assert (total(a), total(b)) == (4, 7)
    assert "is not available" in warnings(a)

    server.start()
    a.tick()
    b.tick()
    assert total(a) == total(b) == total(machine("c")) == 8
    assert a.book.held == 0
    assert "is not available" not in warnings(a)
    assert ("was lost" in warnings(a)) == (comes_back != "as it was")


def test_an_outage_at_start_keeps_the_last_known_totals_and_trips(server, machine):
    a, b = machine("a"), machine("b")
    spend(b, 2)
    b.stop()
    a.refresh()
    a.close()
    server.kill()
    restarted = machine("a")
    assert total(restarted) == 2
    assert isinstance(admit(restarted, 1), Trip)
    server.start()
    restarted.tick()
    newcomer = machine("c")
    assert (total(newcomer), admit(newcomer, 1).rule) == (2, "stop")


def test_a_server_that_was_never_there_is_not_reported_lost(server, machine):
    server.kill()
    engine = machine("a")
    spend(engine, 1)
    server.start()
    engine.tick()
    assert (total(machine("b")), warnings(engine)) == (1, "")


def test_a_breaker_that_makes_no_more_calls_sends_what_it_owes(server, machine):
    server.kill()
    brief, idle = machine("brief"), machine("idle", clock=None)
    spend(brief, 1)
    idle.stop()
    server.start()
    brief.close()
    assert total(watcher := machine("watcher")) == 1
    eventually(lambda: healthy(idle))
    assert admit(watcher, 1).rule == "stop"


@pytest.mark.parametrize(
    "damage",
    [
        [("DEL", LOG)],
        [("DEL", SNAPSHOT)],
        [("SET", LOG, "text")],
        [("SET", SNAPSHOT, "text")],
        [("HSET", SNAPSHOT, "place", "nowhere")],
        [("HSET", SNAPSHOT, "version", "x")],
        [("HSET", SNAPSHOT, "state", "rubbish")],
        [("XADD", LOG, "*", "r", "rubbish")],
        [("SCRIPT", "FLUSH"), ("FLUSHALL",)],
    ],
    ids=str,
)
@pytest.mark.parametrize("first_to_look", ["old", "new"])
def test_damaged_keys_heal(server, machine, monkeypatch, damage, first_to_look):
    monkeypatch.setattr(journal, "RECORDS_PER_SNAPSHOT", 4)
    old = machine("old")
    for _ in range(5):
        spend(old, 1)
    for command in damage:
        server.client.execute_command(*command)
    if first_to_look == "old":
        old.tick()
    new = machine("new")
    spend(new, 1)
    spend(old, 1)
    assert total(new) == total(old) == 7
    assert healthy(old) and healthy(new)


@pytest.mark.parametrize(
    ("fault", "cure", "cause"),
    [
        (("CONFIG", "SET", "maxmemory", 1), ("CONFIG", "SET", "maxmemory", 0), "maxmemory"),
        (("CONFIG", "SET", "min-replicas-to-write", 1), ("CONFIG", "SET", "min-replicas-to-write", 0), "replicas"),
        (("REPLICAOF", "127.0.0.1", 0), ("REPLICAOF", "NO", "ONE"), "read only"),
    ],
)
def test_a_server_that_takes_no_writes_is_an_outage(server, machine, fault, cure, cause):
    engine = machine("a", total_limit_usd=2)
    spend(engine, 1)
    server.client.execute_command(*fault)
    spend(engine, 1)
    engine.tick()
    assert cause in warnings(engine)
    assert isinstance(admit(engine, 1), Spent)
    server.client.execute_command(*cure)
    engine.tick()
    assert total(machine("b")) == 2


def test_a_hung_server_is_asked_once_and_a_late_hold_is_released(server, machine, monkeypatch, clock):
    monkeypatch.setattr(redis_store, "TIMEOUT_SECONDS", 1)
    engine = machine("a")
    spend(engine, 1)
    server.client.config_resetstat()
    with server.hung():
        for _ in range(20):
            spend(engine, 1)
    eventually(lambda: server.client.info("commandstats").get("cmdstat_xadd"))
    assert server.client.info("commandstats")["cmdstat_evalsha"]["calls"] == 1
    other = machine("b")
    assert other.book.held > 0
    pass_time(clock, 45, engine, other)
    assert (total(other), other.book.held) == (21, 0)


async def test_the_event_loop_never_takes_the_engine_lock(server, start_proxy, provider, local):
    """Whoever holds it may be waiting for the network."""

    class Watched:
        def __init__(self, lock):
            self.lock, self.threads = lock, set()

        def __enter__(self):
            self.threads.add(threading.current_thread())
            self.lock.acquire()

        def __exit__(self, *_):
            self.lock.release()

    proxy = start_proxy(local=local, limits={"daily_limit_usd": 0.5}, store_url=server.url)
    watched = proxy.engine.lock = Watched(proxy.engine.lock)
    provider.answer = Answer(delay=5)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(fire([proxy.url], 2), 0.5)
    provider.answer = Answer()
    await fire([proxy.url], 30, stream=True)
    async with aiohttp.ClientSession(proxy.admin_url) as admin:
        for method, path in [
            ("GET", "/api/status"),
            ("GET", "/metrics"),
            ("POST", "/api/stop"),
            ("POST", "/api/reset"),
        ]:
            await (await admin.request(method, path)).read()
    proxy.engine.lock = watched.lock
    assert watched.threads
    assert proxy.background.run(current_thread()) not in watched.threads


async def current_thread():
    return threading.current_thread()


def test_a_machine_cut_off_past_its_lease_counts_its_real_cost_once(machine, clock):
    cut_off, other = machine("a"), machine("b")
    ended_meanwhile, ended_later = admit(cut_off, 1), admit(cut_off, 1)
    pass_time(clock, 45, other)
    assert (total(other), other.book.held) == (1, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cut_off.state.store, "_run", unreachable)
        settle(cut_off, ended_meanwhile, 0.1)
    cut_off.tick()
    settle(cut_off, ended_later, 0.2)
    assert total(cut_off) == total(other) == 0.3
    assert other.book.calls() == 2


def unreachable(*_):
    raise redis_store.StoreError("no route")


def test_a_line_that_a_dead_machine_never_booked_replaces_its_estimate(machine, clock):
    dying, other = machine("a"), machine("b")
    ticket = admit(dying, 1)
    dying.state.store._run = unreachable
    settle(dying, ticket, 0.1)
    kill(dying)
    pass_time(clock, 45, other)
    assert total(other) == 0.5
    assert total(machine("a")) == total(other) == 0.1


@pytest.mark.parametrize("side_file", ["kept", "lost"])
def test_a_ledger_counts_once_under_a_new_host_name(machine, monkeypatch, tmp_path, side_file):
    before = machine("a")
    spend(before, 1)
    if side_file == "lost":
        (tmp_path / "a" / "spend.jsonl.shared").unlink()
    monkeypatch.setattr(last_known.socket, "gethostname", lambda: "another-container")
    after = machine("a")
    spend(after, 1)
    spend(before, 1)
    assert total(after) == total(before) == 3


def test_a_copied_folder_counts_its_past_once_and_its_future_apart(machine, tmp_path):
    original = machine("a")
    spend(original, 1)
    original.tick()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    spend(original, 2)
    copy = machine("b")
    spend(copy, 4)
    spend(original, 8)
    ledger = tmp_path / "b" / "spend.jsonl"
    ledger.write_bytes(ledger.read_bytes().replace(b"\n", b"\r\n"))
    assert total(copy) == total(original) == 15


def test_clearing_spend_reaches_a_machine_that_was_away(server, machine, tmp_path):
    a, b = machine("a"), machine("b")
    spend(a, 1)
    spend(b, 2)
    b.close()
    a.clear_spend()
    spend(a, 4)
    assert total(machine("b")) == 4
    server.client.flushall()
    first_back = machine("b")
    assert total(a) == total(first_back) == 4
    assert len(ledger_lines(tmp_path / "b" / "spend.jsonl")) == 1


def test_a_newer_format_is_refused_and_left_alone(server, machine):
    running = machine("a")
    spend(running, 1)
    server.client.hset(SNAPSHOT, "version", 2)
    server.client.xadd(LOG, {"r": "an event of the future"})
    before = server.client.xrange(LOG)
    with pytest.raises(ConfigError, match="newer llm-cb"):
        machine("b")
    spend(running, 1)
    running.tick()
    assert "newer llm-cb" in warnings(running)
    assert server.client.xrange(LOG) == before


def test_a_wrong_password_is_one_clear_error(server, machine, tmp_path):
    server.client.config_set("requirepass", "right/one")
    address = f"127.0.0.1:{server.port}"
    engine = machine("a", store=f"redis://:right%2Fone@{address}")
    assert (healthy(engine), engine.state.store.description) == (True, f"redis://{address}")
    assert b"right" not in (tmp_path / "a" / "spend.jsonl.shared").read_bytes()
    for url in (f"redis://{address}", f"redis://nobody:hunter2@{address}", f"redis://{address}?password=hunter2"):
        with pytest.raises(ConfigError, match="refused the user name or password") as error:
            machine("b", store=url)
        assert "hunter2" not in str(error.value)


def test_a_user_limited_to_our_keys_is_enough(server, machine):
    rules = "on >secret ~{llm-cb}:* +@all -@dangerous"
    server.client.execute_command("ACL", "SETUSER", "breaker", *rules.split())
    spend(machine("a", store=server.url.replace("//", "//breaker:secret@")), 1)
    assert total(machine("b")) == 1


def test_an_untrusted_certificate_is_not_accepted(new_engine, tmp_path):
    server, url, _ = tls_server(tmp_path)
    with closing(server):
        assert "certificate verify failed" in warnings(new_engine(store=url))
        assert server.client.keys() == []


def test_a_unix_socket_works(new_engine, tmp_path, cleanup):
    socket = cleanup.enter_context(tempfile.TemporaryDirectory()) + "/redis"  # pytest's paths are too long for one
    server = cleanup.enter_context(closing(RedisServer(tmp_path, "--unixsocket", socket)))
    spend(new_engine(store=f"unix://{socket}"), 1)
    assert server.client.xlen(LOG) == 3


@pytest.mark.parametrize("command", ["stop", "reset"])
def test_commands_fail_plainly_when_the_store_is_away(server, tmp_path, command):
    config = tmp_path / "config.yaml"
    config.write_text(f"store_url: {server.url}\nledger_path: spend.jsonl\n")
    server.client.config_set("maxmemory", 1)
    full = run_cli(command, "--config", config)
    server.kill()
    for result in (full, run_cli(command, "--config", config)):
        assert (result.returncode, result.stdout) == (2, "")
        assert "The store redis://" in result.stderr
        assert "Traceback" not in result.stderr


def test_a_cluster_slot_may_move_and_its_node_may_fail(machine, tmp_path):
    with redis_cluster(tmp_path) as nodes:
        engines = [machine(name, store=node.url) for name, node in zip("abc", nodes, strict=True)]
        for engine in engines:
            spend(engine, 1)
        (source,) = (node for node in nodes if node.client.dbsize())
        target = next(node for node in nodes if node is not source)
        slot = source.client.execute_command("CLUSTER", "KEYSLOT", LOG)
        source_id, target_id = (node.client.execute_command("CLUSTER", "MYID") for node in (source, target))
        target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        source.client.migrate("127.0.0.1", target.port, [LOG, SNAPSHOT], 0, 5000)
        spend(engines[0], 1)
        for node in (target, *nodes):
            node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        spend(engines[1], 1)

        def all_agree_on(expected):
            for engine in engines:
                engine.tick()
            return all(total(engine) == expected and healthy(engine) for engine in engines)

        eventually(lambda: all_agree_on(5), 60)
        target.kill()
        spend(engines[2], 1)
        assert not healthy(engines[2])
        target.start()
        eventually(lambda: all_agree_on(6), 60)
