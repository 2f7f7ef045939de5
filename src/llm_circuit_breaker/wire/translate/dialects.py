"""Where providers' Chat differs: what each refuses, ignores without a word, or demands of a history."""

from ...core.names import digest
from ..values import Json, as_dict, dicts, encode
from .reading import Untranslatable

SKIP_SIGNATURE = "skip_thought_signature_validator"  # Gemini's own word for a call that another model made
MISTRAL_ID_LENGTH = 9

_READ_FILES = ("openai", "openrouter")
_LACK_SCHEMAS = ("anthropic", "deepseek")


def parts_in(request: Json, kind: str) -> list[Json]:
    parts = (part for message in dicts(request.get("messages")) for part in dicts(message.get("content")))
    return [part for part in parts if part.get("type") == kind]


def as_history_for(provider: str, message: Json) -> Json:
    """An assistant's tool calls, with what `provider` would have put beside them had it made them."""
    if provider == "gemini":
        signature = {"extra_content": {"google": {"thought_signature": SKIP_SIGNATURE}}}
        return message | {"tool_calls": [call | signature for call in message["tool_calls"]]}
    return message | {"reasoning_content": ""} if provider == "deepseek" else message


def in_dialect(request: Json, provider: str, cap_field: str, *, local: bool) -> Json:
    """A translated request as `provider` takes it. Raises Untranslatable."""
    if parts_in(request, "file") and (local or provider not in _READ_FILES):
        raise Untranslatable("it has a file, which this tier can't read")
    if local:
        return request
    request = {cap_field if name == "max_tokens" else name: value for name, value in request.items() if name != "top_k"}
    request["messages"] = [as_history_for(provider, m) if "tool_calls" in m else m for m in request["messages"]]
    if provider in _LACK_SCHEMAS and "response_format" in request:
        _ask_for_json(request, provider)
    if provider == "mistral":
        _for_mistral(request)
    return request


def _ask_for_json(request: Json, provider: str) -> None:
    schema = as_dict(request.pop("response_format").get("json_schema")).get("schema")
    wish = "Answer with JSON alone." + (f" It must match this schema: {encode(schema).decode()}" if schema else "")
    messages = request["messages"]
    system = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
    messages.insert(0, {"role": "system", "content": "\n\n".join([*system, wish])})
    if provider == "deepseek":
        request["response_format"] = {"type": "json_object"}


def _for_mistral(request: Json) -> None:
    def short(call_id: str) -> str:
        return f"{digest(call_id):016x}"[:MISTRAL_ID_LENGTH]

    request.pop("stream_options", None)  # it always reports usage
    if "seed" in request:
        request["random_seed"] = request.pop("seed")
    messages: list[Json] = []
    for message in request["messages"]:
        if message["role"] == "tool":
            message = message | {"tool_call_id": short(message["tool_call_id"])}
        elif "tool_calls" in message:
            message = message | {"tool_calls": [call | {"id": short(call["id"])} for call in message["tool_calls"]]}
        elif message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": "Noted."})  # it refuses a user's turn after a result
        messages.append(message)
    request["messages"] = messages
