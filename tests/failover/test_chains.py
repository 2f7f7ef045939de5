"""Paid fallbacks, and what the first provider is sent once it is back."""

import pytest

from llm_circuit_breaker.engine.providers import BUILT_IN
from tests.support.chat_server import fallback_to
from tests.support.provider import Raw, error
from tests.support.proxy import MODEL, PRICE, PROTOCOLS, request_for
from tests.support.replies import Answer, chat_events, messages_events, responses_events
from tests.support.strict import history_faults

PRICES = {"models": {MODEL: PRICE, "cheap": {"input_cost_per_m": 0.3, "output_cost_per_m": 1.5}}}
CALLER = {"authorization": "Bearer callers-key", "cookie": "callers", "openai-organization": "callers"}
HOMES = {"messages": "anthropic", "responses": "openai", "chat": "openai", "gemini": "gemini"}


@pytest.fixture
def cheap(new_provider, monkeypatch):
    monkeypatch.setenv("CHEAP_KEY", "own-key")
    return new_provider(Answer("Cheap answer."))


def tier(name, server):
    return {"provider": name, "model": "cheap", "base_url": server.url, "api_key_env": "CHEAP_KEY", "local": False}


def test_frontier_then_cheap_then_local_under_one_budget(provider, cheap, local, start_proxy, clock):
    fallback = [tier("deepseek", cheap), fallback_to(local)]
    proxy = start_proxy(fallback=fallback, pricing_matrix=PRICES, limits={"daily_limit_usd": 0.04}, clock=clock)
    assert [proxy.ask("messages").status_code for _ in range(6)] == [200] * 6
    clock.advance(86_400)
    proxy.ask("messages")
    frontier, lesser, free = (f"anthropic:{MODEL}", 0.03), ("deepseek:cheap", 0.003), ("bench:small", 0)
    assert [(line["tier"], line["cost_usd"]) for line in proxy.lines()] == [
        frontier,
        *[lesser] * 3,
        free,
        free,
        frontier,
    ]


@pytest.mark.parametrize("name", BUILT_IN)
def test_any_provider_is_a_tier_with_its_own_key(name, provider, cheap, start_proxy):
    provider.answer = lambda _: error(529)
    if name == "mistral":  # it reports usage unasked
        answer = cheap.answer
        cheap.answer = lambda seen: Raw(chat_events(answer, "cheap")) if seen.streamed else answer
    proxy = start_proxy(fallback=[tier(name, cheap)], pricing_matrix=PRICES)
    for protocol in PROTOCOLS:
        for stream in (True, False):
            path, body = request_for(protocol, stream=stream)
            reply = proxy.http.post(f"{path}{'&' if '?' in path else '?'}key=callers-key", json=body, headers=CALLER)
            assert (reply.headers["x-llm-cb-tier"], "answer." in reply.text) == (f"{name}:cheap", True)
    for seen in cheap.seen:
        sent = f"{seen.path} {dict(seen.headers)}"
        assert ("own-key" in sent, "callers" in sent) == (True, False)
    assert [(line["cost_usd"], line.get("estimated")) for line in proxy.lines()] == [(0.003, None)] * 8


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_tier_that_speaks_the_protocol_gets_the_request_as_it_is(protocol, provider, cheap, start_proxy):
    provider.answer = lambda _: error(529)
    proxy = start_proxy(fallback=[tier(HOMES[protocol], cheap)], pricing_matrix=PRICES)
    proxy.ask(protocol, cache_control={"type": "ephemeral"}, headers={"anthropic-beta": "oauth-1,caching-2"})
    (seen,) = cheap.calls
    assert seen.json == request_for(protocol, model="cheap", cache_control={"type": "ephemeral"})[1]
    assert (seen.protocol, seen.model, seen.headers["anthropic-beta"]) == (protocol, "cheap", "caching-2")


def test_codex_is_not_told_of_another_model(provider, cheap, start_proxy):
    provider.answer = lambda _: error(529)
    cheap.answer = lambda _: Raw(responses_events(Answer(), "cheap"), headers={"openai-model": "cheap"})
    reply = start_proxy(fallback=[tier("openai", cheap)]).ask("responses", stream=True)
    assert ("response.completed" in reply.text, "failed" in reply.text, "openai-model" in reply.headers) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize("cut", [True, False])
