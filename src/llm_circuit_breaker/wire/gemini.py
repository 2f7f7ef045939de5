"""Gemini's generateContent, where the model is in the path and a name may be spelled two ways."""

import re
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from msgspec import Raw, Struct

from ..core.names import digest
from ..core.steps import ToolCall
from ..core.usage import Usage
from .attachments import Scanner
from .history import Turn, text_of, trail_of
from .protocol import (
    LAST_EVENTS_BYTES,
    SEARCH,
    Conversational,
    ErrorKind,
    Facts,
    Prompt,
    ProviderTools,
    Reading,
    Remembered,
    Said,
)
from .resent import HistoryReader
from .values import (
    NULL,
    Json,
    as_count,
    as_dict,
    as_list,
    as_text,
    decode_fields,
    dicts,
    either,
    encode,
    parse,
)


class _Request(Struct):
    contents: list[Raw] | Json | None = None
    systemInstruction: Raw = NULL
    system_instruction: Raw = NULL
    tools: Raw = NULL
    generationConfig: Any = None
    generation_config: Any = None
    cachedContent: Any = None
    cached_content: Any = None
    serviceTier: Any = None
    service_tier: Any = None


class _Candidate(Struct, rename="camel"):
    finish_reason: Any = None
    grounding_metadata: Any = None


class _Reply(Struct, rename="camel"):
    usage_metadata: Any = None
    model_version: Any = None
    prompt_feedback: Any = None
    candidates: list[_Candidate] | None = None


_decode_replies = msgspec.json.Decoder(_Reply | list[_Reply]).decode
scanner = Scanner(b'Data"', b'_data"')
_reader = HistoryReader(_Request, "contents", scanner)
_MODEL = re.compile(r"/(?:models|tunedModels)/([^:]+):")
_STATUSES = {
    "invalid_request_error": "INVALID_ARGUMENT",
    "request_too_large": "INVALID_ARGUMENT",
    "permission_error": "PERMISSION_DENIED",
    "rate_limit_error": "RESOURCE_EXHAUSTED",
    "api_error": "UNAVAILABLE",
}


class Gemini(Conversational):
    name = "gemini"
    usage_marker = b"{"  # any event may carry a part of the bill
    cap_fields = ("maxOutputTokens",)
    ping = b"\r\n\r\n"  # its SDKs take a comment for the start of an error body

    def facts(self, body: bytes, path: str) -> Facts:
        request, history = _reader.read(body)
        config = as_dict(request.generationConfig or request.generation_config)
        facts = Facts(model_in(path), ":streamGenerateContent" in path)
        facts.cap = as_count(either(config, "maxOutputTokens", "max_output_tokens")) or None
        system = (request.systemInstruction, request.system_instruction)
        facts.measure(len(body), scanner.scan(system, history.extras))
        facts.allow_for(_tools_in(request.tools))
        facts.choices = as_count(either(config, "candidateCount", "candidate_count")) or 1
        thinking = as_dict(either(config, "thinkingConfig", "thinking_config"))
        facts.thinking = as_count(either(thinking, "thinkingBudget", "thinking_budget"))
        facts.audio |= "AUDIO" in as_list(either(config, "responseModalities", "response_modalities"))
        facts.variant = as_text(request.serviceTier or request.service_tier).lower() or None
        if cached := as_text(request.cachedContent or request.cached_content):
            facts.continues, facts.leaves_history, facts.keeps_key = digest(cached), True, True
        varied = repr((facts.model, cached, config.get("temperature"), config.get("seed"))).encode()
        facts.trail = trail_of(history.messages, turn_of, history.prompt_digest(varied, *system, request.tools))
        return facts

    def read(self, payload: bytes, reading: Reading) -> bool:
        replies, seen = _decode_replies(payload), reading.carried
        for reply in replies if isinstance(replies, list) else [replies]:
            if "promptTokenCount" in as_dict(reply.usage_metadata):
                seen["usage"] = reply.usage_metadata
            reading.model = as_text(reply.model_version).removeprefix("models/") or reading.model
            reading.final |= bool(as_dict(reply.prompt_feedback).get("blockReason"))
            for candidate in reply.candidates or ():
                reading.final |= bool(candidate.finish_reason)
                if queries := as_list(as_dict(candidate.grounding_metadata).get("webSearchQueries")):
                    # Before Gemini 3 a grounded prompt is billed once, however many queries it made.
                    seen["searches"] = 1 if reading.model.startswith(("gemini-1", "gemini-2")) else len(queries)
        return False

    def first_with_usage(self, block: bytes) -> int:
        """Every event repeats the running count, so of many that came together the last few will do."""
        if len(block) < LAST_EVENTS_BYTES or b'"webSearchQueries"' in block:
            return 0
        places = (block.rfind(b'"promptTokenCount"'), block.rfind(b'"finishReason"'))
        return min(len(block) - LAST_EVENTS_BYTES, *(place for place in places if place >= 0), len(block))

    def conclude(self, reading: Reading) -> None:
        if usage := reading.carried.get("usage"):
            reading.parts = [_usage(usage, reading.carried.get("searches", 0))]
            reading.partial = "candidatesTokenCount" not in usage
            reading.variant = as_text(usage.get("serviceTier")).lower() or None

    def capped(self, body: bytes, cap: int, field: str) -> Json:
        fields = decode_fields(body)
        name = "generation_config" if "generation_config" in fields else "generationConfig"
        config = as_dict(parse(fields.get(name, NULL)))
        config.pop("max_output_tokens", None)
        return {name: {**config, "maxOutputTokens": cap}}

    def error(self, status: int, kind: ErrorKind, message: str) -> Json:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(kind, kind)}}

    def overflow_error(self, tokens: int, limit: int, message: str) -> Json:
        text = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit}). {message}"
        return self.error(400, "invalid_request_error", text)

    def compose(self, prompt: Prompt, model: str, *, stream: bool, cap_field: str) -> tuple[str, Json]:
        contents = [
            {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]}
            for role, text in prompt.messages
        ]
        body: Json = {"contents": contents, "generationConfig": {"maxOutputTokens": prompt.max_tokens}}
        if prompt.system:
            body["systemInstruction"] = {"parts": [{"text": prompt.system}]}
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/v1beta/models/{quote(model.removeprefix('models/'))}:{method}", body

    def said(self, payload: Json) -> Said | None:
        candidates = dicts(payload.get("candidates"))
        if not candidates:
            return None
        parts = dicts(as_dict(candidates[0].get("content")).get("parts"))
        text = "".join(as_text(part.get("text")) for part in parts if not part.get("thought"))
        return Said(text, as_text(candidates[0].get("finishReason")) or None)


