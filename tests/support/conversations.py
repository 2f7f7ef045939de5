"""An agent's growing history, written in any protocol the way real clients write it."""

import json
from dataclasses import dataclass, field

from .proxy import request_for
from .replies import new_id


@dataclass
class ToolStep:
    calls: list  # of (name, arguments, result)
    prose: str = ""
    reminder: str = ""
    ids: list = field(default_factory=list)

    def __post_init__(self):
        self.ids = self.ids or [new_id("call_") for _ in self.calls]

    def each(self):
        return [(call_id, *call) for call_id, call in zip(self.ids, self.calls, strict=True)]


@dataclass
class TextStep:
    said: str
    answer: str


def step(name, arguments, result, **options):
    return ToolStep([(name, arguments, result)], **options)


def history_request(protocol, task, steps):
    path, body = request_for(protocol, task)
    key = {"responses": "input", "gemini": "contents"}.get(protocol, "messages")
    for each in steps:
        if isinstance(each, ToolStep):
            body[key] += _TOOL_STEPS[protocol](each)
        elif protocol == "gemini":
            body[key] += [_parts("model", {"text": each.said}), _parts("user", {"text": each.answer})]
        else:
            body[key] += [{"role": "assistant", "content": each.said}, {"role": "user", "content": each.answer}]
    if protocol == "messages":
        _mark_for_caching(body[key])
    return path, body


def _mark_for_caching(messages):
    """Claude Code moves the mark to the last block, and text that loses it turns back into a string."""
    last = next(message for message in reversed(messages) if message["role"] == "user")
    if isinstance(last["content"], str):
        last["content"] = [{"type": "text", "text": last["content"]}]
    last["content"][-1]["cache_control"] = {"type": "ephemeral"}


def _parts(role, *parts):
    return {"role": role, "parts": list(parts)}


def _messages(step):
    prose = [{"type": "text", "text": step.prose}] if step.prose else []
    calls = [{"type": "tool_use", "id": id_, "name": name, "input": args} for id_, name, args, _ in step.each()]
    results = [{"type": "tool_result", "tool_use_id": id_, "content": result} for id_, _, _, result in step.each()]
    reminder = [{"role": "system", "content": step.reminder}] if step.reminder else []
    return [{"role": "assistant", "content": prose + calls}, {"role": "user", "content": results}, *reminder]


def _chat(step):
    calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for id_, name, args, _ in step.each()
    ]
    results = [{"role": "tool", "tool_call_id": id_, "content": result} for id_, _, _, result in step.each()]
    reminder = [{"role": "user", "content": step.reminder}] if step.reminder else []
    return [{"role": "assistant", "content": step.prose or None, "tool_calls": calls}, *results, *reminder]


def _responses(step):
    items = [{"type": "reasoning", "id": f"rs_{step.ids[0]}", "encrypted_content": step.ids[0], "summary": []}]
    if step.prose:
        items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step.prose}]})
    for id_, name, args, _ in step.each():
        items.append({"type": "function_call", "call_id": id_, "name": name, "arguments": json.dumps(args)})
    items += [{"type": "function_call_output", "call_id": id_, "output": result} for id_, _, _, result in step.each()]
    return items + ([{"role": "developer", "content": step.reminder}] if step.reminder else [])


def _gemini(step):
    """Without ids, which Gemini doesn't require."""
    prose = [{"text": step.prose}] if step.prose else []
    calls = [
        {"functionCall": {"name": name, "args": args}, "thoughtSignature": id_} for id_, name, args, _ in step.each()
    ]
    results = [{"functionResponse": {"name": name, "response": {"output": result}}} for name, _, result in step.calls]
    return [
        _parts("model", *prose, *calls),
        _parts("user", *results, *([{"text": step.reminder}] if step.reminder else [])),
    ]


_TOOL_STEPS = {"messages": _messages, "chat": _chat, "responses": _responses, "gemini": _gemini}
