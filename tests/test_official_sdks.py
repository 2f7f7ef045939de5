"""The official SDKs through the proxy, given only a base URL."""

import anthropic
import openai
import pytest
from google import genai

from llm_circuit_breaker import anthropic_tier, ollama_tier
from tests.support.proxy import MODEL
from tests.support.servers import SMALL_MODEL

HELLO = [{"role": "user", "content": "Say hello."}]


def test_anthropic(start_proxy, provider):
    proxy = start_proxy()
    client = anthropic.Anthropic(base_url=proxy.url, api_key="key")
    assert client.messages.create(model=MODEL, max_tokens=2000, messages=HELLO).content[0].text == "Hello there."
    with client.messages.stream(model=MODEL, max_tokens=2000, messages=HELLO) as stream:
        assert stream.get_final_message().content[0].text == "Hello there."
    assert client.messages.count_tokens(model=MODEL, messages=HELLO).input_tokens == 42
    assert [(line["tier"], line["cost_usd"]) for line in proxy.lines()] == [(f"anthropic:{MODEL}", 0.03)] * 2


def test_openai(start_proxy, provider):
    proxy = start_proxy()
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="key")
    assert client.chat.completions.create(model=MODEL, messages=HELLO).choices[0].message.content == "Hello there."
    chunks = client.chat.completions.create(model=MODEL, messages=HELLO, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello there."
    assert client.responses.create(model=MODEL, input="Hi").output_text == "Hello there."
    with client.responses.stream(model=MODEL, input="Hi") as stream:
        assert stream.get_final_response().output_text == "Hello there."
    assert [(line["tier"], line["cost_usd"]) for line in proxy.lines()] == [(f"openai:{MODEL}", 0.03)] * 4


def test_gemini(start_proxy, provider):
    proxy = start_proxy()
    client = genai.Client(api_key="key", http_options={"base_url": proxy.url})
    assert client.models.generate_content(model=MODEL, contents="Hi").text == "Hello there."
    chunks = client.models.generate_content_stream(model=MODEL, contents="Hi")
    assert "".join(chunk.text for chunk in chunks) == "Hello there."
    assert [(line["tier"], line["cost_usd"]) for line in proxy.lines()] == [(f"gemini:{MODEL}", 0.03)] * 2


def test_a_refusal_is_each_sdks_own_error_and_is_not_retried(start_proxy, provider):
    proxy = start_proxy(limits={"daily_limit_usd": 0})
    refusals = []
    proxy.service.proxy.on_refusal.append(refusals.append)
    with pytest.raises(anthropic.PaymentRequiredError, match="daily budget") as caught:
        anthropic.Anthropic(base_url=proxy.url, api_key="k").messages.create(model=MODEL, max_tokens=9, messages=HELLO)
    assert caught.value.body["error"]["type"] == "budget_exceeded"
    with pytest.raises(openai.APIStatusError, match="daily_limit_usd") as caught:
        openai.OpenAI(base_url=proxy.url, api_key="k").chat.completions.create(model=MODEL, messages=HELLO)
    assert (caught.value.status_code, caught.value.type) == (402, "budget_exceeded")
    client = genai.Client(api_key="k", http_options={"base_url": proxy.url})
    with pytest.raises(genai.errors.ClientError, match="daily budget") as caught:
        client.models.generate_content(model=MODEL, contents="Hi")
    assert (caught.value.code, caught.value.status) == (402, "budget_exceeded")
    assert (len(refusals), provider.seen) == (3, [])


@pytest.mark.integration
def test_a_real_ollama_answers_the_openai_sdk_once_the_budget_is_spent(start_proxy, provider, ollama_url):
    fallback = [{"provider": "ollama", "model": SMALL_MODEL}]
    proxy = start_proxy(local=ollama_url, fallback=fallback, limits={"daily_limit_usd": 0.032})
    completions = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="key").chat.completions
    provider.answer.input_tokens = 10_500
    assert completions.create(model=MODEL, messages=HELLO, max_tokens=12).choices[0].message.content == "Hello there."

    reply = completions.with_raw_response.create(model=MODEL, messages=HELLO, max_tokens=12)
    assert reply.headers["x-llm-cb-tier"] == f"ollama:{SMALL_MODEL}"
    text = reply.parse().choices[0].message.content
    assert "hello" in text.lower()
    with completions.stream(model=MODEL, messages=HELLO, max_tokens=12) as stream:
        assert "hello" in "".join(event.delta for event in stream if event.type == "content.delta").lower()
    assert len(provider.calls) == 1
    assert [(line["cost_usd"], line["output_tokens"] > 0) for line in proxy.lines()[1:]] == [(0, True)] * 2


@pytest.mark.integration
async def test_a_real_ollama_answers_the_library_once_the_budget_is_spent(new_breaker, provider, ollama_url):
    tiers = [anthropic_tier("key", MODEL, base_url=provider.url), ollama_tier(SMALL_MODEL, ollama_url)]
    async with new_breaker(tiers, daily_limit_usd=0) as breaker:
        result = breaker.complete("", "Say hello.", 12)
        assert "hello" in result.text.lower()
        assert (result.tier_used, result.cost_usd, result.tier_changed) == (f"ollama:{SMALL_MODEL}", 0, True)
        assert "hello" in "".join(breaker.complete_stream("", "Say hello.", 12)).lower()
        assert "hello" in (await breaker.acomplete("", "Say hello.", 12)).text.lower()
        assert "hello" in "".join([piece async for piece in breaker.acomplete_stream("", "Say hello.", 12)]).lower()
    assert provider.seen == []
