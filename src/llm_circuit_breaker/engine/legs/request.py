"""A metered request, ready to send, and the headers that pass through a proxy."""

import json

from msgspec import Struct
from multidict import CIMultiDict, MultiMapping

from ...core.names import clean_name
from ...core.usage import tokens_in
from ...wire.density import most_tokens_in
from ...wire.gemini import model_in
from ...wire.protocol import Facts, WireProtocol
from ...wire.values import BAD_JSON, Json, as_strict_json, encode
from ..io import Headers
from ..providers import Target

MAX_REQUEST_BYTES = 64 << 20
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect"}
    | {"proxy-authorization", "proxy-authenticate", "proxy-connection"}
)
_ANTHROPIC_VERSION = "2023-06-01"


class Request(Struct):
    protocol: WireProtocol
    url: str
    headers: Headers
    body: bytes  # as it is sent if nothing needs changing
    plain: bytes  # decompressed, and strict JSON
    facts: Facts

    def rewritten(self, body: bytes) -> "Request":
        """With a body of our making, which is not compressed."""
        headers = self.headers.copy()
        headers.popall("content-encoding", None)
        return Request(self.protocol, self.url, headers, body, body, self.facts)


def read_request(protocol: WireProtocol, path: str, body: bytes) -> tuple[bytes, Facts]:
    """A body that isn't JSON is held for its size alone, since the provider will refuse it."""
    try:
        facts = protocol.facts(body, path)
    except BAD_JSON:
        try:
            # Providers accept what strict JSON doesn't: half an emoji from a cut string, NaN, a byte-order mark.
            body = as_strict_json(json.loads(body, parse_constant=lambda _: None))
            facts = protocol.facts(body, path)
        except BAD_JSON:
            facts = _unreadable(model_in(path), body)
    facts.model = clean_name(facts.model)
    return body, facts


def _unreadable(model: str, body: bytes) -> Facts:
    if model and b"contents" in body:
        # Gemini takes even trailing commas. We can neither read that request's cap nor set one.
        return Facts(model, input_tokens=most_tokens_in(body) + 1, cap=None, can_cap=False)
    return Facts(model, input_tokens=tokens_in(len(body)) + 1, cap=0, can_cap=False)


def own_request(target: Target, protocol: WireProtocol, path: str, body: Json | bytes) -> Request:
    """A request that we make in the tier's name, with the tier's key."""
    content, facts = read_request(protocol, path, body if isinstance(body, bytes) else encode(body))
    return Request(protocol, target.provider.url(path), own_headers(target, protocol.name), content, content, facts)


def own_headers(target: Target, protocol_name: str = "chat") -> Headers:
    headers = CIMultiDict({"content-type": "application/json", "user-agent": "llm-cb", "accept-encoding": "identity"})
    if protocol_name == "messages":
        headers["anthropic-version"] = _ANTHROPIC_VERSION
    if target.key is not None:
        name = {"messages": "x-api-key", "gemini": "x-goog-api-key"}.get(protocol_name)
        headers[name or "authorization"] = target.key if name else f"Bearer {target.key}"
    return headers


def end_to_end(headers: MultiMapping[str], *, keep_ours: bool = False) -> Headers:
    """A copy without the headers that belong to one connection, or are addressed to us."""
    copy = CIMultiDict(headers)
    for name in headers:
        lower = name.lower()
        if lower in _HOP_BY_HOP or (not keep_ours and lower.startswith("x-llm-cb-")):
            copy.popall(name, None)
    return copy
