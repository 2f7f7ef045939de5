"""Neither the client nor the provider can tell that the proxy is there."""

import asyncio
import gzip
import json
import socket
import ssl
import subprocess
import sys
import threading
import zlib
from contextlib import closing, suppress
from urllib.parse import urlsplit

import brotli
import httpx2
import pytest
from aiohttp import web

from llm_circuit_breaker.wire.codecs import zstd
from tests.support.background import BackgroundLoop, eventually
from tests.support.provider import Raw, error
from tests.support.proxy import MODEL, PROTOCOLS, request_for
from tests.support.replies import EVENTS, Answer, chat_body, sse
from tests.support.servers import program

COMPRESS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}
ADDED_BY_ANY_HOP = {"host", "connection", "transfer-encoding", "date", "server"}


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()


def end_to_end(pairs):
    return sorted((name.lower(), value) for name, value in pairs if name.lower() not in ADDED_BY_ANY_HOP)


def test_a_request_arrives_byte_for_byte(proxy, provider):
    body = b'{ "model":"test-model",  "new": {"x": 1.50}, "messages": [{"role": "new", "content": "\\u00e9"}] }'
    headers = [("anthropic-beta", "a"), ("anthropic-beta", "b"), ("x-api-key", "k"), ("x-new", "1"), ("cookie", "c=1")]
    request = httpx2.Request("POST", f"{proxy.url}/v1/messages?beta=true&q=a%2Fb+c", headers=headers, content=body)
    proxy.http.send(request)
    (seen,) = provider.seen
    assert (seen.path, seen.body) == ("/v1/messages?beta=true&q=a%2Fb+c", body)
    assert end_to_end(seen.headers.items()) == end_to_end(request.headers.multi_items())


def test_our_own_headers_and_prefixes_stay_with_us(proxy, provider):
    proxy.ask(prefix="/run/a%20b/openai", headers={"x-llm-cb-conversation": "c"})
    assert provider.seen[0].path == "/v1/chat/completions"
    assert not any(name.lower().startswith("x-llm-cb") for name in provider.seen[0].headers)
    assert proxy.lines()[0]["run"] == "a b"


@pytest.mark.parametrize("status", [200, 307, 400, 401, 402, 404, 429, 500, 529])
def test_a_reply_arrives_byte_for_byte(proxy, provider, status):
    body = (
        b'\n\n{"error" : "\xc3\xa9" }' if status != 200 else json.dumps(chat_body(Answer(), MODEL), indent=3).encode()
    )
    headers = [("content-type", "application/json"), ("retry-after", "7"), ("location", f"{provider.url}/elsewhere")]
    headers += [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("content-length", str(len(body)))]
    provider.answer = lambda _: web.Response(status=status, body=body, headers=headers)
    for _ in range(2):
        reply = httpx2.post(f"{proxy.url}/v1/chat/completions", json=request_for("chat")[1])
        assert (reply.status_code, reply.content) == (status, body)
        assert end_to_end(reply.headers.multi_items()) == end_to_end([*headers, ("x-llm-cb-tier", f"openai:{MODEL}")])
    assert [(seen.path, "cookie" in seen.headers) for seen in provider.seen] == [("/v1/chat/completions", False)] * 2


