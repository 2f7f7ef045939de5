"""Paid routes that are not conversations: embeddings, images, speech and transcription."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from ..core.usage import Usage, tokens_in
from .attachments import IMAGE_TOKENS
from .density import most_tokens_in
from .gemini import Gemini, model_in, scanner
from .openai_usage import reported_cost, usage_of
from .protocol import Facts, Reading, WireProtocol
from .values import Json, as_amount, as_count, as_dict, as_text, decode

_IMAGE_OUTPUT_TOKENS = 8_000
_SPEECH_TOKENS_PER_CHARACTER = 3
_AUDIO_TOKENS_PER_SECOND = 32
_TRANSCRIPT_TOKENS_PER_SECOND = 10
_LEANEST_AUDIO = 2_000  # bytes a second

_FORM_FIELD = re.compile(rb'; name="(model|n|stream)"\r\n(?:[^\r\n]{1,200}\r\n){0,3}\r\n([^\r\n]{0,200})\r\n')
_WAV_BYTE_RATE = re.compile(rb"WAVEfmt .{12}(.{4})", re.DOTALL)


class _Reply(Struct):
    """Leaves the vectors and pictures unparsed."""

    model: Any = None
    usage: Any = None
    usageMetadata: Any = None
    duration: Any = None


_decode_reply = msgspec.json.Decoder(_Reply).decode


class _Media(WireProtocol):
    def read(self, payload: bytes, reading: Reading) -> bool:
        reply = _decode_reply(payload)
        reported = as_dict(reply.usage)
        usage = usage_of(reported)
        usage.input_tokens = usage.input_tokens or as_count(reported.get("total_tokens"))
        usage.output_tokens = as_count(reported.get("output_tokens") or reported.get("completion_tokens"))
        seconds = reported.get("seconds", reported.get("prompt_audio_seconds", reply.duration))
        usage.audio_seconds = as_amount(seconds) or 0
        reading.cost_usd = reported_cost(reported)
        if usage != Usage() or reading.cost_usd is not None:
            reading.parts, reading.final = [self._classified(usage)], True
            reading.model = as_text(reply.model)
        return False

    def _classified(self, usage: Usage) -> Usage:
        return usage


class Embeddings(_Media):
    name = "embeddings"

    def facts(self, body: bytes, path: str) -> Facts:
        request = as_dict(decode(body))
        inputs = request.get("input")
        # A token id takes as few as two bytes.
        tokens = max(len(body) // 2 if isinstance(inputs, list) else 0, most_tokens_in(body))
        return Facts(as_text(request.get("model")), input_tokens=tokens, cap=0, can_cap=False)


class GeminiEmbeddings(Gemini):
    name = "embeddings"

    def facts(self, body: bytes, path: str) -> Facts:
        facts = Facts(model_in(path), cap=0, can_cap=False)
        facts.measure(len(body), scanner.scan([msgspec.Raw(body)]))
        return facts

    def read(self, payload: bytes, reading: Reading) -> bool:
        if tokens := as_count(as_dict(_decode_reply(payload).usageMetadata).get("promptTokenCount")):
            reading.parts, reading.final = [Usage(tokens)], True
        return False


class Images(_Media):
    name = "images"

    def facts(self, body: bytes, path: str) -> Facts:
        request = _fields(body)
        pictures = body.count(b'filename="') + body.count(b'"image_url"') + body.count(b'"file_id"')
        return Facts(
            as_text(request.get("model")) or "dall-e-2",
            request.get("stream") in (True, "true"),
            input_tokens=tokens_in(min(len(body), 32_000)) + 2 * IMAGE_TOKENS * pictures,
            cap=_IMAGE_OUTPUT_TOKENS * (as_count(request.get("n")) or 1),
            can_cap=False,
            images=pictures,
        )

    def _classified(self, usage: Usage) -> Usage:
        usage.image_output_tokens = usage.image_output_tokens or usage.output_tokens
        return usage


class Speech(_Media):
    name = "speech"

    def facts(self, body: bytes, path: str) -> Facts:
        request = as_dict(decode(body))
        characters = len(as_text(request.get("input")))
        return Facts(
            as_text(request.get("model")),
            request.get("stream_format") == "sse",
            input_tokens=most_tokens_in(body),
            cap=characters * _SPEECH_TOKENS_PER_CHARACTER,
            can_cap=False,
            audio=True,
            characters=characters,
        )

    def _classified(self, usage: Usage) -> Usage:
        usage.audio_output_tokens = usage.output_tokens
        return usage


class Transcription(_Media):
    name = "transcription"

    def facts(self, body: bytes, path: str) -> Facts:
        request = _fields(body)
        wav = _WAV_BYTE_RATE.search(body)
        byte_rate = max(int.from_bytes(wav[1], "little") if wav else 0, _LEANEST_AUDIO)
        seconds = max(len(body) / byte_rate, 10)  # Groq bills no less
        return Facts(
            as_text(request.get("model")),
            request.get("stream") in (True, "true"),
            input_tokens=int(seconds * _AUDIO_TOKENS_PER_SECOND),
            cap=int(seconds * _TRANSCRIPT_TOKENS_PER_SECOND),
            can_cap=False,
            audio=True,
            audio_seconds=seconds,
        )


def _fields(body: bytes) -> Json:
    """The short fields of a JSON body or a multipart form."""
    if not body.startswith(b"--"):
        return as_dict(decode(body))
    return {name.decode(): value.decode(errors="replace") for name, value in _FORM_FIELD.findall(body)}


EMBEDDINGS = Embeddings()
GEMINI_EMBEDDINGS = GeminiEmbeddings()
IMAGES = Images()
SPEECH = Speech()
TRANSCRIPTION = Transcription()
