"""What a strict provider holds against a request. Shares no code with the product."""

import json
import re

from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam
from pydantic import TypeAdapter, ValidationError

_MESSAGE, _TOOL = TypeAdapter(ChatCompletionMessageParam), TypeAdapter(ChatCompletionFunctionToolParam)
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PART_FIELDS = {"text": str, "image_url": dict, "file": dict}
_ITEM_PREFIXES = {"message": "msg_", "function_call": "fc_", "custom_tool_call": "ctc_", "reasoning": "rs_"}


def chat_faults(request):
    """By the SDK's types, and by the rules of order that chat templates enforce."""
    messages, tools = request["messages"], request.get("tools", [])
    try:
        for adapter, values in ((_MESSAGE, messages), (_TOOL, tools)):
            for value in values:
                adapter.validate_python(value)
    except ValidationError as error:
        return [str(error)]
    names = [tool["function"]["name"] for tool in tools]
    faults = [f"tool name {name}" for name in names if not _NAME.fullmatch(name) or names.count(name) > 1]
    choice = request.get("tool_choice")
    if (choice and not tools) or (isinstance(choice, dict) and choice["function"]["name"] not in names):
        faults.append("tool_choice names no tool")
    awaited, ids, previous = [], [], None
    for message in messages:
        role, content = message["role"], message["content"]
        if role == "tool":
            if message["tool_call_id"] not in awaited:
                return [*faults, "a result without its call"]
            awaited.remove(message["tool_call_id"])
        elif awaited or role == previous or (role == "system" and previous) or role == "developer":
            faults.append(f"{role} after {previous}")
        if not content and not message.get("tool_calls"):
            faults.append("an empty message")
        for part in [] if isinstance(content, str) else content:
            if role != "user" or not isinstance(part.get(part["type"]), _PART_FIELDS[part["type"]]):
                faults.append(f"a {part['type']} part from {role}")
        for call in message.get("tool_calls", []):
            well_formed = _NAME.fullmatch(call["id"]) and len(call["id"]) <= 40 and call["id"] not in ids
            if not (well_formed and _NAME.fullmatch(call["function"]["name"])):
                faults.append(f"call {call['id']}")
            if not isinstance(json.loads(call["function"]["arguments"]), dict):
                faults.append("arguments that are no object")
            awaited.append(call["id"])
            ids.append(call["id"])
        previous = role
    return faults + ["a call without its result"] * len(awaited)


def history_faults(protocol, request):
    """For a paid provider that has itself written no thinking or reasoning, so that any is foreign."""
    return list({"messages": _messages, "responses": _responses, "gemini": _gemini, "chat": _chat}[protocol](request))


def _messages(request):
    calls, results = [], []
    for message in request["messages"]:
        for block in [] if isinstance(message["content"], str) else message["content"]:
            if block["type"] in ("thinking", "redacted_thinking"):
                yield "a thinking block with a foreign signature"
            elif block["type"] == "text" and not block["text"].strip():
                yield "an empty text block"
            elif block["type"] == "tool_result":
                results.append(block["tool_use_id"])
            elif block["type"] == "tool_use":
                if not re.fullmatch(r"toolu_[A-Za-z0-9]+", block["id"]) or block["id"] in calls:
                    yield f"the id {block['id']}"
                if not isinstance(block["input"], dict):
                    yield "an input that is no object"
                calls.append(block["id"])
    if sorted(calls) != sorted(results):
        yield "calls and results that don't pair"


def _responses(request):
    calls, results = [], []
    if request.get("previous_response_id"):
        yield "an unknown previous response"
    for item in [] if isinstance(request["input"], str) else request["input"]:
        kind = item.get("type", "message")
        if kind in ("reasoning", "item_reference"):
            yield f"a foreign {kind} item"
        if item.get("id") and not (_NAME.fullmatch(item["id"]) and item["id"].startswith(_ITEM_PREFIXES.get(kind, ""))):
            yield f"the id {item['id']}"
        if "call_id" in item:
            if not re.fullmatch(r"call_[A-Za-z0-9]{1,59}", item["call_id"]):
                yield f"the call id {item['call_id']}"
            (results if kind.endswith("_output") else calls).append(item["call_id"])
    if sorted(calls) != sorted(set(results)):
        yield "calls and results that don't pair"


def _gemini(request):
    for part in (part for content in request["contents"] for part in content["parts"]):
        if part.get("thought"):
            yield "a foreign thought"
        if "functionCall" in part and part.get("thoughtSignature") != "skip_thought_signature_validator":
            yield "a call without a signature"


def _chat(request):
    for message in request["messages"]:
        yield from (f"the field {name}" for name in ("reasoning", "reasoning_content") if message.get(name))
        for call in message.get("tool_calls") or []:
            if not re.fullmatch(r"call_[A-Za-z0-9]{1,35}", call["id"]):
                yield f"the id {call['id']}"
