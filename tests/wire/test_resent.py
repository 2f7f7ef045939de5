"""A history that was seen before is skipped, and the request reads just as it would have the first time."""

import json
import random

import pytest
from msgspec.structs import replace

from llm_circuit_breaker.wire import chat, gemini, messages, resent, responses
from tests.support.conversations import TextStep, history_request, step

PROTOCOLS = {
    "chat": (chat, chat.CHAT),
    "messages": (messages, messages.MESSAGES),
    "responses": (responses, responses.RESPONSES),
    "gemini": (gemini, gemini.GEMINI),
}
STYLES = [{"separators": (",", ":")}, {}, {"indent": 2}, {"separators": (" ,\r\n\t", ":"), "ensure_ascii": False}]
PICTURES = {
    "chat": {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]},
    "messages": {"role": "user", "content": [{"type": "image", "source": {"type": "base64", "data": "AAAA"}}]},
    "responses": {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]},
    "gemini": {"role": "user", "parts": [{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]},
}


class Reader:
    """Reads each body with what it remembers, and checks that against reading it afresh."""

    def __init__(self, name, monkeypatch):
        module, self._protocol = PROTOCOLS[name]
        self.inner, self.decoded = module._reader, []
        self.field, decode = self.inner._field, self.inner._decode
        monkeypatch.setattr(self.inner, "_runs", [])
        monkeypatch.setattr(self.inner, "_decode", lambda body: self.decoded.append(len(body)) or decode(body))

    def check(self, body):
        """Returns how many bytes it had to decode."""
        remembered, self.inner._runs = self.inner._runs, []
        afresh = self._reading(body)
        self.inner._runs, self.decoded[:] = remembered, []
        assert self._reading(body) == afresh
        return sum(self.decoded)

    def _reading(self, body):
        try:
            facts = self._protocol.facts(body, "/v1beta/models/m:generateContent")
        except ValueError as error:
            return str(error)
        return replace(facts, trail=replace(facts.trail, steps=list(facts.trail.steps())))


def steps(count, mark=""):
    return [step("read", {"n": n}, f"{mark} line {n}\n" * 200, ids=[f"call_{mark}{n}"]) for n in range(count)]


def body_of(name, history, task="Work."):
    return json.dumps(history_request(name, task, history)[1]).encode()


@pytest.mark.parametrize("name", PROTOCOLS)
def test_the_bytes_decoded_do_not_grow_with_the_history(name, monkeypatch):
    reader, agents = Reader(name, monkeypatch), {mark: steps(120, mark) for mark in "abc"}
    decoded = [reader.check(body_of(name, each[:n])) for n in range(100, 120) for each in agents.values()]
    assert min(decoded[:3]) > 200_000
    assert max(decoded[3:]) < 30_000


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", PROTOCOLS)
def test_any_sequence_of_requests_reads_as_each_would_alone(name, seed, monkeypatch):
    monkeypatch.setattr(resent, "_WORTH_SKIPPING", 100)
    chance, reader, history, skips = random.Random(seed), Reader(name, monkeypatch), [], 0
    for _ in range(60):
        text = chance.choice(["ok", 'é "], "messages": [', "x" * chance.randrange(300)])
        history.append(chance.choice([step("run", {}, text, ids=["same"]), TextStep(text, "go on")]))
        if chance.random() < 0.1:
            del history[chance.randrange(len(history)) :: chance.choice([1, 50])]
        request = history_request(name, "Work.", history)[1]
        request[reader.field].insert(min(3, len(history)), PICTURES[name])
        request[chance.choice(["max_tokens", "max_output_tokens"])] = chance.randrange(9000)
        body = json.dumps(request, **STYLES[seed % len(STYLES)]).encode()
        skips += reader.check(body) < len(body)
        place = chance.randrange(len(body))
        reader.check(body[:place] + chance.choice([b"", b" ", b'"', b"1", b"],", b"\xff"]) + body[place + seed % 2 :])
    assert skips > 20


def test_a_picture_in_the_skipped_part_is_still_counted(monkeypatch):
    reader, request = Reader("chat", monkeypatch), history_request("chat", "Work.", steps(30))[1]
    request["messages"].insert(1, PICTURES["chat"])
    body = json.dumps(request).encode()
    assert reader.check(body) > reader.check(body)
    assert chat.CHAT.facts(body, "").images == 1


def test_the_history_is_told_from_a_copy_of_it_in_another_field(monkeypatch):
    reader, history = (
        Reader("chat", monkeypatch),
        json.dumps(history_request("chat", "Work.", steps(30))[1]["messages"]),
    )
    for template in (
        '{"messages":@}',
        '{"messages":@,"messages":[{"role":"user","content":"Other."}]}',
        '{"messages":@,"messages":null}',
        '{"metadata":@,"messages":@}',
        '{"metadata":@,"messages":@,"max_tokens":9}',
        '{"metadata":@,"messages":"Other."}',
    ):
        for _ in range(2):
            reader.check(template.replace("@", history).encode())


def test_unevenly_spaced_messages_are_read_whole(monkeypatch):
    reader, body = Reader("chat", monkeypatch), body_of("chat", steps(30)).replace(b'}, {"role', b'},{"role', 3)
    assert [reader.check(body) for _ in range(2)] == [len(body)] * 2


def test_what_is_remembered_is_bounded(monkeypatch):
    reader, history = Reader("chat", monkeypatch), steps(15)
    for number in range(100):
        reader.check(body_of("chat", history, f"Task {number}."))
    assert len(reader.inner._runs) == 64
