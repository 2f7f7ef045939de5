"""The input estimate of text that is dense in tokens, and of text that only looks so."""

import base64
import inspect
import json
import random
import string

import pytest

from llm_circuit_breaker.engine.legs.request import read_request
from llm_circuit_breaker.wire.chat import CHAT
from llm_circuit_breaker.wire.gemini import GEMINI
from llm_circuit_breaker.wire.media import EMBEDDINGS, SPEECH
from llm_circuit_breaker.wire.messages import MESSAGES
from llm_circuit_breaker.wire.responses import RESPONSES
from llm_circuit_breaker.wire.sizes import likely_tokens, most_tokens

NOISE = random.Random(1).randbytes(30_000)
BASE64 = base64.b64encode(NOISE).decode()
NUMBERS = str(list(NOISE))
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
ARMENIAN = "Շատ սովորական տեքստ է. " * 2000


def drawn(characters, between=""):
    return between.join(random.Random(1).choices(characters, k=30_000))


def tokens_a_byte(protocol, request):
    body = json.dumps(request, ensure_ascii=False).encode()
    return protocol.facts(body, "").input_tokens / len(body)


def said(content, role="user"):
    return {"messages": [{"role": role, "content": content}]}


@pytest.mark.parametrize("text", [NUMBERS, BASE64, NOISE.hex(), NOISE.hex(" ")], ids=lambda text: text[:8])
def test_numbers_hex_and_base64_are_held_at_a_token_a_byte(text):
    assert 0.99 < tokens_a_byte(CHAT, said(text)) < 1.03


# The most tokens a byte that such text took in cl100k_base, o200k_base and Claude 2's tokenizer.
@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize(
    ("text", "rate"),
    [
        pytest.param(ARMENIAN, 0.98, id="Armenian"),
        pytest.param("Αυτό είναι απλό κείμενο. " * 2000, 0.59, id="Greek"),
        pytest.param("এটি সাধারণ লেখা। " * 2000, 0.66, id="Bengali"),
        pytest.param("នេះជាអត្ថបទធម្មតា។" * 2000, 0.93, id="Khmer"),
        pytest.param("Đây là văn bản bình thường. " * 2000, 0.53, id="Vietnamese"),
        pytest.param("這是普通的文字。" * 2000, 0.44, id="Chinese"),
        pytest.param(drawn([chr(code) for code in range(0x1F300, 0x1F650)]), 0.71, id="emoji"),
        pytest.param(drawn([chr(code) for code in range(0x2800, 0x2900)]), 0.99, id="braille"),
        pytest.param(drawn("acgt"), 0.48, id="genes"),
        pytest.param(drawn(string.ascii_lowercase), 0.54, id="letters"),
        pytest.param(drawn("abcdefg", ","), 1, id="flags"),
        pytest.param(drawn("#. "), 0.5, id="maze"),
    ],
)
def test_other_scripts_and_patterns_are_held_at_their_dearest(text, rate, escaped):
    body = json.dumps(said(text), ensure_ascii=escaped).encode()
    assert CHAT.facts(body, "").input_tokens >= rate * len(text.encode())


@pytest.mark.parametrize("text", [NUMBERS, ARMENIAN], ids=["numbers", "script"])
@pytest.mark.parametrize(
    ("protocol", "request_with"),
    [
        (MESSAGES, lambda text: {"system": text}),
        (MESSAGES, lambda text: said([PICTURE, {"type": "text", "text": text}])),
        (MESSAGES, lambda text: said([{"type": "tool_use", "input": {"source": text}}], "assistant")),
        (CHAT, lambda text: {"prompt": text}),
        (RESPONSES, lambda text: {"input": text}),
        (RESPONSES, lambda text: {"instructions": text}),
        (GEMINI, lambda text: {"systemInstruction": {"parts": [{"text": text}]}}),
        (EMBEDDINGS, lambda text: {"input": [text]}),
        (SPEECH, lambda text: {"input": text}),
    ],
)
def test_wherever_they_stand(protocol, request_with, text):
    assert tokens_a_byte(protocol, request_with(text)) > 0.99


def test_also_in_a_body_that_only_its_provider_can_read():
    body = b'{"contents": [{"parts": [{"text": "%b"},]}]}' % ARMENIAN.encode()
    assert read_request(GEMINI, "/v1beta/models/m:generateContent", body)[1].input_tokens > 0.99 * len(body)


def test_a_script_does_not_raise_the_size_that_a_context_is_planned_by():
    body = json.dumps(said(ARMENIAN), ensure_ascii=False).encode()
    facts = CHAT.facts(body, "")
    assert likely_tokens(facts) == pytest.approx(len(body) / 3.5, rel=0.01)
    assert most_tokens(facts) > len(body)


def test_the_digits_of_escaped_letters_are_not_taken_for_numbers():
    body = json.dumps(said("Это обычный текст. 这是普通的文字。" * 2000)).encode()
    facts = CHAT.facts(body, "")
    assert (facts.input_tokens - facts.script_tokens) / len(body) < 0.43


def test_an_attached_text_file_is_held_at_a_token_a_byte():
    file = {"inlineData": {"mimeType": "text/csv", "data": base64.b64encode(NUMBERS.encode()).decode()}}
    assert GEMINI.facts(json.dumps({"contents": [{"parts": [file]}]}).encode(), "").input_tokens > len(NUMBERS)


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        (CHAT, said(inspect.getsource(inspect))),
        (CHAT, said(("This is a line of ordinary English. " * 5 + "Then a dash \N{EM DASH} and on. ") * 500)),
        (MESSAGES, said([{"type": "thinking", "thinking": "", "signature": BASE64}], "assistant")),
        (RESPONSES, {"input": [{"type": "reasoning", "encrypted_content": BASE64}]}),
        (GEMINI, {"contents": [{"role": "model", "parts": [{"text": "", "thoughtSignature": BASE64}]}]}),
    ],
)
def test_code_english_and_sealed_thoughts_add_next_to_nothing(protocol, body):
    assert tokens_a_byte(protocol, body) < 0.43


@pytest.mark.parametrize(("text", "most"), [("Это обычный текст. ", 0.52), ("这是普通的文字。", 0.63)])
def test_cyrillic_and_chinese_add_little(text, most):
    assert tokens_a_byte(CHAT, said(text * 2000)) < most
