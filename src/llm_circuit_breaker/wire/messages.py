"""Anthropic Messages."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from ..core.names import digest
from ..core.steps import ToolCall
from ..core.usage import Usage
from . import sse
from .attachments import Scanner
from .failures import Envelope
from .history import Turn, text_of, trail_of
from .openai_usage import is_partial, reported_cost
from .protocol import (
    Conversational,
    ErrorKind,
    Facts,
    Prompt,
    ProviderTools,
    Reading,
    Said,
    tools_in,
)
from .resent import HistoryReader
from .values import NULL, Json, as_count, as_dict, as_text, dicts


class _Request(Struct):
    model: Any = None
    messages: list[Raw] | str | None = None
    system: Raw = NULL
    tools: Raw = NULL
    temperature: Raw = NULL
    context_management: Raw = NULL
    stream: Any = None
    max_tokens: Any = None
    thinking: Any = None
    cache_control: Any = None
    mcp_servers: Any = None
    speed: Any = None
    inference_geo: Any = None
    thread: Any = None


class _Reply(Struct):
    type: Any = None
    id: Any = None
    model: Any = None
    usage: Any = None
    message: "_Reply | None" = None


_decode_reply = msgspec.json.Decoder(_Reply).decode
_scanner = Scanner(b'"source"', b'"1h"')
_reader = HistoryReader(_Request, "messages", _scanner)
_THINKING = ("thinking", "redacted_thinking")


class Messages(Conversational):
    name = "messages"
    end_marker = b"message_stop"
    cap_fields = ("max_tokens",)
    ping = sse.event({"type": "ping"}, "ping")

    def facts(self, body: bytes, path: str) -> Facts:
        request, history = _reader.read(body)
        facts = Facts(as_text(request.model), request.stream is True, cap=as_count(request.max_tokens) or None)
        facts.measure(len(body), _scanner.scan([request.system, request.tools], history.extras))
        facts.allow_for(tools_in(request.tools))
        if request.mcp_servers or b'"compact' in bytes(request.context_management):
            facts.allow_for(ProviderTools(runs=True))
        facts.long_cache |= as_dict(request.cache_control).get("ttl") == "1h"
        facts.thinking = as_count(as_dict(request.thinking).get("budget_tokens"))
        facts.variant = "fast" if request.speed == "fast" else None
        facts.us_only = request.inference_geo == "us"
        facts.leaves_history = request.thread is not None
        if previous := as_text(as_dict(request.thread).get("previous_message_id")):
            facts.continues = digest(previous)
        setting = f"{facts.model}{facts.continues}".encode()
        prompt = history.prompt_digest(setting, request.system, request.tools, request.temperature)
        facts.trail = trail_of(history.messages, turn_of, prompt, facts.continues)
        return facts

    def read(self, payload: bytes, reading: Reading) -> bool:
        event = _decode_reply(payload)
        reply = event.message if event.type == "message_start" and event.message else event
        if event.type not in (None, "message", "message_start", "message_delta") or not as_dict(reply.usage):
            return False
        reading.model = as_text(reply.model) or reading.model
        reading.reply_id = as_text(reply.id) or reading.reply_id
        # A delta's counts are totals, and may be lower than the first event's.
        usage = reading.carried
        usage.update((name, value) for name, value in reply.usage.items() if value is not None)
        # The top level leaves out compaction, advisors and declined attempts.
        reading.parts = [_usage(part) for part in dicts(usage.get("iterations")) or [usage]]
        reading.parts[0].web_searches = as_count(as_dict(usage.get("server_tool_use")).get("web_search_requests"))
        reading.partial = is_partial(usage)
        reading.final = event.type != "message_start"
        reading.variant = "fast" if usage.get("speed") == "fast" else None
        reading.us_only = usage.get("inference_geo") == "us"
        reading.cost_usd = reported_cost(usage)
        return False

    def ends(self, block: bytes, reading: Reading) -> bool:
        return b"message_stop" in block[-64:] and b'"type":"message_stop"' in block[-64:].replace(b" ", b"")

    def is_prelude(self, event: Envelope) -> bool:
        return event.type in ("ping", "message_start")

    def error(self, status: int, kind: ErrorKind, message: str) -> Json:
        return {"type": "error", "error": {"type": kind, "message": message}}

    def overflow_error(self, tokens: int, limit: int, message: str) -> Json:
        text = f"prompt is too long: {tokens} tokens > {limit} maximum. {message}"
        return self.error(400, "invalid_request_error", text)

    def stream_error(self, error: Json) -> bytes:
        return sse.event(error, "error")

    def compose(self, prompt: Prompt, model: str, *, stream: bool, cap_field: str) -> tuple[str, Json]:
        messages = [{"role": role, "content": text} for role, text in prompt.messages]
        body: Json = {"model": model, "max_tokens": prompt.max_tokens, "messages": messages}
        if prompt.system:
            body["system"] = prompt.system
        if stream:
            body["stream"] = True
        return "/v1/messages", body

    def said(self, payload: Json) -> Said | None:
        if "content" not in payload and "delta" not in payload:
            return None
        delta = as_dict(payload.get("delta"))
        text = "".join(as_text(block.get("text")) for block in [delta, *dicts(payload.get("content"))])
        return Said(text, as_text((delta or payload).get("stop_reason")) or None)


def _usage(usage: Json) -> Usage:
    read = as_count(usage.get("cache_read_input_tokens"))
    split = as_dict(usage.get("cache_creation"))
    long_lived = as_count(split.get("ephemeral_1h_input_tokens"))
    written = as_count(
        usage.get("cache_creation_input_tokens", long_lived + as_count(split.get("ephemeral_5m_input_tokens")))
    )
    return Usage(
        as_count(usage.get("input_tokens")) + read + written,
        read,
        written,
        as_count(usage.get("output_tokens")),
        long_cache_write_tokens=long_lived,
        model=as_text(usage.get("model")) or None,
    )


def turn_of(message: Json) -> Turn | None:
    if message.get("role") not in ("user", "assistant"):
        return None
    content = message.get("content")
    turn = Turn(message["role"] == "assistant", as_text(content))
    prose = []
    for block in dicts(content):
        if block.get("type") == "tool_use":
            turn.calls.append(ToolCall(as_text(block.get("id")), as_text(block.get("name")), block.get("input")))
        elif block.get("type") == "tool_result":
            turn.results.append(text_of(block.get("content")))
        elif block.get("type") not in _THINKING:
            prose.append(block)
    turn.text = turn.text or text_of(prose)
    return turn


MESSAGES = Messages()
