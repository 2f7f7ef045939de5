"""A slow fallback: headers are held for a while, and then pings keep the client alive."""

import asyncio
import threading

import pytest

from llm_circuit_breaker.server import downstream
from tests.support.chat_server import chat_stream, delta, fallback_to
from tests.support.provider import error
from tests.support.proxy import PROTOCOLS, request_for
from tests.support.sdks import SDK_ERRORS, SDKS

PINGS = {"messages": b"event: ping", "chat": b": keep-alive", "responses": b": keep-alive", "gemini": b"\r\n\r\n"}


@pytest.fixture
def proxy(local, start_proxy, monkeypatch):
    monkeypatch.setattr(downstream, "HOLD_HEADERS_SECONDS", 0.05)
    monkeypatch.setattr(downstream, "PING_SECONDS", 0.02)
    return start_proxy(limits={"daily_limit_usd": 0}, fallback=[fallback_to(local)])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_pings_come_before_the_first_word_and_in_a_silence(protocol, proxy, local):
    prefilled, resumed = threading.Event(), threading.Event()
    local.answer = lambda _: chat_stream(prefilled, delta(content="First"), resumed, delta(content="Second"))
    later_ping, body = b"event: keepalive" if protocol == "responses" else PINGS[protocol], b""
    path, request = request_for(protocol, stream=True)
    with proxy.http.stream("POST", path, json=request) as reply:
        assert reply.headers["x-llm-cb-tier"] == "bench:small"
        for chunk in reply.iter_raw():
            body += chunk
            if body.count(PINGS[protocol]) >= 2:
                prefilled.set()
            if body.partition(b"First")[2].count(later_ping) >= 3:
                resumed.set()
    assert b"Second" in body


@pytest.mark.parametrize("sdk", SDKS)
def test_sdks_read_past_pings_and_raise_on_a_late_failure(sdk, proxy, local):
    local.answer = lambda _: chat_stream(0.2, delta(content="Rain"), 0.2, delta(content="."))
    assert sdk(proxy.url, None, True)[0] == "Rain."

    local.answer = lambda _: asyncio.sleep(0.2, error(500))
    with pytest.raises(SDK_ERRORS, match="daily budget"):
        sdk(proxy.url, None, True)
