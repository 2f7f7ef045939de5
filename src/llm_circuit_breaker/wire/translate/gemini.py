"""Gemini's generateContent to Chat and back, as events or as the JSON array that it streams without `alt=sse`."""

import base64
import itertools
import re
from functools import lru_cache

from .. import sse
from ..gemini import GEMINI
from ..values import Json, as_count, as_dict, as_list, as_text, encode
from .assembler import Answer, Call
from .base import Translation, new_id
from .conversation import file_part, image_part, text_part, unknown_part
from .dialects import SKIP_SIGNATURE
from .reading import Untranslatable, label, objects, string
from .toolbox import Tool

_FINISH_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
_ROLES = {"model": "assistant", "system": "system"}
_MODES = {"ANY": "required", "NONE": "none"}
_RUN_BY_PROVIDER = {"executable_code", "code_execution_result", "tool_call", "tool_response"}
_ANNOTATIONS = {"thought", "thought_signature", "part_metadata", "media_resolution"}
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_KEPT_HISTORY = "the provider keeps its history"


class GeminiTranslation(Translation):
    protocol = GEMINI
    known_fields = frozenset(
        {"model", "contents", "tools", "labels", "store", "systemInstruction", "system_instruction"}
        | {"generationConfig", "generation_config", "toolConfig", "tool_config", "serviceTier", "service_tier"}
    )
    impossible_fields = {"cachedContent": _KEPT_HISTORY, "cached_content": _KEPT_HISTORY}  # noqa: RUF012

    def read(self, request: Json) -> None:
        request, path = _fields(request), self.origin.path
        self.request["stream"] = "streamGenerateContent" in path
        if "alt=sse" not in path:
            self.stream_type = "application/json"
        self._head = {"modelVersion": self.model, "responseId": new_id("")}
        self._separator, self._serial = b"[", itertools.count()
        self._unanswered: list[tuple[str, str]] = []  # the id and the name of each call
        for tool in _listed(request.get("tools"), "tools"):
            self._offer(tool)
        system = request.get("system_instruction")
        parts = [{"text": system}] if isinstance(system, str) else _listed(as_dict(system).get("parts"), "parts")
        self.conversation.add("system", [_part(part) for part in parts])
        previous_role = "system"
        for content in _listed(request.get("contents"), "contents"):
            role = _ROLES.get(as_text(content.get("role")), "user")
            if role == "assistant" and previous_role != role:
                self._unanswered.clear()
            previous_role = role
            for part in _listed(content.get("parts"), "parts"):
                self._read_part(role, part)
        if calling := _fields(_fields(request.get("tool_config")).get("function_calling_config")):
            among = [Tool(as_text(name)) for name in as_list(calling.get("allowed_function_names"))]
            self.toolbox.choose(_MODES.get(as_text(calling.get("mode")).upper(), "auto"), among)
        self._read_config(_fields(request.get("generation_config")))

    def _offer(self, tool: Json) -> None:
        for kind, value in tool.items():
            if kind != "function_declarations":
                self.toolbox.provider_side(kind)
                continue
            for function in _listed(value, "functions"):
                schema = function.get("parameters_json_schema") or _json_schema(function.get("parameters"))
                self.toolbox.offer(Tool(as_text(function.get("name"))), function, schema)

    def _read_part(self, role: str, part: Json) -> None:
        if call := as_dict(part.get("function_call")):
            name = as_text(call.get("name"))
            call_id = as_text(call.get("id")) or f"call_{next(self._serial)}"
            self._unanswered.append((call_id, name))
            self.conversation.call(call_id, self.toolbox.name_of(Tool(name)), call.get("args"))
        elif result := as_dict(part.get("function_response")):
            response = result.get("response")
            alone = as_dict(response).get("output") if len(as_dict(response)) == 1 else None
            text = alone if isinstance(alone, str) else encode(response).decode()
            media = [_part(each) for each in _listed(result.get("parts"), "parts")]
            self.conversation.result(self._call_answered_by(result), [text_part(text), *media])
        elif part.keys() & _RUN_BY_PROVIDER:
            self.leave_out("earlier results of provider-side tools")
        elif not part.get("thought") and part.keys() - _ANNOTATIONS:
            self.conversation.add(role, [_part(part)])

    def _call_answered_by(self, result: Json) -> str:
        """Ids are optional on either side. Without one, results come in the order of the calls to that function."""
        by_id = (call for call in self._unanswered if call[0] == result.get("id"))
        by_name = (call for call in self._unanswered if call[1] == result.get("name"))
        if (call := next(by_id, None) or next(by_name, None)) is None:
            return ""
        self._unanswered.remove(call)
        return call[0]

    def _read_config(self, config: Json) -> None:
        if as_count(config.get("candidate_count")) > 1:
            raise Untranslatable("it asks for several answers (`candidateCount`)")
        if config.get("response_logprobs"):
            raise Untranslatable("it asks for the model's own probabilities (`responseLogprobs`)")
        if any(as_text(kind).upper() != "TEXT" for kind in as_list(config.get("response_modalities"))):
            raise Untranslatable("it asks for images or speech")
        self.set_options(config, config.get("max_output_tokens"), config.get("stop_sequences"))
        media_type = config.get("response_mime_type") or "text/plain"
        if media_type == "application/json":
            self.set_format(config.get("response_json_schema") or _json_schema(config.get("response_schema")))
        elif media_type != "text/plain":
            raise Untranslatable(f"it asks for `{label(media_type)}`")

    def reply(self, answer: Answer) -> Json:
        return self._ending(answer, answer.text)

    def text_events(self, piece: str, *, first: bool) -> bytes:
        return self._element({"candidates": [_candidate([{"text": piece}])], **self._head})

    def closing_events(self, answer: Answer) -> bytes:
        return self._element(self._ending(answer, ""), last=True)

    def error(self, message: str) -> bytes:
        return self._element(GEMINI.error(502, "api_error", message), last=True)

    def _ending(self, answer: Answer, text: str) -> Json:
        calls, usage = [self._function_call(call) for call in answer.calls], answer.usage
        parts = calls if calls and not text else [{"text": text}, *calls]  # its SDKs discard a turn with no part
        counts = {
            "promptTokenCount": usage.input_tokens,
            "cachedContentTokenCount": usage.cache_read_tokens,
            "candidatesTokenCount": usage.output_tokens,
            "totalTokenCount": usage.input_tokens + usage.output_tokens,
        }
        candidate = _candidate(parts) | {"finishReason": _FINISH_REASONS[answer.stop]}
        return {"candidates": [candidate], "usageMetadata": counts, **self._head}

    def _function_call(self, call: Call) -> Json:
        function = {"id": new_id("call_"), "name": self.toolbox.called(call.name).name, "args": call.arguments}
        return {"functionCall": function, "thoughtSignature": SKIP_SIGNATURE}

    def _element(self, payload: Json, *, last: bool = False) -> bytes:
        if self.stream_type == "text/event-stream":
            return sse.event(payload).replace(b"\n", b"\r\n")
        separator, self._separator = self._separator, b",\r\n"
        return separator + encode(payload) + (b"]" if last else b"")


