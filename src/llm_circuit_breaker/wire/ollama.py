"""Ollama's own chat API, dressed as Chat. Its `/v1` routes cut a long prompt without saying so."""

import re

from . import sse
from .values import Json, as_count, as_dict, as_text, dicts, parse

_OPTIONS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty", "stop")
_ROOM_TO_THINK = 4_096
_OUT_OF_MEMORY = re.compile(r"requires more (?:system )?memory|out of memory|unable to allocate", re.IGNORECASE)


def is_cloud_model(model: str) -> bool:
    return model.lower().endswith((":cloud", "-cloud"))


def is_out_of_memory(message: str) -> bool:
    return _OUT_OF_MEMORY.search(message) is not None


def request_from(chat: Json, context: int, *, thinks: bool = False) -> Json:
    options = {name: chat[name] for name in _OPTIONS if name in chat} | {"num_ctx": context}
    if cap := as_count(chat.get("max_completion_tokens") or chat.get("max_tokens")):
        options["num_predict"] = cap
    tool_names: dict[str, str] = {}
    request = {
        "model": chat["model"],
        "messages": [_message(message, tool_names) for message in chat["messages"]],
        "stream": chat.get("stream") is True,
        "truncate": False,
        "shift": False,
        "options": options,
    }
    if chat.get("tools") and chat.get("tool_choice") != "none":
        request["tools"] = chat["tools"]
    if form := chat.get("response_format"):
        request["format"] = as_dict(form.get("json_schema")).get("schema") or "json"
    if thinks and (0 < cap < _ROOM_TO_THINK or chat.get("reasoning_effort") == "none"):
        request["think"] = False  # else a small cap is spent before the answer begins
    return request


def _message(message: Json, tool_names: dict[str, str]) -> Json:
    parts = dicts(message["content"])
    text = as_text(message["content"]) or "\n\n".join(part["text"] for part in parts if "text" in part)
    native: Json = {"role": message["role"], "content": text}
    if images := [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]:
        native["images"] = images
    for call in message.get("tool_calls", ()):
        name = tool_names[call["id"]] = call["function"]["name"]
        function = {"name": name, "arguments": as_dict(parse(call["function"]["arguments"]))}
        native.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
    if call_id := message.get("tool_call_id"):
        native |= {"tool_call_id": call_id, "tool_name": tool_names[call_id]}
    return native


class ReplyReader:
    """Turns Ollama's reply, or each line of its stream, into as much of Chat's as we read."""

    def __init__(self) -> None:
        self._calls = 0

    def completion(self, body: bytes) -> Json:
        return self._as_chat(as_dict(parse(body)), "message")

    def events(self, line: bytes) -> bytes:
        chunk = self._as_chat(as_dict(parse(line)), "delta")
        return sse.event(chunk) + (b"data: [DONE]\n\n" if "usage" in chunk else b"")

    def _as_chat(self, reply: Json, field: str) -> Json:
        if reply.get("error") or not (reply.get("done") or isinstance(reply.get("message"), dict)):
            return {
                "error": {"message": as_text(reply.get("error")) or "its reply is not Ollama's", "type": "api_error"}
            }
        message = as_dict(reply.get("message"))
        said: Json = {"role": "assistant", "content": as_text(message.get("content"))}
        for call in dicts(message.get("tool_calls")):
            said.setdefault("tool_calls", []).append({"index": self._calls, "function": call.get("function")})
            self._calls += 1
        choice = {"index": 0, field: said, "finish_reason": None}
        chat = {"model": reply.get("model"), "choices": [choice]}
        if reply.get("done", field == "message"):
            choice["finish_reason"] = "length" if reply.get("done_reason") == "length" else "stop"
            prompt, output = as_count(reply.get("prompt_eval_count")), as_count(reply.get("eval_count"))
            chat["usage"] = {"prompt_tokens": prompt, "completion_tokens": output}
        return chat
