"""The official SDKs' own helpers assemble what a fallback wrote, through the proxy and through `http_client`."""

import pytest
import yaml
from aiohttp import web

from llm_circuit_breaker import LLMCircuitBreaker
from tests.support.chat_server import chat_stream, delta, fallback_to, tool_delta
from tests.support.provider import Raw, error
from tests.support.proxy import PROTOCOLS, request_for, settings
from tests.support.replies import Answer, chat_body, sse
from tests.support.sdks import SDK_ERRORS, SDKS

CALLS = [("weather", {"city": "Paris"}), ("weather", {"city": "Zürich"})]
SLOPPY = [
    delta(reasoning_content="Hmm."),
    delta(content="<think>Two cities.</think>Let me "),
    0.02,
    delta(content="look."),
    *(tool_delta(*call, call_id="functions.weather:0") for call in CALLS),
]


@pytest.fixture(params=["proxy", "http_client"])
def door(request, provider, local, start_proxy, cleanup, ledger, tmp_path):
    """The address and the HTTP client for an SDK, with the budget spent."""
    options = {"limits": {"daily_limit_usd": 0}, "fallback": [fallback_to(local)]}
    if request.param == "proxy":
        return start_proxy(**options).url, None
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(settings(provider.url, ledger_path=str(ledger), **options)))
    return provider.url, cleanup.enter_context(LLMCircuitBreaker.from_config(tmp_path / "c.yaml")).http_client()


@pytest.mark.parametrize("sdk", SDKS)
def test_a_sloppy_answer_is_assembled(sdk, door, local, provider):
    whole = chat_body(Answer("", 30, 7, tool_calls=CALLS), "small")
    for stream in (True, False):
        # Each is given both when a stream was asked for and when it wasn't.
        for script, expected in [
            (lambda _: chat_stream(*SLOPPY), ("Let me look.", CALLS, 30, 7)),
            (lambda _: chat_stream(delta(content="Rain"), 0.02, delta(content=".")), ("Rain.", [], 30, 7)),
            (lambda _: web.json_response(whole), ("", CALLS, 30, 7)),
        ]:
            local.answer = script
            assert sdk(*door, stream) == expected
    assert provider.seen == []


@pytest.mark.parametrize("sdk", SDKS)
def test_ollamas_answer_is_assembled(sdk, local, start_proxy):
    local.answer = Answer("Let me look.", 30, 7, tool_calls=CALLS, chunk_delay=0.01)
    proxy = start_proxy(local=local, limits={"daily_limit_usd": 0})
    assert [sdk(proxy.url, None, stream) for stream in (True, False)] == [("Let me look.", CALLS, 30, 7)] * 2
    assert [call.protocol for call in local.calls] == ["ollama"] * 2


@pytest.mark.parametrize("sdk", SDKS)
def test_a_stream_that_breaks_off_raises(sdk, door, local):
    begun = [sse(delta(content="Half an")), 0.2]
    for broken in (Raw(begun), Raw(begun, cut=True), Raw([*begun, sse({"error": {"message": "Oops"}})])):
        local.answer = lambda _, broken=broken: broken
        with pytest.raises(SDK_ERRORS, match="bench:small"):
            sdk(*door, True)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("stream", [True, False])
def test_a_fallback_that_fails_before_its_first_word_gives_an_error_status(protocol, stream, local, start_proxy):
    proxy = start_proxy(limits={"daily_limit_usd": 0}, fallback=[fallback_to(local)])
    for script in [
        lambda _: error(500),
        lambda _: Raw([]),
        lambda _: Raw([b"<html>"], "text/html"),
        lambda _: Raw([b"\xff{["], "application/json"),
        lambda _: Raw([sse(delta(reasoning_content="Hmm.")), 0.02, sse({"error": {"message": "Oops"}})]),
    ]:
        local.answer = script
        reply = proxy.ask(protocol, stream=stream)
        assert (reply.status_code, "daily budget" in reply.text, "bench:small: down" in reply.text) == (402, True, True)
    assert proxy.status()["held_usd"] == 0


def test_geminis_stream_without_events_is_one_json_array(local, start_proxy):
    proxy = start_proxy(limits={"daily_limit_usd": 0}, fallback=[fallback_to(local)])
    path, body = request_for("gemini", stream=True)
    local.answer = lambda _: chat_stream(*SLOPPY)
    reply = proxy.http.post(path.removesuffix("?alt=sse"), json=body)
    parts = [part for chunk in reply.json() for part in chunk["candidates"][0]["content"]["parts"]]
    assert reply.headers["content-type"] == "application/json"
    assert ("".join(part.get("text", "") for part in parts), sum("functionCall" in p for p in parts)) == (
        "Let me look.",
        2,
    )

    local.answer = lambda _: Raw([sse(delta(content="Half")), 0.3])
    assert proxy.http.post(path.removesuffix("?alt=sse"), json=body).json()[-1]["error"]["status"] == "UNAVAILABLE"


def test_a_chat_stream_has_no_usage_chunk_unless_asked(local, start_proxy):
    proxy = start_proxy(limits={"daily_limit_usd": 0}, fallback=[fallback_to(local)])
    text = proxy.ask("chat", stream=True).text
    assert ("usage" in text, text.endswith("data: [DONE]\n\n"), proxy.lines()[0]["output_tokens"]) == (False, True, 5)
