"""What every store must do."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from llm_circuit_breaker.engine.state import open_store
from llm_circuit_breaker.store.ledger import Ledger
from llm_circuit_breaker.store.protocol import LostPlace
from tests.support.redis_servers import RedisServer, tls_server

SERVED = [pytest.param(kind, marks=pytest.mark.integration) for kind in ("redis", "valkey", "tls", "cluster")]


@pytest.fixture(scope="module", params=["sqlite", *SERVED])
def address(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    if request.param == "sqlite":
        yield None
    elif request.param == "cluster":
        yield request.getfixturevalue("cluster")[0].url + "?"
    elif request.param == "tls":
        server, url, certificate = tls_server(folder)
        with closing(server):
            yield f"{url}?ssl_ca_certs={certificate}&"
    else:
        with closing(RedisServer(folder, name=f"{request.param}-server")) as server:
            yield server.url.replace("redis", request.param) + "/1?"


@pytest.fixture
def reader(address, ledger, cleanup):
    url = address and f"{address}budget={secrets.token_hex(4)}"

    def make(expected=(None, [])):
        store = cleanup.enter_context(closing(open_store(url, Ledger(ledger))))
        assert store.load() == expected
        return store

    return make


def test_an_append_returns_what_others_added_first(reader):
    first, second = reader(), reader()
    assert first.exchange(b"a") == []
    assert first.exchange(b"\x00\xff") == []
    assert second.exchange(b"b") == [b"a", b"\x00\xff"]
    assert first.exchange(None) == [b"b"]
    assert first.exchange(None) == second.exchange(None) == []
    reader((None, [b"a", b"\x00\xff", b"b"]))


def test_parallel_writers_all_see_one_order(reader):
    def write(store, name):
        seen = []
        for number in range(100):
            record = f"{name} {number}".encode()
            seen += [*store.exchange(record), record]
        return seen

    stores = [reader() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        seen = list(threads.map(write, stores, "abcd"))
    orders = [records + store.exchange(None) for records, store in zip(seen, stores, strict=True)]
    assert len(set(orders[0])) == 400
    assert orders == [orders[0]] * 4


def test_a_reader_outlives_one_snapshot_but_not_two(reader):
    writer, slow, idle = reader(), reader(), reader()
    writer.exchange(b"a")
    writer.compact(b"state 1")
    writer.exchange(b"b")
    assert slow.exchange(None) == [b"a", b"b"]
    reader((b"state 1", [b"b"]))
    writer.compact(b"state 2")
    with pytest.raises(LostPlace):
        idle.exchange(b"never appended")
    assert idle.load() == (b"state 2", [])


def test_a_late_snapshot_does_not_replace_a_newer_one(reader):
    late, early = reader(), reader()
    late.exchange(b"a")
    early.exchange(b"b")
    early.compact(b"newer")
    late.compact(b"older")
    reader((b"newer", []))


def test_readers_notice_that_the_contents_were_discarded(reader):
    first, second = reader(), reader()
    first.exchange(b"a")
    second.discard()
    assert second.load() == (None, [])
    second.exchange(b"b")
    with pytest.raises(LostPlace):
        first.exchange(b"c")
    assert first.load() == (None, [b"b"])


def test_a_closed_store_opens_again(reader):
    store = reader()
    store.exchange(b"a")
    store.close()
    with pytest.raises(LostPlace):
        store.exchange(b"b")
    assert store.reachable()
    assert store.load() == (None, [b"a"])
    assert not store.was_damaged