def test_a_relayed_fallback_that_stops_short_ends_in_an_error(cut, provider, cheap, start_proxy):
    provider.answer = lambda _: error(529)
    cheap.answer = lambda _: Raw([*messages_events(Answer(), "cheap")[:3], 0.3], cut=cut)
    proxy = start_proxy(fallback=[tier("anthropic", cheap)])
    assert proxy.ask("messages", stream=True).text.split("\n\n")[-2].startswith("event: error")
    assert proxy.lines()[0]["estimated"]


def test_a_refused_setting_is_left_out_and_then_chat_is_tried(provider, cheap, start_proxy):
    def picky(seen):
        if "thinking" in seen.json:
            return error(400, "adaptive thinking is not supported on this model")
        if "temperature" in seen.json and seen.protocol == "chat":
            return error(400, "Unsupported value: 'temperature'")
        return error(400, "Unexpected role") if seen.protocol == "messages" else Answer()

    provider.answer, cheap.answer = lambda _: error(529), picky
    proxy = start_proxy(fallback=[tier("anthropic", cheap)], pricing_matrix=PRICES)
    reply = proxy.ask("messages", thinking={"type": "adaptive"}, temperature=0)
    assert reply.headers["x-llm-cb-reason"].endswith("anthropic:cheap: left out temperature")
    assert [seen.protocol for seen in cheap.calls] == ["messages", "messages", "chat", "chat"]
    assert ([line["cost_usd"] for line in proxy.lines()], proxy.status()["held_usd"]) == ([0.003], 0)


def test_a_request_that_no_fallback_can_take_names_both_causes(local, start_proxy):
    proxy = start_proxy(local=local, limits={"daily_limit_usd": 0})
    reply = proxy.ask("responses", previous_response_id="resp_theirs")
    assert (reply.status_code, "daily budget" in reply.text, "keeps its history" in reply.text) == (402, True, True)
    assert local.seen == []


def test_a_turn_that_a_fallback_began_goes_on_without_thinking(provider, local, start_proxy, clock):
    proxy, thinking = start_proxy(local=local, clock=clock), {"type": "enabled", "budget_tokens": 1024}
    provider.answer, local.answer = lambda _: error(529), Answer("", tool_calls=[("f", {})])
    (call,) = proxy.ask("messages", thinking=thinking).json()["content"]
    clock.advance(60)
    refusal = "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`."
    provider.answer = lambda seen: error(400, refusal) if "thinking" in seen.json else Answer()

    def go_on(call):
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "ok"}
        turns = [("user", "Hi"), ("assistant", [call]), ("user", [result])]
        return proxy.ask("messages", thinking=thinking, messages=[{"role": r, "content": c} for r, c in turns])

    assert "left out thinking" in go_on(call).raise_for_status().headers["x-llm-cb-reason"]
    assert history_faults("messages", provider.calls[-1].json) == []
    assert go_on(call | {"id": "toolu_theirs"}).status_code == 400


def test_a_stored_response_of_ours_can_be_continued_anywhere(provider, local, start_proxy, clock):
    proxy = start_proxy(local=local, clock=clock)
    provider.answer = lambda _: error(529)
    first = proxy.ask("responses", "One").json()
    second = proxy.ask("responses", "Two", previous_response_id=first["id"]).json()
    assert [message["content"] for message in local.calls[1].json["messages"]] == ["One", "Local answer.", "Two"]

    clock.advance(60)
    provider.answer = Answer()
    proxy.ask("responses", "Three", previous_response_id=second["id"])
    proxy.ask("responses", input=[{"type": "item_reference", "id": first["output"][0]["id"]}])
    continued, referred = (call.json for call in provider.calls[-2:])
    assert history_faults("responses", continued) == history_faults("responses", referred) == []
    assert [item["role"] for item in continued["input"]] == ["user", "assistant", "user", "assistant", "user"]
    assert referred["input"][0]["content"][0]["text"] == "Local answer."
