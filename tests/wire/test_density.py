"""The input estimate of text that is dense in tokens, and of text that only looks so."""

import base64
import inspect
import json
import random

import pytest

from llm_circuit_breaker.wire.chat import CHAT
from llm_circuit_breaker.wire.gemini import GEMINI
from llm_circuit_breaker.wire.media import EMBEDDINGS
from llm_circuit_breaker.wire.messages import MESSAGES
from llm_circuit_breaker.wire.responses import RESPONSES

NOISE = random.Random(1).randbytes(30_000)
BASE64 = base64.b64encode(NOISE).decode()
NUMBERS = str(list(NOISE))
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def tokens_a_byte(protocol, request):
    body = json.dumps(request).encode()
    return protocol.facts(body, "").input_tokens / len(body)


def said(content, role="user"):
    return {"messages": [{"role": role, "content": content}]}


@pytest.mark.parametrize("text", [NUMBERS, BASE64, NOISE.hex(), NOISE.hex(" ")], ids=lambda text: text[:8])
def test_numbers_hex_and_base64_are_held_at_a_token_a_byte(text):
    assert 0.99 < tokens_a_byte(CHAT, said(text)) < 1.03


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        (MESSAGES, {"system": NUMBERS}),
        (MESSAGES, said([PICTURE, {"type": "text", "text": NUMBERS}])),
        (MESSAGES, said([{"type": "tool_use", "input": {"source": NUMBERS}}], "assistant")),
        (CHAT, {"prompt": NUMBERS}),
        (RESPONSES, {"input": NUMBERS}),
        (RESPONSES, {"instructions": NUMBERS}),
        (GEMINI, {"systemInstruction": {"parts": [{"text": NUMBERS}]}}),
        (EMBEDDINGS, {"input": [NUMBERS]}),
    ],
)
def test_wherever_they_stand(protocol, body):
    assert tokens_a_byte(protocol, body) > 0.99


def test_an_attached_text_file_is_held_at_a_token_a_byte():
    file = {"inlineData": {"mimeType": "text/csv", "data": base64.b64encode(NUMBERS.encode()).decode()}}
    assert GEMINI.facts(json.dumps({"contents": [{"parts": [file]}]}).encode(), "").input_tokens > len(NUMBERS)


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        (CHAT, said(inspect.getsource(inspect))),
        (CHAT, said("Это обычный текст. 这是普通的文字。" * 2000)),
        (MESSAGES, said([{"type": "thinking", "thinking": "", "signature": BASE64}], "assistant")),
        (RESPONSES, {"input": [{"type": "reasoning", "encrypted_content": BASE64}]}),
        (GEMINI, {"contents": [{"role": "model", "parts": [{"text": "", "thoughtSignature": BASE64}]}]}),
    ],
)
def test_code_escaped_letters_and_sealed_thoughts_add_nothing(protocol, body):
    assert tokens_a_byte(protocol, body) < 0.43
