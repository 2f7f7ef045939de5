"""OpenAI Chat Completions, which most providers and every local server speak."""

import re
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct

from ..core.steps import ToolCall
from .attachments import Scanner
from .failures import Envelope
from .history import Turn, arguments_of, text_of, trail_of
from .openai_usage import is_partial, reported_cost, usage_of
from .protocol import LAST_EVENTS_BYTES, SEARCH, Conversational, Facts, Prompt, Reading, Said, tools_in
from .resent import HistoryReader
from .values import NULL, Json, as_count, as_dict, as_text, decode_fields, dicts, parse, with_fields


class _Request(Struct):
    model: Any = None
    messages: list[Raw] | str | None = None
    prompt: Raw = NULL  # the older completions route
    tools: Raw = NULL
    temperature: Raw = NULL
    seed: Raw = NULL
    prompt_cache_options: Any = None
    stream: Any = None
    stream_options: Any = UNSET
    max_tokens: Any = None
    max_completion_tokens: Any = None
    n: Any = None
    best_of: Any = None
    reasoning: Any = None
    service_tier: Any = None
    audio: Any = None
    web_search_options: Any = None
    search_parameters: Any = None
    plugins: Any = None


class _Choice(Struct):
    finish_reason: Any = None


class _Reply(Struct):
    model: Any = None
    usage: Any = None
    x_groq: Any = None
    service_tier: Any = None
    choices: list[_Choice | None] | None = None
    error: Any = None


_decode_reply = msgspec.json.Decoder(_Reply).decode
_scanner = Scanner(b'_url"', b'"file"', b'"input_audio"', b'"1h"')
_reader = HistoryReader(_Request, "messages", _scanner)
_SEARCHING_MODEL = re.compile("-search|compound|:online|sonar")


class Chat(Conversational):
    name = "chat"
    usage_marker = b'_tokens"'  # not "usage": every chunk may say that it is null
    cap_fields = ("max_tokens", "max_completion_tokens")

    def facts(self, body: bytes, path: str) -> Facts:
        request, history = _reader.read(body)
        model = as_text(request.model)
        facts = Facts(model, request.stream is True)
        facts.cap = max(as_count(request.max_tokens), as_count(request.max_completion_tokens)) or None
        extras = history.extras if request.prompt is NULL else _scanner.scan([request.prompt], history.extras)
        facts.measure(len(body), extras)
        if request.tools is not NULL:
            facts.allow_for(tools_in(request.tools))
        searches = request.web_search_options is not None or request.search_parameters or request.plugins
        if searches or _SEARCHING_MODEL.search(model):
            facts.allow_for(SEARCH)
        if request.n or request.best_of:
            facts.choices = max(as_count(request.n), as_count(request.best_of), 1)
        if request.prompt is not NULL and isinstance(prompts := parse(request.prompt), list):
            facts.choices *= max(sum(not isinstance(prompt, int) for prompt in prompts), 1)
        if request.reasoning:
            facts.thinking = as_count(as_dict(request.reasoning).get("max_tokens"))
        facts.variant = as_text(request.service_tier) or None
        facts.audio |= request.audio is not None
        facts.long_cache |= as_dict(request.prompt_cache_options).get("ttl") == "12h"
        if facts.stream and as_dict(request.stream_options).get("include_usage") is not True:
            facts.hides_usage, facts.lacks_options = True, request.stream_options is UNSET
        setting = (model.encode(), request.prompt, request.tools, request.temperature, request.seed)
        facts.trail = trail_of(history.messages, turn_of, history.prompt_digest(*setting))
        return facts

    def read(self, payload: bytes, reading: Reading) -> bool:
        reply = _decode_reply(payload)
        usage = as_dict(reply.usage) or as_dict(as_dict(reply.x_groq).get("usage"))
        if not usage:
            return False
        reading.parts, reading.partial = [usage_of(usage)], is_partial(usage)
        reading.model = as_text(reply.model) or reading.model
        reading.variant = as_text(reply.service_tier) or reading.variant
        reading.cost_usd = reported_cost(usage)
        # Some servers put a running count on every chunk; it is final once the stream ends properly.
        reading.final = not reply.choices or any(choice and choice.finish_reason for choice in reply.choices)
        return not reply.choices and not reply.error

    def first_with_usage(self, block: bytes) -> int:
        """A count is a total, so of many events that came together the last few will do if they have one."""
        near_end = len(block) - LAST_EVENTS_BYTES
        has_count = near_end > 0 and block.find(b'"prompt_tokens":', near_end) >= 0
        return block.find(self.usage_marker, near_end if has_count else 0)

    def ends(self, block: bytes, reading: Reading) -> bool:
        done = block[-16:].rstrip().endswith(b"[DONE]")
        if done and reading.parts and not reading.final:
            reading.final, reading.partial = True, True  # a running count, which may have stopped at zero
        return done

    def is_prelude(self, event: Envelope) -> bool:
        for choice in dicts(event.choices):
            said = [value for name, value in as_dict(choice.get("delta")).items() if value and name != "role"]
            if said or choice.get("finish_reason") or choice.get("text"):
                return False
        return event.choices is not None

    def capped(self, body: bytes, cap: int, field: str) -> Json:
        fields = decode_fields(body)
        named = [name for name in self.cap_fields if as_count(parse(fields.get(name, NULL)))]
        return dict.fromkeys(named or [field], cap)

    def asking_for_usage(self, body: bytes, facts: Facts) -> bytes:
        if facts.lacks_options:  # the usual case, which needs no second pass over a long history
            return b"".join((memoryview(body)[: body.rindex(b"}")], b',"stream_options":{"include_usage":true}}'))
        options = as_dict(parse(decode_fields(body).get("stream_options", NULL)))
        return with_fields(body, {"stream_options": {**options, "include_usage": True}})

    def compose(self, prompt: Prompt, model: str, *, stream: bool, cap_field: str) -> tuple[str, Json]:
        turns = [("system", prompt.system), *prompt.messages] if prompt.system else prompt.messages
        messages = [{"role": role, "content": text} for role, text in turns]
        body: Json = {"model": model, "messages": messages, cap_field: prompt.max_tokens}
        if stream:
            body["stream"] = True
        return "/v1/chat/completions", body

    def said(self, payload: Json) -> Said | None:
        choices = dicts(payload.get("choices"))
        if not choices:
            return None
        message = as_dict(choices[0].get("message") or choices[0].get("delta"))
        return Said(text_said(message), as_text(choices[0].get("finish_reason")) or None)


def text_said(message: Json) -> str:
    """In a reply's message or delta."""
    content = message.get("content") or message.get("refusal")
    return as_text(content) or "".join(as_text(part.get("text")) for part in dicts(content))


def turn_of(message: Json) -> Turn | None:
    role = message.get("role")
    if role in ("system", "developer"):
        return None
    text = text_of(message.get("content"))
    if role in ("tool", "function"):
        return Turn(False, results=[text])
    turn = Turn(role == "assistant", text)
    older_form = [{"function": message["function_call"]}] if message.get("function_call") else []
    for call in dicts(message.get("tool_calls")) or older_form:
        tool = as_dict(call.get("function") or call.get("custom"))
        arguments = arguments_of(tool.get("arguments", tool.get("input")))
        turn.calls.append(ToolCall(as_text(call.get("id")), as_text(tool.get("name")), arguments))
    return turn


CHAT = Chat()
