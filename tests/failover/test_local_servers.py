"""What is learned from each kind of local server, and that a prompt is never cut. The servers here are scripted."""

import asyncio

import pytest
from aiohttp import web

from llm_circuit_breaker import ollama_tier
from tests.support.agent_requests import CITY, REQUESTS
from tests.support.chat_server import fallback_to
from tests.support.provider import Raw, error
from tests.support.proxy import MODEL, PROTOCOLS, request_for
from tests.support.replies import Answer

SPENT = {"daily_limit_usd": 0}
TOOLS = [{"name": "weather", "input_schema": CITY}, {"name": "time"}]
OVERFLOW_SIGNS = {
    "messages": "prompt is too long: 9000 tokens > 4096 maximum",
    "chat": "context_length_exceeded",
    "responses": "context_length_exceeded",
    "gemini": "input token count (9000) exceeds the maximum number of tokens allowed (4096)",
}


def too_long(_=None, limit=4096):
    return error(400, type="exceed_context_size_error", n_prompt_tokens=9000, n_ctx=limit)


def ollama_error(status, message):
    return web.json_response({"error": message}, status=status)


def tells(server, path, facts):
    answer, server.script_all = server.answer, True
    server.answer = lambda seen: answer if seen.protocol else web.json_response(facts if seen.path == path else {})


def contexts(server):
    return [call.json["options"]["num_ctx"] for call in server.calls]


def test_ollama_is_asked_natively(local, start_proxy):
    local.ollama_show["capabilities"] += ["vision", "thinking"]
    reply = start_proxy(local=local, limits=SPENT).http.post("/v1/messages", json=REQUESTS["messages"])
    sent = local.calls[0].json
    assert reply.headers["x-llm-cb-reason"].endswith("left out web_search_20250305; ollama:small: left out tool_choice")
    assert (sent["truncate"], sent["shift"], sent["think"], sent["format"]) == (False, False, False, CITY)
    assert sent["options"] == {"num_ctx": 32768, "num_predict": 500, "temperature": 0.5}
    assert sent["messages"][2]["tool_calls"][0]["function"] == {"name": "weather", "arguments": {"city": "Paris"}}
    assert (sent["messages"][3]["tool_name"], sent["messages"][-1]["images"]) == ("weather", ["aGVsbG8="])


def test_the_context_is_steady_and_grows_by_doubling_within_its_bound(local, start_proxy):
    local.ollama_show["model_info"] = {"llama.context_length": 262_144}
    proxy = start_proxy(
        local=local, limits=SPENT, fallback=[{"provider": "ollama", "model": "m", "max_context": 100_000}]
    )
    for words in (1, 9000, 30_000, 1):
        proxy.ask(text="word " * words)
    assert contexts(local) == [32768, 32768, 65536, 65536]
    assert [seen.path for seen in local.seen].count("/api/show") == 1

    local.answer = lambda _: ollama_error(400, "the input length exceeds the context length")
    assert "100001 tokens > 100000 maximum" in proxy.ask("messages").text
    assert contexts(local)[4:] == [65536, 100_000]


def test_a_context_that_memory_cannot_hold_is_halved(local, start_proxy):
    short = "model requires more system memory (9 GiB) than is available (8 GiB)"
    local.answer = lambda seen: ollama_error(500, short) if seen.json["options"]["num_ctx"] > 8192 else Answer()
    proxy = start_proxy(local=local, limits=SPENT)
    assert [proxy.ask().status_code for _ in range(2)] == [200, 200]
    assert contexts(local) == [32768, 16384, 8192, 8192]


@pytest.mark.parametrize(("abilities", "lacking"), [(["completion", "vision"], "tools"), (["tools"], "images")])
def test_a_model_without_an_ability_is_skipped(abilities, lacking, local, new_provider, start_proxy):
    local.ollama_show["capabilities"] = abilities
    fallback = [{"provider": "ollama", "model": "small"}, fallback_to(new_provider())]
    reply = start_proxy(local=local, limits=SPENT, fallback=fallback).http.post(
        "/v1/messages", json=REQUESTS["messages"]
    )
    assert (reply.headers["x-llm-cb-tier"], local.calls) == ("bench:small", [])
    assert f"doesn't support {lacking}" in reply.headers["x-llm-cb-reason"]


@pytest.mark.parametrize(("model", "show"), [("big:cloud", {}), ("alias", {"remote_host": "https://ollama.example"})])
def test_a_cloud_model_is_not_free(model, show, provider, local, start_proxy, new_breaker, tmp_path):
    local.ollama_show |= show
    options = {"local": local, "fallback": [{"provider": "ollama", "model": model}]}
    assert (start_proxy(limits=SPENT, **options).ask().status_code, local.calls) == (402, [])
    provider.answer = lambda _: error(529)
    proxy = start_proxy(**options)
    proxy.ask()
    assert proxy.lines()[0]["cost_usd"] == pytest.approx((100 * 10 + 5 * 50) / 1e6)
    assert new_breaker([ollama_tier(model, local.url)], ledger_path=tmp_path / "b").complete("", "Hi").cost_usd > 0


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("body", [b"", b"oops\n", b'{"error": "runner died"}\n'])
def test_a_reply_that_is_not_ollamas_is_a_failure(body, stream, local, start_proxy):
    local.answer = lambda _: Raw([body] if body else [], "application/x-ndjson")
    assert start_proxy(local=local, limits=SPENT).ask(stream=stream).status_code == 402


def test_a_call_straight_to_ollama_keeps_its_own_errors(provider, local, start_proxy):
    proxy = start_proxy(local=local, fallback=[{"provider": "openai", "model": MODEL}])
    local.answer = lambda _: ollama_error(404, "model 'typo' not found")
    reply = proxy.ask(prefix="/ollama", model="typo")
    assert (reply.status_code, "'typo' not found" in reply.text, provider.calls) == (404, True, [])