@pytest.mark.parametrize("with_fallback", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_chunk_is_forwarded_before_the_next_exists(start_proxy, provider, local, protocol, with_fallback):
    first, second, *events = EVENTS[protocol](Answer("a b c d"), MODEL)
    chunks = [first + second, *[b": ping\n\n"] * 20, *events]
    gates = [threading.Event() for _ in chunks]
    provider.answer = Raw([each for pair in zip(chunks, gates, strict=True) for each in pair])
    proxy = start_proxy(local=local if with_fallback else None)
    path, body = request_for(protocol, stream=True, stream_options={"include_usage": True})
    with proxy.http.stream("POST", path, json=body) as reply:
        received = reply.iter_raw()
        for chunk, gate in zip(chunks, gates, strict=True):
            assert next(received) == chunk
            if chunk is chunks[-1] and protocol != "gemini":
                assert proxy.lines()[0]["cost_usd"] == 0.03  # before the client could act on the last event
            gate.set()
        assert list(received) == []
    assert [line["cost_usd"] for line in proxy.lines()] == [0.03]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_what_came_just_before_the_connection_broke_is_passed_on_and_booked(proxy, provider, protocol):
    path, body = request_for(protocol, stream=True, stream_options={"include_usage": True})
    events = EVENTS[protocol](Answer(), MODEL)
    provider.answer = Raw(events, cut=True)
    for _ in range(10):
        received = b""
        with pytest.raises(httpx2.RemoteProtocolError), proxy.http.stream("POST", path, json=body) as reply:
            for chunk in reply.iter_raw():
                received += chunk
        assert received == b"".join(events)
        proxy.engine.reset()  # the prompts are identical
    assert [(line["cost_usd"], line.get("estimated")) for line in proxy.lines()] == [(0.03, None)] * 10


def test_a_slow_reader_slows_the_provider(proxy, provider):
    written, event = [], sse({"type": "content_block_delta", "delta": {"text": "x" * 65_000}})

    async def flood(seen):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(seen.request)
        for _ in range(3000):
            try:
                await asyncio.wait_for(response.write(event), 1)
            except TimeoutError:
                break
            written.append(len(event))
        stalled.set()
        return response

    stalled, provider.answer = threading.Event(), flood
    path, body = request_for("messages", stream=True)
    with proxy.http.stream("POST", path, json=body):
        assert stalled.wait(60)
    assert sum(written) < 40_000_000  # socket buffers, out of 195 MB


def test_a_stream_of_an_hour_keeps_its_hold_and_is_booked_exactly(start_proxy, provider, clock):
    proxy, other, gate = start_proxy(clock=clock), start_proxy(clock=clock), threading.Event()
    first, *rest = EVENTS["messages"](Answer(), MODEL)
    provider.answer = Raw([first, gate, *rest])
    path, body = request_for("messages", stream=True)
    with proxy.http.stream("POST", path, json=body) as reply:
        for _ in range(3700 // 5):
            clock.advance(5)
            proxy.engine.tick()
            other.engine.tick()
        assert other.status()["held_usd"] > 0.03
        gate.set()
        assert reply.read() == first + b"".join(rest)
    assert [(line["cost_usd"], line.get("estimated")) for line in proxy.lines()] == [(0.03, None)]


@pytest.mark.parametrize("encoding", COMPRESS)
class TestCompression:
    def test_of_a_request(self, proxy, provider, encoding):
        path, body = request_for("chat")
        content = COMPRESS[encoding](json.dumps(body).encode())
        provider.answer = lambda _: web.json_response(chat_body(Answer(), "unnamed"))
        proxy.http.post(path, content=content, headers={"content-encoding": encoding})
        assert (provider.seen[0].body, provider.seen[0].headers["content-encoding"]) == (content, encoding)
        assert (proxy.lines()[0]["tier"], proxy.lines()[0]["cost_usd"]) == (f"openai:{MODEL}", 0.03)

    def test_of_a_request_that_we_change(self, start_proxy, provider, encoding):
        path, body = request_for("messages", cap=128_000)
        content = COMPRESS[encoding](json.dumps(body).encode())
        start_proxy(limits={"daily_limit_usd": 1}).http.post(
            path, content=content, headers={"content-encoding": encoding}
        )
        assert provider.seen[0].json == body | {"max_tokens": 32_000}
        assert "content-encoding" not in provider.seen[0].headers

    def test_of_a_stream_cut_at_odd_places(self, proxy, provider, encoding):
        packed = COMPRESS[encoding](b"".join(EVENTS["messages"](Answer(), MODEL)))
        provider.answer = Raw(
            [packed[n : n + 7] for n in range(0, len(packed), 7)], headers={"content-encoding": encoding}
        )
        path, body = request_for("messages", stream=True)
        with proxy.http.stream("POST", path, json=body) as reply:
            assert (b"".join(reply.iter_raw()), reply.headers["content-encoding"]) == (packed, encoding)
        assert proxy.lines()[0]["cost_usd"] == 0.03

    def test_of_a_stream_whose_usage_we_asked_for(self, proxy, provider, encoding):
        *events, usage, done = EVENTS["chat"](Answer(), MODEL)
        provider.answer = Raw(
            [COMPRESS[encoding](b"".join([*events, usage, done]))], headers={"content-encoding": encoding}
        )
        reply = proxy.ask(stream=True)
        assert (reply.content, "content-encoding" in reply.headers) == (b"".join([*events, done]), False)
        assert proxy.lines()[0]["cost_usd"] == 0.03

    def test_a_bomb_is_refused(self, proxy, provider, encoding):
        pack = (lambda data: brotli.compress(data, quality=1)) if encoding == "br" else COMPRESS[encoding]
        reply = proxy.http.post("/v1/messages", content=pack(b" " * (65 << 20)), headers={"content-encoding": encoding})
        assert (reply.status_code, reply.json()["error"]["type"], provider.seen) == (413, "request_too_large", [])

    def test_a_damaged_request_is_refused(self, proxy, provider, encoding):
        reply = proxy.http.post("/v1/messages", content=b"{not packed}", headers={"content-encoding": encoding})
        assert (reply.status_code, provider.seen) == (400, [])
        assert encoding in reply.text


def test_usage_is_asked_for_and_withheld_only_where_the_client_did_not_ask(proxy, provider):
    assert "usage" not in proxy.ask(stream=True).text
    assert '"prompt_tokens": 100' in proxy.ask(stream=True, stream_options={"include_usage": True}).text
    assert [seen.json["stream_options"] for seen in provider.calls] == [{"include_usage": True}] * 2
    assert [line["cost_usd"] for line in proxy.lines()] == [0.03, 0.03]


def test_a_server_that_refuses_to_be_asked_still_answers(proxy, provider):
    provider.answer = lambda seen: error(422, "stream_options: extra") if "stream_options" in seen.json else Answer()
    assert "Hello" in proxy.ask(stream=True).text
    assert proxy.lines()[0]["estimated"]


def test_free_routes_pass_a_trip(proxy):
    proxy.engine.stop()
    assert proxy.ask().status_code == 402
    assert proxy.http.post("/v1/messages/count_tokens?beta=true", json={}).json() == {"input_tokens": 42}
    assert proxy.http.get("/v1/models").status_code == proxy.http.head("/v1/models").status_code == 200
    assert proxy.lines() == []


def test_a_websocket_gets_426(proxy, provider):
    reply = proxy.http.get("/v1/responses", headers={"connection": "Upgrade", "upgrade": "websocket"})
    assert (reply.status_code, provider.seen) == (426, [])
    assert proxy.ask("responses").status_code == 200


def test_a_connection_that_the_provider_closed_while_idle(proxy, provider):
    assert proxy.ask().status_code == 200
    transport = provider.seen[0].request.transport
    provider._background.loop.call_soon_threadsafe(transport.close)
    eventually(lambda: provider.seen[0].request.transport is None)
    proxy.status()
    assert (proxy.ask().status_code, len(provider.calls)) == (200, 2)


def test_connections_to_the_provider_are_reused(proxy, provider):
    for stream in (False, True, False):
        proxy.ask(stream=stream)
    assert len({id(seen.request.protocol) for seen in provider.seen}) == 1


def raw_socket(proxy):
    address = urlsplit(proxy.url)
    return socket.create_connection((address.hostname, address.port), timeout=30)


def test_an_oversized_request_is_refused_before_it_is_sent(proxy):
    with raw_socket(proxy) as client:
        client.sendall(b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 70000000\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 413")


def test_a_client_that_waits_to_be_asked_for_its_body(proxy):
    body = json.dumps(request_for("chat")[1]).encode()
    head = (
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    )
    with raw_socket(proxy) as client:
        client.sendall(head % len(body))
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(body)
        assert client.recv(100).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("length_is_known", [False, True])
def test_an_upload_is_streamed_and_may_be_of_any_size(proxy, provider, length_is_known):
    piece = b"x" * (1 << 20)

    def pieces():
        yield piece
        eventually(lambda: provider._runner.server.connections)  # the provider is reached before the rest exists
        yield from [piece] * 69

    headers = {"content-length": str(70 << 20)} if length_is_known else {}
    assert proxy.http.post("/v1/files", content=pieces(), headers=headers).status_code == 404
    assert len(provider.seen[0].body) == 70 << 20
    assert provider.seen[0].headers.get("content-length") == headers.get("content-length")


@pytest.mark.parametrize("body", [b"", b"not json", b"[1]", b'{"messages": 5}', b"\xff\xfe{", b"[" * 100_000])
def test_what_is_not_json_is_left_to_the_provider_but_not_past_a_limit(start_proxy, provider, body):
    provider.answer = lambda _: error(400, "Bad JSON.")
    proxy = start_proxy(limits={"daily_limit_usd": 1})
    assert proxy.http.post("/v1/messages", content=body).json() == {"error": {"message": "Bad JSON."}}
    proxy.engine.stop()
    assert proxy.http.post("/v1/messages", content=body).status_code == 402
    proxy.reset()
    assert start_proxy(limits={"daily_limit_usd": 0}).http.post("/v1/messages", content=body).status_code == 402
    assert ([seen.body for seen in provider.seen], proxy.status()["warnings"]) == ([body], [])


def test_gemini_may_answer_what_is_not_json_so_an_answer_is_held(start_proxy, provider):
    path, body = request_for("gemini")[0], b"{contents: [],}"
    assert start_proxy(limits={"daily_limit_usd": 1}).http.post(path, content=body).status_code == 402
    proxy = start_proxy(limits={"daily_limit_usd": 2})
    assert (proxy.http.post(path, content=body).status_code, proxy.lines()[0]["cost_usd"]) == (200, 0.03)


@pytest.mark.parametrize("oddity", ['"content":"cut \\ud83d"', '"content":"a","weight":NaN'])
def test_json_that_only_lenient_parsers_take_is_held_in_full(start_proxy, provider, oddity):
    body = f'{{"model":"{MODEL}","max_tokens":4000,"messages":[{{"role":"user",{oddity}}}]}}'.encode()
    assert start_proxy(limits={"daily_limit_usd": 0.05}).http.post("/v1/messages", content=body).status_code == 402
    assert start_proxy(limits={"daily_limit_usd": 1}).http.post("/v1/messages", content=body).status_code == 200
    assert provider.seen[0].body == body


def test_names_stay_text_in_headers(proxy):
    reply = proxy.ask(model="mod\r\nx-evil: 1 é")
    assert (reply.headers["x-llm-cb-tier"], "x-evil" in reply.headers) == ("openai:mod??x-evil: 1 %C3%A9", False)


@pytest.mark.integration
def test_https_proxy_and_the_systems_certificates(start_proxy, provider, tmp_path, cleanup, monkeypatch):
    """A forward proxy on loopback ends the tunnel itself, as a company's does."""
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=provider.test", "-days", "1"]
    options = ["-addext", "subjectAltName=DNS:provider.test", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request, *options], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    tunnels = []

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[0])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with closing(writer), suppress(OSError):
            await writer.start_tls(tls)
            await reader.readuntil(b"}]")
            body = json.dumps(chat_body(Answer(), MODEL)).encode()
            writer.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body) + body
            )
            await writer.drain()

    background = cleanup.enter_context(closing(BackgroundLoop()))
    server = background.run(asyncio.start_server(tunnel, "127.0.0.1", 0))
    cleanup.callback(background.loop.call_soon_threadsafe, server.close)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    routing = {"providers": {"openai": {"base_url": "https://provider.test"}}}
    distrustful = start_proxy(routing=routing, process=True)
    assert "TLS" in distrustful.ask().json()["error"]["message"] and distrustful.lines() == []
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert start_proxy(routing=routing, process=True).ask().json()["choices"][0]["message"]["content"] == "Hello there."
    call = f"""if True:
        from llm_circuit_breaker import LLMCircuitBreaker, openai_tier
        tier = openai_tier("k", "{MODEL}", base_url="https://provider.test")
        print(LLMCircuitBreaker([tier]).complete("", "Hi").text)"""
    assert subprocess.run([sys.executable, "-c", call], capture_output=True, text=True).stdout == "Hello there.\n"
    assert tunnels == [b"CONNECT provider.test:443 HTTP/1.1"] * 3
