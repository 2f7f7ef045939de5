"""Short versions of the long runs in scripts/, and a clean stop."""

import sys
import threading
import time

import pytest

from tests.support.background import eventually
from tests.support.engines import engine_on
from tests.support.provider import Raw
from tests.support.proxy import MODEL, request_for
from tests.support.replies import EVENTS, Answer
from tests.support.servers import answers

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def test_kill_rounds(tmp_path):
    from scripts.kill_rounds import kill_rounds

    def start_a_process_later(ledger):
        engine_on(ledger, lambda: time.time() + 31).close()

    report = kill_rounds(3, tmp_path, skip_wait=start_a_process_later)
    assert report["replies received whole"] > 0
    assert report["estimates"] > 0


def test_soak(tmp_path):
    from scripts.soak import soak

    report = soak(100, 1000, tmp_path, idle_sockets=100)
    assert len(report["MB after each tenth of the calls"]) == 10


def test_sigterm_lets_a_stream_finish(start_proxy, provider):
    release = threading.Event()
    first, *rest = EVENTS["messages"](Answer(), MODEL, {})
    provider.answer = Raw([first, *rest[:2], release, *rest[2:]])
    proxy = start_proxy(process=True)
    path, body = request_for("messages", stream=True)
    with proxy.http.stream("POST", path, json=body) as response:
        proxy.process.terminate()
        eventually(lambda: not answers(proxy.url))
        assert proxy.process.poll() is None
        release.set()
        assert b"message_stop" in response.read()
    assert proxy.process.wait(30) == 0
    assert [(line["cost_usd"], line.get("estimated")) for line in proxy.lines()] == [(0.03, None)]
