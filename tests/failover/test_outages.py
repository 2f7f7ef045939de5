"""A provider that fails: no call is lost, it rests, one call probes it, and the work comes back."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from llm_circuit_breaker import LLMCircuitBreaker, anthropic_tier
from tests.support.background import eventually, free_port
from tests.support.chat_server import delta, fallback_to
from tests.support.provider import Raw, error
from tests.support.proxy import MODEL, PROTOCOLS, request_for, settings
from tests.support.replies import Answer, sse

FAULTS = {
    "hanging": (lambda _: asyncio.sleep(3600), "down"),
    "hanging after its headers": (lambda seen: Raw([3600], *([] if seen.streamed else ["application/json"])), "down"),
    "only keeping alive": (lambda _: Raw([b": wait\n\n", 0.05] * 10_000), "down"),
    "refusing connections": (None, "down"),
    "429": (lambda _: error(429, type="rate_limit_error"), "rate-limited"),
    "529": (lambda _: error(529, type="overloaded_error"), "overloaded"),
    "no credit": (lambda _: error(400, "Your credit balance is too low to access the API."), "out of quota"),
    "an error in a 200": (lambda _: Raw([sse({"type": "error", "error": {"type": "overloaded_error"}})]), "overloaded"),
}


@pytest.mark.parametrize("door", ["proxy", "http_client", "async_http_client", "complete", "acomplete"])
@pytest.mark.parametrize("fault", FAULTS)
async def test_no_call_is_lost_and_only_the_first_waits(fault, door, provider, local, start_proxy, cleanup, tmp_path):
    provider.answer, cause = FAULTS[fault]
    url = provider.url if provider.answer else f"http://127.0.0.1:{free_port()}"
    routing = {"first_byte_timeout_s": 1, "providers": {"anthropic": {"base_url": url}}}
    options = {"routing": routing, "fallback": [fallback_to(local)]}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(settings(url, ledger_path="own.jsonl", **options)))
    tiers = [anthropic_tier("key", MODEL, base_url=url)] if "complete" in door else []
    breaker = cleanup.enter_context(LLMCircuitBreaker.from_config(tmp_path / "c.yaml", tiers))
    proxy = start_proxy(**options) if door == "proxy" else None

    async def ask(stream):
        if "complete" in door:
            result = breaker.complete("", "Hi", 5) if door == "complete" else await breaker.acomplete("", "Hi", 5)
            return result.text, result.reason
        path, body = request_for("messages", cap=5, stream=stream)
        if door == "async_http_client":
            async with breaker.async_http_client() as client:
                reply = await client.post(url + path, json=body)
        else:
            reply = proxy.http.post(path, json=body) if proxy else breaker.http_client().post(url + path, json=body)
        return reply.raise_for_status().text, reply.headers["x-llm-cb-reason"]

    texts, reasons = zip(*[await ask(stream) for stream in (True, False, True, False)], strict=True)

    assert all("answer." in text for text in texts)
    assert reasons[0].startswith(f"anthropic:{MODEL}: {cause}")
    assert set(reasons[1:]) == {f"anthropic:{MODEL}: resting, as it was {cause}"}
    assert len(provider.calls) == (1 if provider.answer else 0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_failed_tier_rests_then_one_call_probes_it(protocol, provider, local, start_proxy, clock):
    proxy = start_proxy(local=local, clock=clock)
    provider.answer = lambda _: error(429, headers={"retry-after": "120"})
    assert proxy.ask(protocol).headers["x-llm-cb-tier"] == "ollama:small"
    clock.advance(119)
    assert (proxy.ask(protocol).headers["x-llm-cb-tier"], len(provider.calls)) == ("ollama:small", 1)

    clock.advance(2)
    release = threading.Event()

    async def recovered(_):
        await asyncio.to_thread(release.wait)
        return Answer()

    provider.answer = recovered
    with ThreadPoolExecutor() as pool:
        probe = pool.submit(proxy.ask, protocol)
        eventually(lambda: len(provider.calls) == 2)
        meanwhile = proxy.ask(protocol)
        release.set()
    tiers = [reply.headers["x-llm-cb-tier"] for reply in (meanwhile, probe.result(), proxy.ask(protocol))]
    assert [tier.partition(":")[2] for tier in tiers] == ["small", MODEL, MODEL]
    assert [line["cost_usd"] for line in proxy.lines()] == [0, 0, 0, 0.03, 0.03]
    assert len(proxy.notices) == 2  # one for leaving, and one for coming back


def test_rests_double_while_the_probes_fail(provider, local, start_proxy, clock):
    proxy, probed_at = start_proxy(local=local, clock=clock), []
    provider.answer = lambda _: probed_at.append(clock.now) or error(500)
    for _ in range(30):
        proxy.ask()
        clock.advance(30)
    assert [at - probed_at[0] for at in probed_at] == [0, 30, 90, 210, 450, 750]


def test_the_last_usable_tier_never_rests_and_its_own_error_goes_back(provider, local, start_proxy, clock):
    proxy = start_proxy(local=local, clock=clock)
    provider.answer, local.answer = lambda _: error(529, "Theirs.", {"retry-after": "60"}), lambda _: error(500)
    for _ in range(2):
        reply = proxy.ask()
        assert (reply.status_code, reply.json(), reply.headers["retry-after"]) == (
            529,
            {"error": {"message": "Theirs."}},
            "60",
        )
    provider.answer = Answer()
    assert proxy.ask().headers["x-llm-cb-tier"] == f"openai:{MODEL}"


def test_with_every_tier_resting_a_hang_still_leads_to_the_next(provider, local, start_proxy, clock):
    proxy = start_proxy(fallback=[fallback_to(local)], clock=clock, routing={"first_byte_timeout_s": 1})
    provider.answer = local.answer = lambda _: error(500)
    assert proxy.ask().status_code == 500
    provider.answer, local.answer = FAULTS["hanging"][0], Answer()
    assert proxy.ask(stream=True).headers["x-llm-cb-tier"] == "bench:small"


@pytest.mark.parametrize("status", [400, 401])
def test_an_ordinary_refusal_goes_back_unchanged(status, provider, local, start_proxy):
    provider.answer = lambda _: error(status, "Theirs.")
    reply = start_proxy(local=local).ask()
    assert (reply.status_code, reply.json(), local.seen) == (status, {"error": {"message": "Theirs."}}, [])


def test_an_answer_that_has_begun_is_never_spliced(provider, local, start_proxy):
    sent = [sse(delta(content="Half")), sse({"error": {"message": "Oops"}})]
    provider.answer = lambda _: Raw(sent)
    assert (start_proxy(local=local).ask(stream=True).content, local.seen) == (b"".join(sent), [])


@pytest.mark.parametrize(
    ("script", "status"), [(FAULTS["hanging"][0], 402), (lambda _: Raw([sse(delta(content="A")), 3600]), 200)]
)
def test_the_last_fallback_cannot_hang_for_ever(script, status, local, start_proxy):
    local.answer = script
    proxy = start_proxy(fallback=[fallback_to(local)], limits={"daily_limit_usd": 0}, routing={"reply_timeout_s": 1})
    reply = proxy.ask("messages", stream=True)
    assert (reply.status_code, "1 s" in reply.text, "message_stop" in reply.text) == (status, True, False)


def test_a_trip_refuses_or_goes_local_until_reset(provider, local, start_proxy):
    for on_trip, status in (("refuse", 402), ("local", 200)):
        proxy = start_proxy(local=local, limits={"on_trip": on_trip})
        proxy.engine.stop()
        assert (proxy.ask("messages").status_code, provider.calls) == (status, [])
    proxy.engine.reset()
    assert proxy.ask("messages").headers["x-llm-cb-tier"] == f"anthropic:{MODEL}"


def test_tokens_are_counted_by_estimate_while_the_provider_is_down(provider, local, start_proxy):
    proxy, body = start_proxy(local=local), request_for("messages", "word " * 7000)[1]
    assert proxy.http.post("/v1/messages/count_tokens", json=body).json() == {"input_tokens": 42}
    provider.script_all, provider.answer = True, lambda _: error(529)
    reply = proxy.http.post("/v1/messages/count_tokens", json=body)
    assert (7000 < reply.json()["input_tokens"] < 11_000, "estimated" in reply.headers["x-llm-cb-reason"]) == (
        True,
        True,
    )
