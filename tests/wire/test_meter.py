"""Seeded property tests of our own parsers: cut anywhere, disguised, malformed and deeply nested."""

import gzip
import json
import random
from contextlib import suppress

import brotli
import pytest

from llm_circuit_breaker.core.limits import Limits
from llm_circuit_breaker.core.loops import Observation
from llm_circuit_breaker.core.memory import Memory
from llm_circuit_breaker.core.trips import Caller
from llm_circuit_breaker.core.usage import Usage
from llm_circuit_breaker.engine.config import PricingMatrix
from llm_circuit_breaker.engine.legs.request import read_request
from llm_circuit_breaker.engine.pricing import Pricer
from llm_circuit_breaker.engine.providers import Target, provider_at
from llm_circuit_breaker.store.problems import Problems
from llm_circuit_breaker.wire import media, sse
from llm_circuit_breaker.wire.chat import CHAT
from llm_circuit_breaker.wire.codecs import TooLarge, zstd
from llm_circuit_breaker.wire.gemini import GEMINI
from llm_circuit_breaker.wire.messages import MESSAGES
from llm_circuit_breaker.wire.meter import Meter
from llm_circuit_breaker.wire.responses import RESPONSES
from llm_circuit_breaker.wire.values import with_fields
from tests.support import replies
from tests.support.conversations import TextStep, history_request, step
from tests.support.proxy import MODEL
from tests.support.replies import BODIES, EVENTS, Answer

WIRE = {"messages": MESSAGES, "chat": CHAT, "responses": RESPONSES, "gemini": GEMINI}
OTHER_ROUTES = [media.EMBEDDINGS, media.GEMINI_EMBEDDINGS, media.IMAGES, media.SPEECH, media.TRANSCRIPTION]
PACKERS = {
    None: bytes,
    "gzip": gzip.compress,
    "br": lambda data: brotli.compress(data, quality=4),
    "zstd": zstd.compress,
}
EVENT_STREAM = "text/event-stream"
TARGET = Target(provider_at("openrouter", "http://127.0.0.1:1"), MODEL)

FAKE = {"usage": {"input_tokens": 1, "prompt_tokens": 1, "output_tokens": 1}, "usageMetadata": {"promptTokenCount": 1}}
DISGUISES = [
    replies.sse({"type": "message_delta", **FAKE}, "message_delta").decode(),
    replies.sse({"type": "response.completed", "response": FAKE}).decode(),
    '\n\ndata: {"type":"message_stop"}\n\n',
    "\r\n\r\ndata: [DONE]\n\n",
    'é"usage"\u2028😀',
]

every_protocol = pytest.mark.parametrize("protocol", WIRE)


def cut(data, chance):
    points = sorted(chance.sample(range(1, len(data)), min(chance.choice([1, 5, 60, 5000]), len(data) - 1)))
    return [data[start:end] for start, end in zip([0, *points], [*points, None], strict=True)]


def metered(wire, chunks, content_type=EVENT_STREAM, encoding=None, **options):
    meter = Meter(wire, content_type, encoding, **options)
    return meter, b"".join([*map(meter.feed, chunks), meter.finish()])


@every_protocol
@pytest.mark.parametrize("seed", range(40))
def test_usage_is_the_same_however_a_reply_is_cut_packed_or_worded(protocol, seed):
    chance = random.Random(seed)
    prompt, output = chance.randrange(1000, 10**6), chance.randrange(2, 10**5)
    text = " ".join(chance.choices(DISGUISES, k=4))
    answer = Answer(text, prompt, output, chance.randrange(1000), tool_calls=[("report", FAKE)])
    if chance.random() < 0.8:
        content_type, body = EVENT_STREAM, b"".join(EVENTS[protocol](answer, MODEL)).replace(b"\r\n", b"\n")
        body = body.replace(b"\n", chance.choice([b"\n", b"\r\n"])).replace(
            b"\n\n", chance.choice([b"\n\n", b"\n\n: hi\n\n"])
        )
    else:
        content_type, body = "application/json", json.dumps(BODIES[protocol](answer, MODEL), indent=1).encode()
    encoding = chance.choice(list(PACKERS))
    packed = PACKERS[encoding](body)
    meter, passed = metered(WIRE[protocol], cut(packed, chance), content_type, encoding)
    assert passed == packed
    assert (meter.reading.parts, meter.reading.final) == ([Usage(prompt, answer.cache_read, 0, output)], True)


@every_protocol
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_cut_at_every_single_byte(protocol, newline):
    body = b"".join(EVENTS[protocol](Answer(), MODEL)).replace(b"\r\n", b"\n").replace(b"\n", newline)
    for point in range(1, len(body)):
        assert metered(WIRE[protocol], [body[:point], body[point:]])[0].reading.parts == [Usage(100, 0, 0, 1980)]


@every_protocol
def test_text_that_looks_like_the_end_ends_nothing(protocol):
    meter = Meter(WIRE[protocol], EVENT_STREAM, None)
    answer = Answer(" ".join(each.replace(" ", "") for each in DISGUISES))
    for event in EVENTS[protocol](answer, MODEL)[:-1]:
        meter.feed(event)
        assert not meter.ended


