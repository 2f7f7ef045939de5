"""One conversation in each protocol, with what agents put in theirs. The word "secret" marks what must stay behind."""

import json

from llm_circuit_breaker.wire.routes import route_of
from llm_circuit_breaker.wire.translate import Origin, translation_for

from .proxy import MODEL, request_for

IMAGE = "aGVsbG8="
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = {"name": "weather", "description": "By city."}
_CALLS = [("call_1", {"city": "Paris"}), ("call_2", {"city": "Rome"})]
_RESULTS = [("call_2", "Sun"), ("call_1", "Rain")]
_URL = f"data:image/png;base64,{IMAGE}"


def translate(protocol, body, *, stream=False):
    path = request_for(protocol, stream=stream)[0]
    origin = Origin(route_of("POST", path.partition("?")[0]).protocol, path)
    return translation_for(origin, body if isinstance(body, bytes) else json.dumps(body).encode(), "small")


def _text(text, kind="text"):
    return {"type": kind, "text": text}


REQUESTS = {
    "messages": {
        "model": MODEL,
        "system": [_text("x-anthropic-billing-header: secret"), _text("Be brief."), _text("Use tools.")],
        "messages": [
            {"role": "user", "content": [_text("Weather?") | {"cache_control": {"type": "ephemeral"}}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "secret", "signature": "secret"},
                    _text("Looking."),
                    *({"type": "tool_use", "id": i, "name": "weather", "input": a} for i, a in _CALLS),
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "call_2", "content": "Sun"},
                    {
                        "type": "tool_result",
                        "tool_use_id": "call_1",
                        "content": [
                            _text("Rain"),
                            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}},
                        ],
                    },
                ],
            },
            {"role": "system", "content": "Hurry.", "output_config": {"effort": "low"}},
        ],
        "tools": [_WEATHER | {"input_schema": CITY}, {"type": "web_search_20250305", "name": "web_search"}],
        "tool_choice": {"type": "tool", "name": "weather"},
        "output_config": {"format": {"type": "json_schema", "schema": CITY}},
        "thinking": {"type": "adaptive"},
        "metadata": {"user_id": "secret"},
        "max_tokens": 500,
        "temperature": 0.5,
    },
    "chat": {
        "model": MODEL,
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "developer", "content": [_text("Use tools.")]},
            {"role": "user", "content": "Weather?"},
            {
                "role": "assistant",
                "content": "Looking.",
                "reasoning_content": "secret",
                "tool_calls": [
                    {"id": i, "type": "function", "function": {"name": "weather", "arguments": json.dumps(a)}}
                    for i, a in _CALLS
                ],
            },
            *({"role": "tool", "tool_call_id": i, "content": text} for i, text in _RESULTS),
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": _URL}}]},
            {"role": "developer", "content": "Hurry."},
        ],
        "tools": [{"type": "function", "function": _WEATHER | {"parameters": CITY}}, {"type": "openrouter:web_search"}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}},
        "user": "secret",
        "max_completion_tokens": 500,
        "temperature": 0.5,
    },
    "responses": {
        "model": MODEL,
        "instructions": "Be brief.",
        "input": [
            {"type": "message", "role": "developer", "content": [_text("Use tools.", "input_text")]},
            {"role": "user", "content": "Weather?"},
            {"type": "reasoning", "id": "rs_1", "encrypted_content": "secret", "summary": []},
            {"type": "message", "role": "assistant", "content": [_text("Looking.", "output_text")]},
            *(
                {"type": "function_call", "call_id": i, "name": "weather", "arguments": json.dumps(a)}
                for i, a in _CALLS
            ),
            {"role": "user", "content": [{"type": "input_image", "image_url": _URL}]},
            *({"type": "function_call_output", "call_id": i, "output": text} for i, text in _RESULTS),
            {"role": "developer", "content": "Hurry."},
        ],
        "tools": [{"type": "function", **_WEATHER, "parameters": CITY}, {"type": "web_search"}],
        "tool_choice": {"type": "function", "name": "weather"},
        "text": {"format": {"type": "json_schema", "name": "city", "schema": CITY}},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "secret",
        "store": False,
        "max_output_tokens": 500,
        "temperature": 0.5,
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief."}, {"text": "Use tools."}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Weather?"}]},
            {
                "role": "model",
                "parts": [
                    {"text": "secret", "thought": True},
                    {"text": "Looking."},
                    *(
                        {"functionCall": {"name": "weather", "args": a}, "thoughtSignature": "secret"}
                        for _, a in _CALLS
                    ),
                ],
            },
            {
                "role": "user",
                "parts": [
                    *({"functionResponse": {"name": "weather", "response": {"output": r}}} for r in ("Rain", "Sun")),
                    {"inlineData": {"mimeType": "image/png", "data": IMAGE}},
                ],
            },
            {"role": "system", "parts": [{"text": "Hurry."}]},
        ],
        "tools": [{"functionDeclarations": [_WEATHER | {"parametersJsonSchema": CITY}]}, {"googleSearch": {}}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}},
        "generationConfig": {
            "maxOutputTokens": 500,
            "temperature": 0.5,
            "responseMimeType": "application/json",
            "responseSchema": {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}, "required": ["city"]},
        },
    },
}
