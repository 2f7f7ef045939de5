"""What a provider's error means for the call: is it the request's fault, or is another tier worth trying?"""

import re
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from .values import BAD_JSON, as_count, as_dict, as_text, dicts, encode, parse


class Cause(StrEnum):
    DOWN = "down"
    OVERLOADED = "overloaded"
    RATE_LIMITED = "rate-limited"
    OUT_OF_QUOTA = "out of quota"
    REJECTED = "rejected the request"  # as it would again; the tier itself is well
    TOO_LONG = "context too small"
    UNFIT = "can't take this request"
    RAISED = "raised an error"  # a user's own function

    @property
    def is_outage(self) -> bool:
        return self in (Cause.DOWN, Cause.OVERLOADED, Cause.RATE_LIMITED, Cause.OUT_OF_QUOTA)


class ProviderError(Struct, frozen=True):
    cause: Cause
    status: int
    message: str  # the provider's words, which may quote the prompt or the key
    retry_after: float | None = None
    # With TOO_LONG, where it says: the prompt's tokens, and the most that fit.
    tokens: int | None = None
    limit: int | None = None


class Envelope(Struct):
    """As much of any protocol's event as tells an error from an answer."""

    type: Any = None
    error: Any = None
    code: Any = None
    message: Any = None
    choices: Any = None
    response: "Envelope | None" = None


_LONGEST_MESSAGE = 500
_decode_envelope = msgspec.json.Decoder(Envelope).decode

_QUOTA = re.compile(
    r"insufficient[_ ](?:quota|credit|balance|funds)|credit[_ ]balance|billing_error|billing_hard_limit"
    r"|(?:spend|spending|usage)[_ ]limit|(?:key|budget|total|monthly) limit exceeded"
    r"|used all available credits|prepayment credits|per ?day|\btpd\b|\brpd\b"
)
# A 400 may quote the prompt, so only Anthropic's own two sentences and OpenAI's codes count there.
_QUOTA_IN_400 = re.compile(
    r"your credit balance is too low|you have reached your specified .{0,20}usage limits"
    r'|"(?:code|type)": ?"(?:billing_hard_limit_reached|billing_error|insufficient_quota)"'
)
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|exceeds the (?:available )?context|input token count .{0,20}exceeds|context length of only"
    r"|>= n_ctx|longer than the maximum model length|greater than the context length"
)
_PROMPT_TOKENS = re.compile(
    r'(?:"n_prompt_tokens": ?|n_keep[ (:]+|keep the first |too long: |request has |at least |resulted in |\(length )'
    r"(\d{1,9})|(\d{1,9}) in the messages"
)
_CONTEXT_TOKENS = re.compile(r'(?:n_ctx[ ":(]+|(?:context|model) length (?:is|of)(?: only)? |tokens > )(\d{1,9})')
_STATUS_IN_STREAM = (
    ("overloaded", 529),
    ("rate_limit", 429),
    ("slow_down", 429),
    ("invalid_", 400),
    ("context_length", 400),
    ("authentication", 401),
    ("permission", 403),
    ("not_found", 404),
)


def error_in_reply(status: int, headers: Mapping[str, str], body: bytes, now: float) -> ProviderError:
    parsed = parse(body)
    envelope = next(iter(dicts(parsed)), as_dict(parsed))  # Gemini may wrap it in a list
    error = envelope.get("error") or envelope
    text = body[:8192].decode(errors="replace")
    message = as_text(error) or as_text(as_dict(error).get("message")) or text
    cause = _cause(status, text.lower())
    sizes = [_number(pattern, text) for pattern in (_PROMPT_TOKENS, _CONTEXT_TOKENS) if cause is Cause.TOO_LONG]
    if len(message) > _LONGEST_MESSAGE:  # at a space, since half a key could no longer be redacted
        message = message[:_LONGEST_MESSAGE].rpartition(" ")[0]
    return ProviderError(cause, status, message, _retry_after(headers, text, now), *sizes)


def envelope_of(payload: bytes) -> Envelope:
    try:
        return _decode_envelope(payload)
    except BAD_JSON:
        return Envelope()


def error_in_event(event: Envelope) -> ProviderError | None:
    """An error that came with status 200, as an event or as the whole body."""
    error = event.error or (event.response and event.response.error)
    if not error and event.type not in ("error", "response.failed"):
        return None
    fields = as_dict(error) or {"code": event.code, "message": error or event.message}
    names = f"{fields.get('type')} {fields.get('code')}"
    status = as_count(fields.get("code")) or as_count(fields.get("status_code"))
    if not 400 <= status < 600:
        status = next((status for word, status in _STATUS_IN_STREAM if word in names), 502)
    if _QUOTA.search(names):
        status = 402
    return error_in_reply(status, {}, encode({"error": fields}), 0)


def _cause(status: int, text: str) -> Cause:
    if status == 402:
        return Cause.RATE_LIMITED if "in_flight_budget" in text else Cause.OUT_OF_QUOTA
    if (status in (403, 429) and _QUOTA.search(text)) or (status == 400 and _QUOTA_IN_400.search(text)):
        return Cause.OUT_OF_QUOTA
    if status == 429:
        return Cause.RATE_LIMITED
    if _TOO_LONG.search(text):
        return Cause.TOO_LONG
    if status in (498, 503, 529):
        return Cause.OVERLOADED
    return Cause.DOWN if status >= 500 or status == 408 else Cause.REJECTED


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[found.lastindex or 0]) if found else None


def _retry_after(headers: Mapping[str, str], text: str, now: float) -> float | None:
    value = headers.get("retry-after", "").strip()
    if found := re.fullmatch(r"\d{1,9}(?:\.\d+)?", headers.get("retry-after-ms", "")):
        return float(found[0]) / 1000
    if found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)", value) or re.search(r'"retryDelay": ?"(\d{1,9})', text):
        return float(found[1])
    try:
        return max(parsedate_to_datetime(value).timestamp() - now, 0)
    except (ValueError, OverflowError):
        return None