def test_ollama_under_another_name_is_still_asked_natively(local, start_proxy):
    tells(local, "/v1/models", {"data": [{"id": "small", "owned_by": "library"}]})
    start_proxy(limits=SPENT, fallback=[fallback_to(local)]).ask()
    assert local.calls[0].json["truncate"] is False


def own_server(server):
    return {"providers": {"box": {"base_url": server.url, "local": True}}}


def poses_as_ollama(server):
    answer, server.script_all = server.answer, True
    facts = {"/v1/models": {"data": [{"id": "small", "owned_by": "library"}]}, "/api/show": server.ollama_show}
    server.answer = lambda seen: answer if seen.protocol else web.json_response(facts.get(seen.path, {}))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_call_straight_to_ollama_under_any_name_and_port_is_never_cut(protocol, local, start_proxy):
    poses_as_ollama(local)
    tier = {"provider": "box", "model": "small", "max_context": 9000}
    proxy = start_proxy(routing=own_server(local), fallback=[tier])
    path, body = request_for(protocol, model="small")
    reply = proxy.http.post(f"/box{path}", json=body, headers={"authorization": "Bearer own-key"})
    assert (reply.status_code, local.calls[0].json["truncate"], contexts(local)) == (200, False, [9000])
    assert {seen.headers["authorization"] for seen in local.seen} == {"Bearer own-key"}


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/api/chat", "/api/generate"])
def test_a_cloud_model_of_ollama_under_any_name_is_not_free(path, local, start_proxy):
    local.ollama_show["remote_host"] = "https://ollama.example"
    poses_as_ollama(local)
    proxy = start_proxy(routing=own_server(local), limits=SPENT)
    reply = proxy.http.post(f"/box{path}", json=request_for("chat", model="small")[1])
    assert (reply.status_code, [seen for seen in local.seen if seen.path == path]) == (402, [])


def test_any_other_local_server_gets_the_callers_bytes_and_gives_its_own_errors(local, start_proxy):
    local.answer = lambda _: Raw([b"no such model"], "text/plain", 404)
    body = b'{"model": "small",  "messages": [{"role": "user", "content": "Hi"}], "own_option": 1}'
    reply = start_proxy(routing=own_server(local)).http.post("/box/v1/chat/completions", content=body)
    assert (reply.status_code, reply.text, local.calls[0].body) == (404, "no such model", body)


@pytest.mark.parametrize("supports_tools", [True, False])
def test_llama_server(supports_tools, local, start_proxy):
    props = {"default_generation_settings": {"n_ctx": 4096}, "chat_template_caps": {"supports_tools": supports_tools}}
    tells(local, "/props", props)
    proxy = start_proxy(limits=SPENT, fallback=[fallback_to(local)])
    reply = proxy.ask("messages", tools=TOOLS, tool_choice={"type": "tool", "name": "time"})
    sent = [([tool["function"]["name"] for tool in c.json["tools"]], c.json["tool_choice"]) for c in local.calls]
    assert (reply.status_code, sent) == ((200, [(["time"], "required")]) if supports_tools else (402, []))


def test_vllm_gets_no_cap_beyond_its_context(local, start_proxy):
    tells(local, "/v1/models", {"data": [{"id": "small", "max_model_len": 32768}]})
    proxy = start_proxy(limits=SPENT, fallback=[fallback_to(local)])
    proxy.ask(cap=128_000), proxy.ask(cap=100)
    assert [call.cap for call in local.calls] == [None, 100]


@pytest.mark.parametrize("bound", [{}, {"max_context": 4096}])
def test_a_server_that_would_cut_the_prompt_is_not_sent_it(bound, local, start_proxy):
    if not bound:
        tells(local, "/api/v0/models", {"data": [{"id": "small", "state": "loaded", "loaded_context_length": 4096}]})
    proxy = start_proxy(limits=SPENT, fallback=[fallback_to(local, **bound)])
    assert "> 4096 maximum" in proxy.ask("messages", "word " * 5000).text
    assert (proxy.ask("messages").status_code, len(local.calls)) == (200, 1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_with_the_budget_spent_an_overflow_is_the_callers_own_error(protocol, local, new_provider, start_proxy):
    smaller, local.answer = new_provider(lambda _: too_long(limit=2048)), too_long
    reply = start_proxy(limits=SPENT, fallback=[fallback_to(smaller, "tiny"), fallback_to(local)]).ask(protocol)
    assert (reply.status_code, OVERFLOW_SIGNS[protocol] in reply.text) == (400, True)


def test_a_passing_outage_never_causes_an_overflow_error(provider, local, new_provider, start_proxy):
    provider.answer, local.answer = lambda _: error(529), too_long
    too_dear = {"provider": "openai", "model": "unlisted"}
    proxy = start_proxy(limits={"daily_limit_usd": 0.05}, fallback=[too_dear, fallback_to(local)])
    assert [proxy.ask("messages").status_code for _ in range(2)] == [529, 529]

    larger = new_provider(lambda _: error(503))
    proxy = start_proxy(limits=SPENT, fallback=[fallback_to(local), fallback_to(larger, "large")])
    assert proxy.ask("messages").status_code == 402


def test_a_server_too_busy_to_describe_itself_still_gets_the_call(local, start_proxy):
    answer, local.script_all = local.answer, True
    local.answer = lambda seen: answer if seen.protocol else asyncio.sleep(3600)
    proxy = start_proxy(limits=SPENT, fallback=[fallback_to(local)], routing={"first_byte_timeout_s": 0.2})
    assert proxy.ask().headers["x-llm-cb-tier"] == "bench:small"
