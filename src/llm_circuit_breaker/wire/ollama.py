"""Ollama's own chat API, dressed as Chat. Its `/v1` routes cut a long prompt without saying so."""

import secrets
import time

from .values import Json, as_count, as_dict, as_text, dicts, encode, parse

_OPTIONS = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")


def is_cloud_model(model: str) -> bool:
    return model.lower().endswith((":cloud", "-cloud"))


def request_from(chat: Json, context: int) -> Json:
    options = {name: chat[name] for name in _OPTIONS if chat.get(name) is not None}
    options["num_ctx"] = context
    if cap := as_count(chat.get("max_completion_tokens")) or as_count(chat.get("max_tokens")):
        options["num_predict"] = cap
    if stop := chat.get("stop"):
        options["stop"] = [stop] if isinstance(stop, str) else stop
    request = {
        "model": chat.get("model"),
        "messages": [_message(message) for message in dicts(chat.get("messages"))],
        "stream": chat.get("stream") is True,
        "truncate": False,
        "shift": False,
        "options": options,
    }
    if chat.get("tools") and chat.get("tool_choice") != "none":
        request["tools"] = chat["tools"]
    response_format = as_dict(chat.get("response_format"))
    if as_text(response_format.get("type")).startswith("json"):
        request["format"] = as_dict(response_format.get("json_schema")).get("schema") or "json"
    return request


def _message(message: Json) -> Json:
    content = message.get("content")
    parts = dicts(content)
    role = "system" if message.get("role") == "developer" else message.get("role")
    text = as_text(content) or "\n".join(as_text(part["text"]) for part in parts if "text" in part)
    native: Json = {"role": role, "content": text}
    urls = [as_text(as_dict(part["image_url"]).get("url")) for part in parts if "image_url" in part]
    if urls:
        native["images"] = [url.partition(",")[2] for url in urls]
    if calls := [as_dict(call.get("function")) for call in dicts(message.get("tool_calls"))]:
        native["tool_calls"] = [
            {
                "function": {
                    "name": call.get("name"),
                    "arguments": as_dict(parse(as_text(call.get("arguments")))),
                }
            }
            for call in calls
        ]
    return native


class ReplyReader:
    """Turns Ollama's reply, or each line of its stream, into Chat's."""

    def __init__(self) -> None:
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        self._calls = 0

    def completion(self, reply: Json) -> Json:
        choice = {"index": 0, "message": self._said(reply), "finish_reason": self._finish_reason(reply)}
        return self._wrapped(reply, "chat.completion", [choice]) | {"usage": _usage(reply)}

    def chunks(self, line: Json) -> list[Json]:
        if "error" in line:
            return [{"error": {"message": as_text(line["error"]), "type": "api_error"}}]
        delta = self._said(line)
        choice = {
            "index": 0,
            "delta": delta,
            "finish_reason": self._finish_reason(line) if line.get("done") else None,
        }
        chunks = [self._wrapped(line, "chat.completion.chunk", [choice])]
        if line.get("done"):
            chunks.append(self._wrapped(line, "chat.completion.chunk", []) | {"usage": _usage(line)})
        return chunks

    def _wrapped(self, reply: Json, kind: str, choices: list[Json]) -> Json:
        return {**self._head, "object": kind, "model": reply.get("model"), "choices": choices}

    def _said(self, reply: Json) -> Json:
        message = as_dict(reply.get("message"))
        said: Json = {"role": "assistant", "content": as_text(message.get("content"))}
        for call in dicts(message.get("tool_calls")):
            function = as_dict(call.get("function"))
            arguments = encode(function.get("arguments") or {}).decode()
            said.setdefault("tool_calls", []).append(
                {
                    "index": self._calls,
                    "id": f"call_{secrets.token_hex(12)}",
                    "type": "function",
                    "function": {"name": function.get("name"), "arguments": arguments},
                }
            )
            self._calls += 1
        return said

    def _finish_reason(self, reply: Json) -> str:
        return "length" if reply.get("done_reason") == "length" else "tool_calls" if self._calls else "stop"


def _usage(reply: Json) -> Json:
    prompt, output = as_count(reply.get("prompt_eval_count")), as_count(reply.get("eval_count"))
    return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
