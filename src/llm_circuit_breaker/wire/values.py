"""Reading JSON that someone else wrote: a field of the wrong type counts as absent."""

import json
import re
from typing import Any

import msgspec
from msgspec import Raw

Json = dict[str, Any]

# What decoding can raise: msgspec's errors and bad UTF-8 are ValueErrors.
BAD_JSON = (ValueError, RecursionError)

NULL = Raw(b"null")
_MAX_COUNT = 10**9
_ESCAPES = re.compile(rb"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)")

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def parse(data: bytes | Raw | str) -> Any:
    try:
        return decode(data)
    except BAD_JSON:
        original = data.encode(errors="replace") if isinstance(data, str) else bytes(data)
        mended = with_whole_characters(original)
        return None if mended == original else parse(mended)


def with_whole_characters(data: bytes) -> bytes:
    """A model's text may end in half an emoji, which strict JSON can't hold."""
    return _ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)


def as_strict_json(value: object) -> bytes:
    """For what the standard library's lenient parser gave, which may hold half an emoji."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def dicts(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    if value is None:
        return 0
    if type(value) is int and 0 <= value <= _MAX_COUNT:
        return value
    if isinstance(value, str) and len(value) < 16 and value.isdecimal():
        value = float(value)
    return int(min(value, _MAX_COUNT)) if isinstance(value, int | float) and value > 0 else 0


def as_amount(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1e6 else None


def either(fields: Json, camel: str, snake: str) -> Any:
    """Gemini takes both spellings of a name."""
    return fields.get(camel, fields.get(snake))


def decode_fields(body: bytes) -> dict[str, Raw]:
    """Skipping over a field doesn't check its UTF-8, so a request may get this far with a bad byte."""
    try:
        return _decode_fields(body)
    except ValueError:
        return _decode_fields(body.decode(errors="replace"))


def with_fields(body: bytes, changes: Json) -> bytes:
    """`body` with top-level fields set, or removed where the value is None. The rest keeps its bytes."""
    fields: Json = decode_fields(body)
    for name, value in changes.items():
        if value is None:
            fields.pop(name, None)
        else:
            fields[name] = value
    return encode(fields)
