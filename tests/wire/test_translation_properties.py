"""Whatever comes in, a translation gives valid Chat or a reason, and a reply gives an answer or an error."""

import copy
import json
import random
from collections import Counter

import pytest

from llm_circuit_breaker.wire import ollama
from llm_circuit_breaker.wire.translate import Untranslatable
from llm_circuit_breaker.wire.translate.assembler import BadReply
from llm_circuit_breaker.wire.translate.dialects import in_dialect
from llm_circuit_breaker.wire.translate.reply import ChatReply
from tests.support.agent_requests import REQUESTS, translate
from tests.support.chat_server import DONE, USAGE, delta, tool_delta
from tests.support.replies import Answer, ollama_body, sse
from tests.support.strict import chat_faults

ODD = [None, True, 0, -1, 10**30, 1.5, "", " ", "é\n\ud83d", "x" * 300, [], {}, [None], [[]], [{}], {"type": []}]
KINDS = [
    *("custom", "namespace", "tool_search", "tool_search_call", "tool_search_output", "additional_tools", "refusal"),
    *("custom_tool_call", "custom_tool_call_output", "compaction", "allowed_tools", "document", "search_result"),
    *("tool_addition", "tool_removal", "tool_reference", "file", "input_file", "assistant", "tool", "model"),
]
CHUNKS = [
    delta(role="assistant", content="<think>Hm</think>Grüße "),
    delta(content="✓"),
    tool_delta("weather", '{"city":', call_id="a"),
    tool_delta(None, '"Rome"}'),
    tool_delta("weather", {"city": "Oslo"}, 1),
    delta("tool_calls"),
    {"choices": [], "usage": USAGE},
]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated(value, rng):
    value = copy.deepcopy(value)
    for _ in range(rng.randint(1, 4)):
        if not (found := list(places(value))):
            break
        (parent, key), (other, other_key) = rng.choice(found), rng.choice(found)
        roll = rng.random()
        if roll < 0.2:
            del parent[key]
        elif roll < 0.4 and isinstance(parent, list):
            parent.insert(rng.randrange(len(parent)), copy.deepcopy(parent[key]))
        elif roll < 0.55 and isinstance(parent, dict):
            parent["role" if "role" in parent and roll < 0.5 else "type"] = rng.choice(KINDS)
        else:
            parent[key] = copy.deepcopy(other[other_key] if roll < 0.7 else rng.choice(ODD))
    return value


def read(body, rng):
    reader, text, at = ChatReply(), "", 0
    while at < len(body):
        text += reader.feed(body[at : (at := at + rng.randint(1, 200))])
    return text + reader.feed(b""), reader.answer(1)


@pytest.mark.parametrize("protocol", REQUESTS)
def test_a_malformed_request_is_valid_chat_or_has_a_reason(protocol):
    rng, outcomes = random.Random(protocol), Counter()
    answer = read(b"".join(map(sse, CHUNKS)), rng)[1]
    for _ in range(1500):
        request = mutated(REQUESTS[protocol], rng)
        try:
            translation = translate(protocol, request)
            provider = rng.choice(["mistral", "gemini", "deepseek", "openai"])
            chat = in_dialect(translation.request, provider, "max_tokens", local=False)
        except Untranslatable as error:
            assert str(error).isprintable() and len(str(error)) < 150
            outcomes["skipped"] += 1
        else:
            assert chat_faults(chat) == [], request
            assert ollama.request_from(chat | {"model": "m"}, 4096)["messages"]
            assert json.loads(translation.whole(answer))
            outcomes["translated"] += 1
    assert min(outcomes["skipped"], outcomes["translated"]) > 200


@pytest.mark.parametrize("protocol", REQUESTS)
@pytest.mark.parametrize("depth", [40, 99, 500, 990, 100_000])
def test_deep_nesting_anywhere(protocol, depth):
    rng = random.Random(depth)
    for opening, closing in [('{"items":', "}"), ("[", "]"), ('[{"type":"search_result","content":', "}]")] * 20:
        request = copy.deepcopy(REQUESTS[protocol])
        parent, key = rng.choice(list(places(request)))
        parent[key] = "HERE"
        body = json.dumps(request).replace('"HERE"', f"{opening * depth}1{closing * depth}").encode()
        try:
            assert chat_faults(translate(protocol, body).request) == []
            assert depth < 100
        except Untranslatable as error:
            assert depth < 100 or "nested too deeply" in str(error)


def test_a_reply_reads_the_same_wherever_it_is_cut():
    rng, body = random.Random(1), b"".join(map(sse, CHUNKS)) + DONE
    for _ in range(200):
        text, answer = read(body, rng)
        assert (text, [call.arguments["city"] for call in answer.calls]) == ("Grüße ✓", ["Rome", "Oslo"])


@pytest.mark.parametrize("source", ["chat", "ollama"])
def test_a_malformed_reply_is_an_answer_or_an_error(source):
    rng, outcomes = random.Random(source), Counter()
    lines = [ollama_body(Answer(tool_calls=[("weather", {"city": "Rome"})]), "m") | {"done": n} for n in (False, True)]
    for _ in range(2000):
        if source == "chat":
            body = b"".join(map(sse, mutated(CHUNKS, rng)))
        else:
            body = b"".join(map(ollama.ReplyReader().events, [json.dumps(n).encode() for n in mutated(lines, rng)]))
        try:
            text, answer = read(body, rng)
        except BadReply:
            outcomes["error"] += 1
            continue
        outcomes["answer"] += 1
        assert all(call.name and json.loads(call.text) == call.arguments for call in answer.calls)
        protocol = rng.choice(list(REQUESTS))
        translation = translate(protocol, REQUESTS[protocol], stream=True)
        events = (translation.text(text) + translation.end(answer)).splitlines()
        assert [json.loads(line[5:]) for line in events if line.startswith(b"data: {")]
    assert min(outcomes["error"], outcomes["answer"]) > 100
