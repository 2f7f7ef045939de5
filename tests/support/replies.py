"""One answer, as each provider would write it. Written from the SDKs' types, and sharing no code with the product."""

import json
import secrets
from dataclasses import dataclass, field


@dataclass
class Answer:
    """The default costs $0.03 at $3 in and $15 out."""

    text: str = "Hello there."
    input_tokens: int = 100  # the whole prompt
    output_tokens: int = 1980  # cut to the request's cap
    cache_read: int = 0
    cache_write: int = 0
    tool_calls: list = field(default_factory=list)  # of (name, arguments); text arguments make a custom call
    delay: float = 0
    chunk_delay: float = 0
    usage: bool = True

    @property
    def cost(self):
        fresh = self.input_tokens - self.cache_read - self.cache_write
        return (fresh * 3 + self.cache_read * 0.3 + self.cache_write * 3.75 + self.output_tokens * 15) / 1e6

    @property
    def pieces(self):
        words = self.text.split(" ") if self.text else []
        return [word + " " for word in words[:-1]] + words[-1:]


def sse(data, name=None):
    return (f"event: {name}\n" if name else "").encode() + b"data: " + json.dumps(data).encode() + b"\n\n"


def named(events):
    return [sse(event, event["type"]) for event in events]


def new_id(prefix):
    return f"{prefix}{secrets.token_hex(12)}"


def messages_body(answer, model):
    content = [{"type": "text", "text": answer.text}] if answer.text else []
    content += [{"type": "tool_use", "id": new_id("toolu_"), "name": n, "input": a} for n, a in answer.tool_calls]
    body = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model, "content": content}
    body |= {"stop_reason": "tool_use" if answer.tool_calls else "end_turn", "stop_sequence": None}
    if answer.usage:
        body["usage"] = {
            "input_tokens": answer.input_tokens - answer.cache_read - answer.cache_write,
            "cache_read_input_tokens": answer.cache_read,
            "cache_creation_input_tokens": answer.cache_write,
            "output_tokens": answer.output_tokens,
        }
    return body


def messages_events(answer, model, request=None):
    body = messages_body(answer, model)
    start = {**body, "content": [], "stop_reason": None}
    delta = {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"], "stop_sequence": None}}
    if answer.usage:
        start["usage"] = {**body["usage"], "output_tokens": 1}
        delta["usage"] = {"output_tokens": answer.output_tokens}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in answer.pieces]
        else:
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return named([*events, delta, {"type": "message_stop"}])


def chat_body(answer, model):
    message = {"role": "assistant", "content": answer.text or None}
    if answer.tool_calls:
        message["tool_calls"] = [
            {"id": new_id("call_"), "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for name, arguments in answer.tool_calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.tool_calls else "stop"}
    body = {"id": new_id("chatcmpl-"), "object": "chat.completion", "created": 1, "model": model, "choices": [choice]}
    if answer.usage:
        body["usage"] = {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
            "prompt_tokens_details": {"cached_tokens": answer.cache_read, "cache_write_tokens": answer.cache_write},
        }
    return body


def chat_events(answer, model, request=None):
    body = chat_body(answer, model)
    choice = body["choices"][0]
    head = {"id": body["id"], "object": "chat.completion.chunk", "created": 1, "model": model}
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in answer.pieces)]
    deltas += [{"tool_calls": [{"index": n, **call}]} for n, call in enumerate(choice["message"].get("tool_calls", []))]
    chunks = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    asked = request is None or (request.get("stream_options") or {}).get("include_usage")
    if answer.usage and asked:
        chunks.append({**head, "choices": [], "usage": body["usage"]})
    return [*map(sse, chunks), b"data: [DONE]\n\n"]


def responses_body(answer, model):
    output = []
    if answer.text:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        output.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": [part]})
    for name, arguments in answer.tool_calls:
        if isinstance(arguments, str):
            item = {"type": "custom_tool_call", "id": new_id("ctc_"), "input": arguments}
        else:
            item = {"type": "function_call", "id": new_id("fc_"), "arguments": json.dumps(arguments)}
        namespace, _, name = name.rpartition(".")
        output.append(
            item | {"call_id": new_id("call_"), "name": name} | ({"namespace": namespace} if namespace else {})
        )
    usage = {
        "input_tokens": answer.input_tokens,
        "input_tokens_details": {"cached_tokens": answer.cache_read, "cache_write_tokens": answer.cache_write},
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.input_tokens + answer.output_tokens,
    }
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "error": None,
        "model": model,
        "output": [item | {"status": "completed"} for item in output],
        "usage": usage if answer.usage else None,
    }


def responses_events(answer, model, request=None):
    body = responses_body(answer, model)
    events = [{"type": "response.created", "response": {**body, "status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(body["output"]):
        opened = item | {"content": []} if item["type"] == "message" else item
        events.append({"type": "response.output_item.added", "output_index": index, "item": opened})
        if item["type"] == "message":
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            events.append({"type": "response.content_part.added", **place, "part": item["content"][0] | {"text": ""}})
            events += [
                {"type": "response.output_text.delta", **place, "delta": p, "logprobs": []} for p in answer.pieces
            ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": body})
    return named([event | {"sequence_number": n} for n, event in enumerate(events)])


def gemini_body(answer, model, text=None):
    text = answer.text if text is None else text
    parts = [{"text": text}] if text else []
    parts += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in answer.tool_calls]
    body = {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "modelVersion": model,
    }
    if answer.usage:
        body["usageMetadata"] = {
            "promptTokenCount": answer.input_tokens,
            "cachedContentTokenCount": answer.cache_read,
            "candidatesTokenCount": answer.output_tokens,
            "totalTokenCount": answer.input_tokens + answer.output_tokens,
        }
    return body


def gemini_events(answer, model, request=None):
    *early, last = answer.pieces or [""]
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [{"text": piece}]}}]} for piece in early]
    return [sse(chunk).replace(b"\n", b"\r\n") for chunk in [*chunks, gemini_body(answer, model, last)]]


def ollama_body(answer, model, text=None):
    message = {"role": "assistant", "content": answer.text if text is None else text}
    if answer.tool_calls:
        message["tool_calls"] = [{"function": {"name": n, "arguments": a}} for n, a in answer.tool_calls]
    counts = {"prompt_eval_count": answer.input_tokens, "eval_count": answer.output_tokens}
    return {"model": model, "message": message, "done": True, "done_reason": "stop", **counts}


def ollama_events(answer, model, request=None):
    lines = [{"model": model, "message": {"role": "assistant", "content": p}, "done": False} for p in answer.pieces]
    return [json.dumps(line).encode() + b"\n" for line in [*lines, ollama_body(answer, model, "")]]


BODIES = {
    "messages": messages_body,
    "chat": chat_body,
    "responses": responses_body,
    "gemini": gemini_body,
    "ollama": ollama_body,
}
EVENTS = {
    "messages": messages_events,
    "chat": chat_events,
    "responses": responses_events,
    "gemini": gemini_events,
    "ollama": ollama_events,
}
