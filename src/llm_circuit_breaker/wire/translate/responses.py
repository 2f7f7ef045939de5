"""OpenAI Responses to Chat and back, with Codex's namespaces, custom tools and tool search."""

import itertools
import time

from .. import sse
from ..responses import RESPONSES
from ..values import Json, as_dict, as_text
from .assembler import Answer, Call
from .base import Translation, new_id
from .conversation import file_part, image_part, text_part, unknown_part
from .reading import Untranslatable, blocks, label, objects, string
from .toolbox import Tool, free_text

_SEARCH = Tool("tool_search", kind="tool_search")
_RUN_BY_PROVIDER = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED = ("instructions", "max_output_tokens", "metadata", "temperature", "top_p", "text")
# The field of a call that is streamed, and the name of its events.
_STREAMED = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


class ResponsesTranslation(Translation):
    protocol = RESPONSES
    known_fields = frozenset(
        {"model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "stream", "stream_options"}
        | {"max_output_tokens", "text", "reasoning", "include", "store", "truncation", "context_management"}
        | {"user", "safety_identifier", "metadata", "client_metadata", "service_tier", "max_tool_calls", "provider"}
        | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}
    )
    impossible_fields = {  # noqa: RUF012
        "previous_response_id": "the provider keeps its history",
        "conversation": "the provider keeps its history",
        "prompt": "it uses a prompt that the provider keeps",
        "background": "it is to run at the provider",
        "top_logprobs": "it asks for the model's own probabilities",
    }

    finished: Json | None = None  # the whole response, once there is one

    def read(self, request: Json) -> None:
        self._begin_response(request)
        self._offer(request.get("tools"))
        self.conversation.add("system", _parts(request.get("instructions")))
        self.items = input_items(request)
        for item in self.items:
            self._read_item(item)
        self._read_choice(request.get("tool_choice"))
        self.set_options(request, request.get("max_output_tokens"))
        if isinstance(request.get("parallel_tool_calls"), bool):
            self.request["parallel_tool_calls"] = request["parallel_tool_calls"]
        form = as_dict(as_dict(request.get("text")).get("format"))
        if as_text(form.get("type")).startswith("json"):
            self.set_format(form.get("schema"), form)

    def _offer(self, tools: object, namespace: str = "", preface: str = "") -> None:
        """Deferred tools are offered like the rest. A namespace is described once, with its first tool."""
        for tool in objects(tools, "tools"):
            kind = tool.get("type")
            if kind == "namespace":
                self._offer(tool.get("tools"), as_text(tool.get("name")), as_text(tool.get("description")))
            elif kind in ("function", "custom"):
                self.toolbox.offer(_tool(tool, namespace), tool, tool.get("parameters"), preface)
                preface = ""
            elif kind != "tool_search":
                self.toolbox.provider_side(kind)
            elif tool.get("execution") == "client":
                self.toolbox.offer(_SEARCH, tool, tool.get("parameters"))

    def _read_item(self, item: Json) -> None:
        conversation, call_id = self.conversation, as_text(item.get("call_id"))
        kind = as_text(item.get("type")) or ("message" if "role" in item else "item_reference")
        if kind == "message":
            conversation.add(item.get("role"), _parts(item.get("content")))
        elif kind in ("function_call", "custom_tool_call"):
            arguments = item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
            conversation.call(call_id, self.toolbox.name_of(_tool(item)), arguments)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            conversation.result(call_id, _parts(item.get("output")))
        elif kind == "tool_search_call":
            if item.get("execution") == "client":
                conversation.call(call_id, self.toolbox.name_of(_SEARCH), item.get("arguments"))
        elif kind in ("additional_tools", "tool_search_output"):
            self._offer(item.get("tools"))
            if item.get("execution") == "client":
                found = ", ".join(as_text(tool.get("name")) for tool in objects(item.get("tools"), "tools"))
                conversation.result(call_id, [text_part(f"Now among your tools: {found or 'nothing new'}")])
        elif kind.startswith(_RUN_BY_PROVIDER):
            self.leave_out("earlier results of provider-side tools")
        elif kind in ("compaction", "item_reference"):
            raise Untranslatable(f"only the provider can read a part of its history (`{kind}`)")
        elif kind != "reasoning":
            raise Untranslatable(f"Chat has nothing like its `{label(kind)}` item")

    def _read_choice(self, choice: object) -> None:
        if not isinstance(choice, dict):
            if choice is not None:
                self.toolbox.choose(choice)
        elif choice.get("type") == "allowed_tools":
            self.toolbox.choose(choice.get("mode"), [_tool(each) for each in objects(choice.get("tools"), "tools")])
        elif choice.get("type") in ("function", "custom"):
            self.toolbox.choose("required", [_tool(choice)])
        else:
            raise Untranslatable(f"it must use the provider's `{label(choice.get('type'))}` tool")

    def _begin_response(self, request: Json) -> None:
        self._numbers = itertools.count()
        self._message = {"type": "message", "id": new_id("msg_"), "role": "assistant"}
        self._place = {"item_id": self._message["id"], "output_index": 0, "content_index": 0}
        self._response = {name: request.get(name) for name in _ECHOED} | {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "parallel_tool_calls": request.get("parallel_tool_calls") is not False,
            "tool_choice": request.get("tool_choice") or "auto",
            "tools": request.get("tools") or [],
        }

    def reply(self, answer: Answer) -> Json:
        reason, usage = _INCOMPLETE.get(answer.stop), answer.usage
        status = "incomplete" if reason else "completed"
        said = [self._message | {"status": status, "content": [_output_text(answer.text)]}] if answer.text else []
        cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
        self.finished = self._response | {
            "status": status,
            "incomplete_details": reason and {"reason": reason},
            "output": said + [self._call_item(call) for call in answer.calls],
            "usage": {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": cached,
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
                "total_tokens": usage.input_tokens + usage.output_tokens,
            },
        }
        return self.finished

    def opening_events(self) -> bytes:
        return b"".join(self._event(f"response.{step}", response=self._response) for step in ("created", "in_progress"))

    def text_events(self, piece: str, *, first: bool) -> bytes:
        events = b""
        if first:
            item = self._message | {"status": "in_progress", "content": []}
            events += self._event("response.output_item.added", output_index=0, item=item)
            events += self._event("response.content_part.added", **self._place, part=_output_text(""))
        return events + self._event("response.output_text.delta", **self._place, delta=piece, logprobs=[])

    def closing_events(self, answer: Answer) -> bytes:
        response, events = self.reply(answer), []
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                events.append(self._event("response.output_text.done", **self._place, text=answer.text, logprobs=[]))
                events.append(self._event("response.content_part.done", **self._place, part=item["content"][0]))
            elif item["type"] in _STREAMED:
                field, stem = _STREAMED[item["type"]]
                place, begun = {"item_id": item["id"], "output_index": index}, {"status": "in_progress", field: ""}
                events.append(self._event("response.output_item.added", output_index=index, item=item | begun))
                events.append(self._event(f"{stem}.delta", **place, delta=item[field]))
                events.append(self._event(f"{stem}.done", **place, **{field: item[field]}, name=item["name"]))
            else:
                events.append(self._event("response.output_item.added", output_index=index, item=item))
            events.append(self._event("response.output_item.done", output_index=index, item=item))
        return b"".join([*events, self._event(f"response.{response['status']}", response=response)])

    def error(self, message: str) -> bytes:
        response = self._response | {"status": "failed", "error": {"code": "server_error", "message": message}}
        return self._event("response.failed", response=response, **RESPONSES.error(502, "api_error", message))

    def _call_item(self, call: Call) -> Json:
        tool = self.toolbox.called(call.name)
        item: Json = {"call_id": new_id("call_"), "status": "completed"}
        if tool.kind == "tool_search":
            searching = {"type": "tool_search_call", "execution": "client", "arguments": call.arguments}
            return {**searching, "id": new_id("tsc_"), **item}
        item |= {"name": tool.name} | ({"namespace": tool.namespace} if tool.namespace else {})
        if tool.kind == "custom":
            return {"type": "custom_tool_call", "id": new_id("ctc_"), **item, "input": free_text(call.arguments)}
        return {"type": "function_call", "id": new_id("fc_"), **item, "arguments": call.text}

    def _event(self, kind: str, **fields: object) -> bytes:
        return sse.event({"type": kind, "sequence_number": next(self._numbers), **fields}, kind)


def input_items(request: Json) -> list[Json]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects(given, "input items")


def _tool(holder: Json, namespace: str = "") -> Tool:
    """The tool in a definition, a call or a choice."""
    is_custom = as_text(holder.get("type")).startswith("custom")
    namespace = namespace or as_text(holder.get("namespace"))
    return Tool(as_text(holder.get("name")), namespace, "custom" if is_custom else "function")


def _parts(content: object) -> list[Json]:
    return [_part(part) for part in blocks(content)]


def _part(part: Json) -> Json:
    match kind := part.get("type"):
        case "input_text" | "output_text" | "text" | "refusal":
            return text_part(string(part.get("text", part.get("refusal"))))
        case "input_image":
            return image_part(as_text(part.get("image_url")), part.get("detail"))
        case "input_file":
            return file_part(as_text(part.get("file_data")), as_text(part.get("filename")))
    raise unknown_part(kind)


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