def model_in(path: str) -> str:
    found = _MODEL.search(unquote(path))
    return found[1] if found else ""


def _provider_tools(tools: object) -> ProviderTools:
    kinds = {kind.replace("_", "").lower() for tool in dicts(tools) or [as_dict(tools)] for kind in tool}
    if any(kind.startswith("google") for kind in kinds):
        return SEARCH
    return ProviderTools(runs=bool(kinds - {"functiondeclarations"}))


_tools_in = Remembered(_provider_tools)


def _usage(usage: Json, searches: int) -> Usage:
    def of_kind(details: str, modality: str) -> int:
        rows = dicts(usage.get(details))
        return sum(as_count(row.get("tokenCount")) for row in rows if row.get("modality") == modality)

    cached_audio = of_kind("cacheTokensDetails", "AUDIO")
    return Usage(
        as_count(usage.get("promptTokenCount")) + as_count(usage.get("toolUsePromptTokenCount")),
        as_count(usage.get("cachedContentTokenCount")),
        0,
        as_count(usage.get("candidatesTokenCount")) + as_count(usage.get("thoughtsTokenCount")),
        audio_input_tokens=max(of_kind("promptTokensDetails", "AUDIO") - cached_audio, 0),
        audio_cache_read_tokens=cached_audio,
        image_input_tokens=max(of_kind("promptTokensDetails", "IMAGE") - of_kind("cacheTokensDetails", "IMAGE"), 0),
        audio_output_tokens=of_kind("candidatesTokensDetails", "AUDIO"),
        image_output_tokens=of_kind("candidatesTokensDetails", "IMAGE"),
        web_searches=searches,
    )


def turn_of(content: Json) -> Turn:
    turn = Turn(content.get("role") == "model")
    prose = []
    for part in dicts(content.get("parts")):
        if call := as_dict(either(part, "functionCall", "function_call")):
            turn.calls.append(ToolCall(as_text(call.get("id")), as_text(call.get("name")), call.get("args")))
        elif result := as_dict(either(part, "functionResponse", "function_response")):
            fields = as_dict(result.get("response")).items()
            # Text is taken as it is, so that the masks meet real line breaks and quotes.
            lines = (f"{key}: {value if isinstance(value, str) else encode(value).decode()}" for key, value in fields)
            turn.results.append("\n".join([*lines, text_of(result.get("parts"))]))
        elif not part.get("thought"):
            prose.append({key: value for key, value in part.items() if key != "thoughtSignature"})
    turn.text = text_of(prose)
    return turn


GEMINI = Gemini()
