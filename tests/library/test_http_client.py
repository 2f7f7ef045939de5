"""The official SDKs under the engine, in process."""

import asyncio
import threading

import anthropic
import httpx2
import openai
import pytest
from aiohttp import web

from llm_circuit_breaker import Tier, deepseek_tier, ollama_tier, openai_tier
from llm_circuit_breaker.library.httpx_io import Connections
from tests.support.background import eventually, free_port
from tests.support.provider import Raw, error
from tests.support.proxy import MODEL, ledger_lines, ledger_total
from tests.support.replies import EVENTS, Answer

ASK = {"model": MODEL, "max_tokens": 2000, "messages": [{"role": "user", "content": "Hi"}]}
TOOLS = [{"name": "look", "input_schema": {"type": "object"}}]


def openai_client(breaker, url, **options):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="caller-key", http_client=breaker.http_client(), **options)


def test_anthropic_with_tools_and_streaming(new_breaker, provider, ledger):
    provider.answer = Answer(tool_calls=[("look", {"at": "sky"})])
    client = anthropic.Anthropic(base_url=provider.url, api_key="key", http_client=new_breaker([]).http_client())
    assert client.messages.create(**ASK, tools=TOOLS).content[1].input == {"at": "sky"}
    with client.messages.stream(**ASK, tools=TOOLS) as stream:
        assert stream.get_final_message().content[1].input == {"at": "sky"}
    assert client.messages.count_tokens(model=MODEL, messages=ASK["messages"]).input_tokens == 42
    assert [(line["tier"], line["cost_usd"]) for line in ledger_lines(ledger)] == [(f"anthropic:{MODEL}", 0.03)] * 2


async def test_async_clients_keep_the_cap_and_fall_back(new_breaker, provider, local, ledger):
    provider.answer = Answer(delay=0.05)
    breaker = new_breaker([Tier("own", print), ollama_tier("small", local.url)], daily_limit_usd=1)

    async def streamed(client):
        chunks = await client.chat.completions.create(**ASK, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices])

    async with openai.AsyncOpenAI(
        base_url=provider.url, api_key="k", http_client=breaker.async_http_client()
    ) as client:
        texts = await asyncio.gather(*(streamed(client) for _ in range(100)))
    assert 0.9 <= provider.bill <= 1 and ledger_total(ledger) == pytest.approx(provider.bill)
    assert (texts.count("Hello there."), texts.count("Local answer.")) == (len(provider.calls), len(local.calls))
    assert len(provider.calls) + len(local.calls) == 100


def test_a_refusal_is_not_retried(new_breaker, provider):
    client, sent = new_breaker([], daily_limit_usd=0).http_client(), []
    client.event_hooks["request"].append(sent.append)
    with pytest.raises(anthropic.PaymentRequiredError, match="daily budget"):
        anthropic.Anthropic(base_url=provider.url, api_key="key", http_client=client).messages.create(**ASK)
    assert (len(sent), provider.seen) == (1, [])


def test_a_fallback_gets_its_own_key_and_the_reply_says_so(new_breaker, provider, new_provider):
    provider.answer, other = (lambda _: error(503)), new_provider()
    breaker = new_breaker(
        [openai_tier("caller-key", MODEL, base_url=provider.url), deepseek_tier("own-key", MODEL, base_url=other.url)]
    )
    reply = openai_client(breaker, provider.url).chat.completions.with_raw_response.create(**ASK)
    assert reply.headers["x-llm-cb-tier"] == f"deepseek:{MODEL}" and "503" in reply.headers["x-llm-cb-reason"]
    assert [seen.headers["authorization"] for seen in provider.seen + other.seen] == [
        "Bearer caller-key",
        "Bearer own-key",
    ]