def _fields(value: object) -> Json:
    """Gemini takes a name in camel case or snake case; here it is the latter."""
    return {_snake_case(name): field for name, field in as_dict(value).items() if field is not None}


@lru_cache(maxsize=256)
def _snake_case(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


@lru_cache(maxsize=256)
def _camel_case(name: str) -> str:
    return re.sub("_([a-z])", lambda found: found[1].upper(), name)


def _listed(value: object, what: str) -> list[Json]:
    return [_fields(each) for each in objects([value] if isinstance(value, dict) else value, what)]


def _part(part: Json) -> Json:
    if "text" in part:
        return text_part(string(part["text"]))
    if "file_data" in part:
        raise Untranslatable("it has a file that the provider keeps or fetches")
    if not (blob := _fields(part.get("inline_data"))):
        raise unknown_part(next(iter(part), None))
    # The Python SDK writes base64 in its URL-safe alphabet.
    media_type, data = string(blob.get("mime_type")), string(blob.get("data")).replace("-", "+").replace("_", "/")
    url = f"data:{media_type};base64,{data}"
    if media_type.startswith("image/"):
        return image_part(url)
    if media_type == "application/pdf":
        return file_part(url)
    if not media_type.startswith("text/"):
        raise unknown_part(media_type)
    try:
        return text_part(base64.b64decode(f"{data}==").decode())
    except ValueError:
        raise Untranslatable("it has a text file that is not UTF-8") from None


def _json_schema(schema: object) -> object:
    """From Gemini's own form: types in capitals, `nullable`, counts as strings, and names in either case."""
    if not isinstance(schema, dict):
        return schema
    plain: Json = {}
    for given, value in schema.items():
        match name := _camel_case(given):
            case "type" if isinstance(value, str):
                plain[name] = [value.lower(), "null"] if schema.get("nullable") else value.lower()
            case "properties" | "defs" | "$defs":
                inner = {key: _json_schema(each) for key, each in as_dict(value).items()}
                plain["$defs" if name == "defs" else name] = inner
            case "ref":
                plain["$ref"] = as_text(value).replace("#/defs/", "#/$defs/")
            case "anyOf":
                plain[name] = [_json_schema(each) for each in as_list(value)]
            case "items" | "additionalProperties":
                plain[name] = _json_schema(value)
            case _ if name not in ("nullable", "propertyOrdering") and value is not None:
                plain[name] = as_count(value) if name in _COUNTS else value
    return plain


def _candidate(parts: list[Json]) -> Json:
    return {"content": {"role": "model", "parts": parts}, "index": 0}
