"""Chat to Chat: one provider's dialect to what all of them take, with the same repairs as for any protocol."""

import secrets
import time

from .. import sse
from ..chat import CHAT
from ..values import Json, as_count, as_dict, as_text
from .assembler import Answer, Call
from .base import Translation, new_id
from .conversation import file_part, image_part, text_part, unknown_part
from .dialects import MISTRAL_ID_LENGTH, as_history_for
from .reading import Untranslatable, blocks, objects, string
from .toolbox import Tool, free_text


class ChatTranslation(Translation):
    protocol = CHAT
    known_fields = frozenset(
        {"model", "messages", "tools", "tool_choice", "parallel_tool_calls", "stream", "stream_options", "stop", "n"}
        | {"max_tokens", "max_completion_tokens", "response_format", "reasoning_effort", "reasoning", "modalities"}
        | {"web_search_options"}
        | {"user", "safety_identifier", "metadata", "store", "service_tier", "prediction", "verbosity", "usage"}
        | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "reasoning_format", "provider"}
    )
    impossible_fields = {  # noqa: RUF012
        "audio": "it asks for speech",
        "logprobs": "it asks for the model's own probabilities",
        "functions": "it uses the older form of tools",
        "search_parameters": "it needs the provider's search",
        "preset": "it uses a prompt that the provider keeps",
    }

    def read(self, request: Json) -> None:
        if as_count(request.get("n")) > 1:
            raise Untranslatable("it asks for several answers (`n`)")
        if request.get("web_search_options") is not None:
            self.toolbox.provider_side("web_search_options")
        self._head = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": self.model}
        self._wants_usage = as_dict(request.get("stream_options")).get("include_usage") is True
        for tool in objects(request.get("tools"), "tools"):
            if tool.get("type") in (None, "function", "custom"):
                named = _tool(tool)
                self.toolbox.offer(named, tool[named.kind], tool[named.kind].get("parameters"))
            else:
                self.toolbox.provider_side(tool["type"])
        for message in objects(request.get("messages"), "messages"):
            self._read_message(message)
        self._read_choice(request.get("tool_choice"))
        self.set_options(
            request, request.get("max_completion_tokens") or request.get("max_tokens"), request.get("stop")
        )
        for name, kind in (("parallel_tool_calls", bool), ("reasoning_effort", str)):
            if isinstance(request.get(name), kind):
                self.request[name] = request[name]
        form = as_dict(request.get("response_format"))
        if as_text(form.get("type")).startswith("json"):
            details = as_dict(form.get("json_schema"))
            self.set_format(details.get("schema"), details)

    def _read_message(self, message: Json) -> None:
        parts = [_part(part) for part in blocks(message.get("content") or message.get("refusal"))]
        if message.get("role") == "tool":
            self.conversation.result(as_text(message.get("tool_call_id")), parts)
            return
        if message.get("function_call") or message.get("audio"):
            raise Untranslatable("an earlier answer holds speech, or a call in the older form")
        if parts and message.get("role") == "user" and (speaker := as_text(message.get("name"))):
            parts.insert(0, text_part(f"{speaker}:"))  # turns get merged, and few servers read `name`
        self.conversation.add(message.get("role"), parts)
        for call in objects(message.get("tool_calls"), "tool calls"):
            tool = _tool(call)
            given = call[tool.kind]
            arguments = {"input": given.get("input")} if tool.kind == "custom" else given.get("arguments")
            self.conversation.call(as_text(call.get("id")), self.toolbox.name_of(tool), arguments)

    def _read_choice(self, choice: object) -> None:
        if not isinstance(choice, dict):
            if choice is not None:
                self.toolbox.choose("required" if choice == "any" else choice)  # Mistral's word
        elif allowed := as_dict(choice.get("allowed_tools")):
            self.toolbox.choose(allowed.get("mode"), [_tool(each) for each in objects(allowed.get("tools"), "tools")])
        else:
            self.toolbox.choose("required", [_tool(choice)])

    def reply(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.text or (None if answer.calls else "")}
        choice = {"index": 0, "message": message | self._calls(answer), "finish_reason": answer.stop}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(answer)}

    def opening_events(self) -> bytes:
        return self._delta({"role": "assistant", "content": ""})

    def text_events(self, piece: str, *, first: bool) -> bytes:
        return self._delta({"content": piece})

    def closing_events(self, answer: Answer) -> bytes:
        events = b""
        if calls := self._calls(answer):
            events += self._delta(calls | {"tool_calls": [{"index": n} | c for n, c in enumerate(calls["tool_calls"])]})
        events += self._delta({}, answer.stop)
        if self._wants_usage:
            events += self._chunk(choices=[], usage=_usage(answer))
        return events + b"data: [DONE]\n\n"

    def _calls(self, answer: Answer) -> Json:
        if not answer.calls:
            return {}
        return as_history_for(self.origin.provider, {"tool_calls": [self._call(call) for call in answer.calls]})

    def _call(self, call: Call) -> Json:
        tool = self.toolbox.called(call.name)
        call_id = secrets.token_hex(5)[:MISTRAL_ID_LENGTH] if self.origin.provider == "mistral" else new_id("call_")
        given = {"input": free_text(call.arguments)} if tool.kind == "custom" else {"arguments": call.text}
        return {"id": call_id, "type": tool.kind, tool.kind: {"name": tool.name, **given}}

    def _delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: object) -> bytes:
        return sse.event({**self._head, "object": "chat.completion.chunk", **fields})


def _tool(holder: Json) -> Tool:
    """The tool in a definition, a call or a choice."""
    is_custom = holder.get("type") == "custom"
    name = as_text(as_dict(holder.get("custom" if is_custom else "function")).get("name"))
    if not name:
        raise Untranslatable("a tool has no name")
    return Tool(name, kind="custom" if is_custom else "function")


def _part(part: Json) -> Json:
    match kind := part.get("type"):
        case "text" | "refusal":
            return text_part(string(part.get(kind)))
        case "thinking":
            return text_part("")
        case "image_url":
            image = as_dict(part.get(kind)) or {"url": part.get(kind)}
            return image_part(as_text(image.get("url")), image.get("detail"))
        case "file":
            file = as_dict(part.get(kind))
            return file_part(as_text(file.get("file_data")), as_text(file.get("filename")))
    raise unknown_part(kind)


def _usage(answer: Answer) -> Json:
    usage = answer.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
        "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
    }
