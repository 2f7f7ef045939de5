"""OpenAI Responses, with compaction and background calls."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from ..core.names import digest
from ..core.steps import ToolCall
from ..core.usage import Usage
from . import sse
from .attachments import Scanner
from .failures import Envelope
from .history import Turn, action_in, arguments_of, text_of, trail_of
from .openai_usage import is_partial, reported_cost, usage_of
from .protocol import Facts, Reading, WireProtocol, tools_in
from .resent import HistoryReader
from .values import NULL, Json, as_count, as_dict, as_text, dicts, parse

IMAGE_TOOL_MODEL = "gpt-image-1"  # the dearest that the tool may use; a reply doesn't say which
DRAWN_IMAGE_TOKENS = 6_240  # the largest size at high quality


class _Request(Struct):
    model: Any = None
    input: list[Raw] | str | None = None
    instructions: Raw = NULL
    prompt: Raw = NULL
    tools: Raw = NULL
    temperature: Raw = NULL
    prompt_cache_options: Any = None
    context_management: Raw = NULL
    stream: Any = None
    max_output_tokens: Any = None
    service_tier: Any = None
    previous_response_id: Any = None
    conversation: Any = None
    store: Any = None
    background: Any = None


class _Reply(Struct):
    type: Any = None
    id: Any = None
    status: Any = None
    model: Any = None
    usage: Any = None
    tool_usage: Any = None
    service_tier: Any = None
    output: Raw = NULL
    response: "_Reply | None" = None


_decode_reply = msgspec.json.Decoder(_Reply).decode
_scanner = Scanner(b'"input_image"', b'"input_file"', b'"input_audio"', b'"computer_screenshot"')
_reader = HistoryReader(_Request, "input", _scanner)
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_PRELUDE = ("response.created", "response.in_progress")
_STORED_PROMPT_TOKENS = 20_000
_NOT_ARGUMENTS = frozenset({"id", "call_id", "status", "internal_chat_message_metadata_passthrough"})


class Responses(WireProtocol):
    name = "responses"
    usage_marker = b'"response"'
    cap_fields = ("max_output_tokens",)

    def facts(self, body: bytes, path: str) -> Facts:
        request, history = _reader.read(body)
        facts = Facts(as_text(request.model), request.stream is True)
        facts.cap = as_count(request.max_output_tokens) or None
        facts.measure(len(body), _scanner.scan([request.instructions], history.extras))
        facts.allow_for(tools_in(request.tools))
        if b'"compaction"' in bytes(request.context_management):
            facts.allowance_tokens += facts.input_tokens
        if request.prompt != NULL:
            facts.allowance_tokens += _STORED_PROMPT_TOKENS
        if path.endswith("/compact"):
            # It takes no cap, and a summary is not much longer than what it sums up.
            facts.can_cap, facts.cap = False, min(facts.input_tokens + 4_096, 32_000)
        facts.variant = as_text(request.service_tier) or None
        facts.long_cache = as_dict(request.prompt_cache_options).get("ttl") == "12h"
        facts.background = request.background is True
        facts.leaves_history = request.store is not False
        if kept := as_text(request.previous_response_id) or _conversation(request.conversation):
            facts.continues, facts.keeps_key = digest(kept), not request.previous_response_id
        setting = (request.instructions, request.prompt, request.tools, request.temperature)
        prompt = history.prompt_digest(f"{facts.model}{kept}".encode(), *setting)
        facts.trail = trail_of(history.messages, turn_of, prompt, facts.continues)
        return facts

    def read(self, payload: bytes, reading: Reading) -> bool:
        event = _decode_reply(payload)
        reply = event if event.type is None else event.response
        if reply is None:
            return False
        reading.reply_id = as_text(reply.id) or reading.reply_id
        reading.model = as_text(reply.model) or reading.model
        reading.running = reply.status in ("queued", "in_progress")
        reading.ended = event.type in _ENDINGS
        if reading.running or not as_dict(reply.usage):
            return False
        usage, output = usage_of(reply.usage), dicts(parse(reply.output))
        reading.parts, reading.final = [usage], True
        reading.partial = is_partial(reply.usage)
        reading.variant = as_text(reply.service_tier) or None
        reading.cost_usd = reported_cost(reply.usage)
        reading.action = action_in([turn for turn in map(turn_of, output) if turn and turn.by_model])
        reading.extras = _tool_usage(usage, as_dict(reply.tool_usage), output)
        return False

    def is_prelude(self, event: Envelope) -> bool:
        return event.type in _PRELUDE

    def stream_error(self, error: Json) -> bytes:
        cause = as_dict(error.get("error"))
        failure = {"code": cause.get("code") or "server_error", "message": cause.get("message")}
        response = {
            "id": "resp_failed",
            "object": "response",
            "status": "failed",
            "output": [],
            "error": failure,
        }
        # The SDKs raise on a top-level `error`; Codex reads the one in the response.
        event = {"type": "response.failed", "sequence_number": 0, "response": response, "error": cause}
        return sse.event(event, "response.failed")


def _conversation(value: object) -> str:
    return as_text(value) or as_text(as_dict(value).get("id"))


def _tool_usage(usage: Usage, reported: Json, output: list[Json]) -> list[Usage]:
    """`tool_usage` is often absent, and then the output items are counted."""
    kinds = [item.get("type") for item in output]
    searches = sum(
        item.get("type") == "web_search_call" and as_dict(item.get("action")).get("type", "search") == "search"
        for item in output
    )
    usage.web_searches = as_count(as_dict(reported.get("web_search")).get("num_requests", searches))
    usage.file_searches = kinds.count("file_search_call")
    drawn = usage_of(as_dict(reported.get("image_gen")))
    drawn.output_tokens = drawn.output_tokens or kinds.count("image_generation_call") * DRAWN_IMAGE_TOKENS
    drawn.model = IMAGE_TOOL_MODEL
    return [drawn] if drawn.output_tokens else []


def turn_of(item: Json) -> Turn | None:
    kind = as_text(item.get("type")) or "message"
    if kind == "message":
        role = item.get("role")
        return Turn(role == "assistant", text_of(item.get("content"))) if role in ("user", "assistant") else None
    if kind.endswith("_output"):
        return Turn(False, results=[text_of(item.get("output", item.get("tools")))])
    if kind.endswith("_call") and "call_id" in item:
        if "arguments" in item or "input" in item:
            arguments = arguments_of(item.get("arguments", item.get("input")))
        else:
            arguments = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
        name = as_text(item.get("name")) or kind.removesuffix("_call")
        return Turn(True, calls=[ToolCall(as_text(item.get("call_id")), name, arguments)])
    return Turn(True) if kind == "reasoning" or kind.endswith("_call") else None


RESPONSES = Responses()
