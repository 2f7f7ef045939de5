"""Anthropic Messages to Chat and back."""

from .. import sse
from ..messages import MESSAGES
from ..values import Json, as_dict, as_text
from .assembler import Answer, Call
from .base import Translation, new_id
from .conversation import file_part, image_part, text_part, unknown_part
from .reading import Untranslatable, blocks, objects, string
from .toolbox import Tool

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}


class MessagesTranslation(Translation):
    protocol = MESSAGES
    known_fields = frozenset(
        {"model", "messages", "system", "tools", "tool_choice", "stream", "max_tokens", "stop_sequences"}
        | {"output_config", "output_format", "thinking", "context_management", "cache_control"}
        | {"metadata", "service_tier", "speed"}
    )
    impossible_fields = {  # noqa: RUF012
        "mcp_servers": "it needs servers that the provider calls",
        "container": "it needs the provider's container",
        "thread": "the provider keeps its history",
    }

    def read(self, request: Json) -> None:
        self._message = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": self.model}
        for tool in objects(request.get("tools"), "tools"):
            self._offer(tool)
        self.conversation.add("system", _parts(request.get("system")))
        for message in objects(request.get("messages"), "messages"):
            for block in blocks(message.get("content")):
                self._read_block(message.get("role"), block)
        if choice := as_dict(request.get("tool_choice")):
            mode = choice.get("type")
            among = [Tool(as_text(choice.get("name")))] if mode == "tool" else None
            self.toolbox.choose("required" if mode in ("any", "tool") else mode, among)
            if choice.get("disable_parallel_tool_use"):
                self.request["parallel_tool_calls"] = False
        self.set_options(request, request.get("max_tokens"), request.get("stop_sequences"))
        if form := as_dict(as_dict(request.get("output_config")).get("format") or request.get("output_format")):
            self.set_format(form.get("schema"))

    def _offer(self, tool: Json) -> None:
        """Deferred tools are offered like the rest, so there is nothing left to search for."""
        if tool.get("type") in (None, "custom"):
            self.toolbox.offer(Tool(as_text(tool.get("name"))), tool, tool.get("input_schema"))
        elif not as_text(tool["type"]).startswith("tool_search"):
            self.toolbox.provider_side(tool["type"])

    def _read_block(self, role: object, block: Json) -> None:
        conversation, kind = self.conversation, as_text(block.get("type"))
        if kind == "tool_use":
            name = self.toolbox.name_of(Tool(as_text(block.get("name"))))
            conversation.call(as_text(block.get("id")), name, block.get("input"))
        elif kind == "tool_result":
            failed = [text_part("The tool failed:")] if block.get("is_error") else []
            conversation.result(as_text(block.get("tool_use_id")), failed + _parts(block.get("content")))
        elif kind == "compaction":
            if summary := string(block.get("content")):
                conversation.restart(summary)
        elif kind == "tool_addition":
            tool = as_dict(block.get("tool"))
            if "input_schema" in (definition := as_dict(tool.get("definition", tool))):
                self._offer(definition)
        elif kind == "tool_removal":
            self.toolbox.withdraw(Tool(as_text(as_dict(block.get("tool")).get("name"))))
        elif kind.endswith(("_tool_use", "_tool_result")):
            self.leave_out("earlier results of provider-side tools")
        elif kind not in ("thinking", "redacted_thinking", "fallback"):
            conversation.add(role, _parts([block]))

    def reply(self, answer: Answer) -> Json:
        content = ([text_part(answer.text)] if answer.text else []) + [self._tool_use(call) for call in answer.calls]
        return {**self._message, "content": content, **_ending(answer), "usage": _usage(answer)}

    def opening_events(self) -> bytes:
        unknown = {"stop_reason": None, "stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
        return _event("message_start", message={**self._message, "content": [], **unknown})

    def text_events(self, piece: str, *, first: bool) -> bytes:
        start = _event("content_block_start", index=0, content_block=text_part("")) if first else b""
        return start + _event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})

    def closing_events(self, answer: Answer) -> bytes:
        events = [_event("content_block_stop", index=0)] if answer.text else []
        for index, call in enumerate(answer.calls, len(events)):
            events += [
                _event("content_block_start", index=index, content_block=self._tool_use(call) | {"input": {}}),
                _event(
                    "content_block_delta", index=index, delta={"type": "input_json_delta", "partial_json": call.text}
                ),
                _event("content_block_stop", index=index),
            ]
        events += [_event("message_delta", delta=_ending(answer), usage=_usage(answer)), _event("message_stop")]
        return b"".join(events)

    def _tool_use(self, call: Call) -> Json:
        name = self.toolbox.called(call.name).name
        return {"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": call.arguments}


def _parts(content: object) -> list[Json]:
    parts = []
    for block in blocks(content):
        source = as_dict(block.get("source"))
        match kind := block.get("type"):
            case "text":
                parts.append(text_part(string(block.get("text"))))
            case "image":
                parts.append(image_part(_url(source)))
            case "tool_reference":
                parts.append(text_part(f"The tool {string(block.get('tool_name'))} can now be called."))
            case "document" | "search_result":
                about = (as_text(block.get(name)) for name in ("title", "source", "context"))
                parts += [text_part(line) for line in about if line]
                if source.get("type") in ("base64", "url", "file"):
                    parts.append(file_part(_url(source)))
                elif inner := source.get("data") or source.get("content") or block.get("content"):
                    parts += _parts(inner)
                else:
                    raise Untranslatable("it has an empty document")
            case _:
                raise unknown_part(kind)
    return parts


def _url(source: Json) -> str:
    if source.get("type") == "base64":
        return f"data:{string(source.get('media_type'))};base64,{string(source.get('data'))}"
    return as_text(source.get("url"))


def _ending(answer: Answer) -> Json:
    return {"stop_reason": _STOP_REASONS[answer.stop], "stop_sequence": None}


def _usage(answer: Answer) -> Json:
    usage = answer.usage
    return {
        "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }


def _event(kind: str, **fields: object) -> bytes:
    return sse.event({"type": kind, **fields}, kind)
