"""The cap and the velocity limit under real parallel load, judged by the mock provider's own bill."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from llm_circuit_breaker import anthropic_tier, ollama_tier
from tests.support.proxy import MODEL, PROTOCOLS, ledger_lines, ledger_total, request_for
from tests.support.replies import Answer


async def fire(urls, count, protocol="chat", text="Hi", **options):
    """`count` different calls at once, spread over `urls`. Returns each one's status and headers."""

    async def one(session, url, number):
        path, body = request_for(protocol, f"{number} {text}", **options)
        async with session.post(url + path, json=body) as response:
            await response.read()
            return response.status, response.headers

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        return await asyncio.gather(*map(one, [session] * count, itertools.cycle(urls), range(count)))


def library_tiers(provider, local):
    return [anthropic_tier("key", MODEL, base_url=provider.url), ollama_tier("small", local.url)]


@pytest.mark.parametrize("stream", [False, True])
async def test_two_proxy_processes_share_one_cap(start_proxy, provider, local, ledger, stream):
    provider.answer = Answer(delay=0.05)
    urls = [start_proxy(local=local, limits={"daily_limit_usd": 1}, process=True).url for _ in range(2)]
    replies = await fire(urls, 200, stream=stream)
    assert 0.90 <= provider.bill <= 1.00
    assert {status for status, _ in replies} == {200}
    answered_locally = [headers for _, headers in replies if headers["x-llm-cb-tier"] == "ollama:small"]
    assert len(answered_locally) == 200 - len(provider.calls) == len(local.calls)
    assert all("daily budget" in headers["x-llm-cb-reason"] for headers in answered_locally)
    assert ledger_total(ledger) == pytest.approx(provider.bill)
    assert len(ledger_lines(ledger)) == 200


async def test_acomplete_keeps_the_cap(new_breaker, provider, local, ledger):
    provider.answer = Answer(delay=0.05)
    async with new_breaker(library_tiers(provider, local), daily_limit_usd=1) as breaker:
        results = await asyncio.gather(*(breaker.acomplete("", f"{n}", 2000) for n in range(200)))
    assert 0.90 <= provider.bill <= 1.00
    assert provider.most_in_flight > 20
    answered_locally = [result for result in results if result.tier_changed]
    assert len(answered_locally) == 200 - len(provider.calls)
    assert {(result.text, result.cost_usd) for result in answered_locally} == {("Local answer.", 0)}
    assert ledger_total(ledger) == pytest.approx(provider.bill) == sum(result.cost_usd for result in results)


async def test_threads_and_a_proxy_process_share_one_cap(start_proxy, new_breaker, provider, local, ledger):
    provider.answer = Answer(delay=0.05)
    proxy = start_proxy(local=local, limits={"daily_limit_usd": 1}, process=True)
    breaker = new_breaker(library_tiers(provider, local), daily_limit_usd=1)
    with ThreadPoolExecutor(50) as threads:
        results = threads.map(lambda n: breaker.complete("", f"{n}", 2000), range(100))
        await fire([proxy.url], 100)
        assert len(list(results)) == 100
    assert 0.90 <= provider.bill <= 1.00
    assert breaker.status()["daily_spent_usd"] == proxy.status()["spend_today"] == pytest.approx(provider.bill)
    assert proxy.status()["held_usd"] == 0


@pytest.mark.parametrize(("protocol", "cap"), [("messages", 128_000), ("responses", None), ("gemini", None)])
def test_huge_output_caps_cause_no_early_refusal(start_proxy, provider, protocol, cap):
    provider.answer = Answer(input_tokens=12_500, output_tokens=833, delay=0.01)
    proxy = start_proxy(limits={"daily_limit_usd": 5})

    def agent(number):
        for turn in itertools.count():
            reply = proxy.ask(protocol, f"{number} {turn} " + "word " * 10_000, cap=cap, stream=True)
            if reply.status_code != 200:
                return reply.status_code, provider.bill

    with ThreadPoolExecutor(8) as threads:
        endings = list(threads.map(agent, range(8)))
    assert {status for status, _ in endings} == {402}
    assert min(billed for _, billed in endings) >= 4.50
    assert provider.bill <= 5
    assert provider.most_in_flight > 1
    assert {line.get("output_cap", 0) for line in proxy.lines()} >= {32_000}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_model_that_writes_up_to_its_cap_stays_within_the_budget(start_proxy, provider, protocol):
    provider.answer = Answer(output_tokens=128_000)
    proxy = start_proxy(limits={"total_limit_usd": 1.2})
    replies = [proxy.ask(protocol, f"{n}", cap=128_000) for n in range(5)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 402, 402]
    assert [int(reply.headers["x-llm-cb-output-cap"]) for reply in replies[:3]] == [c.cap for c in provider.calls]
    assert 1.15 < provider.bill <= 1.2


@pytest.mark.parametrize("cheap_calls_first", [0, 30])
async def test_a_fan_out_trips_before_twice_the_minute_limit(start_proxy, provider, cheap_calls_first):
    limits = {"max_spend_per_minute_usd": 1.5}
    proxy = start_proxy(limits=limits)
    provider.answer = Answer(input_tokens=10, output_tokens=2)
    for number in range(cheap_calls_first):
        assert proxy.ask(text=f"{number}", cap=32_000).status_code == 200
    provider.answer = Answer(input_tokens=0, output_tokens=6667, delay=0.05)
    replies = await fire([proxy.url], 200, cap=32_000)
    assert 1.5 <= provider.bill <= 3
    assert {status for status, _ in replies} == {200, 402}
    assert [notice.kind for notice in proxy.notices] == ["trip"]

    proxy.close()
    restarted = start_proxy(limits=limits)
    refusal = restarted.ask()
    assert (refusal.status_code, refusal.json()["error"]["type"]) == (402, "circuit_breaker_active")
    assert "max_spend_per_minute_usd" in restarted.status()["lock_reason"]
    assert restarted.reset()["status"] == "reset"
    assert restarted.ask().status_code == 200
    assert restarted.status()["spend_total"] == pytest.approx(provider.bill)


async def test_large_cheap_turns_run_side_by_side_once_one_has_settled(start_proxy, provider):
    proxy = start_proxy(limits={"max_spend_per_minute_usd": 1.5})
    turn = Answer(input_tokens=50_000, cache_read=49_000, output_tokens=300)
    prompt = "word " * 40_000
    provider.answer = turn
    assert proxy.ask("messages", prompt, cap=128_000).status_code == 200
    all_arrived = asyncio.Event()

    async def wait_for_the_others(seen):
        if provider.in_flight == 8:
            all_arrived.set()
        await asyncio.wait_for(all_arrived.wait(), 10)
        return turn

    provider.answer = wait_for_the_others
    replies = await fire([proxy.url], 8, "messages", prompt, cap=128_000)
    assert [status for status, _ in replies] == [200] * 8
    assert provider.most_in_flight == 8