def test_network_failures_are_the_sdks_own_errors(new_breaker, provider, ledger):
    breaker = new_breaker([])
    with pytest.raises(openai.APIConnectionError):
        openai_client(breaker, f"http://127.0.0.1:{free_port()}", max_retries=0).chat.completions.create(**ASK)
    assert ledger_lines(ledger) == []
    provider.answer = Answer(delay=60)
    with pytest.raises(openai.APITimeoutError):
        openai_client(breaker, provider.url, max_retries=0, timeout=0.5).chat.completions.create(**ASK)
    assert [line["estimated"] for line in ledger_lines(ledger)] == [True]


def test_closing_a_stream_hangs_up_and_books_an_estimate(new_breaker, provider, ledger):
    provider.answer = Raw([*EVENTS["chat"](Answer(), MODEL)[:2], threading.Event()])
    with openai_client(new_breaker([]), provider.url).chat.completions.create(**ASK, stream=True) as stream:
        next(stream)
    assert [line["estimated"] for line in ledger_lines(ledger)] == [True]
    assert eventually(lambda: provider.calls[0].cut)


async def test_uploads_audio_and_unpriced_routes(new_breaker, provider, ledger):
    provider.script_all = True
    provider.answer = lambda _: web.json_response(
        {"id": "f", "text": "Hi", "usage": {"type": "duration", "seconds": 60}}
    )
    breaker = new_breaker([])
    client = openai_client(breaker, provider.url)
    assert client.files.create(file=("a.txt", b"x" * 100_000), purpose="batch").id == "f"
    assert client.audio.transcriptions.create(model="whisper-1", file=("a.mp3", b"x" * 9)).text == "Hi"
    async with openai.AsyncOpenAI(base_url=provider.url, api_key="k", http_client=breaker.async_http_client()) as other:
        assert (await other.files.create(file=("a.txt", b"x" * 100_000), purpose="batch")).id == "f"
    with pytest.raises(openai.APIStatusError, match="allow_unmetered"):
        client.batches.create(completion_window="24h", endpoint="/v1/chat/completions", input_file_id="f")
    assert [len(seen.body) > 100_000 for seen in provider.seen] == [True, False, True]
    assert [line["cost_usd"] for line in ledger_lines(ledger)] == [0.006]


@pytest.mark.parametrize(
    ("url", "model", "tier", "cost"),
    [
        ("https://api.groq.com/openai", "llama-3.3-70b-versatile", "groq", 0.59),
        ("https://api.cerebras.ai", "gpt-oss-120b", "api.cerebras.ai", 0.35),
        ("https://gateway.test", "gpt-4o", "gateway.test", 2.5),
    ],
)
def test_the_host_chooses_the_price_list(new_breaker, ledger, monkeypatch, url, model, tier, cost):
    def answer(request):
        assert str(request.url) == f"{url}/v1/chat/completions"
        return httpx2.Response(200, json={"choices": [], "usage": {"prompt_tokens": 1_000_000, "completion_tokens": 0}})

    monkeypatch.setattr(Connections, "blocking", lambda *_: httpx2.MockTransport(answer))  # nothing leaves the process
    openai_client(new_breaker([]), url).chat.completions.create(**ASK | {"model": model})
    assert [(line["tier"], line["cost_usd"]) for line in ledger_lines(ledger)] == [(f"{tier}:{model}", cost)]


def test_a_local_tiers_own_address_is_free(new_breaker, local, ledger):
    breaker = new_breaker([ollama_tier("small", local.url)], daily_limit_usd=0)
    reply = openai_client(breaker, local.url).chat.completions.create(**ASK)
    assert (reply.choices[0].message.content, local.calls[0].path) == ("Local answer.", "/api/chat")
    assert ledger_total(ledger) == 0


def test_the_same_model_under_another_key_is_a_fallback(new_breaker, provider):
    provider.answer = lambda seen: error(402) if "caller-key" in seen.headers["authorization"] else Answer()
    client = openai_client(new_breaker([openai_tier("spare-key", MODEL, base_url=provider.url)]), provider.url)
    reply = client.chat.completions.with_raw_response.create(**ASK)
    assert "out of quota" in reply.headers["x-llm-cb-reason"]
    assert [seen.headers["authorization"] for seen in provider.seen] == ["Bearer caller-key", "Bearer spare-key"]
