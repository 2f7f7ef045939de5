"""Every paid call is booked at what the provider bills, and never at nothing."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from zoneinfo import ZoneInfo

import httpx2
import pytest
from aiohttp import web

from llm_circuit_breaker.engine import walk
from tests.support.background import eventually, free_port
from tests.support.provider import Raw, error
from tests.support.proxy import MODEL, PROTOCOLS, request_for
from tests.support.replies import BODIES, EVENTS, Answer, responses_body, responses_events, sse

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
streamed_and_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def proxy(start_proxy, clock):
    return start_proxy(clock=clock)


def only_line(proxy):
    (line,) = eventually(proxy.lines)
    assert eventually(lambda: proxy.status()["calls_in_flight"] == 0)
    return line


@every_protocol
@streamed_and_not
def test_the_same_usage_costs_the_same_everywhere(proxy, provider, protocol, stream):
    provider.answer = Answer(input_tokens=1000, cache_read=600, output_tokens=200)
    assert proxy.ask(protocol, stream=stream).status_code == 200
    line = only_line(proxy)
    assert (line["input_tokens"], line["cache_read_tokens"], line["output_tokens"]) == (1000, 600, 200)
    assert (line["cost_usd"], line["model"], "estimated" in line) == (0.00438, MODEL, False)


def anthropic(usage, model="claude-sonnet-4-5"):
    return "/v1/messages", model, {"type": "message", "model": model, "usage": usage}


def chat(usage, model, prefix="", **fields):
    return f"{prefix}/v1/chat/completions", model, {"model": model, "choices": [], "usage": usage, **fields}


def responses(model="gpt-4o", **fields):
    return (
        "/v1/responses",
        model,
        {"status": "completed", "usage": {"input_tokens": 1000, "output_tokens": 0}, **fields},
    )


def gemini(model, usage, **candidate):
    return f"/v1beta/models/{model}:generateContent", model, {"candidates": [candidate], "usageMetadata": usage}


SMALL = {"input_tokens": 1000, "output_tokens": 100}
SMALL_CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}
CACHED = SMALL | {
    "cache_read_input_tokens": 10_000,
    "cache_creation_input_tokens": 3000,
    "cache_creation": {"ephemeral_5m_input_tokens": 2000, "ephemeral_1h_input_tokens": 1000},
}
ADVISED = SMALL | {"iterations": [SMALL, SMALL | {"model": "claude-opus-4-8"}, SMALL]}
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}

# Each figure is worked out by hand from the provider's published rates, in millionths of a dollar.
BILLS = {
    "cache reads and both writes": (anthropic(CACHED), 3000 + 1500 + 3000 + 7500 + 6000),
    "iterations at their own model": (anthropic(ADVISED), 2 * 4500 + 7500),
    "web searches": (anthropic(SMALL | {"server_tool_use": {"web_search_requests": 2}}), 4500 + 20_000),
    "long context": (anthropic({"input_tokens": 300_000, "output_tokens": 100}), 300_000 * 6 + 2250),
    "fast mode": (anthropic(SMALL | {"speed": "fast"}, "claude-opus-5-6"), 8000 + 4000),
    "inference in the US": (anthropic(SMALL | {"inference_geo": "us"}), 4950),
    "the reply's service tier": (chat(SMALL_CHAT, "gpt-6.3-astra", service_tier="priority"), 16_000 + 8000),
    "flex": (chat(SMALL_CHAT, "gpt-5.6-sol", service_tier="flex"), 2500 + 1500),
    "OpenAI's cache writes": (
        chat(SMALL_CHAT | {"prompt_tokens_details": {"cache_write_tokens": 1000}}, "gpt-6.3-astra"),
        10_000 + 4000,
    ),
    "OpenRouter's own figure": (chat(SMALL_CHAT | {"cost": 0.5}, "openai/gpt-4o"), 500_000),
    "OpenRouter with one's own key": (
        chat(SMALL_CHAT | {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, "a/b"),
        210_000,
    ),
    "OpenRouter without a figure": (chat(SMALL_CHAT, "openai/gpt-4o"), 2500 + 1000),
    "a figure from anyone else": (chat(SMALL_CHAT | {"cost": 0}, "gpt-4o"), 2500 + 1000),
    "xAI's own figure": (chat(SMALL_CHAT | {"cost_in_usd_ticks": 37_756_000}, "grok-4", "/xai"), 3775.6),
    "thinking in the total alone": (chat(SMALL_CHAT | {"total_tokens": 1300}, MODEL, "/gemini"), 3000 + 4500),
    "DeepSeek's hits, at peak": (
        chat(SMALL_CHAT | {"prompt_cache_hit_tokens": 500}, "deepseek-flash"),
        150 + 3 + 120,
    ),
    "DeepSeek under Claude's name": (
        ("/deepseek/anthropic/v1/messages", "claude-sonnet-4-5", anthropic(SMALL)[2]),
        300 + 120,
    ),
    "overlapping counts": (
        chat(SMALL_CHAT | {"prompt_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 900}}, MODEL),
        270 + 375 + 1500,
    ),
    "searches counted from the output": (responses(output=[SEARCH, SEARCH]), 2500 + 20_000),
    "searches as reported": (responses(output=[SEARCH], tool_usage={"web_search": {"num_requests": 3}}), 32_500),
    "a drawn image": (responses(tool_usage={"image_gen": {"input_tokens": 0, "output_tokens": 1000}}), 42_500),
    "compaction, which names no model": (("/v1/responses/compact", "gpt-4o", {"usage": SMALL}), 2500 + 1000),
    "Gemini's thoughts and tool prompts": (
        gemini(MODEL, {"promptTokenCount": 900, "toolUsePromptTokenCount": 100, "thoughtsTokenCount": 100}),
        4500,
    ),
    "Gemini's grounding": (
        gemini(
            "gemini-3-flash-preview", {"promptTokenCount": 1000}, groundingMetadata={"webSearchQueries": ["a", "b"]}
        ),
        500 + 28_000,
    ),
    "Gemini's audio": (
        gemini(
            "gemini-3-flash-preview",
            {"promptTokenCount": 1000, "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 400}]},
        ),
        300 + 400,
    ),
    "embeddings": (("/v1/embeddings", "text-embedding-3-small", {"usage": {"prompt_tokens": 1000}}), 20),
    "an image": (("/v1/images/generations", "gpt-image-1", {"usage": SMALL}), 5000 + 4000),
}


@pytest.mark.parametrize("case", BILLS)
def test_the_real_bill(proxy, provider, case):
    (path, model, reply), millionths = BILLS[case]
    provider.script_all, provider.answer = True, lambda _: web.json_response(reply)
    assert proxy.http.post(path, json={"model": model}).json() == reply
    line = only_line(proxy)
    assert (line["cost_usd"], line.get("estimated")) == (pytest.approx(millionths / 1e6), None)


@every_protocol
@pytest.mark.parametrize("content_type", ["application/octet-stream", "Text/Event-Stream", "application/json"])
def test_a_stream_that_is_not_labelled_as_one(proxy, provider, protocol, content_type):
    provider.answer = Raw(EVENTS[protocol](Answer(), MODEL), content_type)
    assert proxy.ask(protocol, stream=True).headers["content-type"] == content_type
    assert only_line(proxy)["cost_usd"] == 0.03


@every_protocol
@streamed_and_not
def test_a_reply_that_ends_in_half_an_emoji(proxy, provider, protocol, stream):
    provider.answer = Answer("Cut \\ud83d \U0001f600 \ud83d")
    proxy.ask(protocol, stream=stream)
    assert only_line(proxy)["cost_usd"] == 0.03


def test_a_dearer_model_behind_a_cheap_name_raises_later_holds(start_proxy, provider):
    provider.answer = lambda _: web.json_response(BODIES["chat"](Answer(), "gpt-4o"))
    proxy = start_proxy(limits={"daily_limit_usd": 0.03})
    assert [proxy.ask(model="gpt-4o-mini").status_code for _ in range(2)] == [200, 402]


def test_absurd_sizes_are_left_to_the_provider(proxy):
    assert proxy.ask(cap=10**23, n=1e9).status_code == 200


def test_speech_and_transcription(proxy, provider):
    provider.script_all, provider.answer = True, Raw([b"ID3", b"\x00" * 999], "audio/mpeg")
    assert len(proxy.http.post("/v1/audio/speech", json={"model": "tts-1", "input": "é" * 1000}).content) == 1002
    provider.answer = lambda _: web.json_response({"text": "Hi", "usage": {"type": "duration", "seconds": 600}})
    form = {"data": {"model": "whisper-1"}, "files": {"file": ("a.mp3", b"\xff" * 120_000)}}
    proxy.http.post("/v1/audio/transcriptions", **form)
    provider.answer = lambda _: web.Response(text="Hi")
    proxy.http.post("/v1/audio/transcriptions", **form)
    booked = [(line["cost_usd"], line.get("estimated")) for line in proxy.lines()]
    assert booked == [(0.015, None), (0.06, None), (pytest.approx(0.006, rel=0.01), True)]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/images/generations", {"model": "gpt-image-1", "prompt": "A cat", "n": 4}),
        ("/v1/audio/speech", {"model": "tts-1-hd", "input": "x" * 20_000}),
        ("/v1/embeddings", {"model": MODEL, "input": "word " * 100_000}),
        ("/v1/chat/completions", {"model": MODEL, "messages": [], "max_tokens": 4000, "n": 16}),
        ("/v1/completions", {"model": MODEL, "prompt": ["a"] * 16, "max_tokens": 4000}),
        ("/v1/responses", {"model": "gpt-5.4", "previous_response_id": "resp_unseen", "max_output_tokens": 16}),
        (
            "/v1/messages",
            {"model": "claude-opus-5-6", "max_tokens": 9, "tools": [{"type": "web_search_1", "max_uses": 40}]},
        ),
    ],
)
def test_what_could_cost_more_than_is_left_is_not_sent(start_proxy, provider, path, body):
    assert start_proxy(limits={"daily_limit_usd": 0.5}).http.post(path, json=body).status_code == 402
    assert provider.seen == []


def test_history_kept_by_the_provider_is_held_at_its_reported_size(start_proxy, provider):
    proxy = start_proxy(limits={"daily_limit_usd": 1})
    provider.answer = Answer(input_tokens=1000, output_tokens=10)
    small = proxy.ask("responses").json()["id"]
    provider.answer = Answer(input_tokens=200_000, output_tokens=10)
    large = proxy.ask("responses", previous_response_id=small).json()["id"]
    assert proxy.ask("responses", previous_response_id=large).status_code == 402
    assert proxy.ask("responses", "again", previous_response_id=small).status_code == 200


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "text",
    ["\n".join(f"{n},{n * 7919 % 1000}.{n % 97}" for n in range(20_000)), "Շատ սովորական տեքստ է. " * 6000],
    ids=["numbers", "Armenian"],
)
def test_text_with_a_token_in_each_byte_cannot_pass_the_budget(start_proxy, provider, protocol, text):
    provider.answer = Answer(input_tokens=len(text.encode()), output_tokens=1)
    assert start_proxy(limits={"daily_limit_usd": 0.5}).ask(protocol, text).status_code == 402
    assert start_proxy(limits={"daily_limit_usd": 1.2}).ask(protocol, text).status_code == 200
    assert 0.5 < provider.bill < 1


def test_an_image_is_held_by_its_kind_and_not_its_length(start_proxy):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 4_000_000}}
    assert start_proxy(limits={"daily_limit_usd": 0.1}).ask("messages", [image]).status_code == 200


def test_an_unknown_model_gets_the_default_price_and_one_warning(proxy, caplog):
    for text in "ab":
        proxy.ask(text=text, model="mystery-9")
    assert [line["cost_usd"] for line in proxy.lines()] == [0.1, 0.1]
    assert caplog.text.count("No price is known") == 1
    assert "mystery-9" in proxy.status()["warnings"][0]


class TestMissingUsage:
    @every_protocol
    @streamed_and_not
    def test_a_reply_without_it_is_estimated(self, proxy, provider, protocol, stream):
        provider.answer = Answer("word " * 400, usage=False)
        assert proxy.ask(protocol, stream=stream).status_code == 200
        line = only_line(proxy)
        assert line["estimated"] and line["output_tokens"] >= 400 and 0.006 < line["cost_usd"] < 0.035

    @pytest.mark.parametrize(
        "body",
        [
            b"",
            b"<html>",
            b'{"usage": {"prompt_tokens": 0, "completion_tokens": 0}}',
            b'{"usage": {"prompt_tokens": -5}}',
        ],
    )
    def test_a_reply_that_says_nothing_usable(self, proxy, provider, body):
        provider.answer = Raw([body], "application/json")
        assert proxy.ask().content == body
        assert only_line(proxy)["cost_usd"] > 0

    @pytest.mark.parametrize(
        ("protocol", "usage"),
        [
            ("chat", {"usage": {"prompt_tokens": 10, "completion_tokens": None}}),
            ("chat", {"usage": {"completion_tokens": 400}}),
            ("messages", {"usage": {"input_tokens": 10}}),
            ("responses", {"usage": {"input_tokens": 10}}),
            ("gemini", {"usageMetadata": {"promptTokenCount": 10}}),
        ],
    )
    def test_half_a_report_is_completed_by_an_estimate(self, proxy, provider, protocol, usage):
        provider.answer = lambda _: web.json_response(BODIES[protocol](Answer("word " * 400), MODEL) | usage)
        proxy.ask(protocol)
        line = only_line(proxy)
        assert line["estimated"] and line["input_tokens"] >= 10 and line["output_tokens"] >= 400

    @every_protocol
    @streamed_and_not
    @pytest.mark.parametrize("answer", [Answer("word " * 400, 100, 0), Answer("word " * 400, 0, 20)])
    def test_a_zero_that_is_reported_is_believed(self, proxy, provider, protocol, stream, answer):
        provider.answer = answer
        proxy.ask(protocol, stream=stream)
        assert (only_line(proxy)["cost_usd"], only_line(proxy).get("estimated")) == (0.0003, None)

    def test_a_running_count_that_stops_at_zero(self, proxy, provider):
        first = {"choices": [{"delta": {"content": "a"}}], "usage": {"prompt_tokens": 5, "completion_tokens": 0}}
        provider.answer = Raw([sse(first), *EVENTS["chat"](Answer("word " * 400, usage=False), MODEL)])
        proxy.ask(stream=True)
        assert only_line(proxy)["estimated"] and only_line(proxy)["output_tokens"] >= 400

    @every_protocol
    def test_a_stream_that_closes_cleanly_before_its_end(self, proxy, provider, protocol):
        provider.answer = Raw(EVENTS[protocol](Answer("a b c d e f g"), MODEL)[:4])
        proxy.ask(protocol, stream=True)
        line = only_line(proxy)
        assert line["estimated"] and line["cost_usd"] >= 0.03

    @every_protocol
    def test_the_client_hangs_up_in_a_stream(self, proxy, provider, protocol):
        provider.answer = Raw([*EVENTS[protocol](Answer("a b c d e f g"), MODEL)[:3], threading.Event()])
        path, body = request_for(protocol, stream=True)
        with proxy.http.stream("POST", path, json=body) as reply:
            next(reply.iter_bytes())
        line = only_line(proxy)
        assert line["estimated"] and line["cost_usd"] >= 0.03  # the provider may bill all 2,000 tokens
        assert eventually(lambda: provider.calls[0].cut)

    def test_the_client_gives_up_on_a_plain_call(self, proxy, provider):
        provider.answer = Answer(delay=60)
        path, body = request_for("chat")
        with pytest.raises(httpx2.ReadTimeout):
            proxy.http.post(path, json=body, timeout=0.5)
        line = only_line(proxy)
        assert line["estimated"] and line["cost_usd"] >= provider.bill
        assert eventually(lambda: provider.calls[0].cut)

    def test_a_cut_stream_with_a_huge_cap_is_not_booked_at_its_worst_case(self, proxy, provider):
        provider.answer = Raw(EVENTS["messages"](Answer(input_tokens=9000, cache_read=8000), MODEL)[:3], cut=True)
        with pytest.raises(httpx2.RemoteProtocolError):
            proxy.ask("messages", stream=True, cap=128_000)
        line = only_line(proxy)
        assert (line["estimated"], line["cache_read_tokens"]) == (True, 8000) and line["cost_usd"] < 0.1

    def test_a_connection_that_breaks_after_sending(self, proxy, provider):
        provider.answer = lambda seen: seen.request.transport.close() or web.Response()
        assert proxy.ask().status_code == 502
        assert (only_line(proxy)["estimated"], len(provider.calls)) == (True, 1)


class TestWhatCostsNothing:
    @pytest.mark.parametrize("status", [400, 401, 429, 500, 529])
    def test_a_refusal(self, proxy, provider, status):
        provider.answer = lambda _: error(status)
        assert proxy.ask().status_code == status
        assert (proxy.lines(), proxy.status()["held_usd"]) == ([], 0)

    def test_a_refusal_inside_a_200(self, proxy, provider):
        provider.answer = Raw([sse({"type": "error", "error": {"type": "overloaded_error"}}, "error")])
        assert b"overloaded_error" in proxy.ask("messages", stream=True).content
        assert (proxy.lines(), proxy.status()["held_usd"]) == ([], 0)

    @pytest.mark.parametrize("protocol", ["messages", "chat", "responses"])
    def test_an_error_before_any_of_the_answer_which_also_fails_over(self, start_proxy, provider, local, protocol):
        opening = [sse({"type": "ping"}, "ping")] * (protocol == "messages") + EVENTS[protocol](Answer(), MODEL)[:1]
        provider.answer = Raw([*opening, 0.05, sse({"type": "error", "error": {"type": "overloaded_error"}}, "error")])
        proxy = start_proxy(local=local)
        assert "Local" in proxy.ask(protocol, stream=True).text
        assert (only_line(proxy)["tier"], only_line(proxy)["cost_usd"]) == ("ollama:small", 0)

    def test_a_provider_that_cannot_be_reached(self, start_proxy):
        proxy = start_proxy(routing={"providers": {"openai": {"base_url": f"http://127.0.0.1:{free_port()}"}}})
        reply = proxy.ask()
        assert (reply.status_code, proxy.lines(), proxy.status()["held_usd"]) == (502, [], 0)
        assert "connection refused" in reply.json()["error"]["message"]

    def test_local_models_and_free_routes_with_no_budget(self, start_proxy, local):
        routing = {"providers": {"mine": {"base_url": local.url, "local": True}}}
        proxy = start_proxy(limits={"daily_limit_usd": 0}, local=local, fallback=[], routing=routing)
        assert proxy.ask().status_code == 402
        assert proxy.ask(prefix="/ollama").status_code == proxy.ask(prefix="/mine").status_code == 200
        assert proxy.http.post("/ollama/api/chat", json={"model": "small"}).status_code == 200
        assert proxy.http.get("/v1/models").json()["data"]
        assert proxy.ask(prefix="/ollama", model="big:cloud").status_code == 402
        assert proxy.http.post("/ollama/api/chat", json={"model": "big:cloud"}).status_code == 402
        assert {line["cost_usd"] for line in proxy.lines()} == {0}


class TestBackgroundCalls:
    @pytest.fixture
    def done(self, provider):
        done = responses_body(Answer(), MODEL)
        provider.script_all = True
        provider.answer = lambda _: web.json_response(done | {"status": "queued", "usage": None})
        return done

    def test_booked_once_however_often_and_wherever_it_is_fetched(self, start_proxy, provider, done):
        first, second = start_proxy(), start_proxy()
        url = f"/v1/responses/{first.ask('responses', background=True).json()['id']}"
        assert first.http.get(url).json()["status"] == "queued"
        assert first.status()["held_usd"] > 0.03 and first.lines() == []
        first.close()
        provider.answer = Raw([sse({"type": "response.completed", "response": done})])
        second.http.get(f"{url}?stream=true")
        provider.answer = lambda _: web.json_response(done)
        assert [second.http.get(url).json() for _ in range(3)] == [done] * 3
        assert only_line(second)["cost_usd"] == 0.03

    def test_one_never_fetched_is_estimated(self, proxy, clock, done):
        proxy.ask("responses", background=True)
        for seconds in (3 * 3600, 6, 6):
            clock.advance(seconds)
            proxy.engine.tick()
        line = only_line(proxy)
        assert line["estimated"] and line["cost_usd"] >= 0.03

    def test_one_streamed_to_its_end_is_not_booked_again(self, proxy, provider, done):
        provider.answer = Raw(responses_events(Answer(), MODEL))
        completed = json.loads(proxy.ask("responses", background=True, stream=True).text.rpartition("data: ")[2])
        provider.answer = lambda _: web.json_response(completed["response"])
        proxy.http.get(f"/v1/responses/{completed['response']['id']}")
        assert only_line(proxy)["cost_usd"] == 0.03


class TestUnpricedRoutes:
    PATHS = ("/v1/batches", "/v1/messages/batches", "/v1/videos", "/v1/new", "/v1beta/models/m:predict")

    def test_they_are_refused_by_default(self, proxy, provider):
        for path in self.PATHS:
            reply = proxy.http.post(path, json={})
            assert reply.status_code == 402 and "allow_unmetered" in reply.json()["error"]["message"]
        assert provider.seen == []

    def test_allowed_ones_are_counted_and_obey_a_trip(self, start_proxy, provider):
        proxy = start_proxy(limits={"allow_unmetered": ["/v1/batches", "/v1beta/models/*:predict"]})
        assert [proxy.http.post(path, json={}).status_code for path in self.PATHS] == [404, 402, 402, 402, 404]
        assert proxy.http.post("/groq/openai/v1/batches", json={}).status_code == 404
        assert proxy.status()["unmetered_calls"] == len(provider.seen) == 3
        proxy.engine.stop()
        assert proxy.http.post("/v1/batches", json={}).json()["error"]["type"] == "circuit_breaker_active"

    @pytest.mark.parametrize("path", ["/v1/chat/completions/", "/v1//chat/%63ompletions", "/chat/completions"])
    def test_an_odd_spelling_is_still_metered(self, start_proxy, provider, path):
        reply = start_proxy(limits={"daily_limit_usd": 0}).http.post(path, json=request_for("chat")[1])
        assert "daily budget" in reply.text and provider.seen == []


@pytest.mark.parametrize(
    ("zone", "last_minute"),
    [
        ("Asia/Tokyo", "2027-01-15 23:59"),
        ("Asia/Kathmandu", "2027-01-31 23:59"),
        ("Europe/Paris", "2027-03-28 23:59"),
        ("America/New_York", "2027-11-07 23:59"),
    ],
)
def test_a_daily_budget_reopens_at_local_midnight(start_proxy, clock, zone, last_minute):
    end = datetime.fromisoformat(last_minute).replace(tzinfo=ZoneInfo(zone))
    clock.now = end.replace(hour=0, minute=1).timestamp()
    proxy = start_proxy(limits={"daily_limit_usd": 0.05, "timezone": zone}, clock=clock)
    assert proxy.ask().status_code == 200
    clock.now = end.timestamp()
    assert proxy.ask().status_code == 402
    clock.advance(60)
    assert proxy.ask().status_code == 200


class TestLoweredCaps:
    LIMITS = {"daily_limit_usd": 1}  # noqa: RUF012

    def test_a_request_that_fits_is_untouched(self, start_proxy, provider):
        reply = start_proxy(limits={"daily_limit_usd": 50}).ask(cap=None)
        assert provider.calls[0].cap is None and "x-llm-cb-output-cap" not in reply.headers

    @pytest.mark.parametrize(
        "refusal",
        [
            "max_tokens is too large: {}. This model supports at most 16384 completion tokens.",
            "`max_completion_tokens` must be less than or equal to `16384`, not {}",
            "Invalid max_tokens value {}, the valid range of max_tokens is [1, 16384]",
            "maxOutputTokens is {} but the supported range is from 1 (inclusive) to 16385 (exclusive).",
        ],
    )
    def test_a_lower_ceiling_is_learned(self, start_proxy, provider, refusal):
        provider.answer = lambda seen: error(400, refusal.format(seen.cap)) if seen.cap > 16384 else Answer()
        proxy = start_proxy(limits=self.LIMITS)
        assert [proxy.ask(cap=None).headers["x-llm-cb-output-cap"] for _ in range(2)] == ["16384"] * 2
        assert [seen.cap for seen in provider.calls] == [32_000, 16384, 16384]
        assert proxy.lines()[0]["output_cap"] == 16384

    def test_the_other_name_is_tried(self, start_proxy, provider):
        unknown = "Unrecognized request argument supplied: max_completion_tokens"
        provider.answer = lambda seen: error(400, unknown) if "max_completion_tokens" in seen.json else Answer()
        assert start_proxy(limits=self.LIMITS).ask(cap=None, model="gpt-5.4").status_code == 200
        assert len(provider.calls) == 2
        assert provider.calls[-1].json["max_tokens"] == 32_000

    @pytest.mark.parametrize(("budget", "status"), [(1, 402), (2.5, 200)])
    def test_a_provider_that_takes_no_cap_needs_the_whole_worst_case(self, start_proxy, provider, budget, status):
        async def answer(seen):
            await asyncio.sleep(0.2)
            return error(400, "Unsupported parameter: max_output_tokens") if seen.cap else Answer()

        provider.answer, proxy = answer, start_proxy(limits={"daily_limit_usd": budget})
        with ThreadPoolExecutor(2) as threads:
            replies = list(threads.map(lambda text: proxy.ask("responses", text, cap=None), "ab"))
        assert [reply.status_code for reply in replies] == [status] * 2

    def test_an_unrelated_400_goes_back_at_once(self, start_proxy, provider):
        provider.answer = lambda _: error(400, "messages: roles must alternate")
        assert start_proxy(limits=self.LIMITS).ask(cap=None).status_code == 400
        assert len(provider.calls) == 1

    @pytest.mark.parametrize(
        ("thinking", "budget", "cap"), [(31_999, 0.6, 32_000), (50_000, 0.9, 54_096), (31_999, 0.4, None)]
    )
    def test_the_cap_stays_above_the_thinking_budget(self, start_proxy, provider, thinking, budget, cap):
        proxy = start_proxy(limits={"daily_limit_usd": budget})
        reply = proxy.ask("messages", cap=64_000, thinking={"type": "enabled", "budget_tokens": thinking})
        assert ([seen.cap for seen in provider.calls], reply.status_code) == (([cap], 200) if cap else ([], 402))


def test_a_small_call_does_not_jump_the_queue_and_a_long_wait_ends_in_429(start_proxy, provider, clock, cleanup):
    proxy, gate, replies = start_proxy(limits={"daily_limit_usd": 0.5}, clock=clock), threading.Event(), {}
    cleanup.callback(gate.set)
    provider.answer = Raw([gate, json.dumps(BODIES["chat"](Answer(), MODEL)).encode()], "application/json")

    def send(name, cap):
        waiting = proxy.engine.waiting + len(provider.calls)
        threading.Thread(target=lambda: replies.update({name: proxy.ask(text=name, cap=cap)})).start()
        eventually(lambda: proxy.engine.waiting + len(provider.calls) > waiting)

    send("flying", 30_000)
    send("impatient", 30_000)
    clock.advance(walk.LONGEST_WAIT - 1)
    send("large", 20_000)
    send("small", 10)
    assert proxy.status()["held_usd"] > 0.45 and proxy.status()["spend_today"] == 0
    clock.advance(2)
    timed_out = eventually(lambda: replies.get("impatient"))
    assert (timed_out.status_code, timed_out.headers["x-should-retry"], len(provider.calls)) == (429, "true", 1)
    gate.set()
    eventually(lambda: len(replies) == 4)
    assert [replies[name].status_code for name in ("large", "small")] == [200, 200]