@pytest.mark.parametrize("seed", range(30))
def test_only_the_usage_chunk_is_withheld(seed):
    *events, usage, done = EVENTS["chat"](Answer(" ".join(DISGUISES)), MODEL)
    meter, passed = metered(CHAT, cut(b"".join([*events, usage, done]), random.Random(seed)), hide_usage=True)
    assert (passed, meter.reading.final) == (b"".join([*events, done]), True)


def test_anthropics_deltas_overwrite_and_may_lower_a_count():
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 55_096}}}
    delta = {"type": "message_delta", "usage": {"input_tokens": None, "cache_read_input_tokens": 0, "output_tokens": 7}}
    assert metered(MESSAGES, [replies.sse(start), replies.sse(delta)])[0].reading.parts == [Usage(5, 0, 0, 7)]


def test_an_event_over_several_lines_and_without_its_last_blank_line():
    event = b'data: {"choices": [],\ndata:"x_groq": {"usage": {"prompt_tokens": 3, "completion_tokens": 4}}}'
    assert metered(CHAT, [event])[0].reading.parts == [Usage(3, 0, 0, 4)]


def test_an_endless_event_is_not_kept(monkeypatch):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 10_000)
    meter, passed = metered(CHAT, [b"data: " + b"x" * 999] * 100)
    assert (len(passed), meter.reading.parts) == (100_500, [])
    with pytest.raises(TooLarge):
        metered(CHAT, [b"x" * 999] * 100, hide_usage=True)


JUNK = [
    None,
    True,
    -1,
    10**30,
    1e308,
    0.5,
    "",
    "x",
    "9" * 5000,
    "\u0660",
    [],
    [None],
    [[]],
    {},
    {"type": []},
    {"text": 5},
]


def mutated(value, chance):
    if chance.random() < 0.07:
        return chance.choice([*JUNK, "DEEP"])
    if isinstance(value, dict):
        return {key: mutated(inner, chance) for key, inner in value.items() if chance.random() > 0.03}
    return [mutated(inner, chance) for inner in value] if isinstance(value, list) else value


def garbled(value, chance):
    depth = chance.choice([50, 400, 900, 980, 100_000])
    data = json.dumps(mutated(value, chance)).encode().replace(b'"DEEP"', b"[" * depth + b"]" * depth)
    if chance.random() < 0.15:
        point = chance.randrange(len(data) + 1)
        data = data[:point] + chance.choice([b"\xff", b"\\ud800", b'"', b"\x00"]) + data[point + chance.randrange(3) :]
    return data


EXTRA_FIELDS = {
    "tools": [{"type": "web_search", "max_uses": 2}, {"googleSearch": {}}],
    "thinking": {"budget_tokens": 5},
    "n": 2,
    "prompt": ["a"],
    "stream": True,
    "stream_options": {},
    "service_tier": "priority",
    "conversation": {"id": "c"},
    "generationConfig": {"thinkingConfig": {"thinkingBudget": 1}, "responseModalities": ["AUDIO"]},
    "system": [
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERé"}},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}, "cache_control": {"ttl": "1h"}},
    ],
}


@every_protocol
def test_any_request_gets_a_quote_and_a_verdict(protocol):
    chance, pricer = random.Random(protocol), Pricer(PricingMatrix(), Problems())
    path, request = history_request(
        protocol, "Go", [TextStep("a", "b"), step("bash", {"a": [1]}, "no"), step("b", {}, "")]
    )
    for _ in range(1500):
        wire = chance.choice([WIRE[protocol]] * 10 + OTHER_ROUTES)
        plain, facts = read_request(wire, path, garbled(request | EXTRA_FIELDS, chance))
        quote = pricer.quote(TARGET, facts, 0, 0)
        assert 0 <= quote.worst(quote.cap) < 2**63
        if facts.trail is not None:
            assert Observation(Memory(), Limits(), Caller(), facts.trail, 0).trip is None
            with suppress(RecursionError):
                assert with_fields(plain, wire.capped(plain, 5, "max_tokens")) != plain


@every_protocol
def test_any_reply_passes_whole_and_gives_a_sane_cost(protocol):
    chance, pricer = random.Random(protocol), Pricer(PricingMatrix(), Problems())
    answer = Answer(cache_read=5, tool_calls=[("bash", {"a": 1})])
    events = [json.loads(data) for data in sse.payloads(b"".join(EVENTS[protocol](answer, MODEL))) if data != b"[DONE]"]
    for _ in range(1000):
        if chance.random() < 0.5:
            content_type, chunks = EVENT_STREAM, [b"data: %b\n\n" % garbled(event, chance) for event in events]
        else:
            content_type, chunks = "application/json", [garbled(BODIES[protocol](answer, MODEL), chance)]
        wire = chance.choice([WIRE[protocol]] * 10 + OTHER_ROUTES)
        meter, passed = metered(wire, chunks, content_type, chance.choice([None] * 9 + ["gzip", "new"]))
        assert passed == b"".join(chunks)
        assert 0 <= pricer.cost(TARGET, meter.reading, 0) <= 10**15


@every_protocol
def test_a_stream_that_comes_an_event_at_a_time(protocol):
    meter, events = Meter(WIRE[protocol], EVENT_STREAM, None), EVENTS[protocol](Answer("word " * 50), MODEL)
    assert list(map(meter.feed, events)) == events
    assert meter.ended is (protocol != "gemini")  # its clients read to the end of the body
    meter.finish()
    assert (meter.reading.parts, meter.output_seen() >= 50) == ([Usage(100, 0, 0, 1980)], True)
